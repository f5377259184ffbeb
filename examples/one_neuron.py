"""One neuron is linear or logistic regression. It draws a straight line, so it cannot learn XOR."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_ann as tg
import viz
from tinygrad_ann import data, nn, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/one_neuron", help="folder for the pictures")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)
np.set_printoptions(precision=3, suppress=True)
tg.manual_seed(0)
rng = np.random.default_rng(0)

x = rng.normal(size=(300, 2))
design = np.column_stack([x, np.ones(len(x))])  # the ones stand for the bias


def regress(y, neurons, activation, loss):
    """Train one layer to convergence. Each row of the result is one neuron's w₁, w₂ and b."""
    layer = nn.Layer(2, neurons, activation).astype(np.float64)
    tg.fit(layer, x, y, loss=loss, optimizer=optim.LBFGS(layer.parameters()), epochs=3)
    return np.column_stack([layer.weight.data.T, layer.bias.data])


# No activation and the squared error: linear regression.
amounts = design @ [2, -1, 0.5] + rng.normal(size=len(x))
linear = regress(amounts, 1, None, nn.mse_loss)
print("A neuron with no activation:", linear[0])
print("Least squares:              ", np.linalg.lstsq(design, amounts)[0])

# A sigmoid and the cross-entropy: logistic regression, which statisticians fit by Newton's method.
answers = amounts > 0
logistic = regress(answers, 1, "sigmoid", nn.binary_cross_entropy)
newton = np.zeros(3)
for _ in range(10):
    p = tg.sigmoid(design @ newton)
    newton += np.linalg.solve(design.T * (p * (1 - p)) @ design, design.T @ (answers - p))
print("\nA sigmoid neuron:           ", logistic[0])
print("Logistic regression:        ", newton)

# A softmax layer: multinomial logistic regression. Adding the same numbers to every neuron changes
# no probability, so only the differences between them mean anything.
grades = np.digitize(amounts, [-1, 2])
multinomial = regress(grades, 3, "softmax", nn.cross_entropy)
print("\nA softmax layer, less its first neuron:", *(multinomial - multinomial[0]), sep="\n  ")

# The perceptron rule is older than backpropagation: after a mistake, move the weights toward the
# input if the neuron should have fired, and away from it if not.
corners, xor = data.xor()


def perceptron(targets):
    """Return the trained neuron, and the number of mistakes in each pass over the corners."""
    neuron = nn.Layer(2, 1, None)
    neuron.weight.data = [[0], [0]]
    mistakes = np.zeros(20, int)
    for epoch in range(len(mistakes)):
        for corner, target in zip(corners, targets):
            error = target - (neuron(corner).item() > 0)
            neuron.weight.data += error * corner[:, None]
            neuron.bias.data += error
            mistakes[epoch] += abs(error)
    return neuron, mistakes


both = np.array([0, 0, 0, 1])
and_neuron, and_mistakes = perceptron(both)
_, xor_mistakes = perceptron(xor)
print("\nThe perceptron's mistakes on AND:", and_mistakes)
print("The perceptron's mistakes on XOR:", xor_mistakes)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
# Whole-number weights put some corners exactly on the line at 0, so draw it halfway to 1.
viz.decision_boundary(and_neuron, corners, both, threshold=0.5, ax=left)
left.set_title("A line separates AND")
passes = np.arange(1, len(and_mistakes) + 1)
right.plot(passes, and_mistakes, "o-", label="AND")
right.plot(passes, xor_mistakes, "s-", label="XOR")
right.set(title="No line separates XOR", xlabel="pass", ylabel="mistakes")
right.locator_params(integer=True)
right.legend()
figure.savefig(args.out / "perceptron.png")
print(f"The picture is in {args.out}.")
