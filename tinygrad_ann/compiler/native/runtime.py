"""Call a program's kernels in order, with helper threads for those that come in parts.

The calling thread offers each other part to a helper, does its own, and then takes back whatever
has not been started. So a helper that is late or absent costs nothing, and changes no result.
Helpers spin, because waking a thread takes longer than most kernels do, and end when left idle.
"""

from __future__ import annotations

import ctypes
import threading
import time
from typing import Any

import numpy as np
from numba import config

from tinygrad_ann.compiler.native import cache
from tinygrad_ann.compiler.native.tasks import PARTS
from tinygrad_ann.engine.values import aligned_zeros

# The board has 128 bytes for each thread. The caller's first word tells the helpers to stop. A
# helper's words are the table on offer (0: none, -1: taken), its kernel, and the kernel's result.
RUN = """
def kernel(request):
    tasks, count, steps, board = pointer(request[0], int64), request[1], request[2], request[3]
    helped, missed = request[4] != 0, 0
    for step in range(steps):
        for task in range(count):
            function, parts = tasks[4 * task], tasks[4 * task + 1]
            table, gap = tasks[4 * task + 2], tasks[4 * task + 3]
            offered = helped
            for part in range(1, parts * offered):
                publish(board + 128 * part + 8, function)
                publish(board + 128 * part, table + gap * part)
            failed = call(function, table)
            for part in range(1, parts):
                box, spins = board + 128 * part, 0
                if not offered or swap_if(box, table + gap * part, int64(0)):
                    failed |= call(function, table + gap * part)
                    missed += 1
                else:
                    while peek(box) != 0:
                        spins += 1
                    failed |= peek(box + 16)
                    missed = 0
                if helped and (spins > 4_000_000 or missed > 500):  # its core is busy
                    helped = False
                    publish(board, int64(1))
            if failed:
                return step
    return steps
"""
HELP = """
def kernel(request):
    board, box, idle = request[0], request[1], 0
    while idle < 2_000_000 and peek(board) == 0:
        table = peek(box)
        idle += 1
        if table > 0 and swap_if(box, table, int64(-1)):
            publish(box + 16, call(peek(box + 8), table))
            publish(box, int64(0))
            idle = 0
    return 0
"""
# Seconds without helpers once their cores are found busy. The rest grows for as long as they are.
SHORTEST_REST, LONGEST_REST = 0.02, 2.0


class Runner:
    """Runs lists of tasks, each given as (kernel, parts, first table, bytes between tables)."""

    def __init__(self) -> None:
        self._run = cache.compiled(RUN).ctypes
        self._board = aligned_zeros(16 * PARTS, np.dtype(np.int64))
        self._request = (ctypes.c_int64 * 5)(0, 0, 0, self._board.ctypes.data, 0)
        self._helpers: dict[int, threading.Thread] = {}
        self._rest, self._resume_at = SHORTEST_REST, 0.0

    def __call__(self, tasks: int, count: int, shared: bool, steps: int = 1) -> int:
        """Run the `count` tasks at the address `tasks`, `steps` times. Return how many finished."""
        request = self._request
        request[0], request[1], request[2] = tasks, count, steps
        request[4] = shared and self._summon_helpers()
        finished: int = self._run(request)
        return finished

    def _summon_helpers(self) -> bool:
        now = time.monotonic()
        if self._board[0]:
            is_still_busy = now < self._resume_at + 0.2
            self._rest = min(4 * self._rest, LONGEST_REST) if is_still_busy else SHORTEST_REST
            self._board[0], self._resume_at = 0, now + self._rest
        if now < self._resume_at or config.NUMBA_NUM_THREADS == 1:
            return False
        for part in range(1, min(PARTS, config.NUMBA_NUM_THREADS)):
            if part not in self._helpers or not self._helpers[part].is_alive():
                arguments = (cache.compiled(HELP).ctypes, self._board, part)
                self._helpers[part] = threading.Thread(target=_help, args=arguments)
                self._helpers[part].start()
        return True


def _help(serve: Any, board: Any, part: int) -> None:
    serve((ctypes.c_int64 * 2)(board.ctypes.data, board.ctypes.data + 128 * part))
