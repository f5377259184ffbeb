"""Run `fit`'s steps through the compiler, and whole epochs in machine code where that is safe."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from typing import Any

from tinygrad_ann.compiler import worth
from tinygrad_ann.compiler.backends import Backend, require_native
from tinygrad_ann.compiler.graph import Graph
from tinygrad_ann.compiler.step import Step
from tinygrad_ann.engine.access import take_over
from tinygrad_ann.engine.primitive import constant, value_of
from tinygrad_ann.engine.purity import is_pure, witness
from tinygrad_ann.engine.values import Array
from tinygrad_ann.nn import Buffer, Module
from tinygrad_ann.training.history import History
from tinygrad_ann.training.trainer import Trainer


def trainer_for(compile: bool | Backend | None, *job: Any, settled: bool) -> Trainer:
    """The trainer that `fit`'s `compile=` asks for."""
    if compile is None and find_spec("llvmlite"):
        return ChoosingTrainer(*job, backend="native", settled=settled)
    if compile:
        return CompiledTrainer(*job, backend=None if compile is True else compile, settled=settled)
    trainer = Trainer(*job)
    if compile is None:
        trainer.ran = "eager", "the `fast` extra is not installed"
    return trainer


@dataclass
class CompiledTrainer(Trainer):
    """A Trainer whose steps are compiled. It is `settled` if no callback looks at the model."""

    _: KW_ONLY
    backend: Backend | None = None
    settled: bool = False

    def __post_init__(self) -> None:
        self._step = self._new_step(self.batch_loss)
        self._repeaters: dict[int, Any] = {}  # by the size of the batch
        self._is_unchanged: Callable[[Any], bool] = lambda _: False
        self._latest: Any = None  # the program that took the latest step, if one did

    def _new_step(self, loss_fn: Callable[..., Any]) -> Step:
        return Step(loss_fn, self.optimizer, self.backend)

    def _compiles(self, rows: int) -> bool:
        """Whether to hand a batch of this size to the compiler."""
        return True

    def _note_fallback(self, reason: str) -> None:
        self.ran = "eager", reason

    def step(self, rows: Array) -> float:
        """Update the weights from one batch, unless its loss is not finite. Return that loss."""
        self._latest = None
        if not self._compiles(len(rows)):
            return super().step(rows)
        x, y = self.batch(rows)
        tensor = self._step.advance((constant(x), y), {}, patient=False, only_if_finite=True)
        loss: float = tensor.item()
        if not math.isfinite(loss):
            self.failed_loss = tensor
        if self._step.fallback:
            self._note_fallback(self._step.fallback)
        else:
            self._latest = self._step.program
            self.ran = self._latest.backend if self.ran[0] == "native" else self.ran[0], self.ran[1]
        return loss

    def run_epoch(self, order: Array, after_batches: Callable[[int], None]) -> list[float]:
        """Train on the rows in `order`. Return each batch's loss, up to the first non-finite."""
        self.ran = "native", "compile= asked for it"
        return self._run_compiled(order, after_batches)

    def _run_compiled(self, order: Array, after_batches: Callable[[int], None]) -> list[float]:
        if not self.settled:
            self._forget_what_has_changed(order)
        sizes, losses = self.batch_sizes, list[float]()
        self._latest = None
        while len(losses) < len(sizes) and (repeat := self._repeater(order[: sizes[len(losses)]])):
            coming = sizes[len(losses) :][: repeat.most_steps]
            batches = order[: coming[0] * (coming == coming[0]).sum()].reshape(-1, coming[0])
            done = repeat(batches, *self._steering).tolist()
            losses += done
            order, self._latest = order[coming[0] * len(done) :], repeat.program
            after_batches(len(done))
            if len(done) < len(batches):  # single steps take over, and report what is wrong
                break
        losses += self.run_batches(order, sizes[len(losses) :], after_batches)
        if self._latest is not None and not self.settled:
            self._latest.show_gradients()
        return losses

    def _forget_what_has_changed(self, order: Array) -> None:
        """A callback may have done anything to the model, the optimiser or the schedule."""
        code = self.model, self.loss
        if self._repeaters and not (self._is_unchanged(code) and is_pure(*self._steering)):
            self._repeaters.clear()
        self._repeaters = {
            n: r for n, r in self._repeaters.items() if r and r.is_current(order[:n])
        }

    @property
    def _steering(self) -> list[Any]:
        return [self.schedule] if self.schedule and self.schedule.per_batch else []

    def _repeater(self, example: Array) -> Any:
        """What takes steps on batches like this one with no Python, if that is safe."""
        if not self._compiles(len(example)):
            return None
        if len(example) not in self._repeaters:
            repeater = self._new_repeater(example)
            if repeater is None and self.ran[0] == "eager":  # which may be over by the next epoch
                return None
            self._repeaters[len(example)] = repeater
        return self._repeaters[len(example)]

    def _new_repeater(self, example: Array) -> Any:
        if not (self.inputs.packed and self.targets.packed) or self.transform:
            return None
        if not isinstance(self.model, Module) or not is_pure(
            self.model, self.loss, self.optimizer, *self._steering
        ):
            return None
        x, y = constant(self.inputs.values), constant(self.targets.values)
        step = self._new_step(lambda rows: self.batch_loss(x[rows], y[rows]))
        state = self.model.state_tensors().values()
        buffers = {b: value_of(b).copy() for b in state if isinstance(b, Buffer)}
        repeater = step.repeater(example)
        for buffer, value in buffers.items():  # looking at the model must not count as a step
            take_over(buffer, value)
        self._is_unchanged = witness((self.model, self.loss)) or (lambda _: False)
        if step.fallback:
            self._note_fallback(step.fallback)
        return repeater


@dataclass
class ChoosingTrainer(CompiledTrainer):
    """Compiles once that pays, and otherwise does exactly what a plain Trainer does.

    It goes by counted work and by the history, which a checkpoint keeps, so that a run repeats and
    resumes exactly. Whatever stands in the way makes the rest of the epoch eager.
    """

    @property
    def _steps_per_epoch(self) -> int:
        return len(self.batch_sizes) * self.optimizer.evaluations

    def _new_step(self, loss_fn: Callable[..., Any]) -> Step:
        self.most_operations = worth.most_operations(self._steps_per_epoch)
        return Step(loss_fn, self.optimizer, "native", judge=self)

    def train(self, history: History, after_batches: Callable[[int], None]) -> None:
        """Run the next epoch, and add it to `history`."""
        self._history = history
        super().train(history, after_batches)

    def run_epoch(self, order: Array, after_batches: Callable[[int], None]) -> list[float]:
        """Train on the rows in `order`. Return each batch's loss, up to the first non-finite."""
        history = self._history
        self._reach = max(self.optimizer.steps) + self._steps_per_epoch
        self._graphs: dict[int, Graph] = {}  # this epoch's, by the size of the batch
        if history.compile_from is None or self._reach < history.compile_from:
            self.ran = "eager", history.reason[-1]
        else:
            self.ran = "native", "the run is long enough to repay compiling"
        return self._run_compiled(order, after_batches)

    def _compiles(self, rows: int) -> bool:
        self._rows = rows
        if self.ran[0] == "eager":
            return False
        # A short last batch comes once an epoch. Its own program costs a third as much to compile.
        epochs = self._reach // self._steps_per_epoch
        return bool(rows == self.batch_sizes[0] or 3 * epochs >= (self._history.compile_from or 0))

    def _note_fallback(self, reason: str) -> None:
        self.ran = "eager", reason
        if self._history.compile_from is not None and self._history.compile_from <= self._reach:
            self._history.compile_from = 2 * self._reach  # so that trying again stays cheap

    def objection(self, graph: Graph | None) -> str | None:
        """Why a step with this graph should run eagerly, if it should."""
        if graph is not None and self._rows in self._graphs:
            is_same = self._graphs[self._rows] is graph
            return None if is_same else "its operations or shapes change from step to step"
        history, steps = self._history, graph and worth.steps_to_repay(graph, self._steps_per_epoch)
        if graph is None or not steps:
            history.compile_from = None
            return "its graph is large and its epochs short, so compiling might never pay"
        if self._rows == self.batch_sizes[0]:
            history.compile_from = steps
            if self._reach < steps:
                return f"compiling pays only in a run of {steps:,} steps or more"
        try:
            require_native()
        except ImportError as error:
            history.compile_from = None
            return str(error)
        self._graphs[self._rows] = graph
        return None
