"""Let a loss declare what its prediction means, and let `fit` find that out.

`fit` watches for calls, so it also sees a loss inside a lambda, with the options that it got.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Operand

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
            result = loss(prediction, target, reduction, *more, **options)
            # A loss that hands its work to another leaves the meaning to that one.
            if calls is not None and not (calls and calls[-1].result is result):
                rest = counting(prediction, target, **options) if counting and options else ()
                calls.append(LossCall(meaning, prediction, target, reduction, result, *rest))
            return result

        return cast(F, pure(declared))

    return declare


def watched(loss: Callable[..., Any], prediction: Any, target: Any) -> tuple[Any, list[LossCall]]:
    """`loss(prediction, target)`, and the calls of declared losses that it made."""
    calls: list[LossCall] = []
    token = _calls.set(calls)
    try:
        return loss(prediction, target), calls
    finally:
        _calls.reset(token)
