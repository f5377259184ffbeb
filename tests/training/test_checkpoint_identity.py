"""An edited script never gets the old run's model back, and an unchanged one always resumes."""

import random
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tinygrad_ann as tg
from tinygrad_ann import nn, optim
from tinygrad_ann.engine.random import seeding
from tinygrad_ann.training import origin

X = np.random.default_rng(0).normal(size=(200, 3))
Y = np.where(np.arange(200) == 101, 2, X[:, 0] > 0)  # with one row of a rare class


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


class Network(nn.Module):
    def __init__(self, activation, noise):
        self.body, self.head = nn.Linear(3, 4), nn.Linear(4, 3)
        self.act = lambda z: activation(z + noise() * self.training)

    def forward(self, x):
        return self.head(self.act(self.body(x)))


def script(
    path, seed=0, pretrained=None, activation=tg.tanh, noise=lambda: 0, rare=1.0, decay=0.01,
    shift=0.0, warm_up=9, power=1, epochs=2, own_start=False, extra_draws=0, **options
):  # fmt: skip
    """A program, run as if in a new process."""
    origin._used.clear()
    seeding.update(seed=None, count=0)
    if seed is not None:
        tg.manual_seed(seed)
    for _ in range(extra_draws):
        nn.Linear(1, 1)
    model = Network(activation, noise)
    if pretrained is not None:
        model.body.load_state_dict({"weight": np.full((3, 4), pretrained), "bias": np.zeros(4)})
    if own_start:
        model.head.weight.data = np.random.default_rng().normal(size=(4, 3))
        model.fixed = np.random.default_rng().normal(size=3)

    class Descent(optim.Optimizer):
        def update(self, w, g, lr):
            return (w - lr * g * abs(g) ** power,)

    class WarmUp(optim.Schedule):
        def rate(self, step):
            return self.base_lr * (step + 1) / warm_up

    entropy = partial(nn.cross_entropy, weight=tg.Tensor([1, 1, rare]))
    defaults = {
        "loss": lambda p, t: entropy(p, t) + decay * nn.l2_penalty(model),
        "transform": (lambda x, y, rng: (x + rng.normal(0, shift, x.shape), y)) if shift else None,
        "schedule": WarmUp(Descent(model.parameters(), 0.5)),
    }
    tg.fit(model, X, Y, epochs=epochs, checkpoint=path, compile=False, **defaults | options)
    return model.state_dict()


@pytest.mark.parametrize(
    ("first", "edit", "message"),
    [
        ({}, {"seed": 1}, "manual_seed was 0, and is now 1"),
        ({}, {"seed": None}, "manual_seed was 0"),
        ({}, {"extra_draws": 1}, "other values of body.weight"),
        ({"pretrained": 0.1}, {"pretrained": 0.2}, "other values of body.weight"),
        ({"pretrained": 0.1, "seed": None}, {"pretrained": 0.2}, "other values of body.weight"),
        ({"pretrained": 0.1, "seed": None}, {"pretrained": None}, "other values of body.weight"),
        ({"seed": None}, {"rare": 5.0}, "loss"),
        ({"seed": None}, {"decay": 0.011}, "loss"),
        ({"seed": None}, {"activation": tg.sin}, "model"),
        ({"shift": 0.1}, {"shift": 0.2}, "transform"),
        ({}, {"noise": lambda: 0.1}, "in training mode"),
        ({"noise": random.random}, {"noise": lambda: random.random() / 2}, "in training mode"),
        ({}, {"warm_up": 5}, "schedule"),
        ({}, {"power": 2}, "optimiser"),
    ],
)
def test_an_edited_script_is_refused(path, first, edit, message):
    script(path, **first)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=f"{message}.*The file is untouched"):
        script(path, **first | edit)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"seed": None},
        {"seed": None, "pretrained": 0.1, "own_start": True},
        {"seed": None, "shift": 0.1},
        {"noise": np.random.default_rng().normal},
        {"transform": lambda x, y, _: (x + np.random.default_rng().normal(), y)},
    ],
)
def test_an_unchanged_script_resumes_and_says_so(path, options, capsys):
    expected = script(path, **options)
    assert not capsys.readouterr().err
    np.testing.assert_equal(script(path, **options), expected)
    assert capsys.readouterr().err == f"Resuming from {path}, after epoch 2.\n"
    script(path, **options, epochs=3)
    script(path, **options, epochs=4)


def test_a_loss_that_a_callback_anneals_resumes_exactly(path):
    def annealed(path, epochs):
        share = [0.0]
        loss = lambda p, t: nn.cross_entropy(p, t) + share[0] * (p * p).mean()
        callback = lambda history: share.__setitem__(0, len(history.loss) / 10)
        return script(path, loss=loss, callback=callback, epochs=epochs)

    annealed(path, 2)
    np.testing.assert_equal(annealed(path, 4), annealed(None, 4))


def test_a_cell_that_is_run_again_resumes_and_a_refusal_changes_nothing(path):
    def cell(model, loss=lambda p, t: nn.cross_entropy(p, t)):
        tg.fit(model, X, Y, loss=loss, epochs=1, checkpoint=path)
        return model.state_dict()

    tg.manual_seed(0)
    np.testing.assert_equal(cell(nn.Linear(3, 3)), cell(nn.Linear(3, 3)))
    model = nn.Linear(3, 3)
    before = model.state_dict()
    with pytest.raises(ValueError, match="computes something else"):
        cell(model, lambda p, t: 2 * nn.cross_entropy(p, t))
    np.testing.assert_equal(model.state_dict(), before)


def released_run(checkpoint, epochs):
    """The program that wrote the two files of release 0.1.0, with 2 and with 5 epochs."""
    tg.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))
    model.astype(np.float64).offset = tg.Tensor([1.0, 2.0])
    adam = optim.AdamW(model.parameters())
    history = tg.fit(
        model, X, Y, loss=partial(nn.cross_entropy, label_smoothing=0.1), epochs=epochs,
        schedule=optim.OneCycleLR(adam, 0.1, total_steps=35), validation=(X, Y), patience=9,
        transform=lambda x, y, rng: (x + rng.normal(0, 0.1, x.shape), y), checkpoint=checkpoint,
    )  # fmt: skip
    return model, history


def test_a_checkpoint_of_the_first_release_loads_and_resumes(path):
    """Never write these files again: they stand for the ones that users already have."""
    here = Path(__file__).parent
    shutil.copy(here / "released_2_epochs.safetensors", path)
    released_run(path, 3)
    model, history = released_run(path, 5)
    assert len(history.backend) == len(history.reason) == len(history.loss) == 5
    resumed = model.state_dict()
    tg.load(here / "released_5_epochs.safetensors", model)
    for name, expected in model.state_dict().items():
        np.testing.assert_allclose(resumed[name], expected, atol=1e-6)
