"""A 3-4-1 network that is small enough to check with a pencil, forward and backward."""

import argparse
from pathlib import Path

import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import Tensor, nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/by_hand", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)

sample = [2.0, 1.0, 3.0]
hidden_weights = [[1, -1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]]  # a row for each neuron
hidden_biases = [-5, 0, 1, -2]
output_weights, output_bias = [1, 2, -1, 0], 1


def neuron(inputs, weights, bias):
    """All that a neuron does: weigh its inputs, add its bias, and cut off what is negative."""
    return tg.relu(sum(w * x for w, x in zip(weights, inputs)) + bias)


# First, one number at a time.
inputs = [Tensor(value, requires_grad=True) for value in sample]
hidden = [neuron(inputs, weights, bias) for weights, bias in zip(hidden_weights, hidden_biases)]
output = neuron(hidden, output_weights, output_bias)
output.backward()

print("Hidden activations h:", *(f"{h:g}" for h in hidden))
print(f"Output y: {output:g}")
# Each h gets its own weight in the output neuron as its gradient. It passes that on, times its
# weights, unless its ReLU is off, as the first one's is: ∂y/∂x = 2·[1, 1, 0] − 1·[0, 1, 1].
print("∂y/∂h:", *(f"{h.grad:g}" for h in hidden))
print("∂y/∂x:", *(f"{x.grad:g}" for x in inputs))

# Then the same network as two matrix products, relu(x @ W + b), with a column of W for each neuron.
model = nn.MLP([3, 4, 1], activation="relu", output="relu")
first, second = model.layers
first.weight.data, first.bias.data = np.transpose(hidden_weights), hidden_biases
second.weight.data, second.bias.data = np.transpose([output_weights]), output_bias

x = Tensor(sample, requires_grad=True)
y = model(x)
y.backward()
print(f"\nWith matrices, y = {y.item():g} and ∂y/∂x = {x.grad}.")
print("A weight's gradient is its input times the gradient of its neuron's sum:")
print(first.weight.grad.T)

viz.network(model, sample).save(args.out / "network.png")
print(f"The picture is in {args.out}.")
