"""Measure how long a vector is, and how far its elements are spread."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand, Value, floating
from tinygrad_ann.ops import batching
from tinygrad_ann.ops.arithmetic import abs, multiply, sign
from tinygrad_ann.ops.elementary import over_length
from tinygrad_ann.ops.faster_numpy import WIDE_FLOATS, root_of_squares
from tinygrad_ann.ops.pytorch_hints import explains_keywords
from tinygrad_ann.ops.reductions import (
    Axis,
    _mean,
    _mean_forward,
    add_up,
    aligned,
    axes_of,
    count,
    max,
    min,
    sum,
)
from tinygrad_ann.ops.shapes import expand_dims, moveaxis
from tinygrad_ann.ops.spectra import svdvals


def _centred(x: Operand, axis: Axis) -> Operand:
    return x - _mean(x, axis=axis, keepdims=True)


def _freedom(x: Operand, axis: Axis, ddof: float) -> float:
    return builtins.max(count(x, axis) - ddof, 0)


def _variance(x: Value, axis: Axis, keepdims: bool, ddof: float) -> Value:
    if getattr(x, "dtype", None) not in WIDE_FLOATS:
        return np.var(x, axis, ddof=ddof, keepdims=keepdims)
    squares = x - _mean_forward(x, axis, keepdims=True)
    squares *= squares
    return add_up(squares, axis, keepdims=keepdims) / _freedom(x, axis, ddof)


def _var_rule(g: Operand, y: Operand, x: Operand, axis: Axis, ddof: float, **_: bool) -> Operand:
    return aligned(2 * g / _freedom(x, axis, ddof), x, axis) * _centred(x, axis)


def _norm_forward(x: Value, axis: Axis, keepdims: bool, ord: float) -> Value:
    # Measured in the element that matters most, no power can overflow or vanish.
    sizes = np.abs(floating(x))
    extreme, initial = (np.maximum, 0.0) if ord > 0 else (np.minimum, math.inf)
    unit = extreme.reduce(sizes, axis, keepdims=True, initial=initial)
    unit = np.where((unit > 0) & (unit < math.inf), unit, 1)
    powers = add_up((sizes / unit) ** ord, axis, keepdims=keepdims)
    return unit.reshape(powers.shape) * powers ** (1 / ord)


def _quick_norm(x: Value, axis: Axis, keepdims: bool, ord: float) -> Value:
    length = root_of_squares(x, axis, keepdims) if ord == 2 else None
    return _norm_forward(x, axis, keepdims, ord) if length is None else length


def _norm_rule(g: Operand, y: Operand, x: Operand, axis: Axis, ord: float, **_: bool) -> Operand:
    if ord == 2:
        return aligned(g, x, axis) * over_length(x, aligned(y, x, axis))
    ratio = over_length(abs(x), aligned(y, x, axis))
    if ord < 1:
        ratio = ratio + (ratio == 0)
    return aligned(g, x, axis) * sign(x) * ratio ** (ord - 1)


def _std_forward(
    x: Value, axis: Axis, keepdims: bool, ddof: float, norm: Callable[..., Value] = _norm_forward
) -> Value:
    if getattr(x, "dtype", None) not in WIDE_FLOATS:
        return np.std(x, axis, ddof=ddof, keepdims=keepdims)
    deviations = x - _mean_forward(x, axis, keepdims=True)
    return norm(deviations, axis, keepdims, 2) / math.sqrt(_freedom(x, axis, ddof))


def _std_rule(g: Operand, y: Operand, x: Operand, axis: Axis, ddof: float, **_: bool) -> Operand:
    if count(x, axis) == 1:  # always 0, so this is no kink
        return aligned(g, x, axis) * (0 * x)
    # The mean of equal numbers may be off by a rounding error, which centring twice removes.
    standardised = over_length(_centred(_centred(x, axis), axis), aligned(y, x, axis))
    return aligned(g / _freedom(x, axis, ddof), x, axis) * standardised


_var: Operation = primitive("var", _variance, _var_rule, batches=batching.along_axes)
_std: Operation = primitive(
    "std",
    _std_forward,
    _std_rule,
    quick=partial(_std_forward, norm=_quick_norm),
    batches=batching.along_axes,
)
_norm: Operation = primitive(
    "norm", _norm_forward, _norm_rule, quick=_quick_norm, batches=batching.along_axes
)


@explains_keywords
def var(x: Operand, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Operand:
    """The variance: the squared deviations from the mean, summed and divided by n − `ddof`."""
    return _var(x, axis=axis, keepdims=keepdims, ddof=ddof)


@explains_keywords
def std(x: Operand, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Operand:
    """The square root of `var`. Where all elements are equal, its gradient is taken as 0."""
    return _std(x, axis=axis, keepdims=keepdims, ddof=ddof)


@explains_keywords
def norm(x: Operand, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Operand:
    """The Euclidean length, or another norm as in `np.linalg.norm`. Its gradient at 0 is 0.

    A vector takes any number as `ord`. A matrix takes "fro", "nuc", ±1, ±2 or ±inf.
    """
    if ord is None:
        return _norm(x, axis=axis, keepdims=keepdims, ord=2)
    axes = axes_of(x, axis)
    if len(axes) == 2 and ord == "fro":
        return norm(x, None, axes, keepdims)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = sum(abs(multiply(x, 1.0)), axes[0 if ord in (1, -1) else 1], keepdims=True)
        return (max if ord > 0 else min)(sums, axes, keepdims=keepdims)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        sizes = svdvals(moveaxis(x, axes, (-2, -1)))
        total = {2: max, -2: min, "nuc": sum}[ord](sizes, -1)
        return expand_dims(total, axes) if keepdims else total
    if len(axes) != 1 or isinstance(ord, str):
        raise ValueError(
            f"norm has no ord={ord!r} over {len(axes)} axes. Pass axis= for the norm of each "
            "vector, or leave ord out for the root of the sum of all squares."
        )
    if math.isinf(ord):
        return (max if ord > 0 else min)(abs(multiply(x, 1.0)), axes, keepdims=keepdims)
    if ord == 0:
        return sum(abs(sign(multiply(x, 1.0))), axes, keepdims=keepdims)
    return _norm(x, axis=axes, keepdims=keepdims, ord=float(ord))
