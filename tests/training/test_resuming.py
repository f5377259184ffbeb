import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tinygrad_ann as tg
from tinygrad_ann import nn, optim
from tinygrad_ann.training import archive

X = np.random.default_rng(0).normal(size=(30, 3))
Y = (X[:, 0] * X[:, 1] > 0).astype(int)


class Killed(BaseException):
    pass


def build(seed=0, width=8, dropout=0.3, activation=nn.ReLU, kind=optim.Adam, lr=0.05):
    tg.manual_seed(seed)
    hidden = nn.Linear(3, width), nn.BatchNorm1d(width), activation(), nn.Dropout(dropout)
    model = nn.Sequential(*hidden, nn.Linear(width, 2))
    return model, kind(model.parameters(), lr)


def run(model, optimizer, checkpoint, batches_left=-1, x=X, y=Y, **options):
    def jitter(x, y, rng):
        nonlocal batches_left
        if batches_left == 0:
            raise Killed
        batches_left -= 1
        return x + rng.normal(0, 0.1, x.shape), y

    defaults = {"loss": nn.cross_entropy, "epochs": 6, "batch_size": 8, "transform": jitter}
    history = tg.fit(model, x, y, optimizer=optimizer, checkpoint=checkpoint, **defaults | options)
    return model.state_dict(), optimizer.state_dict(), vars(history)


def slow_down(optimizer, history):
    optimizer.lr *= 0.9


SETUPS = {
    "one cycle": lambda o: {"schedule": optim.OneCycleLR(o, 0.1, total_steps=24)},
    "cosine": lambda o: {"schedule": optim.CosineAnnealingLR(o, 6), "validation": (X, Y)},
    "early stopping": lambda o: {"validation": (X, 1 - Y), "patience": 3, "epochs": 30},
    "callback": lambda o: {"callback": partial(slow_down, o)},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
@pytest.mark.parametrize("batches", [4, 7, 13])
@pytest.mark.parametrize("same_objects", [False, True])
def test_a_resumed_run_ends_exactly_like_an_unbroken_one(path, setup, batches, same_objects):
    model, optimizer = build()
    expected = run(model, optimizer, None, **setup(optimizer))
    model, optimizer = build()
    options = setup(optimizer)
    with pytest.raises(Killed):
        run(model, optimizer, path, batches, **options)
    if not same_objects:
        model, optimizer = build()
        options = setup(optimizer)
    np.testing.assert_equal(run(model, optimizer, path, **options), expected)

    model, optimizer = build()  # a finished run looks at one batch, and trains no further
    np.testing.assert_equal(run(model, optimizer, path, 1, **setup(optimizer)), expected)
    model, _ = build()
    tg.load(path, model)
    np.testing.assert_equal(model.state_dict(), expected[0])


class Sequences(nn.Module):
    def __init__(self):
        self.tokens, self.lstm, self.gru = nn.Embedding(2, 12), nn.LSTM(12, 20), nn.GRU(20, 12)
        self.attention, self.norm = nn.MultiheadAttention(12, 2, dropout=0.1), nn.LayerNorm(12)

    def forward(self, x):
        h = self.gru(self.lstm(self.tokens((x > 0).astype(int)))[0])[0]
        return self.norm(self.attention(h, h, h)[0]).mean(1)


class Images(nn.Module):
    def __init__(self):
        self.spread = nn.Linear(3, 64)
        self.tied = nn.Parameter(nn.Linear(130, 150).weight.numpy().T)  # it lies column by column
        convolutions = nn.Conv2d(1, 40, 3), nn.BatchNorm2d(40), nn.Conv2d(40, 130, 5)
        self.features = nn.Sequential(*convolutions, nn.MaxPool2d(2), nn.Flatten())

    def forward(self, x):
        return (
            self.features(self.spread(x).reshape(-1, 1, 8, 8)) @ (self.tied / tg.norm(self.tied)).T
        )


@pytest.mark.parametrize("network", [Sequences, Images])
@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW, optim.RMSprop, optim.LBFGS])
def test_every_kind_of_layer_and_optimiser_resumes_exactly(path, network, kind):
    def train(epochs, checkpoint):
        tg.manual_seed(0)
        model = network()
        options = {"max_iter": 1, "max_eval": 2} if kind is optim.LBFGS else {}
        return run(model, kind(model.parameters(), **options), checkpoint, epochs=epochs)

    train(1, path)
    np.testing.assert_equal(train(2, path), train(2, None))


def test_more_epochs_carry_a_run_on(path):
    run(*build(), path, epochs=2)
    np.testing.assert_equal(run(*build(), path), run(*build(), None))


def test_a_callback_that_stopped_the_run_is_asked_again(path):
    for callback, epochs in [(lambda h: len(h.loss) == 2, 2)] * 2 + [(lambda h: False, 6)]:
        assert len(run(*build(), path, callback=callback)[2]["loss"]) == epochs


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ({"width": 9}, {}, "out_features was 8 and is now 9"),
        ({"dropout": 0.5}, {}, "was 0.3 and is now 0.5"),
        ({"activation": nn.Tanh}, {}, "was ReLU and is now Tanh"),
        ({"kind": optim.SGD}, {}, "was Adam and is now SGD"),
        ({"lr": 0.01}, {}, "lr was 0.05 and is now 0.01"),
        ({}, {"x": X[::-1]}, "x was"),
        ({}, {"y": 1 - Y}, "y was"),
        ({}, {"batch_size": 10}, "batch_size was 8"),
        ({}, {"shuffle": False}, "shuffle was"),
        ({}, {"transform": None}, "transform was jitter"),
        ({}, {"loss": partial(nn.cross_entropy, reduction="sum")}, "loss was cross_entropy"),
        ({}, {"validation": (X, Y)}, "validation was None"),
        ({}, {"epochs": 1}, "2 epochs"),
    ],
)
def test_the_checkpoint_of_another_run_is_refused_and_kept(path, parts, options, message):
    run(*build(), path, epochs=2)
    content, (model, optimizer) = path.read_bytes(), build(**parts)
    before = model.state_dict()
    with pytest.raises(ValueError, match=message):
        run(model, optimizer, path, **options)
    assert path.read_bytes() == content
    np.testing.assert_equal(model.state_dict(), before)


def test_another_schedule_is_another_run(path):
    def scheduled(lr, step_size):
        model, optimizer = build(lr=lr)
        run(model, optimizer, path, schedule=optim.StepLR(optimizer, step_size))

    scheduled(0.1, 2)
    with pytest.raises(ValueError, match="step_size was 2"):
        scheduled(0.1, 3)
    with pytest.raises(ValueError, match="lr was 0.1"):
        scheduled(0.2, 2)


@pytest.mark.parametrize(
    "write", [lambda p: p.write_text("my thesis"), Path.touch, lambda p: tg.save(p, *build())]
)
def test_a_file_that_is_no_checkpoint_is_not_overwritten(path, write):
    write(path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="The file is untouched"):
        run(*build(), path)
    assert path.read_bytes() == content


def test_a_path_that_cannot_be_written_shows_before_training(path):
    path.touch()
    with pytest.raises(OSError, match=path.name):
        run(*build(), path / "inside_a_file", batches_left=0)


def long_run(checkpoint):
    model, optimizer = build()
    schedule = optim.OneCycleLR(optimizer, 0.05, total_steps=4 * 300)
    return run(model, optimizer, checkpoint, epochs=300, schedule=schedule, validation=(X, Y))


@pytest.mark.slow
def test_a_process_killed_at_random_moments_ends_with_the_weights_of_an_unbroken_one(path):
    environment = {**os.environ, "PYTHONPATH": str(Path(tg.__file__).parents[1])}
    done = 0
    for delay in np.random.default_rng(0).uniform(0, 0.01, 5):
        with subprocess.Popen([sys.executable, __file__, path], env=environment) as process:
            while epochs_saved(path) == done and process.poll() is None:
                time.sleep(0.001)
            time.sleep(delay)
            process.kill()
        assert done < epochs_saved(path) < 300
        done = epochs_saved(path)
    np.testing.assert_equal(long_run(path), long_run(None))


def epochs_saved(path):
    return len(archive.read(path)["run"]["history"]["loss"]) if path.exists() else 0


if __name__ == "__main__":
    long_run(sys.argv[1])
