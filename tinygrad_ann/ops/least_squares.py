"""Triangular systems, the QR factors, the pseudo-inverse and least squares."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive, shape_of
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops import batching
from tinygrad_ann.ops.arithmetic import where
from tinygrad_ann.ops.guards import no_derivative_at, unless
from tinygrad_ann.ops.linalg import matmul
from tinygrad_ann.ops.matrices import matrix_shape
from tinygrad_ann.ops.operands import as_operand
from tinygrad_ann.ops.shapes import expand_dims, matrix_transpose, sum_to
from tinygrad_ann.ops.spectra import constant_svd, mirrored, singular_values
from tinygrad_ann.ops.take_repeat_pad import diagonal, tril, triu


def _substitute(a: Value, b: Value, lower: bool) -> Value:
    """Solve for one half of the unknowns and then the other: n² steps, where `solve` takes n³."""
    if lower:
        return _substitute(a[..., ::-1, ::-1], b[..., ::-1, :], lower=False)[..., ::-1, :]
    if a.shape[-1] <= 64:
        return np.linalg.solve(np.triu(a), b)
    half = a.shape[-1] // 2
    last = _substitute(a[..., half:, half:], b[..., half:, :], lower)
    rest = b[..., :half, :] - np.ascontiguousarray(a[..., :half, half:]) @ last
    return np.concatenate([_substitute(a[..., :half, :half], rest, lower), last], -2)


def _substitute_by_matrix(g: Operand, y: Operand, a: Operand, b: Operand, lower: bool) -> Operand:
    whole = sum_to(-_solve_triangular(a.mT, g, lower=not lower) @ y.mT, a.shape)
    return tril(whole) if lower else triu(whole)


_solve_triangular: Operation = primitive(
    "solve_triangular",
    _substitute,
    _substitute_by_matrix,
    lambda g, y, a, b, lower: sum_to(_solve_triangular(a.mT, g, lower=not lower), b.shape),
    batches=batching.pointwise,
)


def solve_triangular(
    a: Operand, b: Operand, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Operand:
    """`solve` with only the upper or `lower` triangle of `a`. The arguments are SciPy's."""
    _, n = matrix_shape(a, "solve_triangular", square=True)
    if shape_of(b)[-2:][:1] != (n,):
        raise ValueError(f"A matrix of shape {shape_of(a)} cannot solve for shape {shape_of(b)}.")
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 'N', or 'T' to solve with the transpose, not {trans!r}.")
    if unit_diagonal:
        a = where(np.eye(n, dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = matrix_transpose(a), not lower
    if len(shape_of(b)) == 1:
        return _solve_triangular(a, expand_dims(b, -1), lower=lower)[..., 0]
    return _solve_triangular(a, b, lower=lower)


def _rounding(x: Operand, a: Operand) -> float:
    """The relative error to expect in `x`, a factor of `a`."""
    return float(np.finfo(x.dtype).eps) * max(shape_of(a)[-2:])


def _orthonormal_rule(g: Operand, y: Operand, a: Operand, mode: str) -> Operand:
    g, q = g[..., : a.shape[-1]], y[..., : a.shape[-1]]
    r, overlaps = q.mT @ a, q.mT @ g
    dependent = abs(diagonal(r, 0, -2, -1)) <= _rounding(r, a) * abs(r).sum(-2)
    r = unless(r, dependent, why="qr has no derivative here: the columns are not independent.")
    return _solve_triangular(
        r, (g - q @ (overlaps - tril(overlaps - overlaps.mT))).mT, lower=False
    ).mT


_orthonormal: Operation = primitive(
    "q_factor", lambda a, mode: np.linalg.qr(a, mode).Q, _orthonormal_rule, batches=batching.leading
)


class QRResult(NamedTuple):
    """A matrix, as `Q @ R`."""

    Q: Operand
    R: Operand


def qr(a: Operand, mode: str = "reduced") -> Any:
    """Orthonormal columns `Q` and an upper triangle `R`, for which `Q @ R` is `a`.

    With "complete", Q is square, and the columns that fill it up have no derivative. "r" gives R.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr's mode must be 'reduced', 'complete' or 'r', not {mode!r}.")
    (m, n), a = matrix_shape(a, "qr"), as_operand(a)
    q = _orthonormal(a[..., :m] if m < n else a, mode="reduced" if mode == "r" else mode)
    r = triu(q.mT @ a)
    if mode == "complete" and m > n:
        why = "The columns that fill up Q have no derivative: use mode='reduced'."
        q = no_derivative_at(q, np.arange(m) >= n, why)
    return r if mode == "r" else QRResult(q, r)


def _pinv_rule(g: Operand, y: Operand, a: Operand, inverse: Operand, truncated: Operand) -> Operand:
    why = (
        "This cut-off drops singular values that are not 0, and the pseudo-inverse has no rule "
        "for that. Lower the cut-off, or build the truncated inverse from svd."
    )
    g = unless(g, truncated, why=why)
    if is_wide := a.shape[-2] < a.shape[-1]:  # so that each square matrix below is the small one
        g, y, a = g.mT, y.mT, a.mT
    left, right = g.mT @ (y @ y.mT), y.mT @ (y @ g.mT)
    part = (left - a @ (y @ left)) + (right - right @ (y @ a)) - y.mT @ (g @ y.mT)
    return part.mT if is_wide else part


_pinv: Operation = primitive(
    "pseudo_inverse",
    lambda a, inverse, truncated: inverse,
    _pinv_rule,
    None,
    None,
    batches=batching.leading,
)


def _inverted(a: Operand, u: Operand, s: Operand, v: Operand, cut: Any) -> tuple[Operand, Operand]:
    """The pseudo-inverse and the rank, from the singular values above `cut` × the largest."""
    kept = s > expand_dims(cut, -1) * s[..., :1]
    inverse = (v / where(kept, s, np.inf)[..., None, :]) @ u.mT
    return _pinv(a, inverse, ~kept & (s > 10 * _rounding(s, a) * s[..., :1])), kept.sum(-1)


def pinv(a: Operand, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Operand:
    """The pseudo-inverse. Its derivatives are those at a constant rank.

    Singular values up to `rcond`, or else `rtol`, times the largest count as 0. With `rtol=None`,
    that is as much as rounding can explain.
    """
    a, cut = mirrored(a) if hermitian else a, rtol if rcond is None else rcond
    u, s, v = constant_svd(a)
    return _inverted(a, u, s, v, _rounding(s, a) if cut is None else cut)[0]


def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> tuple[Operand, ...]:
    """The shortest x that brings `a @ x` nearest to `b`, the squared residuals, the rank and S.

    The residuals are empty unless `a` has more rows than columns, whatever its rank.
    """
    if len(shape_of(a)) != 2 or len(shape_of(b)) > 2 or shape_of(b)[:1] != shape_of(a)[:1]:
        raise ValueError(
            f"lstsq needs one matrix, and a vector or matrix with as many rows, not shapes "
            f"{shape_of(a)} and {shape_of(b)}. For stacks, write pinv(a) @ b."
        )
    (m, n), (u, s, v) = shape_of(a), constant_svd(a)
    inverse, rank = _inverted(a, u, s, v, _rounding(s, a) if rcond is None or rcond < 0 else rcond)
    x = matmul(inverse, b)
    residuals = ((matmul(a, x) - b) ** 2).sum(0).reshape(-1)
    return x, residuals if m > n else residuals[:0], rank, singular_values(a, u, s, v)
