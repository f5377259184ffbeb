"""Measure how wrong a prediction is.

Every loss is called as `loss(prediction, target, reduction="mean")`. A reduction of "sum" adds
the samples' losses up, and "none" keeps them apart. No loss broadcasts its prediction against its
target, and each computes in the prediction's dtype.
"""

from __future__ import annotations

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn.loss_inputs import (
    Reduction,
    as_labels,
    as_operand,
    as_prediction,
    check_distribution,
    check_fractions,
    matched,
)
from tinygrad_ann.ops import log_softmax, sigmoid, softmax
from tinygrad_ann.ops.activations import logits_of

__all__ = [
    "mse_loss",
    "cross_entropy",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
]


def _reduce(losses: Operand, reduction: Reduction) -> Operand:
    if reduction == "none" or not losses.shape:
        return losses
    return ops.mean(losses) if reduction == "mean" else ops.sum(losses)


_squared_error: Operation = primitive(
    "squared_error",
    lambda p, t: np.square(p - t),
    lambda g, y, p, t: g * (2 * (p - t)),
    lambda g, y, p, t: g * (2 * (t - p)),
    kind="pointwise",
)


def mse_loss(prediction: Operand, target: Operand, reduction: Reduction = "mean") -> Operand:
    """The squared error, (prediction − target)²."""
    prediction = as_prediction("mse_loss", prediction, reduction)
    return _reduce(_squared_error(prediction, matched("mse_loss", prediction, target)), reduction)


def _one_hot_forward(labels: Value, classes: int) -> Value:
    return labels[..., None] == np.arange(classes)


def _cross_entropy_forward(z: Value, labels: Value) -> Value:
    shifted = z - np.maximum.reduce(z, -1, keepdims=True)
    log_totals = np.log(np.add.reduce(np.exp(shifted), -1))
    chosen = np.where(_one_hot_forward(labels, z.shape[-1]), shifted, 0)
    return (np.add.reduce(log_totals, None) - np.add.reduce(chosen, None)) / labels.size


_one_hot: Operation = primitive("one_hot", _one_hot_forward, None)
_cross_entropy: Operation = primitive(
    "cross_entropy",
    _cross_entropy_forward,
    lambda g, loss, z, y: g * (softmax(z) - _one_hot(y, classes=z.shape[-1])) / y.size,
    None,
)


def cross_entropy(prediction: Operand, target: Operand, reduction: Reduction = "mean") -> Operand:
    """−log softmax(prediction)[target], for logits with the classes on the last axis."""
    z = as_prediction("cross_entropy", prediction, reduction)
    source = logits_of(z)
    if source and source[0] == "softmax" and source[1] in (-1, z.ndim - 1):
        z = source[2]
    target = as_operand(target)
    if target.shape == z.shape:
        shares = check_distribution(matched("cross_entropy", z, target))
    else:
        labels = as_labels("cross_entropy", z, target)
        if reduction == "mean":
            return _cross_entropy(z, labels)
        shares = _one_hot(labels, classes=z.shape[-1])
    return _reduce(-ops.sum(shares * log_softmax(z), -1), reduction)


_logistic_loss: Operation = primitive(
    "binary_cross_entropy_with_logits",
    lambda z, t: np.maximum(z, 0) - z * t + np.log1p(np.exp(-np.abs(z))),
    lambda g, y, z, t: g * (sigmoid(z) - t),
    lambda g, y, z, t: g * -z,
    kind="pointwise",
)


def binary_cross_entropy_with_logits(
    prediction: Operand, target: Operand, reduction: Reduction = "mean"
) -> Operand:
    """`binary_cross_entropy` of sigmoid(prediction), accurate for logits of any size."""
    z = as_prediction("binary_cross_entropy_with_logits", prediction, reduction)
    source = logits_of(z)
    if source and source[0] == "sigmoid":
        z = source[2]
    target = check_fractions(matched("binary_cross_entropy", z, target), what="Targets", fix="")
    return _reduce(_logistic_loss(z, target), reduction)


def binary_cross_entropy(
    prediction: Operand, target: Operand, reduction: Reduction = "mean"
) -> Operand:
    """−t·log p − (1 − t)·log(1 − p), for probabilities p and targets t between 0 and 1."""
    p = as_prediction("binary_cross_entropy", prediction, reduction)
    source = logits_of(p)
    if source and source[0] == "sigmoid":
        return binary_cross_entropy_with_logits(p, target, reduction)
    t = matched("binary_cross_entropy", p, target)
    log = lambda x: ops.log(ops.maximum(x, 1e-37))
    return _reduce(-(t * log(p) + (1 - t) * log(1 - p)), reduction)
