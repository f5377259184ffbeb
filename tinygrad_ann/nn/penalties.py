"""Keep weights small by charging for them: `loss + 1e-4 * nn.l2_penalty(model)`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn.module import Module

__all__ = ["l1_penalty", "l2_penalty"]


def sum_of_squares(w: Value) -> Value:
    """Σw² of a plain value."""
    if type(w) is np.ndarray:
        return np.vdot(w, w)
    by_row = np.add.reduce(w * w, tuple(range(1, w.ndim)))  # which compiled threads can share
    return np.add.reduce(by_row, None)


_sum_of_squares: Operation = primitive("sum_of_squares", sum_of_squares, lambda g, y, w: 2 * g * w)


def l1_penalty(weights: Module | Tensor | Iterable[Tensor]) -> Operand:
    """Σ|w|, which drives unneeded weights toward 0. For a model, it leaves out the biases."""
    return reduce(ops.add, (ops.sum(abs(w)) for w in _penalised(weights)))


def l2_penalty(weights: Module | Tensor | Iterable[Tensor]) -> Operand:
    """Σw², which shrinks large weights most. For a model, it leaves out the biases."""
    return reduce(ops.add, map(_sum_of_squares, _penalised(weights)))


def _is_bias(path: str) -> bool:
    """Whether the parameter, or the list that holds it, has "bias" in its name."""
    return "bias" in path.rstrip("0123456789.").rpartition(".")[2]


def _penalised(weights: Module | Tensor | Iterable[Tensor]) -> list[Tensor]:
    if isinstance(weights, Tensor):
        return [weights]
    if isinstance(weights, Module):
        weights = [w for path, w in weights.named_parameters() if not _is_bias(path)]
    listed = list(weights)
    if not listed:
        raise ValueError("There are no weights to penalise.")
    for w in listed:
        if not isinstance(w, Tensor):
            raise TypeError(
                f"A penalty needs a model or its tensors, not a {type(w).__name__}, which no "
                "gradient could reach. Pass the parameters themselves, without .data."
            )
    return list(dict.fromkeys(listed))
