"""Take a model through one epoch: the loop that you would write yourself."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann.engine.primitive import constant, value_of
from tinygrad_ann.engine.random import generator
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, as_array
from tinygrad_ann.optim import Optimizer
from tinygrad_ann.training.conditions import Model
from tinygrad_ann.training.evaluation import Loss
from tinygrad_ann.training.samples import Samples

Transform: TypeAlias = Callable[[Array, Array, np.random.Generator], tuple[Any, Any]]


@dataclass
class Trainer:
    """Everything that an epoch needs."""

    model: Model
    loss: Loss
    optimizer: Optimizer
    inputs: Samples
    targets: Samples
    batch_size: int
    schedule: Any
    transform: Transform | None
    failed_loss: Tensor | None = None  # a loss that was not finite, kept for its graph

    # An overflow that matters ends in a loss that is not finite, which gets a fuller report.
    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def run_epoch(self, order: Array, after_batch: Callable[[], None]) -> list[float]:
        """Train on the rows in this order. Return each batch's loss, up to one that is not finite."""
        losses = []
        for start in range(0, len(order), self.batch_size):
            losses.append(self.step(*self.batch(order[start : start + self.batch_size])))
            if not math.isfinite(losses[-1]):
                break
            if self.schedule is not None and self.schedule.per_batch:
                self.schedule.step()
            after_batch()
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
        return as_array(value_of(pair[0])), as_array(value_of(pair[1]))

    def batch_loss(self, x: Tensor, y: Any) -> Tensor:
        """The loss on one batch, with its graph."""
        loss = self.loss(self.model(x), y)
        if not isinstance(loss, Tensor):
            raise TypeError(
                f"The loss must return a Tensor, not a {type(loss).__name__}: compute it from the "
                "prediction with Tensor operations, without .item() or .numpy()."
            )
        return loss

    def step(self, x: Array, y: Array) -> float:
        """Update the weights from one batch, unless its loss is not finite, and return that loss."""
        self.optimizer.zero_grad()
        loss = self.batch_loss(constant(x), y)
        loss.backward()
        value: float = loss.item()
        if math.isfinite(value):
            self.optimizer.step()
        else:
            self.failed_loss = loss
        return value
