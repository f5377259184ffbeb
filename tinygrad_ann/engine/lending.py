"""Let others write to a tensor's value, and never to an array that a graph has seen.

While somebody else has a hand on the value, the tensor has a *keeper*: a function that the engine
calls before it looks. A user who holds `t.data` is one such case. The compiler's are a weight that
it updates in place, and a result that it has not computed yet.
"""

from __future__ import annotations

import weakref
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_ann.engine.graph import refuse_to_cut
from tinygrad_ann.engine.mode import MODE, now
from tinygrad_ann.engine.values import Value, as_value, fitted

if TYPE_CHECKING:
    from tinygrad_ann.engine.tensor import Tensor

_taking_back = Lock()


def settled(tensor: Tensor) -> Tensor:
    """`tensor`, with a value that can be read."""
    if tensor._keeper is not None and tensor._keeper is not loan:
        tensor._keeper(tensor)
    return tensor


def shown(tensor: Any) -> Value:
    """The value, for the user's code to read."""
    if (tracer := MODE.get()[2]) is not None:
        tracer.look(tensor)
    return settled(tensor)._value


def snapshot(tensor: Tensor) -> Value:
    """The value, in an array that nobody can write to."""
    if tensor._keeper is not None:
        tensor._keeper(tensor)
    return tensor._value if tensor._keeper is None else tensor._value.copy()


def lend(tensor: Tensor) -> Value:
    """Give the tensor a copy of its value that no graph has seen, and hand that out."""
    if shown(tensor).ndim and tensor._keeper is None:
        # Behind a memoryview, the array that is lent can die while its memory lives on.
        tensor._value, tensor._keeper = np.asarray(tensor._value.copy().data), loan
    return tensor._value if tensor._keeper else tensor._value[()]


def loan(tensor: Tensor) -> None:
    """The keeper of a value that `.data` has lent. It ends the loan if the array has been freed."""
    with _taking_back:
        if tensor._keeper is loan:
            lent = weakref.ref(tensor._value)
            tensor._value = tensor._value.base.obj
            if (still_held := lent()) is None:
                tensor._keeper = None
            else:
                tensor._value = still_held


def assign(tensor: Tensor, data: Any, is_tensor: bool) -> None:
    """`tensor.data = data`."""
    if is_tensor and data._requires_grad:
        refuse_to_cut(data, "Assigning it to .data")
    if (tracer := MODE.get()[2]) is not None:
        tracer.assign(tensor, data)
    elif data is settled(tensor)._value:  # `t.data -= step` has already changed the lent array
        tensor._changed = now()
    else:
        value = settled(data)._value if is_tensor else data
        take_over(tensor, fitted(value, tensor._value, "The new .data"))


def take_over(tensor: Tensor, value: Value) -> None:
    """`tensor.data = value`, unchecked and in the dtype of `value`. Nobody may write to it now."""
    tensor._value, tensor._keeper, tensor._changed = value, None, now()


def lend_gradient(tensor: Tensor) -> Value:
    """The gradient, in memory of its own: a rule may hand one array to several tensors."""
    if not tensor._owns_grad and tensor._grad is not None:
        tensor._grad, tensor._owns_grad = as_value(tensor._grad), True
    return tensor._grad
