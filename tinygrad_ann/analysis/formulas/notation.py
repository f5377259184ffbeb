"""Write a formula as text. What is written computes what it stands for.

An operation with no notation of its own is written as the call that it is, with its options.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.analysis.formulas.numerals import number, superscript
from tinygrad_ann.analysis.formulas.terms import ELLIPSIS, Term, applied, numeral
from tinygrad_ann.analysis.recorded.provenance import USERS
from tinygrad_ann.engine.values import Array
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
    "=": Form("{} = {}", "{} = {}", ANY, (ANY, ANY)),
    "2x": Form("{}{}", r"{}\,{}", PRODUCT, (PRODUCT, POWER)),
    "ᵀ": Form("{}ᵀ", r"{{{}}}^{{\top}}", POWER, (ATOM,)),
    "uvᵀ": Form("{} {}ᵀ", r"{}\,{{{}}}^{{\top}}", MATRIX_PRODUCT, (ATOM, ATOM)),
    "∇": Form("∇{}", r"\nabla {}", ATOM, (ATOM,)),
    "d": Form("d{}", r"\mathrm{{d}}{}", ATOM, (ATOM,)),
    "∂": Form("∂{}/∂{}", r"\frac{{\partial {}}}{{\partial {}}}", POWER, (ATOM, ATOM)),
    "∂⁺": Form("∂⁺{}/∂{}", r"\frac{{\partial^{{+}} {}}}{{\partial {}}}", POWER, (ATOM, ATOM)),
    "→": Form("{} → {}", r"{} \to {}", ANY, (ANY, ANY)),
    "back": Form("{} back through {}", r"{} \text{{ back through }} {}", RELATION, (ANY, ANY)),
    "on": Form("{} on through {}", r"{} \text{{ on through }} {}", RELATION, (ANY, ANY)),
}
_NEED_NO_BRACKETS = ("exp", "log", "sin", "cos", "tan", "tanh", "sigmoid", "relu", "softplus")
_MOST_ARGUMENTS = 6
_LARGEST = 60  # symbols and operations in a formula that is worth shortening
_READ_THEIR_OPTIONS = ("entries", "getitem", "reshape", "broadcast_to", "einsum")
_LEFT_OUT = {"…": None}  # in place of the options of a call


def text(term: Term) -> str:
    """`term` in Unicode."""
    if term.op in _NEED_NO_BRACKETS and not term.shape and isinstance(term.args[0].atom, str):
        argument = Writer().write(term.args[0], ATOM)
        return term.op + (argument if argument.startswith("(") else f" {argument}")
    return Writer().whole(term)


def abridged(term: Term, width: int, gaps: int) -> Term | None:
    """`term` in `width` characters with at most `gaps` parts left out, if that is possible."""
    if term.size > _LARGEST:
        return None
    for shorter in (term, *(pruned(term, depth) for depth in range(term.size, 0, -1))):
        if len(written := text(shorter)) <= width:
            return shorter if written.count("…") <= gaps else None
    return None


def pruned(term: Term, depth: int) -> Term:
    """`term` without what lies below `depth`, and without long lists of options.

    The way to the upstream gradient is never cut.
    """
    if depth <= 0 and term.size > 2 and not term.has_gradient:
        return ELLIPSIS._replace(shape=term.shape)
    is_long = len(", ".join(_keywords(term))) > 24
    options = _LEFT_OUT if is_long else term.options
    return term._replace(args=tuple(pruned(arg, depth - 1) for arg in term.args), options=options)


def _restated(term: Term) -> Term:
    """The same formula in the forms that a textbook would use."""
    op, args, shape = term.op, term.args, term.shape
    if op in ("linear", "scale_shift"):
        product = applied("matmul" if op == "linear" else "multiply", *args[:2], shape=shape)
        return applied("add", product, args[2], shape=shape)
    if op == "squared_error":
        return applied("power", applied("subtract", *args, shape=shape), numeral(2))
    if op == "square":
        return applied("power", *args, numeral(2))
    if op == "transpose" and (axes := term.options.get("axes")):
        last = len(axes) - 1
        return term._replace(op="ᵀ") if axes == (*range(last - 1), last, last - 1) else term
    if op in ("multiply", "matmul") and len(shape) == 2:
        column, row = _vector(args[0], (shape[0], 1)), _vector(args[1], (1, shape[1]))
        row = args[1] if op == "multiply" and args[1].shape == shape[1:] else row
        if column and row:
            return applied("uvᵀ", column, row, shape=shape)
    if op == "multiply":
        if args[0].shape and args[1].shape:
            return term._replace(op="⊙")
        base = args[1].args[0] if args[1].op == "power" else args[1]
        is_letter = isinstance(base.atom, str) and re.fullmatch(r"[^\W\d_e][₀-₉]*", base.atom)
        is_coefficient = isinstance(args[0].atom, float) and abs(args[0].atom) not in (0, 1)
        if is_coefficient and (is_letter or base.op in ("add", "subtract")):
            return term._replace(op="2x")
    return term


def _vector(term: Term, shape: tuple[int, int]) -> Term | None:
    """The vector of which `term` is the column or the row of this `shape`, if it is one."""
    whole = (None, Ellipsis, slice(None))
    adds_axis = term.op == "getitem" and all(i in whole for i in term.options.get("key", [0]))
    is_vector = (adds_axis or term.op == "reshape") and len(term.args[0].shape) == 1
    return term.args[0] if is_vector and term.shape == shape else None


@cache
def _defaults(name: str) -> Mapping[str, Any]:
    """What `tg.name` assumes for the keywords that it is not given."""
    function = getattr(ops, name) if name in ops.__all__ else lambda: None
    return {key: each.default for key, each in inspect.signature(function).parameters.items()}


def _keywords(term: Term) -> list[str]:
    """The options that a call has to spell out."""
    if term.options is _LEFT_OUT:
        return ["…"]
    if term.op in _READ_THEIR_OPTIONS or _is_placed(term):
        return []
    options = dict(term.options)
    if term.op == "concatenate":
        del options["starts"]  # they follow from the shapes
    elif term.op == "roll":
        options = dict(zip(("shift", "axis"), zip(*options["shifts"]))) or {"shift": 0}
    elif term.op == "pad":
        options = {"pad_width": options["widths"]}
    elif term.op == "norm" and options["ord"] == 2:  # of a matrix, NumPy's ord=2 is another norm
        del options["ord"]
    if isinstance(axis := options.get("axis"), tuple) and len(axis) == 1:
        options["axis"] = axis[0]
    defaults = _defaults(term.op)
    return [
        f"{key}={_literal(value)}"
        for key, value in options.items()
        if key not in defaults or _literal(value) != _literal(defaults[key])
    ]


def _is_placed(term: Term) -> bool:
    return term.op == "scatter" and len(term.options.get("keys", ())) == 1


def _literal(value: Any) -> str:
    if isinstance(value, (np.ndarray, np.generic)):
        return repr(value.tolist()) if value.size <= 16 else "…"
    if type(value) is tuple:
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    return repr(str(value) if isinstance(value, np.dtype) else value)


class Writer:
    """Writes Unicode. The last five methods are all that another notation has to replace."""

    def whole(self, term: Term) -> str:
        """A comparison keeps its brackets, as it is about to stand after an equals sign."""
        is_comparison = term.op in FORMS and FORMS[term.op][2:] == (RELATION, (SUM, SUM))
        return self.write(term, SUM if is_comparison else ANY)

    def write(self, term: Term, needs: int = ANY, follows: bool = False) -> str:
        """`term`, in brackets if it binds less than it `needs`, or its sign `follows` a symbol."""
        written, binds = self._bare(_restated(term))
        starts_with_sign = follows and not isinstance(term.atom, str) and written[:1] in "−-"
        return self.bracketed(written) if binds < needs or starts_with_sign else written

    def _bare(self, term: Term) -> tuple[str, int]:
        op, args = term.op, term.args
        if isinstance(term.atom, str):  # a name such as dy/dx reads as a formula
            is_compound = not op and re.search(r"\w ?[-−+*·/^@=] ?[\w∂]", term.atom)
            return self.name(term.atom), ANY if is_compound else ATOM
        if term.atom is not None:
            written = term.options.get("written") or number(term.atom)
            return self.number(written), PRODUCT if "−" in written or "e" in written else ATOM
        if op == "entries":
            return self.entries(term.options["value"]), ATOM
        if form := FORMS.get(op):
            parts = [
                self.write(arg, needs, follows=needs > ANY and (i > 0 or op == "negative"))
                for i, (arg, needs) in enumerate(zip(args, form.needs))
            ]
            return self.filled(form, term, parts), form.binds
        if op == "getitem":
            return self.write(args[0], ATOM) + self._index(term.options["key"], args[1:]), ATOM
        if _is_placed(term):
            zeros = self.name(f" into zeros({', '.join(map(str, term.shape))})")
            index = self._index(term.options["keys"][0], args[1:])
            return self.write(args[0], PRODUCT) + zeros + index, RELATION
        return self._call(term), ATOM

    def _call(self, term: Term) -> str:
        op, args, keywords = term.op, term.args, _keywords(term)
        if op == "reshape":
            return self._method(term, list(map(str, term.shape or [()])))
        is_reduction = "keepdims" in _defaults(op) and hasattr(np.ndarray, op)
        if is_reduction and keywords and keywords[0].startswith("axis="):
            return self._method(term, [keywords[0].removeprefix("axis="), *keywords[1:]])
        if len(args) > _MOST_ARGUMENTS:
            args = (*args[:2], ELLIPSIS, args[-1])
        parts = [self.write(arg) for arg in args]
        if op in ("stack", "concatenate"):
            parts = [f"[{', '.join(parts)}]"]
        elif op == "einsum":
            parts.insert(0, self.name(repr(term.options["subscripts"])))
        elif op == "broadcast_to":
            keywords = [str(term.shape)]
        inside = ", ".join([*parts, *map(self.name, keywords)])
        return self.name(op.removeprefix(USERS)) + self.bracketed(inside)

    def _method(self, term: Term, arguments: list[str]) -> str:
        is_number = isinstance(term.args[0].atom, float)
        owner = self.write(term.args[0], ATOM + is_number)
        return owner + self.name(f".{term.op}") + self.bracketed(self.name(", ".join(arguments)))

    def _index(self, key: tuple[Any, ...], arrays: tuple[Term, ...]) -> str:
        rest: Iterator[Term] = iter(arrays)
        parts = [self.write(next(rest)) if i is ARRAY else self.name(_subscript(i)) for i in key]
        return f"[{', '.join(parts) or '()'}]"

    def name(self, name: str) -> str:
        """A name, or words."""
        return name

    def number(self, written: str) -> str:
        """A number that `numerals` has written."""
        return written

    def entries(self, value: Array) -> str:
        """A small array."""
        parts = (self.entries(each) if each.ndim else number(each) for each in value)
        return f"[{', '.join(parts)}]"

    def bracketed(self, written: str) -> str:
        """Something in round brackets."""
        return f"({written})"

    def filled(self, form: Form, term: Term, args: list[str]) -> str:
        """A form with its arguments put in."""
        power = term.args[-1].atom
        if term.op == "power" and isinstance(power, float) and power.is_integer():
            return args[0] + superscript(int(power))
        return form.text.replace("~", " " if term.shape else "").format(*args)


def _subscript(part: Any) -> str:
    if not isinstance(part, slice):
        return "..." if part is Ellipsis else str(part)
    ends = (part.start, part.stop) if part.step is None else (part.start, part.stop, part.step)
    return ":".join("" if end is None else str(end) for end in ends)
