"""Go between labels and rows that have a column for each class."""

from __future__ import annotations

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn.losses.inputs import Reduction
from tinygrad_ann.ops import batching


def _one_hot_forward(labels: Value, classes: int) -> Value:
    return labels[..., None] == np.arange(classes, dtype=labels.dtype)


def pick(scores: Value, labels: Value) -> Value:
    """From each row of `scores`, the element in the column of its label."""
    return np.add.reduce(np.where(_one_hot_forward(labels, scores.shape[-1]), scores, 0), -1)


def reduced_values(losses: Value, reduction: Reduction) -> Value:
    """The plain values `losses`, or their mean or their sum."""
    if reduction == "none":
        return losses
    total = np.add.reduce(losses, None)
    return total / losses.size if reduction == "mean" else total


def _nll_quick(log_p: Value, labels: Value, reduction: Reduction) -> Value:
    picked = np.take_along_axis(log_p, labels[..., None], -1)[..., 0]
    return reduced_values(0 - picked, reduction)


def _nll_rule(g: Operand, y: Operand, log_p: Operand, labels: Operand, reduction: str) -> Operand:
    share = -1 / labels.size if reduction == "mean" else -1
    return _at_labels(ops.broadcast_to(g * share, labels.shape), labels, classes=log_p.shape[-1])


def _at_labels_quick(values: Value, labels: Value, classes: int) -> Value:
    rows = np.zeros((labels.size, classes), values.dtype)
    rows[np.arange(labels.size), labels.reshape(-1)] = values.reshape(-1)
    return rows.reshape(*labels.shape, classes)


_at_labels: Operation = primitive(  # rows of zeros, with each value in the column of its label
    "at_labels",
    lambda values, y, classes: np.where(_one_hot_forward(y, classes), values[..., None], 0),
    lambda g, y, values, labels, classes: -nll(g, labels, reduction="none"),
    None,
    quick=_at_labels_quick,
    selects=True,
    batches=batching.leading,
)
one_hot_mask: Operation = primitive("one_hot", _one_hot_forward, None, batches=batching.leading)
nll: Operation = primitive(
    "nll",
    lambda log_p, labels, reduction: reduced_values(0 - pick(log_p, labels), reduction),
    _nll_rule,
    None,
    quick=_nll_quick,
    selects=True,
    role="loss",
    batches=batching.of_labels,
)
