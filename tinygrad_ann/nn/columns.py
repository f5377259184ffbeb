"""Stop a model that goes by position from reading a table whose columns have moved."""

from __future__ import annotations

from functools import partial
from types import FunctionType
from typing import Any


def _names(table: Any) -> list[str] | None:
    columns = getattr(table, "columns", None)
    return None if columns is None else list(map(str, columns))


def _is_numbered(names: list[str]) -> bool:
    return names == list(map(str, range(len(names))))


def require_columns(table: Any, wanted: list[str] | None, name: str, other: str) -> None:
    """Raise unless `table` has the `wanted` columns, or one of the two has no names."""
    own = _names(table)
    if own is None or wanted is None:
        return
    if set(own).isdisjoint(wanted) and (_is_numbered(own) or _is_numbered(wanted)):
        return
    for given, known in zip(own, wanted):
        if given != known:
            raise ValueError(
                f"{name} has the column {given!r} where {other} has {known!r}. Give both the same "
                "columns in the same order, as table[columns] does, or pass table.to_numpy() to "
                "go by position."
            )


def require_known_columns(model: Any, only_order: bool = False, **tables: Any) -> None:
    """Raise if `x` or `y` does not have the columns that `model` was fitted on."""
    for name, table in tables.items():
        wanted = getattr(model, "fitted_columns", {}).get(name)
        # Other names mean other data to a new fit, and a target may go by any name.
        if not (only_order or name == "y") or set(_names(table) or ()) == set(wanted or ()):
            require_columns(table, wanted, name, f"the {name} that the model was fitted on")


def learn_columns(model: Any, **tables: Any) -> None:
    """Note on `model` the columns of those of `x` and `y` that have any."""
    require_known_columns(model, only_order=True, **tables)
    named = {name: _names(table) for name, table in tables.items() if _names(table)}
    if named and (hasattr(model, "fitted_columns") or isinstance(model, FunctionType | partial)):
        model.fitted_columns = getattr(model, "fitted_columns", {}) | named
