"""Reshape, transpose, broadcast, join, split and convert tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_ann.engine.primitive import Operation, is_tensor, primitive, shape_of
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand, Shape, Value
from tinygrad_ann.ops import batching, faster_numpy
from tinygrad_ann.ops.indexing import along, getitem
from tinygrad_ann.ops.pytorch_hints import explains_keywords

Axes: TypeAlias = int | Sequence[int]


def as_tuple(lengths: Any) -> Shape:
    """One integer, or any sequence of them, as a tuple."""
    if type(lengths) is tuple:
        return lengths
    return (lengths,) if type(lengths) is int else tuple(np.ravel(lengths).tolist())


def numpy_value(x: Value) -> Value:
    """`x` with a shape and a dtype, which a Python number lacks."""
    return np.array(x) if type(x) in PYTHON_NUMBERS else x


def side_by_side(*operands: Operand) -> Sequence[Operand]:
    """Give each bare number the Tensors' precision, which it would lose on getting a shape."""
    dtypes = [x.dtype for x in operands if is_tensor(x) and x.dtype.kind == "f"]
    if not dtypes or len(dtypes) == len(operands):
        return operands
    number = np.result_type(*dtypes).type
    return [number(x) if isinstance(x, (float, np.floating)) else x for x in operands]


def _broadcast_rows(call: batching.Batch) -> Operand:
    shape = call.options["shape"]
    return call.run(call.padded(0, len(shape)), shape=(call.size, *shape))


@lru_cache(maxsize=256)
def _inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


_reshape: Operation = primitive(
    "reshape",
    lambda x, shape: numpy_value(x).reshape(shape),
    lambda g, y, x, shape: g.reshape(x.shape),
    kind="linear",
    rearranges=True,
    batches=batching.with_option("shape", lambda shape, size: (size, *shape)),
)
_transpose: Operation = primitive(
    "transpose",
    lambda x, axes: numpy_value(x).transpose(axes),
    lambda g, y, x, axes: g.transpose(_inverse(axes)),
    kind="linear",
    rearranges=True,
    batches=batching.with_option("axes", lambda axes, _: (0, *[i + 1 for i in axes])),
)
spread: Operation = primitive(
    "broadcast_to",
    lambda x, shape: np.broadcast_to(x, shape),
    lambda g, y, x, shape: sum_to(g, x.shape),
    kind="linear",
    quick=faster_numpy.broadcast_to,
    rearranges=True,
    batches=_broadcast_rows,
)
_copy: Operation = primitive(
    "copy", lambda x: numpy_value(x).copy(), lambda g, y, x: g, kind="pointwise", passes_on=True
)
_astype: Operation = primitive(
    "astype",
    lambda x, dtype: np.asarray(x, dtype)[()],
    lambda g, y, x, dtype: g,
    kind="linear",
    passes_on=True,
    batches=batching.leading,
)
_stack: Operation = primitive(
    "stack",
    np.stack,
    lambda g, y, inputs, position, axis: g[along(axis, position)],
    kind="linear",
    variadic=True,
    quick=faster_numpy.stack,
    batches=batching.along_axes,
)
_concatenate: Operation = primitive(
    "concatenate",
    lambda inputs, axis, starts: np.concatenate(inputs, axis),
    lambda g, y, inputs, position, axis, starts: g[
        along(axis, slice(starts[position], starts[position + 1]))
    ],
    kind="linear",
    variadic=True,
    batches=batching.along_axes,
)


def astype(x: Operand, dtype: Any) -> Operand:
    """Convert to `dtype`. Integers and booleans have no gradient."""
    dtype = np.dtype(dtype)
    if not is_tensor(x):
        return _astype(x, dtype=dtype)
    converted = _astype(x.detach() if x.requires_grad and dtype.kind != "f" else x, dtype=dtype)
    if converted.op is None:  # no edge leads back to x, so in a picture it stands for x
        converted.name = x.name
    return converted


def copy(x: Operand, order: str = "K") -> Operand:
    """A copy, through which the gradient flows. `order` changes no element, and is ignored."""
    return _copy(x)


# The same elements in the same order


def reshape(x: Operand, shape: Axes, order: str = "C") -> Operand:
    """The same elements in another shape, row by row, or column by column if `order` is "F".

    One length may be -1.
    """
    if order == "C":
        return _reshape(x, shape=as_tuple(shape))
    if order != "F":
        raise ValueError(f"A Tensor has no layout in memory: order is 'C' or 'F', not {order!r}.")
    return transpose(_reshape(transpose(x), shape=as_tuple(shape)[::-1]))


def ravel(x: Operand, order: str = "C") -> Operand:
    """All of the elements along one axis."""
    return reshape(x, (-1,), order)


def flatten(x: Operand, order: str = "C", *axes: Any, **keywords: Any) -> Operand:
    """The same as `ravel`."""
    if axes or keywords or not isinstance(order, str):
        raise TypeError(
            "flatten joins all of the axes, as in NumPy. To keep the first, as PyTorch's "
            "flatten(1) does, write .reshape(len(x), -1)."
        )
    return ravel(x, order)


@explains_keywords
def squeeze(x: Operand, axis: Axes | None = None) -> Operand:
    """Drop `axis`, which must have length 1, or else every axis that has."""
    shape = shape_of(x)
    if axis is None:
        return reshape(x, tuple(n for n in shape if n != 1))
    gone = normalize_axis_tuple(axis, len(shape))
    if any(shape[i] != 1 for i in gone):
        raise ValueError(f"squeeze needs length 1 along axis {axis}, but the shape is {shape}.")
    return reshape(x, tuple(n for i, n in enumerate(shape) if i not in gone))


@explains_keywords
def expand_dims(x: Operand, axis: Axes) -> Operand:
    """Insert axes of length 1."""
    shape, new = list(shape_of(x)), as_tuple(axis)
    for i in sorted(normalize_axis_tuple(new, len(shape) + len(new))):
        shape.insert(i, 1)
    return reshape(x, tuple(shape))


def atleast_1d(x: Operand) -> Operand:
    """`x`, with an axis added if it has none."""
    return reshape(x, shape_of(x) or (1,))


def atleast_2d(x: Operand) -> Operand:
    """`x`, as a single row if it has fewer than two axes."""
    shape = shape_of(x)
    return reshape(x, (1,) * (2 - len(shape)) + shape)


# The axes in another order


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Operand:
    """Put the axes in the order `axes`, or reverse them."""
    ndim = len(shape_of(x))
    order = (*range(ndim - 1, -1, -1),) if axes is None else normalize_axis_tuple(axes, ndim)
    return _transpose(x, axes=order)


def swapaxes(x: Operand, axis1: int, axis2: int) -> Operand:
    """Exchange two axes."""
    axes = list(range(len(shape_of(x))))
    first, second = normalize_axis_index(axis1, len(axes)), normalize_axis_index(axis2, len(axes))
    axes[first], axes[second] = second, first
    return _transpose(x, axes=tuple(axes))


def matrix_transpose(x: Operand) -> Operand:
    """Exchange the last two axes, as `.mT` does."""
    return swapaxes(x, -1, -2)


def moveaxis(x: Operand, source: Axes, destination: Axes) -> Operand:
    """Move axes to new positions, and keep the others in order."""
    ndim = len(shape_of(x))
    old, new = normalize_axis_tuple(source, ndim), normalize_axis_tuple(destination, ndim)
    if len(old) != len(new):
        raise ValueError(f"moveaxis needs one destination per source, not {new} for {old}.")
    axes = [i for i in range(ndim) if i not in old]
    for position, axis in sorted(zip(new, old)):
        axes.insert(position, axis)
    return _transpose(x, axes=tuple(axes))


# Broadcasting


def broadcast_to(x: Operand, shape: Axes) -> Operand:
    """Repeat `x` along new or length-1 axes until it has `shape`."""
    return spread(x, shape=as_tuple(shape))


def sum_to(x: Operand, shape: Shape) -> Operand:
    """Undo broadcasting: sum over the axes along which an array of `shape` was repeated."""
    if x.shape == shape:
        return x
    if type(x) is np.ndarray and x.shape[-1:] == shape:
        return faster_numpy.column_sums(x)  # as for a bias
    if (extra := x.ndim - len(shape)) > 0:
        x = x.sum(tuple(range(extra)) if shape else None)
    if x.shape != shape:
        x = x.sum(tuple(i for i, n in enumerate(shape) if n != x.shape[i]), keepdims=True)
    return x


# Joining and splitting


@explains_keywords
def stack(arrays: Iterable[Operand], axis: int = 0) -> Operand:
    """Join arrays of one shape along a new axis."""
    arrays = tuple(arrays)
    shapes = set(map(shape_of, arrays))
    if len(shapes) != 1:
        raise ValueError(f"stack needs arrays of one shape, but got {sorted(shapes) or 'none'}.")
    return _stack(*arrays, axis=normalize_axis_index(axis, len(shapes.pop()) + 1))


@explains_keywords
def concatenate(arrays: Iterable[Operand], axis: int | None = 0) -> Operand:
    """Join arrays along an axis that they have, or flattened if `axis` is None."""
    if axis is None:
        return concatenate(map(ravel, side_by_side(*arrays)))
    arrays = tuple(arrays)
    shapes = list(map(shape_of, arrays))
    if len(set(map(len, shapes))) != 1 or not shapes[0]:
        raise ValueError(
            f"concatenate needs arrays with the same number of axes, at least one, but got shapes "
            f"{sorted(set(shapes))}. To join along a new axis, use stack."
        )
    axis = normalize_axis_index(axis, len(shapes[0]))
    starts = tuple(accumulate([shape[axis] for shape in shapes], initial=0))
    return _concatenate(*arrays, axis=axis, starts=starts)


def append(x: Operand, values: Operand, axis: int | None = None) -> Operand:
    """`x` followed by `values`, flattened unless there is an `axis`."""
    return concatenate((x, values), axis)


def hstack(arrays: Iterable[Operand]) -> Operand:
    """Join side by side: vectors end to end, and anything larger along its second axis."""
    parts = list(map(atleast_1d, side_by_side(*arrays)))
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0)


def vstack(arrays: Iterable[Operand]) -> Operand:
    """Join top to bottom, with each vector as a row."""
    return concatenate(map(atleast_2d, side_by_side(*arrays)))


def column_stack(arrays: Iterable[Operand]) -> Operand:
    """Join side by side, with each vector as a column."""
    parts = side_by_side(*arrays)
    return concatenate([x if len(shape_of(x)) > 1 else reshape(x, (-1, 1)) for x in parts], 1)


@explains_keywords
def array_split(x: Operand, indices_or_sections: Axes, axis: int = 0) -> list[Operand]:
    """Cut `x` at a list of indices, or into a number of parts as nearly equal as can be."""
    axis = normalize_axis_index(axis, len(shape_of(x)))
    if shape_of(indices_or_sections):
        cuts = [0, *as_tuple(indices_or_sections), None]
    else:
        (sections,) = as_tuple(indices_or_sections)
        if sections < 1:
            raise ValueError(f"The number of parts must be at least 1, not {sections}.")
        length, longer = divmod(shape_of(x)[axis], sections)
        cuts = [i * length + min(i, longer) for i in range(sections + 1)]
    return [getitem(x, along(axis, slice(start, stop))) for start, stop in pairwise(cuts)]


@explains_keywords
def split(x: Operand, indices_or_sections: Axes, axis: int = 0) -> list[Operand]:
    """Cut `x` at a list of indices, or into a number of equal parts."""
    parts: list[Operand] = array_split(x, indices_or_sections, axis)
    if not shape_of(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"Axis {axis} of shape {shape_of(x)} does not split into {len(parts)} equal parts. "
            "For unequal ones, use array_split."
        )
    return parts
