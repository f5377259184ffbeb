"""Read a fully connected network neuron by neuron: its weights, activations and gradients.

The layers are read from the graph that the model records, so it can be written in any way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_ann import nn, ops
from tinygrad_ann.analysis.recorded.provenance import (
    USERS,
    is_rearranged,
    is_weight,
    live_inputs,
    module_of,
    op_name,
    role_of,
    rows_of_neurons,
)
from tinygrad_ann.engine.backward import backpropagate, contribution
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.primitive import is_tensor, value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, as_array
from tinygrad_ann.nn.modes import restored

Model = Callable[..., Any]
_LAYERS = [each for each in vars(nn).values() if isinstance(each, type)]
_CLASS_NAMES = {name.lower(): name for name in nn.__all__}


@dataclass(frozen=True)
class Numbers:
    """Values, and the gradient of the chosen output with respect to each."""

    value: Array
    gradient: Array


@dataclass(frozen=True)
class DenseLayer:
    """activation(inputs @ weights + biases) = outputs, on one sample."""

    weights: Numbers
    biases: Numbers | None
    sums: Array
    activation: str  # "" for none
    outputs: Numbers
    off: Array  # for each neuron, whether a ReLU stops its gradient


@dataclass(frozen=True)
class Network:
    """One sample's pass through a network, with the gradients of output `chosen`, or of `loss`."""

    inputs: Numbers
    layers: list[DenseLayer]
    chosen: int
    loss: float | None


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    """Record in evaluation mode, and afterwards leave the model as it was."""
    owner = model if isinstance(model, nn.Module) else nn.Module()
    with restored(owner), using(recording=True):
        owner.eval()
        yield


def read_network(
    model: Model, x: Any = None, output: int | None = None, y: Any = None, loss: Model | None = None
) -> Network:
    """Run `model` on the sample `x`, or on zeros. Differentiate `loss`, or else one output."""
    if (y is None) != (loss is None) or (loss is not None and (x is None or output is not None)):
        raise TypeError(
            "For the gradients of a loss, pass x, y= and loss= together, and no output=."
        )
    modules = [each for _, each in model.named_modules()] if isinstance(model, nn.Module) else []
    sample = Tensor(_sample(modules, x), requires_grad=True)
    takes_batches = modules and not any(isinstance(each, nn.Neuron) for each in modules)
    with evaluating(model):
        result = _run(model, sample[None] if takes_batches else sample)
        if rows := rows_of_neurons(ancestors([result])):
            result = _as_layers(rows, sample, result)
        cost = None if loss is None else _loss(loss, result, y)

    scores = np.ravel(value_of(result))
    chosen = int(scores.argmax()) if output is None else output
    if not isinstance(chosen, (int, np.integer)) or not -scores.size <= chosen < scores.size:
        raise ValueError(f"output must be an index from 0 to {scores.size - 1}, not {output!r}.")
    seed = np.zeros(result.shape, result.dtype)
    seed.flat[chosen] = 1
    with np.errstate(all="ignore"):
        start = (result, seed[()]) if cost is None else (cost, np.ones(cost.shape, cost.dtype)[()])
        gradients = dict(backpropagate(*start))

    products = [node for node in ancestors([result]) if role_of(node) == "product"]
    if not products or sample not in gradients:
        raise _not_dense("its output does not come from a dense layer")
    ends = [node.record.inputs[0] for node in products] + [result]
    if any(not is_tensor(end) or end not in gradients for end in ends):
        raise _not_dense("a layer is not fed by the one before it")
    layers = [_layer(node, end, sample, gradients) for node, end in zip(products, ends[1:])]
    return Network(
        _numbers(ends[0], gradients),
        layers,
        int(chosen) % scores.size,
        None if cost is None else cost.item(),
    )


def _loss(loss: Model, result: Tensor, y: Any) -> Tensor:
    """The loss of a batch that holds this one sample, as in training."""
    target = as_array(value_of(y))
    if target.size not in (1, result.size):
        raise ValueError(
            f"y must be the target of one sample, not shape {target.shape}: pass y[0]."
        )
    batch = result if result.ndim == 2 else result.reshape(1, -1)
    cost = loss(batch, target.reshape(batch.shape if target.size == result.size else 1))
    if not is_tensor(cost) or cost.size != 1 or not cost.requires_grad:
        raise ValueError("loss(prediction, target) must compute one number from the prediction.")
    return cost


def _not_dense(reason: str) -> ValueError:
    return ValueError(
        f"The neuron view needs a chain of fully connected layers, but in this model {reason}. "
        "Use viz.layers(model, input_shape) or viz.graph(output), which draw any model."
    )


def _sample(modules: list[nn.Module], x: Any) -> Array:
    widths = []
    for module in modules:
        matrices = [w for w in vars(module).values() if is_weight(w) and w.ndim > 1]
        if matrices and type(module) in set(_LAYERS) - {nn.Linear, nn.Layer}:
            raise _not_dense(f"one layer is {type(module).__name__}")
        widths += [module.n_in] if isinstance(module, nn.Neuron) else [len(w) for w in matrices]
    if x is None:
        if not widths:
            raise ValueError("This model does not say how many inputs it has: pass a sample, x.")
        return np.zeros(widths[0])
    sample = as_array(value_of(x))
    if widths and sample.size != widths[0] and (sample.ndim > 1 or sample.size not in widths):
        raise ValueError(
            f"x must be one sample of {widths[0]} numbers, not shape {sample.shape}. "
            "From a batch, pass x[0]."
        )
    return sample.ravel()


def _run(model: Model, x: Tensor) -> Tensor:
    result = model(x)
    if isinstance(result, (list, tuple)) and all(map(is_tensor, result)):
        result = ops.stack(result)
    if not is_tensor(result) or not result.requires_grad:
        raise _not_dense("the output is not a Tensor computed from the input")
    return result


def _as_layers(rows: list[list[nn.Neuron]], x: Tensor, expected: Tensor) -> Tensor:
    """Compute with a matrix for each row of Neurons, and check that this is the same network."""
    for row in rows:
        if any(neuron.n_in != x.size for neuron in row):
            raise _not_dense("some neurons do not take the whole layer before them")
        if len({activation_name(neuron.activation) for neuron in row}) > 1:
            raise _not_dense("the neurons of one layer have different activations")
        weights = np.transpose([[value_of(w) for w in neuron.weights] for neuron in row])
        biases = [value_of(neuron.bias) for neuron in row]
        x = ops.linear(x, nn.Parameter(weights), nn.Parameter(biases))
        if row[0].activation is not None:
            x = row[0].activation(x)
    ours, theirs = np.ravel(value_of(x)), np.ravel(value_of(expected))
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-4, 1e-6, equal_nan=True):
        raise _not_dense("something other than the neurons, in order, makes the output")
    return x


def _numbers(node: Tensor, gradients: dict[Tensor, Any]) -> Numbers:
    return Numbers(np.array(value_of(node)).ravel(), np.array(gradients[node]).ravel())


def _layer(
    product: Tensor, end: Tensor, sample: Tensor, gradients: dict[Tensor, Any]
) -> DenseLayer:
    def parameter(node: Tensor, position: int, shape: tuple[int, ...]) -> Numbers:
        # Straight from the rule, so that a frozen parameter shows its gradient too.
        gradient = contribution(
            node, position, gradients[node], node.record.output, node.record.seen
        )
        return Numbers(
            np.array(node.record.seen[position]).reshape(shape), np.reshape(gradient, shape)
        )

    n_in, n_out = np.size(product.record.seen[0]), product.size
    if np.size(product.record.seen[1]) != n_in * n_out or end.size != n_out:
        raise _not_dense("the outputs of a layer are not the inputs of the next")
    steps = _steps_between(product, end, sample)
    sums, biases = product, None
    if op_name(product) == "linear" and len(product.record.seen) == 3:
        biases = parameter(product, 2, (n_out,))
    elif steps and op_name(steps[0]) == "add":
        position = int(steps[0].record.inputs[0] is product)
        if (
            is_weight(steps[0].record.inputs[position])
            and steps[0].record.inputs[position].size == n_out
        ):
            sums = steps.pop(0)
            biases = parameter(sums, position, (n_out,))
    names = dict.fromkeys(_step_name(step) for step in steps if not is_rearranged(step))
    if "GELU" in names:
        names.pop("normal_cdf", None)
    return DenseLayer(
        parameter(product, 1, (n_in, n_out)),
        biases,
        _numbers(sums, gradients).value,
        ", ".join(names),
        _numbers(end, gradients),
        (np.ravel(value_of(sums)) <= 0)
        & ([op_name(x) for x in steps if not is_rearranged(x)] == ["relu"]),
    )


def _steps_between(product: Tensor, end: Tensor, sample: Tensor) -> list[Tensor]:
    """The nodes that lead from `product` to `end`, oldest first."""
    steps, bypassing = {product: None}, {sample}
    for node in ancestors([end]):
        if node is not product and bypassing.intersection(live_inputs(node)):
            bypassing.add(node)
        elif any(x in steps for x in live_inputs(node)):
            steps[node] = None
    if end in bypassing or end not in steps:
        raise _not_dense("a connection skips a layer")
    return list(steps)[1:]


def activation_name(activation: Any) -> str:
    """What to call an activation's name, function or module: "ReLU" for `tg.relu`."""
    own_name = getattr(activation, "__name__", type(activation).__name__)
    name = activation if isinstance(activation, str) else own_name
    return _CLASS_NAMES.get(name.replace("_", ""), name)


def function_name(node: Tensor) -> str:
    """The function that made `node`: its operation, except that GELU is written as x · Φ(x)."""
    if op_name(node) == "multiply":
        x, factor = node.record.inputs
        if op_name(factor) == "normal_cdf" and factor.record.inputs[0] is x:
            return "gelu"
    return op_name(node).removeprefix(USERS)


def _step_name(node: Tensor) -> str:
    module = module_of(node)
    if isinstance(module, nn.Layer):
        return activation_name(module.activation)
    if module is not None and all(x.ndim < 2 for x in module.parameters()):
        return type(module).__name__
    return activation_name(function_name(node))
