"""Chain layers, so that each one's output is the next one's input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Operand
from tinygrad_ann.nn.module import Module


@pure
class Sequential(Module):
    """Applies modules, or plain functions, in turn. Index, slice and iterate over it as a list."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        self.layers: list[Any] = []
        for layer in layers:
            self.append(layer)

    def append(self, layer: Callable[..., Any]) -> Self:
        """Add a layer at the end."""
        self.layers.append(_checked(layer))
        return self

    def forward(self, x: Operand) -> Operand:
        for layer in self.layers:
            x = layer(x)
        return x

    def from_torch(self, state: dict[str, Array]) -> dict[str, Array]:
        """PyTorch's layer "0" is "layers.0"."""
        return {f"layers.{key}" if key[0].isdigit() else key: x for key, x in state.items()}

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.layers[index]
        part = Sequential(*self.layers[index])
        part.training = self.training
        return part

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        self.layers[index] = _checked(layer)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)


def _checked(layer: Any) -> Any:
    if isinstance(layer, type):
        raise TypeError(f"Sequential needs an instance, not a class: write {layer.__name__}().")
    if not callable(layer):
        raise TypeError(
            f"Sequential takes modules or functions, not a {type(layer).__name__}. "
            "If you have a list of them, write Sequential(*layers)."
        )
    return layer
