"""Single operations for what layers do most: normalise, attend, look up and drop out."""

from __future__ import annotations

import math

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Array, Operand, Shape
from tinygrad_ann.ops import batching, faster_numpy
from tinygrad_ann.ops.reductions import count
from tinygrad_ann.ops.shapes import broadcast_to, sum_to


def _average(x: Array, axes: Shape) -> Array:
    """The mean over `axes`, which stay."""
    mean: Array = faster_numpy.total(x, axes) / count(x, axes)
    return mean


def _variance(x: Array, mean: Array, axes: Shape) -> Array:
    squares = x - mean
    squares *= squares
    return _average(squares, axes)


def _variance_quickly(x: Array, mean: Array, axes: Shape) -> Array:
    if x.ndim == 2 and axes == (1,):
        with np.errstate(over="ignore", invalid="ignore"):
            variance: Array = np.vecdot(x, x)[:, None] / x.shape[1] - mean * mean
            if np.all((mean * mean < variance) & (variance < np.inf)):  # so no digits cancelled
                return variance
    return _variance(x, mean, axes)


def _total_product_quickly(a: Array, b: Array, axes: Shape) -> Array:
    if a.shape == b.shape and a.flags.c_contiguous and b.flags.c_contiguous and a.size:
        *leading, width = a.shape
        if axes == (len(leading),):
            return np.asarray(np.vecdot(a, b))[..., None]
        if a.ndim > 2 and axes == (0, *range(2, a.ndim)):  # all but the channels
            planes = np.vecdot(a.reshape(*a.shape[:2], -1), b.reshape(*a.shape[:2], -1))
            return np.reshape(planes.sum(0), (1, -1, *[1] * (a.ndim - 2)))
        if axes == tuple(range(len(leading))):
            columns: Array = np.einsum("ij,ij->j", a.reshape(-1, width), b.reshape(-1, width))
            return columns.reshape(*[1] * len(leading), width)
    return np.asarray(faster_numpy.total(a * b, axes))


def _standardize(x: Array, mean: Array, variance: Array, axes: Shape, eps: float) -> Array:
    y: Array = x - mean
    y *= 1 / np.sqrt(variance + eps)
    return y


def _standardize_rule(
    g: Operand, y: Operand, x: Operand, mean: Operand, variance: Operand, axes: Shape, eps: float
) -> Operand:
    part = g - average(g, axes=axes)
    part -= y * (total_product(g, y, axes=axes) / count(x, axes))
    part *= 1 / np.sqrt(variance + eps)
    return part


average: Operation = primitive(
    "average",
    _average,
    lambda g, y, x, axes: broadcast_to(g / count(x, axes), x.shape),
    kind="linear",
    batches=batching.along_axes,
)
total_product: Operation = primitive(  # Σ a·b over `axes`, which stay
    "total_product",
    lambda a, b, axes: np.add.reduce(a * b, axes, keepdims=True),
    lambda g, y, a, b, axes: g * b,
    lambda g, y, a, b, axes: g * a,
    batches=batching.along_axes,
    quick=_total_product_quickly,
)
# These two must be given x's own mean and variance, which saves computing them again. They have no
# rules for those, because the rule for x already includes its effect through them.
variance_about: Operation = primitive(
    "variance",
    _variance,
    lambda g, y, x, mean, axes: g * (2 / count(x, axes)) * (x - mean),
    None,
    batches=batching.along_axes,
    quick=_variance_quickly,
)
standardize: Operation = primitive(
    "standardize",
    _standardize,
    _standardize_rule,
    None,
    None,
    role="normalising",
    batches=batching.along_axes,
)


def _scale_shift(x: Array, scale: Array, shift: Array) -> Array:
    y: Array = x * scale
    y += shift
    return y


def _scale_rule(g: Operand, y: Operand, x: Operand, scale: Operand, shift: Operand) -> Operand:
    lengths = (1,) * (g.ndim - scale.ndim) + scale.shape
    axes = tuple(axis for axis, length in enumerate(lengths) if length == 1)
    return total_product(g, x, axes=axes).reshape(scale.shape)


scale_shift: Operation = primitive(
    "scale_shift",
    _scale_shift,
    lambda g, y, x, scale, shift: g * scale,
    _scale_rule,
    lambda g, y, x, scale, shift: sum_to(g, shift.shape),
    role="normalising",
    batches=batching.pointwise,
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
    powers *= 1 / np.maximum(np.add.reduce(powers, axis, keepdims=True), 1)
    return powers


masked_softmax: Operation = primitive(
    "masked_softmax",
    _attention_weights,
    lambda g, y, scores, axis: y * (g - (g * y).sum(axis, keepdims=True)),
    selects=True,
    batches=batching.along_axes,
)


def _row_numbers(indices: Array, rows: int) -> Array:
    wrong = (indices < 0) | (indices >= rows)
    if indices.dtype.kind == "f":
        wrong |= indices != np.floor(indices)
    if wrong.any():
        raise IndexError(np.asarray(indices)[wrong][0])
    return indices.astype(np.intp)


def _row_numbers_quickly(indices: Array, rows: int) -> Array:
    is_right = indices.dtype.kind != "f" and faster_numpy.is_between(indices, -1, rows)
    return indices.astype(np.intp) if is_right else _row_numbers(indices, rows)


# NumPy would count a negative index from the end, and read booleans as a mask.
row_numbers: Operation = primitive(
    "row_numbers", _row_numbers, None, quick=_row_numbers_quickly, batches=batching.leading
)


def _random_words(key: Array, shape: Shape) -> Array:
    """32 random bits for each element: its number, scrambled with the key."""
    words: Array = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape or 1) + key[0]
    for multiplier, shift in [(0x9E3779B1, 16), (0x21F0AAAD, 15)]:
        words *= multiplier  # carries each bit upward,
        words ^= words >> shift  # and this brings it down again
        words += key[1]
    words *= 0x735A2D97
    return words.reshape(shape)


def _dropout_mask(x: Array, key: Array, p: Array) -> Array:
    draws = (_random_words(key, x.shape) >> 8).astype(np.int32)  # of 24 bits, which a float holds
    mask: Array = (draws.astype(np.result_type(x, np.float32)) >= p * 2**24).astype(x.dtype)
    mask *= (p < 1) / (1 - p + (p == 1))
    return mask


dropout_mask: Operation = primitive(
    "dropout_mask",
    _dropout_mask,
    None,
    None,
    None,
    batches=lambda call: call.run(
        call.with_rows(0), call.inputs[1], call.padded(2, len(call.shape(0)))
    ),
)
