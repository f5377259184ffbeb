"""Sort elements. A gradient goes back to where its element came from."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops import batching
from tinygrad_ann.ops.pytorch_hints import explains_keywords
from tinygrad_ann.ops.take_repeat_pad import line_by_line, on_one_axis


def _mean_over_ties(g: Value, ordered: Value, axis: int) -> Value:
    """`g`, averaged over each run of equal elements in `ordered`."""
    lines = ordered.swapaxes(axis, -1)
    tied = lines[..., 1:] == lines[..., :-1]
    if not np.count_nonzero(tied):
        return g
    run = np.cumsum(np.insert(~tied, 0, True, axis=-1)) - 1
    means = np.bincount(run, g.swapaxes(axis, -1).ravel()) / np.bincount(run)
    return means[run].reshape(lines.shape).swapaxes(axis, -1).astype(g.dtype)


def _unsort_forward(g: Value, x: Value, ordered: Value, axis: int) -> Value:
    placed = np.empty(x.shape, g.dtype)
    placed[line_by_line(x.argsort(axis), x.shape, axis)] = _mean_over_ties(g, ordered, axis)
    return placed


def _resort_forward(g: Value, x: Value, ordered: Value, axis: int) -> Value:
    return _mean_over_ties(g[line_by_line(x.argsort(axis), x.shape, axis)], ordered, axis)


# One undoes the moves that sorted x and the other repeats them, so each is the other's rule.
_unsort: Operation = primitive(
    "unsort",
    _unsort_forward,
    lambda g, y, values, x, ordered, axis: _resort(g, x, ordered, axis=axis),
    None,
    None,
    batches=batching.along_axes,
)
_resort: Operation = primitive(
    "resort",
    _resort_forward,
    lambda g, y, values, x, ordered, axis: _unsort(g, x, ordered, axis=axis),
    None,
    None,
    batches=batching.along_axes,
)
_sort: Operation = primitive(
    "sort",
    np.sort,
    lambda g, y, x, axis: _unsort(g, x, y, axis=axis),
    selects=True,
    batches=batching.along_axes,
)
_argsort: Operation = primitive("argsort", np.argsort, None, batches=batching.along_one_axis)


@explains_keywords
def sort(
    x: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool = False
) -> Operand:
    """A copy in rising order. Equal elements share their gradients, so every `kind` is the same."""
    x, axis = on_one_axis(x, axis)
    return _sort(x, axis=axis)


@explains_keywords
def argsort(
    x: Operand, axis: int | None = -1, kind: str | None = None, *, stable: bool = False
) -> Operand:
    """The indices that would sort `x`. They have no gradient."""
    return _argsort(x, axis=axis, kind="stable" if stable else kind)
