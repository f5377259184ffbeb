"""The nonlinear functions between layers, in forms that stay finite for any input."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.engine.primitive import Operation, as_seen, is_tensor, primitive
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops.arithmetic import exp


@np.errstate(over="ignore")  # exp overflows to infinity, and 1/∞ is the right answer
def _logistic(x: Value) -> Value:
    return 1 / (1 + np.exp(x * -1.0))


def _shifted(x: Value, axis: int) -> Value:
    return x - np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)


def _softmax_forward(x: Value, axis: int) -> Value:
    powers = np.exp(_shifted(x, axis))
    return powers / np.add.reduce(powers, axis, keepdims=True)


def _log_softmax_forward(x: Value, axis: int) -> Value:
    shifted = _shifted(x, axis)
    return shifted - np.log(np.add.reduce(np.exp(shifted), axis, keepdims=True))


tanh: Operation = primitive("tanh", np.tanh, lambda g, y, x: g * (1 - y * y))
relu: Operation = primitive(
    "relu", lambda x: np.maximum(x, 0), lambda g, y, x: g * (x > 0), kind="pointwise"
)
softplus: Operation = primitive(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(np.abs(x) * -1.0)),
    lambda g, y, x: g * _sigmoid(x),
    kind="pointwise",
)
_sigmoid: Operation = primitive(
    "sigmoid", _logistic, lambda g, y, x: g * (y * (1 - y)), kind="pointwise"
)
_rbf: Operation = primitive(
    "rbf",
    lambda x, gamma: np.exp(-gamma * x * x),
    lambda g, y, x, gamma: g * (-2 * gamma * x * y),
    lambda g, y, x, gamma: g * (-x * x * y),
    kind="pointwise",
)
_softmax: Operation = primitive(
    "softmax", _softmax_forward, lambda g, y, x, axis: y * (g - (g * y).sum(axis, keepdims=True))
)
_log_softmax: Operation = primitive(
    "log_softmax",
    _log_softmax_forward,
    lambda g, y, x, axis: g - exp(y) * g.sum(axis, keepdims=True),
)


def sigmoid(x: Operand) -> Operand:
    """1 / (1 + e⁻ˣ)."""
    return _remember(_sigmoid(x), x, "sigmoid", None)


def rbf(x: Operand, gamma: Operand = 1.0) -> Operand:
    """The radial basis function exp(−γx²)."""
    return _rbf(x, gamma)


def softmax(x: Operand, axis: int = -1) -> Operand:
    """Probabilities in proportion to eˣ, along `axis`."""
    return _remember(_softmax(x, axis=axis), x, "softmax", axis)


def log_softmax(x: Operand, axis: int = -1) -> Operand:
    """The logarithm of `softmax`, accurate even where that rounds to 0."""
    return _log_softmax(x, axis=axis)


def _remember(probabilities: Operand, logits: Operand, function: str, axis: int | None) -> Operand:
    if is_tensor(probabilities):
        if not probabilities.requires_grad:
            logits = logits.detach()
        seen = probabilities._seen[0] if probabilities._seen and logits.op is None else None
        probabilities._logits = (function, axis, logits, seen)
    return probabilities


def logits_of(probabilities: Operand) -> tuple[str, int | None, Operand] | None:
    """(function, axis, logits) if `probabilities` came straight from a softmax or a sigmoid.

    A cross-entropy works from the logits, because the probabilities may have rounded to 0 or 1.
    """
    if not is_tensor(probabilities) or probabilities._logits is None:
        return None
    function, axis, logits, seen = probabilities._logits
    return function, axis, logits if seen is None else as_seen(logits, seen)
