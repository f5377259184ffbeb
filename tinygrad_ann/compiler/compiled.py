"""Run a function as a program whenever that gives the eager result, and otherwise say why not."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from tinygrad_ann.compiler import backends
from tinygrad_ann.compiler.backends import Backend, Program
from tinygrad_ann.compiler.capture import CannotCapture, Capture, TooLarge, capture
from tinygrad_ann.compiler.graph import Graph
from tinygrad_ann.compiler.python import source_of
from tinygrad_ann.compiler.shortcut import Arguments, Shortcut, replaced
from tinygrad_ann.compiler.tape import Event, Run
from tinygrad_ann.compiler.weights import Weights
from tinygrad_ann.engine.infinities import Undecided
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value

# Each new path, shape or setting costs a compilation. Beyond this many, new ones run eagerly.
MOST_PROGRAMS = 12
# How often arguments of new shapes must come before they get a program: the first, the second, …
SIGHTINGS = (1, 2, 8, 32, 128)
TRY_AGAIN_EVERY = 16  # calls, once this many in a row have had to go eager
MOST_REMEMBERED = 1024
NEEDS_A_LOOK = (
    "a gradient came out as NaN (as at sqrt(0), or in a part that is left unused), or a value "
    "needed a closer look"
)


class Judge(Protocol):
    """Decides what is compiled, for a caller who has not asked for it."""

    most_operations: float

    def objection(self, graph: Graph | None) -> str | None:
        """Why a call should run eagerly, if it should. The graph is None if it is too large."""


@dataclass
class Shelf:
    """The tapes so far, with their programs, which suit any function that follows them."""

    start: Event = field(default_factory=Event)
    workspace: list[Array] = field(default_factory=list)
    weights: Weights | None = None  # which the programs update, if they do


class Compiled:
    """What `compile` returns.

    `source` is the text of the latest program. `fallback` is None if the latest call was covered
    by a program, and otherwise says why it ran eagerly.
    """

    def __init__(
        self, function: Callable[..., Any], backend: Backend | None, pure: bool, judge: Judge | None
    ) -> None:
        self.function, self.backend, self.pure = function, backends.chosen(backend), pure
        self.fallback: str | None = None
        self.program: Program | None = None
        self.shortcuts: dict[Hashable, Shortcut] = {}
        self._judge, self._shelf, self._budget = judge, Shelf(), MOST_PROGRAMS
        self._parameters: dict[Tensor, int] = {}
        self._sightings: Counter[Hashable] = Counter()
        self._welcome: set[Hashable] = set()
        self._failures = 0
        if self.backend == "native" and judge is None:
            backends.require_native()

    @property
    def source(self) -> str:
        """The latest program, as NumPy would run it."""
        if self.program is None:
            why = f"it runs eagerly, as {self.fallback}" if self.fallback else "call it once"
            raise RuntimeError(f"There is no program yet: {why}.")
        return source_of(self.program.graph)

    @property
    def left_to_numpy(self) -> dict[str, str]:
        """The operations that the latest native program has no kernel for, each with the reason."""
        return dict(self.program.left_to_numpy) if self.program else {}

    def __repr__(self) -> str:
        state = "compiled" if self.program else "not yet called"
        state = f"eager, as {self.fallback}" if self.fallback else state
        return f"<{self.backend} {type(self).__name__}: {state}>"

    # What the two cases do differently

    def _variant(self) -> Hashable:
        """What else, besides the tape, decides which program is right."""
        return None

    def _check(self, run: Run, result: Any) -> None:
        """Go eager if a program could not finish this call."""

    def _graph(self, captured: Capture, slots: Sequence[int]) -> Graph:
        """The graph whose first outputs are the values in `slots`."""
        return captured.leading_to(captured.slots[slot] for slot in slots)

    def _accept(self, owners: dict[int, Tensor], values: list[Value]) -> None:
        """Do what is left to do with a program's outputs."""

    def _deliver(self, run: Run, values: dict[int, Value]) -> None:
        run.deliver(values)

    # One call

    def _reason_to_wait(self, args: Sequence[Any]) -> str | None:
        """Why even following the tape would be a waste of time, if it would."""
        if self._failures >= TRY_AGAIN_EVERY and self._failures % TRY_AGAIN_EVERY:
            self._failures += 1
            return self.fallback
        shapes = tuple([getattr(x, "shape", None) for x in args])
        if shapes not in self._welcome:
            if len(self._sightings) > MOST_REMEMBERED:
                self._sightings.clear()
            self._sightings[shapes] += 1
            if self._sightings[shapes] < SIGHTINGS[min(len(self._welcome), len(SIGHTINGS) - 1)]:
                return "its arguments have new shapes, which get a program if they keep coming"
            self._welcome.add(shapes)
        return None

    def _evaluate(self, arguments: Arguments, patient: bool) -> Any:
        """The function's result: from a program, or with its graph if `fallback` is then set."""
        shortcut = self.shortcuts.get(arguments.signature) if self.pure else None
        if shortcut is not None and shortcut.variant != self._variant():
            shortcut = None
        if shortcut is not None and not shortcut.is_due_for_a_check():
            self.program = shortcut.program
            if self._shelf.weights:
                self._shelf.weights.claim()
            if (values := shortcut(arguments.arrays)) is not None:
                self.fallback = None
                self._accept(shortcut.owners, values)
                return shortcut.result(values)
        if patient and (reason := self._reason_to_wait(arguments.args)):
            self.fallback = reason
            return arguments.passed_to(self.function)
        try:
            run, result = self._follow(arguments)
            self._finish(run, result, arguments, shortcut)
            self.fallback = run.reason
        except Undecided:  # inside vmap, which can settle that only by going row by row
            self.fallback, result = NEEDS_A_LOOK, arguments.passed_to(self.function)
        self._failures = self._failures + 1 if self.fallback else 0
        return result

    def _follow(self, arguments: Arguments) -> tuple[Run, Any]:
        """Run the function along the tape. Every Tensor in its result is then a promise."""
        if self._shelf.weights:
            self._shelf.weights.claim()
        run = Run(self._shelf.start, self._parameters, may_branch=self._budget > 0)
        token = MODE.set((*MODE.get()[:2], run))
        try:
            result = arguments.passed_to(self.function)
            if not run.event_of(result):
                result = replaced(result, run.promised)
        except BaseException:
            run.go_eager("it raised an error")
            raise
        finally:
            MODE.reset(token)
        self._budget -= run.branched
        for tensor, known in run.tensors.items():
            if tensor.requires_grad is not known[3]:
                run.go_eager("it freezes or thaws a tensor after using it")
        self._check(run, result)
        return run, result

    def _finish(
        self, run: Run, result: Any, arguments: Arguments, earlier: Shortcut | None
    ) -> None:
        """Keep the run's promises by a program, or else have it go eager."""
        try:
            slots = self._slots(run, result)
            program = None if run.reason else self._program_for(run, slots)
            if program is None:
                return
            if self.pure:
                self._note_shortcut(run, result, slots, arguments, earlier)
            run.is_sealed = True
            values = program(run.inputs)
            if values is None:
                run.go_eager(NEEDS_A_LOOK)
            else:
                self._accept(run.owners, values)
                self._deliver(run, dict(zip(slots, values)))
        except BaseException:
            run.deliver({})
            raise

    def _slots(self, run: Run, result: Any) -> list[int]:
        """Those whose values the program has to give."""
        return run.escaped()

    def _program_for(self, run: Run, slots: list[int]) -> Program | None:
        """The program for the tape that `run` followed, or None once that has gone eager."""
        writes = {
            run.tensors[x][0]: slots.index(at) for x, at in run.assigned.items() if x in run.tensors
        }
        key = (type(self), self._variant(), *slots, *writes.items())
        program, judge = run.at.programs.get(key), self._judge
        if program is None and not run.branched and self._budget <= 0:
            run.go_eager("it has needed too many different programs")
            return None
        try:
            finish = partial(self._graph_with, slots, writes)
            most = judge.most_operations if judge else math.inf
            graph = program.graph if program else capture(run, finish, key, most)
            objection = judge and judge.objection(graph)
        except TooLarge:
            objection = judge and judge.objection(None)
        except CannotCapture as why:
            objection = str(why)
        if objection:
            run.go_eager(objection)
            return None
        if program is None:
            self._budget -= not run.branched
            run.forget_samples()
            program = backends.program_for(
                graph, self.backend, self._shelf.workspace, self._shelf.weights
            )
            run.at.programs[key] = program
        self.program = program
        return self.program

    def _graph_with(self, slots: list[int], writes: dict[int, int], captured: Capture) -> Graph:
        graph = self._graph(captured, slots)
        graph.inputs |= {position: captured.inputs[position].node for position in writes}
        graph.writes = writes
        return graph

    def _note_shortcut(
        self,
        run: Run,
        result: Any,
        slots: list[int],
        arguments: Arguments,
        earlier: Shortcut | None,
    ) -> None:
        assert self.program is not None
        if run.looked or arguments.signature is None or self._needs_its_graph(run, slots):
            return
        shortcut = Shortcut(run, self.program, self._variant(), slots, arguments, result)
        if earlier is not None:
            shortcut.follow_on(earlier, arguments.arrays)
        if len(self.shortcuts) >= MOST_REMEMBERED:
            self.shortcuts.clear()
        self.shortcuts[arguments.signature] = shortcut

    def _needs_its_graph(self, run: Run, slots: list[int]) -> bool:
        return False
