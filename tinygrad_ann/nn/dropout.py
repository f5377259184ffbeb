"""Silence random units while training, so that none can rely on another."""

from __future__ import annotations

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.random import RandomKey
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn.arguments import as_floats, fraction
from tinygrad_ann.nn.module import Module
from tinygrad_ann.ops.fused import dropout_mask


@pure
class Dropout(Module):
    """Zeroes each element with probability `p`, and scales the rest by 1/(1 − p).

    After `.eval()` it does nothing.
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = fraction("p", p)

    def forward(self, x: Operand) -> Operand:
        return drop(x, self.p) if self.training else x


def drop(x: Operand, p: float) -> Operand:
    """`x` with a fresh random share `p` of it zeroed, and the same expected value."""
    if not p:
        return x
    x = as_floats(x)
    return x * dropout_mask(x, RandomKey(), p)
