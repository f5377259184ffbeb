"""Declare the code that does the same on every call, so that the compiler may skip running it.

    @pure
    class ReLU(Module): ...

The declaration belongs to the very objects that it was made for. A wrapper, a subclass or a
patched method is something else, and runs at every step.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

T = TypeVar("T", bound=Callable[..., Any])

_declared: WeakValueDictionary[int, Any] = WeakValueDictionary()


def pure(code: T) -> T:
    """Promise that a function, or each method of a class, always performs the same operations.

    Which ones may depend on its arguments' shapes and on its object's attributes, and on nothing
    else. It may change tensors and draw keys, but has no other effect.
    """
    for each in (code, *filter(callable, vars(code).values() if isinstance(code, type) else ())):
        _declared[id(each)] = each
    return code


def is_pure(*items: Any) -> bool:
    """Whether these, and all the functions and modules that they hold, are declared pure."""
    seen: dict[int, Any] = {}
    unvisited = list(items)
    while unvisited:
        item = unvisited.pop()
        if id(item) in seen or id(item) in _declared or isinstance(item, np.ufunc):
            continue
        seen[id(item)] = item
        if isinstance(item, list | tuple | dict):
            unvisited += item.values() if isinstance(item, dict) else item
        elif type(item) is partial:
            unvisited += [item.func, item.args, item.keywords]
        elif id(type(item)) in _declared:
            for owner in (item, *type(item).__mro__[:-1]):
                unvisited += vars(owner).values()
        elif callable(item) or any(item is given for given in items if given is not None):
            return False  # anything else that is merely held is data
    return True
