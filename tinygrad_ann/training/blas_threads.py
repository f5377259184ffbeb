"""Keep BLAS to one thread while a small model runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tinygrad_ann.nn import Embedding, Module
from tinygrad_ann.nn.modes import Model, modules_of

# Multiplications in one product. Below this, more threads gain little on an idle machine, and
# cost several times over as soon as another program holds one of their cores.
WORTH_THREADS = 2**28


@contextmanager
def suitable_threads(model: Model, batch_size: int) -> Iterator[None]:
    """Hold BLAS to one thread unless the model's products are large.

    The choice rests on shapes and never on timing, because it changes how sums are rounded.
    """
    weights = model.parameters() if isinstance(model, Module) else []
    large = {weight for weight in weights if batch_size * weight.size >= WORTH_THREADS}
    if large:  # but a table is looked up, not multiplied
        large -= {each.weight for each in modules_of(model) if isinstance(each, Embedding)}
    # The count belongs to the process. A run that began inside another must leave it alone, or
    # it would take that run's limit for the value to restore.
    if large or not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting.release()


_limiting = threading.Lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
