"""Prepare what a loss is given: match the target to the prediction, and check its values.

A check on values is a primitive, so that a compiled step repeats it on every batch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, Refusal, is_tensor, primitive
from tinygrad_ann.engine.values import Operand, Shape, Value
from tinygrad_ann.nn import arguments
from tinygrad_ann.ops import batching, faster_numpy
from tinygrad_ann.ops.shapes import astype, reshape

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def as_operand(x: Operand) -> Operand:
    """A Tensor or an array. A list of Tensors, such as the outputs of a Neuron, is stacked."""
    if type(x) is np.ndarray or is_tensor(x):
        return x
    try:
        return arguments.as_operand(x)
    except TypeError as error:
        hint = "Number named classes from 0: names, y = np.unique(y, return_inverse=True)."
        raise TypeError(f"{error} {hint}") from None


def as_prediction(loss: str, prediction: Operand, reduction: Reduction) -> Operand:
    """`prediction` as floating-point numbers that can be reduced as asked."""
    if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    prediction = as_operand(prediction)
    if 0 in prediction.shape and reduction == "mean":
        raise ValueError(f"{loss} cannot average an empty prediction, of shape {prediction.shape}.")
    return prediction if prediction.dtype.kind == "f" else astype(prediction, np.float64)


def reduced(losses: Operand, reduction: Reduction) -> Operand:
    """The samples' losses, averaged, summed or as they are."""
    if reduction == "none" or not losses.shape:
        return losses
    return ops.mean(losses) if reduction == "mean" else ops.sum(losses)


def lines_up(a: Shape, b: Shape) -> bool:
    """Whether two shapes are equal, apart from last axes of length 1, as (n, 1) and (n,) are."""
    shorter, longer = sorted((a, b), key=len)
    return longer == shorter + (1,) * (len(longer) - len(shorter))


def matched(loss: str, prediction: Operand, target: Operand) -> Operand:
    """`target` in the shape and dtype of `prediction`, without any broadcasting."""
    target = as_operand(target)
    if target.shape != prediction.shape:
        if not lines_up(prediction.shape, target.shape):
            raise ValueError(
                f"{loss} needs one target for each predicted number, but the prediction has shape "
                f"{prediction.shape} and the target {target.shape}. Reshape one of them, or use "
                "cross_entropy if the targets are class labels."
            )
        target = reshape(target, prediction.shape)
    return in_dtype_of(prediction, target)


def in_dtype_of(prediction: Operand, x: Operand) -> Operand:
    """`x`, converted only if it has to be."""
    return x if x.dtype == prediction.dtype else astype(x, prediction.dtype)


def as_weights(
    name: str, weights: Operand, prediction: Operand, exactly: Shape | None = None
) -> Operand:
    """`weights` in the prediction's dtype: of shape `exactly`, or one that repeats to fill it."""
    weights, shape = as_operand(weights), prediction.shape
    if exactly is not None and weights.shape != exactly:
        raise ValueError(
            f"{name} needs one number for each class, in shape {exactly}, not {weights.shape}."
        )
    if exactly is None and lines_up(weights.shape, shape) and weights.shape != shape:
        weights = reshape(weights, shape)
    if weights.ndim > len(shape) or any(
        n not in (1, length) for n, length in zip(weights.shape[::-1], shape[::-1])
    ):
        raise ValueError(
            f"{name} has shape {weights.shape}, which does not fit a prediction of shape {shape}. "
            "Give one number for each column, or a column with one number for each row."
        )
    return _check_weights(in_dtype_of(prediction, weights))


def as_labels(loss: str, scores: Operand, target: Operand, ignored: int | None = None) -> Operand:
    """`target` as one class number for each row of `scores`."""
    if ignored is not None and (ignored % 1 or abs(ignored) >= 2**31):
        raise ValueError(f"ignore_index must be a whole number within ±2³¹, not {ignored}.")
    rows = scores.shape[:-1]
    if target.shape != rows:
        if not lines_up(rows, target.shape):
            raise ValueError(
                f"{loss} got a prediction of shape {scores.shape} and a target of shape "
                f"{target.shape}. Classes lie on the prediction's last axis, so it needs labels "
                f"of shape {rows}, or a target of the prediction's own shape."
            )
        target = reshape(target, rows)
    labels = check_labels(target, classes=scores.shape[-1], ignored=ignored)
    if is_tensor(labels):
        labels.name = target.name
    return labels


def _labels_quick(target: Value, classes: int, ignored: int | None) -> Value:
    if faster_numpy.is_between(target, -1, classes) and target.dtype.kind != "f":
        return target.astype(np.int32)
    return _labels_forward(target, classes, ignored)


def _labels_forward(target: Value, classes: int, ignored: int | None) -> Value:
    wrong = (target < 0) | (target >= classes)
    if target.dtype.kind == "f":
        wrong |= target != np.floor(target)
    if ignored is not None:
        wrong &= target != ignored
    refuse(
        wrong,
        target,
        "The label {0} is not one of the prediction's {1} classes. Labels are whole numbers from "
        "0 to {2}: renumber them, or give the model an output for each.",
        classes,
        classes - 1,
    )
    return target.astype(np.int32)


def refuse(wrong: Value, x: Value, message: str, *details: int) -> None:
    """Raise `message`, filled in with the first wrong element of `x`, if there is one."""
    if np.logical_or.reduce(wrong, None):
        raise Refusal(message.format(np.asarray(x)[wrong][0], *details))


def _targets_quick(t: Value) -> Value:
    flat = np.ravel(t)
    is_right = flat.size and flat.item(flat.argmin()) >= 0 and flat.item(flat.argmax()) <= 1
    return t if is_right else _targets_forward(t)


def _targets_forward(t: Value) -> Value:
    refuse(
        np.less(t, 0) | np.greater(t, 1),
        t,
        "Yes-or-no targets must lie between 0 and 1, but one is {}. Write no as 0 and yes as 1, "
        "or use cross_entropy for more than two classes.",
    )
    return t


def require_distribution(x: Value, what: str = "A target of the prediction's shape") -> Value:
    """`x`, if each of its rows holds probabilities."""
    totals = np.add.reduce(x, -1)
    off = np.abs(totals - 1) > 0.05  # leaves room for rounded figures
    if np.logical_or.reduce(off, None) or np.logical_or.reduce(x < 0, None):
        wrong = off | np.any(x < 0, -1)
        row = np.array2string(x[wrong][0], threshold=10)
        raise Refusal(
            f"{what}, {x.shape}, must hold probabilities that sum to 1 "
            f"along the last axis, but one row is {row}. Divide each row by its sum, or use "
            "binary_cross_entropy_with_logits if each output answers a yes-or-no question."
        )
    return x


def _signs_forward(t: Value) -> Value:
    refuse(
        (np.abs(t) != 1) & (t != 0),
        t,
        "With one score for each target, hinge_loss needs targets of 1 and -1 (or 0), but one is "
        "{}. For more classes, give the model one output for each.",
    )
    return t - (t == 0)


def _weights_forward(w: Value) -> Value:
    refuse(~np.isfinite(w) | (w < 0), w, "Weights must be finite and at least 0, but one is {}.")
    return w


def _check(name: str, forward: Callable[[Value], Value], quick: Any = None) -> Operation:
    """An operation that hands its input on, unless `forward` objects."""
    return primitive(
        name, forward, lambda g, y, x: g, passes_on=True, quick=quick, batches=batching.leading
    )


check_targets: Operation = _check("check_targets", _targets_forward, _targets_quick)
check_distribution: Operation = _check("check_distribution", require_distribution)
_check_weights: Operation = _check("check_weights", _weights_forward)
check_labels: Operation = primitive(
    "check_labels", _labels_forward, None, quick=_labels_quick, batches=batching.leading
)
as_signs: Operation = primitive("signs", _signs_forward, None, batches=batching.leading)
