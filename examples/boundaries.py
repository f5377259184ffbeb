"""Decision boundaries: each neuron draws a line, and later layers combine lines into shapes."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/boundaries", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(0)
figure, axes = plt.subplots(2, 2, figsize=(10, 7.6), layout="constrained")
points = np.random.default_rng(0).uniform(-1, 2, size=(300, 2))

# One neuron says yes on one side of the line w·x + b = 0: here, where x₁ + x₂ < 1.5.
neuron = nn.Layer(2, 1, "tanh")
neuron.weight.data, neuron.bias.data = [[-1], [-1]], 1.5
below = points.sum(axis=1) < 1.5
viz.decision_boundary(neuron, points, below, ax=axes[0, 0])
axes[0, 0].set_title("One neuron: a half-plane")
print(f"Half-plane: {tg.accuracy(neuron, points, below):.1%} right, with weights set by hand")

# Large weights make tanh a step from −1 to 1, so each of three neurons votes on one side of a
# triangle: x₁ > 0, x₂ > 0 and x₁ + x₂ < 1.5. A fourth adds the votes. Only inside do they reach 3.
steepness = 1000
triangle = nn.MLP([2, 3, 1], activation="tanh")
sides, votes = triangle.layers
sides.weight.data = steepness * np.transpose([[1, 0], [0, 1], [-1, -1]])
sides.bias.data = steepness * np.array([0, 0, 1.5])
votes.weight.data, votes.bias.data = np.ones((3, 1)), 0
inside = below & (points > 0).all(axis=1)
viz.decision_boundary(triangle, points, inside, threshold=2.5, neurons=True, ax=axes[0, 1])
axes[0, 1].set_title("Three neurons and a vote: a triangle")
totals = tg.predict(triangle, points).ravel()
least, most = totals[inside].min(), totals[~inside].max()
print(f"Triangle:   the votes add up to {least:.1f} inside, and at most {most:.1f} outside")


# Training places the lines itself. Fresh points show whether it has found the shape.
def learn(sizes, make_points):
    x, y = make_points(300)
    model = nn.MLP(sizes, activation="tanh")
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    tg.fit(model, x, y, loss=nn.cross_entropy, optimizer=optimizer, epochs=150)
    return model, x, y, tg.accuracy(model, *make_points(1000))


model, x, y, moons_accuracy = learn([2, 4, 2], data.moons)
viz.decision_boundary(model, x, y, neurons=True, ax=axes[1, 0])
axes[1, 0].set_title("Four trained neurons: two moons")
print(f"Moons:      {moons_accuracy:.1%} right on fresh points")

model, x, y, spiral_accuracy = learn([2, 24, 24, 3], data.spiral)
viz.decision_boundary(model, x, y, ax=axes[1, 1])
axes[1, 1].set_title("Two hidden layers: a spiral")
print(f"Spiral:     {spiral_accuracy:.1%} right on fresh points")

figure.savefig(args.out / "boundaries.png")
print(f"The picture is in {args.out}.")
