"""The optimisers that follow the gradient. Each is one formula, applied to every weight.

The formulas work in place where they can, because a step costs as much as its passes over memory.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Value
from tinygrad_ann.optim.optimizer import Optimizer
from tinygrad_ann.optim.settings import BaseSetting, Setting, Switch, number


def _plus_multiple(x: Value, factor: Any, y: Value) -> Value:
    """x + factor·y, in one new array instead of two."""
    total = y * factor
    total += x
    return total


@pure
class SGD(Optimizer):
    """Gradient descent: v ← momentum·v + g, then w ← w − lr·v.

    With `nesterov` the step looks ahead, to g + momentum·v. `weight_decay` adds weight_decay·w to
    the gradient.
    """

    state_names = ("velocity",)
    pointwise = True
    momentum = Setting(below=1)
    weight_decay = Setting()
    nesterov = Switch()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, lr, max_grad_norm)
        self.momentum, self.weight_decay, self.nesterov = momentum, weight_decay, nesterov
        if nesterov and not momentum:
            raise ValueError("nesterov=True does nothing without momentum: pass momentum=0.9.")

    def constants(self, step: Any, lr: Any) -> tuple[Any, ...]:
        """The rate, the momentum, how far to look ahead, and the decay."""
        return -lr, self.momentum, self.momentum * self.nesterov, self.weight_decay

    def update(self, w: Value, g: Value, *state_and_constants: Any) -> tuple[Value, ...]:
        """One step of gradient descent."""
        velocity, rate, momentum, look_ahead, decay = state_and_constants
        if self.weight_decay:
            g = _plus_multiple(g, decay, w)
        if self.momentum:
            velocity *= momentum
            velocity += g
            g = _plus_multiple(g, look_ahead, velocity) if self.nesterov else velocity
        return _plus_multiple(w, rate, g), velocity


class _Betas(BaseSetting[tuple[float, float]]):
    """Adam's two decay rates. Changing one rescales its sum, so that the mean stays."""

    def checked(self, value: Any) -> tuple[float, float]:
        if np.shape(value) != (2,):
            raise ValueError(f"betas must be two numbers, such as (0.9, 0.999), not {value!r}.")
        return number("betas[0]", value[0], below=1), number("betas[1]", value[1], below=1)

    def saved(self, value: tuple[float, float]) -> Any:
        return np.array(value)

    def __set__(self, adam: Any, value: tuple[float, float]) -> None:
        betas = self.checked(value)
        for which, (old, new) in enumerate(zip(vars(adam).get("betas", betas), betas)):
            if new != old:
                for sums in adam.state:
                    np.multiply(sums[which], (1 - old) / (1 - new), out=sums[which])
        vars(adam)["betas"] = betas


@pure
class Adam(Optimizer):
    """Steps by the gradient's running mean m over its root mean square: w ← w − lr·m / (√v + eps).

    `betas` are the decay rates of m and v, and both means are corrected for having started at
    zero. `weight_decay` adds weight_decay·w to the gradient; `AdamW` is usually the better choice.
    """

    # These are m / (1 − β₁) and v / (1 − β₂). Plain sums save a pass each over weighted means.
    state_names = ("gradient_sum", "square_sum")
    pointwise = True
    betas = _Betas()
    eps = Setting(positive=True)
    weight_decay = Setting()
    _decoupled = False

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, lr, max_grad_norm)
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay

    def constants(self, step: Any, lr: Any) -> tuple[Any, ...]:
        """Fold the divisions that turn the sums into means into the rate and `eps`."""
        beta1, beta2 = self.betas
        count = (1 - beta1**step) / (1 - beta1)  # 1 + β + β² + …, the total weight in a sum
        root_count = ((1 - beta2**step) / (1 - beta2)) ** 0.5
        decay = -lr * self.weight_decay if self._decoupled else self.weight_decay
        return -lr * root_count / count, beta1, beta2, self.eps * root_count, decay

    def update(self, w: Value, g: Value, *state_and_constants: Any) -> tuple[Value, ...]:
        """One step of Adam."""
        gradient_sum, square_sum, rate, beta1, beta2, eps, decay = state_and_constants
        if self.weight_decay and self._decoupled:
            w = w * (1 + decay)
        elif self.weight_decay:
            g = _plus_multiple(g, decay, w)
        gradient_sum *= beta1
        gradient_sum += g
        square_sum *= beta2
        square_sum += g * g
        size = np.sqrt(square_sum)
        size += eps
        new = gradient_sum / size
        new *= rate
        new += w
        return new, gradient_sum, square_sum


@pure
class AdamW(Adam):
    """`Adam` whose weight decay bypasses the running means: each step takes lr·decay·w off."""

    _decoupled = True

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, max_grad_norm=max_grad_norm)


@pure
class RMSprop(Optimizer):
    """Divides the gradient by its recent size: v ← α·v + (1 − α)·g², w ← w − lr·g / (√v + eps).

    `momentum` then acts on the divided gradient, as in `SGD`.
    """

    state_names = ("mean_square", "velocity")
    pointwise = True
    alpha = Setting(below=1)
    eps = Setting(positive=True)
    weight_decay = Setting()
    momentum = Setting(below=1)

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, lr, max_grad_norm)
        self.alpha, self.eps, self.weight_decay, self.momentum = alpha, eps, weight_decay, momentum

    def constants(self, step: Any, lr: Any) -> tuple[Any, ...]:
        """The rate and the hyperparameters."""
        return -lr, self.alpha, 1 - self.alpha, self.eps, self.weight_decay, self.momentum

    def update(self, w: Value, g: Value, *state_and_constants: Any) -> tuple[Value, ...]:
        """One step of RMSprop."""
        mean_square, velocity, rate, kept, taken, eps, decay, momentum = state_and_constants
        if self.weight_decay:
            g = _plus_multiple(g, decay, w)
        square = g * g
        square *= taken
        mean_square *= kept
        mean_square += square
        size = np.sqrt(mean_square)
        size += eps
        direction = g / size
        if self.momentum:
            velocity *= momentum
            velocity += direction
            direction = velocity
        return _plus_multiple(w, rate, direction), mean_square, velocity
