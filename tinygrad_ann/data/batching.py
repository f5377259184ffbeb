"""Cut a data set into mini-batches."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tinygrad_ann.data.tables import table_as_array
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.random import generator
from tinygrad_ann.nn.arguments import count

DEFAULT_BATCH_SIZE = 32


def batches(
    *arrays: ArrayLike, batch_size: int | None = None, shuffle: bool = True
) -> Iterator[tuple[NDArray[Any], ...]]:
    """Go once through the rows of `arrays`, giving a tuple with one batch from each array.

    Write `for xb, yb in batches(x, y, batch_size=64)`, or `batches(x, y, 64)`; the default size
    is 32. The last batch may be short. Batches are copies, so changing one leaves the data
    alone. The shuffled order is new on each call, and repeats after `manual_seed`.
    """
    if batch_size is None:
        batch_size = DEFAULT_BATCH_SIZE
        if arrays and isinstance(last := arrays[-1], (int, np.integer)):
            arrays, batch_size = arrays[:-1], int(last)
    batch_size = count("batch_size", batch_size)

    columns = list(map(_with_rows, arrays))
    if not columns or any(column.ndim == 0 for column in columns):
        raise ValueError(
            "batches needs arrays with one row per sample: batches(x, y, batch_size=64)"
        )
    lengths = [column.shape[0] for column in columns]
    if len(set(lengths)) > 1:
        raise ValueError(
            f"the arrays have different lengths, {lengths}: each needs one row per sample"
        )

    order = generator().permutation(lengths[0]) if shuffle else np.arange(lengths[0])
    return zip(*(_gather(column, order, batch_size) for column in columns))


def _with_rows(data: Any) -> Any:
    """An array or a sparse matrix. Numbers in a table get one type, and text stays as it is."""
    if hasattr(data, "tocsr"):
        return data.tocsr()
    if hasattr(data, "iloc"):
        with suppress(ValueError):
            return table_as_array(data)
    return data if np.ma.isMaskedArray(data) else np.asarray(value_of(data))


def _gather(array: Any, order: NDArray[Any], size: int) -> Iterator[NDArray[Any]]:
    # take() beats indexing, but would copy the whole of a strided array for every batch.
    sparse = hasattr(array, "toarray")
    packed = not sparse and array.flags.c_contiguous and array.flags.aligned
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        batch = array.take(rows, 0) if packed else array[rows]
        yield batch.toarray() if sparse else batch
