"""Build a fully connected network: a Neuron, a Layer of neurons, and an MLP of layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.access import still_holds
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Array, Operand
from tinygrad_ann.nn import init
from tinygrad_ann.nn.activations import Activation, LogSoftmax, Softmax, is_rectifier, resolve
from tinygrad_ann.nn.arguments import as_operand, count, in_dtype
from tinygrad_ann.nn.module import Module, Parameter
from tinygrad_ann.nn.sequential import Sequential

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def _numbered(letter: str, number: int) -> str:
    return f"{letter}{number}".translate(_SUBSCRIPTS)


@pure
class Neuron(Module):
    """activation(w₁x₁ + … + wₙxₙ + b), with each weight, product and sum a scalar node.

    Call it with a list or a 1-d array of `n_in` inputs, or with a batch of such rows. It is made
    to be read and drawn; `Layer` computes the same thing far faster.
    """

    def __init__(self, n_in: int, activation: Activation = "relu", dtype: Any = np.float64) -> None:
        self.n_in = count("n_in", n_in)
        self.activation = resolve(activation)
        if _mixes_neurons(self.activation):
            raise ValueError("A softmax compares several neurons: use a Layer, or 'sigmoid'.")
        start = init.suited_to(is_rectifier(self.activation), n_in, 1)[:, 0]
        self.weights: list[Tensor] = [
            init.parameter(w, _numbered("w", i), dtype) for i, w in enumerate(start, 1)
        ]
        self.bias: Tensor = init.parameter(0, "b", dtype)

    def forward(self, x: Operand) -> Operand:
        z = self._weighted_sum(x)
        return z if self.activation is None else self.activation(z)

    def _weighted_sum(self, x: Operand) -> Operand:
        inputs, weights = self._separate(x), self.weights
        total = weights[0] * inputs[0]
        for i in range(1, len(weights)):
            total = total + weights[i] * inputs[i]
        z = total + self.bias
        z.name = "z"
        return z

    def _separate(self, x: Operand) -> list[Operand]:
        """One operand for each weight."""
        dtype, n_in = self.bias.dtype, len(self.weights)
        if isinstance(x, (list, tuple)) and all(map(_is_scalar, x)):
            if len(x) != n_in:
                raise self._expected(f"{n_in} inputs", len(x))
            return [each if type(each) is float else in_dtype(each, dtype) for each in x]
        x = as_operand(x)
        if x.shape[-1:] != (n_in,):
            raise self._expected(f"{n_in} inputs on the last axis", x.shape)
        if x.ndim == 1 and not is_tensor(x):
            return list(map(float, x))
        x = in_dtype(x, dtype)
        return list(x) if x.ndim == 1 else [x[..., i] for i in range(n_in)]


@pure
class Dense(Module):
    """What `Linear` and `Layer` share: a `weight` with a column for each output, and a `bias`."""

    weight: Tensor
    bias: Tensor | None

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if name == "weight" and isinstance(old, Parameter) and isinstance(value, Tensor):
            is_reversed = value.shape != old.shape and value.shape == old.shape[::-1]
            # Outside any forward pass, a transpose would be computed once, and then go stale.
            if is_reversed or (value.op and value.op.rearranges and MODE.get()[1] is None):
                raise ValueError(
                    f"That cannot tie the weight of {self.constructor_call()}, which is a "
                    f"Parameter of shape (in, out) = {old.shape}. To tie it to an embedding, drop "
                    "this layer and write `x @ self.embedding.weight.T` in forward."
                )
        super().__setattr__(name, value)

    def weighted_sums(self, x: Operand) -> Operand:
        """`x @ weight + bias`."""
        weight = self.weight
        x, width = in_dtype(x, weight.dtype), weight.shape[0]
        if x.shape[-1:] != (width,):
            if x.ndim > 2 and math.prod(x.shape[1:]) == width:
                fix = "Flatten each sample first, with nn.Flatten() or x.reshape(len(x), -1)."
            elif x.ndim == 1 and width == 1:
                fix = "If these are samples of one feature, pass x.reshape(-1, 1)."
            else:
                fix = "Make its input size match the data, or the layer before it."
            raise self._expected(f"{width} features on the last axis", x.shape, fix)
        return ops.linear(x, weight, self.bias)

    def from_torch(self, state: dict[str, Array]) -> dict[str, Array]:
        """PyTorch's weight has the shape (out, in)."""
        return {key: x.T if key == "weight" else x for key, x in state.items()}


@pure
class Linear(Dense):
    """`x @ weight + bias` over the last axis. `weight` has shape (in_features, out_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        shape = count("in_features", in_features), count("out_features", out_features)
        self.in_features, self.out_features = shape
        self.weight = init.parameter(init.uniform(shape, in_features), "W", dtype)
        self.bias = None
        if bias:
            self.bias = init.parameter(init.uniform(shape[1:], in_features), "b", dtype)

    def forward(self, x: Operand) -> Operand:
        return self.weighted_sums(x)


@pure
class Layer(Dense):
    """A row of `n_out` neurons, computed at once as `activation(x @ weight + bias)`.

    Column j of `weight` belongs to neuron j. `activation` is a name, a function or None, and is
    kept as a function or None. The weights start at a size that suits it, and the biases at 0.
    """

    bias: Tensor

    def __init__(
        self, n_in: int, n_out: int, activation: Activation = "relu", *, dtype: Any = None
    ) -> None:
        self.n_in, self.n_out = count("n_in", n_in), count("n_out", n_out)
        self.activation = resolve(activation)
        self.weight = init.parameter(
            init.suited_to(is_rectifier(self.activation), n_in, n_out), "W", dtype
        )
        self.bias = init.parameter(np.zeros(n_out), "b", dtype)

    def forward(self, x: Operand) -> Operand:
        z = self.weighted_sums(x)
        return z if self.activation is None else self.activation(z)

    def neuron(self, j: int) -> Neuron:
        """Neuron `j` as a scalar graph over this layer's weights, which its gradients reach."""
        if not -self.n_out <= j < self.n_out:
            raise IndexError(f"This layer has neurons 0 to {self.n_out - 1}, not {j}.")
        return LayerNeuron(self, j % self.n_out)


class LayerNeuron(Neuron):
    """One neuron of a Layer. Its scalars are picked from the layer's, and follow any change."""

    def __init__(self, layer: Layer, j: int) -> None:
        self.layer, self.j = layer, j
        self.n_in, self.activation = layer.n_in, layer.activation
        self._pick()

    def _pick(self) -> None:
        weight, j = self.layer.weight, self.j
        self.weights = [weight[i, j].named(_numbered("w", i + 1)) for i in range(self.n_in)]
        self.bias = self.layer.bias[j].named("b")

    def forward(self, x: Operand) -> Operand:
        layer = self.layer
        if not (_is_current(self.weights[0], layer.weight) and _is_current(self.bias, layer.bias)):
            self._pick()
        if not _mixes_neurons(self.activation):
            return super().forward(x)
        # A softmax also needs the other neurons' sums, which stay one vector.
        own = np.arange(layer.n_out) == self.j
        sums = ops.where(own, self._weighted_sum(x)[..., None], layer.weighted_sums(x))
        assert self.activation is not None
        return self.activation(sums)[..., self.j]


@pure
class MLP(Sequential):
    """A multilayer perceptron: Layers of the given `sizes`, which start with the input's.

    `activation` follows each hidden layer and `output` the last. `activation` may also be a list,
    with one for each hidden layer or one for each layer.
    """

    layers: list[Layer]

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation | Sequence[Activation] = "relu",
        output: Activation = None,
        *,
        dtype: Any = None,
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(
                f"sizes must list the input's width and then each layer's, as in [784, 128, 10], "
                f"not {sizes!r}."
            )
        self.sizes = tuple(count("Each size", size) for size in sizes)
        activations = _one_per_layer(activation, output, len(sizes) - 1)
        pairs = zip(pairwise(self.sizes), activations)
        super().__init__(*(Layer(*widths, each, dtype=dtype) for widths, each in pairs))
        for number, layer in enumerate(self.layers, 1):
            layer.weight.name, layer.bias.name = _numbered("W", number), _numbered("b", number)


def _one_per_layer(activation: Any, output: Activation, layers: int) -> list[Activation]:
    if not isinstance(activation, (list, tuple)):
        return [resolve(activation)] * (layers - 1) + [output]
    if len(activation) == layers - 1:
        return [*activation, output]
    if len(activation) == layers and output is None:
        return list(activation)
    raise ValueError(
        f"Got {len(activation)} activations for {layers} layers. Give one for each hidden layer "
        "and the last as output=, or one for each layer and no output=."
    )


def _is_scalar(x: Operand) -> bool:
    return type(x) in PYTHON_NUMBERS or getattr(x, "shape", None) == ()


def _is_current(picked: Tensor, source: Tensor) -> bool:
    return any(still_holds(source, seen) for seen in picked.record.seen[:1])


def _mixes_neurons(activation: Any) -> bool:
    return activation in (ops.softmax, ops.log_softmax) or isinstance(
        activation, (Softmax, LogSoftmax)
    )
