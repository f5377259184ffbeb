"""Pick elements by their rank. As in `sort`, equal elements share their gradients equally."""

from __future__ import annotations

from typing import NamedTuple

from tinygrad_ann.engine.primitive import shape_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.indexing import along
from tinygrad_ann.ops.pytorch_hints import explains_keywords
from tinygrad_ann.ops.shapes import Axes, as_tuple
from tinygrad_ann.ops.sorting import argsort, sort
from tinygrad_ann.ops.take_repeat_pad import flip, on_one_axis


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


@explains_keywords
def topk(x: Operand, k: int, axis: int | None = -1, largest: bool = True) -> TopKResult:
    """The `values` and `indices` of the `k` largest or smallest elements, in that order.

    Of equal elements the first is listed first, but they all share the gradient.
    """
    x, axis = on_one_axis(x, axis)
    n, best = shape_of(x)[axis], along(axis, slice(k))
    if not 0 <= k <= n:
        raise ValueError(f"topk cannot take {k} of {n} elements.")
    if not largest:
        return TopKResult(sort(x, axis)[best], argsort(x, axis, "stable")[best])
    from_the_end = flip(argsort(flip(x, axis), axis, "stable"), axis)
    return TopKResult(flip(sort(x, axis), axis)[best], n - 1 - from_the_end[best])
