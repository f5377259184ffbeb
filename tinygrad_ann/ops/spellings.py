"""NumPy's other names for our operations. They work through `np.`, and have no `tg.` name."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, shape_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.reductions import Axis, _as_lines, axes_of


def _vector_norm(x: Operand, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Operand:
    axes = axes_of(x, axis)
    lengths = ops.norm(_as_lines(x, axes), ord, -1)
    return ops.expand_dims(lengths, axes) if keepdims else lengths


def _cond(x: Operand, p: Any = None) -> Operand:
    if p in (None, 2, -2):
        s = ops.svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return ops.norm(x, p, (-2, -1)) * ops.norm(ops.inv(x), p, (-2, -1))


def _tensorinv(a: Operand, ind: int = 2) -> Operand:
    inverse = ops.inv(ops.reshape(a, (math.prod(a.shape[:ind]), -1)))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


def _tensorsolve(a: Operand, b: Operand, axes: Any = None) -> Operand:
    a = a if axes is None else ops.moveaxis(a, axes, range(-len(axes), 0))
    unknowns = shape_of(a)[len(shape_of(b)) :]
    return ops.solve(ops.reshape(a, (-1, math.prod(unknowns))), ops.ravel(b)).reshape(unknowns)


def _vecdot(a: Operand, b: Operand, *, axis: int = -1) -> Operand:
    rows, columns = ops.moveaxis(a, axis, -1)[..., None, :], ops.moveaxis(b, axis, -1)[..., None]
    return (rows @ columns)[..., 0, 0]


def _half_turn(direction: int) -> Operation:
    def shifted(x: Operand, axes: Axis = None) -> Operand:
        axes = axes_of(x, axes)
        return ops.roll(x, [direction * (x.shape[i] // 2) for i in axes], axes)

    return shifted


def _each(operation: Operation) -> Operation:
    return lambda *xs: operation(*xs) if len(xs) == 1 else tuple(map(operation, xs))


def _broadcast_arrays(*xs: Operand) -> tuple[Operand, ...]:
    shape = np.broadcast_shapes(*map(shape_of, xs))
    return tuple(ops.broadcast_to(x, shape) for x in xs)


_LOG_2 = math.log(2)

# Each key is a path under `np.`.
SPELLINGS: dict[str, Operation] = {
    "fabs": ops.abs,
    "rint": ops.round,
    "around": ops.round,
    "fix": ops.trunc,
    "amax": ops.max,
    "amin": ops.min,
    "radians": ops.deg2rad,
    "degrees": ops.rad2deg,
    "divmod": lambda a, b: (ops.floor_divide(a, b), ops.remainder(a, b)),
    "logaddexp2": lambda a, b: (
        ops.logaddexp(ops.multiply(a, _LOG_2), ops.multiply(b, _LOG_2)) / _LOG_2
    ),
    # A Tensor is real.
    "real": ops.copy,
    "conj": ops.copy,
    "real_if_close": lambda x, tol=100: ops.copy(x),
    "imag": lambda x: ops.where(False, x, False),
    "angle": lambda x, deg=False: ops.arctan2(0, x) * (180 / math.pi if deg else 1),
    "atleast_1d": _each(ops.atleast_1d),
    "atleast_2d": _each(ops.atleast_2d),
    "atleast_3d": _each(ops.atleast_3d),
    "broadcast_arrays": _broadcast_arrays,
    "unstack": lambda x, axis=0: tuple(ops.moveaxis(x, axis, 0)),
    "diagflat": lambda x, k=0: ops.diag(ops.ravel(x), k),
    "fft.fftshift": _half_turn(1),
    "fft.ifftshift": _half_turn(-1),
    "vecdot": _vecdot,
    "matvec": lambda a, x: ops.matmul(a, ops.expand_dims(x, -1))[..., 0],
    "vecmat": lambda x, a: ops.matmul(ops.expand_dims(x, -2), a)[..., 0, :],
    "linalg.vecdot": _vecdot,
    "linalg.matmul": ops.matmul,
    "linalg.outer": ops.outer,
    "linalg.cross": ops.cross,
    "linalg.tensordot": ops.tensordot,
    "linalg.matrix_transpose": ops.matrix_transpose,
    "linalg.diagonal": lambda x, offset=0: ops.diagonal(x, offset, -2, -1),
    "linalg.trace": lambda x, offset=0: ops.trace(x, offset, -2, -1),
    "linalg.cholesky": lambda a, upper=False: ops.cholesky(a.mT).mT if upper else ops.cholesky(a),
    "linalg.vector_norm": _vector_norm,
    "linalg.matrix_norm": lambda x, keepdims=False, ord="fro": ops.norm(x, ord, (-2, -1), keepdims),
    "linalg.cond": _cond,
    "linalg.tensorinv": _tensorinv,
    "linalg.tensorsolve": _tensorsolve,
}
