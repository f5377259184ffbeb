"""Pick elements out of a tensor, with any index that NumPy accepts.

An index is split into a *key*, which is fixed, and its arrays, which are inputs of the operation
like any other. The key has `ARRAY` where each array belongs.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad_ann.engine.access import is_lent, pick_from_lent
from tinygrad_ann.engine.primitive import Operation, primitive, value_of
from tinygrad_ann.engine.values import Operand, Shape, Value
from tinygrad_ann.ops import faster_numpy

ARRAY = "array"
Key: TypeAlias = tuple[Any, ...]
_FIXED = frozenset((int, NoneType, EllipsisType))
_NUMBERS = (int, float, np.generic)


class Piece(NamedTuple):
    """A gradient that is `values` at one index, and zero everywhere else."""

    key: Key
    arrays: Sequence[Operand]
    values: Operand


def join(key: Key, arrays: Iterator[Operand]) -> Key:
    """Put the arrays back in their places."""
    return tuple([next(arrays) if part is ARRAY else part for part in key])


def plain_index(index: Any) -> Any:
    """`index` with each Tensor replaced by its value."""
    return tuple(map(value_of, index)) if isinstance(index, tuple) else value_of(index)


def along(axis: int, index: Any) -> Key:
    """The index that applies `index` to `axis`, which is not negative, and keeps other axes."""
    return (slice(None),) * axis + (index,)


_getitem: Operation = primitive(
    "getitem",
    lambda inputs, key: inputs[0][join(key, iter(inputs[1:])) if len(inputs) > 1 else key],
    lambda g, y, inputs, position, key: Piece(key, inputs[1:], g),
    kind="linear",
    variadic=True,
    rearranges=True,
)


def getitem(x: Operand, index: Any) -> Operand:
    """`x[index]`. An element that is picked twice gets both gradients."""
    key, arrays = ((index,), ()) if type(index) is int else _split(index)
    if is_lent(x):
        return pick_from_lent(_getitem, x, arrays, key)
    return _getitem(x, *arrays, key=key)


def _split(index: Any) -> tuple[Key, Sequence[Operand]]:
    key, arrays = [], []
    for part in index if isinstance(index, tuple) else (index,):
        if type(part) is slice:
            part = _frozen(part)
        elif type(part) not in _FIXED and not isinstance(part, _NUMBERS):
            empty = isinstance(part, (list, tuple, range)) and not part
            arrays.append(np.array([], np.intp) if empty else part)
            part = ARRAY
        key.append(part)
    return tuple(key), arrays


def _frozen(part: slice) -> slice:
    """A slice of plain integers: a bound that is an array could change before `backward`."""
    if type(part.start) in _FIXED and type(part.stop) in _FIXED and type(part.step) in _FIXED:
        return part
    bounds = (part.start, part.stop, part.step)
    return slice(*(None if bound is None else operator.index(bound) for bound in bounds))


def _scatter_forward(
    inputs: Sequence[Value],
    keys: Sequence[Key],
    starts: Sequence[int],
    shape: Shape,
    add_at: Callable[..., None] = np.add.at,  # `+=` would count a repeated index only once
) -> Value:
    total = np.zeros(shape, inputs[0].dtype)
    for key, values, start, stop in zip(keys, inputs, starts, starts[1:]):
        if start == stop:
            total[key] += values
        else:
            add_at(total, join(key, map(np.asarray, inputs[start:stop])), values)
    return total


_scatter: Operation = primitive(
    "scatter",
    _scatter_forward,
    lambda g, y, inputs, position, keys, starts, shape: _getitem(
        g, *inputs[starts[position] : starts[position + 1]], key=keys[position]
    ),
    kind="linear",
    variadic=True,
    quick=partial(_scatter_forward, add_at=faster_numpy.add_at),
)


def assemble(pieces: Sequence[Piece], shape: Shape) -> Operand:
    """Add the pieces up in one array, so that indexing n rows costs n, and not n²."""
    keys, arrays, values = zip(*pieces)
    # The inputs are every piece's values, then every piece's index arrays, which begin at `starts`.
    starts = tuple(accumulate(map(len, arrays), initial=len(pieces)))
    indices = [array for group in arrays for array in group]
    return _scatter(*values, *indices, keys=keys, starts=starts, shape=shape)
