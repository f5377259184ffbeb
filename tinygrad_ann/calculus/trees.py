"""Treat arrays nested in lists, tuples and dicts as one argument."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, pairwise, repeat
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.values import Operand, shape_of

Tree: TypeAlias = Any


def _shape_as_array(item: Any) -> tuple[int, ...] | None:
    """The shape of a number or of a rectangular list of numbers, and otherwise None."""
    if isinstance(item, (int, float, np.number)):
        return ()
    if type(item) is not list or not item:
        return None
    shape, *other_shapes = set(map(_shape_as_array, item))
    return None if other_shapes or shape is None else (len(item), *shape)


def _keys(tree: Tree) -> Iterable[Any] | None:
    """The keys of a container, or None for a leaf. A list of numbers is a leaf: it is an array."""
    if isinstance(tree, Mapping):
        return tree.keys()
    if isinstance(tree, (list, tuple)) and _shape_as_array(tree) is None:
        return range(len(tree))
    return None


def leaves(tree: Tree, like: Tree = ...) -> list[Operand]:
    """The arrays in `tree`, in order. If `like` is given, `tree` must be nested as it is."""
    like = tree if like is ... else like
    keys = _keys(like)
    if keys is None:
        return [tree]
    own_keys = range(len(tree)) if isinstance(tree, (list, tuple)) else _keys(tree)
    if own_keys != keys:
        raise ValueError(f"Expected {_describe(like)}, to match, but got {_describe(tree)}.")
    return [leaf for key in keys for leaf in leaves(tree[key], like[key])]


def paths(tree: Tree) -> list[str]:
    """How each of the `leaves` is reached, such as "[0]['w']"."""
    keys = _keys(tree)
    if keys is None:
        return [""]
    return [f"[{key!r}]{rest}" for key in keys for rest in paths(tree[key])]


def rebuild(like: Tree, items: Iterator[Any]) -> Tree:
    """A tree nested as `like` is, with the next of `items` in place of each leaf."""
    keys = _keys(like)
    if keys is None:
        return next(items)
    children = [rebuild(like[key], items) for key in keys]
    if isinstance(like, Mapping):
        return dict(zip(keys, children))
    return like._make(children) if hasattr(like, "_make") else type(like)(children)


def _describe(tree: Tree) -> str:
    if isinstance(tree, Mapping):
        return f"a dict with the keys {list(tree)}"
    if isinstance(tree, (list, tuple)):
        return f"a {type(tree).__name__} of length {len(tree)}"
    return f"one {type(tree).__name__}"


def ravel_tree(tree: Tree) -> tuple[Operand, Callable[[Operand], Tree]]:
    """All of the numbers in `tree` as one vector, and the function that nests such a vector again.

    Both keep Tensors in the graph. If the arrays differ in dtype, each gets its own back.
    """
    parts = list(map(ops.ravel, leaves(tree)))
    shapes, dtypes = list(map(shape_of, leaves(tree))), [part.dtype for part in parts]
    edges = list(accumulate(map(len, parts), initial=0))
    outline = rebuild(tree, repeat(None))  # which keeps none of the arrays alive

    def unravel(vector: Operand) -> Tree:
        if shape_of(vector) != (edges[-1],):
            raise ValueError(f"This tree needs shape {(edges[-1],)}, not {shape_of(vector)}.")
        vector = ops.copy(vector)
        pieces = (vector[slice(*cut)].reshape(to) for cut, to in zip(pairwise(edges), shapes))
        return rebuild(outline, map(ops.astype, pieces, dtypes) if len({*dtypes}) > 1 else pieces)

    return ops.concatenate(parts) if parts else np.zeros(0), unravel
