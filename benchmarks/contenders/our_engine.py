"""tinygrad_ann's engine on its own: operations, scalar graphs, derivatives and a drawing."""

import subprocess
import sys
from typing import Any

import numpy as np

import tinygrad_ann as tg
from benchmarks import formulas, problems
from benchmarks.spec import Trial
from tinygrad_ann import Tensor, nn


def importing(module: str) -> Trial:
    command = [sys.executable, "-c", f"import {module}"]
    return Trial(lambda: subprocess.run(command, check=True), lambda: None)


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
