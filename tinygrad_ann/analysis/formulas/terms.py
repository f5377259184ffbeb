"""A formula as a tree, and the formula that computes a vertex."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.analysis.formulas.numerals import addends, is_small
from tinygrad_ann.analysis.recorded.vertices import Vertex
from tinygrad_ann.engine.values import Shape, Value


class Term(NamedTuple):
    """A formula: `op` applied to `args`, or else an `atom`, which is a name or a number."""

    op: str = ""
    args: tuple[Term, ...] = ()
    options: Mapping[str, Any] = {}
    atom: str | float | None = None
    shape: Shape = ()  # of what the formula gives, exactly as it is written
    has_gradient: bool = False  # whether the gradient or tangent that arrives is in it
    size: int = 1


ELLIPSIS = Term(atom="…")


def symbol(name: str, shape: Shape = ()) -> Term:
    """A name."""
    return Term(atom=name, shape=shape)


def words(remark: str) -> Term:
    """Words, which unlike a name never need brackets."""
    return Term("words", atom=remark)


def numeral(value: Value) -> Term:
    """A number, or the entries of a small array. A larger one is left out."""
    if not np.ndim(value):
        return Term(atom=float(value))
    if is_small(value.shape):
        return Term("entries", options={"value": value}, shape=value.shape)
    return ELLIPSIS._replace(shape=value.shape)


def added_up(parts: Sequence[Value], total: Value) -> tuple[Term, Term]:
    """The numbers `parts` with + between them, and their `total`, rounded so that they agree."""
    *figures, result = (
        Term(atom=float(value), options={"written": written})
        for value, written in zip([*parts, total], addends(parts, total))
    )
    return joined("+", figures), result


def applied(op: str, *args: Term, shape: Shape = ()) -> Term:
    """`op` of `args`, exactly as given."""
    has_gradient, size = any(arg.has_gradient for arg in args), sum(arg.size for arg in args)
    return Term(op, args, {}, None, shape, has_gradient, size + 1)


def joined(op: str, terms: Sequence[Term]) -> Term:
    """`terms` with `op` between them."""
    return reduce(lambda left, right: applied(op, left, right), terms)


def marked(mark: str, node: Vertex) -> Term:
    """The symbol for the gradient of `node` if `mark` is "∇", or for its tangent if it is "d"."""
    return applied(mark, mention(node), shape=node.shape)._replace(has_gradient=True)


def mention(node: Vertex) -> Term:
    """How other formulas refer to `node`: by its name if it has one, or else in full."""
    if node.name:
        return symbol(node.name, node.shape)
    if not node.op:
        return numeral(node.value)
    term = definition(node)
    return term.args[1] if term.op == "multiply" and term.args[0].atom == 1 else term


def definition(node: Vertex) -> Term:
    """The formula that computes `node`."""
    if node.is_copy:
        return mention(node.inputs[0])
    args = list(map(mention, node.inputs))
    if node.op == "add" and args[0].atom == 0:  # where Python's sum() starts
        return args[1]
    return applied(node.op, *args, shape=node.shape)._replace(options=node.options)
