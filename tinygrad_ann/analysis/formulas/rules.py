"""Turn an operation's rule into a formula, for the backward or the forward direction.

There is no table of derivatives here. The real rule is run on tensors that stand for symbols,
and the operations that it performs are the formula.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.analysis.formulas.terms import Term, applied, mention, numeral
from tinygrad_ann.analysis.recorded.provenance import hands_on, spelling
from tinygrad_ann.analysis.recorded.vertices import Use, Vertex
from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.primitive import Primitive, constant, is_tensor, shape_of, value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, Shape, Value

# From what arrives, and from an operation's output and then its inputs, to what goes on.
Passing: TypeAlias = Callable[[Operand, Sequence[Operand]], Operand]


def backward_rule(route: Sequence[Use], upstream: Term, gradient: Value) -> Term | None:
    """What the rules along `route` do to `gradient`, which is written as `upstream`."""
    return _traced([(use.consumer, use.send) for use in route], upstream, gradient)


def forward_rule(route: Sequence[Use], incoming: Term, tangent: Value) -> Term | None:
    """What the operations along `route`, from its end, do to `tangent`, written as `incoming`."""
    return _traced([(use.consumer, _forward_form(use)) for use in route[::-1]], incoming, tangent)


@np.errstate(all="ignore")
def _traced(steps: list[tuple[Vertex, Passing | None]], start: Term, value: Value) -> Term | None:
    """None if some step has no formula, as when its rule works on arrays only."""
    tracer = _Tracer()
    part = tracer.tensor(value, start)
    for node, passing in steps:
        if node.is_copy:
            continue
        if passing is None:
            return None
        try:
            with using(tracer=tracer):
                part = passing(part, [tracer.operand(x, node) for x in (node, *node.inputs)])
        except Exception:  # the same rule has just run on arrays, so only its formula is lost
            return None
    return tracer.term(part)


@np.errstate(all="ignore")
def _forward_form(use: Use) -> Passing | None:
    """The first of the usual forms that does to a random tangent what forward mode does."""
    node = use.consumer
    probe = np.random.default_rng(0).uniform(1, 2, use.source.shape).astype(node.value.dtype)[()]
    expected = use.push(probe)
    slack = 1e3 * np.finfo(probe.dtype).eps * np.max(np.abs(expected), initial=0)
    for form in _usual_forms(use):
        try:  # with both signs, or a maximum could pass for linear
            found = [sign * form(sign * probe, [node.value, *node.seen]) for sign in (1, -1)]
        except (ValueError, TypeError):  # it does not fit this operation
            continue
        if np.shape(found[0]) == node.shape and np.allclose(found, expected, 0, slack, True):
            return form
    return None


def _usual_forms(use: Use) -> Iterator[Passing]:
    node, at = use.consumer, use.position
    op, options = node.primitive, node.options

    def stretched(x: Operand) -> Operand:
        return x if shape_of(x) == node.shape else ops.broadcast_to(x, node.shape)

    def in_place(tangent: Operand, others: Sequence[Operand]) -> Operand:
        return op.apply(*others[:at], tangent, *others[at + 1 :], **options)

    def weighted_sum(tangent: Operand, seen: Sequence[Operand]) -> Operand:
        slopes = use.send(np.ones_like(node.value)[()], seen)
        return (slopes * tangent).sum(options.get("axis"), keepdims=options.get("keepdims", False))

    if op.kind == "pointwise" and not op.variadic:  # a slope is the same in either direction
        rule: Any = op.rules[at]
        yield lambda t, seen: rule(stretched(t), *seen, **options)
    yield lambda t, seen: stretched(t)  # an added term, such as a bias
    if node.op == "linear":
        yield lambda t, seen: t @ seen[2] if at == 0 else seen[1] @ t
    yield lambda t, seen: in_place(t, seen[1:])  # linear in this input
    if op.kind == "linear":
        yield lambda t, seen: in_place(t, [np.zeros_like(x) for x in node.seen])
    if use.source.shape == node.shape:  # a symmetric Jacobian, such as softmax's
        yield use.send
    yield weighted_sum  # a reduction


class _Tracer:
    """Computes each operation as usual, and notes the formula of its result."""

    def __init__(self) -> None:
        self._terms: dict[Tensor, Term] = {}

    def tensor(self, value: Value, term: Term) -> Tensor:
        tensor = constant(np.asarray(value)[()])
        self._terms[tensor] = _stretched(term, tensor.shape)
        return tensor

    def operand(self, node: Vertex, consumer: Vertex) -> Operand:
        if node.is_literal and consumer.kind == "pointwise":
            return node.value
        return self.tensor(node.value, mention(node))

    def term(self, x: Operand) -> Term:
        if is_tensor(x) and x in self._terms:
            return self._terms[x]
        value = np.asarray(value_of(x))
        if value.size and value.dtype.kind == "f" and (value == value.flat[0]).all():
            return _stretched(numeral(value.flat[0]), value.shape)
        return numeral(value)

    def apply(self, op: Primitive, inputs: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
        values = [value_of(x) for x in inputs]
        result = op.apply(*values, **options)
        args, shape = [self.term(x) for x in inputs], np.shape(result)
        if hands_on(op, values[0], result):
            return self.tensor(result, args[0])
        if op.kind == "pointwise":  # broadcasting goes without saying, or is said once, outside
            args = [arg.args[0] if arg.op == "broadcast_to" else arg for arg in args]
            shape = np.broadcast_shapes(*(arg.shape for arg in args))
        term = applied(spelling(op), *args, shape=shape)._replace(options=options)
        return self.tensor(result, _tidied(term, values, result))

    def look(self, tensor: Tensor) -> None:
        """A value that is read needs no note."""

    def assign(self, tensor: Tensor, value: Any) -> None:
        raise TypeError("A rule that assigns to a tensor has no formula.")


def _stretched(term: Term, shape: Shape) -> Term:
    return term if term.shape == shape else applied("broadcast_to", term, shape=shape)


def _tidied(term: Term, values: list[Value], result: Value) -> Term:
    """A simpler formula that gives the same numbers, once it is broadcast."""
    op, args = term.op, term.args
    if op == "broadcast_to" or (op == "reshape" and args[0].shape == term.shape):
        return args[0].args[0] if args[0].op == "broadcast_to" else args[0]
    if not term.shape and np.size(result) and all(isinstance(arg.atom, float) for arg in args):
        return numeral(np.ravel(result)[0])
    if op == "where" and (not args[0].shape or args[0].op) and _is_uniform(values[0]):
        return args[1] if np.all(values[0]) else args[2]  # the branch that ran
    if op == "add" and args[-1].op == "equal" and not np.any(values[-1]):
        return args[0]  # x + (x = 0) guards a logarithm, and this pass had no need of it
    if op == "transpose" and len(term.shape) == 2 and term.options["axes"] == (1, 0):
        return _transposed(args[0])
    if op in ("negative", "transpose") and args[0].op == op and _undoes(term, args[0]):
        return args[0].args[0]
    if op == "divide" and np.any((values[1] == 0) & (result == 0)):  # as for a zero vector's length
        is_zero = applied("equal", args[1], numeral(0), shape=args[1].shape)
        return term._replace(args=(args[0], applied("add", args[1], is_zero, shape=is_zero.shape)))
    if op in ("power", "divide", "multiply") and args[-1].atom == 1:
        return args[0]
    if op == "multiply":
        return _product(*args) or term
    return term


def _transposed(matrix: Term) -> Term:
    def is_flipped(x: Term) -> bool:
        return x.op == "transpose" and x.options["axes"] == (1, 0)

    shape = matrix.shape[::-1]
    if is_flipped(matrix):
        return matrix.args[0]
    if matrix.op == "matmul" and any(map(is_flipped, matrix.args)):  # (AᵀB)ᵀ is BᵀA
        return applied("matmul", *map(_transposed, matrix.args[::-1]), shape=shape)
    return applied("transpose", matrix, shape=shape)._replace(options={"axes": (1, 0)})


def _product(left: Term, right: Term) -> Term | None:
    shape = np.broadcast_shapes(left.shape, right.shape)
    if left.atom == 1:
        return right
    if -1 in (left.atom, right.atom):
        other = right if left.atom == -1 else left
        return other.args[0] if other.op == "negative" else applied("negative", other, shape=shape)
    if left.size + right.size < 40:
        square = applied("power", right, numeral(2), shape=shape)
        if _is_same(left, right):
            return square
        if left.op == "negative" and _is_same(left.args[0], right):
            return applied("negative", square, shape=shape)
    if isinstance(right.atom, float) and not left.has_gradient:
        left, right = right, left
    if isinstance(left.atom, float):
        if right.op == "multiply" and isinstance(factor := right.args[0].atom, float):
            return _product(numeral(left.atom * factor), right.args[1])
        return applied("multiply", left, right, shape=shape)
    return None


def _is_same(a: Term, b: Term) -> bool:
    return repr(a) == repr(b) and "…" not in repr(a)  # options may hold arrays, which == cannot


def _undoes(outer: Term, inner: Term) -> bool:
    first, second = inner.options.get("axes", ()), outer.options.get("axes", ())
    return all(first[axis] == place for place, axis in enumerate(second))


def _is_uniform(condition: Value) -> bool:
    return bool(np.all(condition) or not np.any(condition))
