"""Train a model in one call, with validation, early stopping and checkpoints if you want them."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from os import PathLike
from typing import Any

import numpy as np

from tinygrad_ann import optim
from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.random import generator
from tinygrad_ann.nn import Module
from tinygrad_ann.training.conditions import Model, held_interrupts, in_mode, suitable_threads
from tinygrad_ann.training.evaluation import Loss, Validator
from tinygrad_ann.training.history import History, progress_bar
from tinygrad_ann.training.samples import labelled, positive_integer
from tinygrad_ann.training.trainer import Trainer, Transform


def fit(
    model: Model,
    x: Any,
    y: Any,
    *,
    loss: Loss,
    optimizer: optim.Optimizer | None = None,
    epochs: int = 10,
    batch_size: int = 32,
    shuffle: bool = True,
    validation: tuple[Any, Any] | None = None,
    schedule: Any = None,
    transform: Transform | None = None,
    callback: Callable[[History], Any] | None = None,
    progress: bool = True,
) -> History:
    """Train `model` so that `loss(model(x), y)` falls, and return the `History` of the epochs."""
    inputs, targets = labelled(x, y)
    epochs = positive_integer(epochs, "epochs")
    batch_size = min(positive_integer(batch_size, "batch_size"), len(inputs))
    if optimizer is None:
        assert isinstance(model, Module)
        optimizer = optim.Adam(model.parameters())
    trainer = Trainer(model, loss, optimizer, inputs, targets, batch_size, schedule, transform)
    validate = None if validation is None else Validator(model, loss, validation, batch_size)
    sizes = np.diff([*range(0, len(inputs), batch_size), len(inputs)])
    history = History()
    with ExitStack() as stack:
        check_interrupt = stack.enter_context(held_interrupts())
        stack.enter_context(suitable_threads(model, batch_size))
        stack.enter_context(in_mode(model, training=True))
        stack.enter_context(using(recording=True))
        bar = stack.enter_context(progress_bar(progress, 0, epochs * len(sizes)))

        def after_batch() -> None:
            if bar is not None:
                bar.update()
            check_interrupt()

        for epoch in range(epochs):
            order = generator().permutation(len(inputs)) if shuffle else np.arange(len(inputs))
            history.lr.append(optimizer.lr)
            losses = trainer.run_epoch(order, after_batch)
            if not math.isfinite(losses[-1]):
                raise FloatingPointError(f"step {epoch * len(sizes) + len(losses)}")
            history.loss.append(float(sizes @ losses) / len(inputs))
            if validate:
                val_loss, val_accuracy = validate()
                history.val_loss.append(val_loss)
                if val_accuracy is not None:
                    history.val_accuracy.append(val_accuracy)
            if schedule is not None and not schedule.per_batch:
                schedule.step()
            if callback and callback(history) is True:
                break
    return history
