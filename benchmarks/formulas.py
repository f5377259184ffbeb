"""Computations written once for every library: `xp` is its NumPy-like namespace."""

from collections.abc import Callable
from typing import Any

# Each takes a matrix x and a constant matrix c of the same shape; the result is summed.
FAMILIES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "arithmetic": lambda xp, x, c: (x * c + x) / (x**2 + 1) - x,
    "elementary": lambda xp, x, c: xp.log(xp.exp(x) + 1) + xp.sqrt(xp.abs(x)),
    "trigonometric": lambda xp, x, c: xp.sin(x) + xp.arctan(x),
    "activations": lambda xp, x, c: xp.sigmoid(xp.relu(x)) + xp.tanh(x),
    "selection": lambda xp, x, c: xp.where(x > 0, xp.maximum(x, c), xp.clip(x, -1, 1)),
    "reductions": lambda xp, x, c: xp.mean(x, axis=0) + xp.max(x, axis=0) + xp.var(x, axis=0),
    "softmax": lambda xp, x, c: xp.softmax(x, axis=1) * c,
    "ordering": lambda xp, x, c: xp.cumsum(xp.sort(x.reshape(-1)), axis=0),
    "shapes": lambda xp, x, c: xp.concatenate([x.T, xp.roll(x, 1, 0).T]).reshape(-1),
    "indexing": lambda xp, x, c: x[1:, ::2].sum() + x[c > 0].sum() + x[[0, 1, 0]].sum(),
    "matmul": lambda xp, x, c: x @ c.T,
    "einsum": lambda xp, x, c: xp.einsum("ij,ij->i", x, c),
    "linalg": lambda xp, x, c: xp.solve(x, c[0]) + xp.slogdet(x)[1],
}


def rosenbrock(xp: Any, x: Any) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def two_layers(xp: Any, x: Any, weight: Any) -> Any:
    return xp.tanh(weight @ xp.tanh(weight @ x))


def tanh_network(xp: Any, weights: dict[str, Any], x: Any) -> Any:
    """What `nn.MLP(sizes, "tanh")` computes from its `state_dict()`."""
    for i in range(len(weights) // 2):
        x = (xp.tanh(x) if i else x) @ weights[f"layers.{i}.weight"] + weights[f"layers.{i}.bias"]
    return x


def equation_loss(xp: Any, u: Any, curvature: Any, x: Any) -> Any:
    """How far the network u is from solving u″ = −sin 3x, with u = 0 at the first and last x."""
    return xp.mean((curvature + xp.sin(3 * x)) ** 2) + u[0, 0] ** 2 + u[-1, 0] ** 2


def log_posterior(xp: Any, theta: Any, x: Any, y: Any) -> Any:
    """A logistic regression whose coefficients share a prior of unknown scale."""
    log_scale, intercept, coefficients = theta[0], theta[1], theta[2:]
    logits = x @ coefficients + intercept
    prior = xp.sum(coefficients**2) * xp.exp(-2 * log_scale) + log_scale**2 + intercept**2
    return xp.sum(y * logits - xp.softplus(logits)) - prior / 2 - len(coefficients) * log_scale


def scalar_neuron(weights: list[Any], activate: bool) -> Callable[[list[Any]], Any]:
    """A neuron spelt out operator by operator; the last weight is the bias."""

    def neuron(inputs: list[Any]) -> Any:
        total = weights[-1]
        for weight, value in zip(weights, inputs):
            total = total + weight * value
        return total.relu() if activate else total

    return neuron


def scalar_loss(layers: list[list[Any]], points: list[list[float]], targets: list[float]) -> Any:
    loss = 0
    for values, target in zip(points, targets):
        for layer in layers:
            values = [neuron(values) for neuron in layer]
        loss = loss + (values[0] - target) ** 2
    return loss
