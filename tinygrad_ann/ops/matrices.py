"""Solve with, invert and factor square matrices, or stacks of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tinygrad_ann.engine.primitive import Operation, detach, primitive, shape_of
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops.reductions import product_of_others
from tinygrad_ann.ops.shapes import reshape, sum_to

inv: Operation = primitive(
    "inv",
    np.linalg.inv,
    lambda g, y, a: -(y.mT @ g @ y.mT),
    doc="The inverse of a matrix. A singular one is an error.",
)
_solve: Operation = primitive(
    "solve",
    np.linalg.solve,
    lambda g, y, a, b: sum_to(-_solve(a.mT, g) @ y.mT, a.shape),
    lambda g, y, a, b: sum_to(_solve(a.mT, g), b.shape),
)


def solve(a: Operand, b: Operand) -> Operand:
    """The x for which `a @ x` is `b`. A singular `a` is an error."""
    if len(shape_of(b)) != 1:
        return _solve(a, b)
    column = _solve(a, reshape(b, (-1, 1)))
    return column.reshape(column.shape[:-1])


def _cofactors_forward(a: Value) -> Value:
    determinant = np.linalg.det(a)
    if determinant.all():
        return determinant[..., None, None] * np.linalg.inv(a).mT
    u, singular_values, vt = np.linalg.svd(a)  # slower, but it needs no inverse
    orientation = np.sign(np.linalg.det(u @ vt))[..., None, None]
    return orientation * (u * product_of_others(singular_values, -1)[..., None, :]) @ vt


def _cofactors_rule(g: Operand, y: Operand, a: Operand) -> Operand:
    inverse = inv(_far_from_singular(a)).mT
    return (g * y).sum((-2, -1), keepdims=True) * inverse - y @ g.mT @ inverse


def _refuse_singular(a: Value) -> Value:
    if a.size and np.any(np.linalg.cond(a) > np.finfo(a.dtype).eps ** -0.75):
        raise np.linalg.LinAlgError(
            "Second derivatives of det need a matrix that is not singular, or nearly so. For a "
            "small one, write the determinant out as a sum of products."
        )
    return a


_far_from_singular: Operation = primitive("nonsingular", _refuse_singular, lambda g, y, a: g)
_cofactors: Operation = primitive("cofactors", _cofactors_forward, _cofactors_rule)
det: Operation = primitive(
    "det",
    np.linalg.det,
    lambda g, y, a: g[..., None, None] * _cofactors(a),
    doc="The determinant. At a singular matrix its gradient is exact, and its Hessian an error.",
)
_slogdet: Operation = primitive(
    "slogdet",
    lambda a: np.array(np.linalg.slogdet(a)),
    lambda g, y, a: g[1, ..., None, None] * inv(a).mT,
)


class SlogdetResult(NamedTuple):
    """A determinant, as `sign * exp(logabsdet)`."""

    sign: Operand
    logabsdet: Operand


def slogdet(a: Operand) -> SlogdetResult:
    """The sign of the determinant, which has no gradient, and the logarithm of its size."""
    both = _slogdet(a)
    return SlogdetResult(detach(both)[0], both[1])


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
    doc="The lower triangle L for which L @ L.T is the matrix. As in NumPy, only the matrix's "
    "lower triangle is read, so only that gets a gradient.",
)
