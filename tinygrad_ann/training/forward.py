"""Run a model's forward pass, through the compiler once it has run often enough to repay that."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any
from weakref import finalize, proxy, ref

import numpy as np

from tinygrad_ann.compiler import worth
from tinygrad_ann.compiler.backends import require_native
from tinygrad_ann.compiler.compiled import MOST_REMEMBERED
from tinygrad_ann.compiler.function import CompiledFunction
from tinygrad_ann.compiler.graph import Graph
from tinygrad_ann.compiler.shortcut import Arguments, Shortcut
from tinygrad_ann.engine.purity import witness
from tinygrad_ann.engine.tensor import Tensor, value_of
from tinygrad_ann.engine.values import Array, Shape
from tinygrad_ann.nn import Module

FIRST_LOOK = 100  # calls, before which the work is not even counted
_predictors: dict[int, Predictor] = {}  # by the id of a living model, which need not be hashable


class Forward:
    """One model's, for batches without a graph. It does not keep the model alive."""

    most_operations = worth.most_operations(1)

    def __init__(self, model: Module) -> None:
        self._model: Callable[[], Any] = ref(model)
        self._function: CompiledFunction | None = None
        self._compile_from: dict[Shape, float] = {}

    def __call__(self, x: Tensor, calls: int) -> Any:
        """`model(x)`. There will have been this many `calls` with such a batch before long."""
        if calls < self._compile_from.get(x.shape, FIRST_LOOK):
            return self._model()(x)
        if self._function is None:
            model = self._model
            self._function = CompiledFunction(lambda x: model()(x), "native", judge=proxy(self))
        with self._function.turn:
            self._asked, self._function.fallback = (x.shape, calls), None
            output = self._compiled(self._function, x)
            if self._function.fallback and self._compile_from.get(x.shape, 0) <= calls:
                self._compile_from[x.shape] = 2 * calls  # so that trying again stays cheap
        return output

    def _compiled(self, function: CompiledFunction, x: Tensor) -> Any:
        return function(x)

    def objection(self, graph: Graph | None) -> str | None:
        """Why the call that is being made should run eagerly, if it should."""
        shape, calls = self._asked
        if shape not in self._compile_from:
            steps = graph and find_spec("llvmlite") and worth.steps_to_repay(graph, 1)
            self._compile_from[shape] = steps or math.inf
        if graph is None or calls < self._compile_from[shape]:
            return "compiling would not pay"
        try:
            if not (self._function and self._function.program):
                require_native()
        except ImportError as error:
            self._compile_from[shape] = math.inf
            return str(error)
        return None


class Predictor(Forward):
    """Counts over all of a model's predictions, and skips the Python of a pure model."""

    def __init__(self, model: Module) -> None:
        super().__init__(model)
        self._calls: Counter[Shape] = Counter()
        self._is_unchanged: Callable[[Any], bool] | None = None
        self._shortcuts: dict[Any, Shortcut] = {}  # the witness is all the check that they need

    @classmethod
    def of(cls, model: Module) -> Predictor:
        """The model's. Ask for it before switching the model's mode, which counts as a change."""
        self = _predictors.get(id(model))
        if self is None:
            self = _predictors[id(model)] = cls(model)
            finalize(model, _predictors.pop, id(model), None)
        if self._function and not (self._is_unchanged and self._is_unchanged(model)):
            with self._function.turn:
                self._function.shortcuts, self._shortcuts = {}, {}
                self._is_unchanged = witness(model)
                self._function.pure = self._is_unchanged is not None
        return self

    def expecting(self, shape: Shape, batch_size: int) -> Callable[[Tensor], Any]:
        """The forward pass for an array of `shape`, which will come in batches."""
        if len(self._calls) > MOST_REMEMBERED:
            self._calls.clear()
        whole, rest = divmod(shape[0], batch_size)
        self._calls.update({(batch_size, *shape[1:]): whole, (rest, *shape[1:]): 1})
        return lambda x: self(x, self._calls[x.shape])

    def _compiled(self, function: CompiledFunction, x: Tensor) -> Any:
        shortcut = self._shortcuts.get((x.shape, x.dtype))
        if shortcut and (values := shortcut([value_of(x)])):
            return shortcut.result(values)
        output = function(x)
        if function.pure:
            shortcut = function.shortcuts.get(Arguments((x,), {}, True, True).signature)
            if shortcut and getattr(output, "shape", ())[:1] == x.shape[:1]:
                self._shortcuts[x.shape, x.dtype] = shortcut
        return output

    def at_once(self, x: Any) -> Array | None:
        """The prediction for one clean batch, if there is a program that needs nothing else."""
        shortcut = self._shortcuts.get((x.shape, x.dtype)) if type(x) is np.ndarray else None
        if shortcut is None or self._function is None or not np.isfinite(x).all():
            return None
        with self._function.turn:
            values = shortcut([x])
        return None if values is None else shortcut.result(values).numpy()
