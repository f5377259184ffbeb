"""Write a formula as text or as LaTeX. An operation with no notation is written name(args)."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from tinygrad_ann.analysis.formulas.numerals import number, superscript
from tinygrad_ann.analysis.formulas.terms import Term, applied, numeral, symbol
from tinygrad_ann.ops.indexing import ARRAY

# How tightly each form binds.
ANY, RELATION, SUM, MATRIX_PRODUCT, QUOTIENT, PRODUCT, POWER, ATOM = range(8)


class Form(NamedTuple):
    """How one operation is written. An argument that binds less than it `needs` gets brackets."""

    text: str
    latex: str
    binds: int
    needs: tuple[int, ...]


def _relation(text: str, latex: str) -> Form:
    return Form(f"{{}} {text} {{}}", f"{{}} {latex} {{}}", RELATION, (SUM, SUM))


# A ~ is a space between arrays, and nothing between numbers.
FORMS = {
    "add": Form("{}~+~{}", "{} + {}", SUM, (SUM, SUM)),
    "subtract": Form("{}~−~{}", "{} - {}", SUM, (SUM, MATRIX_PRODUCT)),
    "multiply": Form("{}~·~{}", r"{} \cdot {}", PRODUCT, (PRODUCT, PRODUCT)),
    "divide": Form("{}~/~{}", "{} / {}", QUOTIENT, (PRODUCT, POWER)),
    "negative": Form("−{}", "-{}", PRODUCT, (PRODUCT,)),
    "power": Form("{}^{}", "{{{}}}^{{{}}}", POWER, (ATOM, ATOM)),
    "matmul": Form("{} @ {}", r"{} \mathbin{{@}} {}", MATRIX_PRODUCT, (POWER, POWER)),
    "sqrt": Form("√{}", r"\sqrt{{{}}}", POWER, (ATOM,)),
    "abs": Form("|{}|", r"\left|{}\right|", ATOM, (ANY,)),
    "equal": _relation("=", "="),
    "not_equal": _relation("≠", r"\ne"),
    "less": _relation("<", "<"),
    "less_equal": _relation("≤", r"\le"),
    "greater": _relation(">", ">"),
    "greater_equal": _relation("≥", r"\ge"),
    # The rest are not operations, but what formulas about them need.
    "⊙": Form("{} ⊙ {}", r"{} \odot {}", PRODUCT, (PRODUCT, PRODUCT)),
    "×": Form("{} × {}", r"{} \times {}", PRODUCT, (QUOTIENT, QUOTIENT)),
    "+": Form("{} + {}", "{} + {}", SUM, (SUM, SUM)),
    "2x": Form("{}{}", r"{}\,{}", PRODUCT, (PRODUCT, POWER)),
    "ᵀ": Form("{}ᵀ", r"{{{}}}^{{\top}}", POWER, (ATOM,)),
    "∇": Form("∇{}", r"\nabla {}", ATOM, (ATOM,)),
    "∂": Form("∂{}/∂{}", r"\frac{{\partial {}}}{{\partial {}}}", POWER, (ATOM, ATOM)),
    "‖": Form("‖{}‖", r"\left\|{}\right\|", ATOM, (ANY,)),
    "→": Form("{} → {}", r"{} \to {}", ANY, (ANY, ANY)),
    "through": Form("{} back through {}", r"{} \text{{ back through }} {}", RELATION, (ANY, ANY)),
}
_SHORT_NAMES = {"broadcast_to": "broadcast", "binary_cross_entropy_with_logits": "logistic_loss"}
_NEED_NO_BRACKETS = ("exp", "log", "sin", "cos", "tan", "tanh", "sigmoid", "relu", "softplus")
ELLIPSIS = symbol("…")
_MOST_ARGUMENTS = 6
_LARGEST = 60  # symbols and operations in a formula that is worth shortening


def text(term: Term) -> str:
    """`term` in Unicode."""
    is_simple = term.size == 2 and isinstance(term.args[0].atom, str) and not term.is_array
    if is_simple and term.op in _NEED_NO_BRACKETS:
        return f"{term.op} {term.args[0].atom}"
    return _Text().write(term, _outermost(term))


def latex(term: Term) -> str:
    """`term` in LaTeX's mathematics mode."""
    return _Latex().write(term, _outermost(term))


def _outermost(term: Term) -> int:
    """A comparison keeps its brackets, as it is about to stand after an equals sign."""
    return SUM if term.op in FORMS and FORMS[term.op].needs == (SUM, SUM) else ANY


def abridged(term: Term, width: int, gaps: int) -> Term | None:
    """`term` in `width` characters with at most `gaps` parts left out, if that is possible."""
    if term.size > _LARGEST:
        return None
    for depth in range(term.size, 0, -1):
        shorter = pruned(term, depth)
        if len(text(shorter)) <= width:
            return shorter if _gaps(shorter) <= gaps else None
    return None


def pruned(term: Term, depth: int) -> Term:
    """`term` without what lies below `depth`. The way to the upstream gradient is never cut."""
    if term.size <= 2:
        return term
    if depth <= 0 and not term.has_gradient:
        return ELLIPSIS._replace(is_array=term.is_array)
    return term._replace(args=tuple(pruned(arg, depth - 1) for arg in term.args))


def _gaps(term: Term) -> int:
    return (term.atom is ELLIPSIS.atom) + sum(map(_gaps, term.args))


def _restated(term: Term) -> Term:
    """The same formula in the forms that a textbook would use."""
    op, args, is_array = term.op, term.args, term.is_array
    if op == "linear" and len(args) == 3:
        return applied("add", applied("matmul", *args[:2], is_array=True), args[2], is_array=True)
    if op == "squared_error" and len(args) == 2:
        return applied("power", applied("subtract", *args, is_array=is_array), numeral(2))
    if op == "square" and len(args) == 1:
        return applied("power", *args, numeral(2))
    if op == "transpose" and (axes := term.options.get("axes")):
        last = len(axes) - 1
        return term._replace(op="ᵀ") if axes == (*range(last - 1), last, last - 1) else term
    if op == "multiply" and len(args) == 2:
        if args[0].is_array and args[1].is_array:
            return term._replace(op="⊙")
        base = args[1].args[0] if args[1].op == "power" else args[1]
        is_letter = isinstance(base.atom, str) and re.fullmatch(r"[^\W\d_][₀-₉]*", base.atom)
        is_coefficient = isinstance(args[0].atom, float) and abs(args[0].atom) not in (0, 1)
        if is_coefficient and (is_letter or base.op in ("add", "subtract")):
            return term._replace(op="2x")
    return term


class _Text:
    def write(self, term: Term, needs: int = ANY, follows: bool = False) -> str:
        """`term`, in brackets if it binds less than it `needs`, or its sign `follows` a symbol."""
        written, binds = self._bare(_restated(term))
        starts_with_sign = follows and not isinstance(term.atom, str) and written[:1] in "−-"
        return self.bracketed(written) if binds < needs or starts_with_sign else written

    def _bare(self, term: Term) -> tuple[str, int]:
        if isinstance(term.atom, str):
            return self.name(term.atom), ATOM
        if term.atom is not None:
            written = number(term.atom)
            return self.number(written), PRODUCT if "−" in written or "e" in written else ATOM
        form = FORMS.get(term.op)
        if form is not None and len(form.needs) == len(term.args):
            args = [
                self.write(arg, needs, follows=needs > ANY and (i > 0 or term.op == "negative"))
                for i, (arg, needs) in enumerate(zip(term.args, form.needs))
            ]
            return self.filled(form, term, args), form.binds
        if term.op == "getitem" and "key" in term.options:
            index = self._index(term.options["key"], iter(term.args[1:]))
            return self.write(term.args[0], ATOM) + index, ATOM
        if term.op == "scatter" and len(keys := term.options.get("keys", ())) == 1:
            index = self._index(keys[0], iter(term.args[1:]))
            return self.write(term.args[0], PRODUCT) + self.name(" into ") + index, RELATION
        return self._call(term), ATOM

    def _call(self, term: Term) -> str:
        name, axis = _SHORT_NAMES.get(term.op, term.op), term.options.get("axis")
        if isinstance(axis, tuple) and len(axis) == 1:
            axis = axis[0]
        if "keepdims" in term.options and axis is not None:
            method = self.name(f".{name}") + self.bracketed(self.name(str(axis)))
            return self.write(term.args[0], ATOM) + method
        args = term.args
        if len(args) > _MOST_ARGUMENTS:
            args = (*args[:2], ELLIPSIS, args[-1])
        written = [self.write(arg) for arg in args]
        if axis not in (None, -1) and (axis or term.op not in ("stack", "concatenate")):
            written.append(self.name(f"axis={axis}"))
        return self.name(name) + self.bracketed(", ".join(written))

    def _index(self, key: tuple[Any, ...], arrays: Iterator[Term]) -> str:
        parts = [self.write(next(arrays)) if i is ARRAY else self.name(_subscript(i)) for i in key]
        return f"[{', '.join(parts)}]"

    def name(self, name: str) -> str:
        return name

    def number(self, written: str) -> str:
        return written

    def bracketed(self, written: str) -> str:
        return f"({written})"

    def filled(self, form: Form, term: Term, args: list[str]) -> str:
        power = term.args[-1].atom
        if term.op == "power" and isinstance(power, float) and power.is_integer():
            return args[0] + superscript(int(power))
        return form.text.replace("~", " " if term.is_array else "").format(*args)


def _subscript(part: Any) -> str:
    if not isinstance(part, slice):
        return "..." if part is Ellipsis else str(part)
    ends = (part.start, part.stop) if part.step is None else (part.start, part.stop, part.step)
    return ":".join("" if end is None else str(end) for end in ends)


# Renderers disagree on escapes inside \text, so these characters are set outside it.
_LATEX_SPECIALS = {character: f"\\{character}" for character in "_{}$%&#"} | {
    "\\": r"\backslash ",
    "^": r"\hat{\ }",
    "~": r"{\sim}",
    "<": "{<}",
    ">": "{>}",
    "|": "{|}",
    "…": r"\ldots ",
}


class _Latex(_Text):
    def name(self, name: str) -> str:
        match = re.fullmatch(r"(.+?)([₀-₉]*)([⁽⁾⁰¹²³⁴-⁹]*)", name, re.DOTALL)
        if match is None:
            return ""
        stem, low, high = match[1], *(unicodedata.normalize("NFKC", match[i]) for i in (2, 3))
        if not re.fullmatch(r"[A-Za-z]|\d+", stem):
            pieces = re.split(f"([{re.escape(''.join(_LATEX_SPECIALS))}])", stem)
            stem = "".join(_LATEX_SPECIALS.get(p, rf"\text{{{p}}}") for p in pieces if p)
        return stem + (low and f"_{{{low}}}") + (high and f"^{{{high}}}")

    def number(self, written: str) -> str:
        written = written.replace("−", "-").replace("∞", r"\infty").replace("NaN", r"\text{NaN}")
        return re.sub(r"e(-?\d+)", r" \\cdot 10^{\1}", written)

    def bracketed(self, written: str) -> str:
        return rf"\left({written}\right)"

    def filled(self, form: Form, term: Term, args: list[str]) -> str:
        if term.op in ("power", "sqrt"):  # a raised or roofed part needs no brackets
            args[-1] = self.write(term.args[-1])
        return form.latex.format(*args)
