"""The loss for matching one distribution to another, as a student matches its teacher."""

from __future__ import annotations

from typing import Any

from tinygrad_ann import ops
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn.losses.inputs import as_prediction, check_targets, matched, reduced
from tinygrad_ann.nn.losses.meaning import CLASS_SCORES, predicts
from tinygrad_ann.ops.logits import logits_of


@predicts(CLASS_SCORES)
def kl_div(
    prediction: Operand, target: Operand, reduction: str = "mean", *, log_target: bool = False
) -> Operand:
    """t·(log t − prediction), for predicted log-probabilities and target probabilities t.

    The divergence of a sample is the sum of these, and `reduction="batchmean"` averages that over
    the first axis. With `log_target`, the target holds logarithms too.
    """
    how: Any = "mean" if reduction == "batchmean" else reduction
    log_p = as_prediction("kl_div", prediction, how)
    if logits_of(log_p):
        raise ValueError("kl_div needs the logarithms of the prediction: use log_softmax.")
    target = matched("kl_div", log_p, target)
    t = ops.exp(target) if log_target else check_targets(target)
    possible = t != 0  # elsewhere 0·log 0 is 0
    log_t = ops.where(possible, target, 0) if log_target else ops.log(ops.where(possible, t, 1))
    terms = t * (log_t - ops.where(possible, log_p, 0))
    if reduction == "batchmean" and terms.shape:
        return ops.sum(terms) / len(terms)
    return reduced(terms, how)
