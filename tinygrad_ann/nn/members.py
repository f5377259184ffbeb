"""Find what a module holds, in its attributes and in any lists, tuples and dicts among them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.engine.tensor import Tensor


class Member(NamedTuple):
    """`item`, its dotted `path`, and the place where it is kept: `holder[key]`."""

    path: str
    item: Any
    holder: Any
    key: Any


def members(root: Any, owner: type) -> Iterator[Member]:
    """Each object of the class `owner` and each tensor, once, and each array wherever it is."""
    seen = set()
    kinds = (owner, Tensor, np.ndarray, np.generic, list, tuple, dict)
    unvisited = [Member("", root, None, None)]
    while unvisited:
        path, item, *_ = member = unvisited.pop()
        if isinstance(item, (np.ndarray, np.generic)):
            yield member
        elif id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, (owner, Tensor)):
                yield member
            if not isinstance(item, Tensor):
                inner = vars(item) if isinstance(item, owner) else item
                pairs = inner.items() if isinstance(inner, dict) else enumerate(inner)
                found = [(key, x) for key, x in pairs if isinstance(x, kinds)]
                unvisited += [
                    Member(f"{path}.{k}".lstrip("."), x, inner, k) for k, x in found[::-1]
                ]
