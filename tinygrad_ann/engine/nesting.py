"""Let a list that holds Tensors stand for their stack, as a list of numbers stands for an array."""

from __future__ import annotations

from typing import Any

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import NESTS, PLAIN, Operand


def holds_tensor(x: Any) -> bool:
    """Whether `x` is a list or tuple with a Tensor in it, at any depth."""
    if type(x) not in NESTS or PLAIN.issuperset(map(type, x)):
        return False
    return any(isinstance(item, Tensor) or holds_tensor(item) for item in x)


def stacked(inputs: tuple[Operand, ...]) -> tuple[Operand, ...]:
    """`inputs`, with one Tensor in place of each such list."""
    if NESTS.isdisjoint(map(type, inputs)):
        return inputs
    from tinygrad_ann.ops.shapes import stack  # which is itself made by `primitive`

    return tuple([stack(x) if holds_tensor(x) else x for x in inputs])
