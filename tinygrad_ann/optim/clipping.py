"""Limit the size of gradients, so that one bad batch cannot throw the weights far off."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.access import gradient_of
from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops.shapes import astype
from tinygrad_ann.optim.settings import checked_parameters, number


@np.errstate(over="ignore")
def _squared_norm_forward(x: Value, dtype: np.dtype[np.float64]) -> Value:
    flat = x.ravel("K")
    total = flat.dot(flat)
    if total == np.inf:  # squares overflow float32 from 2e19, just when clipping is needed most
        flat = flat.astype(dtype)
        total = flat.dot(flat)
    return total.astype(dtype)


_squared_norm: Operation = primitive(
    "squared_norm", _squared_norm_forward, lambda g, y, x, dtype: astype(g, x.dtype) * (2 * x)
)
_FLOAT64 = np.dtype(np.float64)


def total_norm(grads: Sequence[Operand]) -> Operand:
    """The length, in float64, of all the gradients laid end to end."""
    return ops.sqrt(sum(_squared_norm(g, dtype=_FLOAT64) for g in grads))


def clip_factor(grads: Sequence[Operand], max_norm: Operand) -> Operand:
    """The number, at most 1, by which to multiply `grads` to keep their norm within `max_norm`."""
    return max_norm / ops.maximum(total_norm(grads) + 1e-6, max_norm)


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [
        p
        for p in checked_parameters("Clipping", listed)
        if gradient_of(p) is not None and p.requires_grad
    ]


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float) -> float:
    """Scale the gradients down, all alike, until their joint norm is at most `max_norm`.

    Call it between `backward` and `step`. It returns the norm from before the clipping.
    """
    if max_norm != np.inf:
        max_norm = number("max_norm", max_norm, positive=True)
    parameters = _with_gradients(parameters)
    grads: list[Value] = [gradient_of(p) for p in parameters]
    norm = float(total_norm(grads))
    if norm > max_norm:
        factor = float(clip_factor(grads, max_norm))
        for p, grad in zip(parameters, grads):
            p.grad = grad * factor
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Cut each element of the gradients off at ±`clip_value`."""
    clip_value = number("clip_value", clip_value, positive=True)
    for p in _with_gradients(parameters):
        p.grad = np.clip(p.grad, -clip_value, clip_value)
