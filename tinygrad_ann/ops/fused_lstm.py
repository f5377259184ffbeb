"""Run an LSTM over a whole sequence as one operation, with backpropagation through time its rule.

Each sample is a column here, so that each gate is one block of memory. At every step,

    i, f, g, o = σ, σ, tanh, σ of the four quarters of Wᵀ[x, h]
    c = f·c + i·g
    h = o·tanh(c)
"""

from __future__ import annotations

import math
from itertools import accumulate, pairwise

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Array, Operand, Shape


def lstm(x: Operand, weight: Operand, start: Operand) -> Operand:
    """(c, h) after every step, in shape (steps, 2, hidden, batch).

    `x` is (steps, inputs, batch), `weight` (inputs + hidden, 4·hidden), and `start`, the first
    (c, h), is (2, hidden, batch).
    """
    # One sweep back through time gives all three gradients, so the three travel as one input.
    packed, shapes = _pack(x, weight, start), (x.shape, weight.shape, start.shape)
    return _states(packed, _trace(packed, shapes=shapes), shapes=shapes)


def _pack(*parts: Operand) -> Operand:
    return np.concatenate([part.reshape(-1) for part in parts])


def _unpack(packed: Operand, shapes: tuple[Shape, ...]) -> list[Operand]:
    bounds = pairwise(accumulate(map(math.prod, shapes), initial=0))
    return [packed[start:end].reshape(shape) for (start, end), shape in zip(bounds, shapes)]


def _is_tanh(hidden: int, batch: int, dtype: np.dtype[np.floating]) -> Array:
    """In the shape of one step's gates: 1 for g, and 0 for the three sigmoids."""
    return np.repeat(np.array([0, 0, 1, 0], dtype), hidden * batch).reshape(4, hidden, batch)


def _forward(packed: Array, shapes: tuple[Shape, ...]) -> Array:
    """(i, f, g, o, c, h) at every step."""
    x, weight, (c, h) = _unpack(packed, shapes)
    (steps, inputs, batch), hidden = x.shape, len(h)
    # σ(z) = ½·tanh(½·z) + ½, so one call of tanh serves all four gates.
    scale = (1 + _is_tanh(hidden, batch, x.dtype)) / 2
    offset = 1 - scale
    scaled_weight = weight.T * np.repeat(np.array([0.5, 0.5, 1, 0.5], x.dtype), hidden)[:, None]

    trace = np.empty((steps, 6, hidden, batch), x.dtype)
    joined = np.empty((inputs + hidden, batch), x.dtype)
    for t, step in enumerate(trace):
        joined[:inputs], joined[inputs:] = x[t], h
        gates = step[:4]
        np.matmul(scaled_weight, joined, out=gates.reshape(4 * hidden, batch))
        np.tanh(gates, out=gates)
        gates *= scale
        gates += offset
        i, f, g, o = gates
        c = np.add(f * c, i * g, out=step[4])
        h = np.multiply(o, np.tanh(c), out=step[5])
    return trace


def _through_time(
    d_states: Operand, d_gates: Operand, packed: Operand, trace: Operand, shapes: tuple[Shape, ...]
) -> Operand:
    """The gradient of `packed`, given those of the states and, unless None, of the gates."""
    x, weight, start = _unpack(packed, shapes)
    (steps, inputs, batch), hidden = x.shape, start.shape[1]
    is_tanh = _is_tanh(hidden, batch, x.dtype).reshape(4 * hidden, batch)
    h_before = np.concatenate([start[1:], trace[:-1, 5]])
    joined = np.concatenate([x, h_before], axis=1).swapaxes(1, 2).reshape(-1, inputs + hidden)
    dc = dh = 0
    dxs: list[Operand] = []
    dzs: list[Operand] = []
    for t in reversed(range(steps)):
        gates = trace[t, :4].reshape(4 * hidden, batch)
        i, f, g, o, c, h = trace[t]
        c_before = trace[t - 1, 4] if t else start[0]
        tanh_c = np.tanh(c)

        dh = dh + d_states[t, 1]
        dc = dc + d_states[t, 0] + dh * (o - h * tanh_c)
        dz = np.concatenate([dc * g, dc * c_before, dc * i, dh * tanh_c])
        if d_gates is not None:
            dz += d_gates[t].reshape(dz.shape)
        dz *= 1 - gates  # σ′ = (1 − σ)·σ, and tanh′ = (1 − g)·(g + 1)
        dz *= gates + is_tanh

        d_joined = weight @ dz
        dc, dh = dc * f, d_joined[inputs:]
        dxs.append(d_joined[:inputs])
        dzs.append(dz)
    d_weight = (np.concatenate(dzs[::-1], axis=1) @ joined).T
    return _pack(*dxs[::-1], d_weight, dc, dh)


# The rule reads the gates, so they have to be a node too: second derivatives flow through them.
_trace: Operation = primitive(
    "lstm_gates",
    _forward,
    lambda g, y, packed, shapes: _through_time(g[:, 4:], g[:, :4], packed, y, shapes),
)
_states: Operation = primitive(
    "lstm",
    lambda packed, trace, shapes: trace[:, 4:],
    lambda g, y, packed, trace, shapes: _through_time(g, None, packed, trace, shapes),
    None,
)
