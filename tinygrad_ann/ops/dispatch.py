"""Keep NumPy's own functions in the graph: `np.exp(t)` is `tg.exp(t)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_ann import ops


def array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Answer a NumPy ufunc that was given a Tensor."""
    if method != "__call__" or options or ufunc.__name__ not in ops.__all__:
        raise TypeError(f"np.{ufunc.__name__} cannot be differentiated in this form.")
    return getattr(ops, ufunc.__name__)(*inputs)
