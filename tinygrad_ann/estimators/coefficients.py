"""Offer a network's weights as scikit-learn does: as a list of arrays that may be changed."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_ann import nn
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array


class _LiveArrays(list[Array]):
    """The tensors' own arrays. Writing to one changes its tensor, and so does replacing one."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__(tensor.data for tensor in tensors)
        self._tensors = tensors

    def __setitem__(self, index: Any, value: Any) -> None:
        arrays = list(self)
        arrays[index] = value
        given, wanted = list(map(np.shape, arrays)), [tensor.shape for tensor in self._tensors]
        if given != wanted:
            raise ValueError(f"The network needs arrays of the shapes {wanted}, not {given}.")
        for tensor, old, new in zip(self._tensors, self, arrays):
            if new is not old:
                tensor.data = new
        super().__setitem__(slice(None), [tensor.data for tensor in self._tensors])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # a copy belongs to no network


def weights_attribute(name: str, doc: str) -> property:
    """An estimator's attribute for the parameter `name` of each layer."""

    def read(estimator: Any) -> _LiveArrays:
        layers = [layer for layer in estimator.model_ if isinstance(layer, nn.Layer)]
        return _LiveArrays([getattr(layer, name) for layer in layers])

    def write(estimator: Any, arrays: Any) -> None:
        read(estimator)[:] = arrays

    return property(read, write, doc=doc)
