"""The optimisers that need only the gradient. Each is one formula, applied to every weight."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Value
from tinygrad_ann.optim.optimizer import Optimizer


class SGD(Optimizer):
    """Gradient descent."""

    def __init__(self, params: Iterable[Tensor], lr: float = 1e-3, momentum: float = 0.0) -> None:
        self.momentum = momentum
        self.state_names = ("velocity",)
        super().__init__(params, lr)

    def constants(self, step: Any, lr: Any) -> tuple[Any, ...]:
        return lr, self.momentum

    def update(self, w: Value, g: Value, *rest: Any) -> tuple[Value, ...]:
        velocity, lr, momentum = rest
        velocity *= momentum
        velocity += g
        return w - lr * velocity, velocity


class Adam(Optimizer):
    """Adam."""

    state_names = ("mean", "squares")

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self.betas, self.eps = betas, eps
        super().__init__(params, lr)

    def constants(self, step: Any, lr: Any) -> tuple[Any, ...]:
        beta1, beta2 = self.betas
        scale = ((1 - beta2**step) / (1 - beta2)) ** 0.5
        return beta1, beta2, self.eps * scale, -lr * scale / (1 - beta1**step)

    def update(self, w: Value, g: Value, *rest: Any) -> tuple[Value, ...]:
        mean, squares, beta1, beta2, eps, rate = rest
        mean -= g
        mean *= beta1
        mean += g
        squares *= beta2
        squares += g * g
        size = np.sqrt(squares)
        size += eps
        new = mean / size
        new *= rate
        new += w
        return new, mean, squares
