"""NumPy functions that need no rule of their own, because they are written with operations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tinygrad_ann.engine.primitive import shape_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.arithmetic import multiply
from tinygrad_ann.ops.linalg import matmul
from tinygrad_ann.ops.matrices import inv
from tinygrad_ann.ops.pytorch_hints import explains_keywords
from tinygrad_ann.ops.reductions import mean, sum
from tinygrad_ann.ops.shapes import copy, moveaxis, reshape, side_by_side
from tinygrad_ann.ops.take_repeat_pad import flip, take


def fliplr(x: Operand) -> Operand:
    """Reverse the order of the columns."""
    return flip(x, 1)


def flipud(x: Operand) -> Operand:
    """Reverse the order of the rows."""
    return flip(x, 0)


@explains_keywords
def average(
    x: Operand, axis: int | None = None, weights: Operand = None, *, keepdims: bool = False
) -> Operand:
    """The mean, with `weights` in the shape of `x`, or one for each place along `axis`."""
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    shape = shape_of(x)
    if shape_of(weights) != shape:
        if not isinstance(axis, int) or shape_of(weights) != (shape[axis],):
            raise ValueError(
                f"Weights of shape {shape_of(weights)} fit neither shape {shape} nor axis {axis}."
            )
        weights = moveaxis(reshape(weights, (-1, *[1] * (len(shape) - 1))), 0, axis)
    total = sum(multiply(x, weights), axis, keepdims=keepdims)
    return total / sum(weights, axis, keepdims=keepdims)


def polyval(p: Operand, x: Operand) -> Operand:
    """The polynomial with coefficients `p`, highest power first, at `x`."""
    total = multiply(x, 0)
    for coefficient in p:
        total = total * x + coefficient
    return total


def cross(a: Operand, b: Operand) -> Operand:
    """The cross product of vectors of length 3, along the last axis."""
    if shape_of(a)[-1:] != (3,) or shape_of(b)[-1:] != (3,):
        raise ValueError(f"cross needs length 3, not shapes {shape_of(a)} and {shape_of(b)}.")
    after, before = [1, 2, 0], [2, 0, 1]
    return take(a, after, -1) * take(b, before, -1) - take(a, before, -1) * take(b, after, -1)


def kron(a: Operand, b: Operand) -> Operand:
    """The Kronecker product: each element of `a` becomes that element times all of `b`."""
    a, b = side_by_side(a, b)
    left, right = shape_of(a), shape_of(b)
    left, right = (1,) * (len(right) - len(left)) + left, (1,) * (len(left) - len(right)) + right
    a = reshape(a, tuple(length for n in left for length in (n, 1)))
    b = reshape(b, tuple(length for n in right for length in (1, n)))
    return reshape(a * b, tuple(m * n for m, n in zip(left, right)))


def multi_dot(arrays: Sequence[Operand]) -> Operand:
    """The product of several matrices, from left to right. The first and last may be vectors."""
    return reduce(matmul, arrays)


def matrix_power(a: Operand, n: int) -> Operand:
    """`a @ a @ ...`, `n` times. A negative `n` gives that power of the inverse."""
    shape = shape_of(a)
    if len(shape) < 2 or shape[-1] != shape[-2] or not isinstance(n, (int, np.integer)):
        raise ValueError(f"matrix_power needs a square matrix and an integer, not {shape} and {n}.")
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 0:
        return multiply(a, 0) + np.eye(shape[-1], dtype=bool)
    if n == 1:
        return copy(a)
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half
