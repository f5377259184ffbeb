import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from tinygrad_ann import data, nn, optim
from tinygrad_ann.compiler import Step

X, Y = data.moons(100, seed=0)


def mlp():
    return nn.MLP([2, 8, 2], activation="tanh")


def normalised():
    return nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))


def dropped():
    return nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 2))


def drifting():
    calls = iter(range(1000))
    return nn.MLP([2, 8, 2], activation=lambda z: tg.tanh(z) + next(calls) / 100)


def drifting_in_a_list():
    return nn.Sequential(nn.Linear(2, 2), drifting().layers[0].activation)


def freeze_later(model, optimizer):
    def callback(history):
        model.layers[0].weight.requires_grad = len(history.loss) != 1

    return {"callback": callback}


def run(make_model, make_options=lambda model, optimizer: {}, **options):
    tg.manual_seed(0)
    model = make_model()
    optimizer = optim.Adam(model.parameters(), lr=0.02, eps=1e-4)
    options = {"epochs": 3, "validation": (X, Y), **make_options(model, optimizer), **options}
    history = tg.fit(model, X, Y, loss=nn.cross_entropy, optimizer=optimizer, **options)
    return history.loss, history.val_loss, optimizer.steps, *model.state_dict().values()


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "case",
    [
        (mlp,),
        (normalised,),
        (dropped,),
        (drifting,),
        (drifting_in_a_list,),
        (mlp, freeze_later),
        (mlp, lambda _, optimizer: {"schedule": optim.StepLR(optimizer, 1)}),
        (mlp, lambda _, optimizer: {"schedule": optim.OneCycleLR(optimizer, 0.1, 12)}),
        (mlp, lambda *_: {"transform": lambda x, y, rng: (x + rng.normal(size=x.shape), y)}),
    ],
)
def test_a_compiled_fit_equals_an_eager_one(case, backend):
    for actual, expected in zip(
        run(*case, compile=backend), run(*case, compile=False), strict=True
    ):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("make_model", [normalised, dropped])
def test_a_compiled_fit_resumes_exactly(make_model, tmp_path):
    run(make_model, compile=True, epochs=1, checkpoint=tmp_path / "run")
    resumed = run(make_model, compile=True, checkpoint=tmp_path / "run")
    for actual, expected in zip(resumed, run(make_model, compile=True), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_bad_label_in_a_late_batch_is_named(backend):
    labels = np.where(np.arange(100) == 70, 5, Y)
    with pytest.raises(ValueError, match="label 5"):
        tg.fit(mlp(), X, labels, loss=nn.cross_entropy, shuffle=False, compile=backend)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_diverging_fit_stops_at_the_same_step(backend):
    def diverge(compile):
        tg.manual_seed(0)
        model = nn.Linear(2, 1)
        optimizer = optim.SGD(model.parameters(), lr=1000)
        with pytest.raises(FloatingPointError, match="at step") as error:
            tg.fit(model, X, Y, loss=nn.mse_loss, optimizer=optimizer, compile=compile)
        assert np.isfinite(model.weight.data).all()
        return str(error.value).splitlines()[0]

    assert diverge(backend) == diverge(False)


@pytest.mark.parametrize("make_model", [mlp, normalised, dropped])
def test_the_librarys_own_models_run_whole_epochs_without_python(make_model, monkeypatch):
    monkeypatch.delattr(Step, "advance")
    losses, *_ = run(make_model, compile="native")
    assert losses[-1] < losses[0]
