"""The nonlinear functions between layers, in forms that stay finite for any input."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand, Value, floating
from tinygrad_ann.ops import batching, faster_numpy
from tinygrad_ann.ops.arithmetic import clip, exp, minimum, multiply, where
from tinygrad_ann.ops.elementary import expm1
from tinygrad_ann.ops.gaussian import normal_cdf
from tinygrad_ann.ops.logits import remember
from tinygrad_ann.ops.pytorch_hints import explains_keywords
from tinygrad_ann.ops.reductions import Axis, add_up, aligned


@np.errstate(over="ignore")  # exp overflows to infinity, and 1/∞ is the right answer
def _logistic(x: Value) -> Value:
    return 1.0 / (1.0 + np.exp(x * -1.0))


@np.errstate(over="ignore")
def _bell(x: Value, gamma: Value) -> Value:
    return np.exp(-1.0 * gamma * x * x)


def _silu_rule(g: Operand, y: Operand, x: Operand) -> Operand:
    gate = _sigmoid(x)
    return g * (gate + y * (1 - gate))


tanh: Operation = primitive(
    "tanh",
    np.tanh,
    lambda g, y, x: g * (1.0 - y * y),
    role="activation",
    doc="The hyperbolic tangent.",
)
relu: Operation = primitive(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, y, x: g * (x > 0.0),
    kind="pointwise",
    quick=faster_numpy.positive_part,
    selects=True,
    role="activation",
    doc="max(x, 0). Its slope at 0 is taken as 0.",
)
softplus: Operation = primitive(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(floating(x)))),
    lambda g, y, x: g * _sigmoid(x),
    kind="pointwise",
    quick=faster_numpy.softplus,
    role="activation",
    doc="log(1 + eˣ), a smooth `relu`.",
)
silu: Operation = primitive(
    "silu",
    lambda x: x * _logistic(x),
    _silu_rule,
    kind="pointwise",
    role="activation",
    doc="x · sigmoid(x).",
)
logaddexp: Operation = primitive(
    "logaddexp",
    np.logaddexp,
    lambda g, y, a, b: g * _sigmoid(a - b),
    lambda g, y, a, b: g * _sigmoid(b - a),
    doc="log(eᵃ + eᵇ), without overflow.",
)
_sigmoid: Operation = primitive(
    "sigmoid", _logistic, lambda g, y, x: g * (y * (1.0 - y)), kind="pointwise", role="activation"
)
_rbf: Operation = primitive(
    "rbf",
    _bell,
    lambda g, y, x, gamma: g * (-2.0 * gamma * x * y),
    lambda g, y, x, gamma: -g * (y * x * x),
    kind="pointwise",
    role="activation",
)
_leaky_relu: Operation = primitive(
    "leaky_relu",
    lambda x, slope: np.where(x > 0, x, slope * x),
    lambda g, y, x, slope: where(x > 0, g, g * slope),
    lambda g, y, x, slope: g * minimum(x, 0),
    kind="pointwise",
    quick=faster_numpy.leaky_relu,
    role="activation",
)
_elu: Operation = primitive(
    "elu",
    lambda x, alpha: np.maximum(x, 0) + alpha * np.expm1(np.minimum(floating(x), 0)),
    lambda g, y, x, alpha: g * where(x > 0, 1, y + alpha),
    lambda g, y, x, alpha: g * expm1(minimum(x, 0.0)),
    kind="pointwise",
    quick=faster_numpy.elu,
    role="activation",
)


def sigmoid(x: Operand) -> Operand:
    """1 / (1 + e⁻ˣ)."""
    return remember(_sigmoid(x), x)


def rbf(x: Operand, gamma: Operand = 1.0) -> Operand:
    """The radial basis function exp(−γx²)."""
    return _rbf(x, gamma)


def leaky_relu(x: Operand, negative_slope: Operand = 0.01) -> Operand:
    """x above 0, else `negative_slope` · x. At 0 it has the slope of the left side."""
    return _leaky_relu(x, negative_slope)


def elu(x: Operand, alpha: Operand = 1.0) -> Operand:
    """x above 0, else α(eˣ − 1). At 0 it has the slope of the left side, α."""
    return _elu(x, alpha)


def gelu(x: Operand, approximate: str = "none") -> Operand:
    """x · Φ(x), where Φ is the normal distribution function, or its "tanh" approximation."""
    if approximate == "none":
        return multiply(x, normal_cdf(x))
    if approximate != "tanh":
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    z = clip(x, -30.0, 30.0)  # the gate is 0 or 1 long before, and z³ cannot overflow
    return multiply(x, _sigmoid(math.sqrt(8 / math.pi) * z * (1 + 0.044715 * z * z)))


# Along an axis. Subtracting the largest element first keeps exp from overflowing.


def _largest(x: Value, axis: Axis) -> Value:
    return np.maximum.reduce(x, axis, keepdims=True, initial=-math.inf)


def _softmax_forward(x: Value, axis: Axis) -> Value:
    powers = np.exp(x - _largest(floating(x), axis))
    return powers / add_up(powers, axis, keepdims=True)


def _log_softmax_forward(x: Value, axis: Axis) -> Value:
    shifted = x - _largest(floating(x), axis)
    return shifted - np.log(add_up(np.exp(shifted), axis, keepdims=True))


@np.errstate(divide="ignore", over="ignore")  # log 0 is −∞, the right answer if every x is −∞
def _logsumexp_forward(
    x: Value, axis: Axis, keepdims: bool, largest: Callable[..., Value] = _largest
) -> Value:
    x = floating(x)
    peak = largest(x, axis)
    shift = np.where(np.isfinite(peak), peak, 0)
    sums = add_up(np.exp(x - shift), axis, keepdims=keepdims)
    return np.log(sums) + shift.reshape(sums.shape)


def _logsumexp_rule(g: Operand, y: Operand, x: Operand, axis: Axis, keepdims: bool) -> Operand:
    return aligned(g, x, axis) * _softmax(_finite(x), axis=axis)


_softmax: Operation = primitive(
    "softmax",
    _softmax_forward,
    lambda g, y, x, axis: y * (g - (g * y).sum(axis, keepdims=True)),
    quick=faster_numpy.softmax,
    batches=batching.along_axes,
)
_log_softmax: Operation = primitive(
    "log_softmax",
    _log_softmax_forward,
    lambda g, y, x, axis: g - exp(y) * g.sum(axis, keepdims=True),
    quick=faster_numpy.log_softmax,
    batches=batching.along_axes,
)
_logsumexp: Operation = primitive(
    "logsumexp",
    _logsumexp_forward,
    _logsumexp_rule,
    quick=partial(_logsumexp_forward, largest=faster_numpy.largest),
    batches=batching.along_axes,
)
# The nearest finite number, so that a tie between infinities is a tie and not ∞ − ∞.
_finite: Operation = primitive(
    "finite",
    lambda x: np.minimum(np.maximum(x, np.finfo(x.dtype).min), np.finfo(x.dtype).max),
    lambda g, y, x: g,
    kind="pointwise",
)


@explains_keywords
def softmax(x: Operand, axis: Axis = -1) -> Operand:
    """Probabilities in proportion to eˣ, along `axis`. An element at −∞ gets exactly 0."""
    return remember(_softmax(x, axis=axis), x, axis=axis)


@explains_keywords
def log_softmax(x: Operand, axis: Axis = -1) -> Operand:
    """The logarithm of `softmax`, accurate even where that rounds to 0."""
    return _log_softmax(x, axis=axis)


@explains_keywords
def logsumexp(x: Operand, axis: Axis = None, *, keepdims: bool = False) -> Operand:
    """log Σ eˣ, without overflow. If every element is −∞, they share the gradient equally."""
    return _logsumexp(x, axis=axis, keepdims=keepdims)
