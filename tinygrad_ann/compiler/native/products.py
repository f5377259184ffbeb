"""Plan a matrix product: which axis the cores share, and the tiles that each one uses."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from tinygrad_ann.compiler.native.kernels import tiles
from tinygrad_ann.compiler.native.kernels.builder import Recipe
from tinygrad_ann.compiler.native.kernels.values import FLOAT32, FLOAT64
from tinygrad_ann.compiler.native.script import Script, Statement, Unsupported
from tinygrad_ann.compiler.native.target import Target
from tinygrad_ann.compiler.native.tasks import WORTH_SHARING, Part, Task, Word, shares
from tinygrad_ann.compiler.native.views import View, new_view

DEPTH = 384  # how much of the shared axis one panel covers
SECOND_CACHE = 2**19  # bytes
FIRST_CACHE = 2**15  # bytes
WORTH_SKIPPING = 2**19  # multiplications, below which looking for zeros is not worth a kernel


def matmul(script: Script, a: View, b: View) -> View:
    """Note down `a @ b`, as a statement on two stacks of stacks of matrices."""
    if a.dtype not in (FLOAT32, FLOAT64):
        raise Unsupported(f"no kernel multiplies {a.dtype}")
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    is_reused = b in script.factors  # at each step of a recurrence, say
    if b.storage.external:
        if script.factors.setdefault(b, b) == b and is_reused and b.steps[-1] != 1:
            script.factors[b] = script.copy(b)
        b = script.factors[b]
    two_axes = (math.prod(stack[:-1]), math.prod(stack[-1:]))
    a, b = (_stacked(script, x.broadcast_to(stack + x.shape[-2:]), two_axes) for x in (a, b))

    axis = _shared_axis(a, b, is_reused)
    is_shared = _cycles(script.target, a, b) >= WORTH_SHARING
    sums = len(shares(k, script.target.cores)) if axis == "k" and is_shared else 1
    out = new_view((two_axes[0] * sums, two_axes[1], m, n), a.dtype)
    script.statements.append(Statement("product", axis, out, (a, b)))
    if sums > 1:  # each core has summed its own part of k
        out, *others = (out.cut(0, i, 1).through(lambda blank: blank[0, 0]) for i in range(sums))
        for other in others:
            out = script.compute("add", [out, other], [a.dtype] * 2, a.dtype)
    return out.through(lambda blank: blank.reshape(*stack, m, n))


def _stacked(script: Script, x: View, stack: tuple[int, int]) -> View:
    shape = stack + x.shape[-2:]
    return x.reshaped(shape) or _stacked(script, script.copy(x), stack)


def _shared_axis(a: View, b: View, is_reused: bool) -> str:
    """The outermost axis of the largest matrix, which each core then has half of in its cache.

    For a weight, that is the same half in its product, in its gradient and in its update.
    """
    (outer, inner, m, k), n = a.shape, b.shape[3]
    if outer * inner > 1:
        return "outer" if outer > 1 else "inner"
    is_with_every_core = is_reused and k * n * b.dtype.itemsize <= SECOND_CACHE
    if k * n > m * k + m * n and not is_with_every_core:
        return "k" if abs(b.steps[2]) > abs(b.steps[3]) else "n"
    return "k" if k > n and abs(a.steps[3]) > abs(a.steps[2]) else "m"


def _cycles(target: Target, a: View, b: View) -> float:
    return a.size * math.ceil(b.shape[3] / target.lanes(a.dtype)) / 2 + b.size / 4


# For each way to share, the axis that is cut in a, b and c.
_CUTS = {
    "outer": (0, 0, 0),
    "inner": (1, 1, 1),
    "m": (2, None, 2),
    "n": (None, 3, 3),
    "k": (3, 2, None),
}


def product_task(statement: Statement, target: Target, follows_shared: bool) -> Task:
    """A part for each core if the product is large, or if its rows are with those cores anyway."""
    axis, whole = statement.function, (*statement.args, statement.out)
    cycles = _cycles(target, *statement.args)
    is_shared = cycles >= WORTH_SHARING or (follows_shared and axis != "k")
    length = next(x.shape[cut] for x, cut in zip(whole, _CUTS[axis]) if cut is not None)
    unit = 2 * target.lanes(statement.out.dtype) if axis == "n" else 1
    parts = []
    for i, share in enumerate(shares(length, target.cores if is_shared else 1, unit)):
        a, b, c = (x if cut is None else x.cut(cut, *share) for x, cut in zip(whole, _CUTS[axis]))
        c = c.cut(0, i, 1) if axis == "k" else c
        parts.append(Part(_calls(target, a, b, c), [a, b], [c]))
    return Task(parts, cycles)


def _calls(target: Target, a: View, b: View, c: View) -> list[tuple[Recipe, list[Word]]]:
    """One call for the columns that may skip zeros, one for whole panels, one for the edge."""
    (outer, inner, m, k), n, lanes = a.shape, b.shape[3], target.lanes(c.dtype)
    panel = lanes * target.registers // 8
    sparse = max(
        (lanes * v for v in (8, 12, 10, 6) if lanes * v % panel == 0), key=lambda w: n // w * w
    )
    may_skip = outer * inner == 1 and m * k * n >= WORTH_SKIPPING and min(m, k) >= 16
    skipping = n // sparse * sparse if may_skip and 1 in a.steps[2:] else 0
    edges = [0, skipping, n // panel * panel, n]
    calls: list[tuple[Recipe, list[Word]]] = []
    for start, stop in pairwise(edges):
        if start < stop:
            of_b, of_c = b.cut(3, start, stop - start), c.cut(3, start, stop - start)
            table = _table(target, a, of_b, of_c, min(panel, stop - start))
            if stop == skipping:
                table = table._replace(
                    sparse=tiles.sparse_product(target, c.dtype, sparse, _along(a)),
                    sparse_pack=tiles.pack_panel(target, c.dtype, sparse, _along(b)),
                )
            calls.append((tiles.dense_product(target, c.dtype), table.words()))
    return calls


def _along(x: View) -> str:
    return "rows" if x.steps[3] == 1 else "columns" if x.steps[2] == 1 else "neither"


def _table(target: Target, a: View, b: View, c: View, columns: int) -> tiles.Product:
    dtype, (m, k), lanes = c.dtype, a.shape[2:], target.lanes(c.dtype)
    # Tiles of two heights cover m exactly, with enough sums in each to keep the processor busy.
    count = math.ceil(m / (6 if columns > lanes else 8))
    rows = math.ceil(m / count)
    short = rows * count - m
    is_at_hand = count <= 3 or k * abs(b.steps[2]) * dtype.itemsize <= FIRST_CACHE // 2
    lies_well = _along(b) == "rows" and columns % lanes == 0 and is_at_hand
    return tiles.Product(
        a=a,
        b=b,
        c=c,
        stack=[word for i in (0, 1) for word in (a.shape[i], a.steps[i], b.steps[i], c.steps[i])],
        m=m,
        k=k,
        n=b.shape[3],
        a_row=a.steps[2],
        a_column=a.steps[3],
        b_row=b.steps[2],
        b_column=b.steps[3],
        c_row=c.steps[2],
        depth=math.ceil(k / math.ceil(k / DEPTH)),
        columns=columns,
        pack=0 if lies_well else tiles.pack_panel(target, dtype, columns, _along(b)),
        packed_row=math.ceil(columns / lanes) * lanes,
        rows=rows,
        tall=count - short,
        tall_kernel=tiles.column_of_tiles(target, dtype, rows, columns),
        short=short,
        short_kernel=short and tiles.column_of_tiles(target, dtype, rows - 1, columns),
    )
