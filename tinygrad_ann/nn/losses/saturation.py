"""Go round a probability to its logits where it has rounded to 0 or 1, or nearly so."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.mode import is_traced
from tinygrad_ann.engine.primitive import Operation, inputs_as_seen, is_tensor, primitive, value_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops import faster_numpy, where
from tinygrad_ann.ops.logits import Logits, logits_of


@cache
def limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Below the first, 1/p² overflows. Above the second, 1 − p has lost half of its digits."""
    precision = np.finfo(dtype)
    return max(float(precision.tiny) ** 0.4, 1e-37), 1 - float(precision.eps) ** 0.5


def may_leave(p: Operand, low: float, high: float) -> bool:
    """Whether some element of `p` may lie outside these bounds."""
    return is_traced() or not faster_numpy.is_between(np.asarray(value_of(p)), low, high)


def traced_back(p: Operand) -> tuple[Logits | None, list[Operand]]:
    """The logits behind `p`, and the reshapes, slices and so on that lie between, in order."""
    between: list[Operand] = []
    while (logits := logits_of(p)) is None:
        if not (is_tensor(p) and p.op and p.op.rearranges and p.record.inputs):
            return None, []
        between.insert(0, p)
        p = p.record.inputs[0]
    if not is_traced() and p.record.inputs:  # a leaf may have been changed since
        logits = logits._replace(z=inputs_as_seen(p)[0])
    return logits, between


def log_odds(logits: Logits, between: list[Operand]) -> tuple[Operand, Operand]:
    """log(p / (1 − p)), and p as it was before anyone could write to it, both rearranged."""
    z, axes = logits
    if axes is None:
        odds, p = z, ops.sigmoid(z)
    elif all(z.shape[axis] == 1 for axis in axes):
        raise ValueError("The softmax of a single output is always 1: use sigmoid instead.")
    else:  # only the leading class can round to 1, and its 1 − p is the sum of the others
        p, log_p = ops.softmax(z, axes), ops.log_softmax(z, axes)
        others = where(p > 0.75, -math.inf, log_p)
        log_rest = ops.logsumexp(others, axes, keepdims=True)
        odds = log_p - where(p > 0.75, log_rest, ops.log1p(-ops.exp(others)))
    for node in between:
        indices, options = inputs_as_seen(node)[1:], node.record.options
        odds, p = (node.op.apply(x, *indices, **options) for x in (odds, p))
    return odds, p


# Two ways to compute one loss. The second gives the value where the first is `rough`, but takes
# the gradient only where the first has `lost` it, so that the probability keeps its own.
mended: Operation = primitive(
    "unsaturated",
    lambda plain, exact, rough, lost: np.where(rough, exact, plain),
    lambda g, y, plain, exact, rough, lost: where(lost, 0, g),
    lambda g, y, plain, exact, rough, lost: where(lost, g, 0),
    None,
    None,
    kind="pointwise",
    selects=True,
)
