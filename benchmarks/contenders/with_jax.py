"""JAX, both as `jit` per step and as `lax.scan` over the epoch, with donated buffers."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from benchmarks import datasets, formulas, problems
from benchmarks.contenders.jax_models import build
from benchmarks.datasets import Model
from benchmarks.spec import Trial

donating = partial(jax.jit, donate_argnums=0)
SHARED_NAMES = {
    "softplus": jax.nn.softplus,
    "log_softmax": jax.nn.log_softmax,
    "grad": jax.grad,
    "vmap": jax.vmap,
    "hessian": jax.hessian,
    "place": jax.device_put,
    "ravel_tree": ravel_pytree,
    "network": lambda sizes: partial(formulas.tanh_network, jnp),
}
xp = SimpleNamespace(**vars(jnp) | SHARED_NAMES)


def first_state(weights: Any, statistics: Any = None) -> Any:
    moments = [jax.tree.map(np.zeros_like, weights) for _ in range(2)]
    return jax.device_put((weights, statistics, *moments, np.float32(0)), may_alias=False)


def adam_step(loss: Callable[..., Any]) -> Callable[..., Any]:
    """`loss(weights, statistics, *batch)` gives its value and the new statistics."""

    def step(state: Any, *batch: Any) -> Any:
        weights, statistics, mean, square, count = state
        (value, statistics), g = jax.value_and_grad(loss, has_aux=True)(weights, statistics, *batch)
        count = count + 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, g)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, g)
        correction = jnp.sqrt(1 - 0.999**count)
        rate, epsilon = 0.001 * correction / (1 - 0.9**count), 1e-8 * correction
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + epsilon), weights, mean, square
        )
        return (weights, statistics, mean, square, count), value

    return donating(step)


def classifying(forward: Callable[..., Any]) -> Callable[..., Any]:
    def loss(weights: Any, statistics: Any, x: Any, y: Any) -> Any:
        logits, statistics = forward(weights, statistics, x, training=True)
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], axis=-1)
        return -chosen.mean(), statistics

    return loss


def keeping_state(step: Callable[..., Any], state: Any) -> Callable[..., Any]:
    def call(*batch: Any) -> Any:
        nonlocal state
        state, value = step(state, *batch)
        return value

    return call


def train(
    model: Model,
    rows: int | str,
    batch_size: int,
    epochs: int = 1,
    seed: int = 0,
    scan: bool = False,
    restart: bool = False,
) -> Trial:
    x, y = datasets.samples(model, rows)
    y = y.astype(np.int32)
    weights, statistics, forward = build(model, seed)
    state, step = first_state(weights, statistics), adam_step(classifying(forward))
    on_device = jax.device_put((x, y)) if scan else None
    random = np.random.default_rng(seed)

    @donating
    def scan_epoch(state: Any, x: Any, y: Any, order: Any) -> Any:
        whole = len(order) - len(order) % batch_size
        batches = order[:whole].reshape(-1, batch_size)
        state, _ = lax.scan(lambda state, rows: step(state, x[rows], y[rows]), state, batches)
        rest = order[whole:]
        return step(state, x[rest], y[rest])[0] if len(rest) else state

    def run() -> None:
        nonlocal state
        if restart:
            state = first_state(weights, statistics)
        for _ in range(epochs):
            order = random.permutation(len(x)).astype(np.int32)
            if scan:
                state = scan_epoch(state, *on_device, order)
                continue
            for start in range(0, len(x), batch_size):
                batch = order[start : start + batch_size]
                state, _ = step(state, x.take(batch, 0), y.take(batch, 0))
        jax.block_until_ready(state)

    evaluate = jax.jit(partial(forward, training=False))

    def check() -> float:
        x_test, y_test = datasets.held_out(model, rows)
        return problems.accuracy(evaluate(*state[:2], x_test)[0], y_test)

    return Trial(run, check)


def to_97(**case: Any) -> Trial:
    return problems.to_97(train(**case))


def estimator(**case: Any) -> Trial:
    """The network that the estimators train by default, without their slight penalty."""
    return train(**case, batch_size=200, restart=True)


def steps(model: Model, batch_size: int, count: int) -> Trial:
    weights, statistics, forward = build(model)
    step = keeping_state(adam_step(classifying(forward)), first_state(weights, statistics))
    return problems.step_by_step(step, jax.device_put(datasets.batches(model, batch_size, count)))


def equation(count: int, scan: bool = False) -> Trial:
    x = problems.EQUATION_POINTS

    def loss(weights: Any, _: None) -> Any:
        def with_slope(x: Any) -> Any:  # forward mode is the cheaper way, with a single input
            return jax.jvp(partial(formulas.tanh_network, jnp, weights), [x], [jnp.ones_like(x)])

        (u, _), (_, curvature) = jax.jvp(with_slope, [x], [jnp.ones_like(x)])
        return formulas.equation_loss(jnp, u, curvature, x), None

    step, state = adam_step(loss), first_state(problems.dense_weights(problems.EQUATION_NETWORK))
    if not scan:
        return problems.step_by_step(keeping_state(step, state), [()] * count)
    many = donating(lambda state: lax.scan(lambda state, _: step(state), state, length=count))
    run = keeping_state(many, state)
    return Trial(lambda: run().block_until_ready(), lambda: run()[0], count)


def transformed(kind: str) -> Trial:
    jax.config.update("jax_enable_x64", True)  # float32 arrays stay float32
    function, arguments = problems.transformed(kind, xp)
    compiled = jax.jit(function)
    wait = jax.block_until_ready if kind != "posterior" else np.asarray  # what a sampler needs

    def run() -> Any:
        return wait(compiled(*arguments))

    return Trial(run, lambda: problems.magnitude(run()))


def predict(model: Model, rows: int) -> Trial:
    (weights, statistics, forward), (x, _) = build(model), datasets.samples(model, rows)
    weights = jax.device_put(weights)
    compiled = jax.jit(lambda weights, x: forward(weights, statistics, x, training=False)[0])

    def run() -> Any:
        return np.asarray(compiled(weights, x))

    return Trial(run, lambda: problems.magnitude(run()))
