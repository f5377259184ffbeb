"""Pick elements out of a tensor, with any index that NumPy accepts.

An index is split into a *key*, which is fixed, and its arrays, which are inputs of the operation
like any other. The key has `ARRAY` where each array belongs.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from itertools import accumulate
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad_ann.engine.mode import MODE, is_recording
from tinygrad_ann.engine.primitive import Operation, constant, is_tensor, primitive, value_of
from tinygrad_ann.engine.values import Array, Operand, Shape, Value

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
    if is_tensor(x) and MODE.get()[2] is None and x._lent:
        return _pick_from_lent(x, key, arrays)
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


def _pick_from_lent(x: Operand, key: Key, arrays: Sequence[Operand]) -> Operand:
    """Copy only the part that is picked, and not all of `x`: the rule needs none of its values."""
    if x._requires_grad and is_recording() and x._take_back():
        return _getitem(x, *arrays, key=key)
    stand_in = constant(x._value)
    stand_in._requires_grad = x._requires_grad
    picked = _getitem(stand_in, *arrays, key=key)
    picked._value = picked._value.copy()[...]  # still a view, so that writing to it is refused
    if picked.op is not None:
        picked._inputs, picked._output = (x, *arrays), picked._value
    return picked


def _scatter_forward(
    inputs: Sequence[Value], keys: Sequence[Key], starts: Sequence[int], shape: Shape
) -> Value:
    total = np.zeros(shape, inputs[0].dtype)
    for key, values, start, stop in zip(keys, inputs, starts, starts[1:]):
        if start == stop:
            total[key] += values
        else:
            _add_at(total, key, inputs[start:stop], values)
    return total


def _add_at(total: Array, key: Key, arrays: Sequence[Value], values: Value) -> None:
    """`total[index] += values`, counting an element as often as the index repeats it."""
    masks = [np.asarray(array).dtype.kind == "b" for array in arrays]
    if all(masks):  # a mask cannot repeat an element
        total[join(key, iter(arrays))] += values
    elif values.size < 64 or any(masks) or len(arrays) < len(key):
        np.add.at(total, join(key, iter(arrays)), values)
    else:  # np.add.at is many times faster with one flat index
        leading, width = total.shape[: len(key)], math.prod(total.shape[len(key) :])
        flat = arrays[0] if total.ndim == 1 else np.ravel_multi_index(arrays, leading, "wrap")
        if width > 1:
            flat = np.add.outer(flat * width, np.arange(width))
        np.add.at(total.reshape(-1), flat.reshape(-1), values.reshape(-1))


_scatter: Operation = primitive(
    "scatter",
    _scatter_forward,
    lambda g, y, inputs, position, keys, starts, shape: _getitem(
        g, *inputs[starts[position] : starts[position + 1]], key=keys[position]
    ),
    kind="linear",
    variadic=True,
)


def assemble(pieces: Sequence[Piece], shape: Shape) -> Operand:
    """Add the pieces up in one array, so that indexing n rows costs n, and not n²."""
    keys, arrays, values = zip(*pieces)
    # The inputs are every piece's values, then every piece's index arrays, which begin at `starts`.
    starts = tuple(accumulate(map(len, arrays), initial=len(pieces)))
    indices = [array for group in arrays for array in group]
    return _scatter(*values, *indices, keys=keys, starts=starts, shape=shape)
