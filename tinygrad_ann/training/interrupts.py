"""Make Ctrl-C wait for the end of a step."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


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
