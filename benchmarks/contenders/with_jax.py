"""JAX, both as `jit` per step and as `lax.scan` over the epoch, with donated buffers."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import problems
from benchmarks.spec import Trial


def dense_forward(layers: list[Any], x: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def lenet_weights() -> list[Any]:
    [(first, first_bias)] = problems.dense_weights([5 * 5, 6])
    [(second, second_bias)] = problems.dense_weights([5 * 5 * 6, 16])
    kernels = [(first.reshape(5, 5, 1, 6), first_bias), (second.reshape(5, 5, 6, 16), second_bias)]
    return kernels + problems.dense_weights([400, 120, 84, 10])


def lenet_forward(layers: list[Any], x: Any) -> Any:
    x = x.reshape(-1, 28, 28, 1)  # channels last is JAX's faster layout on a CPU
    for (kernel, bias), padding in zip(layers, ["SAME", "VALID"]):
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=layout)
        window = (1, 2, 2, 1)
        x = lax.reduce_window(jax.nn.relu(x + bias), -jnp.inf, lax.max, window, window, "VALID")
    return dense_forward(layers[2:], x.reshape(len(x), -1))


def cross_entropy(logits: Any, y: Any) -> Any:
    if logits.shape[1] == 1:
        return jnp.mean(jax.nn.softplus(logits[:, 0]) - y * logits[:, 0])
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], axis=1))


def adam(state: Any, gradients: Any) -> Any:
    weights, mean, square, count = state
    count = count + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradients)
    correction = jnp.sqrt(1 - 0.999**count)
    rate, epsilon = 0.001 * correction / (1 - 0.9**count), 1e-8 * correction
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + epsilon), weights, mean, square
    )
    return weights, mean, square, count


def train(
    model: list[int] | str,
    data: str,
    batch_size: int,
    rows: int | None = None,
    epochs: int = 1,
    per_step: bool = False,
    seed: int = 0,
    scan: bool = False,
) -> Trial:
    (x, y), (x_test, y_test) = problems.training_data(data, rows)
    y = y.astype(np.int32)
    forward = lenet_forward if model == "lenet" else dense_forward
    weights = lenet_weights() if model == "lenet" else problems.dense_weights(model, seed)
    moments = [jax.tree.map(np.zeros_like, weights) for _ in range(2)]
    state = jax.tree.map(jnp.array, (weights, *moments, np.float32(0)))
    on_device = jax.device_put((x, y)) if scan else None
    random = np.random.default_rng(seed)

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, x: Any, y: Any) -> Any:
        return adam(state, jax.grad(lambda w: cross_entropy(forward(w, x), y))(state[0]))

    @partial(jax.jit, donate_argnums=0)
    def scan_epoch(state: Any, x: Any, y: Any, order: Any) -> Any:
        whole = len(order) - len(order) % batch_size
        batches = order[:whole].reshape(-1, batch_size)
        state, _ = lax.scan(
            lambda state, rows: (step(state, x[rows], y[rows]), None), state, batches
        )
        rest = order[whole:]
        return step(state, x[rest], y[rest]) if len(rest) else state

    def run() -> None:
        nonlocal state
        for _ in range(epochs):
            order = random.permutation(len(x)).astype(np.int32)
            if scan:
                state = scan_epoch(state, *on_device, order)
                continue
            for start in range(0, len(x), batch_size):
                batch = order[start : start + batch_size]
                state = step(state, x.take(batch, 0), y.take(batch))
        jax.block_until_ready(state)

    predict = jax.jit(forward)

    def check() -> float:
        return problems.accuracy(np.asarray(predict(state[0], x_test)), y_test)

    return Trial(run, check, problems.steps_timed(len(x), batch_size, epochs, per_step))
