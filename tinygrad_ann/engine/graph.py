"""Walk a recorded graph, without recursion."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from operator import attrgetter
from typing import TYPE_CHECKING

from tinygrad_ann.engine.mode import is_recording

if TYPE_CHECKING:
    from tinygrad_ann.engine.tensor import Tensor

# What `tg.grad` and its kin are differentiating with respect to, while their function runs.
VARIABLES: ContextVar[tuple[Tensor, ...]] = ContextVar("variables", default=())


def ancestors(roots: Iterable[Tensor], since: int = 0) -> list[Tensor]:
    """The `roots` and every tensor that a gradient can reach from them, oldest first.

    The walk does not go on behind a tensor that was born before `since`.
    """
    found = set(roots)
    unvisited = list(found)
    while unvisited:
        node = unvisited.pop()
        if node._born < since:
            continue
        if node._keeper is not None and node._op is not None and not node._inputs:
            node._keeper(node)  # it has been put off
        for position in node._live:
            x = node._inputs[position]
            if x not in found:
                found.add(x)
                unvisited.append(x)
    return sorted(found, key=attrgetter("_born"))


def refuse_to_cut(source: Tensor, action: str) -> None:
    """Raise if a derivative that is being taken would come out as 0 without `source`'s graph."""
    variables = VARIABLES.get()
    if variables and is_recording():
        behind = set(ancestors([source], since=min(x._born for x in variables)))
        if not behind.isdisjoint(variables):
            raise TypeError(
                f"This tensor depends on an argument that is being differentiated. {action} would "
                "copy only its value, and lose that gradient. To run a model with other weights, "
                "use nn.functional_call. If only the value is wanted, write .detach()."
            )
