"""Hold what a function computes, as a graph that knows shapes and types but no values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tinygrad_ann.engine.primitive import Primitive
from tinygrad_ann.engine.values import Value


@dataclass(eq=False)
class Node:
    """A value in a program: an input, a constant, or `op` applied to earlier nodes."""

    sample: Value  # a constant's value; for the others, only its shape and type count
    op: Primitive | None = None
    args: tuple[Node, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    position: int | None = None  # among the program's inputs, if it is one
    opaque: bool = False  # a user's operation, which is run as it is
    section: str = ""  # the pass and the layer that it belongs to
    phase: int = 0  # which goes up with each pass, forward or backward

    @property
    def is_constant(self) -> bool:
        """Whether its value is the same on every call."""
        return self.op is None and self.position is None


@dataclass(eq=False)
class Graph:
    """The operations that lead from some inputs to some outputs, with nothing dead among them."""

    nodes: list[Node]  # in the order in which they are computed
    inputs: dict[int, Node]  # by position
    outputs: list[Node]
    gradient_of: dict[Node, Node]  # to name things by
    writes: dict[int, int] = field(default_factory=dict)  # a buffer's position: its new value's

    # A training step's last outputs are the gradients of the inputs at the positions in `leaves`.
    leaves: list[int] = field(default_factory=list)
    trained: dict[int, int] = field(default_factory=dict)  # position: index in the optimiser
    clip: Node | None = None  # the factor for the gradients; its limit is the last input

    plans: dict[Any, Any] = field(default_factory=dict)  # what the native back end has made of it
