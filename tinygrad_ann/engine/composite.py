"""Let a tracer take a long run of operations, such as a layer's steps through time, as one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.values import Operand


@dataclass(frozen=True, eq=False)
class Composite:
    """A pure function from Tensors to one Tensor or a tuple of them, written with operations.

    The compiler's tape follows it as a single event, and its graph has all that `definition` does.
    """

    definition: Callable[..., Operand]
    apply: Callable[..., Operand]  # what eager code runs: the definition, or a quicker equal
    built_in = pure = True

    def __call__(self, *inputs: Operand, **options: Any) -> Operand:
        tracer: Any = MODE.get()[2]
        if tracer is None:
            return self.apply(*inputs, **options)
        return tracer.apply(self, inputs, options)
