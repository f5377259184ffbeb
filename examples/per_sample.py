"""A model as a function of its weights: a gradient for each sample, and the Hessian's spectrum."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_ann as tg
from tinygrad_ann import data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/per_sample", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(0)

# Two moons, in which five of the labels are wrong.
x, y = data.moons(200, seed=0)
flipped = np.random.default_rng(0).choice(len(y), 5, replace=False)
y[flipped] = 1 - y[flipped]
model = nn.MLP([2, 12, 2], activation="tanh").astype(np.float64)
optimizer = optim.Adam(model.parameters(), lr=0.03, weight_decay=1e-3)
for _ in range(600):
    optimizer.step(lambda: nn.cross_entropy(model(x), y))

# All of the weights become one vector, and the loss a function of that vector.
weights, unravel = tg.ravel_tree(model.state_dict())


def loss(weights, x, y):
    return nn.cross_entropy(nn.functional_call(model, unravel(weights), x), y)


# `grad` is written for one sample. `vmap` does it for every row of x and y, with the same weights.
gradients = tg.vmap(tg.grad(loss), in_axes=(None, 0, 0))(weights, x, y)
pull = np.linalg.norm(gradients, axis=1)
suspects = np.argsort(pull)[-5:]
print(f"There are {len(gradients)} gradients of {len(weights)} numbers each.")
print("The samples that pull hardest:", np.sort(suspects))
print("Those with the wrong label:   ", np.sort(flipped))


def mean_loss(weights):
    return loss(weights, x, y)


# The Hessian's eigenvalues are the curvatures of the loss. Most directions are almost flat, and 13
# are exactly so: they add the same number to both logits, which changes no probability.
curvatures, directions = np.linalg.eigh(tg.hessian(mean_loss)(weights))
steep = np.sum(curvatures > curvatures[-1] / 100)
print(f"\nThe greatest curvature is {curvatures[-1]:.2f}, and {steep} are above a hundredth of it.")
print(f"So plain gradient descent is stable here only with a rate below {2 / curvatures[-1]:.2f}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
left.scatter(*x.T, s=8 + 120 * pull / pull.max(), c=np.where(y, "C1", "C0"), linewidths=0)
left.scatter(*x[flipped].T, s=260, facecolors="none", edgecolors="grey", label="wrong label")
left.set(title="Larger points have larger gradients", xlabel="x₁", ylabel="x₂")
left.legend(markerscale=0.6)
right.semilogy(np.arange(len(weights)) + 1, np.sort(abs(curvatures))[::-1], ".")
right.set(title="The Hessian's eigenvalues", xlabel="rank", ylabel="absolute value")
figure.savefig(args.out / "per_sample.png")
print(f"The picture is in {args.out}.")
