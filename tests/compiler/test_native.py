"""The kernels, the threads and the cache of the Numba back end."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, nn, optim
from tinygrad_ann.compiler.native import runtime


def compiled_value(f, *arrays):
    """`f(*arrays)` as the native code computes it."""
    w, kept = leaf(1.0), []

    def loss():
        kept.append(f(*map(Tensor, arrays)))
        return w * w

    step = tg.compile(loss, optim.SGD([w]), "numba")
    with np.errstate(all="ignore"):
        step()
    assert step.fallback is None
    assert "NumPy" not in step.source
    return kept[0].numpy()


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh"])
def test_vectorised_functions_are_accurate(name):
    sizes = np.geomspace(1e-44, 3e38, 20_000)
    edges = [0, -1, np.inf, -np.inf, np.nan]
    x = np.concatenate([sizes, -sizes, np.linspace(-90, 90, 20_000), edges]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(float)).astype(np.float32)
    assert_allclose(compiled_value(getattr(tg, name), x), expected, rtol=4e-7, atol=2e-38)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 1, 1), (7, 3, 5), (5, 70, 1), (65, 600, 33), (301, 65, 130), (9, 50, 700)]
)
def test_products_in_every_layout(m, k, n, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (m, k)).astype(dtype), rng.integers(-3, 4, (k, n)).astype(dtype)
    layouts = lambda a, b, at, bt: tg.stack([a @ b, at.T @ b, a @ bt.T, at.T @ bt.T])
    for left in (a, a * (rng.random(a.shape) < 0.1)):
        for product in compiled_value(layouts, left, b, left.T.copy(), b.T.copy()):
            assert_array_equal(product, left @ b)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_skipping_zeros_hides_no_nan(poison):
    a, b = np.zeros((4, 100), np.float32), np.ones((100, 128), np.float32)
    a[0, 0], a[1, 1], b[70, 5] = 2, poison, poison
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    assert_array_equal(compiled_value(tg.matmul, a, b), expected)


def train(_=None):
    rng = np.random.default_rng(0)
    x, y = rng.random((640, 400), np.float32), rng.integers(4, size=640)
    model = nn.MLP([400, 128, 4])
    for p in model.parameters():
        p.data = rng.normal(size=p.shape) / 20
    tg.fit(model, x, y, loss=nn.cross_entropy, batch_size=64, shuffle=False, compile="numba")
    return model.layers[0].weight.data


def test_the_result_does_not_depend_on_which_threads_turn_up(monkeypatch):
    expected = train()
    with ThreadPoolExecutor(3) as pool:
        for weight in pool.map(train, range(3)):
            assert_array_equal(weight, expected)
    monkeypatch.setattr(runtime.Runner, "_summon_helpers", lambda self: False)
    assert_array_equal(train(), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_trains_alike():
    expected = train()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(train(), expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


SCRIPT = """
import tinygrad_ann as tg
w = tg.Tensor([1.0, 2.0], requires_grad=True)
step = tg.compile(lambda: (w * w).sum(), tg.optim.SGD([w], lr=0.25), "numba")
print([step() for _ in range(3)], step.fallback)
"""


def run_together(cache, count=1):
    command, env = [sys.executable, "-c", SCRIPT], os.environ | {"TINYGRAD_ANN_CACHE": str(cache)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    for process in [subprocess.Popen(command, env=env, **pipes) for _ in range(count)]:
        assert process.communicate(timeout=120) == ("[5.0, 1.25, 0.3125] None\n", "")


def test_a_shared_damaged_or_unwritable_cache_changes_no_result(tmp_path):
    run_together(tmp_path, count=2)
    run_together(tmp_path)
    code = sorted(tmp_path.rglob("*.nbc"))
    written = [file.stat().st_mtime_ns for file in code]
    run_together(tmp_path)
    assert len(code) > 2
    assert [file.stat().st_mtime_ns for file in code] == written

    code[0].write_bytes(code[0].read_bytes()[:100])
    for file in code[1:]:  # still a good pickle, but of bad machine code
        data = bytearray(file.read_bytes())
        data[200:400] = bytes(200)
        file.write_bytes(data)
    run_together(tmp_path)
    run_together(code[0] / "not a folder")
