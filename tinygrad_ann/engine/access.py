"""Read and write a tensor with no copy and no check, as optimisers and the compiler must.

Recorded graphs share these arrays, so there is one rule: never write into an array that you got
from here or gave to here, unless you are its keeper. To read a value, there is `value_of`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from tinygrad_ann.engine.lending import loan, settled
from tinygrad_ann.engine.lending import snapshot as snapshot
from tinygrad_ann.engine.lending import take_over as take_over
from tinygrad_ann.engine.mode import is_recording, is_traced
from tinygrad_ann.engine.tensor import LEAF, Fields, Tensor, blank, constant
from tinygrad_ann.engine.tensor import from_record as from_record
from tinygrad_ann.engine.values import Operand, Value

Keeper: TypeAlias = Callable[[Tensor], None]


def gradient_of(tensor: Tensor) -> Value:
    """`tensor.grad`, or None."""
    return tensor._grad


def set_gradient(tensor: Tensor, gradient: Value) -> None:
    """`tensor.grad = gradient`, which is None or has the tensor's shape and dtype."""
    tensor._grad, tensor._owns_grad = gradient, False


def still_holds(tensor: Tensor, seen: Value) -> bool:
    """Whether `tensor` certainly has the very value that some record has `seen`."""
    return tensor._value is seen and tensor._keeper is None


@contextmanager
def trying(tensor: Tensor, value: Value) -> Iterator[None]:
    """Give `tensor` another value for a `with` block. That is no change: its graphs stay valid."""
    before = settled(tensor)._value, tensor._keeper
    tensor._value, tensor._keeper = value, None
    try:
        yield
    finally:
        tensor._value, tensor._keeper = before


# For keepers, which lending.py explains.


def entrust(tensor: Tensor, keeper: Keeper | None) -> None:
    """Have `keeper(tensor)` called before anyone looks at the value. It must then step down."""
    tensor._keeper = keeper


def peek(tensor: Tensor) -> tuple[Value, Keeper | None, bool]:
    """The value as it stands, its keeper, who is not told, and whether it requires a gradient."""
    return tensor._value, tensor._keeper, tensor._requires_grad


def promise(stand_in: Any, record: Fields, keeper: Keeper) -> Tensor:
    """A tensor that `keeper` will `fulfil`. Until then `stand_in` has its shape and dtype."""
    tensor = blank(Tensor)._become(stand_in, record)
    tensor._keeper = keeper
    return tensor


def fulfil(tensor: Tensor, value: Value, record: Fields = LEAF) -> None:
    """Give a promised tensor its value, and its place in the graph if it has one."""
    name = tensor.name
    tensor._become(value, record if record[0] else LEAF).name = name


# Indexing reads little of its input, so it need not copy all of a lent one.


def is_lent(x: Operand) -> bool:
    """Whether `x` is a Tensor whose `.data` a user may hold, and which no tracer is watching."""
    return isinstance(x, Tensor) and x._keeper is loan and not is_traced()


def pick_from_lent(
    getitem: Callable[..., Tensor], x: Tensor, arrays: Sequence[Operand], key: Any
) -> Tensor:
    """Index `x`, and copy only the part that is picked: the rule needs none of the values."""
    if x._requires_grad and is_recording():
        loan(x)
        if x._keeper is None:
            return getitem(x, *arrays, key=key)
    stand_in = constant(x._value)
    stand_in._requires_grad = x._requires_grad
    picked = getitem(stand_in, *arrays, key=key)
    picked._value = picked._value.copy()[...]  # still a view, so that writing to it is refused
    if picked.op is not None:
        picked._inputs, picked._output = (x, *arrays), picked._value
    return picked
