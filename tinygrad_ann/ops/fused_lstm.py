"""A quicker LSTM: a whole sequence is one operation, with backpropagation through time its rule.

Each sample is a column here, so that each gate is one block of memory. At every step,

    i, f, g, o = σ, σ, tanh, σ of the four quarters of Wᵀ[x, h]
    c = f·c + i·g
    h = o·tanh(c)
"""

from __future__ import annotations

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Array, Operand, Shape


class Layout(NamedTuple):
    """What is packed together: the shapes of x, the weight and the start."""

    shapes: tuple[Shape, ...]
    x_needs_gradient: bool


def lstm(
    x: Operand, start: Operand, weight_ih: Operand, weight_hh: Operand, *biases: Operand
) -> Operand:
    """(c, h) after every step, in shape (steps, 2, batch, hidden), as `nn.LSTM` defines them."""
    x, start, rows = x.transpose(2, 1, 0), start.mT, [weight_ih, weight_hh]
    if biases:  # a bias is the weight of an input that is always 1
        x = np.concatenate([x, np.ones((1, *x.shape[1:]), x.dtype)])
        rows.insert(1, (biases[0] + biases[1])[None])
    weight = np.concatenate(rows)
    # One sweep back through time gives all three gradients, so the three travel as one input.
    packed = _pack(x, weight, start)
    layout = Layout((x.shape, weight.shape, start.shape), getattr(x, "requires_grad", False))
    return _states(packed, _trace(packed, layout=layout), layout=layout).mT


def _pack(*parts: Operand) -> Operand:
    return np.concatenate([part.reshape(-1) for part in parts])


def _unpack(packed: Operand, shapes: tuple[Shape, ...]) -> list[Operand]:
    bounds = pairwise(accumulate(map(math.prod, shapes), initial=0))
    return [packed[start:end].reshape(shape) for (start, end), shape in zip(bounds, shapes)]


def _per_gate(values: list[float], like: Operand) -> Array:
    """A column with one of four values for each of the rows of the gates."""
    return np.repeat(np.array(values, like.dtype), like.shape[-2])[:, None]


def _forward(packed: Array, layout: Layout) -> Array:
    """(i, f, g, o, c, h) at every step."""
    x, weight, start = _unpack(packed, layout.shapes)
    (inputs, steps, batch), hidden = x.shape, start.shape[1]
    # σ(z) = ½·tanh(½·z) + ½, so one call of tanh serves all four gates.
    scale = _per_gate([0.5, 0.5, 1, 0.5], start)
    scaled_weight = weight.T * scale
    scale = scale.repeat(batch, 1)
    offset = 1 - scale

    trace = np.empty((steps, 6, hidden, batch), x.dtype)
    joined = np.empty((steps + 1, inputs + hidden, batch), x.dtype)
    joined[:-1, :inputs], joined[0, inputs:] = x.swapaxes(0, 1), start[1]
    all_gates, hs = trace.reshape(steps, 6 * hidden, batch)[:, : 4 * hidden], joined[1:, inputs:]
    c_before = start[0]
    for x_and_h, gates, i, f, g, o, c, h in zip(joined, all_gates, *trace.swapaxes(0, 1)[:5], hs):
        np.matmul(scaled_weight, x_and_h, out=gates)
        np.tanh(gates, out=gates)
        gates *= scale
        gates += offset
        c_before = np.add(f * c_before, i * g, out=c)
        np.multiply(o, np.tanh(c), out=h)
    trace[:, 5] = hs
    return trace


def _through_time(
    d_states: Operand, d_gates: Operand, packed: Operand, trace: Operand, layout: Layout
) -> Operand:
    """The gradient of `packed`, given those of the states and, unless None, of the gates."""
    x, weight, start = _unpack(packed, layout.shapes)
    (inputs, steps, batch), hidden = x.shape, start.shape[1]
    i, f, g, o, c, h = trace.swapaxes(0, 1)
    c_before, h_before = np.concatenate([start[:1], c[:-1]]), np.concatenate([start[1:], h[:-1]])

    # The slopes at all steps at once, with σ′ = σ·(1 − σ) and tanh′ = 1 − tanh².
    written, kept = i * g, f * c_before
    c_by_i, c_by_f, c_by_g = written - written * i, kept - kept * f, i - written * g
    h_by_o, h_by_c = h - h * o, o - h * np.tanh(c)
    if d_gates is not None:
        gates = trace[:, :4].reshape(steps, 4 * hidden, batch)
        slopes = (1 - gates) * (gates + _per_gate([0, 0, 1, 0], start))
        d_gates = d_gates.reshape(gates.shape) * slopes

    dc = dh = 0.0
    dzs: list[Operand] = []
    recurrent_weight = weight[inputs:]
    for t in reversed(range(steps)):
        dh += d_states[t, 1]
        dc += d_states[t, 0]
        dc += dh * h_by_c[t]
        dz = np.concatenate([dc * c_by_i[t], dc * c_by_f[t], dc * c_by_g[t], dh * h_by_o[t]])
        if d_gates is not None:
            dz += d_gates[t]
        dc *= f[t]
        dh = recurrent_weight @ dz
        dzs.append(dz)

    dz = np.concatenate(dzs[::-1], axis=1)  # a column for each sample at each step
    joined = np.concatenate([x, h_before.swapaxes(0, 1)]).reshape(inputs + hidden, steps * batch)
    dx = weight[:inputs] @ dz if layout.x_needs_gradient else np.zeros(x.shape, x.dtype)
    return _pack(dx, (dz @ joined.T).T, dc, dh)


# The rule reads the gates, so they have to be a node too: second derivatives flow through them.
_trace: Operation = primitive(
    "lstm_gates",
    _forward,
    lambda g, y, packed, layout: _through_time(g[:, 4:], g[:, :4], packed, y, layout),
)
_states: Operation = primitive(
    "lstm",
    lambda packed, trace, layout: trace[:, 4:],
    lambda g, y, packed, trace, layout: _through_time(g, None, packed, trace, layout),
    None,
)
