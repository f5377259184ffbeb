"""What every optimiser shares. A subclass supplies only its formula."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value

# State that decays is set to zero before it turns subnormal, which slows some processors greatly.
FLUSH_EVERY = 16


def negligible(dtype: np.dtype[Any]) -> float:
    """The size below which an optimiser's state is rounded to zero."""
    return min(float(np.finfo(dtype).tiny) * 1e8, 1e-30)


class Optimizer:
    """Updates parameters from their gradients, by one pointwise formula."""

    state_names: tuple[str, ...] = ()

    def __init__(
        self, params: Iterable[Tensor], lr: float, max_grad_norm: float | None = None
    ) -> None:
        self.params = list(dict.fromkeys(params))
        self.lr = lr
        self.max_grad_norm = max_grad_norm
        self.steps = [0] * len(self.params)
        self.state: list[tuple[Array, ...]] = [
            tuple(np.zeros(p.shape, p.dtype) for _ in self.state_names) for p in self.params
        ]

    def constants(self, step: Any, lr: Any) -> tuple[Any, ...]:
        """The numbers that `update` needs at a parameter's `step`-th update, counted from 1."""
        return (lr,)

    def update(self, w: Value, g: Value, *state_and_constants: Any) -> tuple[Value, ...]:
        """Return the new weight and state. It may change the state in place, but not `w` or `g`."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        """Forget the parameters' gradients."""
        for parameter in self.params:
            parameter.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        for i, p in enumerate(self.params):
            if p._grad is None or not p._requires_grad:
                continue
            self.steps[i] += 1
            constants = self.constants(self.steps[i], self.lr)
            p._assign(self.update(p._value, p._grad, *self.state[i], *constants)[0])
            if self.steps[i] % FLUSH_EVERY == 0:
                for state in self.state[i]:
                    state *= np.abs(state) >= negligible(state.dtype)
