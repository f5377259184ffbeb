"""Reduce a tensor along some or all of its axes, or accumulate along one."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_ann.engine.primitive import Operation, primitive, shape_of
from tinygrad_ann.engine.values import Operand, Shape, Value
from tinygrad_ann.ops import batching
from tinygrad_ann.ops.arithmetic import multiply, where
from tinygrad_ann.ops.faster_numpy import WIDE_FLOATS
from tinygrad_ann.ops.indexing import along, getitem
from tinygrad_ann.ops.pytorch_hints import explains_keywords
from tinygrad_ann.ops.shapes import concatenate, moveaxis, reshape, spread
from tinygrad_ann.ops.sorting import sort
from tinygrad_ann.ops.take_repeat_pad import on_one_axis

Axis: TypeAlias = int | tuple[int, ...] | None
# What np.sum comes down to, and three times quicker to call.
add_up: Callable[..., Value] = np.add.reduce


def aligned(reduced: Operand, x: Operand, axis: Axis) -> Operand:
    """Put back the reduced axes, with length 1, so that `reduced` broadcasts against `x`."""
    if axis is None or axis == 0 or reduced.ndim == x.ndim:  # broadcasting adds a first axis
        return reduced
    shape = list(x.shape)
    for gone in axis if isinstance(axis, tuple) else (axis,):
        shape[gone] = 1
    return reduced.reshape(tuple(shape))


def count(x: Operand, axis: Axis) -> int:
    """How many elements of `x` go into each element of the result."""
    shape = shape_of(x)
    if axis is None or not shape:
        return math.prod(shape)
    return math.prod([shape[i] for i in axis]) if isinstance(axis, tuple) else shape[axis]


def axes_of(x: Operand, axis: Axis) -> Shape:
    """The axes that `axis` names, none of them negative."""
    ndim = len(shape_of(x))
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def _as_lines(x: Operand, axes: Shape) -> Operand:
    """`x` with `axes` merged into one, the last."""
    kept = tuple(n for i, n in enumerate(shape_of(x)) if i not in axes)
    return reshape(moveaxis(x, axes, range(-len(axes), 0)), (*kept, count(x, axes)))


# Sums


def _mean_forward(x: Value, axis: Axis, keepdims: bool) -> Value:
    if getattr(x, "dtype", None) in WIDE_FLOATS:
        return add_up(x, axis, keepdims=keepdims) / count(x, axis)
    return np.mean(x, axis, keepdims=keepdims)  # slower to call, but it sums in a wider type


_sum: Operation = primitive(
    "sum",
    add_up,
    lambda g, y, x, axis, keepdims: spread(aligned(g, x, axis), shape=x.shape),
    kind="linear",
    batches=batching.along_axes,
)
_mean: Operation = primitive(
    "mean",
    _mean_forward,
    lambda g, y, x, axis, keepdims: spread(aligned(g, x, axis) / count(x, axis), shape=x.shape),
    kind="linear",
    batches=batching.along_axes,
)
_cumsum: Operation = primitive(
    "cumsum",
    np.add.accumulate,
    lambda g, y, x, axis: _reversed(_cumsum(_reversed(g, axis), axis=axis), axis),
    kind="linear",
    batches=batching.along_axes,
)


def _reversed(x: Operand, axis: int) -> Operand:
    return x[along(axis, slice(None, None, -1))]


@explains_keywords
def sum(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """The sum."""
    return _sum(x, axis=axis, keepdims=keepdims)


@explains_keywords
def mean(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """The average."""
    return _mean(x, axis=axis, keepdims=keepdims)


@explains_keywords
def average(
    x: Operand, axis: int | None = None, weights: Operand = None, *, keepdims: bool = False
) -> Operand:
    """The mean, with `weights` in the shape of `x`, or one for each place along `axis`."""
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    shape = shape_of(x)
    if shape_of(weights) != shape:
        if not isinstance(axis, int) or shape_of(weights) != (shape[axis],):
            raise ValueError(
                f"Weights of shape {shape_of(weights)} fit neither shape {shape} nor axis {axis}."
            )
        weights = moveaxis(reshape(weights, (-1, *[1] * (len(shape) - 1))), 0, axis)
    total = sum(multiply(x, weights), axis, keepdims=keepdims)
    return total / sum(weights, axis, keepdims=keepdims)


@explains_keywords
def cumsum(x: Operand, axis: int | None = None) -> Operand:
    """The running sum."""
    x, axis = on_one_axis(x, axis)
    return _cumsum(x, axis=axis)


# Products. The usual gradient, y / x, fails at a zero, where one must multiply the others.


def _shifted(x: Operand, axis: int, steps: int, fill: float) -> Operand:
    """`x` moved `steps` places toward the end of `axis`, with `fill` in the gap."""
    shape = list(x.shape)
    shape[axis] = builtins.min(steps, shape[axis])
    gap = np.full(shape, fill, x.dtype)
    return concatenate((gap, x[along(axis, slice(-steps))]), axis)


def _product_before(x: Operand, axis: int) -> Operand:
    return _shifted(x, axis, 1, fill=1).cumprod(axis)


def product_of_others(x: Operand, axis: Axis) -> Operand:
    """For each element, the product of all the others along `axis`."""
    axes = axes_of(x, axis)
    if len(axes) == 1:
        (i,) = axes
        return _product_before(x, i) * _reversed(_product_before(_reversed(x, i), i), i)
    last = range(-len(axes), 0)
    others = product_of_others(_as_lines(x, axes), -1)
    return moveaxis(others.reshape(moveaxis(x, axes, last).shape), last, axes)


def _cumprod_rule(g: Operand, y: Operand, x: Operand, axis: int) -> Operand:
    # totalᵢ = gᵢ + xᵢ₊₁·totalᵢ₊₁, solved from the far end by doubling the reach at each step.
    total, factor = _reversed(g, axis), _shifted(_reversed(x, axis), axis, 1, fill=0)
    reach = 1
    while reach < x.shape[axis]:
        total = total + factor * _shifted(total, axis, reach, fill=0)
        factor = factor * _shifted(factor, axis, reach, fill=0)
        reach *= 2
    return _shifted(y, axis, 1, fill=1) * _reversed(total, axis)


def _prod_rule(g: Operand, y: Operand, x: Operand, axis: Axis, keepdims: bool) -> Operand:
    if type(x) is np.ndarray:  # known values, and no higher derivative to follow
        limits, size = np.finfo(x.dtype), np.abs(y)
        if ((limits.tiny < size) & (size < limits.max)).all():
            return aligned(g * y, x, axis) / x
    return aligned(g, x, axis) * product_of_others(x, axis)


_prod: Operation = primitive("prod", np.multiply.reduce, _prod_rule, batches=batching.along_axes)
_cumprod: Operation = primitive(
    "cumprod", np.multiply.accumulate, _cumprod_rule, batches=batching.along_axes
)


@explains_keywords
def prod(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """The product. Its derivatives of every order are exact at zeros too."""
    return _prod(x, axis=axis, keepdims=keepdims)


@explains_keywords
def cumprod(x: Operand, axis: int | None = None) -> Operand:
    """The running product. Its derivatives of every order are exact at zeros too."""
    x, axis = on_one_axis(x, axis)
    return _cumprod(x, axis=axis)


# Extremes and order


def _share_among_ties(g: Operand, y: Operand, x: Operand, axis: Axis, keepdims: bool) -> Operand:
    winners = (x == aligned(y, x, axis)).astype(x.dtype)
    return winners * (aligned(g, x, axis) / winners.sum(axis, keepdims=True))


_max: Operation = primitive(
    "max", np.maximum.reduce, _share_among_ties, selects=True, batches=batching.along_axes
)
_min: Operation = primitive(
    "min", np.minimum.reduce, _share_among_ties, selects=True, batches=batching.along_axes
)
_argmax: Operation = primitive("argmax", np.argmax, None, batches=batching.along_one_axis)
_argmin: Operation = primitive("argmin", np.argmin, None, batches=batching.along_one_axis)
_any: Operation = primitive("any", np.logical_or.reduce, None, batches=batching.along_axes)
_all: Operation = primitive("all", np.logical_and.reduce, None, batches=batching.along_axes)


@explains_keywords
def max(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """The largest element. Ties share the gradient equally."""
    return _max(x, axis=axis, keepdims=keepdims)


@explains_keywords
def min(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """The smallest element. Ties share the gradient equally."""
    return _min(x, axis=axis, keepdims=keepdims)


@explains_keywords
def median(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """The middle element, or the mean of the middle two. Ties share the gradient equally."""
    axes, n = axes_of(x, axis), count(x, axis)
    ordered = sort(_as_lines(x, axes))
    middle = mean(getitem(ordered, (..., slice((n - 1) // 2, n // 2 + 1))), -1)
    middle = where(any(ordered != ordered, -1), math.nan, middle)
    kept = tuple(1 if i in axes else length for i, length in enumerate(shape_of(x)))
    return reshape(middle, kept) if keepdims else middle


@explains_keywords
def argmax(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Operand:
    """The index of the first largest element. It has no gradient."""
    return _argmax(x, axis=axis, keepdims=keepdims)


@explains_keywords
def argmin(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Operand:
    """The index of the first smallest element. It has no gradient."""
    return _argmin(x, axis=axis, keepdims=keepdims)


@explains_keywords
def any(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """Whether some element is true."""
    return _any(x, axis=axis, keepdims=keepdims)


@explains_keywords
def all(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """Whether every element is true."""
    return _all(x, axis=axis, keepdims=keepdims)
