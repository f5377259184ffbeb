"""Check what a layer is built with, and convert what it is called with."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import constant, is_tensor
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, as_array, as_value


def count(name: str, value: Any, least: int = 1) -> int:
    """`value`, checked to be a whole number of at least `least`."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if float(value) % 1:
        raise ValueError(f"{name} must be a whole number, not {value}.")
    if float(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(float(value))


def per_axis(name: str, value: Any, axes: int, least: int = 1) -> tuple[int, ...]:
    """One count for each axis, from a single count or a sequence of them."""
    values = value if isinstance(value, (tuple, list)) else (value,) * axes
    if len(values) != axes:
        raise ValueError(f"{name} must be one number, or a tuple of {axes}, not {value!r}.")
    return tuple(count(name, each, least) for each in values)


def fraction(name: str, value: float) -> float:
    """`value`, checked to lie between 0 and 1."""
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}.")
    return float(value)


def only_batch_first(batch_first: bool) -> None:
    """Refuse sequences that have their steps on the first axis."""
    if not batch_first:
        raise ValueError(
            "Sequences are always (batch, steps, features). Leave out batch_first=False, and pass "
            "x.swapaxes(0, 1)."
        )


def as_operand(x: Any) -> Operand:
    """A Tensor or an array, from either or from a list, which may hold Tensors."""
    if isinstance(x, (list, tuple)) and _holds_tensor(x):
        items = [as_operand(item) for item in x]
        if len({item.shape for item in items}) > 1:
            raise ValueError(
                f"Expected one tensor, but got a {type(x).__name__} of them, of unequal shapes. "
                "Recurrent and attention layers return a pair: pass on its first item, [0]."
            )
        return ops.stack(items)
    return x if is_tensor(x) else as_array(x)


def in_dtype(x: Any, dtype: np.dtype[Any]) -> Operand:
    """`x` as a Tensor of `dtype`, still joined to its graph if it has one."""
    if not isinstance(x, Tensor):
        x = as_operand(x)
        if not isinstance(x, Tensor):
            return constant(as_value(x, dtype))
    return x if x.dtype == dtype else ops.astype(x, dtype)


def as_floats(x: Any) -> Operand:
    """`x` as a Tensor, for a layer with no weights: integers become float32, and floats stay."""
    x = as_operand(x)
    return in_dtype(x, x.dtype if x.dtype.kind == "f" else np.dtype(np.float32))


def _holds_tensor(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(_holds_tensor(x) if isinstance(x, (list, tuple)) else is_tensor(x) for x in items)
