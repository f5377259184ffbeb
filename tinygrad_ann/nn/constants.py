"""Save the plain Tensors and arrays that a module holds, such as a fixed random matrix.

Some are only what `forward` left there, so a model need not have them all, nor in those shapes. To
tell them from weights, their keys in a state end in "(tensor)" or "(array)".
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import setitem
from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array
from tinygrad_ann.nn.members import Member

TENSOR, ARRAY = " (tensor)", " (array)"


def path_in(key: str) -> str:
    """The path that a key of a state stands for."""
    return key.removesuffix(TENSOR).removesuffix(ARRAY)


def constants_among(members: Iterable[Member], weights: Mapping[str, Tensor]) -> dict[str, Member]:
    """The numbers that are neither `weights` nor part of a graph, by path."""
    return {
        path: (path, item, holder, key)
        for path, item, holder, key in members
        if path not in weights
        and isinstance(item, Tensor | np.ndarray | np.generic)
        and item.dtype.kind in "fiub"
        and getattr(item, "op", None) is None
    }


def saved(constants: Mapping[str, Member]) -> dict[str, Array]:
    """A copy of each, under its key."""
    return {
        path + (TENSOR if isinstance(item, Tensor) else ARRAY): np.array(value_of(item))
        for path, item, *_ in constants.values()
    }


def setter(
    key: str, value: Array, member: Member | None, modules: Mapping[str, Any]
) -> Callable[[], Any]:
    """A function that puts `value` in place of `member`. If that cannot be done, raise now."""
    if member is None:
        owner, _, name = path_in(key).rpartition(".")
        if owner not in modules or getattr(modules[owner], name, None) is not None:
            return lambda: None  # an item of a list or dict that the model fills as it runs
        member = path_in(key), None, vars(modules[owner]), name
    path, item, holder, place = member
    if item is not None and np.array_equal(value_of(item), value, equal_nan=True):
        return lambda: None
    if isinstance(item, Tensor) and (item.shape, item.dtype.kind) == (
        value.shape,
        value.dtype.kind,
    ):
        return partial(setattr, item, "data", value)
    if isinstance(holder, tuple):
        raise ValueError(f"{path} cannot be set inside a tuple: use a list, or an nn.Buffer.")
    is_tensor = key.endswith(TENSOR) if item is None else isinstance(item, Tensor)
    return partial(setitem, holder, place, Tensor(value) if is_tensor else value.copy()[()])
