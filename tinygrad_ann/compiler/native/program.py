"""Link a step's kernels and memory into a program, and run it for one step or for many."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_ann.compiler.graph import Graph
from tinygrad_ann.compiler.native.fusion import Group, fuse
from tinygrad_ann.compiler.native.loops import loop_task, rows_task
from tinygrad_ann.compiler.native.lowering import Lowered
from tinygrad_ann.compiler.native.machine import Machine
from tinygrad_ann.compiler.native.products import product_task
from tinygrad_ann.compiler.native.symbols import Statement, Unsupported
from tinygrad_ann.compiler.native.tasks import Task
from tinygrad_ann.compiler.native.weights import Weights
from tinygrad_ann.compiler.python import eager_update
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value

# A graph beyond these would take minutes to compile, and runs as NumPy source instead.
MOST_NODES = 5000
MOST_LINES = 5000


def native_program(graph: Graph, weights: Weights) -> NativeProgram | None:
    """The graph as a program, unless it is better left to NumPy."""
    if len(graph.forward) + len(graph.backward) > MOST_NODES:
        return None
    try:
        lowered = Lowered(graph, weights)
    except Unsupported:  # a parameter that is empty, or of a dtype that kernels lack
        return None
    stages = _stages(fuse(lowered.script.phases))
    sources = dict.fromkeys(stage.source for stage in stages if isinstance(stage, Task))
    if sum(source.count("\n") for source in sources) > MOST_LINES:
        return None
    return NativeProgram(graph, weights, lowered, stages)


def _stages(groups: Sequence[Group]) -> list[Task | Statement]:
    counts = Counter(buffer for group in groups for buffer in group.accesses)
    in_memory = {buffer for buffer, count in counts.items() if count > 1 or buffer.permanent}
    stages: list[Task | Statement] = []
    for group in groups:
        first = group.statements[0]
        if first.kind == "pointwise":
            stages.append(loop_task(group, in_memory))
        elif first.kind == "host":
            stages.append(first)
        else:
            stages.append(product_task(first) if first.kind == "product" else rows_task(first))
    return stages


class NativeProgram:
    """Call it with the tape's inputs. It updates the weights, and returns [loss, *outputs].

    If the loss is not finite or a check fails, it changes nothing and returns None.
    """

    def __init__(
        self, graph: Graph, weights: Weights, lowered: Lowered, stages: list[Task | Statement]
    ) -> None:
        inputs, results = lowered.inputs, lowered.results
        parameters = [symbol for symbols in lowered.parameters.values() for symbol in symbols]
        ports = [*inputs.values(), *results, *parameters, lowered.constants]
        machine = self._machine = Machine(stages, ports)
        self.source, self.bystanders = machine.listing, graph.bystanders
        self._weights, self._optimizer = weights, weights.optimizer
        self._trained = list(graph.gradients)
        self._clips = graph.clip is not None and weights.fused
        self._n_results = 1 + len(graph.outputs)

        self._copied = {p: machine.array(x) for p, x in inputs.items() if not x.buffer.external}
        self._in_place = {p: x.buffer for p, x in inputs.items() if x.buffer.external}
        self._parameters = {i: [x.buffer for x in xs] for i, xs in lowered.parameters.items()}
        self._constants = machine.array(lowered.constants)
        self._results = [machine.array(result) for result in results]
        self._moves, self._state = -1, None
        only_buffers = len(graph.outputs) == len(graph.carried)
        # Many steps can run in one call if none of them needs Python.
        self._repeatable = weights.fused and machine.is_all_native and only_buffers

    def __call__(self, inputs: list[Value]) -> list[Value] | None:
        optimizer = self._optimizer
        _attached = self._load(inputs)
        if self._parameters:
            self._constants[...] = self._constants_at(1, optimizer.lr)
        if not self._machine.run():
            return None
        results = [result.copy() if result.ndim else result[()] for result in self._results]
        if self._weights.fused:
            self._note_steps(1)
        else:
            eager_update(optimizer, self._trained, *results[self._n_results :])
        return results[: self._n_results]

    def repeater(
        self, inputs: list[Value], position: int, buffers: dict[int, Tensor]
    ) -> Callable[[Array], Array] | None:
        """A function that takes a step for each row of an array, as the input at `position`.

        The `buffers` are read and updated at each call, and the other `inputs` stay as they are.
        """
        if not self._repeatable or position not in self._copied:
            return None
        # Holding on to a weight's array would make it move house at every call.
        inputs = [
            x if i in self._copied or i in self._in_place else None for i, x in enumerate(inputs)
        ]
        formula = self._weights.formula()

        def repeat(rows: Array) -> Array:
            losses = np.empty(len(rows), self._results[0].dtype)
            if self._weights.formula() != formula:
                return losses[:0]
            self._weights.claim()
            for i, buffer in buffers.items():
                inputs[i] = buffer._value
            _attached = self._load(inputs)
            constants = np.empty((len(rows), *self._constants.shape))
            numbers = self._constants_at(np.arange(1, len(rows) + 1), self._optimizer.lr)
            for column, values in enumerate(zip(*numbers)):
                constants[:, :, column] = np.array(values).T
            feeds = [(rows, self._copied[position]), (constants, self._constants)]
            done = self._machine.repeat(feeds, self._results[0], losses)
            self._note_steps(done)
            for i, buffer in buffers.items():
                buffer._assign(self._copied[i].copy()[()])
            return losses[:done]

        return repeat

    def _constants_at(self, ahead: Any, lr: float) -> list[tuple[Any, ...]]:
        """Each parameter's constants, `ahead` steps from now. If they agree, only one's."""
        optimizer = self._optimizer
        steps = optimizer.steps
        if steps.count(steps[0]) == len(steps):
            return [optimizer.constants(steps[0] + ahead, lr)]
        return [optimizer.constants(steps[i] + ahead, lr) for i in self._trained]

    def _load(self, inputs: list[Value]) -> list[Array]:
        """Hand the inputs over. The caller must hold on to the result while the program runs."""
        optimizer, machine, weights = self._optimizer, self._machine, self._weights
        if self._clips:
            inputs = [*inputs, optimizer.max_grad_norm]
        for position, array in self._copied.items():
            array[...] = inputs[position]
        attached = []
        for position, buffer in self._in_place.items():
            attached.append(np.ascontiguousarray(inputs[position]))
            machine.attach(buffer, attached[-1])
        state: Any = optimizer.state
        if self._moves != weights.moves or self._state is not state:
            self._moves, self._state = weights.moves, state
            for i, buffers in self._parameters.items():
                for buffer, array in zip(buffers, (weights.homes[i], *state[i])):
                    machine.attach(buffer, array)
        return attached

    def _note_steps(self, count: int) -> None:
        steps, params, homes = self._optimizer.steps, self._optimizer.params, self._weights.homes
        for i in self._trained:
            steps[i] += count
            params[i]._assign(homes[i])
