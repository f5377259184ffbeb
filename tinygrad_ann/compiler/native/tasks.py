"""Describe one call of a kernel, and how it is shared between threads."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from tinygrad_ann.compiler.native.symbols import Buffer, Symbol

# Work is cut by this and by shapes alone, so results never depend on which threads turn up.
PARTS = min(os.cpu_count() or 1, 4)
# In vector operations: a few microseconds, below which handing work over gains nothing.
WORTH_SHARING = 20_000


class Address(NamedTuple):
    """A place in a buffer, which becomes a number once the buffers have been laid out."""

    buffer: Buffer
    offset: int


@dataclass
class Task:
    """`source` defines `kernel(table)`, which returns non-zero to stop the program.

    It is called once with each of the `tables`, possibly at the same time.
    """

    source: str
    tables: list[list[int | Address]]


def address(symbol: Symbol, elements: int = 0) -> Address:
    """Where `symbol` starts, or that many elements further on."""
    return Address(symbol.buffer, symbol.offset + elements * symbol.dtype.itemsize)


def shares(length: int, work: float, unit: int = 1) -> list[tuple[int, int]]:
    """Cut an axis into (start, length) for each thread that `work` is worth, at whole `unit`s."""
    units = -(-length // unit)
    parts = min(PARTS, units) if work >= WORTH_SHARING else 1
    edges = [min(length, -(-units * part // parts) * unit) for part in range(parts + 1)]
    return [(start, stop - start) for start, stop in pairwise(edges)]


def kernel_source(numbers: Sequence[str], pointers: dict[str, str], body: Sequence[str]) -> str:
    """A kernel whose table holds these `numbers`, then these `pointers` (name: type)."""
    lines = [f"{name} = table[{i}]" for i, name in enumerate(numbers)]
    for i, (name, dtype) in enumerate(pointers.items(), len(numbers)):
        lines.append(f"{name} = view(table, {i}, {dtype})")
    return "def kernel(table):\n" + "".join(f"    {line}\n" for line in (*lines, *body))
