"""Measure how wrong a prediction is.

Every loss is called as `loss(prediction, target, reduction="mean")`. A reduction of "sum" adds
the samples' losses up, and "none" keeps them apart. No loss broadcasts its prediction against its
target, and each computes in the prediction's dtype.
"""

from __future__ import annotations

import math

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn.loss_inputs import (
    Reduction,
    as_labels,
    as_operand,
    as_prediction,
    as_signs,
    as_weights,
    check_distribution,
    check_probabilities,
    check_targets,
    in_dtype_of,
    lines_up,
    matched,
)
from tinygrad_ann.ops import faster_numpy, log_softmax, relu, sigmoid, softmax, where
from tinygrad_ann.ops.activations import logits_of
from tinygrad_ann.ops.indexing import getitem
from tinygrad_ann.ops.reductions import axes_of

__all__ = [
    "mse_loss",
    "l1_loss",
    "huber_loss",
    "hinge_loss",
    "cross_entropy",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
]


def _reduce(losses: Operand, reduction: Reduction) -> Operand:
    if reduction == "none" or not losses.shape:
        return losses
    return ops.mean(losses) if reduction == "mean" else ops.sum(losses)


# Predicting numbers


def _huber_forward(p: Value, t: Value, delta: float) -> Value:
    distance = np.abs(p - t)
    capped = np.minimum(distance, delta)
    return capped * (distance - capped / 2)


_squared_error: Operation = primitive(
    "squared_error",
    lambda p, t: np.square(p - t),
    lambda g, y, p, t: g * (2 * (p - t)),
    lambda g, y, p, t: g * (2 * (t - p)),
    kind="pointwise",
)
_huber: Operation = primitive(
    "huber",
    _huber_forward,
    lambda g, y, p, t, delta: g * ops.clip(p - t, -delta, delta),
    lambda g, y, p, t, delta: g * ops.clip(t - p, -delta, delta),
    None,
    kind="pointwise",
)


@pure
def mse_loss(prediction: Operand, target: Operand, reduction: Reduction = "mean") -> Operand:
    """The squared error, (prediction − target)²."""
    p = as_prediction("mse_loss", prediction, reduction)
    return _reduce(_squared_error(p, matched("mse_loss", p, target)), reduction)


@pure
def l1_loss(prediction: Operand, target: Operand, reduction: Reduction = "mean") -> Operand:
    """The absolute error, |prediction − target|."""
    p = as_prediction("l1_loss", prediction, reduction)
    return _reduce(abs(p - matched("l1_loss", p, target)), reduction)


@pure
def huber_loss(
    prediction: Operand, target: Operand, reduction: Reduction = "mean", delta: float = 1.0
) -> Operand:
    """Half the squared error up to an error of `delta`, and a straight line from there on."""
    if not 0 < delta < math.inf:
        raise ValueError(f"delta must be above 0 and finite, not {delta}.")
    p = as_prediction("huber_loss", prediction, reduction)
    return _reduce(_huber(p, matched("huber_loss", p, target), float(delta)), reduction)


# Choosing one of several classes


def _one_hot_forward(labels: Value, classes: int) -> Value:
    return labels[..., None] == np.arange(classes, dtype=labels.dtype)


def _pick(scores: Value, labels: Value) -> Value:
    """From each row of `scores`, the element in the column of its label."""
    if type(scores) is np.ndarray:
        return scores[np.arange(labels.size), labels]
    is_label = _one_hot_forward(labels, scores.shape[1])  # the form that the compiler can fuse
    return np.add.reduce(np.where(is_label, scores, 0), 1)


def _cross_entropy_forward(z: Value, labels: Value, reduction: Reduction = "mean") -> Value:
    rows, columns = z.reshape(-1, z.shape[-1]), labels.reshape(-1)
    if faster_numpy.is_moderate(rows):
        powers = np.exp(rows)
        losses = np.log(faster_numpy.total(powers, 1)[:, 0] / _pick(powers, columns))
    else:
        shifted = rows - faster_numpy.largest(rows, 1)
        losses = np.log(faster_numpy.total(np.exp(shifted), 1)[:, 0]) - _pick(shifted, columns)
    if reduction == "none":
        return losses.reshape(labels.shape)
    total = np.add.reduce(losses, 0)
    return total / labels.size if reduction == "mean" else total


def _cross_entropy_rule(
    g: Operand, loss: Operand, z: Operand, y: Operand, reduction: Reduction = "mean"
) -> Operand:
    error = softmax(z)
    error -= _one_hot(y, classes=z.shape[-1])
    error = (ops.reshape(g, (*y.shape, 1)) if reduction == "none" else g) * error
    if reduction == "mean":
        error /= y.size
    return error


_one_hot: Operation = primitive("one_hot", _one_hot_forward, None)
_cross_entropy: Operation = primitive(
    "cross_entropy", _cross_entropy_forward, _cross_entropy_rule, None
)


@pure
def cross_entropy(
    prediction: Operand,
    target: Operand,
    reduction: Reduction = "mean",
    *,
    weight: Operand | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
) -> Operand:
    """−log softmax(prediction)[target], for logits with the classes on the last axis.

    `target` holds a label for each row, or a row of probabilities. The output of `softmax` serves
    in place of its logits. `weight` has one factor for each class, and with labels "mean" is then
    a weighted mean. `label_smoothing` is the share of each target to spread over all classes.
    Rows whose label is `ignore_index`, such as padding, do not count.
    """
    z = _class_logits(as_prediction("cross_entropy", prediction, reduction))
    target, classes = as_operand(target), z.shape[-1]
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie between 0 and 1, not {label_smoothing}.")
    smoothing = float(label_smoothing)
    if weight is not None:
        weight = as_weights("weight", weight, z, exactly=(classes,))

    if target.shape == z.shape:
        if ignore_index is not None:
            raise ValueError("ignore_index needs labels, but the target holds probabilities.")
        shares = check_distribution(in_dtype_of(z, target))
        if smoothing:
            shares = (1 - smoothing) * shares + smoothing / classes
        return _reduce(_surprise(z, shares, weight), reduction)

    labels = as_labels("cross_entropy", z, target, ignore_index)
    if weight is None and ignore_index is None and not smoothing:
        options = {} if reduction == "mean" else {"reduction": reduction}
        return _cross_entropy(z, labels, **options)

    counts = None  # how much each row counts toward the mean, if not 1
    if ignore_index is not None:
        counted = labels != ignore_index
        labels, counts = where(counted, labels, 0), in_dtype_of(z, counted)
    losses = _cross_entropy(z, labels, reduction="none")
    if weight is not None:
        row_weights = getitem(weight, labels)
        losses = losses * row_weights
        counts = row_weights if counts is None else counts * row_weights
    if smoothing:
        log_p = log_softmax(z) if weight is None else log_softmax(z) * weight
        losses = (1 - smoothing) * losses - smoothing * ops.mean(log_p, -1)
    if ignore_index is not None:
        losses = where(counted, losses, 0)
    if reduction != "mean" or counts is None:
        return _reduce(losses, reduction)
    count = ops.sum(counts)
    return ops.sum(losses) / (count + (count == 0))


def _surprise(z: Operand, shares: Operand, weight: Operand | None) -> Operand:
    """Each row's −Σ weight · share · log softmax(z)."""
    shares = shares if weight is None else shares * weight
    log_p = log_softmax(z)
    log_p = where((shares == 0) & (log_p == -math.inf), 0, log_p)  # a class masked out: 0·log 0
    return -ops.sum(shares * log_p, -1)


def _class_logits(prediction: Operand) -> Operand:
    if not prediction.shape or prediction.shape[-1] < 2:
        raise ValueError(
            "cross_entropy needs an output for each of at least two classes on the last axis, but "
            f"the prediction has shape {prediction.shape}. For a single yes-or-no output, use "
            "binary_cross_entropy_with_logits."
        )
    source = logits_of(prediction)
    if source is None or source[0] != "softmax":
        return prediction
    _, axis, z = source
    return z if axes_of(z, axis) == (z.ndim - 1,) else prediction


@pure
def hinge_loss(prediction: Operand, target: Operand, reduction: Reduction = "mean") -> Operand:
    """A support vector machine's loss, which is 0 once the right answer leads by a margin of 1.

    With one score z for each target t, which is 1 or −1 (0 counts as −1), it is max(0, 1 − t·z).
    With a score for each class and labels y, it is Σ max(0, 1 + zⱼ − z[y]) / classes over j ≠ y.
    """
    z, target = as_prediction("hinge_loss", prediction, reduction), as_operand(target)
    if not z.shape or lines_up(z.shape, target.shape):
        return _reduce(relu(1 - as_signs(matched("hinge_loss", z, target)) * z), reduction)
    is_right = _one_hot(as_labels("hinge_loss", z, target), classes=z.shape[-1])
    right_score = ops.sum(where(is_right, z, 0), -1, keepdims=True)
    return _reduce(ops.mean(where(is_right, 0, relu(1 + z - right_score)), -1), reduction)


# Answering yes or no

_LOG_FLOOR = -100.0  # stands in for log 0, so that one sure mistake leaves the loss finite


@np.errstate(divide="ignore")
def _log_loss_forward(p: Value, t: Value) -> Value:
    log_yes, log_no = np.maximum(np.log(p), _LOG_FLOOR), np.maximum(np.log1p(-p), _LOG_FLOOR)
    return 0 - t * log_yes - (1 - t) * log_no


def _log_loss_by_probability(g: Operand, y: Operand, p: Operand, t: Operand) -> Operand:
    variance = p * (1 - p)
    return g * (p - t) / where(variance < 1e-37, 1e-12, variance)  # steep, but finite, at 0 and 1


_log_loss: Operation = primitive(
    "binary_cross_entropy",
    _log_loss_forward,
    _log_loss_by_probability,
    lambda g, y, p, t: g * (_log_loss(p, 1) - _log_loss(p, 0)),
    kind="pointwise",
)
_logistic_loss: Operation = primitive(
    "binary_cross_entropy_with_logits",
    lambda z, t: np.maximum(z, 0) - z * t + np.log1p(np.exp(-np.abs(z))),
    lambda g, y, z, t: g * (sigmoid(z) - t),
    lambda g, y, z, t: g * -z,
    kind="pointwise",
)


@pure
def binary_cross_entropy(
    prediction: Operand,
    target: Operand,
    reduction: Reduction = "mean",
    *,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
) -> Operand:
    """−t·log p − (1 − t)·log(1 − p), for probabilities p and targets t between 0 and 1.

    If p comes straight from `sigmoid` or `softmax`, the loss works from their logits, and stays
    exact where p has rounded to 0 or 1. `weight` multiplies each element's loss. `pos_weight`
    multiplies only the first term: it is the class weight of "yes".
    """
    name = "binary_cross_entropy"
    p = as_prediction(name, prediction, reduction)
    if (z := _log_odds(p)) is not None:
        return _binary(name, _logistic_loss, z, target, reduction, weight, pos_weight)
    return _binary(name, _log_loss, check_probabilities(p), target, reduction, weight, pos_weight)


@pure
def binary_cross_entropy_with_logits(
    prediction: Operand,
    target: Operand,
    reduction: Reduction = "mean",
    *,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
) -> Operand:
    """`binary_cross_entropy` of sigmoid(prediction), accurate for logits of any size.

    The output of `sigmoid` serves in place of its logits.
    """
    name = "binary_cross_entropy_with_logits"
    z = as_prediction(name, prediction, reduction)
    if (log_odds := _log_odds(z)) is not None:
        z = log_odds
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
    return _reduce(losses, reduction)


def _log_odds(p: Operand) -> Operand | None:
    """log(p / (1 − p)), if the logits behind `p` are known."""
    source = logits_of(p)
    if source is None:
        return None
    function, axis, z = source
    if function == "sigmoid":
        return z
    if all(z.shape[i] == 1 for i in axes_of(z, axis)):
        raise ValueError("The softmax of a single output is always 1: use sigmoid instead.")
    # Only the leading class can round to 1, and its 1 − p is the sum of the others.
    log_p, leads = log_softmax(z, axis), p > 0.75
    others = where(leads, -math.inf, log_p)
    log_rest = ops.logsumexp(others, axis, keepdims=True)
    return log_p - where(leads, log_rest, ops.log1p(-ops.exp(others)))
