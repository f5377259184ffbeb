"""Link stages into tables of addresses, and run them on memory of their own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from time import perf_counter
from typing import Any
from weakref import ref

import numpy as np

from tinygrad_ann.compiler.native.kernels import jit
from tinygrad_ann.compiler.native.kernels.builder import Kernel, Recipe, kernel
from tinygrad_ann.compiler.native.kernels.values import BYTE, WORD
from tinygrad_ann.compiler.native.memory import lay_out
from tinygrad_ann.compiler.native.schedule import Stage
from tinygrad_ann.compiler.native.script import Statement
from tinygrad_ann.compiler.native.target import SSE
from tinygrad_ann.compiler.native.tasks import SCRATCH_BYTES, Word
from tinygrad_ann.compiler.native.threads import TEAM
from tinygrad_ann.compiler.native.views import Storage, View, new_view
from tinygrad_ann.engine.values import Array, aligned_zeros

# An address counts from the start of one of these regions, or from that of an external storage.
_NOWHERE, _TABLES, _PERMANENT, _WORKSPACE = range(4)


class Image:
    """A program's tables, with each address as a region and an offset. It never changes.

    The `ports` are the storages that are read or written from outside.
    """

    def __init__(self, stages: Sequence[Stage], ports: Sequence[Storage]) -> None:
        self.cores = max((core + 1 for stage in stages for core in stage.parts), default=1)
        self.cycles = sum(max(stage.cycles.values(), default=0) for stage in stages)
        scratch = [new_view((SCRATCH_BYTES,), BYTE) for _ in range(self.cores)]
        outside = [*(view.storage for view in scratch), *ports]
        uses = [outside[: self.cores], *(list(stage.storages()) for stage in stages), outside]
        parts = {storage for each in uses for storage in each if storage.within}
        uses = [[_whole(storage)[0] for storage in each] for each in uses]
        storages = dict.fromkeys(storage for each in uses for storage in each)

        self.places = {x: (i, 0) for i, x in enumerate(filter(lambda x: x.external, storages), 4)}
        self.regions = 4 + len(self.places)
        kept = [x for x in storages if x.permanent and not x.external]
        offsets, self.permanent_bytes = lay_out([kept])
        self.places |= {storage: (_PERMANENT, offset) for storage, offset in offsets.items()}
        offsets, self.workspace_bytes = lay_out(
            [[x for x in each if not x.permanent] for each in uses]
        )
        self.places |= {storage: (_WORKSPACE, offset) for storage, offset in offsets.items()}
        for part in parts:
            whole, offset = _whole(part)
            self.places[part] = _WORKSPACE, offsets[whole] + offset * part.dtype.itemsize
        self.constants = {x: x.contents for x in kept if x.contents is not None}

        self._words: list[Any] = []
        # Each is a statement for NumPy, or a list of stages: where it starts, and how many.
        self.segments: list[Statement | tuple[int, int]] = []
        for statement, run in groupby(stages, lambda stage: stage.numpy):
            starts = [] if statement else [self._stage(stage, scratch) for stage in run]
            self.segments.append(statement or (self._put(starts)[1] // 8, len(starts)))
        kernels = jit.addresses(word for word in self._words if type(word) is Recipe)
        pairs = [
            (_NOWHERE, kernels[word]) if type(word) is Recipe else self._located(word)
            for word in self._words
        ]
        self.bases, self.offsets = np.array(pairs, WORD).reshape(-1, 2).T.copy()
        del self._words

    def _put(self, words: Sequence[Word | tuple[int, int]]) -> tuple[int, int]:
        self._words += words
        return _TABLES, 8 * (len(self._words) - len(words))

    def _stage(self, stage: Stage, scratch: Sequence[View]) -> tuple[int, int]:
        lists = []
        for core in range(max(stage.parts) + 1):
            calls = [call for part in stage.parts.get(core, ()) for call in part.calls]
            pairs = [word for recipe, table in calls for word in (recipe, self._put(table))]
            lists.append(self._put([scratch[core], *pairs, 0]))
        return self._put([int(max(stage.cycles.values())), len(lists), *lists])

    def _located(self, word: Any) -> Any:
        if type(word) is View:
            region, start = self.places[word.storage]
            return region, start + word.offset * word.storage.dtype.itemsize
        return word if type(word) is tuple else (_NOWHERE, word)


def _whole(storage: Storage) -> tuple[Storage, int]:
    """The storage that this one lies in, and how many elements into it."""
    offset = 0
    while storage.within is not None:
        offset += storage.within.offset
        storage = storage.within.storage
    return storage, offset


class Machine:
    """An image, and the memory that it runs on. Machines that take turns may share a workspace."""

    def __init__(self, image: Image, workspace: Array | None = None) -> None:
        if workspace is None or workspace.size < image.workspace_bytes:
            workspace = aligned_zeros(image.workspace_bytes, BYTE)
        self.image, self.workspace = image, workspace
        self._tables = np.zeros(len(image.offsets), WORD)
        self._memory: list[Any] = [None] * image.regions
        self._attached: dict[int, ref[Array]] = {}
        self._origins = np.zeros(image.regions, WORD)
        self._move(_TABLES, self._tables)
        self._move(_PERMANENT, aligned_zeros(image.permanent_bytes, BYTE))
        self._move(_WORKSPACE, workspace)
        self._start, self._cores = self._tables.ctypes.data, image.cores
        for storage, contents in image.constants.items():
            self.array(View(storage, 0, (storage.size,), (1,)))[...] = contents.ravel()

    def _move(self, region: int, array: Array) -> None:
        self._memory[region], self._origins[region] = array, array.ctypes.data
        self._is_linked = False

    def attach(self, storage: Storage, array: Array) -> None:
        """Make a contiguous `array` the memory of an external storage."""
        region = self.image.places[storage][0]
        if region not in self._attached or self._attached[region]() is not array:
            self._move(region, array)
            self._attached[region] = ref(array)
        self._memory[region] = array

    def let_go(self, storages: Iterable[Storage]) -> None:
        """Stop keeping the arrays of these storages alive, until they are attached again."""
        for storage in storages:
            self._memory[self.image.places[storage][0]] = None

    def array(self, view: View) -> Array:
        """The memory of a view."""
        region, start = self.image.places[view.storage]
        return view.over(self._memory[region], start)

    def _link(self) -> None:
        np.add(self._origins[self.image.bases], self.image.offsets, out=self._tables)
        self._is_linked = True

    def run(self) -> bool:
        """Run once. Return False if a check stopped the program."""
        if not self._is_linked:
            self._link()
        began, in_numpy = perf_counter(), 0.0
        for segment in self.image.segments:
            if isinstance(segment, Statement):
                in_numpy += self._call_numpy(segment)
            elif not TEAM.run(self._start + 8 * segment[0], segment[1], self._cores):
                return False
        if in_numpy:  # waiting helpers spin, on the cores that NumPy's own threads may need
            self._cores = 1 if in_numpy > (perf_counter() - began) / 2 else self.image.cores
        return True

    def _call_numpy(self, statement: Statement) -> float:
        """Carry out a statement that has no kernel, and return the seconds that it took."""
        began = perf_counter()
        values = [self.array(x) if type(x) is View else x for x in statement.args]
        with np.errstate(all="ignore"):
            self.array(statement.out)[...] = statement.function(*values)
        return perf_counter() - began

    def repeat(self, feeds: Sequence[tuple[Array, Array]], result: Array, results: Array) -> int:
        """Run once for each of `results`, with no Python in between. Return how many finished.

        Before each run, the `feeds` (rows, port) copy their next row into their port. After it,
        the port `result` is copied into `results`.
        """
        if not self._is_linked:
            self._link()
        (segment,) = self.image.segments
        assert isinstance(segment, tuple)
        copies = [
            [rows.ctypes.data, port.ctypes.data, port.nbytes, port.nbytes, 0]
            for rows, port in feeds
        ]
        copies.append([result.ctypes.data, results.ctypes.data, result.nbytes, 0, result.nbytes])
        tables, copy = np.array(copies, WORD), jit.addresses([stream(SSE)])[stream(SSE)]
        calls = [[copy, tables.ctypes.data + 40 * i] for i in range(len(tables))]
        before, after = _lone_stage(calls[:-1]), _lone_stage(calls[-1:])
        own = self._tables[segment[0] :][: segment[1]]
        stages = np.array([before.ctypes.data, *own.tolist(), after.ctypes.data], WORD)
        return TEAM.run(stages.ctypes.data, len(stages), self.image.cores, len(results))


def _lone_stage(calls: list[list[int]]) -> Array:
    stage = np.array([0, 1, 0, 0, *(word for call in calls for word in call), 0], WORD)
    stage[2] = stage.ctypes.data + 3 * 8
    return stage


@kernel
def stream(k: Kernel) -> None:
    """Copy some bytes, and move the source and the destination on for the next time."""
    table = k.parameters(2)[0].pointer()
    source, destination, count = table[0].pointer(BYTE), table[1].pointer(BYTE), table[2]
    for i, lanes in k.in_vectors(count, 16):
        (destination + i).store((source + i).load(lanes))
    table.store(table[0] + table[3])
    (table + 1).store(table[1] + table[4])
