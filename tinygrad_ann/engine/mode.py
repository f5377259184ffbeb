"""What operations consult: a clock, and a `Mode` for each thread and asyncio task."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:
    from weakref import ref

    from tinygrad_ann.engine.primitive import Primitive
    from tinygrad_ann.engine.tensor import Tensor

now = count(1).__next__  # each call gives a greater number, which tells the younger of two tensors

# One call of a module: (the module, its class name, the call it was made from). The module is
# held weakly, because one that keeps its own output would otherwise form a cycle.
Scope: TypeAlias = "tuple[ref[Any], str, Scope] | None"


class Mode(NamedTuple):
    """What happens when an operation meets a Tensor."""

    recording: bool = True  # whether it is added to the graph
    scope: Scope = None  # the layer that is running, which pictures draw a box around
    tracer: Tracer | None = None  # if there is one, the operation is handed to it instead


# Held as a plain tuple in the order of `Mode`, which every operation unpacks three times faster.
MODE: ContextVar[tuple[bool, Scope, Tracer | None]] = ContextVar("mode", default=(True, None, None))


def is_recording() -> bool:
    """Whether operations are being added to the graph: False inside `no_grad`."""
    return MODE.get()[0]


def is_traced() -> bool:
    """Whether a tracer is at work, so that rules must be handed Tensors and no value be read."""
    return MODE.get()[2] is not None


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Change some fields of the `Mode` for the length of a `with` block."""
    token = MODE.set((*Mode(*MODE.get())._replace(**changes),))
    try:
        yield
    finally:
        MODE.reset(token)


def no_grad() -> AbstractContextManager[None]:
    """Compute without recording, as `with no_grad():` or as the decorator `@no_grad()`."""
    return using(recording=False)


class Tracer(Protocol):
    """Takes over from the engine, as the compiler and `vmap` do. Ordinary code runs with none."""

    def apply(self, op: Primitive, inputs: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
        """Stand in for an operation that has a Tensor among its inputs."""

    def assign(self, tensor: Tensor, value: Any) -> None:
        """Stand in for `tensor.data = value`."""

    def look(self, tensor: Tensor) -> None:
        """Be told that the user's code is about to read a value, and may act on it."""
