"""Free the graphs of old training steps, even when their losses are kept.

`losses.append(loss)` would otherwise hold every batch and every old weight for ever. A node lets
go of its inputs once it has been through a backward pass and a leaf behind it has changed. It
keeps its value. Whatever is still up to date stays whole, and can be differentiated again.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import count
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from tinygrad_ann.engine.graph import ancestors, is_released

if TYPE_CHECKING:
    from tinygrad_ann.engine.tensor import Tensor

_passes = count()
_this_pass = 0
# For a future backward pass, the graphs to look at then, each with how long it has waited.
_due: defaultdict[int, list[tuple[int, list[ref[Tensor]]]]] = defaultdict(list)


def watch(nodes: list[Tensor]) -> None:
    """Look at these nodes again at the next backward pass, if anyone still holds them."""
    _due[_this_pass + 1].append((1, list(map(ref, nodes))))


def outdated_graphs(sparing: Tensor) -> None:
    """Release what has become outdated, except the graph of a root that is being used again."""
    global _this_pass
    now = _this_pass = next(_passes)
    for wait, references in _due.pop(now, ()):
        nodes = [node for reference in references if (node := reference()) is not None]
        if nodes and nodes[0] is not sparing:
            _release(nodes)
            if any(node._live for node in nodes):
                # Doubling the wait keeps a graph that stays valid from slowing every later pass.
                _due[now + wait].append((2 * wait, references))


def _release(nodes: list[Tensor]) -> None:
    for node in ancestors(nodes):
        if any(_is_outdated(node, position) for position in node._live):
            node._inputs = node._seen = node._live = ()
            node._output = node._logits = node._scope = None


def _is_outdated(node: Tensor, position: int) -> bool:
    x, seen = node._inputs[position], node._seen[position]
    if x.op is not None:
        return is_released(x)
    if x._assigned > node._born:
        return True
    # A write such as `w.data[0] = 1` happens out of our sight, and shows only in the values.
    if x._lent and x._value is seen:  # indexing copied only the part that it picked
        op: Any = node.op
        picked: Any = node._output
        return not np.array_equal(op.forward(node._seen, **node._options), picked, equal_nan=True)
    return x._value is not seen and not np.array_equal(x._value, seen, equal_nan=True)


def error(node: Tensor) -> RuntimeError:
    """The error for a released node that is asked for its inputs."""
    what = repr(node.name) if node.name else f"this {node.op}"
    return RuntimeError(
        f"The graph behind {what} was released: it went through backward(), and then a parameter "
        "that it depends on changed. Recompute it from the current parameters, or use .detach() "
        "to carry only its value into the next step."
    )
