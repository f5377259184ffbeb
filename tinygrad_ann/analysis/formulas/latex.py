"""Write a formula in the LaTeX that pdflatex with amsmath, MathJax and KaTeX all understand."""

from __future__ import annotations

import re
import unicodedata

from tinygrad_ann.analysis.formulas.notation import Form, Writer
from tinygrad_ann.analysis.formulas.numerals import as_grid, number, printable
from tinygrad_ann.analysis.formulas.terms import Term
from tinygrad_ann.engine.values import Array

_GREEK = {
    letter: rf"\{name.title() if letter.isupper() else name} ".replace("amda", "ambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in unicodedata.name(letter).lower().split()[-1:]
}
# Renderers disagree on escapes inside \text, so these characters are set outside it.
_SYMBOLS = (
    {character: f"\\{character}" for character in "_{}$%&#"}
    | {character: f"{{{character}}}" for character in "<>|"}
    | {"\\": r"\backslash ", "^": r"\hat{\ }", "~": r"{\sim}", "…": r"\ldots ", "−": "{-}"}
    | {"∇": r"\nabla ", "∂": r"\partial ", "′": r"{}'", "∞": r"\infty ", "ℓ": r"\ell "}
    | {"×": r"{\times}", "·": r"{\cdot}", "ᵀ": r"{}^{\top}", "ᵒ": "{}^{o}", "⁺": "{}^{+}"}
    | _GREEK
)
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0307": "dot"}
_LOW, _HIGH = "[₀-₎ₐ-ₜᵢ-ᵥⱼ]", "[⁰¹²³⁴-⁹⁻⁽⁾ⁱⁿ]"
_PIECES = re.compile(
    f"([A-Za-z][{''.join(_ACCENTS)}]|{_LOW}+|{_HIGH}+|[{re.escape(''.join(_SYMBOLS))}])"
)


def latex(term: Term) -> str:
    """`term` in LaTeX's mathematics mode."""
    return _Latex().whole(term)


class _Latex(Writer):
    def name(self, name: str) -> str:
        written, taken = "", "_^"  # which scripts the last symbol has no room for
        for piece in filter(None, _PIECES.split(printable(name))):
            if script := "_" if re.match(_LOW, piece) else "^" if re.match(_HIGH, piece) else "":
                plain = unicodedata.normalize("NFKC", piece).replace("−", "-")
                written += f"{'{}' * (script in taken)}{script}{{{plain}}}"
                taken += script
            else:
                written += _SYMBOLS.get(piece) or _letters(piece)
                taken = "^" if piece in "′ᵀᵒ⁺" else ""
        return written

    def number(self, written: str) -> str:
        written = written.replace("−", "-").replace("∞", r"\infty").replace("NaN", r"\text{NaN}")
        return re.sub(r"e(-?\d+)", r" \\cdot 10^{\1}", written)

    def entries(self, value: Array) -> str:
        grid = value[:, None] if value.ndim == 1 else as_grid(value)  # a vector is a column
        rows = (" & ".join(self.number(number(entry)) for entry in row) for row in grid)
        return r"\begin{bmatrix}" + r" \\ ".join(rows) + r"\end{bmatrix}"

    def bracketed(self, written: str) -> str:
        return rf"\left({written}\right)"

    def filled(self, form: Form, term: Term, args: list[str]) -> str:
        if term.op in ("power", "sqrt"):  # a raised or roofed part needs no brackets
            args[-1] = self.write(term.args[-1])
        return form.latex.format(*args)


def _letters(piece: str) -> str:
    """One letter, perhaps with an accent, is a variable. Anything longer is text."""
    letter, *accents = list(unicodedata.normalize("NFD", piece))
    if piece.isascii() and piece.isalpha() and not accents:
        return piece
    if letter.isascii() and letter.isalpha() and "".join(accents) in _ACCENTS:
        return rf"\{_ACCENTS[accents[0]]}{{{letter}}}"
    return rf"\text{{{piece}}}"
