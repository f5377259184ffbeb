"""Combine the losses of batches into the loss of the whole set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.engine.values import Array
from tinygrad_ann.nn.losses.meaning import Divisor, LossCall


class Averaging(NamedTuple):
    """How a loss reduces a batch: to a sum, to a mean with a `divisor`, or to a plain mean."""

    sums: bool = False
    alone: bool = False  # whether it is one of the library's losses, with nothing added
    divisor: Divisor | None = None

    @classmethod
    def of(cls, result: Any, calls: list[LossCall]) -> Averaging:
        """That of a loss which made these `calls`, and returned `result`."""
        if len(calls) != 1:
            return cls()
        (call,) = calls
        alone, is_mean = call.result is result, call.reduction == "mean"
        return cls(alone and call.reduction == "sum", alone, call.divisor if is_mean else None)

    def whole(self, losses: Sequence[float], divisors: Sequence[float] | Array) -> float:
        """The loss of all the batches together, given what each one's mean was divided by."""
        if self.sums:
            return float(np.sum(losses))
        # In place of 0, a loss divides by 1.
        used = np.where(divisors, divisors, 1) if self.alone else divisors
        return float(np.divide(used, np.sum(divisors) or 1) @ np.array(losses))
