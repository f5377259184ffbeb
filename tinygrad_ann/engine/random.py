"""Make a run repeatable: initial weights, shuffling and dropout all draw from one generator."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array

_private: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)
seeding: dict[str, Any] = {"seed": None, "count": 0}  # the latest `manual_seed`, for checkpoints


@cache
def _shared() -> np.random.Generator:
    return np.random.default_rng()


def generator() -> np.random.Generator:
    """The library's source of randomness."""
    return _private.get() or _shared()


@contextmanager
def using_generator(rng: np.random.Generator) -> Iterator[None]:
    """Draw from `rng` instead, in this thread or task only, for the length of a `with` block."""
    token = _private.set(rng)
    try:
        yield
    finally:
        _private.reset(token)


class RandomKey(Tensor):
    """Two random 32-bit numbers, from which a pure operation makes as many as it needs.

    So no operation draws, and code that skips Python has only to draw these afresh.
    """

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(draw_keys(1)[0])


def draw_keys(count: int) -> Array:
    """The values of the next `count` keys."""
    keys: Array = generator().bit_generator.random_raw(count).view(np.uint32).reshape(count, 2)
    return keys


def manual_seed(seed: int) -> None:
    """Seed the library's randomness, so that a run repeats exactly on this machine."""
    generator().bit_generator.state = np.random.PCG64(seed).state
    seeding.update(seed=None if seed is None else str(seed), count=seeding["count"] + 1)
