"""Make a training step that runs as a compiled program whenever that gives the eager result."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias
from weakref import WeakKeyDictionary, proxy

from tinygrad_ann.compiler.graph import Graph, TooLarge, graph_of
from tinygrad_ann.compiler.nans import Undecided
from tinygrad_ann.compiler.python import PythonProgram, source_of
from tinygrad_ann.compiler.tape import Event, Run
from tinygrad_ann.compiler.weights import Weights
from tinygrad_ann.engine.access import gradient_of, peek, set_gradient
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.primitive import constant
from tinygrad_ann.engine.random import RandomKey, generator
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array
from tinygrad_ann.extras import require
from tinygrad_ann.optim import Optimizer

if TYPE_CHECKING:
    from tinygrad_ann.compiler.native.program import NativeProgram
    from tinygrad_ann.compiler.native.repeating import Repeater

Program: TypeAlias = "PythonProgram | NativeProgram"
Backend: TypeAlias = Literal["numpy", "native"]

# Each new path, shape or setting costs a compilation. Beyond this many, new ones run eagerly.
MOST_PROGRAMS = 12
MOST_NATIVE_OPERATIONS = 100_000  # a larger graph would take minutes, and runs as NumPy source


class Judge(Protocol):
    """Decides what is compiled, for a caller who has not asked for it."""

    most_operations: float

    def objection(self, graph: Graph | None) -> str | None:
        """Why a step should run eagerly, if it should. The graph is None if it is too large."""


def require_native() -> None:
    """Raise an ImportError that says why, unless the native back end can run here."""
    try:
        llvm = require("llvmlite.binding", "fast")
        if llvm.llvm_version_info < (20,):
            raise ImportError("it is older than version 0.45")
        llvm.check_jit_execution()
    except ModuleNotFoundError:
        raise
    except (ImportError, OSError) as error:
        raise ImportError(
            f"The native back end needs llvmlite, which is installed but does not work: {error}. "
            'Run pip install --upgrade --force-reinstall llvmlite, or ask for "numpy" instead.'
        ) from error


# Programs suit any function that follows their tape, so the steps of one optimiser share them.
_shelves: WeakKeyDictionary[Optimizer, dict[str, Any]] = WeakKeyDictionary()


def _shelf(optimizer: Optimizer, backend: str) -> tuple[Event, Weights | None]:
    shelves = _shelves.setdefault(optimizer, {})
    if backend not in shelves or shelves[backend][0].count_programs() > MOST_PROGRAMS:
        shelves[backend] = Event(), Weights(optimizer) if backend == "native" else None
    shelf: tuple[Event, Weights | None] = shelves[backend]
    return shelf


class Step:
    """What `compile` returns. Call it with a batch to update the weights and get the loss.

    `source` is the text of the latest program. `fallback` is None if the latest call was covered
    by a program, and otherwise says why it ran eagerly. `left_to_numpy` has each operation that
    the latest native program has no kernel for, with the reason.
    """

    def __init__(
        self,
        loss_fn: Callable[..., Tensor],
        optimizer: Optimizer,
        backend: Backend | None = None,
        judge: Judge | None = None,
    ) -> None:
        if not callable(loss_fn) or not isinstance(optimizer, Optimizer):
            raise TypeError(
                "compile needs a function that returns the loss, then an optimiser: "
                "compile(lambda x, y: loss(model(x), y), optimizer)."
            )
        if backend not in (None, "numpy", "native"):
            raise ValueError(f"backend must be 'numpy', 'native' or None, not {backend!r}.")
        self.loss_fn, self.optimizer = loss_fn, optimizer
        self.backend = backend or ("native" if find_spec("llvmlite") else "numpy")
        self.fallback: str | None = None
        self.stop_on_non_finite = False  # if set, such a loss makes no update, and is kept here:
        self.failed_loss: Tensor | None = None
        self.program: Program | None = None
        self._budget = MOST_PROGRAMS
        self._positions = {p: i for i, p in enumerate(optimizer.params)}
        self._judge = judge
        if self.backend == "native" and judge is None:
            require_native()
        self._tapes, self._weights = _shelf(optimizer, self.backend)

    @property
    def source(self) -> str:
        """The latest program, as NumPy would run it."""
        if self.program is None:
            why = f"the loss runs eagerly, as {self.fallback}" if self.fallback else "call it once"
            raise RuntimeError(f"This step has no program yet: {why}.")
        return source_of(self.program.graph)

    @property
    def left_to_numpy(self) -> dict[str, str]:
        """The operations that the latest native program hands to NumPy, each with the reason."""
        return dict(self.program.left_to_numpy) if self.program else {}

    def __repr__(self) -> str:
        if self.fallback:
            return f"<{self.backend} step: eager, as {self.fallback}>"
        return f"<{self.backend} step: {'compiled' if self.program else 'not yet called'}>"

    def __call__(self, *batch: Any, **keywords: Any) -> float:
        """Compute `loss_fn(*batch)`, update the weights once, and return that loss."""
        loss = self.advance(batch, keywords)
        self.optimizer.zero_grad()
        return loss

    def advance(self, batch: tuple[Any, ...], keywords: dict[str, Any]) -> float:
        """A call, which leaves in `.grad` whatever passed through there."""
        if self.optimizer.reevaluates:
            self.fallback = "L-BFGS decides how often to evaluate the loss"
            first = self.optimizer.descend(lambda: self.loss_fn(*batch, **keywords))
            return float(first.item())

        run, loss = self._follow(batch, keywords)
        try:
            value = None if run.reason else self._run_program(run, loss)
        except BaseException:
            run.deliver({})
            raise
        self.fallback = run.reason
        return self._eager_step(loss) if value is None else value

    def repeater(self, example: Array) -> Repeater | None:
        """What takes a step for each row of an array, unless the one for `example` needs Python.

        That skips `loss_fn`, which therefore has to be pure. Looking at it changes nothing.
        """
        rows, random = constant(example), generator().bit_generator
        before = random.state
        run, loss = self._follow((rows,), {})
        buffers = {run.tensors[x][0]: x for x in run.assigned if x in run.tensors}
        program = None if run.reason else self._program_for(run, loss)[0]
        run.deliver({})
        random.state, self.fallback = before, run.reason
        if program is None or isinstance(program, PythonProgram):
            return None
        from tinygrad_ann.compiler.native.repeating import Repeater

        keys = [position for position, x in run.owners.items() if type(x) is RandomKey]
        repeater = Repeater(program, run.inputs, run.tensors[rows][0], keys, buffers)
        return repeater if repeater.is_possible() and repeater.rows in program.copied else None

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
        self._budget -= run.branched

        event = run.event_of(loss)
        if event is None or not event.requires_grad or math.prod(event.shape) != 1:
            run.go_eager("its result is not a single number computed from the weights")
        for tensor, known in run.tensors.items():
            if tensor.requires_grad is not known[3]:
                run.go_eager("it freezes or thaws a tensor after using it")
        if self._weights is not None and run.reason is None and not self._weights.reclaim():
            run.go_eager("it uses a weight's .data, through which the weight can change")
        return run, loss

    def _program_for(self, run: Run, loss: Tensor) -> tuple[Program | None, list[int]]:
        """The program for the tape that `run` followed, and the slots of its results."""
        optimizer, slot = self.optimizer, peek(loss)[0].slot
        escaped = run.escaped()
        escaped.remove(slot)
        buffers = [run.tensors.get(x, (-1,))[0] for x in run.assigned] if run.assigned else ()
        clips, formula = (
            optimizer.max_grad_norm is not None,
            self._weights and self._weights.formula(),
        )
        key = (slot, *escaped, None, *buffers, clips, formula)
        program, judge = run.at.programs.get(key), self._judge
        if judge and any(run.path[each][0].requires_grad for each in escaped):
            run.go_eager("it keeps a tensor that is part of the graph: keep its .detach() instead")
            return None, []
        if program is None and not run.branched and self._budget <= 0:
            run.go_eager("it has needed too many different programs")
            return None, []
        try:
            most = judge.most_operations if judge else math.inf
            graph = program.graph if program else graph_of(run, slot, escaped, clips, most)
        except TooLarge:
            graph = None
        if judge and (objection := judge.objection(graph)):
            run.go_eager(objection)
            return None, []
        if program is None:
            assert graph is not None
            self._budget -= not run.branched
            run.computed = []
            program = run.at.programs[key] = self._compile(graph)
        self.program = program
        return program, [slot, *escaped]

    def _run_program(self, run: Run, loss: Tensor) -> float | None:
        """Finish the step by a program. Return None, having gone eager, if that cannot be done."""
        program, slots = self._program_for(run, loss)
        if program is None:
            return None
        if self._weights is not None and isinstance(program, PythonProgram):
            self._weights.give_up()  # its results may be views of them
        run.is_sealed = True
        try:
            results = program(run.inputs)
        except Undecided:
            results = None
        if results is None:
            run.go_eager("the loss is not finite, or a check on values needed a closer look")
            return None

        for position, grad in zip(program.graph.bystanders, results[len(slots) :]):
            leaf = run.owners[position]
            set_gradient(leaf, grad if gradient_of(leaf) is None else gradient_of(leaf) + grad)
        run.deliver(dict(zip(slots, results)))
        return float(results[0].flat[0] if results[0].ndim else results[0])

    def _compile(self, graph: Graph) -> Program:
        operations = len(graph.forward) + len(graph.backward)
        if self._weights is not None and operations <= MOST_NATIVE_OPERATIONS:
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
        value = float(self.optimizer.descend(lambda: loss, self.stop_on_non_finite).item())
        if self.stop_on_non_finite and not math.isfinite(value):
            self.failed_loss = loss
        return value


def compile(
    loss_fn: Callable[..., Tensor], optimizer: Optimizer, backend: Backend | None = None
) -> Step:
    """Return `step`, where `step(*batch)` does one whole update and returns the loss as a float.

    It does what `zero_grad()`, `loss_fn(*batch).backward()` and `optimizer.step()` would, only
    faster. `loss_fn` still runs on every call, so it may use any Python. `backend` is "numpy", or
    "native", which is the default if the `fast` extra is installed.
    """
    return Step(loss_fn, optimizer, backend)
