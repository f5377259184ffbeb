"""Find what a module holds, in its attributes and in any lists, tuples and dicts among them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann.engine.tensor import Tensor

# A dotted path, the item there, and the place where that is kept: `holder[key]`.
Member: TypeAlias = tuple[str, Any, Any, Any]
_ARRAYS = np.ndarray, np.generic


def members(root: Any, owner: type) -> Iterator[Member]:
    """Each object of the class `owner` and each tensor, once, and each array wherever it is."""
    seen = set()
    kinds = (owner, Tensor, list, tuple, dict, *_ARRAYS)
    unvisited: list[Member] = [("", root, None, None)]
    while unvisited:
        path, item, _, _ = member = unvisited.pop()
        if id(item) in seen and not isinstance(item, _ARRAYS):
            continue
        seen.add(id(item))
        if isinstance(item, owner):
            yield member
            item = vars(item)
        elif not isinstance(item, (list, tuple, dict)):
            yield member
            continue
        prefix = f"{path}." if path else ""
        pairs = item.items() if isinstance(item, dict) else enumerate(item)
        unvisited += [(f"{prefix}{k}", x, item, k) for k, x in pairs if isinstance(x, kinds)][::-1]
