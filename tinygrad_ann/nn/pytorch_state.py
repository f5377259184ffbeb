"""Read PyTorch's weights as arrays. Each layer's `from_torch` says how it lays them out."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad_ann.engine.values import Array


def is_torch_tensor(value: Any) -> bool:
    """Whether `value` speaks PyTorch's protocol, which takes no import to find out."""
    return hasattr(value, "__torch_function__")


def torch_arrays(state: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays in a state dict, or in a safetensors file."""
    if isinstance(state, Mapping):
        return {key: _array(value) for key, value in state.items()}
    if not isinstance(state, str | os.PathLike):
        raise TypeError(
            f"Pass the PyTorch model's .state_dict(), or a path, not a {type(state).__name__}."
        )
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(Path(state).expanduser())
    except (SafetensorError, TypeError) as error:
        raise ValueError(
            f"{state} is not a safetensors file of NumPy's types ({error}). Read it with PyTorch, "
            "as torch.load(path) does, and pass the state dict."
        ) from None


def _array(value: Any) -> Array:
    if is_torch_tensor(value):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:  # NumPy has no bfloat16
            value = value.float()
        value = value.numpy()
    return np.asarray(value)
