"""The chain rule on one neuron: multiply along each path, and add the paths up."""

import argparse
import math
from pathlib import Path

import tinygrad_ann as tg
import viz
from tinygrad_ann import Tensor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/chain_rule", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)

# A neuron with two inputs. They share one weight, so w reaches the loss by two paths.
x1, x2 = Tensor(3.0, name="x₁"), Tensor(-1.0, name="x₂")
w = Tensor(0.5, requires_grad=True, name="w")
b = Tensor(math.log(2) - 1, requires_grad=True, name="b")


def forward(w, b):
    """How far the neuron's output is from the target 1. The names appear in the pictures."""
    z = (w * x1 + w * x2 + b).named("z")
    a = tg.tanh(z).named("a")
    return ((a - 1) ** 2).named("L")


# The forward pass records each operation. The backward pass visits them in reverse.
loss = forward(w, b)
loss.backward()
print(f"L = {loss:.3f}, ∂L/∂w = {w.grad:.3f}, ∂L/∂b = {b.grad:.3f}\n")
print(tg.explain(loss, w))

viz.graph(loss, w).save(args.out / "graph.png")
viz.walkthrough(loss).save(args.out / "walkthrough.html")

# A gradient is a prediction: nudge w, and the loss moves by the nudge times ∂L/∂w.
nudge = 1e-6
slope = (forward(w + nudge, b) - loss).item() / nudge
print(f"\nNudging w by {nudge} moves L by {slope:.3f} times as much.")

# So a small step against the gradient lowers the loss. Learning is this step, repeated.
w.data -= 0.1 * w.grad
b.data -= 0.1 * b.grad
improved = forward(w, b)
print(f"One step of gradient descent takes L from {loss:.3f} to {improved:.3f}.")
print(f"The pictures are in {args.out}. Open walkthrough.html to follow the passes step by step.")
