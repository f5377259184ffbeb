"""Let programs update the parameters in place, without ever changing an array that is in use.

The engine relies on nobody writing to an array that a graph has seen. So each parameter gets a
*home*, and moves to a new one whenever anyone else has looked at the old.
"""

from __future__ import annotations

from typing import Any
from weakref import proxy, ref

from tinygrad_ann.engine.access import entrust, peek, take_over
from tinygrad_ann.engine.purity import is_pure
from tinygrad_ann.engine.tensor import Tensor, value_of
from tinygrad_ann.engine.values import aligned_zeros
from tinygrad_ann.optim import Optimizer
from tinygrad_ann.optim.settings import settings_of


class Home:
    """The keeper of weights that programs write to. Whoever looks at one may keep its array."""

    def __call__(self, weight: Tensor) -> None:
        entrust(weight, None)


class Weights:
    """The parameters of one optimiser, as its native programs see them."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = proxy(optimizer)  # which holds this, through its programs
        self._referent = ref(optimizer)
        self._params = optimizer.params
        self._code: tuple[Any, ...] = ()
        self._is_pure = False
        self._keeper = Home()
        self.homes: list[Any] = [None] * len(self._params)
        self._settings = [name for name in settings_of(optimizer) if name != "lr"]
        self.moves = 0  # so that a program can tell when its addresses are out of date

    def claim(self) -> None:
        """See that each trainable parameter is at home."""
        for i, p in enumerate(self._params):
            _, keeper, requires_grad = peek(p)
            if keeper is not self._keeper and requires_grad:
                home = self.homes[i] = aligned_zeros(p.shape, p.dtype)
                home[...] = value_of(p)
                self.moves += 1
                take_over(p, home)
                entrust(p, self._keeper)

    def reclaim(self) -> bool:
        """Claim the parameters again, unless one has been lent or replaced since the last time."""
        looked_at = False
        for p, home in zip(self._params, self.homes):
            value, keeper, requires_grad = peek(p)
            if keeper is not self._keeper and requires_grad:
                if value is not home:
                    return False
                looked_at = True
        if looked_at:
            self.claim()
        return True

    def formula(self) -> tuple[Any, ...]:
        """Which update this is, and which terms it has: a hyperparameter of 0 leaves its term out.

        It is empty unless the optimiser is pure. Any other runs in Python on every step.
        """
        settings, kind = self.optimizer.__dict__, self.optimizer.__class__
        code = kind.step, kind.update, kind.constants, len(settings)
        if code != self._code:  # something has been patched
            self._code, self._is_pure = code, is_pure(self._referent())
        if not self._is_pure:
            return ()
        groups = settings["group_values"][1:]
        terms = [
            bool(own[name]) for name in self._settings for own in (settings, *groups) if name in own
        ]
        return kind, *terms, *(settings["group_numbers"] if groups else ())
