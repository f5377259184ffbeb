"""Functions that are known at sample points: make a grid, interpolate, differentiate, convolve."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_ann.engine.primitive import Operation, primitive, shape_of
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand
from tinygrad_ann.ops.arithmetic import clip, remainder, subtract, where
from tinygrad_ann.ops.operands import as_floats, as_operand
from tinygrad_ann.ops.reductions import sum
from tinygrad_ann.ops.shapes import (
    Axes,
    astype,
    atleast_1d,
    broadcast_to,
    concatenate,
    moveaxis,
    reshape,
    side_by_side,
)
from tinygrad_ann.ops.sorting import argsort
from tinygrad_ann.ops.take_repeat_pad import diff, flip, take


def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    *,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced points from `start` to `stop`, along a new `axis`."""
    length = as_floats(subtract(stop, start))
    shares, step = np.linspace(0, 1, operator.index(num), endpoint, retstep=True)
    shares = shares.astype(length.dtype).reshape(-1, *[1] * length.ndim)
    points = moveaxis(where(shares == 1, stop, shares * length + start), 0, axis)
    return (points, length * float(step)) if retstep else points


def meshgrid(
    *vectors: Operand, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Operand, ...]:
    """Each coordinate at every point of a grid. With "xy", the first runs along the rows."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shapes = [[-1 if i == axis else 1 for i in range(len(axes))] for axis in axes]
    lines = tuple(map(reshape, side_by_side(*vectors), shapes))
    if sparse:
        return lines
    shape = np.broadcast_shapes(*map(shape_of, lines))
    return tuple(broadcast_to(x, shape).copy() if copy else broadcast_to(x, shape) for x in lines)


_count_up_to: Operation = primitive(
    "searchsorted",
    lambda knots, x: np.searchsorted(knots, x, "right"),
    None,
    None,
    batches=lambda call: None if call.batched[0] else call.run(*call.inputs),
)


def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Operand = None,
    right: Operand = None,
    period: Operand = None,
) -> Operand:
    """The straight lines through the points (`xp`, `fp`), at `x`. `xp` must rise.

    At a point between two lines, the slope is that of the line on the right.
    """
    given = [as_operand(each).dtype for each in (x, xp, fp) if type(each) not in PYTHON_NUMBERS]
    dtype = np.result_type(1.0, *(each for each in given if each.kind == "f"))
    xp, fp = as_floats(xp), as_floats(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp needs two vectors of one length, not {xp.shape} and {fp.shape}.")
    if period is not None:
        period = abs(period)
        order = argsort(xp % period)
        x, xp, fp = remainder(x, period), take(xp % period, order), take(fp, order)
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = concatenate([fp[-1:], fp, fp[:1]])
    i = clip(_count_up_to(xp, x) - 1, 0, max(xp.size - 2, 0))
    (x0, x1), (f0, f1) = ((take(v, i), take(v, i + (xp.size > 1))) for v in (xp, fp))
    before, after, jump = xp[0] > x, xp[-1] < x, x0 == x1
    share = where(jump, 1, (where(before | after, x0, x) - x0) / where(jump, 1, x1 - x0))
    inside = f0 * (1 - share) + f1 * share
    inside = where(before, fp[0] if left is None else left, inside)
    return astype(where(after, fp[-1] if right is None else right, inside), dtype)


def trapezoid(y: Operand, x: Operand = None, dx: Operand = 1.0, axis: int = -1) -> Operand:
    """The area under straight lines through the samples `y`, which are at `x` or `dx` apart."""
    y = as_floats(y)
    if x is not None:
        dx = diff(x) if len(shape_of(x)) == 1 else moveaxis(diff(x, axis=axis), axis, -1)
    elif shape_of(dx):
        dx = moveaxis(reshape(dx, (1,) * (y.ndim - len(shape_of(dx))) + shape_of(dx)), axis, -1)
    y = moveaxis(y, axis, -1)
    return sum((y[..., 1:] + y[..., :-1]) * dx, -1) / 2


def _slopes_along(f: Operand, spacing: Operand, axis: int, edge_order: int) -> Operand:
    f = moveaxis(f, axis, -1)
    n = f.shape[-1]
    if n <= edge_order or shape_of(spacing) not in ((), (n,)):
        raise ValueError(
            f"gradient needs over {edge_order} samples along axis {axis}, and one spacing or a "
            f"coordinate for each, not {n} samples and shape {shape_of(spacing)}."
        )
    widths = diff(as_floats(spacing)) if shape_of(spacing) else broadcast_to(spacing, n - 1)
    widths = astype(widths, f.dtype)
    slopes = diff(f) / widths
    bends = diff(slopes) / (widths[1:] + widths[:-1])  # of the parabola through three neighbours
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * widths[0], last + bends[..., -1:] * widths[-1]
    inner = slopes[..., :-1] + bends * widths[:-1]
    return moveaxis(concatenate([first, inner, last], -1), -1, axis)


def gradient(f: Operand, *spacings: Operand, axis: Axes | None = None, edge_order: int = 1) -> Any:
    """NumPy's finite differences of the samples `f`, along each axis. For autodiff, see `grad`."""
    if callable(f):
        raise TypeError("gradient takes differences of samples. For a function, use tg.grad(f).")
    f = as_floats(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if not spacings or (len(spacings) == 1 and not shape_of(spacings[0])):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError(f"gradient needs {len(axes)} spacing(s), and an edge_order of 1 or 2.")
    found = tuple(_slopes_along(f, h, i, edge_order) for h, i in zip(spacings, axes))
    return found[0] if len(found) == 1 else found


def _convolve_rule(g: Operand, own: Operand, other: Operand) -> Operand:
    mode = "full" if g.size + other.size - 1 == own.size else "valid"
    return _convolve(g, other[::-1], mode=mode)


_convolve: Operation = primitive(
    "convolve",
    np.convolve,
    lambda g, y, a, v, mode: _convolve_rule(g, a, v),
    lambda g, y, a, v, mode: _convolve_rule(g, v, a),
)


def convolve(a: Operand, v: Operand, mode: str = "full") -> Operand:
    """The convolution of two vectors: "full", "valid", or the "same" length as the longer."""
    a, v = map(atleast_1d, side_by_side(a, v))
    if mode != "same":
        return _convolve(a, v, mode=mode)
    start = (min(a.size, v.size) - 1) // 2
    return _convolve(a, v, mode="full")[start : start + max(a.size, v.size)]


def correlate(a: Operand, v: Operand, mode: str = "valid") -> Operand:
    """`convolve`, with `v` reversed."""
    if shape_of(a) < shape_of(v):  # NumPy centres "same" from the other end then
        return flip(convolve(flip(a), v, mode))
    return convolve(a, flip(v), mode)
