"""Change the learning rate as training goes on.

A schedule is a function from its step count to a rate. Each call of `.step()` counts one more
step, and sets the optimiser's `.lr`, or that of each of its groups.
"""

from __future__ import annotations

import itertools
import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Literal, Self

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.nn.arguments import count
from tinygrad_ann.optim.optimizer import Optimizer
from tinygrad_ann.optim.settings import number
from tinygrad_ann.optim.versioned import StateDict, Versioned

_clock = itertools.count()


@pure
class Schedule(Versioned):
    """Sets an optimiser's learning rate. A subclass writes `rate`, and calls `__init__` last.

    `fit` steps it after each epoch, or after each batch if `per_batch` is true.
    """

    per_batch = False
    base_lr: float
    group = 0  # the number of the parameter group whose `base_lr` this has

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"A schedule needs an optimiser, not a {type(optimizer).__name__}.")
        self.optimizer, self.born = optimizer, next(_clock)
        self.base_lr, *self._other_base_lrs = [group["lr"] for group in optimizer.param_groups]
        self._go_to(0)

    def rate(self, step: int) -> float:
        """The learning rate after `step` calls of `.step()`."""
        raise NotImplementedError(f"{type(self).__name__} needs a rate method.")

    def step(self) -> None:
        """Move on to the next rate. Call it after the optimiser's step."""
        self._go_to(self.steps + 1)

    def for_each_group(self) -> list[Self]:
        """This schedule as it applies to each parameter group: with that group's `base_lr`."""
        twins = [self]
        for group, base_lr in enumerate(self._other_base_lrs, 1):
            twins.append(copy(self))
            twins[-1].group, twins[-1].base_lr = group, base_lr
        return twins

    def _go_to(self, step: int) -> None:
        for group, twin in zip(self.optimizer.param_groups, self.for_each_group()):
            group["lr"] = twin.rate(step)
        self.steps = step

    def get_last_lr(self) -> list[float]:
        """The current rate of each parameter group."""
        return [twin.rate(self.steps) for twin in self.for_each_group()]

    def state_dict(self) -> StateDict:
        """How far the schedule has come, and the rates that it started from."""
        others = {f"group{i}.base_lr": lr for i, lr in enumerate(self._other_base_lrs, 1)}
        return super().state_dict() | {"steps": self.steps, "base_lr": self.base_lr} | others

    def _base_lrs_in(self, state: Mapping[str, Any]) -> list[float]:
        return [number(key, state[key]) for key in self.state_dict() if key.endswith("base_lr")]

    def check_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raise the error that `load_state_dict` would, if any, and change nothing."""
        arrays = self._read(state)
        self._base_lrs_in(arrays)
        self.rate(count("steps", arrays["steps"], least=0))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`. If anything does not fit, nothing changes."""
        self.check_state_dict(state)
        self.base_lr, *self._other_base_lrs = self._base_lrs_in(state)
        self._go_to(int(state["steps"]))


def _one_for_each_group(name: str, given: Any, optimizer: Optimizer) -> list[Any]:
    groups = len(getattr(optimizer, "param_groups", [None]))
    values = list(given) if isinstance(given, list | tuple) else [given] * groups
    if len(values) != groups:
        raise ValueError(f"{name} needs one item for each of {groups} groups, not {len(values)}.")
    return values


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
class LambdaLR(Schedule):
    """Multiplies the starting rate by `lr_lambda(step)`, or by one such function for each group.

    `fit` steps it after each epoch, or after each batch if `per_batch` is true.
    """

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, *, per_batch: bool = False) -> None:
        self.lr_lambdas = _one_for_each_group("lr_lambda", lr_lambda, optimizer)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"lr_lambda must be a function of the step, not {lr_lambda!r}.")
        self.per_batch = per_batch
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        """base_lr · lr_lambda(step)."""
        return self.base_lr * float(self.lr_lambdas[self.group](step))


@pure
class LinearLR(Schedule):
    """A warm-up: the rate goes from `start_factor` to `end_factor` times its own, and stays there.

    That takes `total_iters` steps: epochs in `fit`, or batches if `per_batch` is true.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        *,
        per_batch: bool = False,
    ) -> None:
        self.start_factor = number("start_factor", start_factor, positive=True)
        self.end_factor = number("end_factor", end_factor)
        self.total_iters, self.per_batch = count("total_iters", total_iters), per_batch
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        """base_lr times a factor on the line between the two."""
        progress = min(step / self.total_iters, 1)
        return self.base_lr * (self.start_factor * (1 - progress) + self.end_factor * progress)


@pure
class SequentialLR(Schedule):
    """Follows one of `schedulers` after another. Each next one starts at its step in `milestones`.

    `fit` steps it after each batch if `per_batch` is true, or if any of them asks for that.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[Schedule],
        milestones: Sequence[int],
        *,
        per_batch: bool = False,
    ) -> None:
        self.schedulers = list(schedulers)
        self.milestones = [count("Each milestone", step) for step in milestones]
        if len(milestones) != len(schedulers) - 1 or self.milestones != sorted(self.milestones):
            raise ValueError("SequentialLR needs rising milestones, one fewer than schedulers.")
        if any(each.optimizer is not optimizer for each in schedulers):
            raise ValueError("Build each of the schedulers from this optimiser.")
        if any(getattr(each, "cycle_momentum", False) for each in schedulers):
            raise ValueError("SequentialLR sets only the rate: pass cycle_momentum=False.")
        self.per_batch = per_batch or any(each.per_batch for each in schedulers)
        # Each of the others took the rate that the one built before it had set for its start.
        first = min(schedulers, key=lambda each: each.born)
        for group, twin in zip(optimizer.param_groups, first.for_each_group()):
            group["lr"] = twin.base_lr
        super().__init__(optimizer)

    def rate(self, step: int) -> float:
        """That of the schedule whose turn it is, counted from its milestone."""
        turn = bisect_right(self.milestones, step)
        current = copy(self.schedulers[turn])
        current.group, current.base_lr = self.group, self.base_lr
        return current.rate(step - [0, *self.milestones][turn])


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
        max_lr: float | Sequence[float],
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
        self._peaks = [
            number("max_lr", x) for x in _one_for_each_group("max_lr", max_lr, optimizer)
        ]
        self.pct_start = number("pct_start", pct_start, below=1)
        self.anneal_strategy = anneal_strategy
        self.cycle_momentum = cycle_momentum
        self.base_momentum = number("base_momentum", base_momentum, below=1)
        self.max_momentum = number("max_momentum", max_momentum, below=1)
        self.div_factor = number("div_factor", div_factor, positive=True)
        self.final_div_factor = number("final_div_factor", final_div_factor, positive=True)
        super().__init__(optimizer)

    @property
    def max_lr(self) -> float:
        """The highest rate. Each parameter group may be given its own."""
        return self._peaks[self.group]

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
            for group in self.optimizer.param_groups:
                if "betas" in group:
                    group["betas"] = momentum, group["betas"][1]
                elif "momentum" in group:
                    group["momentum"] = momentum
                else:  # a plain attribute, in an optimiser of the user's
                    vars(self.optimizer)["momentum"] = momentum
