"""Rearrange, broadcast, join and convert tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_ann.engine.primitive import Operation, primitive, shape_of
from tinygrad_ann.engine.values import Operand, Shape

_reshape: Operation = primitive(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape),
    lambda g, y, x, shape: reshape(g, x.shape),
    kind="linear",
)
_transpose: Operation = primitive(
    "transpose",
    lambda x, axes: np.asarray(x).transpose(axes),
    lambda g, y, x, axes: _transpose(g, axes=tuple(map(axes.index, range(len(axes))))),
    kind="linear",
)
_broadcast_to: Operation = primitive(
    "broadcast_to", np.broadcast_to, lambda g, y, x, shape: sum_to(g, x.shape), kind="linear"
)
_astype: Operation = primitive(
    "astype", lambda x, dtype: np.asarray(x, dtype)[()], lambda g, y, x, dtype: g, kind="linear"
)
_stack: Operation = primitive(
    "stack",
    np.stack,
    lambda g, y, inputs, position, axis: g[(slice(None),) * axis + (position,)],
    kind="linear",
    variadic=True,
)


def reshape(x: Operand, shape: int | Sequence[int]) -> Operand:
    """The same elements in another shape. One length may be -1."""
    return _reshape(x, shape=tuple(shape) if isinstance(shape, (tuple, list)) else (shape,))


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Operand:
    """Put the axes in the order `axes`, or reverse them."""
    ndim = len(shape_of(x))
    order = tuple(range(ndim))[::-1] if axes is None else normalize_axis_tuple(axes, ndim)
    return _transpose(x, axes=order)


def swapaxes(x: Operand, axis1: int, axis2: int) -> Operand:
    """Exchange two axes."""
    axes = list(range(len(shape_of(x))))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return _transpose(x, axes=tuple(axes))


def broadcast_to(x: Operand, shape: Sequence[int]) -> Operand:
    """Repeat `x` along new or length-1 axes until it has `shape`."""
    return _broadcast_to(x, shape=tuple(shape))


def sum_to(x: Operand, shape: Shape) -> Operand:
    """Undo broadcasting: sum over the axes along which an array of `shape` was repeated."""
    if (extra := x.ndim - len(shape)) > 0:
        x = x.sum(tuple(range(extra)) if shape else None)
    if x.shape != shape:
        x = x.sum(tuple(i for i, n in enumerate(shape) if n != x.shape[i]), keepdims=True)
    return x


def astype(x: Operand, dtype: Any) -> Operand:
    """Convert to `dtype`. Integers and booleans have no gradient."""
    dtype = np.dtype(dtype)
    if dtype.kind != "f" and getattr(x, "requires_grad", False):
        x = x.detach()
    return _astype(x, dtype=dtype)


def stack(arrays: Iterable[Operand], axis: int = 0) -> Operand:
    """Join arrays of one shape along a new axis."""
    arrays = tuple(arrays)
    if not arrays:
        raise ValueError("stack needs at least one array.")
    return _stack(*arrays, axis=normalize_axis_index(axis, len(shape_of(arrays[0])) + 1))
