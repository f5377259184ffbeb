"""Make the commonest calls quick. Nothing here changes a result: skip it on a first reading."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy import float64, ndarray

from tinygrad_ann.engine import primitive
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand, frozen, without_drift

if TYPE_CHECKING:
    from tinygrad_ann.engine.tensor import Tensor


_new = object.__new__


def unary(op: primitive.Primitive) -> Callable[..., Operand]:
    """A library operation with one input, written out for an array and for a recorded Tensor."""
    operation = op.apply
    compute = primitive.OPERATORS.get(op.forward, op.quick)

    def apply(x: Operand, /, *others: Operand, **options: Any) -> Operand:
        if others:
            return operation(x, *others, **options)
        if type(x) is ndarray or type(x) is float64:
            return compute(x, **options) if options else compute(x)
        recording, scope, tracer = MODE.get()
        if tracer or not (recording and isinstance(x, primitive.Tensor) and x._requires_grad):
            return operation(x, **options)
        value = x._snapshot() if x._lent else x._value
        options = options and frozen(options)
        try:
            output = compute(value, **options) if options else compute(value)
        except ValueError:
            return operation(x, **options)  # which explains what is wrong
        if output.dtype is not value.dtype and "dtype" not in options:
            output = without_drift(output, (value,))
        return _new(primitive.Tensor)._become(output, op, (x,), (value,), options, (0,), scope)

    return apply


def binary(operation: Any, reflected: bool = False) -> Callable[[Any, Operand], Tensor]:
    """`operation` as an operator method, with its commonest case written out.

    That case is a Tensor being recorded beside a Python number or a Tensor of the same dtype.
    """
    op = operation.op
    compute = primitive.OPERATORS.get(op.forward, op.quick)
    no_options: dict[str, Any] = {}

    def method(self: Any, other: Operand) -> Any:
        inputs = (other, self) if reflected else (self, other)
        recording, scope, tracer = MODE.get()
        if tracer is not None:
            return tracer.apply(op, inputs, {})
        if not recording or self._lent:
            return operation(*inputs)
        value = self._value
        live: tuple[int, ...]
        if type(other) in PYTHON_NUMBERS and self._requires_grad:
            seen, live = ((other, value), (1,)) if reflected else ((value, other), (0,))
        elif (
            isinstance(other, primitive.Tensor)
            and not (reflected or other._lent)
            and (self._requires_grad or other._requires_grad)
            and value.dtype is other._value.dtype
        ):
            seen = (value, other._value)
            live = (1,) if not self._requires_grad else (0, 1) if other._requires_grad else (0,)
        else:
            return operation(*inputs)
        try:
            output = compute(seen[0], seen[1])
        except ValueError:
            return operation(*inputs)  # which explains what is wrong
        return _new(primitive.Tensor)._become(output, op, inputs, seen, no_options, live, scope)

    return method
