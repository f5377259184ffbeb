"""Approximate a function with one wide layer, and with narrow layers of as many parameters."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_ann as tg
from tinygrad_ann import nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=1000, help="passes over the 256 points")
parser.add_argument("--seed", type=int, default=0, help="chooses the starting weights")
parser.add_argument("--out", type=Path, default="out/approximation", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(args.seed)


def target(x):
    """A wave that gets faster toward both ends."""
    return np.sin(x**2)


x = np.linspace(-4, 4, 256)[:, None]
between = (x[1:] + x[:-1]) / 2  # points that training never sees

# Each tanh neuron makes one smooth step. A single layer can only add its steps up, while a deeper
# layer bends what is already bent. From a random start, training gets much further with depth.
wide = nn.MLP([1, 116, 1], activation="tanh")
deep = nn.MLP([1, 12, 12, 12, 1], activation="tanh")

# Yet enough steps come close to any continuous curve. The wide network could fit, but training does
# not find the way. It does if the steps start out steep, and evenly spread along x.
helped = nn.MLP([1, 116, 1], activation="tanh")
steepness, places = 8, np.linspace(-4, 4, 116)
helped.layers[0].weight.data = np.full((1, 116), steepness)
helped.layers[0].bias.data = -steepness * places

models = {"wide": wide, "deep": deep, "wide, steps spread out": helped}
figure, axes = plt.subplots(2, 2, figsize=(9, 5.6), layout="constrained")
*panels, progress = axes.flat
errors = {}
for ax, colour, (name, model) in zip(panels, ["C0", "C1", "C2"], models.items()):
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    history = tg.fit(
        model,
        x,
        target(x),
        loss=nn.mse_loss,
        optimizer=optimizer,
        schedule=optim.CosineAnnealingLR(optimizer, T_max=args.epochs),
        epochs=args.epochs,
        batch_size=64,
    )
    guess = tg.predict(model, between)
    errors[name] = np.sqrt(np.mean((guess - target(between)) ** 2))
    size = nn.summary(model, (1,)).total
    print(f"{name:24} {size} parameters, root mean square error {errors[name]:.3f}")

    ax.plot(x, target(x), color="lightgrey", linewidth=5)
    ax.plot(between, guess, color=colour)
    ax.set(title=name, xlabel="x", ylabel="sin x²", ylim=(-1.4, 1.4))
    progress.semilogy(history.loss, color=colour)

progress.set(title="training", xlabel="epoch", ylabel="mean squared error")
figure.savefig(args.out / "approximation.png")
print(f"The picture is in {args.out}.")
