"""Keep weights small by charging for them: `loss + 1e-4 * nn.l2_penalty(model)`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn.module import Module

__all__ = ["l1_penalty", "l2_penalty"]


def _sum_of_squares_forward(w: Value) -> Value:
    by_row = np.add.reduce(w * w, tuple(range(1, w.ndim)))  # which compiled threads can share
    return np.add.reduce(by_row, None)


sum_of_squares: Operation = primitive(
    "sum_of_squares",
    _sum_of_squares_forward,
    lambda g, y, w: 2 * g * w,
    quick=lambda w: np.vdot(w, w),
)


@pure
def l1_penalty(weights: Module | Tensor | Iterable[Tensor]) -> Operand:
    """Σ|w|, which drives unneeded weights toward 0. For a model, it leaves out the biases."""
    return reduce(ops.add, (ops.sum(abs(w)) for w in _penalised(weights)))


@pure
def l2_penalty(weights: Module | Tensor | Iterable[Tensor]) -> Operand:
    """Σw², which shrinks large weights most. For a model, it leaves out the biases."""
    return reduce(ops.add, map(sum_of_squares, _penalised(weights)))


def _without_biases(model: Module) -> list[Tensor]:
    modules, weights = dict(model.named_modules()), []
    for path, parameter in model.named_parameters():
        owner, _, name = path.rpartition(".")
        while owner not in modules:  # the parameter lies in a list or a dict
            owner, _, name = owner.rpartition(".")
        declared = modules[owner].bias_names
        if name in declared:
            continue
        if "bias" in path.removeprefix(owner) and declared is Module.bias_names:
            raise ValueError(
                f"Is {path} a bias, which a penalty leaves out? Say so in its class, with "
                f'bias_names = ["{name}"], or say that there is none, with bias_names = [].'
            )
        weights.append(parameter)
    return weights


def _penalised(weights: Module | Tensor | Iterable[Tensor]) -> list[Tensor]:
    if isinstance(weights, Tensor):
        return [weights]
    if isinstance(weights, Module):
        weights = _without_biases(weights)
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
