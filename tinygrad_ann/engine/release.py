"""Free the graphs of old training steps, even when their losses are kept.

`losses.append(loss)` would otherwise hold every batch and every old weight for ever. A node is
*outdated* once a leaf behind it has changed. If it has been through a backward pass too, it cannot
be part of another, and soon lets go of its inputs. It keeps its value. Whatever is still up to date
stays whole, and can be differentiated again.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from weakref import ref

import numpy as np
from numpy import ndarray

from tinygrad_ann.engine import mistakes
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.lending import loan
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Value

_passes = count()
# For a future backward pass, the graphs to look at then, each with how long it has waited.
_due: dict[int, list[tuple[int, list[ref[Tensor]]]]] = {}


def review(root: Tensor, gradients: dict[Tensor, Value]) -> None:
    """Take note of a backward pass from `root`, before its gradients are stored."""
    heavy, reused = [ref(root)], []  # the nodes to watch, and those of an earlier pass
    has_arrays = ndarray in map(type, gradients.values())  # single numbers cost too little to watch
    for node in gradients:
        if node._grad is not None and node._op is not None:
            reused.append(node)
        if has_arrays and node._op is not None:
            heavy.append(ref(node))
    if reused and not root._was_root and (stale := list(outdated(reused))):
        raise mistakes.released(stale[-1])
    root._was_root = root._op is not None

    now = next(_passes)
    if not now:
        reuse_freed_memory()
    _due.setdefault(now + 1, []).append((1, heavy))
    for wait, references in _due.pop(now, ()):
        for reference in references:
            if reference() is not None:
                _look_again(references, root, now, wait)
                break


def _look_again(references: list[ref[Tensor]], root: Tensor, now: int, wait: int) -> None:
    held = [node for reference in references if (node := reference()) is not None]
    if held and held[0] is not root:  # a loss that is being used again is spared
        for node in outdated(held):
            node._inputs = node._seen = node._live = ()
            node._output = node._scope = None
        if any(node._live for node in held):
            # Doubling the wait keeps a graph that stays valid from slowing every later pass.
            _due.setdefault(now + wait, []).append((2 * wait, references))


def outdated(roots: Iterable[Tensor]) -> Iterator[Tensor]:
    """The nodes, among `roots` and behind them, that depend on a leaf that has since changed."""
    found: set[Tensor] = set()
    for node in ancestors(roots):
        op, inputs, live = node._op, node._inputs, node._live
        if op and (not live or any(inputs[i] in found or _has_changed(node, i) for i in live)):
            found.add(node)
            yield node


def _has_changed(node: Tensor, position: int) -> bool:
    x, seen = node._inputs[position], node._seen
    if x.op is not None:
        return False
    if x._changed > node._born:
        return True
    # A write such as `w.data[0] = 1` happens out of our sight, and shows only in the values.
    if x._value is not seen[position]:
        return not np.array_equal(x._value, seen[position], equal_nan=True)
    if x._keeper is loan:  # indexing copied only the part that it picked
        return not np.array_equal(
            node._op.evaluate(seen, node._options), node._output, equal_nan=True
        )
    return False


@cache
def reuse_freed_memory() -> None:
    """Ask glibc to keep what one step frees for the next, once the first derivative is taken.

    It would hand that memory back to the system, and faulting it in again can take half of a step.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD: reuse blocks of up to 32 MB
        mallopt(-1, 256 << 20)  # M_TRIM_THRESHOLD: keep up to 256 MB that are free
