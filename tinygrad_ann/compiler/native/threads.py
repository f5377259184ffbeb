"""Run a program's stages, with helper threads for those that have work for several cores.

The calling thread offers each helper its share, does its own, and then takes back whatever has
not been started. So a helper that is late or absent costs nothing, and changes no result. Helpers
spin, because waking a thread takes longer than most stages do, and end when left idle.

A stage is the words (cycles, cores, then an address for each core). There lie the core's scratch
memory, and then pairs (kernel, table), up to a 0.
"""

from __future__ import annotations

import ctypes
import math
import os
import threading
import time
from functools import cache
from typing import Any

import numpy as np

from tinygrad_ann.compiler.native.kernels import jit
from tinygrad_ann.compiler.native.kernels.builder import Kernel, kernel
from tinygrad_ann.compiler.native.kernels.maths import minimum
from tinygrad_ann.compiler.native.kernels.values import WORD, Register
from tinygrad_ann.compiler.native.target import SSE
from tinygrad_ann.engine.values import aligned_zeros

MOST_THREADS = 16
# Each thread has a box of this many words on the board. The caller's says whether to stop. A
# helper's holds one of these states or the stage that is on offer, and the size of the team.
BOX = 16
IDLE, TAKEN, FAILED = 0, -1, -2
PATIENCE = 4_000_000  # spins or cycles: a millisecond or two
# Seconds without helpers once their cores are found busy. The rest grows for as long as they are.
SHORTEST_REST, LONGEST_REST = 0.01, 2.0


def _do_share(k: Kernel, stage_at: Register, member: Register | int, team: Register) -> Register:
    """Do the work of every `team`th core, and say whether a kernel stopped it."""
    stage, failed = stage_at.pointer(), k.variable(0)
    for core in k.range(stage[1], team, member):
        work, at = stage[core + 2].pointer(), k.variable(1)
        with k.as_long_as(lambda: (work[at.value] != 0) & (failed.value == 0)):  # noqa: B023
            failed.value = k.call(work[at.value], work[at.value + 1], work[0])
            at.value += 2
    return failed.value


@kernel
def lead(k: Kernel) -> None:
    """Run `count` stages `steps` times, and return how many times they all finished."""
    stages, count, steps, threads, board_at = k.parameters(5)
    board, available, missed = board_at.pointer(), k.variable(threads), k.variable(0)
    for step in k.range(steps):
        for number in k.range(count):
            stage = stages.pointer()[number]
            cycles, team = stage.pointer()[0], minimum(stage.pointer()[1], available.value)
            for member in k.range(team, start=1):
                (board + (member * BOX + 1)).store(team)
                (board + member * BOX).publish(stage)
            failed = k.variable(_do_share(k, stage, 0, team))
            for member in k.range(team, start=1):
                box, spins = board + member * BOX, k.variable(0)
                is_taken_back = box.swap_if(stage, IDLE)
                with k.when(is_taken_back):
                    failed.value |= _do_share(k, stage, member, team)
                with k.as_long_as(lambda: box.peek() == TAKEN):  # noqa: B023
                    spins.value += 1
                failed.value |= (box.peek() == FAILED).astype(WORD)
                missed.value = is_taken_back.choose(
                    missed.value + minimum(cycles, PATIENCE // 4), 0
                )
                with k.when((spins.value > cycles * 4 + PATIENCE) | (missed.value > PATIENCE)):
                    available.value = 1  # somebody else needs the helper's core
                    board.publish(1)
            with k.when(failed.value != 0):
                k.leave(step)
    k.leave(steps)


@kernel
def follow(k: Kernel) -> None:
    """Take what is offered, until nothing has been for a while."""
    board_at, member = k.parameters(2)
    board, idle = board_at.pointer(), k.variable(0)
    box = board + member * BOX
    with k.as_long_as(lambda: (idle.value < 2 * PATIENCE) & (board.peek() == 0)):
        stage = box.peek()
        idle.value += 1
        with k.when(stage > 0), k.when(box.swap_if(stage, TAKEN)):
            box.publish((_do_share(k, stage, member, box[1]) != 0).choose(k.constant(FAILED), IDLE))
            idle.value = 0


@cache
def _entry(recipe: Any, parameters: int) -> Any:
    """The kernel as a Python function, which lets go of the interpreter while it runs."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * parameters)
    return signature(jit.addresses([recipe(SSE)])[recipe(SSE)])


def allowed_threads() -> int:
    """As many as the process has cores to run on, and as `OMP_NUM_THREADS` allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores or 1, int(limit) if limit.isdecimal() else MOST_THREADS))


class Team:
    """The process's helpers. One program has them at a time."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no helpers, as a forked process does."""
        self._board = aligned_zeros(BOX * MOST_THREADS, WORD)
        self._board_at = self._board.ctypes.data
        self._helpers: dict[int, threading.Thread] = {}
        self._in_use = threading.Lock()
        self._rest, self._resume_at = SHORTEST_REST, 0.0
        self._allowed, self._asked_at = 1, -math.inf

    def run(self, stages: int, count: int, cores: int, steps: int = 1) -> int:
        """Run `count` stages, listed at the address `stages`. Return how many steps finished."""
        run = _entry(lead, 5)
        if cores > 1 and self._in_use.acquire(blocking=False):
            try:
                return int(run(stages, count, steps, self._summon(cores), self._board_at))
            finally:
                self._in_use.release()
        if cores > 1:  # the program has threads of its own, which have a better use for the cores
            self._board[0] = 1
        return int(run(stages, count, steps, 1, 0))

    def _summon(self, cores: int) -> int:
        """See that helpers are there, if they should be, and return the size of the team."""
        now = time.monotonic()
        if self._board[0]:
            is_still_busy = now < self._resume_at + 0.1
            self._rest = min(4 * self._rest, LONGEST_REST) if is_still_busy else SHORTEST_REST
            self._board[0], self._resume_at = 0, now + self._rest
        if now > self._asked_at + 0.1:  # asking takes as long as a small program does
            self._allowed, self._asked_at = allowed_threads(), now
        threads = 1 if now < self._resume_at else min(cores, self._allowed)
        for member in range(1, threads):
            if member not in self._helpers or not self._helpers[member].is_alive():
                arguments = _entry(follow, 2), self._board, member
                self._helpers[member] = threading.Thread(target=_help, args=arguments)
                self._helpers[member].start()
        return threads


def _help(serve: Any, board: np.ndarray[Any, Any], member: int) -> None:
    serve(board.ctypes.data, member)


TEAM = Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=TEAM.reset)
