"""The kernels of a matrix product, c = a @ b.

A *panel* of b, a few vectors wide, is packed so that it stays in the fastest cache. A *tile* of c,
as wide as that and a few rows high, stays in registers while it gathers its sums.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tinygrad_ann.compiler.native.kernels.builder import Kernel, Variable, kernel
from tinygrad_ann.compiler.native.kernels.maths import minimum
from tinygrad_ann.compiler.native.kernels.values import DType, Pointer, Register

TILES_AT_ONCE = 40  # whose rows of a stay in the second cache while the panels go by
SPARSE_DEPTH = 64  # the bits in a word
SPARSE_ROWS = 256
SAMPLES, MOST_NON_ZERO = 128, 70  # how much of a is looked at, and when skipping zeros pays


class Product(NamedTuple):
    """The table of a product's kernel. Steps are in elements."""

    a: Any
    b: Any
    c: Any
    stack: list[Any]  # for each of two axes: its length, and the steps of a, b and c
    m: Any
    k: Any
    n: Any
    a_row: Any
    a_column: Any
    b_row: Any
    b_column: Any
    c_row: Any
    depth: Any  # how much of k one panel covers
    columns: Any  # in a panel; n is a multiple of it
    pack: Any  # the kernel for that, or 0 to read b where it lies
    packed_row: Any
    rows: Any  # in a tall tile; a short one has one fewer
    tall: Any  # how many of them there are, and their kernel
    tall_kernel: Any
    short: Any
    short_kernel: Any
    sparse: Any = 0  # the kernel that takes over if a is mostly zeros, or 0; and what it packs with
    sparse_pack: Any = 0

    def words(self) -> list[Any]:
        """The table, flat."""
        return [*self[:3], *self.stack, *self[4:]]

    @classmethod
    def at(cls, table: Register) -> Product:
        """The table, as a kernel reads it."""
        words: list[Any] = [table.pointer()[i] for i in range(len(cls._fields) + 7)]
        return cls._make([*words[:3], words[3:11], *words[11:]])


def _vectors(k: Kernel, dtype: DType, columns: int) -> list[tuple[int, int]]:
    """Where each vector of a row starts, and how many of its lanes count."""
    lanes = k.target.lanes(dtype)
    return [(start, min(lanes, columns - start)) for start in range(0, columns, lanes)]


def _matrices(k: Kernel, p: Product, dtype: DType) -> Iterator[list[Pointer]]:
    for i in k.range(p.stack[0]):
        for j in k.range(p.stack[4]):
            starts = zip((p.a, p.b, p.c), p.stack[1:4], p.stack[5:])
            yield [x.pointer(dtype) + (i * outer + j * inner) for x, outer, inner in starts]


@kernel
def dense_product(k: Kernel, dtype: DType) -> None:
    """Pack each panel, and run down the rows of a with it."""
    table, scratch = k.parameters(2)
    p = Product.at(table)
    with k.when(p.sparse != 0), k.when(_is_mostly_zero(k, p, dtype)):
        k.leave(k.call(p.sparse, table, scratch))
    is_packed = p.pack != 0
    for a, b, c in _matrices(k, p, dtype):
        for start in k.range(p.k, p.depth):
            depth = minimum(p.depth, p.k - start)
            for first in k.range(p.tall, TILES_AT_ONCE):
                tall = minimum(p.tall - first, TILES_AT_ONCE)
                short = (first + tall == p.tall).choose(p.short, 0)
                for j in k.range(p.n, p.columns):
                    source = (b + (start * p.b_row + j * p.b_column)).address
                    with k.when(is_packed):
                        k.call(p.pack, depth, source, p.b_row, p.b_column, scratch)
                    panel = (
                        is_packed.choose(scratch, source),
                        is_packed.choose(p.packed_row, p.b_row),
                    )
                    for tiles, count, i in [
                        (p.tall_kernel, tall, first * p.rows),
                        (p.short_kernel, short, p.tall * p.rows),
                    ]:
                        from_a = (
                            (a + (i * p.a_row + start * p.a_column)).address,
                            p.a_row,
                            p.a_column,
                        )
                        to_c = (c + (i * p.c_row + j)).address, p.c_row
                        with k.when(count > 0):
                            k.call(tiles, count, depth, *from_a, *panel, *to_c, start)


@kernel
def column_of_tiles(k: Kernel, dtype: DType, rows: int, columns: int) -> None:
    """`count` tiles, one under another. They are added to c unless `start` is 0."""
    count, depth, a_at, a_row, a_column, b_at, b_row, c_at, c_row, start = k.parameters(10)
    a, b, c = (address.pointer(dtype) for address in (a_at, b_at, c_at))
    lanes, vectors = k.target.lanes(dtype), _vectors(k, dtype, columns)
    for top in k.range(count * rows, rows):
        lines = [a + (top + i) * a_row for i in range(rows)]
        totals = [[k.variable(k.constant(0, dtype, lanes)) for _ in vectors] for _ in lines]
        for t in k.range(depth):
            from_b = [(b + t * b_row + j).load(lanes) for j, _ in vectors]
            (lines[0] + (t + 16) * a_column).prefetch()  # which pays where a is transposed
            for line, row in zip(lines, totals):
                _accumulate(row, line[t * a_column], from_b)
        _write(k, [(c + (top + i) * c_row, row) for i, row in enumerate(totals)], columns, start)


def _accumulate(totals: list[Variable], factor: Register, vectors: list[Register]) -> None:
    factor = factor.repeated(vectors[0].lanes)
    for total, vector in zip(totals, vectors):
        total.value = vector.times_plus(factor, total.value)


def _write(
    k: Kernel, rows: list[tuple[Pointer, list[Variable]]], columns: int, start: Register
) -> None:
    dtype = rows[0][0].dtype
    cells = [
        (line + j, count, total)
        for line, totals in rows
        for (j, count), total in zip(_vectors(k, dtype, columns), totals)
    ]
    with k.when(start > 0):
        for place, count, total in cells:
            total.value += place.load(k.target.lanes(dtype), count)
    for place, count, total in cells:
        place.store(total.value, count)


@kernel
def pack_panel(k: Kernel, dtype: DType, columns: int, along: str) -> None:
    """Copy `depth` rows of b, padded to whole vectors. It lies `along` "rows", "columns" or not."""
    depth, b_at, b_row, b_column, panel_at = k.parameters(5)
    b, panel = b_at.pointer(dtype), panel_at.pointer(dtype)
    lanes, vectors = k.target.lanes(dtype), _vectors(k, dtype, columns)
    width, side = lanes * len(vectors), 16 // dtype.itemsize
    turned = depth & -side if along == "columns" else k.constant(0)
    for vector in k.range(width, lanes):
        if along == "columns":
            lines = [b + minimum(vector + j, columns - 1) * b_column for j in range(lanes)]
            for t in k.range(turned, side):
                for i, row in enumerate(_transposed([(line + t).load(side) for line in lines])):
                    (panel + ((t + i) * width + vector)).store(row)
    for t in k.range(depth, start=turned):
        if along == "rows":
            for j, count in vectors:
                (panel + (t * width + j)).store((b + (t * b_row + j)).load(lanes, count))
        else:
            for each in k.range(width):
                element = b[t * b_row + minimum(each, columns - 1) * b_column]
                (panel + (t * width + each)).store(element)


def _transposed(columns: list[Register]) -> list[Register]:
    """Rows from columns of 16 bytes each. Shuffles are quickest within 16 bytes."""
    side = columns[0].lanes
    while len(columns) > side:  # a vector is several small squares, side by side
        half = len(columns) // 2
        pairs = zip(columns[:half], columns[half:])
        columns = [a.shuffled(_interleaved(a.lanes, side), b) for a, b in pairs]
    lanes = columns[0].lanes
    for _ in range(side.bit_length() - 1):
        columns = [
            a.shuffled(
                [
                    g + half + i // 2 + i % 2 * lanes
                    for g in range(0, lanes, side)
                    for i in range(side)
                ],
                b,
            )
            for a, b in zip(columns[: side // 2], columns[side // 2 :])
            for half in (0, side // 2)
        ]
    return columns


def _interleaved(lanes: int, side: int) -> list[int]:
    return [
        g + i + which for g in range(0, lanes, side) for which in (0, lanes) for i in range(side)
    ]


# Skipping the zeros of a, such as a digit's background or a silent ReLU.


def _is_mostly_zero(k: Kernel, p: Product, dtype: DType) -> Register:
    a, found = p.a.pointer(dtype), k.variable(0)
    for i in k.range(SAMPLES):  # spread evenly down, and by the golden ratio across
        row, column = i * p.m / SAMPLES, ((i * 40503) & 0xFFFF) * p.k >> 16
        found.value += (a[row * p.a_row + column * p.a_column] != 0).astype(found.value.dtype)
    return found.value <= MOST_NON_ZERO


@kernel
def sparse_product(k: Kernel, dtype: DType, columns: int, along: str) -> None:
    """One row at a time, with a word whose bits say which of its elements to use."""
    table, scratch = k.parameters(2)
    p, lanes = Product.at(table), k.target.lanes(dtype)
    a, b, c, used = p.a.pointer(dtype), p.b.pointer(dtype), p.c.pointer(dtype), scratch.pointer()
    panel = (used + SPARSE_ROWS).address.pointer(dtype)
    for top in k.range(p.m, SPARSE_ROWS):
        rows = minimum(p.m - top, SPARSE_ROWS)
        for start in k.range(p.k, SPARSE_DEPTH):
            depth = minimum(p.k - start, SPARSE_DEPTH)
            block = a + (top * p.a_row + start * p.a_column)
            (_mark_along_rows if along == "rows" else _mark_down_columns)(
                k, p, block, rows, depth, used
            )
            for j in k.range(p.n, columns):
                source = b + (start * p.b_row + j * p.b_column)
                k.call(p.sparse_pack, depth, source.address, p.b_row, p.b_column, panel.address)
                # 0 × ∞ is NaN, so nothing is skipped beside a panel that is not finite.
                every = k.constant(-1) ^ (k.constant(-2) << (depth - 1))
                forced = _is_finite(k, panel, depth, columns).choose(0, every)
                for i in k.range(rows):
                    starts, line = range(0, columns, lanes), block + i * p.a_row
                    totals = [k.variable(k.constant(0, dtype, lanes)) for _ in starts]
                    for t in _set_bits(k, used[i] | forced):
                        from_b = [(panel + t * columns + each).load(lanes) for each in starts]
                        _accumulate(totals, line[t * p.a_column], from_b)
                    _write(k, [(c + ((top + i) * p.c_row + j), totals)], columns, start)


def _set_bits(k: Kernel, word: Register) -> Iterator[Register]:
    left = k.variable(word)
    with k.as_long_as(lambda: left.value != 0):
        yield k.intrinsic("cttz", word.dtype, 1, str(left.value), "i1 1")
        left.value &= left.value - 1


def _is_finite(k: Kernel, panel: Pointer, depth: Register, columns: int) -> Register:
    lanes = k.target.lanes(panel.dtype)
    totals = [k.variable(k.constant(0, panel.dtype, lanes)) for _ in range(0, columns, lanes)]
    for t in k.range(depth * columns, columns):
        for j, total in enumerate(totals):
            total.value += (panel + t + j * lanes).load(lanes)
    whole = sum((total.value for total in totals[1:]), totals[0].value)
    return (whole * 0 != 0).as_bits() == 0


def _mark_along_rows(
    k: Kernel, p: Product, a: Pointer, rows: Register, depth: Register, used: Pointer
) -> None:
    lanes = k.target.lanes(a.dtype)
    for i in k.range(rows):
        bits = k.variable(0)
        for t, width in k.in_vectors(depth, lanes):
            bits.value |= ((a + i * p.a_row + t).load(width) != 0).as_bits() << t
        (used + i).store(bits.value)


def _mark_down_columns(
    k: Kernel, p: Product, a: Pointer, rows: Register, depth: Register, used: Pointer
) -> None:
    lanes = k.target.lanes(a.dtype)
    for i, width in k.in_vectors(rows, lanes):
        bits = k.variable(k.constant(0, used.dtype, width))
        for t in k.range(depth):
            is_used = (a + ((depth - 1 - t) * p.a_column + i)).load(width) != 0
            bits.value = bits.value + bits.value + is_used.astype(used.dtype)
        (used + i).store(bits.value)
