"""Single operations for what layers do most: normalise, attend, look up and drop out."""

from __future__ import annotations

import math

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.random import generator
from tinygrad_ann.engine.values import Array, Operand, Shape
from tinygrad_ann.ops.shapes import broadcast_to, sum_to


def _count(x: Operand, axes: Shape) -> int:
    return int(math.prod(x.shape[axis] for axis in axes))


def _total(x: Array, axes: Shape) -> Array:
    """The sum over `axes`, which stay. NumPy sums short rows ten times slower than BLAS does."""
    total: Array
    if axes == (x.ndim - 1,):
        total = x @ np.ones((x.shape[-1], 1), x.dtype)
    elif axes == (x.ndim - 2,):
        total = np.ones((1, x.shape[-2]), x.dtype) @ x
    else:
        total = np.add.reduce(x, axes, keepdims=True)
    return total


average: Operation = primitive(
    "average",
    lambda x, axes: _total(x, axes) / _count(x, axes),
    lambda g, y, x, axes: broadcast_to(g / _count(x, axes), x.shape),
    kind="linear",
)
center: Operation = primitive(
    "center",
    lambda x, axes: x - average(x, axes=axes),
    lambda g, y, x, axes: center(g, axes=axes),
    kind="linear",
)
mean_square: Operation = primitive(
    "mean_square",
    lambda x, axes: average(x * x, axes=axes),
    lambda g, y, x, axes: x * (g * (2 / _count(x, axes))),
)
# Given x with mean 0 and its mean square, x / √(variance + ε). The rule for x includes its effect
# through the variance, which is passed only to save computing it again in both directions.
standardize: Operation = primitive(
    "standardize",
    lambda x, variance, axes, eps: x * (variance + eps) ** -0.5,
    lambda g, y, x, variance, axes, eps: (
        (g - y * average(g * y, axes=axes)) * (variance + eps) ** -0.5
    ),
    None,
)


def _scale_shift(x: Array, scale: Array, shift: Array) -> Array:
    y: Array = x * scale
    y += shift
    return y


scale_shift: Operation = primitive(
    "scale_shift",
    _scale_shift,
    lambda g, y, x, scale, shift: g * scale,
    lambda g, y, x, scale, shift: sum_to(g * x, scale.shape),
    lambda g, y, x, scale, shift: sum_to(g, shift.shape),
)
running_average: Operation = primitive(
    "running_average",
    lambda old, new, momentum, factor: old + momentum * (factor * new.reshape(old.shape) - old),
    *(None, None, None),
)


def _attention_weights(scores: Array, axis: int) -> Array:
    """A softmax that gives zeros, and not 0/0, where every score is −∞."""
    lowest = np.finfo(scores.dtype).min
    powers: Array = np.exp(scores - np.maximum.reduce(scores, axis, keepdims=True, initial=lowest))
    # The largest score contributes e⁰ = 1, so a smaller total can only be 0.
    powers *= 1 / np.maximum(_total(powers, (axis,)), 1)
    return powers


masked_softmax: Operation = primitive(
    "masked_softmax",
    _attention_weights,
    lambda g, y, scores, axis: y * (g - average(g * y, axes=(axis,)) * y.shape[axis]),
)


def _row_numbers(indices: Array, rows: int) -> Array:
    wrong = ~((indices >= 0) & (indices < rows))
    if indices.dtype.kind == "f":
        wrong |= indices != np.floor(indices)
    if wrong.any():
        raise IndexError(np.asarray(indices)[wrong][0])
    return indices.astype(np.intp)


# NumPy would count a negative index from the end, and read booleans as a mask.
row_numbers: Operation = primitive("row_numbers", _row_numbers, None)


def _dropout_mask(x: Array, p: float) -> Array:
    kept = generator().random(x.shape, np.float32) >= p
    mask: Array = kept * x.dtype.type(1 / (1 - p) if p < 1 else 0)
    return mask


dropout_mask: Operation = primitive("dropout_mask", _dropout_mask, None, None)
