"""Run a plan on real arrays, one call at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_ann.compiler.graph import Graph
from tinygrad_ann.compiler.native import target
from tinygrad_ann.compiler.native.machine import Machine
from tinygrad_ann.compiler.native.plan import Plan
from tinygrad_ann.compiler.native.script import Unsupported
from tinygrad_ann.compiler.weights import Weights
from tinygrad_ann.engine.access import set_gradient
from tinygrad_ann.engine.infinities import Undecided
from tinygrad_ann.engine.values import Array, Value


def native_program(
    graph: Graph, workspace: list[Array], weights: Weights | None
) -> NativeProgram | None:
    """The graph as a program, unless its outputs or weights have a dtype that kernels lack."""
    formula, host = weights.formula() if weights and graph.trained else (), target.host()
    if (formula, host) not in graph.plans:
        try:
            optimizer = weights.optimizer if weights and formula else None
            graph.plans[formula, host] = Plan(graph, optimizer, host)
        except Unsupported:
            return None
    if weights and formula:
        return UpdatingProgram(graph, graph.plans[formula, host], workspace, weights)
    return NativeProgram(graph, graph.plans[formula, host], workspace)


class NativeProgram:
    """Call it with the tape's inputs to get the graph's outputs, or None if a check fails."""

    backend, updates = "native", False

    def __init__(self, graph: Graph, plan: Plan, workspace: list[Array]) -> None:
        self.graph, self.plan, self.left_to_numpy = graph, plan, plan.left_to_numpy
        machine = self.machine = Machine(plan.image, *workspace)
        workspace[:] = [machine.workspace]
        inputs = plan.inputs.items()
        self.copied = {at: machine.array(x) for at, x in inputs if not x.storage.external}
        self._in_place = {at: x.storage for at, x in inputs if x.storage.external}
        # A large output is computed straight into a new array, and a small one is copied.
        self._fresh = [x.storage for x in plan.outputs if x and x.storage.external]
        self.borrowed = [*self._in_place.values(), *self._fresh]
        self.outputs: list[Any] = [
            None if not x or x.storage.external else machine.array(x) for x in plan.outputs
        ]

    def load(self, inputs: list[Value]) -> None:
        """Hand the inputs to the machine."""
        for position, array in self.copied.items():
            array[...] = inputs[position]
        for position, storage in self._in_place.items():
            self.machine.attach(storage, np.ascontiguousarray(inputs[position]))
        for storage in self._fresh:
            self.machine.attach(storage, np.empty(storage.size, storage.dtype))

    def __call__(self, inputs: list[Value]) -> list[Value] | None:
        self.load(inputs)
        try:
            return self._outputs() if self.machine.run() else None
        except Undecided:
            return None
        finally:
            self.machine.let_go(self.borrowed)

    def _outputs(self) -> list[Value]:
        return [
            (view and self.machine.array(view))
            if array is None
            else array.copy()
            if array.ndim
            else array[()]
            for array, view in zip(self.outputs, self.plan.outputs)
        ]

    def show_gradients(self) -> None:
        """They are in `.grad` already."""


class UpdatingProgram(NativeProgram):
    """A training step. It updates the weights in place, and gives None for their gradients."""

    updates = True

    def __init__(self, graph: Graph, plan: Plan, workspace: list[Array], weights: Weights) -> None:
        super().__init__(graph, plan, workspace)
        self.weights, self.optimizer = weights, weights.optimizer
        self.constants = self.machine.array(plan.constants)
        self._moves, self._state = -1, None

    def __call__(self, inputs: list[Value]) -> list[Value] | None:
        self.constants[...] = self.constants_at(1)
        values = super().__call__(inputs)
        if values is not None:
            self.note_steps(1)
        return values

    def constants_at(self, ahead: Any) -> list[tuple[Any, ...]]:
        """Each parameter's constants, `ahead` steps from now. If they agree, only one's."""
        optimizer = self.optimizer
        steps = optimizer.steps
        if steps.count(steps[0]) == len(steps) and len(optimizer.group_values) == 1:
            return [optimizer.constants(steps[0] + ahead, optimizer.lr)]
        groups = {i: optimizer.group_of(i) for i in self.plan.parameters}
        return [group.constants(steps[i] + ahead, group.lr) for i, group in groups.items()]

    def load(self, inputs: list[Value]) -> None:
        """Hand the inputs to the machine, and tell it if any weight has moved."""
        optimizer, weights = self.optimizer, self.weights
        super().load(inputs if self.graph.clip is None else [*inputs, optimizer.max_grad_norm])
        state: Any = optimizer.state
        if self._moves != weights.moves or self._state is not state:
            self._moves, self._state = weights.moves, state
            for i, storages in self.plan.parameters.items():
                for storage, array in zip(storages, (weights.homes[i], *state[i])):
                    self.machine.attach(storage, array)

    def note_steps(self, count: int) -> None:
        """Tell the optimiser that the parameters have been updated."""
        steps = self.optimizer.steps
        for i in self.plan.parameters:
            steps[i] += count

    def show_gradients(self) -> None:
        """Put the latest step's gradients in `.grad`."""
        for i, view in self.plan.gradients.items():
            set_gradient(self.optimizer.params[i], self.machine.array(view).copy()[()])
