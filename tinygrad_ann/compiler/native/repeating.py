"""Take many steps in one call of machine code, with no Python in between."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tinygrad_ann.compiler.native.program import NativeProgram
from tinygrad_ann.engine.access import take_over
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.random import draw_keys, generator
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value
from tinygrad_ann.optim import Schedule

# How much runs between two returns to Python, for Ctrl-C and the progress bar.
MOST_CYCLES, MOST_STEPS = 5 * 10**7, 1024


@dataclass
class Repeater:
    """Runs a program again and again. From one step to the next, only these inputs change:"""

    program: NativeProgram
    inputs: list[Value]
    rows: int  # the position of the batch's row numbers,
    keys: list[int]  # those of the random keys, in the order in which they are drawn,
    buffers: dict[int, Tensor]  # and the buffers that the step reads and updates

    def __post_init__(self) -> None:
        self._formula = self.program.weights.formula()
        self.most_steps = int(min(MOST_CYCLES / self.program.plan.image.cycles + 1, MOST_STEPS))

    def is_possible(self) -> bool:
        """Whether a step needs nothing else from Python."""
        plan, graph = self.program.plan, self.program.graph
        is_native = bool(plan.parameters) and not plan.left_to_numpy
        return is_native and len(graph.outputs) == len(graph.carried)

    def __call__(self, batches: Array, schedule: Schedule | None) -> Array:
        """Take a step for each row of `batches`, stepping `schedule` after each.

        It stops before a step that fails, and returns the losses up to there.
        """
        program, optimizer, random = self.program, self.program.optimizer, generator().bit_generator
        before = random.state, optimizer.lr, schedule and schedule.state_dict()
        losses = np.empty(len(batches), program.results[0].dtype)
        constants = self._constants(len(batches), schedule)
        keys = draw_keys(len(batches) * len(self.keys)).reshape(len(batches), len(self.keys), 2)
        done = 0 if constants is None else self._run(batches, constants, keys, losses)
        if done < len(batches):  # take back what was made ready for the others
            random.state = before[0]
            draw_keys(done * len(self.keys))
            if schedule is not None and before[2]:
                schedule.load_state_dict(before[2])
                optimizer.lr = before[1]
                for _ in range(done):
                    schedule.step()
        return losses[:done]

    def _constants(self, steps: int, schedule: Schedule | None) -> Array | None:
        """The optimiser's constants for each step, unless its formula changes on the way."""
        program, constants = self.program, np.empty((steps, *self.program.constants.shape))
        if schedule is None:
            numbers = program.constants_at(np.arange(1, steps + 1))
            for column, values in enumerate(zip(*numbers)):
                constants[:, :, column] = np.array(values).T
            return constants if program.weights.formula() == self._formula else None
        for step in range(steps):
            if program.weights.formula() != self._formula:
                return None
            constants[step] = program.constants_at(step + 1)
            schedule.step()
        return constants

    def _run(self, batches: Array, constants: Array, keys: Array, losses: Array) -> int:
        program, ports = self.program, self.program.copied
        program.weights.claim()
        for position, buffer in self.buffers.items():
            self.inputs[position] = value_of(buffer)
        program.load(self.inputs)
        feeds = [(batches, ports[self.rows]), (constants, program.constants)]
        feeds += [(keys[:, i].copy(), ports[at]) for i, at in enumerate(self.keys) if at in ports]
        done = program.machine.repeat(feeds, program.results[0], losses)
        program.note_steps(done)
        for position, buffer in self.buffers.items():
            take_over(buffer, ports[position].copy()[()])
        return done
