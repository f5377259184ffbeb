"""Make a training step that runs as a compiled program whenever that gives the eager result."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from weakref import WeakKeyDictionary, proxy

from tinygrad_ann.compiler.graph import Graph, build
from tinygrad_ann.compiler.native.weights import Weights
from tinygrad_ann.compiler.python import PythonProgram
from tinygrad_ann.compiler.tape import Event, Pending, Run
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.primitive import constant
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array
from tinygrad_ann.extras import require
from tinygrad_ann.optim import LBFGS, Optimizer

if TYPE_CHECKING:
    from tinygrad_ann.compiler.native.program import NativeProgram

Program: TypeAlias = "PythonProgram | NativeProgram"
Backend: TypeAlias = Literal["numpy", "numba"]

# Each new path, shape or setting costs a compilation. Beyond this many, new ones run eagerly.
MOST_PROGRAMS = 12


# Programs suit any function that follows their tape, so the steps of one optimiser share them.
_shelves: WeakKeyDictionary[Optimizer, dict[str, Any]] = WeakKeyDictionary()


def _shelf(optimizer: Optimizer, backend: str) -> tuple[Event, Weights | None]:
    shelves = _shelves.setdefault(optimizer, {})
    if backend not in shelves or shelves[backend][0].count_programs() > MOST_PROGRAMS:
        shelves[backend] = Event(), Weights(optimizer) if backend == "numba" else None
    shelf: tuple[Event, Weights | None] = shelves[backend]
    return shelf


class Step:
    """What `compile` returns. Call it with a batch to update the weights and get the loss.

    `source` is the text of the latest program. `fallback` is None if the latest call was covered
    by a program, and otherwise says why it ran eagerly.
    """

    def __init__(
        self, loss_fn: Callable[..., Tensor], optimizer: Optimizer, backend: Backend | None = None
    ) -> None:
        if not callable(loss_fn) or not isinstance(optimizer, Optimizer):
            raise TypeError(
                "compile needs a function that returns the loss, then an optimiser: "
                "compile(lambda x, y: loss(model(x), y), optimizer)."
            )
        if backend not in (None, "numpy", "numba"):
            raise ValueError(f"backend must be 'numpy', 'numba' or None, not {backend!r}.")
        self.loss_fn, self.optimizer = loss_fn, optimizer
        self.backend = backend or ("numba" if find_spec("numba") else "numpy")
        self.fallback: str | None = None
        self.stop_on_non_finite = False  # if set, such a loss makes no update, and is kept here:
        self.failed_loss: Tensor | None = None
        self._latest: Program | None = None
        self._budget = MOST_PROGRAMS
        self._positions = {p: i for i, p in enumerate(optimizer.params)}
        if self.backend == "numba":
            require("numba", "fast")
        self._tapes, self._weights = _shelf(optimizer, self.backend)

    @property
    def source(self) -> str:
        """The program, as Python."""
        if self._latest is None:
            why = f"the loss runs eagerly, as {self.fallback}" if self.fallback else "call it once"
            raise RuntimeError(f"This step has no program yet: {why}.")
        source: str = self._latest.source
        return source

    def __repr__(self) -> str:
        if self.fallback:
            return f"<{self.backend} step: eager, as {self.fallback}>"
        return f"<{self.backend} step: {'compiled' if self._latest else 'not yet called'}>"

    def __call__(self, *batch: Any, **keywords: Any) -> float:
        """Compute `loss_fn(*batch)`, update the weights once, and return that loss."""
        if isinstance(self.optimizer, LBFGS):
            self.fallback = "L-BFGS decides how often to evaluate the loss"
            first = self.optimizer.step(lambda: self.loss_fn(*batch, **keywords))
            self.optimizer.zero_grad()
            return float(first.item())

        run, loss = self._follow(batch, keywords)
        try:
            value = None if run.reason else self._run_program(run, loss)
        except BaseException:
            run.deliver({})
            raise
        self.fallback = run.reason
        return self._eager_step(loss) if value is None else value

    def _repeater(self, example: Array) -> Callable[[Array], Array] | None:
        """A function that takes a step for each row of an array, with no Python in between.

        That skips `loss_fn`, so only `fit` uses it, on a function that is wholly the library's.
        The function stops before a step that fails, and returns the losses up to there. There is
        none if the program for `loss_fn(example)` needs Python.
        """
        rows = constant(example)
        run, loss = self._follow((rows,), {})
        program = None if run.reason else self._program_for(run, loss)[0]
        buffers = {run.tensors[x][0]: x for x in run.assigned if x in run.tensors}
        run.deliver({})
        run.rewind()
        if program is None or isinstance(program, PythonProgram):
            return None
        return program.repeater(run.inputs, run.tensors[rows][0], buffers)

    def _follow(self, batch: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Run, Any]:
        """Run the user's function along the tape."""
        self.optimizer.zero_grad()
        if self._weights is not None:
            self._weights.claim()
        run = Run(self._tapes, self._positions, may_branch=self._budget > 0)
        token = MODE.set((*MODE.get()[:2], run))
        try:
            loss = self.loss_fn(*batch, **keywords)
        except BaseException:
            run.go_eager("it raised an error")
            raise
        finally:
            MODE.reset(token)
            if run.cleanup is not None:
                run.cleanup.close()
        self._budget -= run.branched

        if (
            type(loss) is not Pending
            or not loss._requires_grad
            or math.prod(loss._event.shape) != 1
        ):
            run.go_eager("its result is not a single number computed from the weights")
        for tensor, known in run.tensors.items():
            if tensor._requires_grad is not known[3]:
                run.go_eager("it freezes or thaws a tensor after using it")
        if self._weights is not None and not self._weights.are_claimed():
            run.go_eager("it uses a weight's .data, through which the weight can change")
        return run, loss

    def _program_for(self, run: Run, loss: Pending) -> tuple[Program | None, list[int]]:
        """The program for the tape that `run` followed, and the slots of its results."""
        optimizer, slot = self.optimizer, loss._event.slot
        escaped = run.escaped()
        escaped.remove(slot)
        buffers = [run.tensors.get(x, (-1,))[0] for x in run.assigned] if run.assigned else ()
        key = (slot, *escaped, None, *buffers, self._weights and self._weights.formula())
        program = run.at.programs.get(key)
        if program is None:
            if not run.branched and self._budget <= 0:
                run.go_eager("it has needed too many different programs")
                return None, []
            self._budget -= not run.branched
            graph = build(run, slot, escaped, optimizer.max_grad_norm)
            program = run.at.programs[key] = self._compile(graph)
        self._latest = program
        return program, [slot, *escaped]

    def _run_program(self, run: Run, loss: Pending) -> float | None:
        """Finish the step by a program. Return None, having gone eager, if that cannot be done."""
        program, slots = self._program_for(run, loss)
        if program is None:
            return None
        # Even a tape that had to be computed to be recorded is run again, so that a step's
        # rounding does not depend on whether it is the first.
        run.rewind()
        results = program(run.inputs)
        if results is None:
            run.rewind()
            run.go_eager("the loss is not finite, or a check on values needed a closer look")
            return None

        for position, grad in zip(program.bystanders, results[len(slots) :]):
            leaf = run.owners[position]
            leaf._grad, leaf._grad_shared = grad if leaf._grad is None else leaf._grad + grad, True
        run.deliver(dict(zip(slots, results)))
        return float(results[0].flat[0] if results[0].ndim else results[0])

    def _compile(self, graph: Graph) -> Program:
        if self._weights is not None:
            from tinygrad_ann.compiler.native.program import native_program

            if program := native_program(graph, self._weights):
                return program
        return PythonProgram(graph, proxy(self.optimizer))

    def _eager_step(self, loss: Any) -> float:
        if not isinstance(loss, Tensor):
            raise TypeError(
                f"The loss function must return a Tensor, not a {type(loss).__name__}: compute it "
                "with Tensor operations, without .item() or .numpy()."
            )
        loss.backward()
        value = float(loss.item())
        if self.stop_on_non_finite and not math.isfinite(value):
            self.failed_loss = loss
        else:
            self.optimizer.step()
        self.optimizer.zero_grad()
        return value


def compile(
    loss_fn: Callable[..., Tensor], optimizer: Optimizer, backend: Backend | None = None
) -> Step:
    """Return `step`, where `step(*batch)` does one whole update and returns the loss as a float.

    It does what `zero_grad()`, `loss_fn(*batch).backward()` and `optimizer.step()` would, only
    faster. `loss_fn` still runs on every call, so it may use any Python. `backend` is "numpy", or
    "numba", which is the default if that is installed.
    """
    return Step(loss_fn, optimizer, backend)
