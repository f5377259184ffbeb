import functools
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from tinygrad_ann import data, nn, optim
from tinygrad_ann.compiler import Step
from tinygrad_ann.compiler.native import machine, plan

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


def swap_later(model, optimizer):
    def callback(history):
        if len(history.loss) == 1:
            model.layers[0].activation = tg.relu
        else:
            optimizer.weight_decay, optimizer.max_grad_norm = 0.5, 0.01

    return {"callback": callback}


def run(make_model, make_options=lambda model, optimizer: {}, **options):
    tg.manual_seed(0)
    model = make_model()
    optimizer = optim.Adam(model.parameters(), lr=0.02, eps=1e-4)
    options = {"epochs": 3, "validation": (X, Y), **make_options(model, optimizer), **options}
    history = tg.fit(model, X, Y, loss=nn.cross_entropy, optimizer=optimizer, **options)
    wanted = {False: "eager", True: "native"}.get(options["compile"], options["compile"])
    assert set(history.backend) == {wanted}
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
        (mlp, swap_later),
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


def one_cycle(_, optimizer):
    return {"schedule": optim.OneCycleLR(optimizer, 0.1, 12)}


@pytest.mark.parametrize("case", [(mlp,), (normalised,), (dropped,), (mlp, one_cycle)])
def test_pure_models_run_whole_epochs_without_python(case, monkeypatch):
    monkeypatch.delattr(Step, "advance")
    losses, *_ = run(*case, compile="native")
    assert losses[-1] < losses[0]


def test_a_step_handed_back_in_mid_epoch_keeps_the_draws_and_the_schedule(monkeypatch):
    repeat = machine.Machine.repeat
    only_one = lambda self, feeds, result, results: repeat(self, feeds, result, results[:1])
    monkeypatch.setattr(machine.Machine, "repeat", only_one)
    compiled, eager = (run(dropped, one_cycle, compile=way) for way in ("native", False))
    for actual, expected in zip(compiled, eager, strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "where",
    ["loss", "activation", "step", "Adam.step", "update", "forward", "Layer.forward", "rate"],
)
def test_wrapped_or_patched_code_runs_at_every_step(where, monkeypatch):
    model, calls = mlp(), []
    optimizer = optim.Adam(model.parameters())
    schedule = optim.OneCycleLR(optimizer, 0.1, 100)
    options = type("Options", (), {})()
    options.loss = nn.cross_entropy
    fit = lambda: tg.fit(
        model, X, Y, loss=options.loss, schedule=schedule, epochs=5, batch_size=10, compile=True
    )
    fit()  # so that there are programs to go stale
    owner, name, least = {
        "loss": (options, "loss", 50),
        "activation": (model[0], "activation", 50),
        "step": (optimizer, "step", 50),
        "Adam.step": (optim.Optimizer, "step", 50),
        "update": (optimizer, "update", 50),
        "forward": (model[0], "forward", 50),
        "Layer.forward": (nn.Layer, "forward", 100),
        "rate": (schedule, "rate", 50),
    }[where]
    original = getattr(owner, name)

    @functools.wraps(original)
    def counted(*args, **keywords):
        calls.append(max(optimizer.steps))
        return original(*args, **keywords)

    monkeypatch.setattr(owner, name, counted)
    fit()
    assert len(calls) >= least
    assert len(set(calls)) >= 50


def test_a_second_fit_of_a_like_model_reuses_the_programs(monkeypatch):
    expected = run(normalised, compile=True)
    monkeypatch.delattr(plan.Plan, "__init__")
    for again, first in zip(run(normalised, compile=True), expected, strict=True):
        assert_array_equal(again, first)


@pytest.mark.parametrize("scheduled", [False, True])
def test_parameter_groups_are_updated_in_machine_code(scheduled, monkeypatch):
    def weights(compile):
        tg.manual_seed(0)
        model = mlp()
        groups = [
            {"params": model[0].parameters(), "lr": 0.001, "weight_decay": 0},
            {"params": model[1].parameters(), "betas": (0.5, 0.9)},
        ]
        optimizer = optim.AdamW(groups, lr=0.05, weight_decay=0.5, eps=1e-4)
        schedule = optim.OneCycleLR(optimizer, 0.1, 12) if scheduled else None
        options = {"optimizer": optimizer, "schedule": schedule, "compile": compile}
        tg.fit(model, X, Y, loss=nn.cross_entropy, epochs=3, **options)
        return np.concatenate([p.data.ravel() for p in model.parameters()])

    monkeypatch.delattr(Step, "advance")
    assert_allclose(weights("native"), weights(False), atol=1e-5)


def convolutions(channels):
    first, second = (
        nn.Conv2d(3, channels, 3, padding=1),
        nn.Conv2d(channels, channels, 3, padding=1),
    )
    return nn.Sequential(first, nn.ReLU(), second, nn.AvgPool2d(64), nn.Flatten())


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_waits_for_no_more_than_a_heavy_step(monkeypatch):
    model, repeat = convolutions(32), machine.Machine.repeat
    optimizer = optim.Adam(model.parameters())

    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        return repeat(*args)

    monkeypatch.setattr(machine.Machine, "repeat", interrupted)
    x, y = np.ones((160, 3, 64, 64), np.float32), np.zeros(160, int)
    with pytest.raises(KeyboardInterrupt):
        tg.fit(model, x, y, loss=nn.cross_entropy, optimizer=optimizer, compile=True)
    assert max(optimizer.steps) == 1


PEAK = """
import resource, sys
import numpy as np, tinygrad_ann as tg
from tinygrad_ann import nn
layers = nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()
model = nn.Sequential(*layers, nn.AvgPool2d(256), nn.Flatten())
x, y = np.ones((32, 3, 256, 256), np.float32), np.zeros(32, int)
tg.fit(model, x, y, loss=nn.cross_entropy, batch_size=16, epochs=1, compile=sys.argv[1] == "yes")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
def test_compiling_takes_no_more_memory_than_eager_code():
    pytest.importorskip("resource")
    compiled, eager = (
        int(subprocess.check_output([sys.executable, "-c", PEAK, way])) for way in ("yes", "no")
    )
    assert compiled <= eager
