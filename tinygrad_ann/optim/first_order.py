"""The optimisers that follow the gradient. Each is one formula, applied to every weight.

`constants` works out the numbers that are the same for every weight, and `update` does the rest.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Value
from tinygrad_ann.optim import in_place
from tinygrad_ann.optim.optimizer import Optimizer, Parameters
from tinygrad_ann.optim.settings import BaseSetting, Setting, Switch, number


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
        params: Parameters,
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
        """The rate, which is −lr, the momentum, how far to look ahead, and the decay."""
        return -lr, self.momentum, self.momentum * self.nesterov, self.weight_decay

    def update(self, w: Value, g: Value, *state_and_constants: Any) -> tuple[Value, ...]:
        """One step of gradient descent."""
        velocity, rate, momentum, look_ahead, decay = state_and_constants
        if self.weight_decay:
            g = g + decay * w
        if self.momentum:
            velocity *= momentum
            velocity += g
            g = g + look_ahead * velocity if self.nesterov else velocity
        return w + rate * g, velocity


class _Betas(BaseSetting[tuple[float, float]]):
    """Adam's two decay rates."""

    def checked(self, value: Any) -> tuple[float, float]:
        if np.shape(value) != (2,):
            raise ValueError(f"betas must be two numbers, such as (0.9, 0.999), not {value!r}.")
        return number("betas[0]", value[0], below=1), number("betas[1]", value[1], below=1)

    def saved(self, value: tuple[float, float]) -> Any:
        return np.array(value)


@pure
class Adam(Optimizer):
    """Steps by the gradient's running mean m over its root mean square: w ← w − lr·m / (√v + eps).

    `betas` are the decay rates of m and v, and both means are corrected for having started at
    zero. `weight_decay` adds weight_decay·w to the gradient; `AdamW` is usually the better choice.
    """

    state_names = ("m", "v")
    state_version = 2
    pointwise = True
    betas = _Betas()
    eps = Setting(positive=True)
    weight_decay = Setting()
    _decoupled = False

    def __init__(
        self,
        params: Parameters,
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
        """The hyperparameters, with both corrections folded into the rate and `eps`."""
        beta1, beta2 = self.betas
        m_share, v_share = 1 - beta1**step, 1 - beta2**step  # how much of each is not the first 0
        rate, eps = lr * v_share**0.5 / m_share, self.eps * v_share**0.5
        decay = lr * self.weight_decay if self._decoupled else self.weight_decay
        # In float32, 1 − β₂ would lose three digits if `update` worked it out from β₂.
        return rate, beta1, 1 - beta1, beta2, 1 - beta2, eps, decay

    def update(self, w: Value, g: Value, *state_and_constants: Any) -> tuple[Value, ...]:
        """One step of Adam."""
        m, v, rate, beta1, rest1, beta2, rest2, eps, decay = state_and_constants
        w, g = self.decayed(w, g, decay)
        m *= beta1
        m += rest1 * g  # m ← β₁·m + (1 − β₁)·g
        v *= beta2
        v += rest2 * g * g  # v ← β₂·v + (1 − β₂)·g²
        return w - rate * (m / (np.sqrt(v) + eps)), m, v

    quick_update = update, in_place.adam

    def decayed(self, w: Value, g: Value, decay: Any) -> tuple[Value, Value]:
        """The weight and its gradient, after any weight decay."""
        if not self.weight_decay:
            return w, g
        return (w * (1 - decay), g) if self._decoupled else (w, g + decay * w)

    def upgraded(self, state: Mapping[str, Array], version: int) -> Mapping[str, Array]:
        """Version 1 held the sums m / (1 − β₁) and v / (1 − β₂)."""
        state = dict(state)
        betas = _Betas().checked(state.get("betas"))
        for old, new, beta in zip(("gradient_sum", "square_sum"), self.state_names, betas):
            for key in [key for key in state if key.startswith(f"{old}.")]:
                state[key.replace(old, new)] = state.pop(key) * (1 - beta)
        return state


@pure
class AdamW(Adam):
    """`Adam` whose weight decay bypasses the running means: each step takes lr·decay·w off."""

    _decoupled = True

    def __init__(
        self,
        params: Parameters,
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
        params: Parameters,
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
        """The rate, which is −lr, and the hyperparameters."""
        return -lr, self.alpha, 1 - self.alpha, self.eps, self.weight_decay, self.momentum

    def update(self, w: Value, g: Value, *state_and_constants: Any) -> tuple[Value, ...]:
        """One step of RMSprop."""
        v, velocity, rate, alpha, rest, eps, decay, momentum = state_and_constants
        if self.weight_decay:
            g = g + decay * w
        v *= alpha
        v += rest * g * g
        direction = g / (np.sqrt(v) + eps)
        if self.momentum:
            velocity *= momentum
            velocity += direction
            direction = velocity
        return w + rate * direction, v, velocity
