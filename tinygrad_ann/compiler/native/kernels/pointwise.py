"""The kernel for a group of pointwise statements: a nest of loops, with vectors in the innermost.

It is called with a table: the length of each loop, then each operand's address and its steps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tinygrad_ann.compiler.native.kernels.builder import Kernel, Variable, kernel
from tinygrad_ann.compiler.native.kernels.maths import FUNCTIONS, neutral
from tinygrad_ann.compiler.native.kernels.values import BOOL, DType, Pointer, Register


class Access(NamedTuple):
    """An operand in memory, and how it lies along the innermost loop."""

    dtype: DType
    along: Literal["same", "next", "strided"]


class Instruction(NamedTuple):
    """Puts `function(*args)` in the slot `out`. The first slots belong to the accesses."""

    function: str
    args: tuple[int | bytes, ...]  # slots, or the bytes of constants
    dtypes: tuple[DType, ...]  # to which they are converted first
    out: int
    out_dtype: DType
    effect: Literal["none", "store", "reduce"]


@kernel
def loop_nest(
    k: Kernel,
    accesses: tuple[Access, ...],
    instructions: tuple[Instruction, ...],
    depth: int,
    lanes: int,
    widths: tuple[int, ...],
) -> None:
    """`depth` outer loops around a row, which is one inner loop for each of `widths`."""
    table = k.parameters(2)[0].pointer()
    lengths = [table[i] for i in range(depth + len(widths))]
    entries = [table + (len(lengths) + i * (depth + 2)) for i in range(len(accesses))]
    origins = [entry[0].pointer(access.dtype) for entry, access in zip(entries, accesses)]
    steps = [[entry[1 + axis] for axis in range(depth + 1)] for entry in entries]

    for indices in _nested(k, lengths[:depth]):
        row = _Row(k, accesses, instructions, lanes, origins, steps, indices)
        start = k.constant(0)
        for width, length in zip(widths, lengths[depth:]):
            for i in k.range(start + length, width, start):
                row.compute(i, width)
            start += length
        row.finish()


def _nested(k: Kernel, lengths: Sequence[Register]) -> Iterator[list[Register]]:
    if not lengths:
        yield []
        return
    for index in k.range(lengths[0]):
        for inner in _nested(k, lengths[1:]):
            yield [index, *inner]


class _Row:
    """One run along the innermost axis."""

    def __init__(
        self,
        k: Kernel,
        accesses: Sequence[Access],
        instructions: Sequence[Instruction],
        lanes: int,
        origins: Sequence[Pointer],
        steps: Sequence[Sequence[Register]],
        indices: Sequence[Register],
    ) -> None:
        self.k, self.accesses, self.instructions, self.lanes = k, accesses, instructions, lanes
        self.steps, self.indices = steps, indices
        self.starts = [
            origin + sum((index * step for index, step in zip(indices, own)), k.constant(0))
            for origin, own in zip(origins, steps)
        ]
        self.fixed = {
            slot: self.starts[slot].load()
            for slot, access in enumerate(accesses)
            if access.along == "same"
        }
        # A total of the row gathers in a vector. Other totals gather where they lie in memory.
        self.totals: dict[int, Variable] = {}
        self.is_first: dict[int, Register] = {}
        for each in instructions:
            if each.effect == "reduce":
                self.is_first[each.out] = self._is_first_visit(each.out)
                if each.out in self.fixed:
                    self.totals[each.out] = k.variable(self._neutral(each).repeated(lanes))

    def _neutral(self, each: Instruction) -> Register:
        return self.k.constant(neutral(each.function, each.out_dtype), each.out_dtype)

    def _is_first_visit(self, slot: int) -> Register:
        first = self.k.constant(1, BOOL)
        for index, step in zip(self.indices, self.steps[slot]):
            first &= (index == 0) | (step != 0)
        return first

    def compute(self, i: Register, width: int) -> None:
        """The elements from `i` to `i + width`."""
        k, lanes = self.k, self.lanes if width > 1 or self.totals else 1
        values = dict(self.fixed)
        factors: dict[int | bytes, list[Register]] = {}  # of the slots that hold a product

        def place(slot: int) -> tuple[Pointer, Register | None]:
            step = self.steps[slot][-1] if self.accesses[slot].along == "strided" else None
            return self.starts[slot] + (i if step is None else i * step), step

        def operand(arg: int | bytes, dtype: DType) -> Register:
            if isinstance(arg, bytes):
                return k.constant(np.frombuffer(arg, dtype)[0], dtype)
            if arg not in values:
                pointer, step = place(arg)
                values[arg] = pointer.load(lanes, width, step)
            return values[arg].astype(dtype)

        def padded(value: Register, filling: Register | int) -> Register:
            return k.first_lanes(width, lanes).choose(value, filling) if width < lanes else value

        for each in self.instructions:
            args = list(map(operand, each.args, each.dtypes))
            if each.function == "stop_if":
                with k.when(padded(args[0], 0).as_bits() != 0):
                    k.leave(1)
            elif each.out in self.totals:
                total, term = self.totals[each.out], padded(args[0], self._neutral(each))
                total.value = FUNCTIONS[each.function](total.value, term)
            else:
                if each.effect == "reduce":
                    args.insert(0, self._so_far(each, operand(each.out, each.out_dtype)))
                product = factors.get(each.args[0]) if each.function == "add" else None
                if (
                    product
                    and isinstance(each.args[-1], bytes)
                    and product[0].dtype == args[1].dtype
                ):
                    result = product[0].times_plus(product[1], args[1])  # a step of a polynomial
                else:
                    result = FUNCTIONS[each.function](*args)
                values[each.out] = result.astype(each.out_dtype)
                is_product = each.function == "multiply" and result.dtype == each.out_dtype
                factors[each.out] = args if is_product and result.dtype.kind == "f" else []
        stored = {each.out for each in self.instructions if each.effect != "none"}
        for slot in sorted(stored - self.totals.keys()):
            pointer, step = place(slot)
            pointer.store(values[slot].repeated(lanes), width, step)

    def _so_far(self, each: Instruction, in_memory: Register) -> Register:
        return self.is_first[each.out].choose(self._neutral(each), in_memory)

    def finish(self) -> None:
        """Store the totals of the row."""
        for each in self.instructions:
            if each.out in self.totals:
                combine = FUNCTIONS[each.function]
                total = self.totals[each.out].value.folded(combine)
                self.starts[each.out].store(
                    combine(self._so_far(each, self.fixed[each.out]), total)
                )
