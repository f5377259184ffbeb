"""Compile any function of arrays and numbers, or of nests of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any

from tinygrad_ann.calculus import vjp
from tinygrad_ann.compiler.backends import Backend
from tinygrad_ann.compiler.compiled import Compiled, Judge
from tinygrad_ann.compiler.shortcut import Arguments, replaced
from tinygrad_ann.compiler.tape import Run
from tinygrad_ann.engine.access import snapshot
from tinygrad_ann.engine.mode import is_traced
from tinygrad_ann.engine.primitive import primitive, primitive_of
from tinygrad_ann.engine.tensor import Record, Tensor, constant, value_of
from tinygrad_ann.engine.values import Operand, Value


class CompiledFunction(Compiled):
    """What `compile` returns without an optimiser. Its function gets arrays as Tensors.

    As with `grad`, results are plain arrays unless an argument is a Tensor or they depend on a
    tensor that requires a gradient.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        backend: Backend | None = None,
        pure: bool = False,
        judge: Judge | None = None,
    ) -> None:
        super().__init__(function, backend, pure, judge)
        self.turn = RLock()  # a program has one workspace

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """What the function gives for these arguments."""
        if is_traced():  # it becomes part of what is being batched or compiled
            return self.function(*args, **keywords)
        arguments = Arguments(args, keywords, as_tensors=True, pure=self.pure)
        with self.turn:
            result = self._evaluate(arguments, patient=self._judge is None)
            owned = Tensor.numpy if self.fallback else value_of

        def handed_over(x: Any) -> Any:
            return owned(x)[()] if isinstance(x, Tensor) and not x.requires_grad else x

        return result if arguments.has_tensors else replaced(result, handed_over)

    def _needs_its_graph(self, run: Run, slots: list[int]) -> bool:
        return any(run.path[slot][0].requires_grad for slot in slots)

    def _deliver(self, run: Run, values: dict[int, Value]) -> None:
        """A result that depends on weights becomes one node, so that no gradient is lost."""
        records = {}
        if self._needs_its_graph(run, list(values)):
            replay = _Replay(run)
            seen, live = list(map(snapshot, replay.weights)), range(len(replay.weights))
            records = {
                slot: Record(
                    _NODE, replay.weights, seen, {"replay": replay, "slot": slot}, value, live
                )
                for slot, value in values.items()
                if run.path[slot][0].requires_grad
            }
        run.deliver(values, records)


class _Replay:
    """A call as a function of the tensors in it that require a gradient, for the eager engine."""

    def __init__(self, run: Run) -> None:
        self._path = [(event, scope) for event, scope, _ in run.path]
        self._inputs = [constant(x) if at in run.owners else x for at, x in enumerate(run.inputs)]
        self._positions = [at for at, x in run.owners.items() if x.requires_grad]
        self.weights = tuple(run.owners[at] for at in self._positions)
        self._latest: tuple[Any, ...] = (None, None, None)

    def __repr__(self) -> str:
        return "…"

    def _result(self, slot: int, *weights: Operand) -> Operand:
        inputs, results = self._inputs.copy(), list[Any]()
        for position, weight in zip(self._positions, weights):
            inputs[position] = weight
        for event, scope in self._path[: slot + 1]:
            results.append(event.computed(results, inputs, scope))
        return results[slot]

    def value(self, weights: Sequence[Value], slot: int) -> Value:
        return value_of(self._result(slot, *(Tensor(x, requires_grad=True) for x in weights)))

    def gradients(self, g: Operand, weights: Sequence[Operand], slot: int) -> Any:
        """All of them at once, as the engine asks for one after another."""
        if self._latest[0] is not g or self._latest[1] != slot:
            _, pull_back = vjp(lambda *weights: self._result(slot, *weights), *weights)
            self._latest = g, slot, pull_back(g)
        return self._latest[2]


_NODE = primitive_of(
    primitive(
        "compiled",
        lambda weights, replay, slot: replay.value(weights, slot),
        lambda g, y, weights, position, replay, slot: replay.gradients(g, weights, slot)[position],
        variadic=True,
    )
)
