"""Let a loss declare what its prediction means, and let `fit` find that out.

`fit` watches for calls, so it also sees a loss inside a lambda, with the options that it got.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tinygrad_ann.engine.mode import is_traced
from tinygrad_ann.engine.primitive import is_tensor, value_of
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Operand
from tinygrad_ann.nn.arguments import as_operand

F = TypeVar("F", bound=Callable[..., Operand])
Divisor = Callable[[Array], float]


class Meaning(NamedTuple):
    """Whether a prediction chooses among classes, and the `cut` above which one output says yes."""

    classifies: bool
    cut: float | None = None


NUMBERS = Meaning(classifies=False)
CLASS_SCORES = Meaning(classifies=True)
SIGNED_SCORES = Meaning(classifies=True, cut=0.0)
PROBABILITIES = Meaning(classifies=True, cut=0.5)


class LossCall(NamedTuple):
    """One call of a loss."""

    meaning: Meaning
    prediction: Operand
    target: Operand
    reduction: str
    result: Operand
    ignored: int | None = None  # the label that does not count
    divisor: Divisor | None = None  # of the mean, given the targets, if it is not their number


_calls: ContextVar[list[LossCall] | None] = ContextVar("loss_calls", default=None)


def predicts(meaning: Meaning, counting: Callable[..., Any] | None = None) -> Callable[[F], F]:
    """Declare a loss, which is pure, and what its prediction means.

    If some samples may count for more than others, `counting(prediction, target, **options)`
    returns the call's `ignored` and `divisor`.
    """

    def declare(loss: F) -> F:
        @wraps(loss)
        def declared(
            prediction: Operand,
            target: Operand,
            reduction: str = "mean",
            *more: Any,
            **options: Any,
        ) -> Operand:
            calls = _calls.get()
            try:
                result = loss(prediction, target, reduction, *more, **options)
            except ValueError as error:
                if hint := _likely_mistake(loss, prediction, target):
                    raise ValueError(f"{hint} Otherwise: {error}") from None
                raise
            if meaning.classifies and _is_computed(target) and _is_labels(prediction):
                raise ValueError(_likely_mistake(loss, prediction, target))
            # A loss that hands its work to another leaves the meaning to that one.
            if calls is not None and not (calls and calls[-1].result is result):
                rest = counting(prediction, target, **options) if counting and options else ()
                calls.append(LossCall(meaning, prediction, target, reduction, result, *rest))
            return result

        return cast(F, pure(declared))

    return declare


def _is_computed(x: Operand) -> bool:
    return getattr(x, "op", None) is not None


def _is_labels(x: Operand) -> bool:
    """Whether `x` is all 0 and 1, with no gradient: as a prediction, that could teach nothing."""
    if is_tensor(x) and (x.requires_grad or is_traced()):
        return False
    values = value_of(as_operand(x))
    return bool(values.any() and np.isin(values, (-1, 0, 1)).all())


def _likely_mistake(loss: Callable[..., Any], prediction: Operand, target: Operand) -> str:
    if _is_computed(target) and not getattr(prediction, "requires_grad", False):
        return (
            f"The arguments look swapped, since only the second has a gradient: write "
            f"{loss.__name__}(prediction, target)."
        )
    if is_tensor(prediction) and prediction.dtype.kind != "f":
        return (
            "The prediction holds whole numbers, which have no gradient. If they come from argmax "
            "or a comparison, leave that out: a loss takes the model's own scores."
        )
    return ""


def watched(loss: Callable[..., Any], prediction: Any, target: Any) -> tuple[Any, list[LossCall]]:
    """`loss(prediction, target)`, and the calls of declared losses that it made."""
    calls: list[LossCall] = []
    token = _calls.set(calls)
    try:
        return loss(prediction, target), calls
    finally:
        _calls.reset(token)
