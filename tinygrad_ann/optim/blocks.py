"""Hand an optimiser's formula arrays of the size on which NumPy is quickest.

On a small array a NumPy call costs more than its arithmetic, and an update makes about ten calls.
So the optimiser state of small parameters lies end to end in one *block*. Their weights and
gradients are joined to match, updated together, and split up again. A large parameter goes
the other way: it is updated in slices, each of which stays in the cache for all ten calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, groupby, pairwise
from operator import is_
from typing import Any

import numpy as np

from tinygrad_ann.engine.access import take_over
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value, aligned_zeros

SMALL = 2**14  # beyond this many elements, joining costs more than it saves
CAPACITY = 2**15  # a block of this many elements, and its temporaries, stay in the cache
LARGE = 2**22  # bytes in a parameter, beyond which it is updated in slices
SLICE = 2**18  # bytes in a slice


class ParameterBlock:
    """Parameters of one dtype, their `positions` in the optimiser's list, and their `state`."""

    def __init__(self, params: list[Tensor], positions: list[int], state: Sequence[Array]) -> None:
        self.params, self.positions = params, positions
        self._edges = list(accumulate((p.size for p in params), initial=0))
        self._cuts = [(slice(*span), p.shape) for span, p in zip(pairwise(self._edges), params)]
        shape = params[0].shape if len(params) == 1 else -1
        self.state = tuple(array.reshape(shape) for array in state)
        self._scalars = not params[0].shape
        self._joined: Value = None  # the weights from the last step,
        self._parts: list[Value] = [None]  # and what they were split into

    def part(self, start: int, stop: int) -> ParameterBlock:
        """Some neighbouring parameters, as a block that shares this one's state."""
        state = [array.reshape(-1)[self._edges[start] : self._edges[stop]] for array in self.state]
        return ParameterBlock(self.params[start:stop], self.positions[start:stop], state)

    def runs(self, labels: Sequence[int]) -> list[ParameterBlock]:
        """Split up wherever the label changes, and leave out the parameters labelled 0."""
        runs, start = [], 0
        for label, members in groupby(labels[i] for i in self.positions):
            stop = start + len(list(members))
            if label:
                runs.append(self.part(start, stop))
            start = stop
        return runs

    def weights_and_gradients(self, grads: Sequence[Value]) -> tuple[Value, Value]:
        """Both in the shape of `state`."""
        if len(self.params) == 1:
            return value_of(self.params[0]), grads[self.positions[0]]
        weights = [value_of(p) for p in self.params]
        joined = self._joined if all(map(is_, weights, self._parts)) else self._join(weights)
        return joined, self._join([grads[i] for i in self.positions])

    def _join(self, values: list[Value]) -> Array:
        return np.array(values) if self._scalars else np.concatenate(values, axis=None)

    def assign(self, joined: Value) -> None:
        """Hand each parameter its part of the new weights."""
        if len(self.params) == 1:
            take_over(self.params[0], joined)
            return
        cuts = self._cuts
        parts = list(joined) if self._scalars else [joined[cut].reshape(to) for cut, to in cuts]
        for p, part in zip(self.params, parts):
            take_over(p, part)
        self._joined, self._parts = joined, parts


def lay_out(
    params: Sequence[Tensor], labels: Sequence[int], n_states: int, together: bool
) -> list[ParameterBlock]:
    """Give each parameter a block of zeros. Small ones with one label share, if `together`."""
    groups: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}  # for each kind, its open group and its size
    for i, p in enumerate(params):
        kind = (labels[i], p.dtype, p.ndim == 0) if together and p.size <= SMALL else i
        group, size = filling.get(kind, ([], 0))
        if not group or size + p.size > CAPACITY:
            group, size = [], 0
            groups.append(group)
        group.append(i)
        filling[kind] = group, size + p.size

    blocks = []
    for group in groups:
        members = [params[i] for i in group]
        size, dtype = sum(p.size for p in members), members[0].dtype
        blocks.append(
            ParameterBlock(members, group, [aligned_zeros((size,), dtype) for _ in range(n_states)])
        )
    return blocks


def in_slices(update: Callable[..., Array], w: Array, g: Array, state: Sequence[Array]) -> Array:
    """`update(w, g, state)`, a slice at a time."""
    new = np.empty(w.shape, w.dtype)
    out, w, g, *state = (array.reshape(-1) for array in (new, w, g, *state))
    length = SLICE // w.itemsize
    for start in range(0, w.size, length):
        cut = slice(start, start + length)
        out[cut] = update(w[cut], g[cut], [array[cut] for array in state])
    return new
