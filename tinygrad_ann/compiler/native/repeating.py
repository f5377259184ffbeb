"""Take many steps in one call of machine code, with no Python in between."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.compiler.native.program import UpdatingProgram
from tinygrad_ann.compiler.shortcut import Shortcut
from tinygrad_ann.engine.access import take_over
from tinygrad_ann.engine.random import draw_keys, generator
from tinygrad_ann.engine.values import Array
from tinygrad_ann.optim import Schedule

# How much runs between two returns to Python, for Ctrl-C and the progress bar.
MOST_CYCLES, MOST_STEPS = 5 * 10**7, 1024


class Repeater:
    """Takes a step's shortcut again and again. Its one argument is the batch's row numbers."""

    def __init__(self, shortcut: Shortcut, program: UpdatingProgram) -> None:
        self.shortcut, self.program, self.keys = shortcut, program, shortcut.keys
        self._formula = program.weights.formula()
        self.most_steps = int(min(MOST_CYCLES / program.plan.image.cycles + 1, MOST_STEPS))

    @classmethod
    def of(cls, shortcut: Shortcut) -> Repeater | None:
        """There is one if a step needs nothing from Python, and gives it nothing but its loss."""
        program = shortcut.program
        if not isinstance(program, UpdatingProgram) or program.left_to_numpy:
            return None
        is_closed = sum(map(bool, program.plan.outputs)) == 1 + len(program.graph.writes)
        return (
            cls(shortcut, program)
            if is_closed and set(shortcut.arguments) <= set(program.copied)
            else None
        )

    def is_current(self, example: Array) -> bool:
        """Whether the optimiser's formula and the tensors' types are still those of the program."""
        is_same = self.program.weights.formula() == self._formula
        return is_same and self.shortcut.inputs([example]) is not None

    def __call__(self, batches: Array, schedule: Schedule | None = None) -> Array:
        """Take a step for each row of `batches`, stepping `schedule` after each.

        It stops before a step that fails, and returns the losses up to there.
        """
        program, optimizer, random = self.program, self.program.optimizer, generator().bit_generator
        before = random.state, schedule and schedule.state_dict()
        rates = [group["lr"] for group in optimizer.param_groups]
        losses = np.empty(len(batches), program.graph.outputs[0].sample.dtype)
        constants = self._constants(len(batches), schedule)
        keys = draw_keys(len(batches) * len(self.keys)).reshape(len(batches), len(self.keys), 2)
        done = 0 if constants is None else self._run(batches, constants, keys, losses)
        if done < len(batches):  # take back what was made ready for the others
            random.state = before[0]
            draw_keys(done * len(self.keys))
            if schedule is not None and before[1]:
                schedule.load_state_dict(before[1])
                for group, rate in zip(optimizer.param_groups, rates):
                    group["lr"] = rate
                for _ in range(done):
                    schedule.step()
        return losses[:done]

    def _constants(self, steps: int, schedule: Schedule | None) -> Array | None:
        """The optimiser's constants for each step, unless its formula changes on the way."""
        program, constants = self.program, np.empty((steps, *self.program.constants.shape))
        if schedule is None:
            numbers = program.constants_at(np.arange(1, steps + 1))
            for column, values in enumerate(zip(*numbers)):
                constants[:, :, column] = np.stack(np.broadcast_arrays(*values), -1)
            return constants if program.weights.formula() == self._formula else None
        for step in range(steps):
            if program.weights.formula() != self._formula:
                return None
            constants[step] = program.constants_at(step + 1)
            schedule.step()
        return constants

    def _run(self, batches: Array, constants: Array, keys: Array, losses: Array) -> int:
        program, ports, shortcut = self.program, self.program.copied, self.shortcut
        program.weights.claim()
        inputs = shortcut.inputs([batches[0]])
        if inputs is None:
            return 0
        program.load([0 if x is None else x for x in inputs])
        feeds = [
            (constants, program.constants),
            *((batches, ports[at]) for at in shortcut.arguments),
        ]
        feeds += [(keys[:, i].copy(), ports[at]) for i, at in enumerate(self.keys) if at in ports]
        done = program.machine.repeat(feeds, program.outputs[0], losses)
        program.machine.let_go(program.borrowed)
        program.note_steps(done)
        for position in program.graph.writes:
            take_over(shortcut.owners[position], ports[position].copy()[()])
        return done
