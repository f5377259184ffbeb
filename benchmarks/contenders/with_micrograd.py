"""micrograd."""

from typing import Any

from micrograd.engine import Value
from micrograd.nn import Neuron

from benchmarks import formulas, problems
from benchmarks.spec import Trial


def scalar_graph(built_in: bool) -> Trial:
    def make_neuron(values: list[float], activate: bool) -> tuple[Any, list[Value]]:
        weights = [Value(value) for value in values]
        if not built_in:
            return formulas.scalar_neuron(weights, activate), weights
        neuron = Neuron(len(values) - 1, nonlin=activate)
        *neuron.w, neuron.b = weights
        return neuron, weights

    return problems.scalar_trial(make_neuron, cleared=0)
