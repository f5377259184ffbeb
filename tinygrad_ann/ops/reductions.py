"""Reduce a tensor along some or all of its axes."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.shapes import astype, broadcast_to, reshape

Axis: TypeAlias = int | tuple[int, ...] | None


def _aligned(reduced: Operand, x: Operand, axis: Axis) -> Operand:
    """Put back the reduced axes, with length 1, so that `reduced` broadcasts against `x`."""
    if axis is None or reduced.ndim == x.ndim:
        return reduced
    shape = list(x.shape)
    for gone in axis if isinstance(axis, tuple) else (axis,):
        shape[gone] = 1
    return reshape(reduced, shape)


def _count(x: Operand, axis: Axis) -> int:
    axes = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return int(math.prod(x.shape[i] for i in axes))


def _share_among_ties(g: Operand, y: Operand, x: Operand, axis: Axis, keepdims: bool) -> Operand:
    winners = astype(x == _aligned(y, x, axis), x.dtype)
    return winners * (_aligned(g, x, axis) / sum(winners, axis, keepdims=True))


_sum: Operation = primitive(
    "sum",
    np.add.reduce,
    lambda g, y, x, axis, keepdims: broadcast_to(_aligned(g, x, axis), x.shape),
    kind="linear",
)
_mean: Operation = primitive(
    "mean",
    np.mean,
    lambda g, y, x, axis, keepdims: broadcast_to(_aligned(g, x, axis) / _count(x, axis), x.shape),
    kind="linear",
)
_max: Operation = primitive("max", np.maximum.reduce, _share_among_ties)


def sum(x: Operand, axis: Axis = None, keepdims: bool = False) -> Operand:
    """The sum."""
    return _sum(x, axis=axis, keepdims=keepdims)


def mean(x: Operand, axis: Axis = None, keepdims: bool = False) -> Operand:
    """The average."""
    return _mean(x, axis=axis, keepdims=keepdims)


def max(x: Operand, axis: Axis = None, keepdims: bool = False) -> Operand:
    """The largest element. Ties share the gradient equally."""
    return _max(x, axis=axis, keepdims=keepdims)
