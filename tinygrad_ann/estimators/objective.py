"""Add sample weights and scikit-learn's `alpha` to any loss."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Array, Operand, Value


def with_weights(targets: Array, weights: Array | None) -> Array:
    """The targets with each sample's weight as a last column, so that batches carry both."""
    shares = np.ones(len(targets)) if weights is None else weights / weights.mean()
    return np.column_stack([targets, shares])


def weighted(loss: Callable[..., Operand], targets: Array) -> Callable[..., Operand]:
    """`loss`, for the columns that `with_weights` makes from `targets`."""

    def weighted_loss(output: Operand, columns: Operand) -> Operand:
        target = columns[:, :-1].reshape(-1, *targets.shape[1:]).astype(targets.dtype)
        each = loss(output, target, reduction="none").reshape(len(columns), -1)
        return (each * columns[:, -1:].astype(each.dtype)).mean()

    return weighted_loss


def penalised_forward(inputs: list[Value], strength: float) -> Value:
    loss, *weights = inputs
    return loss + strength * sum(np.vdot(w, w) for w in weights)


# loss + strength·Σw². As one node, it costs half as much as the same sum with nn.l2_penalty.
penalised: Operation = primitive(
    "penalised",
    penalised_forward,
    lambda g, y, inputs, i, strength: (2 * strength * g) * inputs[i] if i else g,
    variadic=True,
)
