"""Walk a recorded graph, without recursion."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinygrad_ann.engine.tensor import Tensor


def ancestors(roots: Iterable[Tensor]) -> list[Tensor]:
    """The `roots` and every tensor that a gradient can reach from them, oldest first."""
    found = set(roots)
    unvisited = list(found)
    while unvisited:
        node = unvisited.pop()
        for position in node._live:
            x = node._inputs[position]
            if x not in found:
                found.add(x)
                unvisited.append(x)
    return sorted(found, key=attrgetter("_born"))


def is_released(node: Tensor) -> bool:
    """Whether `node` has let go of its inputs, because a weight behind it has since changed."""
    return node.op is not None and not node._live
