"""Change the learning rate as training goes on.

A schedule is a function from its step count to a rate. Each call of `.step()` counts one more
step, and sets the optimiser's `.lr`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.nn.arguments import count
from tinygrad_ann.optim.optimizer import Optimizer
from tinygrad_ann.optim.settings import number
from tinygrad_ann.optim.versioned import StateDict, Versioned


@pure
class Schedule(Versioned):
    """Sets an optimiser's learning rate. A subclass writes `rate`, and calls `__init__` last.

    `fit` steps it after each epoch, or after each batch if `per_batch` is true.
    """

    per_batch = False

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"A schedule needs an optimiser, not a {type(optimizer).__name__}.")
        self.optimizer = optimizer
        self.base_lr = optimizer.lr
        self._go_to(0)

    def rate(self, step: int) -> float:
        """The learning rate after `step` calls of `.step()`."""
        raise NotImplementedError(f"{type(self).__name__} needs a rate method.")

    def step(self) -> None:
        """Move on to the next rate. Call it after the optimiser's step."""
        self._go_to(self.steps + 1)

    def _go_to(self, step: int) -> None:
        self.optimizer.lr = self.rate(step)
        self.steps = step

    def get_last_lr(self) -> list[float]:
        """The current rate, in a list as PyTorch gives it."""
        return [self.rate(self.steps)]

    def state_dict(self) -> StateDict:
        """How far the schedule has come, and the rate that it started from."""
        return super().state_dict() | {"steps": self.steps, "base_lr": self.base_lr}

    def check_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raise the error that `load_state_dict` would, if any, and change nothing."""
        arrays = self._read(state)
        number("base_lr", arrays["base_lr"])
        self.rate(count("steps", arrays["steps"], least=0))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`. If anything does not fit, nothing changes."""
        self.check_state_dict(state)
        self.base_lr = float(state["base_lr"])
        self._go_to(int(state["steps"]))


def _half_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


@pure
class StepLR(Schedule):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = count("step_size", step_size)
        self.gamma = number("gamma", gamma)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        """base_lr · gamma^⌊step / step_size⌋."""
        return self.base_lr * self.gamma ** (step // self.step_size)


@pure
class CosineAnnealingLR(Schedule):
    """Lowers the rate to `eta_min` along half a cosine, over `T_max` steps. Then it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max = count("T_max", T_max)
        self.eta_min = number("eta_min", eta_min)
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        """eta_min + (base_lr − eta_min) · (1 + cos(π · step / T_max)) / 2."""
        return _half_cosine(self.base_lr, self.eta_min, step / self.T_max)


@pure
class OneCycleLR(Schedule):
    """Raises the rate to `max_lr` and then lowers it almost to 0, with one step for each batch.

    Give the number of batches as `total_steps`, or as `epochs` and `steps_per_epoch`. The rate
    starts at max_lr / div_factor, peaks after the share `pct_start` of the steps, and ends
    `final_div_factor` times below its start. With `cycle_momentum`, the momentum (Adam's first
    beta) goes the other way: from `max_momentum` down to `base_momentum` and back.
    """

    per_batch = True

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or epochs and steps_per_epoch.")
            per_epoch = count("steps_per_epoch", steps_per_epoch)
            total_steps = count("epochs", epochs) * per_epoch
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}.")
        if cycle_momentum and not (hasattr(optimizer, "betas") or hasattr(optimizer, "momentum")):
            raise ValueError(
                "OneCycleLR needs an optimiser with momentum or betas, or else "
                f"cycle_momentum=False, but got a {type(optimizer).__name__}."
            )
        self.total_steps = count("total_steps", total_steps)
        self.max_lr = number("max_lr", max_lr)
        self.pct_start = number("pct_start", pct_start, below=1)
        self.anneal_strategy = anneal_strategy
        self.cycle_momentum = cycle_momentum
        self.base_momentum = number("base_momentum", base_momentum, below=1)
        self.max_momentum = number("max_momentum", max_momentum, below=1)
        self.div_factor = number("div_factor", div_factor, positive=True)
        self.final_div_factor = number("final_div_factor", final_div_factor, positive=True)
        super().__init__(optimizer)

    def _cycle(self, step: int, first: float, middle: float, last: float) -> float:
        if step > self.total_steps:
            raise ValueError(
                f"OneCycleLR was made for {self.total_steps} steps, and cannot take step {step}. "
                "It steps after every batch, so total_steps must be epochs × batches per epoch."
            )
        peak = self.pct_start * self.total_steps - 1
        if step < peak:
            start, end, progress = first, middle, step / peak
        else:
            start, end, progress = (
                middle,
                last,
                min((step - peak) / (self.total_steps - 1 - peak), 1),
            )
        if self.anneal_strategy == "cos":
            return _half_cosine(start, end, progress)
        return start * (1 - progress) + end * progress

    def rate(self, step: int) -> float:
        """The rate for the batch with the number `step`, counted from 0."""
        first = self.max_lr / self.div_factor
        return self._cycle(step, first, self.max_lr, first / self.final_div_factor)

    def _go_to(self, step: int) -> None:
        super()._go_to(step)
        if self.cycle_momentum:
            momentum = self._cycle(step, self.max_momentum, self.base_momentum, self.max_momentum)
            optimizer: Any = self.optimizer
            if hasattr(optimizer, "betas"):
                optimizer.betas = momentum, optimizer.betas[1]
            else:
                optimizer.momentum = momentum
