"""Write your own operation. Then check its derivative, debug a model with it, and compile it."""

import argparse
from pathlib import Path

import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import Tensor, data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/own_operation", help="folder for the results")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
tg.manual_seed(0)


# An operation is a function on NumPy values, and a rule that turns the gradient g of its output y
# into the gradient of its input x. This one is a ramp with a ripple, called "snake".
def ripple(x):
    return x + np.sin(x) ** 2


# A first try forgets the inner derivative of sin²x. gradcheck compares it with finite differences.
careless = tg.primitive("snake", ripple, lambda g, y, x: g * (1 + 2 * np.sin(x)), kind="pointwise")
probes = np.array([-1.0, 0.5, 2.0])
try:
    tg.gradcheck(careless, probes)
except AssertionError as failure:
    print("The first try fails:", failure)

# One right rule serves for higher derivatives, for the formulas in pictures, and for the compiler.
snake = tg.primitive(
    "snake", ripple, lambda g, y, x: g * (1 + np.sin(2 * x)), kind="pointwise", pure=True
)
print("The second passes, second derivatives included:", tg.gradcheck(snake, probes, order=2))
w = Tensor(0.5, requires_grad=True, name="w")
activation = snake((3 * w).named("z")).named("a")
viz.graph((activation**2).named("L")).save(args.out / "graph.png")

# Right derivatives do not make a right model. This one has two mistakes, and neither raises.
x, y = data.moons(200)
broken = nn.MLP([2, 16, 1], activation=snake)
broken.layers[0].weight.data = np.full((2, 16), 0.5)
findings = tg.diagnose(((broken(x) - y) ** 2).mean(), broken)
print(f"\n{findings}\n")

model = nn.MLP([2, 16, 1], activation=snake)


def loss(x, y):
    return nn.mse_loss(model(x), y)


print("Findings after both fixes:", len(tg.diagnose(loss(x, y), model)))

# compile writes the forward pass, the backward pass and the update out as one plain function.
step = tg.compile(loss, optim.SGD(model.parameters(), lr=0.03, momentum=0.9), backend="numpy")
for _ in range(2000):
    step(x, y)
print(f"\n{step.source}")
(args.out / "step.py").write_text(step.source, encoding="utf-8")
accuracy = np.mean((tg.predict(model, x).ravel() > 0.5) == y)
print(f"That program has trained the model to {accuracy:.1%}. It and a picture are in {args.out}.")
