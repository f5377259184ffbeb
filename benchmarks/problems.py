"""The tasks, or the parts of them, that are written once for every library."""

import resource
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import datasets, formulas, models
from benchmarks.datasets import Split
from benchmarks.spec import Trial

EQUATION_NETWORK = [1, 29, 29, 1]
EQUATION_POINTS = np.linspace(-1, 1, 157, dtype=np.float32)[:, None]


def accuracy(logits: Any, y: NDArray[Any]) -> float:
    return float(np.mean(np.asarray(logits).argmax(axis=-1) == y))


def magnitude(result: Any) -> float:
    """The sum of the absolute values in an array or a dict of arrays, whatever their order."""
    arrays = result.values() if isinstance(result, dict) else [result]
    return sum(np.abs(np.asarray(array)).sum(dtype=float) for array in arrays)


def peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def to_97(epoch: Trial) -> Trial:
    """Train an epoch at a time, testing after each."""
    scores = [0.0]

    def run() -> None:
        while scores[-1] < 0.97:
            if len(scores) > 20:
                raise RuntimeError(f"only {scores[-1]:.2%} after 20 epochs")
            epoch.run()
            scores.append(epoch.check())

    def figures() -> dict[str, float]:
        return {"epochs": len(scores) - 1, "memory": peak_memory()}

    return Trial(run, lambda: scores[-1], figures=figures)


def step_by_step(step: Callable[..., Any], batches: list[Any]) -> Trial:
    """One call for each batch. The result is the loss that one more call starts from."""

    def run() -> float:
        for batch in batches:
            loss = step(*batch)
        return float(loss)  # this waits for a library that works in the background

    return Trial(run, lambda: float(step(*batches[0])), len(batches))


def layer_trial(xp: Any, name: str, shape: list[int], memory: bool = False) -> Trial:
    """A layer's pass over a batch; with `memory`, also what it adds to the process's peak.

    `xp` has `nn`, `initialised(module, draw)`, and `place` and `leaf`, which take an array.
    """
    module, output_shape = models.single_layer(name, xp.nn, shape)
    xp.initialised(module, models.starting_weights(name))
    random = np.random.default_rng(0)
    values, gradient = (random.standard_normal(size, np.float32) for size in (shape, output_shape))

    def run(x: Any, gradient: Any) -> None:
        x.grad = None
        module.zero_grad()
        output = module(x)[0] if name == "gru" else module(x)
        output.backward(gradient)

    x = xp.leaf(values)
    trial = Trial(partial(run, x, xp.place(gradient)), lambda: magnitude(x.grad))
    if not memory:
        return trial
    run(xp.leaf(values[:1]), xp.place(gradient[:1]))  # the library's code is not the layer's memory
    before = peak_memory()
    return replace(trial, figures=lambda: {"memory": peak_memory() - before})


def dense_weights(sizes: list[int], seed: int = 0) -> dict[str, NDArray[np.float32]]:
    """An MLP's starting weights, named and laid out as in our `state_dict()`."""
    draw, weights = models.starting_weights(sizes, seed), {}
    for i, (n_in, n_out) in enumerate(pairwise(sizes)):
        weights[f"layers.{i}.weight"] = draw(n_out, n_in).T.copy()
        weights[f"layers.{i}.bias"] = np.zeros(n_out, np.float32)
    return weights


def transformed(kind: str, xp: Any) -> tuple[Callable[..., Any], list[Any]]:
    """A function and its arguments.

    Beside its operations and transformations, `xp` has `place`, which makes its own kind of array,
    `ravel_tree`, and `network(sizes)`, a function of the weights and an input.
    """
    if kind == "posterior":
        x, y = (xp.place(a.astype(float)) for a in datasets.samples([23, 2], 470))
        theta = xp.place(np.linspace(-0.5, 0.5, 25))
        return xp.grad(lambda theta: formulas.log_posterior(xp, theta, x, y)), [theta]

    sizes, rows = {
        "per-sample": ([31, 45, 26, 7], 113),
        "ensemble": ([5, 14, 14, 3], 42),
        "hessian": ([8, 17, 9, 3], 61),
    }[kind]
    network, (x, labels) = xp.network(sizes), datasets.samples(sizes, rows)
    x, y = xp.place(x), xp.place(np.eye(sizes[-1], dtype=np.float32)[labels])
    weights = {name: xp.place(value) for name, value in dense_weights(sizes).items()}

    def loss(weights: dict[str, Any], x: Any, y: Any) -> Any:
        return -xp.sum(y * xp.log_softmax(network(weights, x), -1))

    if kind == "per-sample":
        return xp.vmap(xp.grad(loss), (None, 0, 0)), [weights, x, y]
    if kind == "ensemble":
        each = [dense_weights(sizes, seed) for seed in range(53)]
        stacked = {name: xp.place(np.stack([one[name] for one in each])) for name in weights}
        return xp.vmap(xp.grad(loss), (0, None, None)), [stacked, x, y]
    vector, unravel = xp.ravel_tree(weights)
    return xp.hessian(lambda vector: loss(unravel(vector), x, y)), [vector]


def operands(family: str, shape: list[int]) -> Split:
    x, constant = np.random.default_rng(0).normal(size=(2, *shape))
    if family == "linalg":
        x += len(x) * np.eye(len(x))  # well conditioned
    return x, constant


def derivative_trial(xp: Any, library: Any, kind: str) -> Trial:
    """A 100 × 100 Hessian or Jacobian, by `library`'s function of that name."""
    random = np.random.default_rng(0)
    x, weight = random.normal(size=100), random.normal(0, 0.1, (100, 100))
    if kind == "hessian":
        derivative = library.hessian(lambda x: formulas.rosenbrock(xp, x))
    else:
        derivative = library.jacobian(lambda x: formulas.two_layers(xp, x, weight))
    return Trial(lambda: derivative(x), lambda: magnitude(derivative(x)))


def scalar_trial(make_neuron: Callable[[list[float], bool], Any], cleared: float | None) -> Trial:
    """A 2-16-16-1 network on 20 points; `make_neuron` returns a neuron and its parameters."""
    x, y = datasets.samples([2, 2], 20)
    points, targets = x.tolist(), y.astype(float).tolist()
    sizes, layers, parameters = [2, 16, 16, 1], [], []
    draw = models.starting_weights(sizes)
    for n_in, n_out in pairwise(sizes):
        built = [make_neuron([*row, 0.1], n_out > 1) for row in draw(n_out, n_in).tolist()]
        layers.append([neuron for neuron, _ in built])
        parameters += [parameter for _, own in built for parameter in own]

    def run() -> None:
        for parameter in parameters:
            parameter.grad = cleared
        formulas.scalar_loss(layers, points, targets).backward()

    return Trial(run, lambda: sum(abs(float(parameter.grad)) for parameter in parameters))


def estimator_trial(classifier: Any, model: list[int], rows: int | str, epochs: int) -> Trial:
    """Fit a scikit-learn style classifier from the start. `model` says only what data it gets."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = datasets.samples(model, rows)
    classifier.set_params(max_iter=epochs, random_state=0)

    def check() -> float:
        if classifier.n_iter_ != epochs:
            raise RuntimeError(f"stopped after {classifier.n_iter_} epochs of {epochs}")
        return classifier.score(*datasets.held_out(model, rows))

    return Trial(lambda: classifier.fit(x, y), check)
