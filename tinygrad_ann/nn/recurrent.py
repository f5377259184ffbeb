"""Read sequences, (batch, steps, features), one step at a time, carrying a hidden state."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Operand, Shape
from tinygrad_ann.nn import init
from tinygrad_ann.nn.arguments import as_operand, count, fraction, in_dtype, only_batch_first
from tinygrad_ann.nn.dropout import drop
from tinygrad_ann.nn.module import Module
from tinygrad_ann.ops.fused import row_numbers
from tinygrad_ann.ops.fused_lstm import lstm

WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
# A cell makes the next state, whose last part is h, from this step's `x @ weight_ih + bias_ih`,
# its `h @ weight_hh + bias_hh`, and the state so far.
Cell: TypeAlias = Callable[..., list[Operand]]


def _tanh_cell(from_input: Operand, from_state: Operand, h: Operand) -> list[Operand]:
    return [ops.tanh(from_input + from_state)]


def _relu_cell(from_input: Operand, from_state: Operand, h: Operand) -> list[Operand]:
    return [ops.relu(from_input + from_state)]


def _gru_cell(from_input: Operand, from_state: Operand, h: Operand) -> list[Operand]:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = _columns(from_input, 3), _columns(from_state, 3)
    reset, update = ops.sigmoid(x_r + h_r), ops.sigmoid(x_z + h_z)
    candidate = ops.tanh(x_n + reset * h_n)
    return [candidate + update * (h - candidate)]


def _lstm_cell(from_input: Operand, from_state: Operand, c: Operand, h: Operand) -> list[Operand]:
    i, f, g, o = _columns(from_input + from_state, 4)
    c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
    return [c, ops.sigmoid(o) * ops.tanh(c)]


def _columns(x: Operand, parts: int) -> list[Operand]:
    width = x.shape[1] // parts
    return [x[:, start : start + width] for start in range(0, x.shape[1], width)]


def _over_time(cell: Cell, quick: Callable[..., Operand] | None = None) -> Composite:
    """The state after every step, in shape (steps, parts, batch, hidden)."""

    def states(
        x: Operand,
        start: Operand,
        weight_ih: Operand,
        weight_hh: Operand,
        bias_ih: Operand = None,
        bias_hh: Operand = None,
    ) -> Operand:
        state, parts = list(start), []
        for from_input in ops.linear(x.swapaxes(0, 1), weight_ih, bias_ih):
            state = cell(from_input, ops.linear(state[-1], weight_hh, bias_hh), *state)
            parts += state
        return ops.stack(parts).reshape(x.shape[1], *start.shape)

    return pure(Composite(states, quick or states))


def _quick_gru(
    x: Operand, start: Operand, weight_ih: Operand, weight_hh: Operand, *biases: Operand
) -> Operand:
    """The GRU's states, with the weights cut into their three parts once, and not at every step."""
    bias_ih, bias_hh = [ops.split(bias, 3) for bias in biases] or [[None] * 3] * 2
    if biases:  # the gates need only the sum of their two
        bias_ih = [bias_ih[0] + bias_hh[0], bias_ih[1] + bias_hh[1], bias_ih[2]]
    x, h, states = x.swapaxes(0, 1), start[0], []
    from_input = [ops.linear(x, w, b) for w, b in zip(_columns(weight_ih, 3), bias_ih)]
    w_r, w_z, w_n = _columns(weight_hh, 3)
    for x_r, x_z, x_n in zip(*from_input):
        reset, update = ops.sigmoid(x_r + h @ w_r), ops.sigmoid(x_z + h @ w_z)
        candidate = ops.tanh(x_n + reset * ops.linear(h, w_n, bias_hh[2]))
        states.append(h := candidate + update * (h - candidate))
    return ops.stack(states)[:, None]


_RNNS = {"tanh": _over_time(_tanh_cell), "relu": _over_time(_relu_cell)}


@pure
class Recurrent(Module):
    """Stacks layers and directions. A subclass says how one of them reads a sequence."""

    gates = 1
    state_names: tuple[str, ...] = ("h",)
    _states: Composite

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        only_batch_first(batch_first)
        self.input_size = count("input_size", input_size)
        self.hidden_size = count("hidden_size", hidden_size)
        self.num_layers = count("num_layers", num_layers)
        self.bias, self.bidirectional = bias, bidirectional
        self.dropout = fraction("dropout", dropout)
        width = self.gates * hidden_size
        for layer in range(num_layers):
            n_in = hidden_size * len(self._directions) if layer else input_size
            shapes = [(n_in, width), (hidden_size, width), *[(width,)] * (2 if bias else 0)]
            for direction in self._directions:
                for kind, shape in zip(WEIGHTS, shapes):
                    name = f"{kind}_l{layer}{direction}"
                    setattr(
                        self, name, init.parameter(init.uniform(shape, hidden_size), name, dtype)
                    )

    @property
    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    @property
    def bias_names(self) -> tuple[str, ...]:  # type: ignore[override]
        """Two for each layer and direction."""
        parts = product(WEIGHTS[2:], range(self.num_layers), self._directions)
        return tuple(f"{kind}_l{layer}{direction}" for kind, layer, direction in parts)

    def from_torch(self, state: dict[str, Array]) -> dict[str, Array]:
        """PyTorch's weights have the shape (out, in)."""
        parts = product(WEIGHTS[:2], range(self.num_layers), self._directions)
        matrices = {f"{kind}_l{layer}{direction}" for kind, layer, direction in parts}
        return {key: x.T if key in matrices else x for key, x in state.items()}

    def _weights(self, layer: int, direction: str) -> list[Operand]:
        return [
            getattr(self, f"{kind}_l{layer}{direction}")
            for kind in WEIGHTS[: 4 if self.bias else 2]
        ]

    def forward(
        self, x: Operand, hx: Operand = None, *, lengths: Operand = None
    ) -> tuple[Operand, Operand]:
        """Return the last layer's h at every step, and the final state.

        A state, such as the first one, `hx`, has shape (num_layers · directions, batch,
        hidden_size), and is zero by default. An LSTM's is a pair, (h, c).

        `lengths` says how many steps of each sequence are real. The rest is padding: it is not
        read, the outputs there are 0, and the final state is that at the sequence's own end.
        """
        x = in_dtype(x, self._weights(0, "")[0].dtype)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or x.shape[-2] == 0:
            raise self._expected(
                f"shape (batch, steps, {self.input_size}), with steps ≥ 1", x.shape
            )
        shape = (self.num_layers * len(self._directions), *x.shape[:-2], self.hidden_size)
        start = self._first_state(hx, shape, x.dtype)
        ends = None if lengths is None else self._last_steps(lengths, x.shape)
        if x.ndim == 3:
            output, final = self._stacked(x, start, ends)
        else:  # a single sequence
            output, final = self._stacked(x[None], [part[:, None] for part in start], ends)
            output, final = output[0], [part[:, 0] for part in final]
        return output, tuple(final) if len(final) > 1 else final[0]

    def _first_state(self, hx: Operand, shape: Shape, dtype: np.dtype[Any]) -> list[Operand]:
        names = self.state_names
        if hx is None:
            return [in_dtype(np.zeros(shape, dtype), dtype)] * len(names)
        if len(names) > 1 and not (isinstance(hx, (tuple, list)) and len(hx) == len(names)):
            raise self._expected("a pair (h, c) as its state", f"a {type(hx).__name__}")
        state = [in_dtype(part, dtype) for part in (hx if len(names) > 1 else [hx])]
        for name, part in zip(names, state):
            if part.shape != shape:
                fix = "Its first axis counts the layers, even if there is only one."
                raise self._expected(f"a first state {name} of shape {shape}", part.shape, fix)
        return state

    def _last_steps(self, lengths: Operand, shape: Shape) -> Operand:
        lengths, wanted = as_operand(lengths), f"a length from 1 to {shape[-2]} for each sequence"
        if lengths.shape != shape[:-2]:
            raise self._expected(wanted, lengths.shape)
        try:
            return row_numbers(lengths.reshape(-1) - 1, rows=shape[-2])
        except IndexError as error:
            raise self._expected(wanted, error.args[0] + 1) from None

    def _stacked(
        self, x: Operand, start: list[Operand], ends: Operand
    ) -> tuple[Operand, list[Operand]]:
        samples, steps = np.arange(len(x)), np.arange(x.shape[1])

        def unpadded(x: Operand) -> Operand:
            return x if ends is None else ops.where((ends[:, None] >= steps)[..., None], x, 0)

        def backwards(x: Operand) -> Operand:
            if ends is None:
                return x[:, ::-1]
            return x[samples[:, None], ops.maximum(ends[:, None] - steps, 0)]

        x, finals = unpadded(x), list[list[Operand]]()
        for layer in range(self.num_layers):
            if layer and self.training:
                x = drop(x, self.dropout)
            outputs = []
            for reverse in self._directions:
                state = ops.stack([part[len(finals)] for part in reversed(start)])
                weights = self._weights(layer, reverse)
                states = self._states(backwards(x) if reverse else x, state, *weights)
                h = states[:, -1].swapaxes(0, 1)
                outputs.append(backwards(h) if reverse else h)
                parts = reversed(range(len(start)))
                finals.append(
                    [states[-1, i] if ends is None else states[:, i][ends, samples] for i in parts]
                )
            x = unpadded(ops.concatenate(outputs, axis=-1) if self.bidirectional else outputs[0])
        return x, [ops.stack(parts) for parts in zip(*finals)]


@pure
class RNN(Recurrent):
    """h = tanh(x @ weight_ih + bias_ih + h @ weight_hh + bias_hh) at each step, or with relu.

    Calling it returns h at every step, and the final state. The first layer's weights are
    `weight_ih_l0` and so on. `dropout` acts between layers.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}.")
        self.nonlinearity = nonlinearity
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, dtype=dtype)

    @property
    def _states(self) -> Composite:  # type: ignore[override]
        return _RNNS[self.nonlinearity]


@pure
class GRU(Recurrent):
    """A gated recurrent unit: h = (1 − z)·n + z·h at each step. It is used like `RNN`.

    The reset gate r, the update gate z and the candidate n = tanh(input's part + r·state's part)
    each have a third of the weights' columns, in that order.
    """

    gates = 3
    _states = _over_time(_gru_cell, quick=_quick_gru)


@pure
class LSTM(Recurrent):
    """Long short-term memory: c = f·c + i·g and h = o·tanh(c) at each step.

    It is used like `RNN`, but its state is the pair (h, c). The gates i, f, g and o each have a
    quarter of the weights' columns, in that order.
    """

    gates = 4
    state_names = ("h", "c")
    _states = _over_time(_lstm_cell, quick=lstm)
