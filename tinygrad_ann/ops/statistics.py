"""Quantiles and covariances, and the reductions that skip NaN. A skipped element has gradient 0."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import Operation, detach, shape_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.arithmetic import ceil, clip, floor, maximum, round, sqrt, where
from tinygrad_ann.ops.guards import unless
from tinygrad_ann.ops.logic import isinf, isnan
from tinygrad_ann.ops.norms import norm
from tinygrad_ann.ops.operands import as_floats, as_operand
from tinygrad_ann.ops.reductions import (
    Axis,
    _as_lines,
    all,
    any,
    average,
    axes_of,
    cumprod,
    cumsum,
    max,
    min,
    prod,
    sum,
)
from tinygrad_ann.ops.shapes import (
    astype,
    atleast_2d,
    concatenate,
    moveaxis,
    ravel,
    reshape,
    squeeze,
)
from tinygrad_ann.ops.sorting import sort
from tinygrad_ann.ops.take_repeat_pad import diagonal, take_along_axis


def ptp(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """The largest element less the smallest."""
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


# Skipping NaN


def _filled(x: Operand, filling: float) -> Operand:
    x = as_operand(x)
    return where(isnan(x), filling, x) if x.dtype.kind == "f" else x


def _present(x: Operand, axis: Axis, keepdims: bool) -> Operand:
    return astype(sum(~isnan(x), axis, keepdims=keepdims), x.dtype)


def nansum(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """`sum`, skipping NaN. Here and below, a skipped element has gradient 0."""
    return sum(_filled(x, 0), axis, keepdims=keepdims)


def nanprod(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """`prod`, skipping NaN."""
    return prod(_filled(x, 1), axis, keepdims=keepdims)


def nancumsum(x: Operand, axis: int | None = None) -> Operand:
    """`cumsum`, skipping NaN."""
    return cumsum(_filled(x, 0), axis)


def nancumprod(x: Operand, axis: int | None = None) -> Operand:
    """`cumprod`, skipping NaN."""
    return cumprod(_filled(x, 1), axis)


def _extreme(reduce: Operation, worst: float, x: Operand, axis: Axis, keepdims: bool) -> Operand:
    found = reduce(_filled(x, worst), axis, keepdims=keepdims)
    if found.dtype.kind != "f":
        return found
    return where(all(isnan(x), axis, keepdims=keepdims), math.nan, found)[()]


def nanmax(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """`max`, skipping NaN."""
    return _extreme(max, -math.inf, x, axis, keepdims)


def nanmin(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """`min`, skipping NaN."""
    return _extreme(min, math.inf, x, axis, keepdims)


def nanmean(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """`mean`, skipping NaN."""
    x = as_floats(x)
    return nansum(x, axis, keepdims=keepdims) / _present(x, axis, keepdims)


def _deviations(x: Operand, axis: Axis, ddof: float, keepdims: bool) -> tuple[Operand, Operand]:
    """How far each element is from the mean, and the degrees of freedom."""
    x = as_floats(x)
    skipped = isnan(x) | (_present(x, axis, keepdims=True) == 1)  # one alone never deviates
    centred = x - nanmean(x, axis, keepdims=True)
    centred = centred - nanmean(centred, axis, keepdims=True)  # what rounding left over
    freedom = _present(x, axis, keepdims) - ddof
    return where(skipped, 0, centred), where(freedom > 0, freedom, math.nan)


def nanvar(x: Operand, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Operand:
    """`var`, skipping NaN."""
    deviations, freedom = _deviations(x, axis, ddof, keepdims)
    return sum(deviations**2, axis, keepdims=keepdims) / freedom


def nanstd(x: Operand, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Operand:
    """`std`, skipping NaN."""
    deviations, freedom = _deviations(x, axis, ddof, keepdims)
    length = norm(_as_lines(deviations, axes_of(x, axis)), axis=-1)
    return reshape(length, freedom.shape) / sqrt(freedom)


# Quantiles

# Each method moves a place in the sorted order, such as 2.25, to where it reads the value.
_METHODS: dict[str, Operation] = {
    "linear": lambda place: place,
    "lower": floor,
    "higher": ceil,
    "nearest": round,
    "midpoint": lambda place: (floor(place) + ceil(place)) / 2,
}


def _quantile(
    x: Operand, q: Operand, axis: Axis, method: str, keepdims: bool, skips_nan: bool
) -> Operand:
    if method not in _METHODS:
        raise ValueError(f"The method must be one of {', '.join(_METHODS)}, not {method!r}.")
    axes, fractions = axes_of(x, axis), ravel(q)
    why = "A quantile must be between 0 and 1, and a percentile between 0 and 100."
    fractions = unless(fractions, ~((fractions >= 0) & (fractions <= 1)), why=why)
    lines = _as_lines(as_floats(x), axes)
    ordered, missing = sort(_filled(lines, math.inf)), isnan(lines)
    if not ordered.shape[-1]:
        raise ValueError(f"Shape {shape_of(x)} has no elements to take a quantile of.")
    last = maximum(sum(~missing, -1, keepdims=True) - 1, 0)
    place = _METHODS[method](last * astype(fractions, float))
    below = clip(astype(place, np.intp), 0, maximum(last - 1, 0))
    low, high = (take_along_axis(ordered, i) for i in (below, below + (last > 0)))
    share = astype(place - below, ordered.dtype)
    nearer, step = where(share < 0.5, low, high), where(share < 0.5, share, share - 1)
    endless = (step == 0) & (isinf(low) | isinf(high))  # a neighbour with no share stays out
    found = nearer + step * (where(endless, 0, high) - where(endless, 0, low))
    found = where((all if skips_nan else any)(missing, -1, keepdims=True), math.nan, found)
    kept = [1 if i in axes else n for i, n in enumerate(shape_of(x)) if keepdims or i not in axes]
    return reshape(moveaxis(found, -1, 0), (*shape_of(q), *kept))[()]


def quantile(
    x: Operand, q: Operand, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Operand:
    """The value below which a fraction `q` of the elements lie. Ties share the gradient equally.

    Between two elements, `method` is "linear", "lower", "higher", "nearest" or "midpoint".
    """
    return _quantile(x, q, axis, method, keepdims, skips_nan=False)


def nanquantile(
    x: Operand, q: Operand, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Operand:
    """`quantile`, skipping NaN."""
    return _quantile(x, q, axis, method, keepdims, skips_nan=True)


def percentile(x: Operand, q: Operand, axis: Axis = None, **keywords: Any) -> Operand:
    """`quantile`, with `q` from 0 to 100."""
    return quantile(x, as_operand(q) / 100, axis, **keywords)


def nanpercentile(x: Operand, q: Operand, axis: Axis = None, **keywords: Any) -> Operand:
    """`percentile`, skipping NaN."""
    return nanquantile(x, as_operand(q) / 100, axis, **keywords)


def nanmedian(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """`median`, skipping NaN."""
    return nanquantile(x, 0.5, axis, keepdims=keepdims)


# Covariance


def _variables(x: Operand, rowvar: bool) -> Operand:
    if len(shape_of(x)) > 2:
        raise ValueError(f"A covariance needs a vector or a matrix, not shape {shape_of(x)}.")
    rows = atleast_2d(as_floats(x))
    return rows if rowvar or len(shape_of(x)) < 2 else rows.T


def cov(
    m: Operand,
    y: Operand = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand = None,
    aweights: Operand = None,
) -> Operand:
    """The covariance of each row of `m` and `y` with each other, or each column if not `rowvar`."""
    x = concatenate([_variables(each, rowvar) for each in (m, y) if each is not None])
    counts, trust = (
        np.ones(x.shape[1], x.dtype) if each is None else astype(each, x.dtype)
        for each in (fweights, aweights)
    )
    if not counts.shape == trust.shape == x.shape[1:]:
        raise ValueError(f"cov needs one weight for each of the {x.shape[1]} observations.")
    weights = unless(counts * trust, (counts < 0) | (trust < 0), why="A weight is negative.")
    lost = (not bias if ddof is None else ddof) * sum(weights * trust) / sum(weights)
    centred = x - average(x, 1, weights, keepdims=True)
    return squeeze((centred * weights) @ centred.T / maximum(sum(weights) - lost, 0))


def corrcoef(x: Operand, y: Operand = None, rowvar: bool = True) -> Operand:
    """`cov`, scaled to correlations between −1 and 1."""
    covariances = atleast_2d(cov(x, y, rowvar))
    spreads = sqrt(diagonal(covariances))
    r = covariances / spreads[:, None] / spreads
    return squeeze(r + detach(clip(r, -1, 1) - r))  # only rounding is clipped, so not the slope
