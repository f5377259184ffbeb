"""The activation functions as modules, to put in a Sequential, and by name, to give a Layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from tinygrad_ann import ops
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn.module import Module

Function: TypeAlias = Callable[[Operand], Operand]
Activation: TypeAlias = str | Function | None

NAMES = (
    *("relu", "tanh", "sigmoid", "rbf", "softplus", "leaky_relu", "elu", "gelu", "silu"),
    *("softmax", "log_softmax"),
)


def resolve(activation: Activation) -> Function | None:
    """The function that `activation` stands for, or None for no activation."""
    if isinstance(activation, type):
        raise TypeError(f"Pass an instance as the activation: {activation.__name__}().")
    if activation is None or callable(activation):
        return activation
    if activation in ("identity", "linear"):
        return None
    if activation not in NAMES:
        raise ValueError(
            f"Unknown activation {activation!r}. Use a function, None or one of {', '.join(NAMES)}."
        )
    function: Function = getattr(ops, activation)
    return function


def is_rectifier(activation: Function | None) -> bool:
    """Whether `activation` discards about half of its input, which weights must make up for."""
    functions = (ops.relu, ops.leaky_relu, ops.elu, ops.gelu, ops.silu, ops.softplus)
    return isinstance(activation, Rectifier) or activation in functions


@pure
class Rectifier(Module):
    """An activation that is about x for large x, and about 0 for negative x."""


@pure
class Identity(Module):
    """x itself: a stand-in for a layer that is left out."""

    def forward(self, x: Operand) -> Operand:
        return x


@pure
class ReLU(Rectifier):
    """max(x, 0)."""

    def forward(self, x: Operand) -> Operand:
        return ops.relu(x)


@pure
class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, x: Operand) -> Operand:
        return ops.tanh(x)


@pure
class Sigmoid(Module):
    """1 / (1 + e⁻ˣ)."""

    def forward(self, x: Operand) -> Operand:
        return ops.sigmoid(x)


@pure
class Softplus(Rectifier):
    """log(1 + eˣ)."""

    def forward(self, x: Operand) -> Operand:
        return ops.softplus(x)


@pure
class RBF(Module):
    """The radial basis function exp(−γx²)."""

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def forward(self, x: Operand) -> Operand:
        return ops.rbf(x, self.gamma)


@pure
class LeakyReLU(Rectifier):
    """x where it is positive, and `negative_slope`·x elsewhere."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Operand) -> Operand:
        return ops.leaky_relu(x, self.negative_slope)


@pure
class ELU(Rectifier):
    """x where it is positive, and α(eˣ − 1) elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Operand) -> Operand:
        return ops.elu(x, self.alpha)


@pure
class GELU(Rectifier):
    """x·Φ(x), where Φ is the standard normal distribution function, or its "tanh" approximation."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Operand) -> Operand:
        return ops.gelu(x, self.approximate)


@pure
class SiLU(Rectifier):
    """x·sigmoid(x)."""

    def forward(self, x: Operand) -> Operand:
        return ops.silu(x)


@pure
class Softmax(Module):
    """Probabilities in proportion to eˣ, along axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Operand) -> Operand:
        return ops.softmax(x, self.dim)


@pure
class LogSoftmax(Module):
    """The logarithm of the softmax along axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Operand) -> Operand:
        return ops.log_softmax(x, self.dim)
