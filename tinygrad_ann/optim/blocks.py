"""Update many small parameters as if they were one.

On a small array a NumPy call costs more than its arithmetic, and an update makes about ten calls.
So the optimiser state of small parameters lies end to end in one *block*. Their weights and
gradients are joined to match, updated together, and split up again.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value

SMALL = 2**14  # beyond this many elements, joining costs more than it saves
CAPACITY = 2**15  # a block of this many elements, and its temporaries, stay in the cache
CACHE_LINE = 64


def aligned_zeros(size: int, dtype: np.dtype[Any]) -> Array:
    """Zeros that start on a cache line, which makes a pass over them a fifth faster."""
    spare = np.zeros(size + CACHE_LINE // dtype.itemsize, dtype)
    start = -spare.ctypes.data % CACHE_LINE // dtype.itemsize
    return spare[start : start + size]


class Block:
    """The state of some parameters of one dtype. `members` are their positions in `params`."""

    def __init__(self, params: Sequence[Tensor], members: list[int], n_states: int) -> None:
        self.members = members
        self._shapes = {i: params[i].shape for i in members}
        self._scalars = not params[members[0]].shape
        edges = list(accumulate((params[i].size for i in members), initial=0))
        self._spans = dict(zip(members, pairwise(edges)))
        self._flat = [aligned_zeros(edges[-1], params[members[0]].dtype) for _ in range(n_states)]

    def state_of(self, i: int) -> tuple[Array, ...]:
        """One member's state, as views in its own shape."""
        return tuple(flat.reshape(self._shapes[i]) for flat in self.joined_state([i]))

    def joined_state(self, run: list[int]) -> list[Array]:
        """The state of a `run` of neighbouring members, as flat views."""
        start, stop = self._spans[run[0]][0], self._spans[run[-1]][1]
        return [flat[start:stop] for flat in self._flat]

    def join(self, values: list[Value]) -> Array:
        """The members' weights or gradients, end to end."""
        return np.array(values) if self._scalars else np.concatenate(values, axis=None)

    def split(self, joined: Array, run: list[int]) -> list[Value]:
        """Undo `join`."""
        if self._scalars:
            return list(joined)
        offset = self._spans[run[0]][0]
        return [
            joined[self._spans[i][0] - offset : self._spans[i][1] - offset].reshape(self._shapes[i])
            for i in run
        ]


def lay_out(params: Sequence[Tensor], n_states: int, joined: bool) -> list[Block]:
    """Give each parameter a block, which it shares with its like if it is small and `joined`."""
    groups: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}  # for each kind, its open group and its size
    for i, p in enumerate(params):
        kind = (p.dtype, p.ndim == 0) if joined and p.size <= SMALL else i
        group, size = filling.get(kind, ([], 0))
        if not group or size + p.size > CAPACITY:
            group, size = [], 0
            groups.append(group)
        group.append(i)
        filling[kind] = group, size + p.size
    return [Block(params, group, n_states) for group in groups]
