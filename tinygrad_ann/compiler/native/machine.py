"""Hold a program's workspace and its tables of kernel calls, and run them."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.compiler.native import cache
from tinygrad_ann.compiler.native.fusion import accesses
from tinygrad_ann.compiler.native.memory import lay_out
from tinygrad_ann.compiler.native.runtime import Runner
from tinygrad_ann.compiler.native.symbols import Buffer, Statement, Symbol
from tinygrad_ann.compiler.native.tasks import Address, Task
from tinygrad_ann.engine.values import Array, Shape, aligned_zeros

# Copies between an array of rows and a fixed place, and moves on to the next row.
STREAM = """
def kernel(table):
    source, target = pointer(table[0], uint8), pointer(table[1], uint8)
    for i in range(table[2]):
        target[i] = source[i]
    table[0] += table[3]
    table[1] += table[4]
    return 0
"""


class View(NamedTuple):
    """A Symbol without its sample, which would keep a copy of every array alive."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    weak: bool

    @classmethod
    def of(cls, x: Symbol) -> View:
        return cls(x.buffer, x.offset, x.shape, x.strides, x.dtype, x.weak)


class Machine:
    """Runs `stages`: tasks for kernels, and statements that call Python. `ports` get memory too."""

    def __init__(self, stages: Sequence[Task | Statement], ports: Sequence[Symbol]) -> None:
        uses = [[port.buffer for port in ports], *map(_buffers, stages)]
        offsets, size = lay_out(uses)
        self._workspace = aligned_zeros(size, np.dtype(np.uint8))
        buffers = dict.fromkeys(buffer for stage in uses for buffer in stage)
        self._numbers = {buffer: number for number, buffer in enumerate(buffers, 1)}
        self._origins = np.zeros(len(buffers) + 1, np.int64)  # the first stays 0, for plain numbers
        for buffer, offset in offsets.items():
            self._origins[self._numbers[buffer]] = self._workspace.ctypes.data + offset
            if buffer.contents is not None:
                self._workspace[offset : offset + buffer.size] = buffer.contents.ravel().view(
                    np.uint8
                )

        tasks = [stage for stage in stages if isinstance(stage, Task)]
        words = [word for task in tasks for table in task.tables for word in table]
        self._bases = np.array(
            [self._numbers[w.buffer] if isinstance(w, Address) else 0 for w in words], int
        )
        self._offsets = np.array([w.offset if isinstance(w, Address) else w for w in words], int)
        self._tables, self._outdated = np.zeros(len(words), np.int64), True

        # Around the program's own tasks is room for the streams that `repeat` adds.
        self._tasks = np.zeros((len(tasks) + 3, 4), np.int64)
        table = self._tables.ctypes.data
        for row, task in zip(self._tasks[2:], tasks):
            gap = 8 * len(task.tables[0])
            row[:] = cache.compiled(task.source).address, len(task.tables), table, gap
            table += gap * len(task.tables)
        self._shared = any(len(task.tables) > 1 for task in tasks)
        self._runner = Runner()
        self.is_all_native = len(tasks) == len(stages)
        self.listing = _listing(stages)

        self._calls: list[Callable[[], Any]] = []
        start = self._tasks[2:].ctypes.data
        for is_native, run in groupby(stages, lambda stage: isinstance(stage, Task)):
            members: list[Any] = list(run)
            if is_native:
                self._calls.append(partial(self._runner, start, len(members), self._shared))
                start += 32 * len(members)
            else:
                self._calls += map(self._host_call, members)

    def _host_call(self, statement: Statement) -> Callable[[], bool]:
        function, out, arrays = statement.function, View.of(statement.out), self._arrays()
        args = [View.of(x) if isinstance(x, Symbol) else x for x in statement.args]

        def call() -> bool:
            values = [arrays(x) if isinstance(x, View) else x for x in args]
            with np.errstate(all="ignore"):
                if isinstance(function, np.ufunc):
                    function(*values, out=arrays(out))
                else:
                    arrays(out)[...] = function(*values)
            return True

        return call

    def _arrays(self) -> Callable[[View], Any]:
        """A function from views to arrays, which does not refer back to this machine."""
        origins, numbers = self._origins, self._numbers

        def array(view: View) -> Any:
            origin = int(origins[numbers[view.buffer]])
            memory: Any = (ctypes.c_char * view.buffer.size).from_address(origin)
            result = np.ndarray(view.shape, view.dtype, memory, view.offset, view.strides)
            return result.item() if view.weak else result

        return array

    def array(self, symbol: Symbol) -> Array:
        """The memory of a port in the workspace."""
        array: Array = self._arrays()(View.of(symbol)._replace(weak=False))
        return array

    def attach(self, buffer: Buffer, array: Array) -> None:
        """Make a contiguous `array` the memory of an external buffer, for as long as it lives."""
        number, origin = self._numbers[buffer], array.ctypes.data
        if self._origins[number] != origin:
            self._origins[number], self._outdated = origin, True

    def _link(self) -> None:
        if self._outdated:
            np.add(self._origins[self._bases], self._offsets, out=self._tables)
            self._outdated = False

    def run(self) -> bool:
        """Run once. Return False if a check stopped the program."""
        self._link()
        return all(map(operator.call, self._calls))

    def repeat(self, feeds: Sequence[tuple[Array, Array]], result: Array, results: Array) -> int:
        """Run once for each of `results`, and return how many runs finished.

        Before each run, the two `feeds` (rows, port) copy their next row into their port. After
        it, the port `result` is copied into `results`.
        """
        self._link()
        streams = [
            (rows.ctypes.data, port.ctypes.data, port.nbytes, port.nbytes, 0)
            for rows, port in feeds
        ]
        streams.append((result.ctypes.data, results.ctypes.data, result.nbytes, 0, result.nbytes))
        tables = np.array(streams)
        first, copy = tables.ctypes.data, cache.compiled(STREAM).address
        self._tasks[[0, 1, -1]] = [(copy, 1, first + 40 * i, 0) for i in range(3)]
        return self._runner(self._tasks.ctypes.data, len(self._tasks), self._shared, len(results))


def _buffers(stage: Task | Statement) -> list[Buffer]:
    if isinstance(stage, Statement):
        return [symbol.buffer for symbol, _ in accesses(stage)]
    return [word.buffer for word in stage.tables[0] if isinstance(word, Address)]


def _listing(stages: Sequence[Task | Statement]) -> str:
    """The kernels' source, and the order in which they are called."""
    names: dict[str, str] = {}
    calls = []
    for stage in stages:
        if isinstance(stage, Task):
            name = names.setdefault(stage.source, f"kernel_{len(names) + 1}")
            calls.append(f"    {name},  # in {len(stage.tables)} part(s)\n")
        else:
            calls.append(f"    'NumPy',  # makes shape {stage.out.shape}\n")
    kernels = [source.replace("def kernel(", f"def {name}(") for source, name in names.items()]
    return "\n\n".join([cache.PRELUDE, *kernels, f"STEP = [\n{''.join(calls)}]\n"])
