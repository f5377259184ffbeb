"""Give each storage a place in one workspace, using a place again once its storage is dead."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tinygrad_ann.compiler.native.views import Storage
from tinygrad_ann.engine.values import CACHE_LINE

# A smaller place goes only to a storage of the same size, so that each core meets the same part of
# it again: moving memory from one core's cache to another's is slow.
LARGE = 2**22  # bytes


def lay_out(uses: Sequence[Iterable[Storage]]) -> tuple[dict[Storage, int], int]:
    """The offset of each storage and the total, in bytes, given those that each stage touches."""
    stages = [list(dict.fromkeys(storages)) for storages in uses]
    last = {storage: number for number, storages in enumerate(stages) for storage in storages}
    offsets: dict[Storage, int] = {}
    holes, total = [(0, sys.maxsize)], 0
    spare: dict[int, list[int]] = defaultdict(list)  # small places, by their size
    for number, storages in enumerate(stages):
        for storage in [each for each in storages if each not in offsets]:
            size = _bytes(storage)
            if spare[size]:
                offsets[storage] = spare[size].pop()
                continue
            start, end = min((h for h in holes if h[1] - h[0] >= size), key=lambda h: h[1] - h[0])
            holes[holes.index((start, end))] = start + size, end
            offsets[storage], total = start, max(total, start + size)
        for storage in [each for each in storages if last[each] == number]:
            start, size = offsets[storage], _bytes(storage)
            if size < LARGE:
                spare[size].append(start)
            else:
                holes = _joined(sorted([*holes, (start, start + size)]))
    return offsets, total


def _bytes(storage: Storage) -> int:
    return max(1, -(-storage.size * storage.dtype.itemsize // CACHE_LINE)) * CACHE_LINE


def _joined(holes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in holes:
        if joined and joined[-1][1] == start:
            start = joined.pop()[0]
        if start < end:
            joined.append((start, end))
    return joined
