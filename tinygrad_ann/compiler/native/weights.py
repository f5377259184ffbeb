"""Let programs update the parameters in place, without ever changing an array that is in use.

The engine relies on nobody writing to an array that a graph has seen. So each parameter gets a
*home*, and moves to a new one whenever anything else still refers to the old.
"""

from __future__ import annotations

from operator import attrgetter
from sys import getrefcount
from typing import Any
from weakref import proxy

from tinygrad_ann.engine.values import aligned_zeros
from tinygrad_ann.optim import SGD, Adam, AdamW, Optimizer, RMSprop
from tinygrad_ann.optim.settings import settings_of


class Weights:
    """The parameters of one optimiser, as its native programs see them."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = proxy(optimizer)  # which holds this, through its programs
        # A user's formula may read any Python variable, so it runs in Python on every step.
        self.fused = type(optimizer) in (SGD, Adam, AdamW, RMSprop)
        self._params = optimizer.params if self.fused else []
        self.homes: list[Any] = [None] * len(self._params)
        self._read_settings = attrgetter(*(name for name in settings_of(optimizer) if name != "lr"))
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

    def formula(self) -> tuple[bool, ...]:
        """Which terms the update has: a hyperparameter that is zero leaves its term out."""
        if not self.fused:
            return ()
        return tuple(map(bool, self._read_settings(self.optimizer)))
