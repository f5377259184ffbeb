"""Use a trained model: its outputs for many samples, and how often they are right."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.primitive import constant, value_of
from tinygrad_ann.engine.values import Array, Operand
from tinygrad_ann.nn import Module
from tinygrad_ann.nn.arguments import as_operand, count
from tinygrad_ann.nn.columns import require_known_columns
from tinygrad_ann.nn.losses.meaning import CLASS_SCORES, LossCall, watched
from tinygrad_ann.nn.modes import Model, evaluation_mode
from tinygrad_ann.training.averaging import Averaging
from tinygrad_ann.training.blas_threads import suitable_threads
from tinygrad_ann.training.forward import Forward, Predictor
from tinygrad_ann.training.grading import Grader, NotClasses
from tinygrad_ann.training.history import History
from tinygrad_ann.training.interrupts import held_interrupts
from tinygrad_ann.training.samples import Samples, as_samples, labelled

Loss: TypeAlias = Callable[[Any, Any], Any]


def predict(model: Model, x: Any, batch_size: int = 256) -> Array:
    """The model's output for each row of `x`, as an array.

    It runs in evaluation mode and records nothing, `batch_size` rows at a time, so its working
    memory does not grow with the number of rows. With the `fast` extra, a Module that has been
    asked for enough predictions is compiled, which may change their last digits.
    """
    predictor = Predictor.of(model) if isinstance(model, Module) else None
    if (
        predictor
        and type(batch_size) is int
        and batch_size > 0
        and (ready := predictor.at_once(x)) is not None
    ):
        return ready
    inputs = as_samples(x, "x")
    require_known_columns(model, x=inputs)
    start = 0
    with _evaluating(model, batch_size) as check_interrupt:
        forward = predictor.expecting(inputs.shape, batch_size) if predictor else model
        for block in inputs.blocks(batch_size):
            check_interrupt()
            output = value_of(_output(forward, block))
            if start == 0:
                outputs = np.empty((len(inputs), *output.shape[1:]), output.dtype)
            outputs[start : start + len(block)] = output
            start += len(block)
    return outputs


def accuracy(
    model: Model,
    x: Any,
    y: Any,
    batch_size: int = 256,
    *,
    threshold: float | None = None,
    ignore_index: int | None = None,
) -> float:
    """The fraction of the labels `y` that the model gets right, apart from any `ignore_index`.

    The predicted class is the largest output on the last axis, and `y` holds class numbers or
    one-hot rows. A single output says yes above `threshold`, and so does each output if the rows of
    `y` hold several yes-or-no labels. By default that is 0.5 for probabilities and 0 for logits.
    """
    inputs, targets = labelled(x, y)
    require_known_columns(model, x=inputs, y=targets)
    if threshold is not None and not math.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number, not {threshold}.")
    grader = Grader()
    with _evaluating(model, batch_size) as check_interrupt:
        for block, labels in zip(inputs.blocks(batch_size), targets.blocks(batch_size)):
            check_interrupt()
            grader.add(value_of(_output(model, block)), labels, ignore_index)
    return grader.accuracy(threshold)


class Validator:
    """Measures the loss on held-out data, and the accuracy if the model is a classifier."""

    def __init__(
        self, model: Model, loss: Loss, held_out: tuple[Samples, Samples], batch_size: int
    ) -> None:
        self.model, self.loss = model, loss
        self.batch_size = 4 * batch_size  # with no graph to keep, there is room for more rows
        self.inputs, self.targets = held_out
        self._forward = Forward(model) if isinstance(model, Module) else None
        # A trial on a few rows shows a wrong shape now, instead of after an epoch.
        with _evaluating(model, batch_size):
            loss(model(constant(next(self.inputs.blocks(2)))), next(self.targets.blocks(2)))

    def __call__(self, history: History) -> tuple[float, float | None]:
        size, losses, divisors = self.batch_size, [], []
        # Like the training, this goes by the history alone, so that a run resumes exactly.
        forward = self._forward if history.backend[-1] == "native" else None
        passes = len(history.loss) * (len(self.inputs) // size)
        grader: Grader | None = Grader()
        with _evaluating(self.model, size) as check_interrupt:
            for x, y in zip(self.inputs.blocks(size), self.targets.blocks(size)):
                batch = constant(x)  # and the output is a tuple, if the loss takes one
                output = forward(batch, passes) if forward and len(x) == size else self.model(batch)
                result, calls = watched(self.loss, output, y)
                averaging = Averaging.of(result, calls)
                losses.append(float(result))
                divisor = averaging.divisor
                divisors.append(divisor(_array(calls[0].target)) if divisor else len(x))
                graded = _graded(calls, output, y)
                try:
                    if grader is None or graded is None:
                        raise NotClasses
                    grader.add(_array(graded.prediction), _array(graded.target), graded.ignored)
                except NotClasses:
                    grader = None
                check_interrupt()
        right = grader.accuracy(graded.meaning.cut) if grader and graded else None
        return averaging.whole(losses, divisors), right


def _graded(calls: list[LossCall], output: Any, labels: Array) -> LossCall | None:
    """What to grade: the inputs of the one classifying loss, or else class scores and numbers."""
    classifying = [call for call in calls if call.meaning.classifies]
    if len(classifying) == 1:
        return classifying[0]
    shape: tuple[int, ...] = getattr(output, "shape", ())
    if (
        len(shape) > 1
        and shape[-1] > 1
        and labels.shape == shape[:-1]
        and labels.dtype.kind in "iu"
    ):
        ignored = classifying[0].ignored if classifying else None
        return LossCall(CLASS_SCORES, output, labels, "mean", None, ignored)
    return None


def _array(x: Operand) -> Array:
    return np.asarray(value_of(as_operand(x)))


@contextmanager
def _evaluating(model: Model, batch_size: int) -> Iterator[Callable[[], None]]:
    threads = suitable_threads(model, count("batch_size", batch_size))
    with held_interrupts() as check, threads, evaluation_mode(model), using(recording=False):
        yield check


def _output(model: Model, block: Array) -> Operand:
    try:
        output = model(constant(block))
        if not hasattr(output, "shape"):
            raise TypeError(
                f"The model returned a {type(output).__name__}, not one Tensor. Wrap it in a "
                "Module whose forward returns just the prediction."
            )
        if output.shape[:1] != block.shape[:1]:
            raise ValueError(
                f"Given a batch of shape {block.shape}, the model returned shape {output.shape}: "
                "it must return one row for each sample."
            )
    except ValueError as error:
        if block.ndim == 1:
            error.add_note("Each element of x was taken as a sample. For one sample, pass [x].")
        raise
    return output
