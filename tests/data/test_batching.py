import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tinygrad_ann as tg
from tinygrad_ann import data

Y = np.arange(10)
X = np.column_stack([Y, -Y])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, Y),
        (X.tolist(), range(10)),
        (np.asfortranarray(X), np.repeat(Y, 2)[::2]),
        (pd.DataFrame(X, index=Y[::-1]), pd.Series(Y, index=Y + 5)),
        (tg.Tensor(X), tg.Tensor(Y)),
    ],
)
def test_each_row_comes_once_with_its_label_and_the_short_batch_is_kept(x, y):
    xs, ys = zip(*data.batches(x, y, batch_size=4))
    assert [len(batch) for batch in xs] == [4, 4, 2]
    order = np.concatenate(ys)
    assert sorted(order) == list(Y)
    np.testing.assert_array_equal(np.concatenate(xs), X[order])


def test_the_batch_size_may_be_positional():
    result = [batch.tolist() for (batch,) in data.batches(Y, 7, shuffle=False)]
    assert result == [[0, 1, 2, 3, 4, 5, 6], [7, 8, 9]]


def test_the_order_changes_each_pass_and_repeats_under_a_seed():
    def two_passes():
        tg.manual_seed(0)
        return [next(data.batches(Y, 10))[0].tolist() for _ in range(2)]

    first, second = two_passes()
    assert first != second
    assert two_passes() == [first, second]


def test_changing_a_batch_leaves_the_data_alone():
    x = np.ones(4)
    for (batch,) in data.batches(x, 2, shuffle=False):
        batch[:] = 0
    assert x.tolist() == [1, 1, 1, 1]


def test_a_strided_array_is_never_copied_whole():
    x = np.zeros((2000, 500), order="F")
    tracemalloc.start()
    next(data.batches(x, 4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.parametrize(
    ("arrays", "size", "cause"),
    [
        ((X, Y[:9]), 4, r"different lengths, \[10, 9\]"),
        ((X,), 0, "at least 1"),
        ((X,), 2.5, "whole number"),
        ((X, 3), 4, "one row per sample"),
        ((), 4, "needs arrays"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(arrays, size, cause):
    with pytest.raises(ValueError, match=cause):
        data.batches(*arrays, batch_size=size)


def test_tables_and_sparse_matrices_give_arrays_of_numbers():
    import pandas as pd
    import scipy.sparse

    table = pd.get_dummies(pd.DataFrame({"size": pd.array([1, 2], "Int64"), "kind": ["a", "b"]}))
    names, sparse = pd.Series(["cat", "dog"]), scipy.sparse.coo_array(np.eye(2))
    ((x, y, dense),) = data.batches(table, names, sparse, shuffle=False)
    assert (x.dtype.kind != "O", x.tolist()) == (True, [[1, 1, 0], [2, 0, 1]])
    assert (y.tolist(), dense.tolist()) == (["cat", "dog"], [[1, 0], [0, 1]])
