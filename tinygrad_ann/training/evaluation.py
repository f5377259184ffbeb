"""Use a trained model: its outputs for many samples, and how often they are right."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.primitive import constant, value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Operand
from tinygrad_ann.nn.arguments import count
from tinygrad_ann.nn.modes import Model, evaluation_mode
from tinygrad_ann.ops.activations import logits_of
from tinygrad_ann.training.blas_threads import suitable_threads
from tinygrad_ann.training.interrupts import held_interrupts
from tinygrad_ann.training.samples import Samples, as_samples, labelled

Loss: TypeAlias = Callable[[Any, Any], Any]

_CLASSIFYING = ("cross_entropy", "binary_cross_entropy", "hinge")  # how the names of losses begin
_REARRANGING = ("reshape", "transpose", "getitem", "astype")


def predict(model: Model, x: Any, batch_size: int = 256) -> Array:
    """The model's output for each row of `x`, as an array.

    It runs in evaluation mode and records nothing, `batch_size` rows at a time, so its working
    memory does not grow with the number of rows.
    """
    inputs = as_samples(x, "x")
    start = 0
    with _evaluating(model, batch_size) as check_interrupt:
        for block in inputs.blocks(batch_size):
            check_interrupt()
            output = value_of(_output(model, block))
            if start == 0:
                outputs = np.empty((len(inputs), *output.shape[1:]), output.dtype)
            outputs[start : start + len(block)] = output
            start += len(block)
    return outputs


def accuracy(model: Model, x: Any, y: Any, batch_size: int = 256) -> float:
    """The fraction of the labels `y` that the model gets right.

    The predicted class is the largest output on the last axis, and `y` holds class numbers or
    one-hot rows. A single output is cut at 0.5 after a sigmoid, and otherwise at 0; so is each
    output if the rows of `y` hold several yes-or-no labels.
    """
    inputs, targets = labelled(x, y)
    right = 0.0
    with _evaluating(model, batch_size) as check_interrupt:
        grade = Grader(model, inputs, targets)
        for block, labels in zip(inputs.blocks(batch_size), targets.blocks(batch_size)):
            check_interrupt()
            right += grade(_output(model, block), labels)
    return right / len(inputs)


def decision_cut(model: Model, batch: Array) -> float:
    """The value above which an output means yes: 0.5 after a sigmoid, and otherwise 0."""
    with evaluation_mode(model), using(recording=True):
        output = _output(model, batch)
    while isinstance(output, Tensor) and output.op and output.op.name in _REARRANGING:
        output = output.inputs[0]
    source = logits_of(output)
    return 0.5 if source is not None and source[0] == "sigmoid" else 0.0


class Grader:
    """Counts the samples in a batch that are classified rightly. Make it in evaluation mode."""

    def __init__(self, model: Model, inputs: Samples, targets: Samples) -> None:
        first = next(inputs.blocks(1))
        output, self.cut = _output(model, first), decision_cut(model, first)
        shape, wanted = output.shape[1:], targets.shape[1:]
        self.classes = shape[-1] if shape else 1
        same = _squeezed(shape) == _squeezed(wanted)
        self.numbered = self.classes > 1 and _squeezed(shape[:-1]) == _squeezed(wanted)
        self.one_hot = same and self.classes > 1 and all(map(_sums_to_one, targets.blocks()))
        if not (same or self.numbered):
            raise ValueError(
                f"The model's outputs have shape {(len(inputs), *shape)}, but y has shape "
                f"{targets.shape}. Give one class number for each row of outputs."
            )
        for labels in targets.blocks():
            self._check(labels)

    def _check(self, labels: Array) -> None:
        if self.numbered:
            wrong = (labels < 0) | (labels >= self.classes) | (labels != labels.astype(int))
            allowed = f"the whole numbers 0 to {self.classes - 1}"
        else:
            wrong = ((labels < 0) | (labels > 1)) & (labels != -1)
            if self.classes > 1 and not self.one_hot:  # such as the grey pixels of an autoencoder
                wrong |= labels != labels.astype(int)
            allowed = "0 and 1, or −1 and 1"
        if wrong.any():
            raise ValueError(
                f"y holds {labels[wrong][0]}, but this model's labels are {allowed}. Accuracy "
                "is for classifiers: judge other models by their loss."
            )

    def __call__(self, output: Operand, labels: Array) -> float:
        scores = value_of(output)
        if self.numbered or self.one_hot:
            chosen = scores.argmax(-1)
            truth = labels.argmax(-1) if self.one_hot else labels
            right = (chosen == truth.reshape(chosen.shape)) & ~np.isnan(scores).any(-1)
        else:
            right = np.where(
                labels.reshape(scores.shape) > 0.5, scores > self.cut, scores <= self.cut
            )
        return int(np.count_nonzero(right)) / int(right.size // len(right))


class Validator:
    """Measures the loss on held-out data, and the accuracy if the model is a classifier."""

    def __init__(
        self, model: Model, loss: Loss, held_out: tuple[Samples, Samples], batch_size: int
    ) -> None:
        self.model, self.loss = model, loss
        self.batch_size = 4 * batch_size  # with no graph to keep, there is room for more rows
        self.inputs, self.targets = held_out
        self.grade: Grader | None = None
        # A trial on a few rows shows a wrong shape now, instead of after an epoch.
        with _evaluating(model, batch_size):
            labels = next(self.targets.blocks(2))
            output = model(constant(next(self.inputs.blocks(2))))  # a tuple, if the loss takes one
            loss(output, labels)
            if hasattr(output, "shape") and _classifies(loss, output, labels):
                with suppress(ValueError):  # y holds something other than classes after all
                    self.grade = Grader(model, self.inputs, self.targets)

    def __call__(self) -> tuple[float, float | None]:
        size, total, right = self.batch_size, 0.0, 0.0
        with _evaluating(self.model, size) as check_interrupt:
            for x, y in zip(self.inputs.blocks(size), self.targets.blocks(size)):
                output = self.model(constant(x))
                total += float(self.loss(output, y)) * len(x)
                right += self.grade(output, y) if self.grade else 0
                check_interrupt()
        return total / len(self.inputs), right / len(self.inputs) if self.grade else None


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


def _classifies(loss: Loss, output: Operand, labels: Array) -> bool:
    function = getattr(loss, "func", loss)  # the one inside a functools.partial
    if getattr(function, "__name__", "").startswith(_CLASSIFYING):
        return True
    has_class_axis = output.ndim > 1 and output.shape[-1] > 1 and labels.shape == output.shape[:-1]
    return bool(has_class_axis and labels.dtype.kind in "iu")


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _sums_to_one(rows: Array) -> bool:
    return bool(np.allclose(rows.sum(-1), 1, atol=1e-3) and rows.min() >= 0)
