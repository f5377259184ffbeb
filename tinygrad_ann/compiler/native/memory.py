"""Give each storage a place in one workspace, using a place again once its storage is dead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

from tinygrad_ann.compiler.native.views import Storage
from tinygrad_ann.engine.values import CACHE_LINE

LARGE = 2**22  # bytes


def lay_out(uses: Sequence[Iterable[Storage]]) -> tuple[dict[Storage, int], int]:
    """The offset of each storage and the total, in bytes, given those that each stage touches."""
    first: dict[Storage, int] = {}
    last: dict[Storage, int] = {}
    for stage, storages in enumerate(uses):
        for storage in storages:
            first.setdefault(storage, stage)
            last[storage] = stage

    # The large ones, largest first, each go in the lowest gap that is free for as long as it lives.
    offsets: dict[Storage, int] = {}
    for storage in sorted((x for x in first if _bytes(x) >= LARGE), key=_bytes, reverse=True):
        rivals = (x for x in offsets if first[x] <= last[storage] and first[storage] <= last[x])
        start = 0
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offsets[rival] - start < _bytes(storage):
                start = max(start, offsets[rival] + _bytes(rival))
        offsets[storage] = start
    total = max((start + _bytes(storage) for storage, start in offsets.items()), default=0)

    # A small one follows only a storage of its own size, so that each core meets the same part of
    # that place again: moving memory from one core's cache to another's is slow.
    holders: dict[int, list[tuple[int, int]]] = defaultdict(list)  # heaps of (last stage, offset)
    for storage in (x for x in first if _bytes(x) < LARGE):
        alike = holders[_bytes(storage)]
        if alike and alike[0][0] < first[storage]:
            offsets[storage] = heappop(alike)[1]
        else:
            offsets[storage], total = total, total + _bytes(storage)
        heappush(alike, (last[storage], offsets[storage]))
    return offsets, total


def _bytes(storage: Storage) -> int:
    return max(1, -(-storage.size * storage.dtype.itemsize // CACHE_LINE)) * CACHE_LINE
