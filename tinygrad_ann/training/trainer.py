"""Take a model through one epoch: the loop that you would write yourself."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann.analysis.diagnosis import diagnose
from tinygrad_ann.engine.primitive import constant, value_of
from tinygrad_ann.engine.purity import is_pure
from tinygrad_ann.engine.random import generator
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, as_array
from tinygrad_ann.nn import Module
from tinygrad_ann.nn.arguments import as_operand
from tinygrad_ann.nn.losses.meaning import LossCall, watched
from tinygrad_ann.nn.modes import Model, modules_of
from tinygrad_ann.nn.normalization import BatchNorm
from tinygrad_ann.optim import Optimizer, Schedule
from tinygrad_ann.training.averaging import Averaging
from tinygrad_ann.training.evaluation import Loss
from tinygrad_ann.training.history import History
from tinygrad_ann.training.samples import Samples

Transform: TypeAlias = Callable[[Array, Array, "np.random.Generator"], tuple[Any, Any]]


def _may_broadcast(output: Any, y: Any, loss: Tensor, calls: list[LossCall]) -> bool:
    """Whether the loss is worth a look, which costs a compiled run one eager step."""
    if any(call.result is loss for call in calls):
        return False
    shape = getattr(output, "shape", (1,))
    return (1,) in (shape[-1:], y.shape[-1:]) or not (calls or shape == y.shape)


def _refuse_broadcast(loss: Tensor) -> None:
    """Stop a loss that pairs each prediction with every target: it would learn only their mean."""
    from tinygrad_ann.analysis.diagnosis.evidence import Evidence
    from tinygrad_ann.analysis.diagnosis.wiring import accidental_broadcast

    for finding in accidental_broadcast(Evidence(loss, None)):
        raise ValueError(
            f"In the loss, {finding.problem} {finding.fix} If you do want every pair, give the "
            "second the shape (1, n)."
        )


@dataclass
class Trainer:
    """Everything that an epoch needs."""

    model: Model
    loss: Loss
    optimizer: Optimizer
    inputs: Samples
    targets: Samples
    batch_size: int
    shuffle: bool
    schedule: Schedule | None
    transform: Transform | None
    failed_loss: Tensor | None = None  # a loss that was not finite, kept for its graph
    inspecting: bool = False  # whether the next step looks for a mistake in the loss's graph
    watching: bool = True  # whether it notes how the loss is averaged
    ran: tuple[str, str] = ("eager", "compile=False")  # what ran the latest epoch, and why
    first_batch: tuple[Array, Array] | None = None  # as the transform left it, for checkpoints
    averaging: Averaging = Averaging()  # noqa: RUF009 (how the latest batch's loss was reduced)
    divisor: float | None = None  # and what its mean was divided by, if that is known

    @cached_property
    def batch_sizes(self) -> Array:
        """How many rows each batch of an epoch has. The last may be short."""
        rows = len(self.inputs)
        starts = list(range(0, rows, self.batch_size))
        lone_row = rows > 1 and rows % self.batch_size == 1
        if lone_row and any(isinstance(each, BatchNorm) for each in modules_of(self.model)):
            starts.pop()  # one row has no variance, so it joins the batch before it
        return np.diff([*starts, rows])

    @cached_property
    def _tensors(self) -> list[Tensor]:
        state = self.model.state_tensors().values() if isinstance(self.model, Module) else ()
        return [tensor for tensor in {*state, *self.optimizer.params} if tensor.ndim > 1]

    def train(self, history: History, after_batches: Callable[[int], None]) -> None:
        """Run the next epoch, and add it to `history`."""
        epochs_done = len(history.loss)
        history.lr.append(float(self.optimizer.lr))
        # Rounding depends on how weights lie in memory, and a resumed run's lie row by row.
        for tensor in self._tensors:
            if not value_of(tensor).flags.c_contiguous:
                tensor.data = tensor.numpy()
        self.inspecting = epochs_done == 0 and not is_pure(self.loss)
        self.watching = True
        self._divisors: dict[int, float | None] = {}  # by the first row of their batch
        order = self.draw_order()
        # An overflow that matters ends in a loss that is not finite, which gets a fuller report.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            losses = self.run_epoch(order, after_batches)
        if not math.isfinite(losses[-1]):
            raise self._divergence(epochs_done, losses)
        if self.schedule is not None and not self.schedule.per_batch:
            self.schedule.step()
        history.loss.append(self.averaging.whole(losses, self._divisors_for(order)))
        history.backend.append(self.ran[0])
        history.reason.append(self.ran[1])

    def draw_order(self) -> Array:
        """The numbers of the rows, in the order in which the next epoch takes them."""
        rows = len(self.inputs)
        return generator().permutation(rows) if self.shuffle else np.arange(rows)

    def _divisors_for(self, order: Array) -> Array:
        """What each batch's mean was divided by. Compiled code does not say."""
        if (divisor := self.averaging.divisor) is None:
            return self.batch_sizes
        batches = np.split(order, self.batch_sizes.cumsum()[:-1])
        noted = [self._divisors.get(rows[0]) for rows in batches]
        pairs = zip(noted, batches)
        return np.array([divisor(self.targets.take(rows)) if n is None else n for n, rows in pairs])

    def run_epoch(self, order: Array, after_batches: Callable[[int], None]) -> list[float]:
        """Train on the rows in `order`. Return each batch's loss, up to the first non-finite."""
        return self.run_batches(order, self.batch_sizes, after_batches)

    def run_batches(
        self, order: Array, sizes: Array, after_batches: Callable[[int], None]
    ) -> list[float]:
        """Take one step after another, on batches of these `sizes`."""
        losses, start = [], 0
        for size in sizes.tolist():
            self.divisor = None
            losses.append(self.step(order[start : start + size]))
            if self.divisor is not None:
                self._divisors[order[start]] = self.divisor
            start += size
            if not math.isfinite(losses[-1]):
                break
            if self.schedule is not None and self.schedule.per_batch:
                self.schedule.step()
            after_batches(1)
        return losses

    def batch(self, rows: Array) -> tuple[Array, Array]:
        """The inputs and targets in these rows, after any augmentation."""
        x, y = self.inputs.take(rows), self.targets.take(rows)
        if self.transform is None:
            return x, y
        pair = self.transform(x, y, generator())
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                f"transform(x, y, rng) must return the pair (x, y), not a {type(pair).__name__}."
            )
        batch = as_array(value_of(pair[0])), as_array(value_of(pair[1]))
        self.first_batch = self.first_batch or (batch[0].copy(), batch[1].copy())
        return batch

    def step(self, rows: Array) -> float:
        """Update the weights from one batch, unless its loss is not finite. Return that loss."""
        x, y = self.batch(rows)
        loss = self.optimizer.descend(lambda: self.batch_loss(constant(x), y), only_if_finite=True)
        value: float = loss.item()
        if not math.isfinite(value):
            self.failed_loss = loss
        return value

    def batch_loss(self, x: Tensor, y: Any) -> Tensor:
        """The loss on one batch, with its graph."""
        output = self.model(x)
        # A plain mean stays one, so only the first batch of an epoch need be watched.
        watching = self.watching or self.inspecting
        loss, calls = watched(self.loss, output, y) if watching else (self.loss(output, y), [])
        if not isinstance(loss, Tensor):
            raise TypeError(
                f"The loss must return a Tensor, not a {type(loss).__name__}: compute it from the "
                "prediction with Tensor operations, without .item() or .numpy()."
            )
        if loss.size != 1:
            raise ValueError(
                f"The loss must return one number, not shape {loss.shape}: end it with .mean()."
            )
        if watching:
            self._note(output, y, loss, calls)
        return loss

    def _note(self, output: Any, y: Any, loss: Tensor, calls: list[LossCall]) -> None:
        self.averaging = Averaging.of(loss, calls)
        self.watching = self.averaging.divisor is not None
        # In compiled code that takes its own batches, y is a Tensor with no values yet.
        if self.averaging.divisor is not None and not isinstance(y, Tensor):
            self.divisor = self.averaging.divisor(value_of(as_operand(calls[0].target)))
        if self.inspecting and loss.requires_grad:
            self.inspecting = False
            if _may_broadcast(output, y, loss, calls):
                _refuse_broadcast(loss)

    def refuse_broken_weights(self, epochs_done: int) -> None:
        """A last step can ruin the weights with no later loss to show it."""
        if not all(np.isfinite(value_of(p)).all() for p in self.optimizer.params):
            raise FloatingPointError(
                f"The weights are not finite after step {epochs_done * len(self.batch_sizes)}, "
                f"the last of epoch {epochs_done}. Lower the learning rate "
                f"({self.optimizer.lr:g}), or look for an infinite slope, such as sqrt's at 0."
            )

    def _divergence(self, epochs_done: int, losses: list[float]) -> FloatingPointError:
        step = epochs_done * len(self.batch_sizes) + len(losses)
        where = f"step {step} (batch {len(losses)} of epoch {epochs_done + 1})"
        lines = [f"The loss is {losses[-1]} at {where}, so training has stopped."]
        if step > 1:
            lines.append(
                f"If it diverged, start again with a learning rate below {self.optimizer.lr:g}, "
                "or give the optimiser a max_grad_norm."
            )
        if self.failed_loss is not None:
            module = self.model if isinstance(self.model, Module) else None
            lines.append(str(diagnose(self.failed_loss, module)))
        return FloatingPointError("\n".join(lines))
