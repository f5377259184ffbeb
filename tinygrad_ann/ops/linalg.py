"""Matrix products."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive, shape_of
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops.shapes import reshape, sum_to, swapaxes


def _matmul_by_left(g: Operand, y: Operand, a: Operand, b: Operand) -> Operand:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else reshape(g, (*g.shape, 1)) * b
    if b.ndim == 2:
        return g @ b.T
    if a.ndim == 1:
        g = reshape(g, (*g.shape[:-1], 1, g.shape[-1]))
    return sum_to(g @ swapaxes(b, -1, -2), a.shape)


def _matmul_by_right(g: Operand, y: Operand, a: Operand, b: Operand) -> Operand:
    if a.ndim == 1:
        if b.ndim == 1:
            return g * a
        return reshape(a, (*a.shape, 1)) * reshape(g, (*g.shape[:-1], 1, g.shape[-1]))
    if a.ndim == 2 and b.ndim <= 2:
        return a.T @ g
    if b.ndim == 1:
        return sum_to(reshape(g, (*g.shape, 1)) * a, b.shape)
    return sum_to(swapaxes(a, -1, -2) @ g, b.shape)


matmul: Operation = primitive("matmul", np.matmul, _matmul_by_left, _matmul_by_right)


def _affine(x: Value, weight: Value, bias: Value) -> Value:
    product = x @ weight
    if product.dtype is not bias.dtype:
        return product + bias
    product += bias
    return product


_linear: Operation = primitive(
    "linear",
    _affine,
    lambda g, y, x, weight, bias: _matmul_by_left(g, y, x, weight),
    lambda g, y, x, weight, bias: _matmul_by_right(g, y, x, weight),
    lambda g, y, x, weight, bias: sum_to(g, bias.shape),
)


def linear(x: Operand, weight: Operand, bias: Operand | None = None) -> Operand:
    """`x @ weight + bias` as one operation, over the last axis of `x`."""
    shape = shape_of(x)
    if len(shape) > 2 and all(shape):  # one large product beats a stack of small ones
        rows = linear(reshape(x, (-1, shape[-1])), weight, bias)
        return reshape(rows, shape[:-1] + rows.shape[1:])
    return matmul(x, weight) if bias is None else _linear(x, weight, bias)
