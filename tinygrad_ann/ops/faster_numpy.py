"""Quicker forms of the operations that NumPy's plain calls make slow. Skip this on a first reading.

An operation names its form here with `quick=`, and a test holds that equal to its definition.
Each trick applies only to a real array: anything else gets the plain call on the last line.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from tinygrad_ann.engine.values import PYTHON_NUMBERS, Array, Shape, Value, floating

WIDE_FLOATS = frozenset(map(np.dtype, ("float32", "float64")))
_MANY = 2000  # elements, below which the call costs more than the loop
_BLAS_USES_THREADS = 2**18  # elements; its threads crawl when another program holds a core
_MODERATE = 40  # e⁴⁰ / e⁻⁴⁰ is still within float32


def select(condition: Value, a: Value, b: Value) -> Value:
    """`np.where`, which branches on every element, and so is slow for a mask without a pattern."""
    if type(condition) is ndarray and condition.size > _MANY and condition.dtype == bool:
        for chosen, other, flipped in ((a, b, False), (b, a, True)):
            if _is_floats(chosen) and chosen.shape == condition.shape and _fits(other, chosen):
                integer = f"i{chosen.itemsize}"
                mask, bits = ~condition if flipped else condition, chosen.view(integer)
                if type(other) is int and other == 0:  # as in a gradient
                    return (bits * mask).view(chosen.dtype)
                other_bits = np.asarray(other, chosen.dtype).view(integer)
                bits = bits ^ other_bits
                bits *= mask
                bits ^= other_bits
                return bits.view(chosen.dtype)
    return np.where(condition, a, b)


def _is_floats(x: Value) -> bool:
    return type(x) is ndarray and x.dtype in WIDE_FLOATS


def _fits(x: Value, like: Value) -> bool:
    return type(x) in (int, float) or (
        type(x) is ndarray and x.dtype == like.dtype and x.shape == like.shape
    )


def positive_part(x: Value) -> Value:
    """max(x, 0)."""
    if type(x) is ndarray and x.size > 2 * _MANY and x.dtype.kind == "f":
        return x.clip(0, np.inf)
    return np.maximum(x, 0)


def negative_part(x: Value) -> Value:
    """min(x, 0)."""
    if type(x) is ndarray and x.size > 2 * _MANY and x.dtype.kind == "f":
        return x.clip(-np.inf, 0)
    return np.minimum(x, 0)


def leaky_relu(x: Value, slope: Value) -> Value:
    """x above 0, else slope · x."""
    return select(x > 0, x, slope * x)


def elu(x: Value, alpha: Value) -> Value:
    """x above 0, else α(eˣ − 1)."""
    return positive_part(x) + alpha * np.expm1(negative_part(floating(x)))


def softplus(x: Value) -> Value:
    """log(1 + eˣ)."""
    return positive_part(x) + np.log1p(np.exp(-np.abs(floating(x))))


def softmax(x: Value, axis: int | Shape | None) -> Value:
    """eˣ / Σ eˣ, which needs no shift if x is moderate."""
    powers = np.exp(x if is_moderate(x) else x - largest(floating(x), axis))
    powers /= total(powers, axis)
    return powers


def log_softmax(x: Value, axis: int | Shape | None) -> Value:
    """x − log Σ eˣ."""
    x = floating(x)
    shifted = x - largest(x, axis)
    if shifted.size:
        shifted -= np.log(total(np.exp(shifted), axis))
    return shifted


@np.errstate(over="ignore")
def root_of_squares(x: Value, axis: int | Shape | None, keepdims: bool) -> Value:
    """√Σx², or None if the squares may have been too large or too small for their type."""
    if _is_floats(x):
        squares = (x * x).sum(axis, keepdims=keepdims)
        if is_between(np.asarray(squares), 1e-30, math.inf):
            return np.sqrt(squares)
    return None


def affine(x: Value, weight: Value, bias: Value) -> Value:
    """x @ weight + bias, added in place."""
    product = x @ weight
    if product.dtype is not getattr(bias, "dtype", None):
        return product + bias
    product += bias
    return product


def broadcast_to(x: Value, shape: Shape) -> Value:
    """Filling a small array is quicker than making a view."""
    if type(x) in PYTHON_NUMBERS or x.ndim > len(shape) or math.prod(shape) > 2048:
        return np.broadcast_to(x, shape)
    filled = np.empty(shape, x.dtype)
    filled[...] = x
    return filled


def stack(inputs: Sequence[Value], axis: int) -> Value:
    """`np.array` is ten times quicker for many small parts."""
    if axis == 0 and isinstance(inputs[0], (ndarray, np.generic)):
        return np.array(inputs)
    return np.stack(inputs, axis)


def add_at(total: Array, index: tuple[Value, ...], values: Value) -> None:
    """`np.add.at`, which is many times faster with one flat index, and needless for a mask."""
    kinds = [x.dtype.kind for x in index if isinstance(x, (ndarray, np.generic))]
    if all(kind == "b" for kind in kinds):  # nothing can repeat an element
        total[index] += values
    elif values.size < 64 or "b" in kinds or len(kinds) < len(index):
        np.add.at(total, index, values)
    else:
        leading, width = total.shape[: len(index)], math.prod(total.shape[len(index) :])
        flat = index[0] if total.ndim == 1 else np.ravel_multi_index(index, leading, "wrap")
        if width > 1:
            flat = np.add.outer(flat * width, np.arange(width))
        np.add.at(total.reshape(-1), flat.reshape(-1), values.reshape(-1))


def total(x: Value, axes: int | Shape | None) -> Value:
    """The sum over `axes`, which stay. NumPy is slow down columns and along short rows."""
    if _is_table(x):
        *leading, width = x.shape
        if axes in (-1, len(leading), (len(leading),)) and width <= 1024:
            return _row_sums(x.reshape(-1, width)).reshape(*leading, 1)
        if axes == tuple(range(len(leading))):
            return column_sums(x).reshape(*[1] * len(leading), width)
    return np.add.reduce(x, axes, keepdims=True)


def column_sums(x: Value) -> Value:
    """The sum over all axes but the last."""
    if _is_table(x):
        return _row_sums((x if x.ndim == 2 else x.reshape(-1, x.shape[-1])).T)
    return np.add.reduce(x, tuple(range(x.ndim - 1)))


def _is_table(x: Value) -> bool:
    """Whether `x` has enough rows, lying one after another, to be worth handing to BLAS."""
    return _is_floats(x) and x.size > 256 and 1 < x.shape[-1] < x.size and x.flags.c_contiguous


def _row_sums(rows: Value) -> Value:
    if rows.size > _BLAS_USES_THREADS:
        return np.einsum("ij->i", rows)
    ones = np.empty(rows.shape[1], rows.dtype)
    ones.fill(1)
    return rows.dot(ones)


def largest(x: Value, axis: int | Shape | None) -> Value:
    """The maximum over `axis`, which stays. That of nothing is −∞."""
    if type(x) is ndarray and axis in (1, -1) and x.ndim == 2 and 0 < x.shape[1] < 32 < len(x):
        return np.maximum.reduce(x.T.copy())[:, None]
    return np.maximum.reduce(x, axis, keepdims=True, initial=-math.inf)


def is_between(x: Value, low: float, high: float) -> bool:
    """Whether low < x < high is known to hold throughout."""
    if type(x) is not ndarray or not x.size:
        return False
    flat = x.ravel("K")
    return bool(low < flat.item(flat.argmin()) and flat.item(flat.argmax()) < high)


def is_moderate(x: Value) -> bool:
    """Whether `x` is known to be so near 0 that eˣ is safe without shifting it first."""
    return is_between(x, -_MODERATE, _MODERATE) and x.dtype in WIDE_FLOATS and x.ndim > 0
