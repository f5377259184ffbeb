"""XOR needs a hidden layer, and training finds one more surely if it has neurons to spare."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="chooses the starting weights")
parser.add_argument("--starts", type=int, default=50, help="how often to train the 2-2-1 network")
parser.add_argument("--out", type=Path, default="out/xor", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
np.set_printoptions(precision=2, suppress=True)
tg.manual_seed(args.seed)

x, y = data.xor()
x1, x2 = x.T
print("The corners", *x.astype(int), "should give", y)

# The best that a linear model can do is to answer 0.5 everywhere. Given the product x₁x₂ as a
# feature, it fits exactly, with three parameters. Somebody had to think of that feature, though.
plain = np.column_stack([x1, x2, np.ones(4)])
linear_fit = plain @ np.linalg.lstsq(plain, y)[0]
coefficients = np.linalg.lstsq(np.column_stack([x1, x2, x1 * x2]), y)[0]
print("\nLeast squares on x₁, x₂ and a bias gives", linear_fit)
print("On x₁, x₂ and x₁x₂ it is exact, with the coefficients", coefficients)


# A hidden layer makes its own features. Two ReLUs are enough, in more ways than one.
def by_hand(hidden_weights, hidden_biases, output_weights):
    model = nn.MLP([2, 2, 1], activation="relu")
    hidden, output = model.layers
    hidden.weight.data, hidden.bias.data = np.transpose(hidden_weights), hidden_biases
    output.weight.data, output.bias.data = np.transpose([output_weights]), 0
    return model


models = {
    "By hand": by_hand([[1, 1], [1, 1]], [0, -1], [1, -2]),
    "By hand, another way": by_hand([[1, -1], [-1, 2]], [0, -1], [1, 1]),
}


# Training has to find such features from random weights. Every training loop looks like this one.
def train(model):
    optimizer = optim.Adam(model.parameters(), lr=0.03)
    for _ in range(1500):
        optimizer.zero_grad()
        loss = nn.mse_loss(model(x), y)
        if loss < 1e-6:
            break
        loss.backward()
        optimizer.step()
    return model


def solves_xor(model):
    return np.allclose(tg.predict(model, x).ravel(), y, atol=0.1)


# Eight tanh neurons give the output neuron more features than there are corners to fit, so from any
# start there is a way downhill.
models["Trained, 8 tanh neurons"] = train(nn.MLP([2, 8, 1], activation="tanh"))
print()
for title, model in models.items():
    print(f"{title:24}", tg.predict(model, x).ravel())

# Two ReLUs have none to spare. One that is off at all four corners gets no gradient, and stays off.
# To see how often, train many at once: each weight gets a first axis, which `vmap` goes along.
attempts = [nn.MLP([2, 2, 1], activation="relu") for _ in range(args.starts)]
starts = [model.state_dict() for model in attempts]
stacked = {name: nn.Parameter(np.stack([start[name] for start in starts])) for name in starts[0]}
losses = tg.vmap(lambda weights: nn.mse_loss(nn.functional_call(attempts[0], weights, x), y))
optimizer = optim.Adam(stacked.values(), lr=0.03)
for _ in range(1500):
    optimizer.zero_grad()
    losses(stacked).sum().backward()  # each network gets the gradient of its own loss
    optimizer.step()
for i, model in enumerate(attempts):
    model.load_state_dict({name: weights.data[i] for name, weights in stacked.items()})
stuck = [model for model in attempts if not solves_xor(model)]
print(f"\nA 2-2-1 ReLU network got stuck in {len(stuck)} of {len(attempts)} random starts.")

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
for ax, (title, model) in zip(axes, models.items()):
    viz.decision_boundary(model, x, y, ax=ax)
    ax.set_title(title)
figure.savefig(args.out / "boundaries.png")
viz.network(models["By hand"], [1, 1]).save(args.out / "network.png")
print(f"The pictures are in {args.out}.")
