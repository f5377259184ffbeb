"""Pick elements by their rank. As in `sort`, equal elements share their gradients equally."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.primitive import is_tensor, shape_of, value_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.indexing import along
from tinygrad_ann.ops.operands import as_operand
from tinygrad_ann.ops.pytorch_hints import explains_keywords
from tinygrad_ann.ops.shapes import Axes, as_tuple
from tinygrad_ann.ops.sorting import argsort, sort
from tinygrad_ann.ops.take_repeat_pad import flip, on_one_axis, take_along_axis

_MANY = 2000  # elements, below which sorting them all is quickest


def partition(x: Operand, kth: Axes, axis: int | None = -1) -> Operand:
    """Nothing larger before place `kth`, and nothing smaller after it. Each side is sorted too."""
    x, axis = on_one_axis(x, axis)
    n = shape_of(x)[axis]
    if not all(-n <= k < n for k in as_tuple(kth)):
        raise ValueError(f"partition cannot find place {kth} among {n} elements.")
    return sort(x, axis)


class TopKResult(NamedTuple):
    """Some elements, and where they were."""

    values: Operand
    indices: Operand


def _above(a: Operand, b: Operand) -> Operand:
    """1 where `a` is sorted after `b`, and otherwise 0. NaN comes last."""
    return ((a > b) | ((a != a) & (b == b))).astype("int8")


@explains_keywords
def topk(x: Operand, k: int, axis: int | None = -1, largest: bool = True) -> TopKResult:
    """The `values` and `indices` of the `k` largest or smallest elements, in that order.

    Of equal elements the first is listed first, but they all share the gradient.
    """
    x, axis = on_one_axis(as_operand(x), axis)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"topk cannot take {k} of {x.shape[axis]} elements.")
    find = _topk if is_tensor(x) else _among_contenders
    return TopKResult(*find(x, k=k, axis=axis, largest=largest))


def _by_sorting(x: Operand, k: int, axis: int, largest: bool) -> tuple[Operand, Operand]:
    ordered, best = flip(sort(x, axis), axis) if largest else sort(x, axis), along(axis, slice(k))
    # A stable sort of all of x would be slow. One of −1, 0 and 1 is quick, and finds the k.
    last = ordered[along(axis, slice(k - 1, k) if k else slice(1))]
    side = _above(x, last) - _above(last, x)
    chosen = argsort(-side if largest else side, axis, "stable")[best]
    chosen = flip(chosen, axis) if largest else chosen
    indices = take_along_axis(
        chosen, argsort(take_along_axis(x, chosen, axis), axis, "stable"), axis
    )
    return ordered[best], flip(indices, axis) if largest else indices


def _among_contenders(x: Operand, k: int, axis: int, largest: bool) -> tuple[Operand, Operand]:
    """Sort only the k best and their equals. How many those are depends on the values."""
    if x.size < _MANY or not 0 < 2 * k < x.shape[axis]:
        return _by_sorting(x, k, axis, largest)
    lines, place = value_of(x).swapaxes(axis, -1), -k if largest else k - 1
    last = np.partition(lines, place)[..., [place]]
    beaten = lines < last if largest else lines > last
    places = np.flatnonzero(~beaten) % x.shape[axis]
    if places.size > k * last.size:  # there are ties, so fill up each line to the longest
        places = beaten.argsort(kind="stable")[..., : (~beaten).sum(-1).max()]
    places = places.reshape(*lines.shape[:-1], -1).swapaxes(axis, -1)
    values, indices = _by_sorting(take_along_axis(x, places, axis), k, axis, largest)
    return values, take_along_axis(places, indices, axis)


_topk = Composite(_by_sorting, _among_contenders)
