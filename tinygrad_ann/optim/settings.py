"""Check what an optimiser is given: its parameters and its hyperparameters.

A hyperparameter is declared once, as a `Setting`, and is then checked whenever it is set or loaded.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.nn.arguments import count

T = TypeVar("T")


def number(name: str, value: Any, below: float = math.inf, positive: bool = False) -> float:
    """`value` as a Python float, which never widens a float32 weight, if 0 ≤ value < `below`."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 <= float(value) < below or (positive and not value):
        lower = "above 0" if positive else "at least 0"
        upper = f"below {below}" if below < math.inf else "finite"
        raise ValueError(f"{name} must be {lower} and {upper}, not {value}.")
    return float(value)


def checked_parameters(
    user: str, params: Iterable[Tensor], may_be_empty: bool = False
) -> list[Tensor]:
    """The parameters as a list, each once."""
    if isinstance(params, (Tensor, Mapping, set, frozenset)) or not isinstance(params, Iterable):
        raise TypeError(
            f"{user} needs a list of tensors, not a {type(params).__name__}: "
            "pass model.parameters(), or [w, b]."
        )
    listed = list(params)
    if not (listed or may_be_empty):
        raise ValueError(f"{user} got no parameters: pass model.parameters(), or [w, b].")
    for i, p in enumerate(listed):
        if not isinstance(p, Tensor):
            raise TypeError(
                f"{user} needs tensors, but item {i} is a {type(p).__name__}: "
                "pass model.parameters(), or tensors made with requires_grad=True."
            )
        if p.op is not None:
            raise ValueError(
                f"Parameter {i} is the result of {p.op}, so updating it would not last. "
                "Make it a leaf: Tensor(value.numpy(), requires_grad=True)."
            )
    return list(dict.fromkeys(listed))


class BaseSetting(Generic[T]):
    """An attribute that passes through `checked` when it is set. Reading it costs nothing.

    Each group of parameters has its own value, unless it is `joint`. The attribute is the first's.
    """

    joint = False

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, owner: Any, value: T) -> None:
        name, value = self.name, self.checked(value)
        groups = [] if self.joint else vars(owner).get("group_values", [])
        is_default = name not in vars(owner)  # as it is when the constructor sets it
        if not is_default and any(group[name] != groups[0][name] for group in groups[1:]):
            raise ValueError(
                f"The groups differ in {name}, so set it in each: for group in "
                f'optimizer.param_groups: group["{name}"] = ...'
            )
        for group in groups:
            group[name] = self.checked(group[name]) if is_default and name in group else value
        vars(owner)[name] = groups[0][name] if groups else value

    if TYPE_CHECKING:

        def __get__(self, owner: Any, kind: type | None = None) -> T: ...

    def checked(self, value: Any) -> T:
        """`value` in its standard form, or an error."""
        raise NotImplementedError

    def saved(self, value: T) -> Any:
        """`value` as a number or an array that `checked` turns back."""
        return value


class Setting(BaseSetting[float]):
    """A hyperparameter of an optimiser, declared in its class as `momentum = Setting(below=1)`.

    It must be at least 0, or above 0 if `positive`. It is saved with the optimiser's state.
    """

    def __init__(self, below: float = math.inf, positive: bool = False) -> None:
        self.below, self.positive = below, positive

    def checked(self, value: Any) -> float:
        """`value` as a float within the bounds."""
        return number(self.name, value, self.below, self.positive)


class Count(BaseSetting[int]):
    """A whole number from 1 up."""

    def checked(self, value: Any) -> int:
        """`value` as an int."""
        return count(self.name, value)


class Switch(BaseSetting[bool]):
    """True or False."""

    def checked(self, value: Any) -> bool:
        """`value` as a bool."""
        if value not in (True, False):
            raise ValueError(f"{self.name} must be True or False, not {value!r}.")
        return bool(value)


class Limit(BaseSetting[float | None]):
    """A positive bound, or None for no bound, which is saved as infinity."""

    joint = True

    def checked(self, value: Any) -> float | None:
        """`value` as a float or None."""
        unlimited = value is None or value == math.inf
        return None if unlimited else number(self.name, value, positive=True)

    def saved(self, value: float | None) -> float:
        """Infinity for None."""
        return math.inf if value is None else value


def settings_of(owner: Any) -> dict[str, BaseSetting[Any]]:
    """The settings that the class of `owner` declares or inherits."""
    members = {name: x for kind in type(owner).__mro__[::-1] for name, x in vars(kind).items()}
    return {name: x for name, x in members.items() if isinstance(x, BaseSetting)}
