"""Turn a step's graph into statements, by running its operations' own code on Symbols."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tinygrad_ann.compiler.graph import Graph, Node
from tinygrad_ann.compiler.native import loops, products
from tinygrad_ann.compiler.native.symbols import Script, Statement, Symbol, Unsupported
from tinygrad_ann.compiler.native.weights import Weights
from tinygrad_ann.compiler.python import plain_call
from tinygrad_ann.engine.values import PYTHON_NUMBERS
from tinygrad_ann.ops.indexing import ARRAY
from tinygrad_ann.optim.optimizer import flush

# An input of more bytes than this is read where it lies. A smaller one is quicker to copy.
LARGE_INPUT = 2**15


class Lowered:
    """The statements of a whole step, and the Symbols through which it meets the outside."""

    @np.errstate(all="ignore")
    def __init__(self, graph: Graph, weights: Weights) -> None:
        script = self.script = Script(loops.accepts, products.matmul)
        self._values: dict[Node, Any] = {}
        self._trained = {w: i for i, (w, _) in graph.gradients.items()} if weights.fused else {}
        self._carried = {before for before, _ in graph.carried}
        self.inputs: dict[int, Symbol] = {}  # by position
        self.parameters: dict[int, list[Symbol]] = {}  # by index: the weight, then its state

        clip = graph.clip if weights.fused else None
        forward, backward = graph.needed([clip] if clip else [])
        for node in forward:
            self._lower(node)
        loss = self._symbol(graph.loss)
        script.expect(script.call(np.isfinite, loss), True)
        for node in backward:
            self._lower(node)

        gradients = [] if weights.fused else [gradient for _, gradient in graph.gradients.values()]
        self.results = [self._kept(node) for node in (graph.loss, *graph.outputs, *gradients)]
        script.begin_phase()  # nothing lasting is changed until every check has passed
        for before, after in graph.carried:
            self._symbol(before)[...] = self.results[1 + graph.outputs.index(after)]
        n_constants = len(weights.optimizer.constants(1, 1.0)) if weights.fused else 0
        self.constants = script.new(np.ones((len(self._trained), n_constants)), permanent=True)
        if weights.fused:
            self._update(graph, weights, self._symbol(clip) if clip else None)

    def _update(self, graph: Graph, weights: Weights, clip: Symbol | None) -> None:
        script, optimizer = self.script, weights.optimizer
        grads = {i: self._symbol(gradient) for i, (_, gradient) in graph.gradients.items()}
        for i, g in grads.items():  # it may be another weight, which is about to change
            grads[i] = g.copy() if g.buffer.external else g
        for row, (i, (node, _)) in enumerate(graph.gradients.items()):
            script.begin_phase()
            w, g = self._symbol(node), grads[i]
            if g.size > LARGE_INPUT and g.steps != w.steps:
                g = g.copy()  # otherwise the whole update would crawl along its strides
            if clip is not None:
                g = g * clip.astype(g.dtype)
            state = [
                script.new(s.copy(), permanent=True, external=True) for s in optimizer.state[i]
            ]
            constants = [self.constants[row, j] for j in range(self.constants.shape[1])]
            for constant in constants:
                constant.weak = True
            new_w, *new_state = optimizer.update(w, g, *state, *constants)
            for old, new in zip(state, new_state):
                old[...] = new
            written = {statement.out.buffer for statement in script.statements}
            w[...] = flush(new_w, [array for array in state if array.buffer in written])
            self.parameters[i] = [w, *state]

    def _value(self, node: Node) -> Any:
        """A Symbol for `node`, or a number if it is a constant one."""
        if node not in self._values:
            value = node.sample
            if node.position is not None:
                large = np.size(value) * 4 > LARGE_INPUT and node not in self._carried
                value = self.script.new(
                    np.array(value, order="C", copy=node in self._trained or not large or None),
                    weak=type(value) in PYTHON_NUMBERS,
                    permanent=True,
                    external=large or node in self._trained,
                )
                if node not in self._trained:
                    self.inputs[node.position] = value
            elif np.ndim(value):
                kept = tuple(slice(None if stride else 1) for stride in value.strides)
                value = self.script.constant(value[kept])
                value = value.broadcast_to(node.sample.shape) if value.size else value
            self._values[node] = value
        return self._values[node]

    def _symbol(self, node: Node) -> Symbol:
        value = self._value(node)
        return value if isinstance(value, Symbol) else self.script.constant(value)

    def _kept(self, node: Node) -> Symbol:
        """A copy of `node` that lasts to the end of the step."""
        value = self._symbol(node)
        kept = self.script.new(np.array(value.array, order="C"), permanent=True)
        try:
            return self.script.assign(kept, value)
        except Unsupported:
            self.script.statements.append(Statement("host", np.asarray, kept, (value,)))
            return kept

    def _lower(self, node: Node) -> None:
        statements, args = self.script.statements, [self._value(arg) for arg in node.args]
        length = len(statements)
        try:
            self._values[node] = self._traced(node, args)
        except (TypeError, AttributeError, ValueError, IndexError, OverflowError):
            # The forward function did something that Symbols cannot. Leave it to NumPy.
            del statements[length:]
            out = self._values[node] = self.script.new(np.array(node.sample, order="C"))
            call = partial(_on_copies, plain_call(node)) if node.opaque else plain_call(node)
            statements.append(Statement("host", call, out, tuple(args)))

    def _traced(self, node: Node, args: list[Any]) -> Symbol:
        assert node.op is not None
        if node.opaque:
            raise Unsupported(node.op.name)
        op = replace(node.op, forward=_BY_HAND.get(node.op.name, node.op.forward))
        result = op.evaluate(args, node.options)
        if not isinstance(result, Symbol):  # the result depends only on shapes
            result = self.script.constant(result)
        if result.shape != node.sample.shape:
            raise Unsupported("a shape that differs")
        return result.astype(node.sample.dtype, copy=False)


def _on_copies(call: Callable[..., Any], *values: Any) -> Any:
    """A user's function may keep what it is given, and the workspace is used again."""
    return call(*(x.copy() if isinstance(x, np.ndarray) else x for x in values))


# Indexing by an array is the one thing that needs statements of its own.


def _row_numbers(key: tuple[Any, ...], arrays: Sequence[Symbol]) -> Symbol:
    if key != (ARRAY,) or arrays[0].dtype.kind not in "iu" or not arrays[0].size:
        raise Unsupported("an index other than one array of row numbers")
    return arrays[0].astype(np.int64, copy=False).contiguous().reshape(-1)


def _rows(function: str, out: Symbol, source: Symbol, numbers: Symbol) -> None:
    if out.dtype.name not in loops.TYPES:
        raise Unsupported(out.dtype.name)
    width = math.prod(out.shape[1:] if function == "add_rows" else source.shape[1:])
    flat_out, flat_source = out.reshape(-1, width), source.contiguous().reshape(-1, width)
    extra = (flat_out,) if function == "add_rows" else ()
    out.script.statements.append(
        Statement("rows", function, flat_out, (flat_source, numbers, *extra))
    )


def _getitem(inputs: list[Symbol], key: tuple[Any, ...]) -> Symbol:
    x, *arrays = inputs
    if not arrays:
        return x[key]
    numbers = _row_numbers(key, arrays)
    out = x.script.new(
        np.ascontiguousarray(x.array[arrays[0].array]).reshape(arrays[0].shape + x.shape[1:])
    )
    _rows("take_rows", out, x, numbers)
    return out


def _scatter(inputs: list[Any], keys: Sequence[tuple[Any, ...]], shape: Any, **_: Any) -> Symbol:
    script = next(x.script for x in inputs if isinstance(x, Symbol))
    total = script.filled(np.zeros, shape, inputs[0].dtype)
    arrays = inputs[len(keys) :]
    for key, values in zip(keys, inputs):
        if ARRAY in key:
            numbers, arrays = _row_numbers(key, arrays), arrays[1:]
            _rows("add_rows", total, values, numbers)
            np.add.at(total.array, numbers.array, values.array.reshape(-1, *shape[1:]))
        else:
            total[key] += values
    return total


_BY_HAND: dict[str, Callable[..., Symbol]] = {
    "getitem": _getitem,
    "scatter": _scatter,
    # These three are a single call, which their forward functions make in ways tuned for NumPy.
    "reshape": lambda x, shape: x.reshape(shape),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "astype": lambda x, dtype: x.astype(dtype, copy=False),
}
