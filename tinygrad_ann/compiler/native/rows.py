"""Index with arrays. Every such index comes down to taking whole rows, or adding to them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_ann.compiler.native.kernels.builder import Kernel, kernel
from tinygrad_ann.compiler.native.kernels.values import TYPES, WORD, DType
from tinygrad_ann.compiler.native.script import Script, Statement, Unsupported
from tinygrad_ann.compiler.native.symbols import Symbol
from tinygrad_ann.compiler.native.target import Target
from tinygrad_ann.compiler.native.tasks import WORTH_SHARING, Part, Task, Word, shares
from tinygrad_ann.compiler.native.views import new_view
from tinygrad_ann.engine.values import CACHE_LINE, Shape
from tinygrad_ann.ops.indexing import ARRAY, Key

WIDE = 256  # elements in a row, from which cores share the columns, as the next product will
AHEAD = 4  # rows picked at random would otherwise arrive from memory one by one


def getitem(script: Script, inputs: Sequence[Any], key: Key) -> Any:
    """The forward function of indexing."""
    x, *arrays = (Symbol.of(script, each) for each in inputs)
    if not arrays:
        return x[key]
    table, numbers, place = _as_rows(x, key, arrays)
    rest = table.shape[len(arrays) :]
    out = Symbol(script, new_view(numbers.shape + rest, x.dtype))
    _add_statement("take", out, table.contiguous(), numbers, math.prod(rest))
    return out.moved(range(numbers.ndim), range(place, place + numbers.ndim))


def scatter(
    script: Script, inputs: Sequence[Any], keys: Sequence[Key], starts: Shape, shape: Shape
) -> Symbol:
    """The forward function of indexing's gradient: zeros, plus some values at each key."""
    inputs = [Symbol.of(script, each) for each in inputs]
    total = Symbol(script, new_view(shape, inputs[0].dtype))
    if len(inputs) == len(keys) and _tile(keys, inputs, shape):
        for key, values in zip(keys, inputs):
            total[key] = values
        return total
    total[...] = 0
    for key, values, start, stop in zip(keys, inputs, starts, starts[1:]):
        if start == stop:
            total[key] += values
            continue
        table, numbers, place = _as_rows(total, key, inputs[start:stop])
        rows = table.contiguous()
        values = values.moved(range(place, place + numbers.ndim), range(numbers.ndim))
        width = math.prod(table.shape[stop - start :])
        _add_statement(
            "add", rows, values.astype(total.dtype, copy=False).contiguous(), numbers, width
        )
        table[...] = rows
    return total


def _tile(keys: Sequence[Key], pieces: Sequence[Symbol], shape: Shape) -> bool:
    """Whether the pieces cover the whole exactly once."""
    if sum(piece.size for piece in pieces) != math.prod(shape):
        return False
    covered = np.zeros(shape, bool)
    for key in keys:
        covered[key] = True
    return bool(covered.all())


def _as_rows(x: Symbol, key: Key, arrays: Sequence[Any]) -> tuple[Any, Any, int]:
    """`x` with the indexed axes first, the rows that they name, and where NumPy puts those."""
    advanced = [
        i for i, part in enumerate(key) if part is ARRAY or isinstance(part, int | np.integer)
    ]
    if any(a.dtype.kind not in "iu" for a in arrays):
        raise Unsupported("it indexes with a mask")
    sliced = x[tuple(slice(None) if part is ARRAY else part for part in key)]
    parts = [part for part in key if not isinstance(part, int | np.integer)]
    axes = [
        i if ... not in parts[:i] else i + sliced.ndim - len(parts)
        for i, part in enumerate(parts)
        if part is ARRAY
    ]
    table = sliced.moved(axes, range(len(axes)))
    numbers = arrays[0].astype(WORD, copy=False)
    if len(arrays) > 1:
        numbers, is_valid = 0, True
        for array, length in zip(arrays, table.shape):
            index = array.astype(WORD, copy=False)
            numbers = numbers * length + np.where(index < 0, index + length, index)
            is_valid = is_valid & (index >= -length) & (index < length)
        numbers = np.where(is_valid, numbers, table.size)  # which the kernel will refuse
    are_neighbours = advanced[-1] - advanced[0] == len(advanced) - 1
    return table, numbers.contiguous(), axes[0] if are_neighbours else 0


def _add_statement(function: str, out: Symbol, source: Symbol, numbers: Symbol, width: int) -> None:
    if out.dtype not in TYPES:
        raise Unsupported(f"kernels have no {out.dtype}")
    if not (out.size and source.size):
        if numbers.size and width:
            raise Unsupported("it indexes an empty axis")
        return
    target, *args = (
        x.reshape(-1, n).place for x, n in [(out, width), (source, width), (numbers, 1)]
    )
    reads = args if function == "take" else [*args, target]
    out.script.statements.append(Statement("rows", function, target, tuple(reads)))


def rows_task(statement: Statement, target: Target) -> Task:
    """The task for `out = source[numbers]`, or for `out[numbers] += source`."""
    out, (source, numbers, *_) = statement.out, statement.args
    taking, count, width = statement.function == "take", numbers.size, out.shape[1]
    cycles = count * (10 + width * out.dtype.itemsize / 4)
    cores = target.cores if cycles >= WORTH_SHARING else 1
    if taking and width < WIDE:
        cuts = [(out.cut(0, *s), source, numbers.cut(0, *s)) for s in shares(count, cores)]
    else:
        cuts = [(out.cut(1, *s), source.cut(1, *s), numbers) for s in shares(width, cores, 8)]
    parts = []
    for to, of, picks in cuts:
        rows = (source if taking else out).shape[0]
        table: list[Word] = [to, of, picks, picks.size, rows, width, to.shape[1]]
        parts.append(Part([(move_rows(target, out.dtype, taking), table)], [of, picks], [to]))
    return Task(parts, cycles)


@kernel
def move_rows(k: Kernel, dtype: DType, taking: bool) -> None:
    """Some `columns` of `count` rows. A number beyond the `rows` that there are stops the run."""
    table = k.parameters(2)[0].pointer()
    out, source, numbers = table[0].pointer(dtype), table[1].pointer(dtype), table[2].pointer()
    count, rows, width, columns = (table[i] for i in range(3, 7))
    for i in k.range(count):
        row = (numbers[i] < 0).choose(numbers[i] + rows, numbers[i])
        with k.when((row < 0) | (row >= rows)):
            k.leave(1)
        if taking:
            with k.when(i + AHEAD < count):
                for j in k.range(columns, CACHE_LINE // dtype.itemsize):
                    (source + (numbers[i + AHEAD] * width + j)).prefetch()
        to, of = (i, row) if taking else (row, i)
        for j, lanes in k.in_vectors(columns, k.target.lanes(dtype)):
            place, values = out + (to * width + j), (source + (of * width + j)).load(lanes)
            place.store(values if taking else place.load(lanes) + values)
