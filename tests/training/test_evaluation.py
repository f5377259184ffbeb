import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tinygrad_ann as tg
from tinygrad_ann import nn


class Function(nn.Module):
    """Applies a function to x times a weight of 1."""

    def __init__(self, function=lambda z: z):
        self.function, self.weight = function, nn.Parameter(1.0)

    def forward(self, x):
        return self.function(x * self.weight)


@pytest.mark.parametrize("batch_size", [1, 7, 23, 1000])
def test_predict_equals_the_network_written_in_numpy(batch_size):
    model = nn.MLP([3, 5, 2], "tanh")
    x = np.random.default_rng(0).normal(size=(23, 3))
    w1, b1, w2, b2 = (p.numpy() for p in model.parameters())
    outputs = tg.predict(model, x, batch_size)
    assert type(outputs) is np.ndarray
    assert outputs.dtype == np.float32
    np.testing.assert_allclose(outputs, np.tanh(x @ w1 + b1) @ w2 + b2, atol=1e-5)


def test_predict_switches_dropout_off_and_restores_each_mode():
    model = nn.Sequential(nn.Dropout(0.5), nn.Dropout(0.5))
    model.layers[1].eval()
    assert (tg.predict(model, np.ones((40, 3))) == 1).all()
    assert [module.training for _, module in model.named_modules()] == [True, True, False]


def test_dropout_stays_off_while_another_thread_finishes_predicting():
    first_in, second_in = threading.Event(), threading.Event()

    def take_turns(z):
        if first_in.is_set():
            second_in.set()
            first.result(20)
        else:
            first_in.set()
            second_in.wait(20)
        return z

    model = nn.Sequential(Function(take_turns), nn.Dropout(0.5))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(tg.predict, model, np.ones((40, 3)))
        first_in.wait(20)
        assert (tg.predict(model, np.ones((40, 3))) == 1).all()
    assert model.training


def test_the_prediction_shares_no_memory_with_x():
    x = np.ones((4, 2))
    assert not np.shares_memory(tg.predict(lambda batch: batch, x), x)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda x: x[::2], pd.DataFrame])
def test_predict_needs_no_more_working_memory_on_ten_times_the_rows(layout):
    model = nn.MLP([200, 300, 2])

    def working_memory(rows):
        x = layout(np.ones((rows, 200)))
        tracemalloc.start()
        outputs = tg.predict(model, x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - outputs.nbytes

    working_memory(10)  # first calls import
    assert working_memory(20_000) < 1.05 * working_memory(2_000)


def test_a_lone_sample_gets_told_how_to_pass_it():
    with pytest.raises(ValueError, match=r"pass \[x\]"):
        tg.predict(nn.MLP([3, 4, 1]), [1.0, 2.0, 3.0])


def test_a_model_with_several_outputs_is_refused():
    with pytest.raises(TypeError, match="returned a tuple"):
        tg.predict(lambda x: (x, x), [[1.0]])


SCORES = np.array([[3.0, 1, 0], [0, 2, 1], [0, 1, 5], [4, 1, 0]])
LABELS = np.array([0, 1, 2, 2])


@pytest.mark.parametrize(
    "y", [LABELS, LABELS[:, None], LABELS * 1.0, np.eye(3)[LABELS], pd.get_dummies(LABELS)]
)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_accuracy_takes_labels_in_any_form(y, batch_size):
    assert tg.accuracy(Function(), SCORES, y, batch_size) == 0.75


def test_accuracy_counts_each_position_of_a_sequence():
    assert tg.accuracy(Function(), SCORES.reshape(2, 2, 3), LABELS.reshape(2, 2)) == 0.75


@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z,
        tg.tanh,
        tg.sigmoid,
        lambda z: tg.sigmoid(z).reshape(-1),
        lambda z: tg.sigmoid(z)[:, 0],
    ],
)
@pytest.mark.parametrize("y", [[0, 0, 1, 0], [-1, -1, 1, -1], [[False], [False], [True], [False]]])
def test_one_output_is_cut_at_a_half_after_a_sigmoid_and_otherwise_at_zero(ending, y):
    assert tg.accuracy(Function(ending), [[-2], [-0.1], [0.1], [2]], y) == 0.75


def test_several_yes_or_no_labels_are_counted_one_by_one():
    assert tg.accuracy(Function(), [[1, 1], [-1, 1]], [[1, 1], [0, 0]]) == 0.75


def test_a_nan_output_is_never_right():
    broken = Function(lambda z: z * np.nan)
    assert tg.accuracy(broken, SCORES, [0, 0, 0, 0]) == 0
    assert tg.accuracy(broken, [[1.0]], [0]) == 0


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (SCORES, [0, 1, 2, 3], "holds 3.*0 to 2"),
        (SCORES, [0, 1, 2, -1], "holds -1"),
        (SCORES, [0, 1, 2, 0.5], "holds 0.5"),
        (SCORES[:, :1], [1, 2, 1, 2], "holds 2"),
        (SCORES, np.zeros((4, 2)), r"\(4, 3\).*\(4, 2\)"),
        (SCORES, [0, 1], "4 rows.*2"),
    ],
)
def test_accuracy_refuses_labels_that_the_model_cannot_give(x, y, message):
    with pytest.raises(ValueError, match=message):
        tg.accuracy(Function(), x, y)


def test_modules_behind_a_function_or_a_method_are_evaluated_too():
    model, x = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(3)), np.ones((40, 3))
    for function in model.forward, lambda x: model(x), lambda x: model[1](model[0](x)):
        np.testing.assert_allclose(tg.predict(function, x), 1, atol=1e-4)
    assert all(module.training for _, module in model.named_modules())
    assert model[1].num_batches_tracked.item() == 0
