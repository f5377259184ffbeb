"""The losses for answering yes or no."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn.losses.inputs import (
    Reduction,
    as_prediction,
    as_weights,
    check_targets,
    matched,
    reduced,
    refuse,
)
from tinygrad_ann.nn.losses.meaning import (
    PROBABILITIES,
    SIGNED_SCORES,
    predicts,
)
from tinygrad_ann.nn.losses.saturation import (
    limits,
    log_odds,
    may_leave,
    mended,
    traced_back,
)
from tinygrad_ann.ops import faster_numpy, sigmoid, where
from tinygrad_ann.ops.logits import logits_of

_LOG_FLOOR = -100.0  # stands in for log 0, so that one sure mistake leaves the loss finite


@np.errstate(divide="ignore")
def _log_loss_forward(p: Value, t: Value) -> Value:
    refuse(
        np.less(p, 0) | np.greater(p, 1),
        p,
        "binary_cross_entropy needs predicted probabilities, between 0 and 1, but one is {}. "
        "End the model with a sigmoid, or use binary_cross_entropy_with_logits.",
    )
    log_yes, log_no = np.maximum(np.log(p), _LOG_FLOOR), np.maximum(np.log1p(-p), _LOG_FLOOR)
    return 0 - t * log_yes - (1 - t) * log_no


def _log_loss_quick(p: Value, t: Value) -> Value:
    if not faster_numpy.is_between(p, 1e-37, 1):
        return _log_loss_forward(p, t)
    return 0 - t * np.log(p) - (1 - t) * np.log1p(-p)


def _log_loss_by_probability(g: Operand, y: Operand, p: Operand, t: Operand) -> Operand:
    variance = p * (1 - p)
    return g * (p - t) / where(variance < 1e-37, 1e-12, variance)  # steep, but finite, at 0 and 1


_log_loss: Operation = primitive(
    "binary_cross_entropy",
    _log_loss_forward,
    _log_loss_by_probability,
    lambda g, y, p, t: g * (_log_loss(p, 1) - _log_loss(p, 0)),
    kind="pointwise",
    quick=_log_loss_quick,
    role="loss",
)
_logistic_loss: Operation = primitive(
    "binary_cross_entropy_with_logits",
    lambda z, t: np.maximum(z, 0) - z * t + np.log1p(np.exp(-np.abs(z))),
    lambda g, y, z, t: g * (sigmoid(z) - t),
    lambda g, y, z, t: g * -z,
    kind="pointwise",
    role="loss",
)


def _exact_log_loss(p: Operand) -> Operation:
    """`_log_loss`, with the help of the logits behind `p` wherever that has saturated."""
    low, high = limits(p.dtype)
    logits, between = traced_back(p) if may_leave(p, low, high) else (None, [])
    if logits is None:
        return _log_loss
    z, original = log_odds(logits, between)
    rough = ((p < low) | (p > high)) & (p == original)
    # A sigmoid's rule multiplies by the very p·(1 − p) that ours divides by, however rough.
    lost = rough & (p * (1 - p) < low) if logits.axes is None else rough
    lost = lost if z.requires_grad else False
    return lambda p, t: mended(_log_loss(p, t), _logistic_loss(z, t), rough, lost)


@predicts(PROBABILITIES)
def binary_cross_entropy(
    prediction: Operand,
    target: Operand,
    reduction: Reduction = "mean",
    *,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
) -> Operand:
    """−t·log p − (1 − t)·log(1 − p), for probabilities p and targets t between 0 and 1.

    If p comes from `sigmoid` or `softmax`, the loss stays exact where p has rounded to 0 or 1.
    `weight` multiplies each element's loss. `pos_weight` multiplies only the first term: it is the
    class weight of "yes".
    """
    name = "binary_cross_entropy"
    p = as_prediction(name, prediction, reduction)
    return _binary(name, _exact_log_loss(p), p, target, reduction, weight, pos_weight)


@predicts(SIGNED_SCORES)
def binary_cross_entropy_with_logits(
    prediction: Operand,
    target: Operand,
    reduction: Reduction = "mean",
    *,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
) -> Operand:
    """`binary_cross_entropy` of sigmoid(prediction), accurate for logits of any size.

    A prediction that comes straight from `sigmoid` does not get a second one.
    """
    name = "binary_cross_entropy_with_logits"
    z = as_prediction(name, prediction, reduction)
    if logits_of(z):
        return binary_cross_entropy(z, target, reduction, weight=weight, pos_weight=pos_weight)
    if traced_back(z)[0]:
        raise ValueError(
            f"{name} applies a sigmoid, but the prediction has been through a sigmoid or a softmax "
            "already. Leave that out of the model, or use binary_cross_entropy."
        )
    return _binary(name, _logistic_loss, z, target, reduction, weight, pos_weight)


def _binary(
    name: str,
    loss: Operation,
    x: Operand,
    target: Operand,
    reduction: Reduction,
    weight: Operand | None,
    pos_weight: Operand | None,
) -> Operand:
    t = check_targets(matched(name, x, target))
    if pos_weight is None:
        losses = loss(x, t)
    else:
        losses = as_weights("pos_weight", pos_weight, x) * t * loss(x, 1) + (1 - t) * loss(x, 0)
    if weight is not None:
        losses = losses * as_weights("weight", weight, x)
    return reduced(losses, reduction)
