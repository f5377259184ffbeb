"""Add sample weights and scikit-learn's `alpha` to any loss.

The results are partials, not closures, so that `fit` can see whether a loss is pure.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive, primitive_of
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Operand, Shape
from tinygrad_ann.nn import Layer, Sequential
from tinygrad_ann.nn.penalties import sum_of_squares


def with_weights(targets: Array, weights: Array | None) -> Array:
    """The targets with each sample's weight as a last column, so that batches carry both."""
    shares = np.ones(len(targets)) if weights is None else weights / weights.mean()
    return np.column_stack([targets, shares])


def weighted(loss: Callable[..., Operand], targets: Array) -> Callable[..., Operand]:
    """`loss`, for the columns that `with_weights` makes from `targets`."""
    return partial(_weighted, loss, targets.shape[1:], targets.dtype)


@pure
def _weighted(
    loss: Callable[..., Operand], shape: Shape, dtype: Any, output: Operand, columns: Operand
) -> Operand:
    target = columns[:, :-1].reshape(-1, *shape).astype(dtype)
    each = loss(output, target, reduction="none").reshape(len(columns), -1)
    return (each * columns[:, -1:].astype(each.dtype)).mean()


def penalised(
    loss: Callable[..., Operand], model: Sequential, strength: float
) -> Callable[..., Operand]:
    """`loss`, plus strength·Σw² over the model's weights while it is training."""
    weights = [layer.weight for layer in model.layers if isinstance(layer, Layer)]
    return partial(_penalised, loss, model, weights, strength) if strength else loss


@pure
def _penalised(
    loss: Callable[..., Operand],
    model: Sequential,
    weights: list[Operand],
    strength: float,
    output: Operand,
    target: Operand,
) -> Operand:
    error = loss(output, target)
    return _plus_penalty(error, *weights, strength=strength) if model.training else error


_SQUARES = primitive_of(sum_of_squares)
# As one node, this costs half as much as the same sum with nn.l2_penalty.
_plus_penalty: Operation = primitive(
    "penalised",
    lambda inputs, strength: inputs[0] + strength * sum(map(_SQUARES.forward, inputs[1:])),
    lambda g, y, inputs, i, strength: (2 * strength * g) * inputs[i] if i else g,
    variadic=True,
    quick=lambda inputs, strength: inputs[0] + strength * sum(map(_SQUARES.quick, inputs[1:])),
)
