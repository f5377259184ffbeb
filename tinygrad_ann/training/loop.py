"""Train a model in one call, with validation, early stopping and checkpoints if you want them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from tinygrad_ann.compiler.backends import Backend
from tinygrad_ann.data.batching import DEFAULT_BATCH_SIZE
from tinygrad_ann.engine.mode import using
from tinygrad_ann.nn import Module
from tinygrad_ann.nn.arguments import count
from tinygrad_ann.nn.columns import learn_columns
from tinygrad_ann.nn.modes import Model, training_mode
from tinygrad_ann.optim import Adam, Optimizer, Schedule
from tinygrad_ann.training.archive import FilePath
from tinygrad_ann.training.blas_threads import suitable_threads
from tinygrad_ann.training.compiled import trainer_for
from tinygrad_ann.training.evaluation import Loss, Validator
from tinygrad_ann.training.history import History, Progress, progress_bar
from tinygrad_ann.training.interrupts import held_interrupts
from tinygrad_ann.training.origin import forget_loading
from tinygrad_ann.training.resuming import Checkpoint
from tinygrad_ann.training.samples import Samples, labelled
from tinygrad_ann.training.trainer import Transform


def fit(
    model: Model,
    x: Any,
    y: Any,
    *,
    loss: Loss,
    optimizer: Optimizer | None = None,
    epochs: int = 10,
    batch_size: int | None = None,
    shuffle: bool = True,
    validation: tuple[Any, Any] | None = None,
    schedule: Schedule | None = None,
    transform: Transform | None = None,
    callback: Callable[[History], Any] | None = None,
    patience: int | None = None,
    min_delta: float = 0.0,
    checkpoint: FilePath | None = None,
    progress: bool = True,
    compile: bool | Backend | None = None,
) -> History:
    """Train `model` so that `loss(model(x), y)` falls, and return the `History` of the epochs.

    - `x`, `y`: arrays, lists, DataFrames, Tensors or sparse matrices, with one row per sample.
    - `optimizer`: Adam with its default settings, unless one is given.
    - `batch_size`: 32 unless given, or all the rows for LBFGS. A short last batch is kept.
    - `validation`: a pair `(x, y)`, measured in evaluation mode after each epoch.
    - `schedule`: stepped after each epoch, or after each batch if its `per_batch` is true.
    - `transform(x, y, rng)`: returns each training batch `(x, y)` augmented. It may change the
      arrays in place. Draw from `rng`, and the run can be repeated and resumed exactly.
    - `callback(history)`: called after each epoch. It returns True to stop.
    - `patience`: stop after this many epochs in which the validation loss has not beaten its
      best by more than `min_delta`. However the run ends, it leaves the best epoch's weights.
    - `checkpoint`: a file that is saved after each epoch. If it exists, the run resumes from it,
      and `epochs` counts the epochs that it has already had.
    - `progress`: show a bar, in a terminal or a notebook.
    - `compile`: run the steps as `tg.compile` would. It may also name the back end. By default,
      work that repays it is compiled if the `fast` extra is installed, and the history says so.

    Ctrl-C finishes the current step and then raises KeyboardInterrupt. A loss that is not finite
    raises FloatingPointError, with what `diagnose` finds.
    """
    _require_functions(model=model, loss=loss, transform=transform, callback=callback)
    inputs, targets = labelled(x, y)
    epochs = count("epochs", epochs)
    optimizer = _checked_optimizer(model, optimizer, schedule)
    if batch_size is None:
        batch_size = len(inputs) if optimizer.reevaluates else DEFAULT_BATCH_SIZE
    batch_size = min(count("batch_size", batch_size), len(inputs))
    _check_early_stopping(model, validation, patience, min_delta)
    learn_columns(model, x=inputs, y=targets)
    if shuffle:
        inputs.ready_for_shuffling()
    job = (model, loss, optimizer, inputs, targets, batch_size, shuffle, schedule, transform)
    trainer = trainer_for(compile, *job, settled=callback is None)
    validator = None
    if validation is not None:
        validator = Validator(model, loss, _held_out(validation, inputs, targets), batch_size)

    def wants_to_stop(history: History) -> bool:
        answer = callback(history) if callback else None
        if isinstance(model, Module) and not model.training:  # the callback called .eval()
            model.train()
        return answer is True or answer is np.True_

    with ExitStack() as stack:
        check_interrupt = stack.enter_context(held_interrupts())
        stack.enter_context(suitable_threads(model, batch_size))
        stack.enter_context(training_mode(model))
        stack.enter_context(using(recording=True))
        stack.callback(optimizer.zero_grad)

        run, file = Progress(), None
        if checkpoint is not None:
            held_out = validator and [
                validator.inputs.fingerprint(),
                validator.targets.fingerprint(),
            ]
            file = Checkpoint(
                checkpoint,
                trainer,
                validation=held_out,
                patience=patience,
                min_delta=float(min_delta),
            )
            run = file.resume(epochs, wants_to_stop if callback else None)
            # It is asked again, because its reason may have passed, as a time limit does.
            run.stop_requested = run.stop_requested and wants_to_stop(run.history)
        history, steps = run.history, len(trainer.batch_sizes)
        if schedule is not None and schedule.per_batch:  # one that is too short says so now
            schedule.rate(schedule.steps + (epochs - len(history.loss)) * steps)
        bar = stack.enter_context(progress_bar(progress, len(history.loss) * steps, epochs * steps))

        def after_batches(batches: int) -> None:
            if bar is not None:
                bar.update(batches)
            check_interrupt()

        while not run.is_over(epochs, patience):
            check_interrupt()
            trainer.train(history, after_batches)
            if validator is not None:
                improved = run.note_validation(*validator(history), min_delta)
                if improved and patience is not None and isinstance(model, Module):
                    run.best_weights = model.state_dict()
            if bar is not None:
                summary = f"epoch {len(history.loss)}/{epochs}, {history.latest()}"
                bar.set_postfix_str(summary, refresh=False)
            run.stop_requested = wants_to_stop(run.history)
            if file is not None:
                trainer.refuse_broken_weights(len(history.loss))
                file.write(run)

        if run.best_weights is not None and isinstance(model, Module):
            model.load_state_dict(run.best_weights)
            forget_loading(model)
        trainer.refuse_broken_weights(len(history.loss))
    return history


def _require_functions(**arguments: object) -> None:
    for name, value in arguments.items():
        if not callable(value) and (value is not None or name in ("model", "loss")):
            example = ", such as nn.mse_loss" if name == "loss" else ""
            raise TypeError(f"{name} must be a function{example}, not a {type(value).__name__}.")
        if isinstance(value, type):
            raise TypeError(f"{name} is a class: pass an instance, {value.__name__}(...).")


def _held_out(validation: Any, inputs: Samples, targets: Samples) -> tuple[Samples, Samples]:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError("validation must be a pair: validation=(x_held_out, y_held_out).")
    x, y = labelled(validation[0], validation[1], "validation ")
    x.require_columns_of(inputs)
    y.require_columns_of(targets)
    return x, y


def _checked_optimizer(
    model: Model, optimizer: Optimizer | None, schedule: Schedule | None
) -> Optimizer:
    if schedule is not None and not isinstance(schedule, Schedule):
        raise TypeError("schedule must be one of optim's, such as optim.StepLR(optimizer, 10).")
    if optimizer is None and schedule is not None:
        optimizer = schedule.optimizer
    elif optimizer is None and isinstance(model, Module):
        optimizer = Adam(model.parameters())
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer must be an object like optim.Adam(model.parameters()), not {optimizer!r}."
        )
    if isinstance(model, Module):
        own = set(model.parameters())
        if own and own.isdisjoint(optimizer.params):
            raise ValueError(
                "The optimiser holds none of this model's parameters, so nothing would be learnt. "
                "After building a new model, build a new optimiser from model.parameters()."
            )
    if schedule is not None and schedule.optimizer is not optimizer:
        raise ValueError("The schedule belongs to another optimiser: build it from this one.")
    return optimizer


def _check_early_stopping(
    model: Model, validation: object, patience: int | None, min_delta: float
) -> None:
    if not min_delta >= 0:
        raise ValueError(f"min_delta must be 0 or more, not {min_delta!r}.")
    if patience is None:
        return
    count("patience", patience)
    if validation is None:
        raise ValueError("patience= watches the validation loss: pass validation=(x, y) too.")
    if not isinstance(model, Module):
        raise TypeError("patience= restores the weights of an nn.Module: wrap the model in one.")
