"""Quicker ways to make the few NumPy calls that are slow, for use in forward functions.

Each applies only to a real array. Anything else, such as the compiler's symbols, gets the plain
call on the function's last line.
"""

from __future__ import annotations

import math

import numpy as np
from numpy import ndarray

from tinygrad_ann.engine.values import Shape, Value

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
