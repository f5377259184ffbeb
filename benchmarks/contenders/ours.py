"""tinygrad_ann, through its public names."""

import os
from time import perf_counter
from typing import Any

import numpy as np

import tinygrad_ann as tg
from benchmarks import formulas, problems
from benchmarks.spec import Trial
from tinygrad_ann import Tensor, nn, optim


def train(
    model: list[int] | str,
    data: str,
    batch_size: int,
    rows: int | None = None,
    epochs: int = 1,
    per_step: bool = False,
    seed: int = 0,
    way: str = "fit",
    exact: bool = False,
) -> Trial:
    """Train by `way`: fit, compile, or a user's own loop. `exact` checks weights, not accuracy."""
    (x, y), test = problems.training_data(data, rows)
    tg.manual_seed(seed)
    network = problems.network(model, nn) if isinstance(model, str) else nn.MLP(model)
    optimizer = optim.Adam(network.parameters())
    loss = nn.binary_cross_entropy_with_logits if model[-1] == 1 else nn.cross_entropy

    def fit() -> None:
        tg.fit(
            network,
            x,
            y,
            loss=loss,
            optimizer=optimizer,
            epochs=epochs,
            batch_size=batch_size,
            progress=False,
            compile=way == "compile",
        )

    def loop() -> None:
        for _ in range(epochs):
            for inputs, targets in tg.data.batches(x, y, batch_size=batch_size):
                optimizer.zero_grad()
                loss(network(inputs), targets).backward()
                optimizer.step()

    def check() -> float:
        if exact:
            return sum(np.abs(p.numpy()).sum(dtype=float) for p in network.parameters())
        return tg.accuracy(network, *test)

    steps = problems.steps_timed(len(x), batch_size, epochs, per_step)
    return Trial(loop if way == "loop" else fit, check, steps)


def operations(family: str, shape: list[int]) -> Trial:
    values, constant = problems.operands(family, shape)
    x, c = Tensor(values, requires_grad=True), Tensor(constant)
    formula = formulas.FAMILIES[family]

    def run() -> None:
        x.grad = None
        formula(tg, x, c).sum().backward()

    return Trial(run, lambda: np.abs(x.grad).sum())


def row_loop(rows: int, indexed: bool) -> Trial:
    x = Tensor(np.ones((rows, 64)), requires_grad=True)

    def run() -> None:
        x.grad = None
        each_row = (x[i] for i in range(rows)) if indexed else x
        sum((row * row).sum() for row in each_row).backward()

    return Trial(run, lambda: x.grad.mean(), steps=rows)


def derivatives(kind: str) -> Trial:
    return problems.derivative_trial(tg, tg, kind)


def scalar_graph(built_in: bool) -> Trial:
    def make_neuron(values: list[float], activate: bool) -> tuple[Any, list[Tensor]]:
        if not built_in:
            weights = [Tensor(value, requires_grad=True) for value in values]
            return formulas.scalar_neuron(weights, activate), weights
        neuron = nn.Neuron(len(values) - 1, "relu" if activate else None)
        for parameter, value in zip(neuron.parameters(), values, strict=True):
            parameter.data = value
        return neuron, list(neuron.parameters())

    return problems.scalar_trial(make_neuron, cleared=None)


def custom_loss(compiled: bool = False, backend: str | None = None) -> Trial:
    values, batches = problems.regression()
    weights = [Tensor(value, requires_grad=True) for value in values]
    optimizer = optim.Adam(weights)

    def loss(x: Any, y: Any) -> Tensor:
        return formulas.robust_loss(tg, weights, x, y)

    def eager_step(x: Any, y: Any) -> None:
        optimizer.zero_grad()
        loss(x, y).backward()
        optimizer.step()

    step = tg.compile(loss, optimizer, backend=backend) if compiled else eager_step

    def run() -> None:
        for x, y in batches:
            step(x, y)

    return Trial(run, lambda: loss(*batches[0]).item(), steps=len(batches))


def estimator(**options: Any) -> Trial:
    from tinygrad_ann.estimators import MLPClassifier

    return problems.estimator_trial(MLPClassifier, **options)


def drawing(suffix: str) -> Trial:
    """Draw every operation of a small scalar network, 200 nodes or just over."""
    import tempfile
    from pathlib import Path

    import viz

    random = np.random.default_rng(0)
    layers = [
        [
            formulas.scalar_neuron(
                [Tensor(value, requires_grad=True) for value in random.normal(size=n_in + 1)], True
            )
            for _ in range(n_out)
        ]
        for n_in, n_out in [(3, 6), (6, 6), (6, 1)]
    ]
    loss = formulas.scalar_loss(layers, [[Tensor(value) for value in (0.5, -1.0, 2.0)]], [1.0])
    loss.backward()

    def draw(suffix: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph").with_suffix(suffix)
            viz.graph(loss, fold=False).save(path)
            return path.read_bytes()

    return Trial(lambda: draw(suffix), lambda: draw(".svg").count(b'class="node box '))


def first_compilation(cached: bool) -> dict[str, float]:
    """Time a compiled `fit` of a few batches in this new process, importing Numba included."""
    import tempfile

    trial = train([784, 128, 64, 10], "mnist", 64, rows=64 * 4 + 32, way="compile")
    with tempfile.TemporaryDirectory() as empty:
        if not cached:
            os.environ["TINYGRAD_ANN_CACHE"] = empty
        start = perf_counter()
        trial.run()
        return {"seconds": perf_counter() - start}


def predict_memory(rows: int) -> dict[str, float]:
    """The most memory that `predict` holds at once, apart from its result."""
    import tracemalloc

    model, x = nn.MLP([784, 128, 64, 10]), np.ones((rows, 784), np.float32)
    tg.predict(model, x[:1])
    tracemalloc.start()
    start = perf_counter()
    result = tg.predict(model, x)
    seconds = perf_counter() - start
    return {"seconds": seconds, "memory": tracemalloc.get_traced_memory()[1] - result.nbytes}
