"""Solve with, invert and factor square matrices, or stacks of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive, shape_of
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops import batching
from tinygrad_ann.ops.arithmetic import multiply
from tinygrad_ann.ops.reductions import product_of_others
from tinygrad_ann.ops.shapes import copy, sum_to


def matrix_shape(a: Operand, user: str, square: bool = False) -> tuple[int, int]:
    """The numbers of rows and columns, or an error for the operation `user`."""
    shape = shape_of(a)
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        raise np.linalg.LinAlgError(
            f"{user} needs a {'square ' * square}matrix, not shape {shape}."
        )
    return shape[-2], shape[-1]


inv: Operation = primitive(
    "inv",
    np.linalg.inv,
    lambda g, y, a: -(y.mT @ g @ y.mT),
    batches=batching.leading,
    doc="The inverse of a matrix. A singular one is an error.",
)


def _solve_transposed(a: Operand, g: Operand, vectors: bool) -> Operand:
    """A⁻ᵀg. NumPy would take a stack of vectors for a matrix, so they go in as columns."""
    return solve(a.mT, g[..., None])[..., 0] if vectors and g.ndim > 1 else solve(a.mT, g)


def _solve_by_matrix(g: Operand, y: Operand, a: Operand, b: Operand) -> Operand:
    by_b = _solve_transposed(a, g, vectors=b.ndim == 1)
    return sum_to(-by_b[..., None] * y[..., None, :] if b.ndim == 1 else -by_b @ y.mT, a.shape)


def _solve_rows(call: batching.Batch) -> Operand:
    a, b = call.inputs
    if len(call.shape(1)) == 1:
        return batching.pointwise(call._replace(inputs=[a, b[..., None]]))[..., 0]
    return batching.pointwise(call)


solve: Operation = primitive(
    "solve",
    np.linalg.solve,
    _solve_by_matrix,
    lambda g, y, a, b: sum_to(_solve_transposed(a, g, vectors=b.ndim == 1), b.shape),
    batches=_solve_rows,
    doc="The x for which `a @ x` is `b`. A singular `a` is an error.",
)


def _cofactors_forward(a: Value, determinant: Value) -> Value:
    determinant = np.asarray(determinant, a.dtype)
    size, limits = np.abs(determinant), np.finfo(a.dtype)
    if ((limits.tiny < size) & (size < limits.max)).all() or not np.isfinite(a).all():
        return determinant[..., None, None] * np.linalg.inv(a).mT
    u, singular_values, vt = np.linalg.svd(a)  # slower, but it needs no inverse or determinant
    orientation = np.sign(np.linalg.det(u @ vt))[..., None, None]
    return orientation * (u * product_of_others(singular_values, -1)[..., None, :]) @ vt


def _cofactors_rule(g: Operand, y: Operand, a: Operand, determinant: Operand) -> Operand:
    # The determinant is passed only to save computing it again: this covers its change too.
    why = (
        "Second derivatives of det need a matrix that is not singular, or nearly so. For a small "
        "one, write the determinant out as a sum of products."
    )
    inverse = inv(far_from_singular(a, why=why)).mT
    return (g * y).sum((-2, -1), keepdims=True) * inverse - y @ g.mT @ inverse


def _refuse_singular(a: Value, why: str) -> Value:
    if a.size and np.any(np.linalg.cond(a) > np.finfo(a.dtype).eps ** -0.75):
        raise np.linalg.LinAlgError(why)
    return a


far_from_singular: Operation = primitive(
    "nonsingular", _refuse_singular, lambda g, y, a, why: g, batches=batching.leading
)
_cofactors: Operation = primitive(
    "cofactors", _cofactors_forward, _cofactors_rule, None, batches=batching.leading
)
det: Operation = primitive(
    "det",
    np.linalg.det,
    lambda g, y, a: g[..., None, None] * _cofactors(a, y),
    batches=batching.leading,
    doc="The determinant. At a singular matrix its gradient is exact, and its Hessian an error.",
)
# One factorisation gives both parts. The logarithm is then joined to the matrix that it came from.
_slogdet: Operation = primitive(
    "slogdet",
    lambda a: np.array(np.linalg.slogdet(a)),
    None,
    batches=lambda call: batching.leading(call).swapaxes(0, 1),
)
_logabsdet: Operation = primitive(
    "logabsdet",
    lambda a, both: both[1],
    lambda g, y, a, both: g[..., None, None] * inv(a).mT,
    None,
    batches=lambda call: call.run(call.inputs[0], call.inputs[1].swapaxes(0, 1)),
)


class SlogdetResult(NamedTuple):
    """A determinant, as `sign * exp(logabsdet)`."""

    sign: Operand
    logabsdet: Operand


def slogdet(a: Operand) -> SlogdetResult:
    """The sign of the determinant, which has no gradient, and the logarithm of its size."""
    both = _slogdet(a)
    return SlogdetResult(both[0], _logabsdet(a, both))


def _cholesky_rule(g: Operand, y: Operand, a: Operand) -> Operand:
    n = a.shape[-1]
    lower = np.tri(n, dtype=a.dtype) - np.eye(n, dtype=a.dtype) / 2  # with half of the diagonal
    inverse = inv(y)
    gradient = inverse.mT @ (lower * (y.mT @ g)) @ inverse
    return lower * (gradient + gradient.mT)


cholesky: Operation = primitive(
    "cholesky",
    lambda a: np.linalg.cholesky(a),
    _cholesky_rule,
    batches=batching.leading,
    doc="The lower triangle L for which L @ L.T is the matrix. As in NumPy, only the matrix's "
    "lower triangle is read, so only that gets a gradient.",
)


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
