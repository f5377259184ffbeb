import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import gradients_of, leaf
from tinygrad_ann import Tensor


@pytest.mark.parametrize("kind", [list, np.array, np.int8, Tensor, pd.Series, pd.Index])
def test_an_element_picked_twice_gets_both_gradients(kind):
    (gradient,) = gradients_of(lambda x: x[kind([2, 2, 0, -1])], np.zeros(3))
    assert_array_equal(gradient, [1, 0, 3])


RANDOM = np.random.default_rng(0)
ROWS, COLUMNS = RANDOM.integers(-60, 60, (2, 100, 2))


@pytest.mark.parametrize("shape", [(60,), (60, 1), (60, 60), (60, 60, 3)])
@pytest.mark.parametrize(
    "index",
    [
        (ROWS,),
        (ROWS.astype(np.int8),),
        (np.abs(ROWS + 1).clip(0, 59).astype(np.uint64),),
        (ROWS, COLUMNS),
        (ROWS, COLUMNS[0]),
        (ROWS, 0),
        (slice(None), COLUMNS),
        (ROWS, slice(1, None), 2),
        (np.arange(60) % 2 == 0, np.zeros(30, int)),
        (Tensor(np.arange(60)) > 9,),
        (Tensor(3),),
        ([],),
        (True,),
    ],
)
def test_large_indices_match_a_count_of_what_was_picked(shape, index):
    positions = np.arange(np.prod(shape)).reshape(shape)
    try:
        picked = positions[tuple(np.asarray(i) if isinstance(i, Tensor) else i for i in index)]
    except IndexError:
        with pytest.raises(IndexError):
            leaf(positions)[index]
        return
    weights = RANDOM.normal(size=picked.shape)
    (gradient,) = gradients_of(lambda x: x[index] * weights, positions)
    assert_allclose(gradient.ravel(), np.bincount(picked.ravel(), weights.ravel(), positions.size))


def test_an_index_that_changes_later_does_not_move_the_gradient():
    x, rows, stop, listed = leaf(np.zeros(4)), np.array([3]), np.array(1), [2]
    y = x[rows].sum() + x[:stop].sum() + x[listed].sum()
    rows[0], stop[()], listed[0] = 1, 4, 1
    y.backward()
    assert_array_equal(x.grad, [1, 0, 1, 1])


def test_iteration_length_and_membership():
    x = leaf([[1.0, 2.0], [3.0, 4.0]])
    first, second = x
    (first * second).sum().backward()
    assert x.grad.tolist() == [[3, 4], [1, 2]]
    assert len(x) == 2
    assert [row.tolist() for row in reversed(x)] == [[3, 4], [1, 2]]
    assert 3 in x
    assert 5 not in x
    with pytest.raises(TypeError, match="no axes"):
        list(x.sum())


@pytest.mark.parametrize("write", [False, True])
def test_a_loop_over_rows_stays_linear_while_data_is_held(write):
    def peak(rows):
        x = leaf(np.ones((rows, 256)))
        held, total = x.data, 0
        tracemalloc.start()
        for i in range(rows):
            total = total + (x[i] ** 2).sum()
            if write:
                held[i] = 5
        total.backward()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_array_equal(x.grad, 2)
        return used

    assert peak(160) < 4.5 * peak(40)


def test_a_row_picked_from_held_data_keeps_its_value():
    for x in leaf([[1.0, 2.0], [3.0, 4.0]]), Tensor([[1.0, 2.0], [3.0, 4.0]]):
        held = x.data
        first, second = x
        held[:] = 0
        assert (first.tolist(), second.tolist(), x[1].tolist()) == ([1, 2], [3, 4], [0, 0])


def test_a_graph_of_rows_is_released_once_held_data_changes():
    x = leaf([[1.0, 2.0], [3.0, 4.0]])
    held, old = x.data, (x[0] ** 2).sum()
    for _ in range(3):
        old.backward()
        x[1].sum().backward()
    held[0] = 9
    for _ in range(3):
        x[1].sum().backward()
    with pytest.raises(RuntimeError, match="released"):
        old.backward()


def test_take_reads_booleans_as_numbers():
    assert tg.take(leaf([5.0, 7.0]), [True, False]).tolist() == [7, 5]


def test_item_assignment_in_a_graph_is_refused_with_the_fix():
    x, plain = leaf([1.0, 2.0]), Tensor([0.0, 0.0])
    for target, value in [(x, 0), (x * 2, 0), (plain, x[0])]:
        with pytest.raises(TypeError, match=r"tg\.where"):
            target[0] = value
    plain[plain == 0] = 7
    with tg.no_grad():
        x[1] = 5
    assert (plain.tolist(), x.tolist()) == ([7, 7], [1, 5])


@pytest.mark.parametrize("written_before", [False, True])
@pytest.mark.parametrize("view", [lambda x: x[0], lambda x: x.T, lambda x: x.reshape(-1)])
def test_a_write_that_would_not_reach_the_original_is_refused(view, written_before):
    x = Tensor(np.zeros((2, 2)))
    if written_before:
        x[1, 1] = 0
    with pytest.raises(TypeError, match=r"t\[i, j\]"):
        view(x)[1] = 5
    own = view(x).copy()
    own[1] = 5
    assert own.max() == 5
    assert x.max() == 0


def work_done(run):
    """Lines of Python run, and elements in the arrays that functions returned."""
    total = 0

    def count(frame, event, result):
        nonlocal total
        total += 1 + (result.size if type(result) is np.ndarray else 0)
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        run()
    finally:
        sys.settrace(previous)
    return total


LOOPS = {
    "iteration": lambda x: sum((row**3).sum() for row in x),
    "index arrays": lambda x: sum((x[[i]] ** 3).sum() for i in range(len(x))),
    "stack": lambda x: (tg.stack([*x, np.zeros(x.shape[1])]) ** 3).sum(),
    "split": lambda x: (tg.concatenate(tg.split(x, len(x))) ** 3).sum(),
}
DERIVATIVES = {
    "backward": lambda f, x: (gradients_of(f, x)[0], 3 * x**2),
    "forward": lambda f, x: (tg.jvp(f, (x,), (x,))[1], 3 * np.sum(x**3)),
    "backward twice": lambda f, x: (tg.grad(lambda x: tg.grad(f)(x).sum())(x), 6 * x),
    "forward over backward": lambda f, x: (tg.jvp(tg.grad(f), (x,), (x,))[1], 6 * x**2),
}


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_over_rows_costs_linear_work(loop, derivative):
    def work(rows):
        x, results = RANDOM.uniform(size=(rows, 8)), []
        total = work_done(lambda: results.extend(DERIVATIVES[derivative](LOOPS[loop], x)))
        assert_allclose(*results)
        return total

    assert work(160) < 4.1 * work(40)
