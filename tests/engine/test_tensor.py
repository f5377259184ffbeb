import asyncio
import copy
import math
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, optim


def overwrite(w):
    w.data[0] = 10


def replace(w):
    w.data = [10, 10]


def subtract_data(w):
    w.data -= 5


def subtract_quietly(w):
    with tg.no_grad():
        w -= 5


def take_a_step(w):
    w.grad = 1
    optim.SGD([w], lr=5).step()
    w.grad = None


@pytest.mark.parametrize("read_before", [False, True])
@pytest.mark.parametrize(
    "change", [overwrite, replace, subtract_data, subtract_quietly, take_a_step]
)
def test_changing_a_weight_leaves_the_gradient_of_the_pass_that_ran(change, read_before):
    w = leaf(np.array([1, 2], np.float32))
    held = w.data if read_before else None
    y = (w * w).sum()
    change(w)
    y.backward()
    assert_array_equal(w.grad, [2, 4])
    assert w.data[0] != 1
    assert (w.dtype, w.shape) == (np.float32, (2,))
    del held


def test_the_callers_arrays_may_change_before_backward():
    source, factor, index = np.array([1.0, 2.0]), np.array([3.0, 4.0]), np.array([0, 0])
    w = leaf(source)
    y = (w * w * factor)[index].sum()
    source[:], factor[:], index[:] = 9, 9, 1
    y.backward()
    assert_array_equal(w.grad, [12, 0])


def test_an_option_may_change_before_backward():
    scale = tg.primitive("scale", lambda x, by: x * by, lambda g, y, x, by: g * by)
    w, by = leaf([1.0, 1.0]), np.array([2.0, 3.0])
    y = scale(w, by=by).sum()
    by[:] = 0
    y.backward()
    assert_array_equal(w.grad, [2, 3])


def test_an_inner_value_may_change_before_backward():
    x = leaf([0.0])
    y = x.exp()
    loss = y.sum()
    y.data[0] = 5
    loss.backward()
    assert x.grad == [1]


def test_a_view_of_data_keeps_writing_to_the_tensor_but_not_to_the_graph():
    w = leaf([1.0, 2.0])
    view = w.data[:1]
    y = (w * w).sum()
    view[:] = 10
    y.backward()
    assert_array_equal(w.grad, [2, 4])
    assert_array_equal(w.data, [10, 2])


def test_updating_under_no_grad_changes_the_parameters():
    parameters = [leaf(1.0), leaf([1.0, 2.0])]
    sum((p * p).sum() for p in parameters).backward()
    with tg.no_grad():
        for p in parameters:
            p -= 0.25 * p.grad
    assert parameters[0].data == 0.5
    assert_array_equal(parameters[1].data, [0.5, 1])


def test_in_place_arithmetic_is_refused_on_a_leaf_and_rebinds_elsewhere():
    w = leaf(2.0)
    with pytest.raises(RuntimeError, match="no_grad"):
        w -= 1
    total = first = w * 1
    total += w
    assert (first.item(), total.item()) == (2, 4)


@pytest.mark.parametrize("nothing", [None, 0])
def test_a_gradient_can_be_reset(nothing):
    w = leaf([1.0, 2.0])
    (w * 3).sum().backward()
    w.grad = nothing
    (w * 2).sum().backward()
    assert_array_equal(w.grad, [2, 2])


def test_data_keeps_its_shape():
    w = leaf(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"\(2, 3\), not \(3,\)"):
        w.data = np.zeros(3)
    assert w.data.sum() == 6


@pytest.mark.parametrize(
    "convert", [float, math.sin, np.asarray, Tensor, copy.deepcopy, lambda t: np.array([t, t])]
)
def test_the_graph_is_never_dropped_silently(convert):
    y = leaf(2.0) * 3
    with pytest.raises(TypeError, match=r"\.item\(\) or \.numpy\(\)"):
        convert(y)
    with tg.no_grad():
        convert(y)
    y.backward()
    y.inputs[0].data = 1.0
    convert(y)


def test_printing_and_comparing_just_work():
    t = leaf(0.25, name="t")
    assert f"{t:.1f} {t}" == "0.2 Tensor(0.25, name='t', requires_grad=True)"
    assert t > 0
    assert t in [None, t]


def test_the_graph_can_be_inspected():
    w = leaf(2.0)
    y = w * 3
    assert str(y.op) == "multiply"
    assert y.inputs[0] is w
    assert y.inputs[1].item() == 3
    assert (w.op, w.inputs) == (None, ())


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: Tensor(1.5), np.float64),
        (lambda: Tensor([1, 2]), np.int64),
        (lambda: leaf([1, 2]), np.float64),
        (lambda: leaf(np.ones(2, ">f4")), np.float32),
        (lambda: leaf(np.float32(1)) * 2.5, np.float32),
        (lambda: np.float64(2) * leaf(np.ones(2, np.float32)), np.float32),
        (lambda: leaf(np.ones(2, np.float32)) * np.arange(2), np.float32),
        (lambda: leaf(np.ones(2, np.float32)) * [1, 2], np.float32),
        (lambda: Tensor([1, 2]) * leaf(np.ones(2, np.float32)), np.float32),
        (lambda: leaf(np.ones(2, np.float32)) * np.ones(2), np.float64),
    ],
)
def test_types_do_not_drift(make, dtype):
    assert make().dtype == dtype


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (1j, "Complex"),
        ("1", "real numbers"),
        ([None], "object"),
        (np.ma.masked_less([0], 1), "mask"),
    ],
)
def test_data_that_is_not_real_numbers_is_refused(data, message):
    with pytest.raises(TypeError, match=message):
        Tensor(data)
    with pytest.raises(TypeError, match=message):
        leaf(1.0) * data


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_a_copied_leaf_is_a_leaf_of_its_own(clone):
    w = leaf(3.0, name="w")
    twin = clone(w)
    (w * twin * twin).backward()
    assert (w.grad, twin.grad, twin.name) == (9, 18, "w")


def test_no_grad_is_local_to_a_thread():
    inside, finished = threading.Event(), threading.Event()

    def evaluate():
        with tg.no_grad():
            inside.set()
            finished.wait(10)

    thread = threading.Thread(target=evaluate)
    thread.start()
    inside.wait(10)
    recorded = (leaf(1.0) * 2).requires_grad
    finished.set()
    thread.join()
    assert recorded


def test_no_grad_is_local_to_a_task():
    async def evaluate():
        with tg.no_grad():
            await asyncio.sleep(0)
            return (leaf(1.0) * 2).requires_grad

    async def train():
        return (leaf(1.0) * 2).requires_grad

    async def both():
        return await asyncio.gather(evaluate(), train())

    assert asyncio.run(both()) == [False, True]


def test_no_grad_decorates_and_ends_on_an_error():
    @tg.no_grad()
    def fail(w):
        raise KeyError((w * 2).requires_grad)

    with pytest.raises(KeyError, match="False"):
        fail(leaf(1.0))
    assert (leaf(1.0) * 2).requires_grad


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.longdouble])
@pytest.mark.parametrize("keep", [lambda d: d[0], lambda d: d.T.reshape(-1), np.frombuffer])
def test_writing_through_a_view_of_data_cannot_spoil_a_gradient(dtype, keep):
    w = leaf(np.full((1, 4), 3, dtype))
    view = keep(w.data)
    loss = (w * w).sum()
    view[:] = 0
    loss.backward()
    assert w.tolist() == [[0] * 4]
    assert (w.grad.tolist(), w.grad.dtype) == ([[6] * 4], dtype)
