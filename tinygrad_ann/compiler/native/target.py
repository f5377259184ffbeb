"""Say what kernels may assume of the processor. Nothing else in the compiler asks."""

from __future__ import annotations

import os
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding


class Target(NamedTuple):
    """Kernels for any target run on any processor, so each shape can be tested everywhere."""

    vector_bytes: int
    registers: int
    masks: bool  # whether part of a vector is loaded and stored as cheaply as all of it
    cores: int = 1

    def lanes(self, dtype: np.dtype[Any]) -> int:
        """How many elements one vector holds."""
        return self.vector_bytes // dtype.itemsize


AVX512 = Target(64, 32, masks=True)
AVX2 = Target(32, 16, masks=False)
NEON = Target(16, 32, masks=False)
SSE = Target(16, 16, masks=False)


@cache
def host_features() -> Any:
    """LLVM's list of what this processor can do. On Apple silicon it may be empty."""
    return binding.get_host_cpu_features()


def described_by(triple: str, features: dict[str, bool]) -> Target:
    """The target for a processor. Every 64-bit Arm has NEON, whether or not it says so."""
    if triple.startswith(("aarch64", "arm64")):
        return NEON
    return AVX512 if features.get("avx512f") else AVX2 if features.get("avx") else SSE


@cache
def host() -> Target:
    """This machine. All of its cores count, so that limiting the threads changes no result."""
    shape = described_by(binding.get_process_triple(), host_features())
    return shape._replace(cores=os.cpu_count() or 1)
