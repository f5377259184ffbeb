"""The innermost loops of a matrix product, in vector instructions.

Numba keeps arrays in memory, and these sums must stay in registers. So the two loops are put
together with Numba's code generator, for whatever vector width this processor has.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FEATURES = binding.get_host_cpu_features()
VECTOR_BYTES = 64 if _FEATURES.get("avx512f") else 32 if _FEATURES.get("avx") else 16
REGISTERS = 32 if _FEATURES.get("avx512f") or _FEATURES.get("neon") else 16
HAS_MASKS = bool(_FEATURES.get("avx512f"))
DOT_TILE = (REGISTERS // 8, 4)  # rows, columns

_INT, _LANE = ir.IntType(64), ir.IntType(32)


def lanes(itemsize: int) -> int:
    """How many elements one vector holds."""
    return VECTOR_BYTES // itemsize


class _Vectors:
    """Emits operations on vectors of one floating-point type."""

    def __init__(self, builder: Any, pointer: Any) -> None:
        self.builder = builder
        self.bits = pointer.dtype.bitwidth
        self.lanes = lanes(self.bits // 8)
        self.type = ir.VectorType(
            ir.FloatType() if self.bits == 32 else ir.DoubleType(), self.lanes
        )
        self.zero = ir.Constant(self.type, None)

    def _call(self, name: str, result: Any, *args: Any) -> Any:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        full_name = f"llvm.{name}.v{self.lanes}f{self.bits}" + ".p0" * name.startswith("masked")
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        return self.builder.call(function, args)

    def shuffle(self, a: Any, b: Any, picks: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(_LANE, len(picks))(list(picks)))

    def repeat(self, value: Any) -> Any:
        empty = ir.VectorType(value.type, self.lanes)(ir.Undefined)
        vector = self.builder.insert_element(empty, value, _LANE(0))
        return self.shuffle(vector, vector, [0] * self.lanes)

    def mask(self, count: Any, skipped: int = 0) -> Any:
        """The lanes that lie among the first `count` elements, if `skipped` came before them."""
        numbers = ir.VectorType(_LANE, self.lanes)([skipped + i for i in range(self.lanes)])
        return self.builder.icmp_signed("<", numbers, self.repeat(self.builder.trunc(count, _LANE)))

    def _at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(pointer, [offset]), self.type.as_pointer())

    def load(self, pointer: Any, offset: Any, mask: Any = None) -> Any:
        if mask is None:
            return self.builder.load(self._at(pointer, offset), align=4)
        return self._call(
            "masked.load", self.type, self._at(pointer, offset), _LANE(4), mask, self.zero
        )

    def store(self, value: Any, pointer: Any, offset: Any, mask: Any = None) -> None:
        if mask is None:
            self.builder.store(value, self._at(pointer, offset), align=4)
        else:
            self._call(
                "masked.store", ir.VoidType(), value, self._at(pointer, offset), _LANE(4), mask
            )

    def add_product(self, total: Any, a: Any, b: Any) -> None:
        self.builder.store(self._call("fmuladd", self.type, a, b, self.builder.load(total)), total)

    def lines(self, pointer: Any, step: Any, wanted: int, available: Any) -> list[Any]:
        """Pointers to `wanted` rows. At the matrix's edge the last row is simply repeated."""
        builder, last = self.builder, self.builder.sub(available, _INT(1))
        numbers = [_INT(i) for i in range(wanted)]
        numbers = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in numbers]
        return [builder.gep(pointer, [builder.mul(i, step)]) for i in numbers]


@contextmanager
def _up_to(builder: Any, count: Any) -> Iterator[Any]:
    with cgutils.for_range(builder, count) as loop:
        yield loop.index


@contextmanager
def _set_bits(builder: Any, bits: Any) -> Iterator[Any]:
    """A loop over the positions of the ones in a word."""
    left = cgutils.alloca_once_value(builder, bits)
    with _up_to(builder, builder.ctpop(bits)):
        word = builder.load(left)
        builder.store(builder.and_(word, builder.sub(word, _INT(1))), left)
        yield builder.cttz(word, cgutils.true_bit)


@intrinsic(prefer_literal=True)
def outer_tile(
    _: Any,
    rows: Any,
    vectors: Any,
    ragged: Any,
    m: Any,
    n: Any,
    k: Any,
    adding: Any,
    a: Any,
    a_row: Any,
    a_column: Any,
    b: Any,
    b_row: Any,
    c: Any,
    c_row: Any,
) -> Any:
    """c (+)= a @ b for `rows` rows and `vectors` vectors of columns. Rows of b are contiguous.

    For a single row, `k` is not a length but a bit mask of the elements of a to use.
    """
    if not isinstance(rows, types.IntegerLiteral):
        return None
    height, width, masked = rows.literal_value, vectors.literal_value, ragged.literal_value

    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> None:
        m, n, k, adding, a, a_row, a_column, b, b_row, c, c_row = args[3:]
        v = _Vectors(builder, signature.args[7])
        offsets = [_INT(j * v.lanes) for j in range(width)]
        masks = [v.mask(n, j * v.lanes) if masked else None for j in range(width)]
        a_lines, c_lines = v.lines(a, a_row, height, m), v.lines(c, c_row, height, m)
        cells = [(i, j) for i in range(height) for j in range(width)]
        totals = {cell: cgutils.alloca_once_value(builder, v.zero) for cell in cells}
        with builder.if_then(adding):
            for i, j in cells:
                builder.store(v.load(c_lines[i], offsets[j], masks[j]), totals[i, j])
        with _set_bits(builder, k) if height == 1 else _up_to(builder, k) as index:
            b_line = builder.gep(b, [builder.mul(index, b_row)])
            from_b = [v.load(b_line, offset, mask) for offset, mask in zip(offsets, masks)]
            for i, line in enumerate(a_lines):
                from_a = builder.load(builder.gep(line, [builder.mul(index, a_column)]))
                repeated = v.repeat(from_a)
                for j in range(width):
                    v.add_product(totals[i, j], repeated, from_b[j])
        for i, j in cells:
            v.store(builder.load(totals[i, j]), c_lines[i], offsets[j], masks[j])

    sizes = (rows, vectors, ragged, m, n, k, adding)
    return types.void(*sizes, a, a_row, a_column, b, b_row, c, c_row), emit


@intrinsic
def dot_tile(
    _: Any,
    m: Any,
    n: Any,
    k: Any,
    adding: Any,
    a: Any,
    a_row: Any,
    a_column: Any,
    b: Any,
    b_column: Any,
    c: Any,
    c_row: Any,
) -> Any:
    """c = a @ b for one `DOT_TILE`. Rows of a and columns of b are contiguous."""
    height, width = DOT_TILE

    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> None:
        m, n, k, _, a, a_row, _, b, b_column, c, c_row = args
        v = _Vectors(builder, signature.args[4])
        a_lines, b_lines = v.lines(a, a_row, height, m), v.lines(b, b_column, width, n)
        totals = [cgutils.alloca_once_value(builder, v.zero) for _ in range(height * width)]

        def add_products(offset: Any, mask: Any = None) -> None:
            from_b = [v.load(line, offset, mask) for line in b_lines]
            for i, line in enumerate(a_lines):
                from_a = v.load(line, offset, mask)
                for j in range(width):
                    v.add_product(totals[i * width + j], from_a, from_b[j])

        with _up_to(builder, builder.udiv(k, _INT(v.lanes))) as index:
            add_products(builder.mul(index, _INT(v.lanes)))
        rest = builder.urem(k, _INT(v.lanes))
        with builder.if_then(builder.icmp_signed(">", rest, _INT(0))):
            add_products(builder.sub(k, rest), v.mask(rest))

        # Add neighbouring lanes, two vectors at a time, until each lane is one whole sum.
        sums = [builder.load(total) for total in totals]
        evens, odds = range(0, 2 * v.lanes, 2), range(1, 2 * v.lanes, 2)
        while len(sums) * v.lanes > len(totals):
            pairs = zip(sums[::2], sums[1::2])
            sums = [builder.fadd(v.shuffle(*p, evens), v.shuffle(*p, odds)) for p in pairs]
        columns = builder.select(builder.icmp_signed("<", n, _INT(width)), n, _INT(width))
        for i, line in enumerate(v.lines(c, c_row, height, m)):
            for j in range(0, width, v.lanes):
                vector, lane = divmod(i * width + j, v.lanes)
                row = v.shuffle(sums[vector], sums[vector], range(lane, lane + v.lanes))
                v.store(row, line, _INT(j), v.mask(columns, j))

    return types.void(m, n, k, adding, a, a_row, a_column, b, b_column, c, c_row), emit
