import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import leaf
from tinygrad_ann import optim


@pytest.fixture(autouse=True)
def no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_very_long_chain_is_differentiated_and_freed():
    y = x = leaf(1.0)
    for _ in range(100_000):
        y = y * 1.00001
    y.backward()
    assert_allclose(x.grad, 1.00001**100_000)
    first = weakref.ref(x)
    del x, y
    assert first() is None


def test_dropping_the_output_frees_the_graph_at_once():
    hidden = (leaf(np.ones(3)) * 2).softmax()
    loss = hidden.sum()
    loss.backward()
    watcher = weakref.ref(hidden)
    del hidden, loss
    assert watcher() is None


def by_optimiser(w):
    optim.SGD([w], lr=1e-3).step()


def by_writing(w):
    w.data[...] -= 1e-3 * w.grad


@pytest.mark.parametrize("update", [by_optimiser, by_writing])
@pytest.mark.parametrize("keep", ["the loss", "a running total", "a term of the loss"])
def test_keeping_old_losses_does_not_keep_their_graphs(keep, update):
    w, x = leaf(np.ones((100, 100))), np.full((100, 100), 0.01)
    kept, total = [], 0
    tracemalloc.start()
    for _ in range(100):
        loss = (x @ w).tanh().mean()
        w.grad = None
        (loss / 4 if keep == "a term of the loss" else loss).backward()
        update(w)
        if keep == "a running total":
            total += loss
        else:
            kept.append(loss)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20 * x.nbytes  # the graphs would be 600 times x


def test_a_released_graph_keeps_its_value_and_says_to_recompute():
    w = leaf(3.0)
    old = (w * w).named("L")
    old.backward()
    w.data = 1.0
    (w * 2).backward()
    assert old.item() == 9
    with pytest.raises(RuntimeError, match="'L' was released.*Recompute"):
        old.backward()


def test_the_latest_loss_can_be_differentiated_again_after_a_step():
    w = leaf(3.0)
    loss = w * w
    loss.backward()
    w.data, w.grad = 1.0, None
    loss.backward()
    assert w.grad == 6


def test_a_generators_output_survives_the_critics_step():
    generator, critic = leaf([2.0]), leaf([3.0])
    fake = generator * generator
    critic_loss = (fake * critic).sum()
    critic_loss.backward()
    critic.data -= 0.25 * critic.grad
    assert generator.data == [2]  # reading a weight is not changing it
    generator.grad = None
    (fake * critic).sum().backward()
    assert generator.grad == [8]


def test_nothing_is_released_while_gradients_accumulate():
    w = leaf([1.0])
    losses = [(w * batch).sum() for batch in (1, 2, 3, 4)]
    for loss in losses * 2:
        loss.backward()
    assert w.grad == [20]
