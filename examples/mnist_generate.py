"""Draw digits that nobody wrote, with a variational autoencoder."""

import argparse
from pathlib import Path

import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=8, help="passes over the training images")
parser.add_argument("--images", type=int, default=60_000, help="how many images to use at most")
parser.add_argument("--out", type=Path, default="out/mnist_generate", help="folder for pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(0)
rng = np.random.default_rng(0)

(x, _), (x_test, y_test) = data.mnist()
x, CODE = x[: args.images], 8  # an image's 784 pixels become a code of 8 numbers


class Autoencoder(nn.Module):
    def __init__(self):
        self.encoder = nn.MLP([784, 256, 2 * CODE])
        # Each transposed convolution doubles the image: 7 × 7, 14 × 14, 28 × 28.
        self.decoder = nn.Sequential(
            nn.MLP([CODE, 128, 16 * 7 * 7], output="relu"),
            lambda features: features.reshape(-1, 16, 7, 7),
            nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
            nn.Flatten(),
        )

    def forward(self, images):
        # The encoder gives a cloud of codes. Drawing one as mean + spread · noise keeps the chance
        # outside the graph, so that the gradient can pass through the draw.
        mean, log_spread = tg.split(self.encoder(images), 2, axis=1)
        code = mean + tg.exp(log_spread) * rng.standard_normal(mean.shape, np.float32)
        return self.decoder(code), mean, log_spread


def loss(outputs, images):
    """Redraw each image well, from a cloud that stays near the standard normal distribution."""
    logits, mean, log_spread = outputs
    redrawing = nn.binary_cross_entropy_with_logits(logits, images, "sum")
    straying = ((mean**2 + tg.exp(2 * log_spread) - 1) / 2 - log_spread).sum()
    return (redrawing + straying) / len(images)


model = Autoencoder()
optimizer = optim.Adam(model.parameters(), lr=0.004)
history = tg.fit(
    model,
    x,
    x,
    loss=loss,
    schedule=optim.CosineAnnealingLR(optimizer, args.epochs),
    epochs=args.epochs,
    batch_size=64,
    callback=lambda history: print(f"epoch {len(history.loss)}: loss {history.loss[-1]:.1f}"),
)


def draw(codes):
    return tg.sigmoid(tg.predict(model.decoder, codes))


# The clouds fill the normal distribution between them, so a code drawn from it is some digit.
invented = draw(rng.standard_normal((40, CODE)))
viz.images(invented, columns=10).savefig(args.out / "invented.png")

# Codes that lie between two digits' codes are digits too: each row turns one into another.
first_of_each = [np.argmax(y_test == digit) for digit in (7, 2, 1, 0, 4, 9, 3, 6)]
codes = tg.predict(model.encoder, x_test[first_of_each])[:, :CODE]
between = np.linspace(codes[::2], codes[1::2], 10, axis=1).reshape(-1, CODE)
viz.images(draw(between), columns=10).savefig(args.out / "between.png")
print(f"The pictures are in {args.out}.")
