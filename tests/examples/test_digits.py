"""The examples that read MNIST: shortened, and at full length."""

import struct

import numpy as np
import pytest

import tinygrad_ann as tg
from tinygrad_ann import data

MNIST_PICTURES = {
    f"{name}.png" for name in ["curves", "confusion", "mistakes", "graph", "network", "neuron"]
}


def lengths(short, least_when_short, least_when_full):
    """Run a test with the `short` arguments, and as a slow test with none."""
    cases = [
        pytest.param(short.split(), least_when_short, id="short"),
        pytest.param([], least_when_full, id="full", marks=pytest.mark.slow),
    ]
    return pytest.mark.parametrize(("arguments", "least"), cases)


def share_right(model, x, y):
    return np.mean(tg.predict(model, x).argmax(axis=1) == y)


@lengths("--epochs 1 --batch-size 128", 0.94, 0.97)
def test_mnist_learns_and_shows_its_mistakes(run, arguments, least):
    lesson = run("mnist", *arguments)
    accuracy = share_right(lesson.model, *data.mnist()[1])
    assert accuracy >= least
    assert f"Test accuracy: {accuracy:.2%}" in lesson.printed
    assert "109,386" in lesson.printed
    assert (lesson.guesses != lesson.y_test)[lesson.worst].all()
    assert lesson.score.item() == pytest.approx(lesson.scores[0].max(), rel=1e-4)
    assert lesson.saved == MNIST_PICTURES


def test_mnist_reads_a_folder_with_other_sizes_and_classes(run, tmp_path):
    folder = tmp_path / "stripes"
    folder.mkdir()
    labels = np.arange(90) % 3
    images = np.zeros((90, 6, 6))
    images[np.arange(90), 2 * labels] = 255
    for split in ["train", "t10k"]:
        for kind, array in {"images-idx3": images, "labels-idx1": labels}.items():
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / f"{split}-{kind}-ubyte").write_bytes(header + array.astype("u1").tobytes())

    lesson = run("mnist", "--data", folder, "--batch-size", 8)
    assert lesson.scores.shape == (90, 3)
    assert lesson.accuracy == 1
    assert len(lesson.worst) == 0


@lengths("--epochs 1 --images 4800 --validate", 0.93, 0.993)
def test_convolutions_read_digits_that_they_have_not_seen(run, arguments, least):
    lesson = run("mnist_conv", *arguments)
    (x, y), test = data.mnist()
    x_unseen, y_unseen = (x[4000:4800], y[4000:4800]) if arguments else test
    assert len(lesson.x) == (4000 if arguments else 60_000)
    accuracy = share_right(lesson.model, x_unseen.reshape(-1, 1, 28, 28), y_unseen)
    assert accuracy >= least
    assert f"accuracy: {accuracy:.2%}" in lesson.printed
    assert len(np.unique(lesson.copies, axis=0)) == len(lesson.copies)
    assert lesson.saved == {"layers.png", "distorted.png"}


@lengths("--epochs 2 --images 7000", 0.8, 0.97)
def test_an_lstm_and_attention_read_rows(run, arguments, least):
    lesson = run("mnist_rows", *arguments)
    for name, model in {"LSTM": lesson.recurrent, "Attention": lesson.attentive}.items():
        accuracy = share_right(model, lesson.x_test, lesson.y_test)
        assert accuracy >= least
        assert f"{name}: {accuracy:.2%}" in lesson.printed
    assert lesson.saved == {"rows.png"}


@lengths("--epochs 1 --images 6400", 0.1, 0.6)
def test_an_autoencoder_draws_digits(run, arguments, least):
    lesson = run("mnist_generate", *arguments)
    real = lesson.x_test[:2000]

    def distance(images):
        """The mean squared distance from each image to the nearest real digit."""
        squares = (images**2).sum(1)[:, None] - 2 * images @ real.T + (real**2).sum(1)
        return squares.min(1).mean()

    assert distance(lesson.invented) < distance(lesson.x[:40])
    assert lesson.invented.var(0).sum() > least * real.var(0).sum() / 2  # they are not all alike
    assert lesson.saved == {"invented.png", "between.png"}
