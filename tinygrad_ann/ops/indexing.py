"""Pick elements out of a tensor, with any index that NumPy accepts.

An index is split into a *key*, which is fixed, and its arrays, which are inputs of the operation
like any other. The key has `ARRAY` where each array belongs.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad_ann.engine.access import is_lent, pick_from_lent
from tinygrad_ann.engine.primitive import Operation, primitive, value_of
from tinygrad_ann.engine.values import Operand, Shape, Value
from tinygrad_ann.ops import batching, faster_numpy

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


def _row_by_row(call: batching.Batch, key: Key, arrays: range) -> tuple[Key, list[Operand]] | None:
    """The key and its arrays, led by the rows' numbers, if it begins with all of its arrays."""
    masks = [i for i in arrays if call.inputs[i].dtype.kind == "b"]
    if any(call.batched[i] for i in masks):
        raise TypeError("Inside vmap, a mask might pick more from some rows: use tg.where.")
    rest = key[len(arrays) :]
    if masks or not all(part is None or part is ... or type(part) is slice for part in rest):
        return None
    ndim = max((len(call.shape(i)) for i in arrays), default=0)
    numbers = np.arange(call.size).reshape(-1, *[1] * ndim)
    return (ARRAY, *key), [numbers, *(call.padded(i, ndim) for i in arrays)]


def _rows_last(x: Operand) -> Operand:
    """Behind all that a key can reach, where NumPy will leave them whatever else it moves."""
    return x.transpose((*range(1, x.ndim), 0))


def _rows_first(x: Operand) -> Operand:
    return x.transpose((x.ndim - 1, *range(x.ndim - 1)))


def _sparing_last(key: Key) -> Key:
    return (*key, slice(None)) if any(part is ... for part in key) else (*key, ..., slice(None))


def _is_basic(key: Key) -> bool:
    return all(type(part) in _FIXED or type(part) is slice for part in key)


def _getitem_rows(call: batching.Batch) -> Operand:
    (x, *arrays), key = call.inputs, call.options["key"]
    if _is_basic(key):
        return call.run(x, key=(slice(None), *key))
    if not any(call.batched[1:]):
        return _rows_first(call.run(_rows_last(x), *arrays, key=_sparing_last(key)))
    if not (index := _row_by_row(call, key, range(1, len(call.inputs)))):
        return None
    if call.batched[0]:
        return call.run(x, *index[1], key=index[0])
    return call.run(x, *index[1][1:], key=key)


_getitem: Operation = primitive(
    "getitem",
    lambda inputs, key: inputs[0][join(key, iter(inputs[1:])) if len(inputs) > 1 else key],
    lambda g, y, inputs, position, key: Piece(key, inputs[1:], g),
    kind="linear",
    variadic=True,
    rearranges=True,
    batches=_getitem_rows,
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


def _scatter_rows(call: batching.Batch) -> Operand:
    keys, starts, shape = (call.options[name] for name in ("keys", "starts", "shape"))
    values, arrays = list(map(call.with_rows, range(len(keys)))), call.inputs[len(keys) :]
    if all(map(_is_basic, keys)):
        keys = tuple((slice(None), *key) for key in keys)
        return call.run(*values, keys=keys, shape=(call.size, *shape))
    if not any(call.batched[len(keys) :]):
        keys, shape = tuple(map(_sparing_last, keys)), (*shape, call.size)
        return _rows_first(call.run(*map(_rows_last, values), *arrays, keys=keys, shape=shape))
    indices = [_row_by_row(call, key, range(*cut)) for key, cut in zip(keys, pairwise(starts))]
    pieces = [Piece(*index, part) for index, part in zip(indices, values) if index]
    return assemble(pieces, (call.size, *shape)) if len(pieces) == len(keys) else None


_scatter: Operation = primitive(
    "scatter",
    _scatter_forward,
    lambda g, y, inputs, position, keys, starts, shape: _getitem(
        g, *inputs[starts[position] : starts[position + 1]], key=keys[position]
    ),
    kind="linear",
    variadic=True,
    quick=partial(_scatter_forward, add_at=faster_numpy.add_at),
    batches=_scatter_rows,
)


def assemble(pieces: Sequence[Piece], shape: Shape) -> Operand:
    """Add the pieces up in one array, so that indexing n rows costs n, and not n²."""
    keys, arrays, parts = zip(*pieces)
    # Beside a Tensor, a NumPy scalar would count as a plain number, and lose its dtype.
    values = [np.asarray(x) if isinstance(x, np.generic) else x for x in parts]
    # The inputs are every piece's values, then every piece's index arrays, which begin at `starts`.
    starts = tuple(accumulate(map(len, arrays), initial=len(pieces)))
    indices = [array for group in arrays for array in group]
    return _scatter(*values, *indices, keys=keys, starts=starts, shape=shape)
