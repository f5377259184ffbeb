"""Pick elements out of a tensor, with any index that NumPy accepts.

An index is split into a *key*, which is fixed, and its arrays, which are inputs of the operation
like any other. The key has `ARRAY` where each array belongs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad_ann.engine.primitive import Operation, is_tensor, primitive, value_of
from tinygrad_ann.engine.values import Operand, Shape, Value

ARRAY = "array"
Key: TypeAlias = tuple[Any, ...]


class Piece(NamedTuple):
    """A gradient that is `values` at one index, and zero everywhere else."""

    key: Key
    arrays: Sequence[Operand]
    values: Operand


def join(key: Key, arrays: Iterator[Operand]) -> Key:
    """Put the arrays back in their places."""
    return tuple(next(arrays) if part is ARRAY else part for part in key)


def plain_index(index: Any) -> Any:
    """`index` with each Tensor replaced by its value."""
    return tuple(map(value_of, index)) if isinstance(index, tuple) else value_of(index)


_getitem: Operation = primitive(
    "getitem",
    lambda inputs, key: inputs[0][join(key, iter(inputs[1:])) if len(inputs) > 1 else key],
    lambda g, y, inputs, position, key: Piece(key, inputs[1:], g),
    kind="linear",
    variadic=True,
)


def getitem(x: Operand, index: Any) -> Operand:
    """`x[index]`. An element that is picked twice gets both gradients."""
    key, arrays = [], []
    for part in index if type(index) is tuple else (index,):
        if is_tensor(part) or isinstance(part, (np.ndarray, list, tuple, range)):
            empty = isinstance(part, (list, tuple, range)) and not part
            arrays.append(np.array([], np.intp) if empty else part)
            key.append(ARRAY)
        else:
            key.append(part)
    return _getitem(x, *arrays, key=tuple(key))


def _scatter_forward(inputs: Sequence[Value], keys: Sequence[Key], shape: Shape) -> Value:
    total = np.zeros(shape, inputs[0].dtype)
    arrays = iter(inputs[len(keys) :])
    for key, values in zip(keys, inputs, strict=False):
        if ARRAY in key:
            np.add.at(total, join(key, arrays), values)
        else:
            total[key] += values
    return total


def _scatter_rule(
    g: Operand, y: Operand, inputs: Sequence[Operand], position: int, keys: Key, shape: Shape
) -> Operand:
    start = len(keys) + sum(key.count(ARRAY) for key in keys[:position])
    key = keys[position]
    return _getitem(g, *inputs[start : start + key.count(ARRAY)], key=key)


_scatter: Operation = primitive(
    "scatter", _scatter_forward, _scatter_rule, kind="linear", variadic=True
)


def assemble(pieces: Sequence[Piece], shape: Shape) -> Operand:
    """Add the pieces up in one array, so that indexing n rows costs n, and not n²."""
    arrays = (array for piece in pieces for array in piece.arrays)
    keys = tuple(piece.key for piece in pieces)
    return _scatter(*(piece.values for piece in pieces), *arrays, keys=keys, shape=shape)
