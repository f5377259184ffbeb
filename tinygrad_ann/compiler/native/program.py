"""Run a plan on one optimiser's weights, a step at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_ann.compiler.graph import Graph
from tinygrad_ann.compiler.native import target
from tinygrad_ann.compiler.native.machine import Machine
from tinygrad_ann.compiler.native.plan import Plan
from tinygrad_ann.compiler.native.script import Unsupported
from tinygrad_ann.compiler.python import eager_update
from tinygrad_ann.compiler.weights import Weights
from tinygrad_ann.engine.access import set_gradient
from tinygrad_ann.engine.values import Value


def native_program(graph: Graph, weights: Weights) -> NativeProgram | None:
    """The graph as a program, unless kernels cannot update its weights, or have no such dtype."""
    formula, host = weights.formula(), target.host()
    if (formula, host) not in graph.plans:
        try:
            graph.plans[formula, host] = Plan(graph, weights.optimizer if formula else None, host)
        except Unsupported:
            return None
    return NativeProgram(graph, graph.plans[formula, host], weights)


class NativeProgram:
    """Call it with the tape's inputs. It updates the weights, and returns [loss, *outputs].

    If the loss is not finite or a check fails, it changes nothing and returns None.
    """

    backend = "native"

    def __init__(self, graph: Graph, plan: Plan, weights: Weights) -> None:
        self.graph, self.plan, self.weights = graph, plan, weights
        self.left_to_numpy = plan.left_to_numpy
        self.optimizer = weights.optimizer
        machine = self.machine = Machine(plan.image, weights.workspace)
        weights.workspace = machine.workspace
        inputs = plan.inputs.items()
        self.copied = {p: machine.array(x) for p, x in inputs if not x.storage.external}
        self._in_place = {p: x.storage for p, x in inputs if x.storage.external}
        self.constants = machine.array(plan.constants)
        self.results = list(map(machine.array, plan.results))
        self._clips = graph.clip is not None and bool(plan.parameters)
        self._moves, self._state = -1, None

    def __call__(self, inputs: list[Value]) -> list[Value] | None:
        self.load(inputs)
        if self.plan.parameters:
            self.constants[...] = self.constants_at(1)
        if not self.machine.run():
            return None
        if self.plan.parameters:
            self.note_steps(1)
        else:
            eager_update(self.optimizer, list(self.plan.gradients), *self._gradients())
        return [result.copy() if result.ndim else result[()] for result in self.results]

    def constants_at(self, ahead: Any) -> list[tuple[Any, ...]]:
        """Each parameter's constants, `ahead` steps from now. If they agree, only one's."""
        optimizer = self.optimizer
        steps = optimizer.steps
        if steps.count(steps[0]) == len(steps):
            return [optimizer.constants(steps[0] + ahead, optimizer.lr)]
        return [optimizer.constants(steps[i] + ahead, optimizer.lr) for i in self.plan.parameters]

    def load(self, inputs: list[Value]) -> None:
        """Hand the inputs to the machine, and tell it if any weight has moved."""
        optimizer, machine, weights = self.optimizer, self.machine, self.weights
        if self._clips:
            inputs = [*inputs, optimizer.max_grad_norm]
        for position, array in self.copied.items():
            array[...] = inputs[position]
        for position, storage in self._in_place.items():
            machine.attach(storage, np.ascontiguousarray(inputs[position]))
        state: Any = optimizer.state
        if self._moves != weights.moves or self._state is not state:
            self._moves, self._state = weights.moves, state
            for i, storages in self.plan.parameters.items():
                for storage, array in zip(storages, (weights.homes[i], *state[i])):
                    machine.attach(storage, array)

    def note_steps(self, count: int) -> None:
        """Tell the optimiser that the parameters have been updated."""
        steps = self.optimizer.steps
        for i in self.plan.parameters:
            steps[i] += count

    def _gradients(self) -> list[Value]:
        return [self.machine.array(view).copy()[()] for view in self.plan.gradients.values()]

    def show_gradients(self) -> None:
        """Put the latest step's gradients in `.grad`."""
        for i, gradient in zip(self.plan.gradients, self._gradients()):
            set_gradient(self.optimizer.params[i], gradient)
