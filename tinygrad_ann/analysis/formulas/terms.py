"""Turn an operation, or its backward rule, into a formula.

There is no table of derivatives here. The real rule is run on tensors that stand for symbols,
and the operations that it performs are the formula.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.analysis.recorded.vertices import Use, Vertex
from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.primitive import Primitive, constant, is_tensor, value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, Value

# These change no number that a reader would notice.
_INVISIBLE = {"astype", "identity", "copy", "detach", "ignore_unused"}


class Term(NamedTuple):
    """A formula: `op` applied to `args`, or else an `atom`, which is a name or a number."""

    op: str = ""
    args: tuple[Term, ...] = ()
    options: Mapping[str, Any] = {}
    atom: str | float | None = None
    is_array: bool = False
    has_gradient: bool = False  # whether the upstream gradient is in it
    size: int = 1


def symbol(name: str, is_array: bool = False) -> Term:
    """A name."""
    return Term(atom=name, is_array=is_array)


def numeral(value: Value) -> Term:
    """A number."""
    return Term(atom=float(value))


def applied(op: str, *args: Term, is_array: bool = False, **options: Any) -> Term:
    """`op` of `args`, exactly as given."""
    has_gradient, size = any(arg.has_gradient for arg in args), sum(arg.size for arg in args)
    return Term(op, args, options, None, is_array, has_gradient, size + 1)


def joined(op: str, terms: Sequence[Term]) -> Term:
    """`terms` with `op` between them."""
    return reduce(lambda left, right: applied(op, left, right), terms)


def nabla(node: Vertex) -> Term:
    """The symbol for the gradient of `node`."""
    return applied("∇", mention(node), is_array=bool(node.shape))._replace(has_gradient=True)


def mention(node: Vertex) -> Term:
    """How other formulas refer to `node`: by its name if it has one, or else in full."""
    if node.name:
        return symbol(node.name, bool(node.shape))
    if not node.op:
        return numeral(node.value)
    term = definition(node)
    if term.op in _INVISIBLE:
        return term.args[0]
    is_scaled_by_one = term.op == "multiply" and term.args[0].atom == 1
    return term.args[1] if is_scaled_by_one else term


def definition(node: Vertex) -> Term:
    """The formula that computes `node`."""
    term = applied(node.op, *map(mention, node.inputs), is_array=bool(node.shape))
    return term._replace(options=node.options)


def backward_rule(route: Sequence[Use], upstream: Term, gradient: Value) -> Term | None:
    """What the rules along `route` do to `gradient`, which is written as `upstream`.

    None if some rule works on arrays only, and so cannot be followed.
    """
    tracer = _Tracer()
    part = tracer.tensor(gradient, upstream)
    try:
        with using(tracer=tracer):
            for use in route:
                node = use.consumer
                part = use.send(part, [tracer.operand(x, node) for x in (node, *node.inputs)])
    except Exception:  # the same rule has just run on arrays, so only its formula is lost
        return None
    return tracer.term(part)


class _Tracer:
    """Computes each operation as usual, and notes the formula of its result."""

    def __init__(self) -> None:
        self._terms: dict[Tensor, Term] = {}

    def tensor(self, value: Value, term: Term) -> Tensor:
        tensor = constant(np.asarray(value)[()])
        self._terms[tensor] = term
        return tensor

    def operand(self, node: Vertex, consumer: Vertex) -> Operand:
        if node.is_literal and consumer.kind == "pointwise":
            return node.value
        return self.tensor(node.value, mention(node))

    def term(self, x: Operand) -> Term:
        if is_tensor(x) and x in self._terms:
            return self._terms[x]
        values = np.ravel(value_of(x))
        if values.size and (values == values[0]).all():
            return numeral(values[0])
        return symbol("[…]", is_array=True)

    def apply(self, op: Primitive, inputs: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
        values = [value_of(x) for x in inputs]
        result = op.apply(*values, **options)
        args = [self.term(x) for x in inputs]
        if op.kind == "pointwise":  # broadcasting goes without saying
            args = [arg.args[0] if arg.op == "broadcast_to" else arg for arg in args]
        is_array = any(arg.is_array for arg in args) if op.kind == "pointwise" else np.ndim(result)
        term = applied(op.name, *args, is_array=bool(is_array))._replace(options=options)
        return self.tensor(result, _tidied(term, values, result))

    def assign(self, tensor: Tensor, value: Any) -> None:
        raise TypeError("A rule that assigns to a tensor has no formula.")


def _tidied(term: Term, values: list[Value], result: Value) -> Term:
    op, args = term.op, term.args
    if op in _INVISIBLE or (op in ("reshape", "broadcast_to") and _same_shape(values[0], result)):
        return args[0]
    if not np.ndim(result) and all(isinstance(arg.atom, float) for arg in args):
        return numeral(result)
    if op == "where" and (not args[0].is_array or args[0].op) and _is_uniform(values[0]):
        return args[1] if np.all(values[0]) else args[2]  # the branch that ran
    if op == "add" and args[-1].op == "equal" and not np.any(values[-1]):
        return args[0]  # x + (x = 0) guards a division, and this pass had no need of it
    if op in ("negative", "transpose") and args[0].op == op and _undoes(term, args[0]):
        return args[0].args[0]
    if op in ("power", "divide", "multiply") and args[-1].atom == 1:
        return args[0]
    if op == "multiply" and len(args) == 2:
        return _product(*args) or term
    return term


def _product(left: Term, right: Term) -> Term | None:
    is_array = left.is_array or right.is_array
    if left.atom == 1:
        return right
    if -1 in (left.atom, right.atom):
        other = right if left.atom == -1 else left
        negated = applied("negative", other, is_array=is_array)
        return other.args[0] if other.op == "negative" else negated
    if left.size + right.size < 40:
        square = applied("power", right, numeral(2), is_array=is_array)
        if repr(left) == repr(right):  # options may hold arrays, which == cannot compare
            return square
        if left.op == "negative" and repr(left.args[0]) == repr(right):
            return applied("negative", square, is_array=is_array)
    if isinstance(right.atom, float) and not left.has_gradient:
        left, right = right, left
    if isinstance(left.atom, float):
        if right.op == "multiply" and isinstance(factor := right.args[0].atom, float):
            return _product(numeral(left.atom * factor), right.args[1])
        return applied("multiply", left, right, is_array=is_array)
    return None


def _undoes(outer: Term, inner: Term) -> bool:
    first, second = inner.options.get("axes", ()), outer.options.get("axes", ())
    return all(first[axis] == place for place, axis in enumerate(second))


def _is_uniform(condition: Value) -> bool:
    return bool(np.all(condition) or not np.any(condition))


def _same_shape(a: Value, b: Value) -> bool:
    return np.shape(a) == np.shape(b)
