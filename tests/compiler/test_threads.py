"""How many threads there are, and which of them turn up, changes no result."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_ann as tg
from tinygrad_ann import nn
from tinygrad_ann.compiler.native import threads


def train(_=None):
    rng = np.random.default_rng(0)
    x, y = rng.random((640, 400), np.float32), rng.integers(4, size=640)
    model = nn.MLP([400, 128, 4])
    for p in model.parameters():
        p.data = rng.normal(size=p.shape) / 20
    tg.fit(model, x, y, loss=nn.cross_entropy, batch_size=64, shuffle=False, compile="native")
    return model.layers[0].weight.data


def test_the_result_does_not_depend_on_which_threads_turn_up(target, monkeypatch):
    monkeypatch.setattr(threads, "allowed_threads", lambda: 3)
    threads.TEAM.reset()
    expected = train()
    with ThreadPoolExecutor(3) as pool:
        for weight in pool.map(train, range(3)):
            assert_array_equal(weight, expected)
    monkeypatch.setattr(threads, "allowed_threads", lambda: 1)
    threads.TEAM.reset()
    assert_array_equal(train(), expected)


def test_omp_num_threads_is_followed(monkeypatch):
    expected = train()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads.TEAM.reset()
    monkeypatch.delattr(threading.Thread, "start")
    assert_array_equal(train(), expected)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinities")
def test_the_affinity_is_followed():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        assert threads.allowed_threads() == 1
    finally:
        os.sched_setaffinity(0, before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_trains_alike():
    expected = train()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(train(), expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_helpers_stay_away_from_a_program_that_is_mostly_numpy(monkeypatch):
    teams, run = [], threads.TEAM.run
    monkeypatch.setattr(threads.TEAM, "run", lambda *args: teams.append(args[2]) or run(*args))
    slow = tg.primitive("slow", lambda x: time.sleep(0.05) or x, None, pure=True)
    compiled, x = tg.compile(lambda x: tg.tanh(slow(x @ x))), np.eye(300)
    for _ in range(2):
        teams.clear()
        assert np.allclose(compiled(x), np.tanh(x))
    assert set(teams) == {1}
