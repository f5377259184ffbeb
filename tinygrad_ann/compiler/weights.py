"""Let programs update the parameters in place, without ever changing an array that is in use.

The engine relies on nobody writing to an array that a graph has seen. So each parameter gets a
*home*, and moves to a new one whenever anything else still refers to the old.
"""

from __future__ import annotations

from sys import getrefcount
from typing import Any
from weakref import proxy, ref

from tinygrad_ann.engine.purity import is_pure
from tinygrad_ann.engine.values import Array, aligned_zeros
from tinygrad_ann.optim import Optimizer
from tinygrad_ann.optim.settings import settings_of


class Weights:
    """The parameters of one optimiser, as its native programs see them."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = proxy(optimizer)  # which holds this, through its programs
        self._referent = ref(optimizer)
        self._params = optimizer.params
        self.workspace: Array | None = None  # which its programs share
        self._code: tuple[Any, ...] = ()
        self._is_pure = False
        self.homes: list[Any] = [None] * len(self._params)
        self._settings = [name for name in settings_of(optimizer) if name != "lr"]
        self.moves = 0  # so that a program can tell when its addresses are out of date

    def claim(self) -> None:
        """See that each trainable parameter is at home, and that nothing else refers to that."""
        homes = self.homes
        for i, p in enumerate(self._params):
            at_home = p._value is homes[i]
            # The references are the list's, getrefcount's argument, and perhaps the parameter's.
            shared = getrefcount(homes[i]) > 2 + at_home
            if p._requires_grad and (shared or not at_home):
                if shared or homes[i] is None or homes[i].dtype != p.dtype:
                    homes[i] = aligned_zeros(p.shape, p.dtype)  # not a view, so its views count
                    self.moves += 1
                homes[i][...] = p._value
                p._value, p._lent = homes[i], False

    def are_claimed(self) -> bool:
        """Whether every trainable parameter is still at home."""
        for p, home in zip(self._params, self.homes):
            if p._value is not home and p._requires_grad:
                return False
        return True

    def formula(self) -> tuple[Any, ...]:
        """Which update this is, and which terms it has: a hyperparameter of 0 leaves its term out.

        It is empty unless the optimiser is pure. Any other runs in Python on every step.
        """
        settings, kind = self.optimizer.__dict__, self.optimizer.__class__
        code = kind.step, kind.update, kind.constants, len(settings)
        if code != self._code:  # something has been patched
            self._code, self._is_pure = code, is_pure(self._referent())
        return (kind, *[bool(settings[name]) for name in self._settings]) if self._is_pure else ()
