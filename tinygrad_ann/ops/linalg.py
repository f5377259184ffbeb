"""Products of vectors, matrices and stacks of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_ann.engine.primitive import Operation, primitive, shape_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops import batching, faster_numpy
from tinygrad_ann.ops.arithmetic import multiply
from tinygrad_ann.ops.shapes import moveaxis, ravel, reshape, side_by_side, sum_to, transpose
from tinygrad_ann.ops.take_repeat_pad import diagonal, take


def _matmul_by_left(g: Operand, y: Operand, a: Operand, b: Operand) -> Operand:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    if b.ndim == 2:
        return g @ b.T
    return sum_to((g[..., None, :] if a.ndim == 1 else g) @ b.mT, a.shape)


def _matmul_by_right(g: Operand, y: Operand, a: Operand, b: Operand) -> Operand:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * g[..., None, :]
    if b.ndim > 2:
        return sum_to(a.mT @ g, b.shape)
    if a.ndim > 2:  # every matrix in the stack met the same b: one large product adds them up
        rows = math.prod(a.shape[:-1])
        a, g = a.reshape((rows, a.shape[-1])), g.reshape((rows, *b.shape[1:]))
    return a.T @ g


matmul: Operation = primitive(
    "matmul",
    np.matmul,
    _matmul_by_left,
    _matmul_by_right,
    role="product",
    batches=batching.product,
    doc="a @ b, for vectors, matrices and stacks of matrices.",
)


_linear: Operation = primitive(
    "linear",
    lambda x, weight, bias: x @ weight + bias,
    lambda g, y, x, weight, bias: _matmul_by_left(g, y, x, weight),
    lambda g, y, x, weight, bias: _matmul_by_right(g, y, x, weight),
    lambda g, y, x, weight, bias: sum_to(g, bias.shape),
    quick=faster_numpy.affine,
    role="product",
    batches=batching.affine,
)


def linear(x: Operand, weight: Operand, bias: Operand | None = None) -> Operand:
    """`x @ weight + bias` as one operation, over the last axis of `x`."""
    if bias is not None and (len(shape_of(weight)) != 2 or len(shape_of(bias)) > 1):
        return matmul(x, weight) + bias
    shape = shape_of(x)
    if len(shape) > 2 and all(shape) and len(shape_of(weight)) == 2:
        rows = linear(reshape(x, (-1, shape[-1])), weight, bias)  # beats a stack of small products
        return reshape(rows, shape[:-1] + rows.shape[1:])
    return matmul(x, weight) if bias is None else _linear(x, weight, bias)


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Operand:
    """Sum products over the last `axes` of `a` and the first of `b`, or two lists of axes."""
    a, b = side_by_side(a, b)
    left, right = shape_of(a), shape_of(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, len(left)), normalize_axis_tuple(of_b, len(right))
    shared = [left[i] for i in of_a]
    if shared != [right[i] for i in of_b]:
        raise ValueError(f"Axes {of_a} of shape {left} do not match axes {of_b} of shape {right}.")
    rest_a = [i for i in range(len(left)) if i not in of_a]
    rest_b = [i for i in range(len(right)) if i not in of_b]
    rows, columns = [left[i] for i in rest_a], [right[i] for i in rest_b]
    a, b = transpose(a, [*rest_a, *of_a]), transpose(b, [*of_b, *rest_b])
    a = reshape(a, (math.prod(rows), math.prod(shared))) if rows else ravel(a)
    b = reshape(b, (math.prod(shared), math.prod(columns))) if columns else ravel(b)
    return reshape(matmul(a, b), (*rows, *columns))


def dot(a: Operand, b: Operand) -> Operand:
    """Sum products over the last axis of `a` and the last but one, or only, axis of `b`."""
    if not shape_of(a) or not shape_of(b):
        return multiply(a, b)
    return matmul(a, b) if len(shape_of(b)) <= 2 else tensordot(a, b, (-1, -2))


def inner(a: Operand, b: Operand) -> Operand:
    """Sum products over the last axis of each."""
    return tensordot(a, b, (-1, -1)) if shape_of(a) and shape_of(b) else multiply(a, b)


def vdot(a: Operand, b: Operand) -> Operand:
    """The dot product of `a` and `b`, flattened."""
    return matmul(*map(ravel, side_by_side(a, b)))


def outer(a: Operand, b: Operand) -> Operand:
    """Every element of `a` times every element of `b`, as a matrix."""
    a, b = side_by_side(a, b)
    return matmul(reshape(a, (-1, 1)), reshape(b, (1, -1)))


def trace(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Operand:
    """The sum of a `diagonal`."""
    return diagonal(x, offset, axis1, axis2).sum(-1)


def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Operand:
    """The cross product of vectors of length 3, along the last axis unless another is named."""
    if axis is not None:
        axisa = axisb = axisc = axis
    if not all(shape_of(x) and shape_of(x)[i] == 3 for x, i in ((a, axisa), (b, axisb))):
        raise ValueError(f"cross needs length 3, not shapes {shape_of(a)} and {shape_of(b)}.")
    a, b = (x if i == -1 else moveaxis(x, i, -1) for x, i in ((a, axisa), (b, axisb)))
    after, before = [1, 2, 0], [2, 0, 1]
    product = take(a, after, -1) * take(b, before, -1) - take(a, before, -1) * take(b, after, -1)
    return product if axisc == -1 else moveaxis(product, -1, axisc)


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
