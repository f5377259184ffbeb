"""Read and write a tensor with no copy and no check, as optimisers and the compiler must.

Recorded graphs share these arrays, so there is one rule: never write into an array that you got
from here or gave to here. To read a value, there is `primitive.value_of`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tinygrad_ann.engine.primitive import constant
from tinygrad_ann.engine.tensor import Record, Tensor
from tinygrad_ann.engine.values import Value


def gradient_of(tensor: Tensor) -> Value:
    """`tensor.grad`, or None."""
    return tensor._grad


def set_gradient(tensor: Tensor, gradient: Value) -> None:
    """`tensor.grad = gradient`, which is None or has the tensor's shape and dtype."""
    tensor._grad, tensor._grad_shared = gradient, True


def take_over(tensor: Tensor, value: Value) -> None:
    """`tensor.data = value`, in the dtype of `value`."""
    tensor._assign(value)


def still_holds(tensor: Tensor, seen: Value) -> bool:
    """Whether `tensor` certainly has the very value that some record has `seen`."""
    return tensor._value is seen and not tensor._lent


@contextmanager
def trying(tensor: Tensor, value: Value) -> Iterator[None]:
    """Give `tensor` another value for a `with` block. That is no change: its graphs stay valid."""
    before = tensor._value, tensor._lent
    tensor._value, tensor._lent = value, False
    try:
        yield
    finally:
        tensor._value, tensor._lent = before


def from_record(record: Record) -> Tensor:
    """A tensor that was computed as `record` says."""
    op, inputs, seen, options, output, live, scope = record
    return constant(output)._become(output, op, inputs, seen, options, live, scope)
