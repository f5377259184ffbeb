"""The losses for choosing one of several classes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, Refusal, primitive, shape_of, value_of
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Operand, Value
from tinygrad_ann.nn.arguments import count
from tinygrad_ann.nn.losses.inputs import (
    Reduction,
    as_labels,
    as_operand,
    as_prediction,
    as_signs,
    as_weights,
    check_distribution,
    check_labels,
    in_dtype_of,
    lines_up,
    matched,
    reduced,
    require_distribution,
)
from tinygrad_ann.nn.losses.meaning import (
    CLASS_SCORES,
    SIGNED_SCORES,
    Divisor,
    predicts,
)
from tinygrad_ann.nn.losses.picking import nll, one_hot_mask, pick, reduced_values
from tinygrad_ann.nn.losses.saturation import (
    limits,
    may_leave,
    mended,
    traced_back,
)
from tinygrad_ann.ops import batching, faster_numpy, log_softmax, relu, softmax, where
from tinygrad_ann.ops.indexing import getitem
from tinygrad_ann.ops.logits import logits_of


def _cross_entropy_forward(
    z: Value, labels: Value, reduction: Reduction = "mean", from_logits: bool = False
) -> Value:
    if not from_logits:
        _ask_if_probabilities(z)
    shifted = z - np.maximum.reduce(z, -1, keepdims=True)
    losses = np.log(np.add.reduce(np.exp(shifted), -1)) - pick(shifted, labels)
    return reduced_values(losses, reduction)


def _cross_entropy_quick(
    z: Value, labels: Value, reduction: Reduction = "mean", from_logits: bool = False
) -> Value:
    rows, picked = z.reshape(-1, z.shape[-1]), (np.arange(labels.size), labels.reshape(-1))
    if not from_logits and z.size and 0 <= z.item(0) <= 1 and 0.99 < np.add.reduce(rows[0]) < 1.01:
        _ask_if_probabilities(z)
    if faster_numpy.is_moderate(rows):  # nothing can overflow, so there is no need to shift
        powers = np.exp(rows)
        losses = np.log(faster_numpy.total(powers, 1)[:, 0] / powers[picked])
    else:
        shifted = rows - faster_numpy.largest(rows, 1)
        losses = np.log(faster_numpy.total(np.exp(shifted), 1)[:, 0]) - shifted[picked]
    return reduced_values(losses.reshape(labels.shape), reduction)


def _cross_entropy_rule(
    g: Operand, loss: Operand, z: Operand, y: Operand, reduction: Reduction = "mean", **_: bool
) -> Operand:
    error = softmax(z)
    error -= one_hot_mask(y, classes=z.shape[-1])
    error = (ops.reshape(g, (*y.shape, 1)) if reduction == "none" else g) * error
    if reduction == "mean":
        error /= y.size
    return error


def _ask_if_probabilities(z: Value) -> Value:
    """Logits are almost never positive with a sum of 1, unless they were typed as one-hot rows."""
    rows = z.reshape(-1, z.shape[-1])
    rounding = 8 * math.sqrt(z.shape[-1]) * max(float(np.finfo(z.dtype).eps), 1.2e-7)

    def are_distributions(rows: Value) -> Value:
        return np.all(rows >= 0) & np.all(np.abs(np.add.reduce(rows, 1) - 1) < rounding)

    if are_distributions(rows[:1]) and are_distributions(rows) and np.any(rows % 1):
        raise Refusal(
            "cross_entropy applies a softmax, but this prediction looks like probabilities "
            "already: each row is positive and sums to 1. Pass from_logits=False if it is "
            "probabilities, or from_logits=True if it is logits."
        )
    return z


@np.errstate(divide="ignore")
def _log_probability_forward(p: Value) -> Value:
    require_distribution(p, "A prediction that is not logits")
    return np.log(p)


_cross_entropy: Operation = primitive(
    "cross_entropy",
    _cross_entropy_forward,
    _cross_entropy_rule,
    None,
    quick=_cross_entropy_quick,
    role="loss",
    batches=batching.of_labels,
)
_check_logits: Operation = primitive(
    "check_logits",
    _ask_if_probabilities,
    lambda g, y, z: g,
    passes_on=True,
    batches=batching.leading,
)
_log_probability: Operation = primitive(  # steep, but finite, at 0
    "log_probability",
    _log_probability_forward,
    lambda g, y, p: g / where(p == 0, 1e-12, p),
    batches=batching.leading,
)


def _counting(
    prediction: Operand,
    target: Operand,
    weight: Operand | None = None,
    ignore_index: int | None = None,
    **_: Any,
) -> tuple[int | None, Divisor | None]:
    if (weight is None and ignore_index is None) or shape_of(target) == shape_of(prediction):
        return None, None

    def divisor(labels: Array) -> float:
        counted = labels[labels != ignore_index].astype(int)
        if weight is None:
            return len(counted)
        return float(value_of(as_operand(weight))[counted].sum())

    return ignore_index, divisor


@predicts(CLASS_SCORES, _counting)
def cross_entropy(
    prediction: Operand,
    target: Operand,
    reduction: Reduction = "mean",
    *,
    weight: Operand | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    from_logits: bool | None = None,
) -> Operand:
    """−log softmax(prediction)[target], for logits with the classes on the last axis.

    `target` holds a label for each row, or a row of probabilities. `weight` has one factor for
    each class, and with labels "mean" is then a weighted mean. `label_smoothing` is the share of
    each target to spread over all classes. Rows whose label is `ignore_index` do not count.

    With `from_logits=False` the prediction is probabilities, and gets no softmax. That is the
    default for the output of `softmax`. Anything else that looks like probabilities needs
    `from_logits` to say which it is.
    """
    z, target = as_prediction("cross_entropy", prediction, reduction), as_operand(target)
    if not z.shape or z.shape[-1] < 2:
        raise ValueError(
            "cross_entropy needs an output for each of at least two classes on the last axis, but "
            f"the prediction has shape {z.shape}. For a single yes-or-no output, use "
            "binary_cross_entropy_with_logits."
        )
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie between 0 and 1, not {label_smoothing}.")
    smoothing, classes = float(label_smoothing), z.shape[-1]
    if weight is not None:
        weight = as_weights("weight", weight, z, exactly=(classes,))
    log_p = None if from_logits else _log_if_probabilities(z, declared=from_logits is not None)

    if target.shape == z.shape:
        if ignore_index is not None:
            raise ValueError("ignore_index needs labels, but the target holds probabilities.")
        shares = check_distribution(in_dtype_of(z, target))
        if smoothing:
            shares = (1 - smoothing) * shares + smoothing / classes
        if log_p is None:
            log_p = log_softmax(z if from_logits else _check_logits(z))
        shares = shares if weight is None else shares * weight
        log_p = where((shares == 0) & (log_p == -math.inf), 0, log_p)  # masked out: 0·log 0
        return reduced(-ops.sum(shares * log_p, -1), reduction)

    labels = as_labels("cross_entropy", z, target, ignore_index)
    options: dict[str, Any] = {"from_logits": True} if from_logits else {}
    if weight is None and ignore_index is None and not smoothing:
        if log_p is not None:
            return nll(log_p, labels, reduction=reduction)
        options |= {} if reduction == "mean" else {"reduction": reduction}
        return _cross_entropy(z, labels, **options)

    def each(labels: Operand) -> Operand:
        if log_p is None:
            losses = _cross_entropy(z, labels, reduction="none", **options)
        else:
            losses = nll(log_p, labels, reduction="none")
        return losses if weight is None else losses * getitem(weight, labels)

    def smoothed(labels: Operand) -> Operand:
        logs = log_softmax(z) if log_p is None else log_p
        spread = ops.mean(logs if weight is None else logs * weight, -1)
        return (1 - smoothing) * each(labels) - smoothing * spread

    return _over_labels(smoothed if smoothing else each, labels, weight, ignore_index, reduction)


def _over_labels(
    loss: Operation, labels: Operand, weight: Operand, ignored: int | None, reduction: Reduction
) -> Operand:
    """`loss(labels)` without the `ignored` rows. In the mean, each counts as its class's weight."""
    if ignored is None:
        losses, counts = loss(labels), None if weight is None else getitem(weight, labels)
    else:
        counted = labels != ignored
        labels = where(counted, labels, 0)
        losses = where(counted, loss(labels), 0)
        counts = in_dtype_of(losses, counted)
        counts = counts if weight is None else counts * getitem(weight, labels)
    if reduction != "mean" or counts is None:
        return reduced(losses, reduction)
    total = ops.sum(counts)
    return ops.sum(losses) / (total + (total == 0))


@predicts(CLASS_SCORES, _counting)
def nll_loss(
    prediction: Operand,
    target: Operand,
    reduction: Reduction = "mean",
    *,
    weight: Operand | None = None,
    ignore_index: int | None = None,
) -> Operand:
    """−prediction[target], for log-probabilities. The options are those of `cross_entropy`."""
    log_p = as_prediction("nll_loss", prediction, reduction)
    if logits_of(log_p) or not log_p.shape:
        raise ValueError("nll_loss needs a log-probability for each class, as log_softmax gives.")
    labels = as_labels("nll_loss", log_p, as_operand(target), ignore_index)
    if weight is not None:
        weight = as_weights("weight", weight, log_p, exactly=log_p.shape[-1:])

    def each(labels: Operand) -> Operand:
        losses = nll(log_p, labels, reduction="none")
        return losses if weight is None else losses * getitem(weight, labels)

    return _over_labels(each, labels, weight, ignore_index, reduction)


@pure
def one_hot(labels: Operand, num_classes: int = -1) -> Operand:
    """For each label, a row of integers with a 1 in that column. By default the largest is last."""
    labels = as_operand(labels)
    if num_classes == -1:
        num_classes = int(labels.max().item()) + 1
    classes = count("num_classes", num_classes)
    labels = check_labels(labels, classes=classes, ignored=None)
    return one_hot_mask(labels, classes=classes).astype(int)


def _log_if_probabilities(p: Operand, declared: bool) -> Operand | None:
    """log p, if `p` is `declared` to be probabilities or comes straight from a softmax."""
    logits = logits_of(p)
    if logits is None or logits.axes is None:
        return _log_probability(p) if declared else None
    if logits.axes != (p.ndim - 1,):
        raise ValueError(
            f"The prediction is a softmax along the axes {logits.axes}, but cross_entropy has the "
            "classes on the last axis. Use axis=-1, or pass from_logits=True for a second softmax."
        )
    log_p, low = _log_probability(p), limits(p.dtype)[0]
    if not may_leave(p, low, math.inf):
        return log_p
    z = (traced_back(p)[0] or logits).z
    lost = (p < low) & (p == softmax(z))
    return mended(log_p, log_softmax(z), lost, lost if z.requires_grad else False)


@predicts(SIGNED_SCORES)
def hinge_loss(prediction: Operand, target: Operand, reduction: Reduction = "mean") -> Operand:
    """A support vector machine's loss, which is 0 once the right answer leads by a margin of 1.

    With one score z for each target t, which is 1 or −1 (0 counts as −1), it is max(0, 1 − t·z).
    With a score for each class and labels y, it is Σ max(0, 1 + zⱼ − z[y]) / classes over j ≠ y.
    """
    z, target = as_prediction("hinge_loss", prediction, reduction), as_operand(target)
    if not z.shape or lines_up(z.shape, target.shape):
        return reduced(relu(1 - as_signs(matched("hinge_loss", z, target)) * z), reduction)
    is_right = one_hot_mask(as_labels("hinge_loss", z, target), classes=z.shape[-1])
    right_score = ops.sum(where(is_right, z, 0), -1, keepdims=True)
    return reduced(ops.mean(where(is_right, 0, relu(1 + z - right_score)), -1), reduction)
