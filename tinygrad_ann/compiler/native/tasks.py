"""Describe a piece of work: the kernels that do it, and how cores share it."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple, TypeAlias

from tinygrad_ann.compiler.native.kernels.builder import Recipe
from tinygrad_ann.compiler.native.views import View

# In cycles: a few microseconds, below which handing work over gains nothing.
WORTH_SHARING = 12_000
SCRATCH_BYTES = 2**17  # that each core may use as it likes during a call

# A view stands for its address, and a recipe for its kernel's.
Word: TypeAlias = int | View | Recipe


class Part(NamedTuple):
    """One core's share: calls of `kernel(table, scratch)`, which returns non-zero to stop."""

    calls: list[tuple[Recipe, list[Word]]]
    reads: list[View]
    writes: list[View]


class Task(NamedTuple):
    """Parts that may run at the same time."""

    parts: list[Part]
    cycles: float  # that they take in all, roughly


def shares(length: int, parts: int, unit: int = 1) -> list[tuple[int, int]]:
    """Cut an axis into (start, length), at whole `unit`s.

    Work is cut by shapes alone, so that results never depend on which threads turn up.
    """
    units = -(-length // unit)
    parts = min(parts, units)
    edges = [min(length, -(-units * part // parts) * unit) for part in range(parts + 1)]
    return [(start, stop - start) for start, stop in pairwise(edges)]
