"""Eigenvalues and singular values, with their vectors, of matrices or stacks of them.

One call of LAPACK gives all of the factors, as constants. Each is then joined to the matrix by an
operation of its own, so a function of the values alone never meets the rule for the vectors,
which divides by the gaps between the values.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.engine.primitive import Operation, Refusal, primitive
from tinygrad_ann.engine.values import Operand, Shape, Value
from tinygrad_ann.ops import batching
from tinygrad_ann.ops.arithmetic import sign, where
from tinygrad_ann.ops.guards import no_derivative_at
from tinygrad_ann.ops.matrices import far_from_singular, inv, matrix_shape
from tinygrad_ann.ops.shapes import matrix_transpose, split
from tinygrad_ann.ops.take_repeat_pad import pad

_REPEATED = (
    "Eigenvalues repeat here, so their eigenvectors have no derivative, and the eigenvalues have "
    "only a first. Use the eigenvalues alone, pick out only the vectors that you need, or write "
    "the function with solve, cholesky or slogdet. If they are only close, use float64."
)
_REPEATED_OR_ZERO = (
    "Singular values repeat or are 0 here, so their vectors have no derivative, and the values "
    "have only a first. Use the values alone, pick out only the vectors that you need (as "
    "full_matrices=False does), or write the function with pinv, solve or qr. If they are only "
    "close, use float64."
)
_DEFECTIVE = "This matrix lacks a full set of eigenvectors, so its eigenvalues have no derivative."


def _joined(factors: Sequence[Value], a: Value) -> Value:
    """The factors of each matrix in one row, since an operation has one output."""
    stack = a.shape[:-2]
    rows = [x.reshape(*stack, math.prod(x.shape[len(stack) :])) for x in factors]
    return np.concatenate(rows, -1)


def _parted(rows: Operand, *shapes: Shape) -> list[Operand]:
    parts = split(rows, list(accumulate(map(math.prod, shapes[:-1]))), -1)
    return [x.reshape(rows.shape[:-1] + shape) for x, shape in zip(parts, shapes)]


def _gaps(values: Operand) -> Operand:
    return values[..., None, :] - values[..., None]


def _negligible(x: Operand, values: Operand) -> Operand:
    """Where `x` is so small beside the largest value that dividing by it would magnify rounding."""
    if not values.shape[-1]:
        return x != x
    return abs(x) <= np.finfo(values.dtype).eps ** 0.75 * abs(values).max(-1)[..., None, None]


def _repeated(values: Operand) -> Operand:
    """A row that says which of `values` have an equal."""
    return _negligible(_gaps(values), values).sum(-2, keepdims=True) > 1


def _over_gaps(x: Operand, values: Operand) -> Operand:
    """xᵢⱼ / (valueⱼ − valueᵢ), or 0 where there is no gap."""
    gaps = _gaps(values)
    return x / where(_negligible(gaps, values), math.inf, gaps)


def _shared_among_ties(g: Operand, values: Operand) -> Operand:
    tied = _gaps(values) == 0
    return where(tied, g[..., None], 0).sum(-2) / tied.sum(-2)


# Eigenvalues w and eigenvectors v


def _eig_forward(a: Value, triangle: Any) -> Value:
    factors = np.linalg.eigh(a, triangle) if triangle else np.linalg.eig(a)
    if np.any(factors.eigenvalues.imag):
        raise Refusal(
            "This matrix has complex eigenvalues, and complex numbers are not supported. If it "
            "is symmetric, use eigh or eigvalsh."
        )
    return _joined([x.real for x in factors], a)


def _dual(v: Operand, symmetric: bool) -> Operand:
    return v if symmetric else inv(far_from_singular(v, why=_DEFECTIVE)).mT


def _eigenvalues_rule(
    g: Operand, y: Operand, a: Operand, w: Operand, v: Operand, symmetric: bool
) -> Operand:
    v = _eigenvectors(a, w, v, symmetric)
    return (_dual(v, symmetric) * _shared_among_ties(g, w)[..., None, :]) @ v.mT


def _eigenvectors_rule(
    g: Operand, y: Operand, a: Operand, w: Operand, v: Operand, symmetric: bool
) -> Operand:
    g = g - y * (g * y).sum(-2, keepdims=True)  # a unit vector cannot grow
    turns = _over_gaps(y.mT @ g, _eigenvalues(a, w, v, symmetric=symmetric))
    return _dual(y, symmetric) @ turns @ y.mT


_eig: Operation = primitive("eig_factors", _eig_forward, None, batches=batching.leading)
_eigenvalues: Operation = primitive(
    "eigenvalues",
    lambda a, w, v, symmetric: w,
    _eigenvalues_rule,
    None,
    None,
    batches=batching.leading,
)
_all_eigenvectors: Operation = primitive(
    "eigenvectors",
    lambda a, w, v, symmetric: v,
    _eigenvectors_rule,
    None,
    None,
    batches=batching.leading,
)


def _eigenvectors(a: Operand, w: Operand, v: Operand, symmetric: bool) -> Operand:
    vectors = _all_eigenvectors(a, w, v, symmetric=symmetric)
    return no_derivative_at(vectors, _repeated(w), _REPEATED)


class EigResult(NamedTuple):
    """Eigenvalues, and a matrix that has a unit eigenvector for each as a column."""

    eigenvalues: Operand
    eigenvectors: Operand


def _decomposed(a: Operand, triangle: str | None) -> EigResult:
    symmetric = triangle is not None
    _, n = matrix_shape(a, "eig", square=True)
    w, v = _parted(_eig(a, triangle=triangle), (n,), (n, n))
    return EigResult(_eigenvalues(a, w, v, symmetric=symmetric), _eigenvectors(a, w, v, symmetric))


def mirrored(a: Operand, triangle: str = "L") -> Operand:
    """The symmetric matrix that has the lower or upper triangle of `a`."""
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}.")
    lower = np.tri(*matrix_shape(a, "A symmetric decomposition", square=True), dtype=bool)
    return where(lower if triangle.upper() == "L" else lower.T, a, matrix_transpose(a))


def eigh(a: Operand, UPLO: str = "L") -> EigResult:
    """The rising `eigenvalues` of a symmetric matrix, and its `eigenvectors` as columns.

    As in NumPy, only the lower triangle is read, or with "U" the upper, and only that gets a
    gradient.
    """
    return _decomposed(mirrored(a, UPLO), UPLO)


def eigvalsh(a: Operand, UPLO: str = "L") -> Operand:
    """The eigenvalues from `eigh`. Equal ones share their gradients equally."""
    return eigh(a, UPLO).eigenvalues


def eig(a: Operand) -> EigResult:
    """The `eigenvalues` and `eigenvectors` of any square matrix. Complex ones are an error."""
    return _decomposed(a, None)


def eigvals(a: Operand) -> Operand:
    """The eigenvalues from `eig`."""
    return eig(a).eigenvalues


# a = u @ diag(s) @ vᵀ. The right vectors of a are the left vectors of aᵀ, so one rule serves both.


def _padded(s: Operand, u: Operand) -> Operand:
    """A singular value for each column of `u`: those that only fill it up have 0."""
    return pad(s, [(0, 0)] * (s.ndim - 1) + [(0, u.shape[-1] - s.shape[-1])])


def _singular_values_rule(
    g: Operand, y: Operand, a: Operand, u: Operand, s: Operand, v: Operand
) -> Operand:
    u, v = u[..., : s.shape[-1]], v[..., : s.shape[-1]]
    left = _singular_vectors(a, u, s, v)
    left = no_derivative_at(left, s[..., None, :] == 0, _REPEATED_OR_ZERO)  # a kink, as in |x|
    g = _shared_among_ties(g, s) * sign(y)
    return (left * g[..., None, :]) @ _singular_vectors(a.mT, v, s, u).mT


def _singular_vectors_rule(
    g: Operand, y: Operand, a: Operand, u: Operand, s: Operand, v: Operand
) -> Operand:
    k = s.shape[-1]
    values, overlaps = singular_values(a, u, s, v), y.mT @ g
    each, row = _padded(values, u), values[..., None, :]
    sums = row + each[..., None]
    turns = _over_gaps(overlaps - overlaps.mT, each)[..., :k] * (row / (sums + (sums == 0)))
    part = y @ turns
    if u.shape[-1] < u.shape[-2]:  # the vectors can also leave the space that they span
        part = part + (g - y @ overlaps) / (row + (row == 0))
    return part @ _singular_vectors(a.mT, v[..., :k], s, u).mT


_svd: Operation = primitive(
    "svd_factors",
    lambda a, full: _joined(np.linalg.svd(a, full), a),
    None,
    batches=batching.leading,
)
singular_values: Operation = primitive(
    "singular_values",
    lambda a, u, s, v: s,
    _singular_values_rule,
    None,
    None,
    None,
    batches=batching.leading,
)
_all_singular_vectors: Operation = primitive(
    "singular_vectors",
    lambda a, u, s, v: u,
    _singular_vectors_rule,
    None,
    None,
    None,
    batches=batching.leading,
)


def _singular_vectors(a: Operand, u: Operand, s: Operand, v: Operand) -> Operand:
    loose = _repeated(_padded(s, u))
    if u.shape[-1] < u.shape[-2]:  # the directions that u leaves out have the value 0 as well
        loose = loose | _negligible(s[..., None, :], s)
    return no_derivative_at(_all_singular_vectors(a, u, s, v), loose, _REPEATED_OR_ZERO)


def constant_svd(a: Operand, full: bool = False) -> tuple[Operand, Operand, Operand]:
    """u, s and v, with no gradient."""
    m, n = matrix_shape(a, "svd")
    k = min(m, n)
    u, s, vh = _parted(_svd(a, full=full), (m, m if full else k), (k,), (n if full else k, n))
    return u, s, vh.mT


class SVDResult(NamedTuple):
    """A matrix, as `U @ diag(S) @ Vh`."""

    U: Operand
    S: Operand
    Vh: Operand


def svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """`U`, the falling singular values `S`, and `Vh`, for which `U @ diag(S) @ Vh` is `a`."""
    a = mirrored(a) if hermitian else a
    if not compute_uv:
        return svdvals(a)
    u, s, v = constant_svd(a, full_matrices)
    right = _singular_vectors(matrix_transpose(a), v, s, u)
    return SVDResult(_singular_vectors(a, u, s, v), singular_values(a, u, s, v), right.mT)


def svdvals(a: Operand) -> Operand:
    """The singular values. Equal ones share their gradients equally, and 0 has slope 0."""
    return singular_values(a, *constant_svd(a))
