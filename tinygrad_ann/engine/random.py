"""Make a run repeatable: initial weights, shuffling and dropout all draw from one generator."""

from __future__ import annotations

from functools import cache

import numpy as np


@cache
def generator() -> np.random.Generator:
    """The library's source of randomness."""
    return np.random.default_rng()


def manual_seed(seed: int) -> None:
    """Seed the library's randomness, so that a run repeats exactly on this machine."""
    generator().bit_generator.state = np.random.PCG64(seed).state
