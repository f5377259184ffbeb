"""Give some of an optimiser's parameters settings of their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.optim.settings import BaseSetting, checked_parameters, settings_of


def group_settings(optimizer: Any) -> dict[str, BaseSetting[Any]]:
    """The settings that may differ between groups."""
    return {name: kind for name, kind in settings_of(optimizer).items() if not kind.joint}


def split_up(optimizer: Any, params: Any) -> tuple[dict[Tensor, int], list[dict[str, Any]]]:
    """Each parameter with the number of its group, and the settings that each group was given."""
    user = type(optimizer).__name__
    if isinstance(params, Iterable) and not isinstance(params, Tensor | Mapping | set | frozenset):
        params = list(params)
    if not (isinstance(params, list) and any(isinstance(each, Mapping) for each in params)):
        return dict.fromkeys(checked_parameters(user, params), 0), [{}]
    numbers: dict[Tensor, int] = {}
    allowed = ["params", "name", *group_settings(optimizer)]
    for number, group in enumerate(params):
        if not isinstance(group, Mapping) or "params" not in group:
            raise TypeError(f'Write each group as {{"params": [...], "lr": ...}}, not {group!r}.')
        if unknown := [key for key in group if key not in allowed]:
            raise ValueError(f"A group of {user} may have {allowed}, but not {unknown[0]!r}.")
        own = [group["params"]] if isinstance(group["params"], Tensor) else group["params"]
        for p in checked_parameters(user, own, may_be_empty=True):
            if numbers.setdefault(p, number) != number:
                raise ValueError(f"A parameter is in both group {numbers[p]} and group {number}.")
    checked_parameters(user, numbers.keys())
    return numbers, [{key: x for key, x in group.items() if key != "params"} for group in params]


class ParameterGroup(Mapping[str, Any]):
    """One of `optimizer.param_groups`: its "params" and its settings, which may be assigned."""

    def __init__(self, optimizer: Any, number: int) -> None:
        self.optimizer, self.number = optimizer, number
        self._values = optimizer.group_values[number]

    def __getitem__(self, key: str) -> Any:
        if key != "params":
            return self._values[key]
        pairs = zip(self.optimizer.params, self.optimizer.group_numbers)
        return tuple(p for p, number in pairs if number == self.number)

    def __setitem__(self, key: str, value: Any) -> None:
        kind = getattr(type(self.optimizer), key, None)
        if not isinstance(kind, BaseSetting) or kind.joint:
            raise KeyError(f"{key!r} is not one of {list(group_settings(self.optimizer))}.")
        self._values[key] = kind.checked(value)
        if self.number == 0:
            vars(self.optimizer)[key] = self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(["params", *self._values])

    def __len__(self) -> int:
        return 1 + len(self._values)

    def __repr__(self) -> str:
        return f"<{len(self['params'])} parameters with {self._values}>"
