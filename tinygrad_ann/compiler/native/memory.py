"""Give each buffer a place in one workspace, using a place again once its buffer is dead."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tinygrad_ann.compiler.native.symbols import Buffer
from tinygrad_ann.engine.values import CACHE_LINE


def lay_out(uses: Sequence[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer and the total size, given the buffers that each stage touches."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for stage, buffers in enumerate(uses):
        for buffer in buffers:
            if not buffer.external:
                first.setdefault(buffer, -1 if buffer.permanent else stage)
                last[buffer] = len(uses) if buffer.permanent else stage

    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end, and the last stage that needs it
    total = 0
    for buffer in sorted(first, key=first.__getitem__):
        size = -(-buffer.size // CACHE_LINE) * CACHE_LINE
        taken = sorted(place for place in taken if place[2] >= first[buffer])
        start = 0
        for other_start, other_end, _ in taken:
            if other_start - start >= size:
                break
            start = other_end
        offsets[buffer] = start
        taken.append((start, start + size, last[buffer]))
        total = max(total, start + size)
    return offsets, total
