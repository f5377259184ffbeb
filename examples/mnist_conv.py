"""Read digits with convolutions, and train on distorted copies so that no image comes twice."""

import argparse
import time
from pathlib import Path

import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=8, help="passes over the training images")
parser.add_argument("--images", type=int, default=60_000, help="how many images to use at most")
parser.add_argument("--validate", action="store_true", help="score on held-out training images")
parser.add_argument("--out", type=Path, default="out/mnist_conv", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(0)

# A batch of images has the shape (batch, channels, height, width).
(x, y), (x_unseen, y_unseen) = [
    (images[: args.images].reshape(-1, 1, 28, 28), labels[: args.images])
    for images, labels in data.mnist()
]
# Whatever you tune on flatters the result. So try settings with --validate, which holds out a sixth
# of the training images, and keep the test images for one last run.
if args.validate:
    cut = len(x) * 5 // 6
    x, y, x_unseen, y_unseen = x[:cut], y[:cut], x[cut:], y[cut:]

# A convolution slides the same few weights over the whole image, so a stroke that it has learned in
# one place is known everywhere. Pooling then halves the image, and the next layer sees further.
model = nn.Sequential(
    nn.Sequential(nn.Conv2d(1, 16, 5), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU()),
    nn.Sequential(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU()),
    nn.Sequential(nn.Conv2d(32, 64, 3), nn.MaxPool2d(2), nn.BatchNorm2d(64), nn.ReLU()),
    nn.Sequential(nn.Flatten(), nn.Linear(64 * 4 * 4, 128), nn.BatchNorm1d(128), nn.ReLU()),
    nn.Linear(128, 10),
)
print(nn.summary(model, (1, 28, 28)), end="\n\n")
viz.layers(model, (1, 28, 28)).save(args.out / "layers.png")


def distort(images, labels, rng):
    """Turn, stretch and shift each image a little, at random. It is still the same digit."""
    count, centre = len(images), 13.5
    grid = np.indices((28, 28)).reshape(2, -1) - centre
    warp = np.eye(2) + rng.normal(0, 0.08, (count, 2, 2))
    shift = rng.normal(0, 1, (count, 2, 1))
    # Each new pixel is copied from the old one that is nearest to where the warp sends it.
    source = np.rint(warp @ grid + shift + centre).astype(int).clip(0, 27)
    copied = images[np.arange(count)[:, None], 0, source[:, 0], source[:, 1]]
    return copied.reshape(images.shape), labels


copies, _ = distort(x[:4].repeat(10, axis=0), None, np.random.default_rng(0))
viz.images(copies, columns=10).savefig(args.out / "distorted.png")


def loss(scores, labels):
    """Aiming a little short of certainty keeps a few unreadable digits from having too much say."""
    return nn.cross_entropy(scores, labels, label_smoothing=0.1)


def report(history):
    print(f"epoch {len(history.loss)}: loss {history.loss[-1]:.3f}")


# The learning rate rises, and then falls almost to 0, so that the weights settle at the end.
optimizer = optim.AdamW(model.parameters(), weight_decay=0.05)
steps = args.epochs * int(np.ceil(len(x) / 64))
start = time.perf_counter()
tg.fit(
    model,
    x,
    y,
    loss=loss,
    optimizer=optimizer,
    schedule=optim.OneCycleLR(optimizer, max_lr=0.005, total_steps=steps),
    epochs=args.epochs,
    batch_size=64,
    transform=distort,
    callback=report,
)
print(f"Trained on {len(x):,} images in {time.perf_counter() - start:.0f} s.")
accuracy = tg.accuracy(model, x_unseen, y_unseen)
print(f"{'Validation' if args.validate else 'Test'} accuracy: {accuracy:.2%}")
print(f"The pictures are in {args.out}.")
