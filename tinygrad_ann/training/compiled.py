"""Run `fit`'s steps through the compiler, and whole epochs in compiled code where that is safe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from tinygrad_ann.compiler.step import Backend, Step
from tinygrad_ann.engine.primitive import constant
from tinygrad_ann.engine.purity import is_pure
from tinygrad_ann.engine.values import Array
from tinygrad_ann.nn import Buffer, Module
from tinygrad_ann.optim import LBFGS
from tinygrad_ann.training.trainer import Trainer, batch_loss

# How much runs between two returns to Python, for Ctrl-C and the progress bar.
STRETCH = 2**31  # weights × rows
LONGEST_STRETCH = 256  # steps


def trainer_for(compile: bool | Backend | None, *job: Any, settled: bool) -> Trainer:
    """The trainer that `fit`'s `compile=` asks for."""
    if not compile or isinstance(job[2], LBFGS):
        return Trainer(*job)
    return CompiledTrainer(*job, backend=None if compile is True else compile, settled=settled)


@dataclass
class CompiledTrainer(Trainer):
    """A Trainer whose steps are compiled. It is `settled` if no callback can alter the model."""

    backend: Backend | None = None
    settled: bool = False

    def __post_init__(self) -> None:
        self._step = Step(partial(batch_loss, self.model, self.loss), self.optimizer, self.backend)
        self._step.stop_on_non_finite = True
        self._repeaters: dict[int, Callable[[Array], Array] | None] = {}

    def step(self, rows: Array) -> float:
        """Update the weights from one batch, unless its loss is not finite. Return that loss."""
        x, y = self.batch(rows)
        loss = self._step(constant(x), y)
        self.failed_loss = self._step.failed_loss
        return loss

    def run_epoch(self, order: Array, after_batches: Callable[[int], None]) -> list[float]:
        """Train on the rows in `order`. Return each batch's loss, up to the first non-finite."""
        if not self.settled:
            self._repeaters.clear()
        losses: list[float] = []
        per_batch = self.schedule is not None and self.schedule.per_batch
        for size, count in [] if per_batch else self._stretches:
            batches = order[: size * count].reshape(count, size)
            if size not in self._repeaters:
                self._repeaters[size] = self._repeater(batches[0])
            repeat = self._repeaters[size]
            done = repeat(batches).tolist() if repeat else []
            losses += done
            order = order[size * len(done) :]
            after_batches(len(done))
            if len(done) < count:  # single steps take over, and report what is wrong if anything is
                break
        return losses + self.run_batches(order, self.batch_sizes[len(losses) :], after_batches)

    @cached_property
    def _stretches(self) -> list[tuple[int, int]]:
        """The epoch as runs of batches: (rows in each, how many)."""
        weights = sum(p.size for p in self.optimizer.params)
        most = min(max(1, STRETCH // (weights * self.batch_size)), LONGEST_STRETCH)
        runs = [(size, len(list(run))) for size, run in groupby(self.batch_sizes.tolist())]
        return [(size, min(most, n - i)) for size, n in runs for i in range(0, n, most)]

    def _repeater(self, example: Array) -> Callable[[Array], Array] | None:
        if not (self.inputs.packed and self.targets.packed) or self.transform is not None:
            return None
        if not isinstance(self.model, Module) or not is_pure(self.model, self.loss):
            return None
        x, y = constant(self.inputs.values), constant(self.targets.values)
        step = Step(lambda rows: self._step.loss_fn(x[rows], y[rows]), self.optimizer, self.backend)
        buffers = {b: b.numpy() for b in self.model._state().values() if isinstance(b, Buffer)}
        repeat = step._repeater(example)
        for buffer, value in buffers.items():  # looking at the model must not count as a step
            buffer.data = value
        return repeat
