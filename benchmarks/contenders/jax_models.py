"""The models in plain JAX.

Each gives its starting weights, its running statistics if it has any, and
`forward(weights, statistics, x, training)`, which returns the logits and the new statistics.
"""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import models
from benchmarks.datasets import CLASSES, CONTEXT, SEQUENCE, VOCABULARY, Model
from benchmarks.models import CHANNELS, CNN_FEATURES, HEADS, HIDDEN, WIDTH, Draw


def linear(draw: Draw, n_in: int, n_out: int) -> Any:
    return draw(n_out, n_in).T.copy(), np.zeros(n_out, np.float32)


def norm(width: int) -> Any:
    return np.ones(width, np.float32), np.zeros(width, np.float32)


def affine(layer: Any, x: Any) -> Any:
    return x @ layer[0] + layer[1]


def normalised(layer: Any, x: Any, mean: Any, variance: Any) -> Any:
    return (x - mean) * lax.rsqrt(variance + 1e-5) * layer[0] + layer[1]


def layer_norm(layer: Any, x: Any) -> Any:
    return normalised(layer, x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))


def mlp(draw: Draw, sizes: list[int]) -> Any:
    def forward(layers: Any, _: None, x: Any, training: bool) -> Any:
        for layer in layers[:-1]:
            x = jax.nn.relu(affine(layer, x))
        return affine(layers[-1], x), None

    return [linear(draw, *pair) for pair in pairwise(sizes)], None, forward


def gpt(draw: Draw) -> Any:
    def attend(qkv: Any) -> Any:
        q, k, v = jnp.unstack(qkv.reshape(-1, CONTEXT, 3, HEADS, WIDTH // HEADS), axis=2)
        return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(-1, WIDTH)

    def forward(weights: Any, _: None, tokens: Any, training: bool) -> Any:
        table, positions, blocks, last_norm, head = weights
        x = (table[tokens] + positions).reshape(-1, WIDTH)  # a row for each token
        for norm1, norm2, qkv, out, up, down in blocks:
            x = x + affine(out, attend(affine(qkv, layer_norm(norm1, x))))
            x = x + affine(down, jax.nn.gelu(affine(up, layer_norm(norm2, x)), approximate=False))
        return affine(head, layer_norm(last_norm, x)).reshape(*tokens.shape, -1), None

    tables = draw(VOCABULARY, WIDTH), draw(CONTEXT, WIDTH)
    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    blocks = [[norm(WIDTH), norm(WIDTH), *(linear(draw, *s) for s in shapes)] for _ in range(2)]
    return (*tables, blocks, norm(WIDTH), linear(draw, WIDTH, VOCABULARY)), None, forward


def gru_cell(state: Any, from_input: Any, from_state: Any) -> Any:
    (r_x, z_x, n_x), (r_h, z_h, n_h) = jnp.split(from_input, 3, 1), jnp.split(from_state, 3, 1)
    candidate = jnp.tanh(n_x + jax.nn.sigmoid(r_x + r_h) * n_h)
    return (candidate + jax.nn.sigmoid(z_x + z_h) * (state[0] - candidate),)


def lstm_cell(state: Any, from_input: Any, from_state: Any) -> Any:
    i, f, g, o = jnp.split(from_input + from_state, 4, 1)
    c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def recurrent(draw: Draw, cell: Any, gates: int, states: int) -> Any:
    def forward(weights: Any, _: None, x: Any, training: bool) -> Any:
        inputs, hidden, head = weights

        def advance(state: Any, from_input: Any) -> Any:
            return cell(state, from_input, affine(hidden, state[0])), None

        start = (jnp.zeros((len(x), HIDDEN), x.dtype),) * states
        state, _ = lax.scan(advance, start, affine(inputs, x.swapaxes(0, 1)))
        return affine(head, state[0]), None

    shapes = [(SEQUENCE[1], gates * HIDDEN), (HIDDEN, gates * HIDDEN), (HIDDEN, CLASSES)]
    return [linear(draw, *shape) for shape in shapes], None, forward


def cnn(draw: Draw) -> Any:
    def forward(weights: Any, statistics: Any, x: Any, training: bool) -> Any:
        (*layers, head), updated = weights, []
        x = x.transpose(0, 2, 3, 1)  # channels last is JAX's faster layout on a CPU
        for (kernel, scale), (variance, mean) in zip(layers, statistics):
            layout = ("NHWC", "HWIO", "NHWC")
            x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
            if training:
                count, old_variance, old_mean = x.size // x.shape[-1], variance, mean
                variance, mean = x.var((0, 1, 2)), x.mean((0, 1, 2))
                unbiased = variance * count / (count - 1)
                updated.append((0.9 * old_variance + 0.1 * unbiased, 0.9 * old_mean + 0.1 * mean))
            x = jax.nn.relu(normalised(scale, x, mean, variance))
            batch, height, width, _ = x.shape  # pooling this way is quicker than `reduce_window`
            x = x.reshape(batch, height // 2, 2, width // 2, 2, -1).max((2, 4))
        return affine(head, x.transpose(0, 3, 1, 2).reshape(len(x), -1)), updated

    layers = [
        (draw(n_out, n_in, 3, 3).transpose(2, 3, 1, 0).copy(), norm(n_out))
        for n_in, n_out in pairwise(CHANNELS)
    ]
    statistics = [norm(width) for width in CHANNELS[1:]]
    return [*layers, linear(draw, CNN_FEATURES, CLASSES)], statistics, forward


def build(model: Model, seed: int = 0) -> Any:
    draw = models.starting_weights(model, seed)
    if not isinstance(model, str):
        return mlp(draw, model)
    if model in ("gru", "lstm"):
        return recurrent(draw, *{"gru": (gru_cell, 3, 1), "lstm": (lstm_cell, 4, 2)}[model])
    return {"gpt": gpt, "cnn": cnn}[model](draw)
