"""Select, repeat, shift and pad elements. Nearly all of it is indexing in disguise."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_ann.engine.primitive import Operation, is_tensor, primitive, shape_of
from tinygrad_ann.engine.values import Operand, Shape, Value
from tinygrad_ann.ops import batching
from tinygrad_ann.ops.arithmetic import subtract, where
from tinygrad_ann.ops.indexing import ARRAY, Key, Piece, along, assemble, getitem
from tinygrad_ann.ops.logic import not_equal
from tinygrad_ann.ops.pytorch_hints import explains_keywords
from tinygrad_ann.ops.shapes import (
    Axes,
    as_tuple,
    astype,
    broadcast_to,
    concatenate,
    moveaxis,
    ravel,
    reshape,
    side_by_side,
)


def on_one_axis(x: Operand, axis: int | None) -> tuple[Operand, int]:
    """`x` and an `axis` that is not negative. As in NumPy, None means `x` flattened."""
    ndim = len(shape_of(x))
    if axis is None or not ndim:
        return x if ndim == 1 else ravel(x), normalize_axis_index(axis or 0, 1)
    return x, normalize_axis_index(axis, ndim)


# Selecting


@explains_keywords
def take(x: Operand, indices: Operand, axis: int | None = None) -> Operand:
    """The elements at `indices` along `axis`, or of the flattened `x`."""
    x, axis = on_one_axis(x, axis)
    if (indices if is_tensor(indices) else np.asarray(indices)).dtype == np.bool_:
        indices = astype(indices, np.intp)  # here they mean 0 and 1, and not a mask
    return getitem(x, along(axis, indices))


@explains_keywords
def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Operand:
    """From each line of `x` along `axis`, the elements that its line of `indices` names."""
    x, axis = on_one_axis(x, axis)
    shape = shape_of(x)
    if len(shape_of(indices)) != len(shape):
        raise ValueError(
            f"take_along_axis needs indices with as many axes as shape {shape}, not shape "
            f"{shape_of(indices)}. Add one, as in indices[:, None]."
        )
    return getitem(x, line_by_line(indices, shape, axis))


def line_by_line(indices: Operand, shape: Shape, axis: int) -> Key:
    """The index that applies each line of `indices` to its own line along `axis`."""
    if len(shape) == 1:
        return (indices,)
    grid = np.indices((*shape[:axis], 1, *shape[axis + 1 :]), sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Operand:
    """The diagonal of two axes, as the last axis. A positive `offset` is above the main one."""
    if (axis1, axis2, len(shape_of(x))) == (0, 1, 2):
        return getitem(x, _diagonal_index(shape_of(x), offset))
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    return getitem(x, (..., *_diagonal_index(shape_of(x), offset)))


def _diagonal_index(shape: Shape, offset: int) -> tuple[Value, Value]:
    rows = np.arange(max(-offset, 0), min(shape[-2], shape[-1] - offset))
    return rows, rows + offset


def diag(x: Operand, k: int = 0) -> Operand:
    """A matrix with the vector `x` on its `k`th diagonal, or that diagonal of the matrix `x`."""
    shape = shape_of(x)
    if len(shape) == 2:
        return diagonal(x, k)
    if len(shape) != 1:
        raise ValueError(f"diag needs a vector or a matrix, not shape {shape}: see diagonal.")
    square = (shape[0] + abs(k),) * 2
    return assemble([Piece((ARRAY, ARRAY), _diagonal_index(square, k), x)], square)


def tril(x: Operand, k: int = 0) -> Operand:
    """`x` with zeros above its `k`th diagonal."""
    return where(_triangle(shape_of(x), k), x, False)  # False is a zero that fits any dtype


def triu(x: Operand, k: int = 0) -> Operand:
    """`x` with zeros below its `k`th diagonal."""
    return where(_triangle(shape_of(x), k - 1), False, x)


def _triangle(shape: Shape, k: int) -> Value:
    if not shape:
        raise ValueError("A triangle needs a matrix, not a single number.")
    return np.tri(shape[-2:][0], shape[-1], k, dtype=bool)


# Shifting and repeating


@explains_keywords
def flip(x: Operand, axis: Axes | None = None) -> Operand:
    """Reverse the order along `axis`, or along every axis."""
    axes = range(len(shape_of(x)))
    flipped = axes if axis is None else normalize_axis_tuple(axis, len(axes))
    return getitem(x, tuple(slice(None, None, -1 if i in flipped else None) for i in axes))


def fliplr(x: Operand) -> Operand:
    """Reverse the order of the columns."""
    return flip(x, 1)


def flipud(x: Operand) -> Operand:
    """Reverse the order of the rows."""
    return flip(x, 0)


def _roll_forward(x: Value, shifts: tuple[tuple[int, int], ...]) -> Value:
    for shift, axis in shifts:
        cut = -shift % (x.shape[axis] or 1)
        x = np.concatenate((x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]), axis)
    return x


_roll: Operation = primitive(
    "roll",
    _roll_forward,
    lambda g, y, x, shifts: _roll(g, shifts=tuple([(-shift, axis) for shift, axis in shifts])),
    kind="linear",
    rearranges=True,
    batches=batching.with_option("shifts", lambda old, _: tuple((n, i + 1) for n, i in old)),
)


@explains_keywords
def roll(x: Operand, shift: Axes, axis: Axes | None = None) -> Operand:
    """Shift the elements along `axis`. Those that fall off the end come back at the start."""
    shape = shape_of(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), shape)
    pairs: Any = [(shift, axis)] if type(shift) is type(axis) is int else np.broadcast(shift, axis)
    shifts = [(operator.index(n), normalize_axis_index(i, len(shape))) for n, i in pairs]
    return _roll(x, shifts=tuple(shifts))


@explains_keywords
def diff(
    x: Operand, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> Operand:
    """Each element less the one before it, `n` times over, once any ends have been joined on."""
    axis = normalize_axis_index(axis, len(shape_of(x)))
    if n < 0:
        raise ValueError(f"diff cannot be taken {n} times.")
    if n and (prepend is not None or append is not None):
        end = tuple(1 if i == axis else length for i, length in enumerate(shape_of(x)))
        parts = side_by_side(*(part for part in (prepend, x, append) if part is not None))
        x = concatenate(
            [part if shape_of(part) else broadcast_to(part, end) for part in parts], axis
        )
    difference = not_equal if getattr(x, "dtype", None) == np.bool_ else subtract
    for _ in range(n):
        x = difference(getitem(x, along(axis, slice(1, None))), getitem(x, along(axis, slice(-1))))
    return x


def tile(x: Operand, reps: Axes) -> Operand:
    """Lay copies of `x` side by side, `reps` times along each axis."""
    shape, reps = shape_of(x), as_tuple(reps)
    shape, reps = (1,) * (len(reps) - len(shape)) + shape, (1,) * (len(shape) - len(reps)) + reps
    single = reshape(x, tuple(length for n in shape for length in (1, n)))
    copies = broadcast_to(single, tuple(length for pair in zip(reps, shape) for length in pair))
    return reshape(copies, tuple(map(math.prod, zip(reps, shape))))


@explains_keywords
def repeat(x: Operand, repeats: Axes, axis: int | None = None) -> Operand:
    """Repeat each element along `axis`: all of them equally often, or each as it is told."""
    x, axis = on_one_axis(x, axis)
    shape = shape_of(x)
    if not isinstance(repeats, int):
        return take(x, np.repeat(np.arange(shape[axis]), np.asarray(repeats)), axis)
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    copies = broadcast_to(
        reshape(x, (*before, length, 1, *after)), (*before, length, repeats, *after)
    )
    return reshape(copies, (*before, length * repeats, *after))


# Padding


def _interior(shape: Shape, widths: tuple[Shape, ...]) -> tuple[slice, ...]:
    return tuple([slice(before, before + n) for n, (before, _) in zip(shape, widths)])


def _pad_with_zeros(x: Value, widths: tuple[Shape, ...]) -> Value:
    x = x if shape_of(x) else np.asarray(x)
    padded = np.zeros([n + sum(width) for n, width in zip(x.shape, widths)], x.dtype, like=x)
    padded[_interior(x.shape, widths)] = x
    return padded


_pad: Operation = primitive(
    "pad",
    _pad_with_zeros,
    lambda g, y, x, widths: g[_interior(x.shape, widths)],
    kind="linear",
    batches=batching.with_option("widths", lambda widths, _: ((0, 0), *widths)),
)


def pad(x: Operand, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Operand:
    """Add a border: "constant", or copied from `x` by "edge", "reflect", "symmetric" or "wrap".

    `pad_width` is one width, one pair (before, after), or such a pair for each axis.
    """
    shape, given = shape_of(x), np.asarray(pad_width)
    if given.dtype.kind not in "iu" or min(given.flat, default=0) < 0:
        raise ValueError(f"pad needs whole widths that are not negative, not {pad_width}.")
    widths = tuple(map(tuple, broadcast_to(given, (len(shape), 2)).tolist()))
    zeros = type(constant_values) in (int, float) and constant_values == 0
    if mode == "constant":
        padded = _pad(x, widths=widths)
        if zeros:
            return padded
        if not is_tensor(constant_values) or constant_values.shape:
            blank = np.zeros(shape, padded.dtype)
            constant_values = np.pad(blank, widths, constant_values=constant_values)
        return where(_pad(np.ones(shape, bool), widths=widths), padded, constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap") or not zeros:
        raise ValueError(
            f"pad cannot use mode={mode!r} here. The modes are 'constant', which alone takes "
            "constant_values, 'edge', 'reflect', 'symmetric' and 'wrap'."
        )
    sources = [np.pad(np.arange(n), width, mode) for n, width in zip(shape, widths)]  # type: ignore[call-overload]
    return getitem(x, np.ix_(*sources))
