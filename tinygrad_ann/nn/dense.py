"""Dense layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.random import generator
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn.module import Module, Parameter


class Linear(Module):
    """`x @ weight + bias`, with `weight` of shape (n_in, n_out)."""

    def __init__(self, n_in: int, n_out: int, dtype: Any = np.float32) -> None:
        bound = n_in**-0.5
        self.weight = Parameter(generator().uniform(-bound, bound, (n_in, n_out)), dtype=dtype)
        self.bias = Parameter(generator().uniform(-bound, bound, n_out), dtype=dtype)

    def forward(self, x: Operand) -> Operand:
        """Apply the layer to the last axis of `x`."""
        return ops.linear(x, self.weight, self.bias)
