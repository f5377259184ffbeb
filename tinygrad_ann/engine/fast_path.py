"""Make `a + b` and its kin quick. Nothing here changes a result, and a test holds it to that."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float64

from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.primitive import Operation, primitive_of
from tinygrad_ann.engine.tensor import Tensor, blank
from tinygrad_ann.engine.values import PLAIN, PYTHON_NUMBERS, Operand, Value
from tinygrad_ann.ops.dispatch import as_operator

# On NumPy scalars, an operator is twenty times faster than the ufunc that it stands for.
OPERATORS: dict[Any, Callable[..., Value]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
}


def binary(operation: Operation, reflected: bool = False) -> Callable[[Any, Operand], Tensor]:
    """`operation` as an operator method, with what it does in the commonest case written out.

    That case is a Tensor being recorded beside a Python number or a Tensor of the same dtype.
    """
    op, in_general = primitive_of(operation), as_operator(operation, reflected)
    compute = OPERATORS.get(op.forward, op.forward)
    no_options: dict[str, Any] = {}

    def method(self: Any, other: Operand) -> Any:
        inputs = (other, self) if reflected else (self, other)
        recording, scope, tracer = MODE.get()
        if tracer is not None or not recording or self._keeper:
            if not (isinstance(other, Tensor) or type(other) in PLAIN):
                return in_general(self, other)
            return operation(*inputs) if tracer is None else tracer.apply(op, inputs, no_options)
        value = self._value
        live: tuple[int, ...]
        if (
            isinstance(other, Tensor)
            and not (reflected or other._keeper)
            and (self._requires_grad or other._requires_grad)
            and (type(value) is type(other._value) is float64 or value.dtype is other._value.dtype)
        ):
            seen = (value, other._value)
            live = (1,) if not self._requires_grad else (0, 1) if other._requires_grad else (0,)
        elif type(other) in PYTHON_NUMBERS and self._requires_grad:
            seen, live = ((other, value), (1,)) if reflected else ((value, other), (0,))
        else:
            return operation(*inputs) if type(other) in PLAIN else in_general(self, other)
        try:
            output = compute(seen[0], seen[1])
        except ValueError:
            return operation(*inputs)  # which explains what is wrong
        return blank(Tensor)._become(output, (op, inputs, seen, no_options, output, live, scope))

    return method
