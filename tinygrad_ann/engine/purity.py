"""Declare the code that does the same on every call, so that the compiler may skip running it.

    @pure
    class ReLU(Module): ...

The declaration belongs to the very objects that it was made for. A wrapper, a subclass or a
patched method is something else, and runs at every step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from operator import is_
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
    return _holders(items) is not None


def witness(item: Any) -> Callable[[Any], bool] | None:
    """If `item` is pure, a quick test of whether it still holds just what it holds now."""
    holders = _holders([item])
    if holders is None:
        return None
    # These views follow any change. They keep no object alive but those that `item` holds.
    views = list(map(_contents, holders))
    objects = [x for x in holders if x is not item and id(type(x)) in _declared]

    def held(item: Any) -> list[Any]:
        return [getattr(item, "__dict__", None), *map(vars, objects), *chain.from_iterable(views)]

    def is_unchanged(item: Any) -> bool:
        now = held(item)
        return len(now) == len(then) and all(map(is_, now, then))

    then = held(item)
    return None if any(isinstance(x, np.ndarray) for x in then) else is_unchanged


def _contents(holder: Any) -> Iterable[Any]:
    if isinstance(holder, list | tuple):
        return holder
    if type(holder) is partial:
        return holder.func, holder.args, holder.keywords
    return (holder if isinstance(holder, dict) else vars(holder)).values()


def _holders(items: Sequence[Any]) -> list[Any] | None:
    """The containers, objects and classes that `items` lead to, unless any is not declared."""
    holders: dict[int, Any] = {}
    unvisited = list(items)
    while unvisited:
        item = unvisited.pop()
        if id(item) in holders or id(item) in _declared or isinstance(item, np.ufunc):
            continue
        if isinstance(item, list | tuple | dict) or type(item) is partial:
            found: list[Any] = [item]
        elif id(type(item)) in _declared:
            found = [item, *type(item).__mro__[:-1]]
        elif callable(item) or any(item is given for given in items if given is not None):
            return None
        else:
            continue  # anything else that is merely held is data
        for holder in found:
            if id(holder) not in holders:
                holders[id(holder)] = holder
                unvisited += _contents(holder)
    return list(holders.values())
