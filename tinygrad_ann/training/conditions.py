"""Set up the surroundings of a run (modes, threads, Ctrl-C), and put them back afterwards."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from tinygrad_ann.nn import Embedding, Module

# A Module, or any function of a batch.
Model: TypeAlias = Callable[..., Any]

# Multiplications in one product. Below this, more threads gain little on an idle machine, and
# cost several times over as soon as another program holds one of their cores.
WORTH_THREADS = 2**28


def modules_of(model: Model) -> list[Module]:
    """The model and every module inside it. A plain function has none."""
    return [module for _, module in model.named_modules()] if isinstance(model, Module) else []


def _switch(model: Model, training: bool) -> Callable[[], None]:
    """Set the mode, and return a function that gives each module back the one that it had."""
    before = [(module, module.training) for module in modules_of(model)]
    # In a model that is already training, a part in evaluation mode was frozen on purpose.
    if isinstance(model, Module) and not (training and model.training):
        model.train(training)

    def undo() -> None:
        for module, mode in before:
            module.training = mode

    return undo


@contextmanager
def training_mode(model: Model) -> Iterator[None]:
    """Switch dropout and batch statistics on for the length of a `with` block."""
    undo = _switch(model, True)
    try:
        yield
    finally:
        undo()


@contextmanager
def evaluation_mode(model: Model) -> Iterator[None]:
    """Switch them off. If threads share the model, they stay off until the last has finished."""
    with _switching:
        users, undo = _evaluated.get(id(model)) or (0, _switch(model, False))
        _evaluated[id(model)] = users + 1, undo
    try:
        yield
    finally:
        with _switching:
            users, undo = _evaluated.pop(id(model))
            if users > 1:
                _evaluated[id(model)] = users - 1, undo
            else:
                undo()


_switching = threading.Lock()
_evaluated: dict[int, tuple[int, Callable[[], None]]] = {}


@contextmanager
def suitable_threads(model: Model, batch_size: int) -> Iterator[None]:
    """Hold BLAS to one thread unless the model's products are large.

    The choice rests on shapes and never on timing, because it changes how sums are rounded.
    """
    weights = model.parameters() if isinstance(model, Module) else []
    large = {weight for weight in weights if batch_size * weight.size >= WORTH_THREADS}
    if large:  # but a table is looked up, not multiplied
        large -= {each.weight for each in modules_of(model) if isinstance(each, Embedding)}
    # The count belongs to the process. A run that began inside another must leave it alone, or
    # it would take that run's limit for the value to restore.
    if large or not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting.release()


_limiting = threading.Lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Hold:
    """A handler for Ctrl-C that passes the first press on later, and a second one at once."""

    def __init__(self, usual: Callable[..., Any]) -> None:
        self.usual, self.waiting = usual, False

    def __call__(self, *_: object) -> None:
        if self.waiting:
            self.deliver()
        else:
            self.waiting = True

    def deliver(self) -> None:
        if self.waiting:
            self.waiting = False
            self.usual(signal.SIGINT, None)


@contextmanager
def held_interrupts() -> Iterator[Callable[[], None]]:
    """Make Ctrl-C wait for a call of the function yielded, or for the end of the block.

    A second Ctrl-C does not wait, so that code which hangs can still be stopped.
    """
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield lambda: None  # Ctrl-C raises nothing here
    elif isinstance(usual, _Hold):
        yield usual.deliver
    else:
        hold = _Hold(usual)
        try:
            signal.signal(signal.SIGINT, hold)
            yield hold.deliver
        finally:
            signal.signal(signal.SIGINT, usual)
            hold.deliver()
