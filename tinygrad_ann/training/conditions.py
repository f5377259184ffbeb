"""Set up the surroundings of a run (modes, threads, Ctrl-C), and put them back afterwards."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeAlias

from tinygrad_ann.nn import Module

# A Module, or any function of a batch.
Model: TypeAlias = Callable[..., Any]

# Multiplications in one product. Below this, more threads gain little on an idle machine, and
# cost several times over as soon as another program holds one of their cores.
WORTH_THREADS = 2**28


def modules_of(model: Model) -> list[Module]:
    """The model and every module inside it. A plain function has none."""
    return [module for _, module in model.named_modules()] if isinstance(model, Module) else []


@contextmanager
def in_mode(model: Model, training: bool) -> Iterator[None]:
    """Switch to training or evaluation, then give each module back the mode that it had."""
    before = [(module, module.training) for module in modules_of(model)]
    try:
        # In a model that is already training, a part in evaluation mode was frozen on purpose.
        if isinstance(model, Module) and not (training and model.training):
            model.train(training)
        yield
    finally:
        for module, mode in before:
            module.training = mode


def suitable_threads(model: Model, batch_size: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread unless the model's products are large.

    The choice rests on shapes and never on timing, because it changes how sums are rounded.
    """
    weights = model.parameters() if isinstance(model, Module) else []
    largest = max((weight.size for weight in weights), default=0)
    return nullcontext() if batch_size * largest >= WORTH_THREADS else _one_thread


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _OneThread:
    """The thread count belongs to the process, so of runs that overlap, the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _blas().limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


_one_thread = _OneThread()


@contextmanager
def held_interrupts() -> Iterator[Callable[[], None]]:
    """Make Ctrl-C wait for a call of the function yielded, or for the end of the block.

    A second Ctrl-C does not wait, so that code which hangs can still be stopped.
    """
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield lambda: None  # Ctrl-C raises nothing here
        return
    waiting = False

    def deliver() -> None:
        nonlocal waiting
        if waiting:
            waiting = False
            usual(signal.SIGINT, None)

    def hold(*_: object) -> None:
        nonlocal waiting
        if waiting:
            deliver()
        else:
            waiting = True

    try:
        signal.signal(signal.SIGINT, hold)
        yield deliver
    finally:
        signal.signal(signal.SIGINT, usual)
        deliver()
