"""Draw the pictures in plots.md: `python docs/draw_plots.py`."""

from pathlib import Path

import numpy as np
from PIL import Image

import tinygrad_ann as tg
import viz
from tinygrad_ann import data, nn, optim


def draw(folder):
    """Write every picture to `folder`, as a PNG."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tg.manual_seed(0)

    by_hand = nn.MLP([3, 4, 1], output="relu")
    by_hand[0].weight.data = np.transpose([[1, -1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
    by_hand[0].bias.data = [-5, 0, 1, -2]
    by_hand[1].weight.data = [[1], [2], [-1], [0]]
    by_hand[1].bias.data = 1
    viz.network(by_hand, [2, 1, 3]).save(folder / "network.png")

    convolutional = nn.Sequential(
        nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.MLP([864, 32, 10])
    )
    viz.layers(convolutional, (1, 28, 28)).save(folder / "layers.png")

    points, labels = data.moons(200, seed=0)
    small = nn.MLP([2, 4, 2], "tanh")
    optimizer = optim.Adam(small.parameters(), lr=0.05)
    tg.fit(small, points, labels, loss=nn.cross_entropy, optimizer=optimizer, epochs=40)

    (x, y), (test_x, test_y) = data.mnist()
    model = nn.MLP([784, 128, 64, 10])
    history = tg.fit(
        model,
        x[:10_000],
        y[:10_000],
        loss=nn.cross_entropy,
        optimizer=optim.AdamW(model.parameters(), lr=0.002, weight_decay=1),
        epochs=8,
        batch_size=64,
        validation=(test_x, test_y),
    )
    viz.network(model, test_x[0], max_neurons=4).save(folder / "network-wide.png")

    figures = {
        "decision-boundary": viz.decision_boundary(small, points, labels, neurons=True),
        "history": viz.history(history),
        "activations": viz.activations(),
        "confusion": viz.confusion(test_y, tg.predict(model, test_x)),
        "digits": viz.images(test_x[:10], test_y[:10]),
        "weights": viz.images(model, limit=20, columns=10),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=90)
    for name in ["network", "network-wide", "layers", *figures]:
        shrink(folder / f"{name}.png")


def shrink(path):
    """A palette makes the file a third of the size."""
    Image.open(path).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


if __name__ == "__main__":
    draw(Path(__file__).parent / "images")
