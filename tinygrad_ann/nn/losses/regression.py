"""The losses for predicting numbers."""

from __future__ import annotations

import math

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn.losses.inputs import (
    Reduction,
    as_prediction,
    matched,
    reduced,
)
from tinygrad_ann.nn.losses.meaning import (
    NUMBERS,
    predicts,
)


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
    role="loss",
)
_huber: Operation = primitive(
    "huber",
    _huber_forward,
    lambda g, y, p, t, delta: g * ops.clip(p - t, -delta, delta),
    lambda g, y, p, t, delta: g * ops.clip(t - p, -delta, delta),
    None,
    kind="pointwise",
    role="loss",
)


@predicts(NUMBERS)
def mse_loss(prediction: Operand, target: Operand, reduction: Reduction = "mean") -> Operand:
    """The squared error, (prediction − target)²."""
    p = as_prediction("mse_loss", prediction, reduction)
    return reduced(_squared_error(p, matched("mse_loss", p, target)), reduction)


@predicts(NUMBERS)
def l1_loss(prediction: Operand, target: Operand, reduction: Reduction = "mean") -> Operand:
    """The absolute error, |prediction − target|."""
    p = as_prediction("l1_loss", prediction, reduction)
    return reduced(abs(p - matched("l1_loss", p, target)), reduction)


@predicts(NUMBERS)
def huber_loss(
    prediction: Operand, target: Operand, reduction: Reduction = "mean", delta: float = 1.0
) -> Operand:
    """Half the squared error up to an error of `delta`, and a straight line from there on."""
    if not 0 < delta < math.inf:
        raise ValueError(f"delta must be above 0 and finite, not {delta}.")
    p = as_prediction("huber_loss", prediction, reduction)
    return reduced(_huber(p, matched("huber_loss", p, target), float(delta)), reduction)
