"""`predict` and validation go through the compiler where that pays, and are never stale."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_ann as tg
from tinygrad_ann import data, nn
from tinygrad_ann.compiler import worth
from tinygrad_ann.compiler.native.machine import Machine
from tinygrad_ann.training import forward

X, Y = data.moons(100, seed=0)


@pytest.fixture
def runs(monkeypatch):
    """Let compiling pay at once, and count the runs of machine code."""
    monkeypatch.setattr(worth, "COMPILING", 0)
    monkeypatch.setattr(worth, "COMPILING_OPERATION", 1e-9)
    monkeypatch.setattr(forward, "FIRST_LOOK", 2)
    counted, run = [], Machine.run
    monkeypatch.setattr(Machine, "run", lambda self: counted.append(1) or run(self))
    return counted


def network():
    layers = nn.Linear(2, 8), nn.BatchNorm1d(8), nn.LeakyReLU(), nn.Dropout(), nn.Linear(8, 2)
    return nn.Sequential(*layers)


def eager(model, x):
    with tg.no_grad():
        output = model.eval()(x).numpy()
    model.train()
    return output


CHANGES = [
    lambda model, _: setattr(model[0].weight, "data", 1),
    lambda model, _: model[4].bias.data.fill(3),
    lambda model, _: model(X),  # which moves the running statistics
    lambda model, _: setattr(model[2], "negative_slope", 0.5),
    lambda model, _: setattr(model[4], "weight", nn.Parameter(np.ones((8, 2), np.float32))),
    lambda model, _: model.append(nn.Tanh()),
    lambda model, _: model.astype(np.float64),
    lambda model, patch: patch.setattr(nn.LeakyReLU, "forward", lambda self, x: x),
    lambda model, _: tg.fit(model, X, Y, loss=nn.cross_entropy, epochs=1, compile=True),
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_compiled_prediction_follows_any_change(change, runs, monkeypatch):
    model = network()
    for turn in range(14):
        if turn == 7:
            assert len(runs) >= 5
            change(model, monkeypatch)
        assert_allclose(tg.predict(model, X[turn:][:3]), eager(model, X[turn:][:3]), atol=1e-5)
    assert_allclose(tg.predict(model, X, batch_size=3), eager(model, X), atol=1e-5)
    with pytest.raises(ValueError, match="NaN"):
        tg.predict(model, X[:3] * np.float32(np.nan))


def test_a_users_forward_runs_for_every_batch(runs):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    outputs = tg.predict(Counting(), np.ones((20, 1)), batch_size=2)
    assert (outputs.ravel().tolist(), len(runs)) == (np.arange(1, 11).repeat(2).tolist(), 10)


def test_a_few_predictions_compile_nothing_and_keep_nothing(monkeypatch):
    monkeypatch.delattr(Machine, "run")
    model = network()
    tg.predict(model, X.repeat(2, 0), batch_size=1)
    watcher = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert watcher() is None


def test_validation_is_compiled_with_the_training(runs):
    def figures(compile):
        tg.manual_seed(0)
        model = nn.MLP([2, 8, 2], output="softmax")
        options = {"batch_size": 5, "epochs": 2, "validation": (X, Y), "compile": compile}
        history = tg.fit(model, X, Y, loss=nn.cross_entropy, **options)
        return history.val_loss + history.val_accuracy

    expected = figures(False)
    assert not runs
    assert_allclose(figures(True), expected, rtol=1e-5)
    assert len(runs) == 10
