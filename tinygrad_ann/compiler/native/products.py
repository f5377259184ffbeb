"""Multiply matrices that fit in the cache, where a call of BLAS would cost as much as the work.

The result is computed a *tile* at a time, small enough to stay in vector registers. Large
products go to BLAS.
"""

from __future__ import annotations

import math
import operator
from functools import reduce

import numpy as np

from tinygrad_ann.compiler.native.symbols import Statement, Symbol, Unsupported
from tinygrad_ann.compiler.native.tasks import (
    PARTS,
    Task,
    address,
    kernel_source,
    shares,
)
from tinygrad_ann.compiler.native.tiles import DOT_TILE, REGISTERS, lanes

WORTH_BLAS = 2**28  # multiplications in one product
DEPTH = 256  # how much of the shared axis one pass covers, so that its part of b stays cached
SPARSE_FROM = 0.6  # the share of zeros from which skipping them pays
LONG_DOT = 48  # from this length on, adding up a vector's lanes costs less than transposing b


def matmul(a: Symbol, b: Symbol) -> Symbol:
    """`a @ b`, as statements."""
    script, sample = a.script, np.asarray(a.array @ b.array)
    if sample.dtype not in (np.float32, np.float64) or not (a.size and b.size):
        raise Unsupported("a product of this kind")
    a, b = a.astype(sample.dtype, copy=False), b.astype(sample.dtype, copy=False)
    a, b = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.broadcast_to(stack + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b))
    (count, m, k), n = a.shape, b.shape[2]
    if m * n * k >= WORTH_BLAS:
        out = script.new(sample.reshape(count, m, n).copy())
        script.statements.append(Statement("host", np.matmul, out, (a, b)))
        return out.reshape(sample.shape)

    # Threads share the longest axis. Each then meets the same half of a weight matrix in the
    # forward product, its gradient and its update, and that half stays in its core's cache.
    is_longest = k > max(m, n) * (1 if k * n > 2**16 else 2)
    if count == 1 and is_longest and k % PARTS == 0 and len(shares(k, _work(a, b))) > 1:
        parts = _product(a.reshape(m, PARTS, -1).swapaxes(0, 1), b.reshape(PARTS, -1, n))
        return reduce(operator.add, (parts[i].reshape(sample.shape) for i in range(PARTS)))
    return _product(a, b).reshape(sample.shape)


def _work(a: Symbol, b: Symbol) -> int:
    return a.size * math.ceil(b.shape[2] / lanes(a.dtype.itemsize)) // 2


def _product(a: Symbol, b: Symbol) -> Symbol:
    """A stack of products, in the form that suits the strides."""
    (_, m, k), n = a.shape, b.shape[2]
    form = "dots" if a.steps[2] == b.steps[1] == 1 and k >= LONG_DOT else "outer"
    if form == "outer" and n == 1 < m and a.steps[1] == 1:  # a column is better computed as a row
        return _product(b.swapaxes(1, 2), a.swapaxes(1, 2)).swapaxes(1, 2)
    if form == "outer" and n > 1 and b.steps[2] != 1:
        b = b.copy() if b.steps[0] else b[:1].copy().broadcast_to(b.shape)
    out = a.script.new(np.ascontiguousarray(a.array @ b.array))
    a.script.statements.append(Statement("product", form, out, (a, b)))
    return out


DENSE = """\
for s in range(count):
    for start in range(0, k, depth):
        for j in range(0, n, {columns}):
            for i in range(0, m, {rows}):
                {tile}m - i, n - j, min(depth, k - start), start > 0,
                    shifted(a, s * a_next + i * a_row + start * a_column), a_row, a_column,
                    shifted(b, s * b_next + start * b_row + j * b_column), b_step,
                    shifted(c, s * c_next + i * c_row + j), c_row)
return False"""
# Skips the zeros of a, unless that would hide a NaN or an infinity in b. The sums are the same.
SPARSE = """\
used = scratch(0)
for s in range(count):
    for start in range(0, k, 64):
        length, b_block, broken = min(64, k - start), shifted(b, s * b_next + start * b_row), False
        for t in range(length):
            for j in range(n):
                broken |= b_block[t * b_row + j] * {dtype}(0) != 0
        for top in range(0, m, 256):
            rows = min(256, m - top)
            a_block = shifted(a, s * a_next + top * a_row + start * a_column)
            for i in range(rows):
                used[i] = -int64(broken) & ~(-2 << (length - 1))
{find}
            for j in range(0, n, {columns}):
                for i in range(rows):
                    {tile}1, n - j, used[i], start > 0,
                        shifted(a_block, i * a_row), a_row, a_column, shifted(b_block, j), b_row,
                        shifted(c, s * c_next + (top + i) * c_row + j), c_row)
return False"""
ALONG_ROWS = """\
            for i in range(rows):
                bits = 0
                for t in range(length):
                    bits |= int64(a_block[i * a_row + t] != 0) << t
                used[i] |= bits"""
DOWN_COLUMNS = """\
            for t in range(length):
                for i in range(rows):
                    used[i] |= int64(a_block[t * a_column + i] != 0) << t"""


def product_task(statement: Statement) -> Task:
    """The kernel for a stack of products. Its tile is fixed, and the sizes are in its table."""
    c, (a, b) = statement.out, statement.args
    (count, m, k), n = a.shape, b.shape[2]
    per_vector = lanes(c.dtype.itemsize)
    needed = math.ceil(n / per_vector)
    if statement.function == "dots":
        rows, columns = DOT_TILE
        depth, b_step, tile = k, b.steps[2], "dot_tile("
    else:
        # The choice rests on one batch, which is safe because it cannot change the result.
        sparse = (
            needed >= 6 and k >= 32 and 1 in a.steps[1:] and np.mean(a.array == 0) >= SPARSE_FROM
        )
        vectors = math.ceil(needed / math.ceil(needed / (8 if sparse else REGISTERS // 8)))
        rows = 1 if sparse else 6 if 8 * vectors >= REGISTERS else 8
        columns, depth, b_step = (
            vectors * per_vector,
            math.ceil(k / math.ceil(k / DEPTH)),
            b.steps[1],
        )
        tile = f"outer_tile({rows}, {vectors}, {n % columns != 0}, "
    find = ALONG_ROWS if a.steps[2] == 1 else DOWN_COLUMNS
    template = SPARSE if rows == 1 else DENSE
    body = template.format(rows=rows, columns=columns, tile=tile, find=find, dtype=c.dtype)

    numbers = {"count": count, "m": m, "n": n, "k": k, "depth": depth, "b_step": b_step}
    for name, x in zip("abc", (a, b, c)):
        numbers |= dict(zip((f"{name}_next", f"{name}_row", f"{name}_column"), x.steps))

    if count > 1:
        axis, unit, steps = "count", 1, (a.steps[0], b.steps[0], c.steps[0])
    elif m >= n or n <= columns:
        axis, unit, steps = "m", 1, (a.steps[1], 0, c.steps[1])
    else:
        axis, unit, steps = "n", columns, (0, b.steps[2], 1)
    tables = [
        [
            *(numbers | {axis: length}).values(),
            *(address(x, start * step) for x, step in zip((a, b, c), steps)),
        ]
        for start, length in shares(numbers[axis], _work(a, b), unit)
    ]
    return Task(
        kernel_source(list(numbers), dict.fromkeys("abc", c.dtype.name), body.splitlines()), tables
    )
