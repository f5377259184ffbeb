import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import gradients_of, leaf
from tinygrad_ann import Tensor


def test_a_shared_weight_sums_its_paths():
    w, b = leaf(0.5), leaf(math.log(2) - 1)
    loss = ((w * 3 + w * -1 + b).tanh() - 1) ** 2
    loss.backward()
    assert_allclose([loss.item(), w.grad, b.grad], [0.16, -1.024, -0.512])


def test_a_broadcast_gradient_is_summed_back():
    a, b = gradients_of(lambda a, b: a * b, [[1], [2], [3]], [10, 20])
    assert_array_equal(a, [[30], [30], [30]])
    assert_array_equal(b, [6, 6])


def test_a_node_waits_for_all_its_consumers():
    x = leaf(3.0)
    h = x * x
    u = h + h
    (u * u).backward()
    assert x.grad == 432


def test_doubling_forty_times_visits_each_node_once():
    y = x = leaf(1.0)
    for _ in range(40):
        y = y + y
    y.backward()
    assert x.grad == 2**40


def test_leaves_accumulate_and_inner_nodes_hold_the_latest_pass():
    x = leaf(1.0)
    h = x * 3
    y = h * 5
    y.backward()
    y.backward()
    assert (x.grad, h.grad, y.grad) == (30, 5, 1)


def test_each_gradient_owns_its_memory():
    a, b = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    for _ in range(2):
        total = a.reshape(2, 1) + b.reshape(2, 1)
        (total * 2).sum().backward()
    a.grad[0] = 9
    total.grad[1] = 7
    assert_array_equal(a.grad, [9, 4])
    assert_array_equal(b.grad, [4, 4])


def test_the_gradient_passed_in_is_copied():
    x, seed = leaf([1.0, 2.0]), np.array([3.0, 4.0])
    (x + 1).backward(seed)
    seed[:] = 0
    assert_array_equal(x.grad, [3, 4])


def test_every_gradient_has_its_tensors_shape_and_dtype():
    small, large = leaf(np.ones((2, 1), np.float32)), leaf(np.ones(3))
    doubled = small * 2
    (doubled * large).sum().backward()
    for tensor in (small, doubled, large):
        assert (tensor.grad.shape, tensor.grad.dtype) == (tensor.shape, tensor.dtype)


def test_an_unreached_leaf_keeps_none():
    used, unused = leaf(1.0), leaf(2.0)
    (used * (unused > 0) * unused.detach()).backward()
    assert (used.grad, unused.grad) == (2, None)


@pytest.mark.parametrize("x", [[-1.0, 0.0, 9.0], -1.0, 0.0, 9.0])
def test_an_unselected_branch_cannot_poison_the_gradient(x):
    x = leaf(x)
    with np.errstate(invalid="ignore"):
        y = tg.where(x > 0, tg.sqrt(x), 0).sum()
    with warnings.catch_warnings(action="error"):
        y.backward()
    assert_allclose(x.grad, (x.data == 9) / 6)


def test_nan_in_a_value_reaches_the_gradient():
    (grad,) = gradients_of(lambda x: x * x, [np.nan, 1.0])
    assert_array_equal(grad, [np.nan, 2])


def test_a_pass_that_fails_adds_nothing():
    broken = tg.primitive("broken", np.negative, lambda g, y, x: np.ones(7))
    old = leaf([1.0, 2.0])
    failing = broken(old).sum()
    young = leaf(1.0)
    with pytest.raises(ValueError, match=r"broken.*\(7,\).*\(2,\)"):
        (failing * young).backward()
    assert old.grad is None
    assert young.grad is None


def test_requires_grad_counts_as_it_was_in_the_forward_pass():
    w, x = leaf(2.0), Tensor(3.0)
    y = w * x + w * (x * 2)
    x.requires_grad = True
    y.backward()
    assert (w.grad, x.grad) == (9, None)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: leaf([1.0, 2.0]).backward(), r"shape \(2,\).*\.sum\(\)"),
        (lambda: leaf([1.0, 2.0]).backward([1, 2, 3]), r"\(2,\), not \(3,\)"),
        (lambda: (Tensor(1.0) * 2).backward(), "requires_grad=True"),
        (lambda: leaf([1.0, 2.0]) + np.ones(3), r"add.*\(2,\) and \(3,\)"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        mistake()
