"""Check a saved state against its owner before it is loaded, and note what has been loaded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tinygrad_ann.engine.values import Array

# The arrays that `load_state_dict` has put into models, by id. Unlike random weights, they are the
# same whenever a program runs, so a checkpoint can hold it to them. Training replaces them.
loaded: WeakValueDictionary[int, Array] = WeakValueDictionary()


def require_fit(
    owner: object, state: Mapping[str, Array], own: Mapping[str, Any], growing: str = ""
) -> None:
    """Raise unless `state` has the keys and shapes of `own`, and numbers that those can hold.

    The entry called `growing` may have any length.
    """
    problems = [f"{key} is missing" for key in own if key not in state]
    for key, array in state.items():
        if key not in own:
            problems.append(f"{key} is not expected")
            continue
        wanted, skipped = np.asarray(own[key]), int(key == growing)
        if array.dtype.kind not in "fiub":
            problems.append(f"{key} does not hold numbers")
        elif array.ndim != wanted.ndim or array.shape[skipped:] != wanted.shape[skipped:]:
            problems.append(f"{key} has shape {array.shape}, not {wanted.shape}")
        elif array.dtype.kind == "f" and wanted.dtype.kind != "f":
            problems.append(f"{key} holds {array.dtype}, not {wanted.dtype}")
    if problems:
        more = f", and {len(problems) - 6} more" if len(problems) > 6 else ""
        raise ValueError(
            f"This state does not fit {type(owner).__name__}: {'; '.join(problems[:6])}{more}."
        )
