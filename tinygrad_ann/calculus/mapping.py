"""Turn a function of one sample into one of a batch: `vmap(f)(xs)` stacks `f(x)` for each x."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from tinygrad_ann import ops
from tinygrad_ann.calculus.rows import Mapper, plain_if_possible
from tinygrad_ann.calculus.trees import Tree, leaves, rebuild
from tinygrad_ann.engine.infinities import Undecided
from tinygrad_ann.engine.mode import MODE, is_traced, using
from tinygrad_ann.engine.tensor import Tensor, is_tensor, value_of
from tinygrad_ann.engine.values import Operand


def vmap(f: Callable[..., Any], in_axes: Tree = 0, out_axes: Tree = 0) -> Callable[..., Any]:
    """The function that applies `f` to each row of its arguments and stacks the results, at once.

    `in_axes` is the axis to go along, or a tuple with one for each argument. None there gives all
    rows the whole argument, and a nested argument may have nested axes. Arguments passed by keyword
    go along axis 0. `out_axes` says in the same way where each result has its rows.
    """
    if not callable(f):
        raise TypeError(f"vmap needs a function, not a {type(f).__name__}: tg.vmap(f)(xs).")

    def mapped(*args: Any, **keywords: Any) -> Tree:
        given = leaves((args, keywords))
        axes = _axes(in_axes, args, "in_axes") + _axes(0, keywords, "in_axes")
        wholes = {i: _rows_first(given[i], axis) for i, axis in enumerate(axes) if axis is not None}
        size = _size([len(whole) for whole in wholes.values()])

        def call(pick: Callable[[Tensor], Tensor]) -> Tree:
            rows = (pick(wholes[i]) if i in wholes else x for i, x in enumerate(given))
            own_args, own_keywords = rebuild((args, keywords), rows)
            return f(*own_args, **own_keywords)

        try:
            mapper = Mapper(size, MODE.get()[2])
            with using(tracer=mapper):
                result = call(mapper.row_of)
            outputs = list(map(mapper.unwrap, leaves(result)))
        except Undecided:  # some row has a 0 × ∞ or a tie, and only its own values can settle that
            results = [call(itemgetter(i)) for i in range(size)]
            result, columns = results[0], zip(*map(leaves, results))
            outputs = [
                (xs[0], False) if axis is None or xs[0] is None else (ops.stack(xs), True)
                for xs, axis in zip(columns, _axes(out_axes, result, "out_axes"))
            ]

        placed = [
            _placed(x, differs, axis, size)
            for (x, differs), axis in zip(outputs, _axes(out_axes, result, "out_axes"))
        ]
        if not any(isinstance(x, Tensor) for x in given):
            placed = _as_plain(placed, [differs for _, differs in outputs])
        return rebuild(result, iter(placed))

    return mapped


def _axes(axes: Tree, tree: Tree, name: str) -> list[int | None]:
    """The axis for each of the leaves of `tree`. One axis may stand for a whole branch."""
    if axes is None or type(axes) is int:
        return [axes] * len(leaves(tree))
    if isinstance(axes, Mapping) and isinstance(tree, Mapping) and axes.keys() == tree.keys():
        return [axis for key in tree for axis in _axes(axes[key], tree[key], name)]
    if isinstance(axes, (tuple, list)) and isinstance(tree, (tuple, list)):
        found = [axis for each, branch in zip(axes, tree) for axis in _axes(each, branch, name)]
        if len(axes) == len(tree) and len(found) == len(leaves(tree)):
            return found
    what = f"{len(tree)} item(s)" if isinstance(tree, (tuple, list, Mapping)) else "one array"
    raise ValueError(f"{name} must be an integer, None, or nested to match {what}, not {axes!r}.")


def _rows_first(x: Operand, axis: int) -> Operand:
    if callable(x) or x is None:
        raise TypeError(f"vmap cannot go along a {type(x).__name__}: give it None in in_axes.")
    whole = x if isinstance(x, Tensor) else Tensor(x)
    if not -whole.ndim <= axis < whole.ndim:
        raise ValueError(
            f"vmap cannot go along axis {axis} of shape {whole.shape}. To give all rows the whole "
            "argument, give it None in in_axes."
        )
    return ops.moveaxis(whole, axis, 0) if axis else whole


def _size(lengths: list[int]) -> int:
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(
            "vmap needs arguments to go along that have the same number of rows, at least one, "
            f"but got {lengths or 'none'}. Give any that all rows share None in in_axes."
        )
    return lengths[0]


def _placed(x: Operand, differs: bool, axis: int | None, size: int) -> Operand:
    """A result, with its rows along `axis`."""
    if axis is None and differs:
        raise ValueError("out_axes has None for a result that differs from row to row.")
    if axis is None or x is None:
        return x
    x = x if isinstance(x, Tensor) else Tensor(x)
    if not differs:
        x = ops.broadcast_to(x, (size, *x.shape))
    return ops.moveaxis(x, 0, axis) if axis else x


def _as_plain(results: list[Operand], are_new: list[bool]) -> list[Operand]:
    """Plain values of their own, where they can be. A new array that no graph has needs no copy."""
    if is_traced() or any(is_tensor(x) and x.requires_grad for x in results):
        return list(map(plain_if_possible, results))
    plain: list[Operand] = []
    for x, is_new in zip(results, are_new):
        value = value_of(x)
        is_free = is_new and value.base is None and not any(value is other for other in plain)
        plain.append(value if is_free else plain_if_possible(x))
    return plain
