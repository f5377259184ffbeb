"""`fit` compiles what repays it, and is otherwise exactly eager."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from tinygrad_ann import data, nn, optim
from tinygrad_ann.compiler import worth
from tinygrad_ann.training import compiled

X, Y = data.moons(100, seed=0)


@pytest.fixture
def soon(monkeypatch):
    """Let compiling pay after a few dozen steps."""
    monkeypatch.setattr(worth, "COMPILING", 0)
    monkeypatch.setattr(worth, "COMPILING_OPERATION", 1e-4)


class Own(nn.Module):
    def __init__(self, then=lambda self, h: h):
        self.first, self.drop, self.last = nn.Layer(2, 8, "tanh"), nn.Dropout(0.1), nn.Linear(8, 2)
        self.then = then

    def forward(self, x):
        return self.last(self.then(self, self.drop(self.first(x))))


def mlp():
    return nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))


def run(make_model, epochs=20, **options):
    tg.manual_seed(0)
    model = make_model()
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    history = tg.fit(
        model, X, Y, loss=nn.cross_entropy, optimizer=optimizer, epochs=epochs, **options
    )
    return history, np.concatenate([value.ravel() for value in model.state_dict().values()])


def test_one_epoch_of_mnist_is_compiled():
    (x, y), test = data.mnist()
    model = nn.MLP([784, 128, 64, 10])
    assert tg.fit(model, x, y, loss=nn.cross_entropy, epochs=1, batch_size=64).backend == ["native"]
    assert tg.accuracy(model, *test) > 0.93


@pytest.mark.parametrize("make_model", [mlp, Own])
def test_a_tiny_job_is_exactly_eager(make_model, monkeypatch):
    monkeypatch.delattr(compiled, "require_native")
    history, weights = run(make_model)
    assert set(history.backend) == {"eager"}
    assert all("compiling pays only" in reason for reason in history.reason)
    assert_array_equal(weights, run(make_model, compile=False)[1])


@pytest.mark.parametrize("make_model", [mlp, Own])
def test_a_small_model_is_compiled_in_time_and_resumes_exactly(make_model, soon, tmp_path):
    history, weights = run(make_model)
    switch = history.backend.index("native")
    assert switch > 1
    assert set(history.backend[switch:]) == {"native"}
    assert_allclose(weights, run(make_model, compile=False)[1], atol=1e-4)
    for epochs in (1, switch, switch + 1, 20):
        resumed, resumed_weights = run(make_model, epochs, checkpoint=tmp_path / "run")
        assert resumed.backend == history.backend[:epochs]
    assert_array_equal(resumed_weights, weights)


def test_short_fits_with_one_optimiser_count_as_one_run(soon):
    model = mlp()
    optimizer = optim.Adam(model.parameters())
    fit = lambda: tg.fit(model, X, Y, loss=nn.cross_entropy, optimizer=optimizer, epochs=1)
    backends = [fit().backend[0] for _ in range(20)]
    assert (backends[0], backends[-1]) == ("eager", "native")


def keeping(self, h):
    self.kept = [h]
    return h


@pytest.mark.parametrize(
    ("then", "reason"),
    [
        (lambda self, h: h * 2 if h.sum() > 0 else h, "value"),
        (keeping, "detach"),
    ],
)
def test_what_cannot_be_compiled_is_exactly_eager_and_says_why(then, reason, soon):
    history, weights = run(lambda: Own(then))
    assert set(history.backend) == {"eager"}
    assert reason in history.reason[-1]
    assert_array_equal(weights, run(lambda: Own(then), compile=False)[1])


def test_a_path_that_keeps_changing_is_given_up(soon):
    def build():
        turns = iter(range(1000))
        return Own(lambda self, h: h.tanh() if next(turns) % 2 else h)

    history, weights = run(build)
    assert "change from step to step" in history.reason[-1]
    assert_allclose(weights, run(build, compile=False)[1], atol=1e-4)


@pytest.mark.parametrize("make_model", [mlp, Own])
def test_a_callback_sees_the_last_gradients(make_model, soon):
    def gradients(**options):
        model, seen = (tg.manual_seed(0), make_model())[1], []
        look = lambda _: seen.append(model.parameters()[0].grad)
        history = tg.fit(model, X, Y, loss=nn.cross_entropy, epochs=20, callback=look, **options)
        return seen, history.backend[-1]

    seen, backend = gradients(batch_size=25)
    assert backend == "native"
    assert_allclose(seen, gradients(batch_size=25, compile=False)[0], atol=1e-4)


def test_without_the_extra_it_trains_eagerly(soon, monkeypatch):
    monkeypatch.setattr(compiled, "find_spec", lambda name: None)
    history, _ = run(mlp)
    assert (set(history.backend), history.reason[0]) == (
        {"eager"},
        "the `fast` extra is not installed",
    )


@pytest.mark.parametrize("error", ["OSError", "ImportError"])
def test_a_broken_install_trains_eagerly_unless_asked(error, soon, monkeypatch, tmp_path):
    (tmp_path / "llvmlite").mkdir()
    (tmp_path / "llvmlite/__init__.py").write_text(f"raise {error}('no libllvmlite.so')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("llvmlite", "llvmlite.binding"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    history, weights = run(mlp)
    assert set(history.backend) == {"eager"}
    assert "no libllvmlite.so" in history.reason[-1]
    assert_array_equal(weights, run(mlp, compile=False)[1])
    with pytest.raises(ImportError, match="does not work: no libllvmlite.so"):
        run(mlp, compile=True)
