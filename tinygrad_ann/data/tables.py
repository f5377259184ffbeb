"""Turn a pandas table into an array of numbers."""

from typing import Any

import numpy as np

from tinygrad_ann.engine.values import Array, as_array


def table_as_array(table: Any) -> Array:
    """A DataFrame or a Series. Its columns may differ in type, and its gaps become NaN."""
    types = set(table.dtypes) if table.ndim == 2 else {table.dtype}
    if all(isinstance(each, np.dtype) and each.kind in "fiub" for each in types):
        return as_array(table.to_numpy(np.result_type(*types or [float])))
    columns = []
    for label, column in table.items() if table.ndim == 2 else [(table.name, table)]:
        try:
            if column.dtype.kind in "mM":  # pandas would count the ticks since 1970
                raise TypeError("dates and durations need a unit, such as days since the first")
            values = np.asarray(column)
            is_plain = values.dtype.kind in "fiub"
            columns.append(values if is_plain else column.to_numpy(float, na_value=np.nan))
        except (TypeError, ValueError) as error:
            raise ValueError(f"in the column {label!r}, {error}") from None
    return np.stack(columns, 1).reshape(table.shape)
