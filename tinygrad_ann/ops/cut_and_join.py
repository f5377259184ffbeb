"""More of NumPy's ways to build, cut and turn arrays, each made of those in shapes.py."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_ann.engine.primitive import is_tensor, shape_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.arithmetic import where
from tinygrad_ann.ops.guards import unless
from tinygrad_ann.ops.operands import as_operand
from tinygrad_ann.ops.shapes import (
    Axes,
    astype,
    broadcast_to,
    concatenate,
    copy,
    moveaxis,
    ravel,
    reshape,
    side_by_side,
    split,
    swapaxes,
)
from tinygrad_ann.ops.sorting import argsort
from tinygrad_ann.ops.take_repeat_pad import flip, on_one_axis, take


def full(shape: Axes, fill_value: Operand, dtype: Any = None) -> Operand:
    """An array filled with `fill_value`. NumPy's `full` cannot take a Tensor, so use this."""
    return copy(broadcast_to(fill_value if dtype is None else astype(fill_value, dtype), shape))


def atleast_3d(x: Operand) -> Operand:
    """`x` with three axes or more: shape (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    shape = shape_of(x)
    return reshape(x, shape if len(shape) > 2 else (1, 1, *shape, 1)[-3:])


def dstack(arrays: Any) -> Operand:
    """Join along the third axis."""
    return concatenate(map(atleast_3d, side_by_side(*arrays)), 2)


def hsplit(x: Operand, indices_or_sections: Axes) -> list[Operand]:
    """`split` a vector, or anything larger along its second axis."""
    return split(x, indices_or_sections, 1 if len(shape_of(x)) > 1 else 0)


def vsplit(x: Operand, indices_or_sections: Axes) -> list[Operand]:
    """`split` along the first axis."""
    return split(x, indices_or_sections, 0)


def dsplit(x: Operand, indices_or_sections: Axes) -> list[Operand]:
    """`split` along the third axis."""
    return split(x, indices_or_sections, 2)


def rot90(x: Operand, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Operand:
    """Make `k` quarter turns, from the first of `axes` toward the second."""
    first, second = normalize_axis_tuple(axes, len(shape_of(x)))
    flipped = flip(x, [(), second, (first, second), first][k % 4])  # type: ignore[arg-type]
    return swapaxes(flipped, first, second) if k % 2 else flipped


def _with_axes(x: Operand, ndim: int) -> Operand:
    return reshape(x, (1,) * (ndim - len(shape_of(x))) + shape_of(x))


def _blocks(nested: Any, depth: int = 0) -> list[tuple[Operand, int]]:
    if isinstance(nested, tuple) or (isinstance(nested, list) and not nested):
        raise ValueError("block needs its blocks in lists, not tuples, and none of them empty.")
    if not isinstance(nested, list):
        return [(nested, depth)]
    return [found for part in nested for found in _blocks(part, depth + 1)]


def block(arrays: Any) -> Operand:
    """One array from nested lists of blocks. The innermost lists join along the last axis."""
    blocks, depths = zip(*_blocks(arrays))
    if len(set(depths)) > 1:
        raise ValueError("block needs every block equally deep in lists, as in [[a, b], [c]].")
    ndim = max(depths[0], *(len(shape_of(x)) for x in blocks))
    parts = (_with_axes(x, ndim) for x in side_by_side(*blocks))

    def joined(nested: Any, axis: int) -> Operand:
        return concatenate([joined(x, axis + 1) for x in nested], axis) if axis else next(parts)

    return joined(arrays, -depths[0])


def delete(x: Operand, obj: Any, axis: int | None = None) -> Operand:
    """`x` without the places along `axis` that an index, a slice, a list or a mask names."""
    x, axis = on_one_axis(x, axis)
    places = np.arange(shape_of(x)[axis])
    if isinstance(obj, slice) or shape_of(obj):  # then the length depends on the values
        return take(x, np.delete(places, obj.numpy() if is_tensor(obj) else obj), axis)
    return take(x, places[:-1] + (places[:-1] >= take(places, obj)), axis)


def insert(x: Operand, obj: Any, values: Operand, axis: int | None = None) -> Operand:
    """`x` with `values` put in before the places along `axis` that `obj` names."""
    x, axis = on_one_axis(as_operand(x), axis)
    shape, n = list(x.shape), x.shape[axis]
    places = np.arange(n)[obj] if isinstance(obj, slice) else as_operand(obj)
    if places.dtype == np.bool_:
        places = np.flatnonzero(places)
    if places.ndim > 1 or (places.size and places.dtype.kind == "f"):
        raise ValueError(f"insert needs a slice, an integer or a list of integers, not {obj}.")
    values = _with_axes(astype(values, x.dtype) if x.dtype.kind == "f" else values, x.ndim)
    values = values if places.ndim else moveaxis(values, 0, axis)
    shape[axis] = values.shape[axis] if places.size == 1 else places.size
    places = broadcast_to(ravel(places), shape[axis])
    places = unless(places, abs(places) > n, why=f"insert needs places from {-n} to {n}.")
    keys = concatenate([where(places < 0, places + n, places), np.arange(n)])
    return take(
        concatenate([broadcast_to(values, shape), x], axis), argsort(keys, kind="stable"), axis
    )


def rollaxis(x: Operand, axis: int, start: int = 0) -> Operand:
    """Move `axis` to just before the one that is now at `start`."""
    ndim = len(shape_of(x))
    axis = normalize_axis_index(axis, ndim)
    start = start if start == ndim else normalize_axis_index(start, ndim)
    return moveaxis(x, axis, start - (axis < start))
