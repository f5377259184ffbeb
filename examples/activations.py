"""Activation functions and their derivatives: what passes forward, and what gets back."""

import argparse
from pathlib import Path

import tinygrad_ann as tg
import viz

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/activations", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)


def tanh_from_sigmoid(v):
    """tanh is a stretched sigmoid. Nobody has to work out this function's derivative."""
    return 2 * tg.sigmoid(2 * v) - 1


functions = {
    "sigmoid": tg.sigmoid,  # 1 / (1 + e⁻ᵛ)
    "tanh": tg.tanh,
    "2 sigmoid(2v) − 1": tanh_from_sigmoid,
    "ReLU": tg.relu,  # max(v, 0)
    "softplus": tg.softplus,  # log(1 + eᵛ), whose derivative is the sigmoid
    "radial basis": tg.rbf,  # exp(−v²)
}
viz.activations(functions).savefig(args.out / "activations.png")

# tg.grad turns a function into its derivative.
points = [-5.0, -1.0, 0.0, 1.0, 5.0]
slopes = {name: [tg.grad(f)(v) for v in points] for name, f in functions.items()}
print(f"{'slope at v =':18}", *(f"{v:7.0f}" for v in points))
for name, row in slopes.items():
    print(f"{name:18}", *(f"{slope:z7.3f}" for slope in row))


# A gradient is multiplied by one such slope in every layer. A sigmoid's is never above 1/4, so
# little is left after ten of them. An active ReLU passes all of it on.
def ten_deep(v, activation):
    for _ in range(10):
        v = activation(v)
    return v


surviving = {name: tg.grad(ten_deep)(1.0, functions[name]) for name in ["sigmoid", "tanh", "ReLU"]}
print("\nThe gradient that is left after ten layers, at v = 1:")
for name, gradient in surviving.items():
    print(f"{name:18} {gradient:.2g}")
print(f"The picture is in {args.out}.")
