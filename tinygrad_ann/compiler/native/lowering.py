"""Turn a graph's nodes into statements, by running their own forward functions on Symbols."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.compiler.graph import Node
from tinygrad_ann.compiler.native import rows
from tinygrad_ann.compiler.native.kernels.values import FLOAT32, FLOAT64
from tinygrad_ann.compiler.native.script import Script, Statement, Unsupported
from tinygrad_ann.compiler.native.symbols import Symbol
from tinygrad_ann.compiler.native.views import View, new_view
from tinygrad_ann.compiler.python import plain_call
from tinygrad_ann.engine.primitive import primitive_of
from tinygrad_ann.engine.values import PYTHON_NUMBERS
from tinygrad_ann.ops.indexing import _getitem, _scatter
from tinygrad_ann.ops.reductions import _sum
from tinygrad_ann.ops.shapes import _astype, spread

ADD, MATMUL, SUM = map(primitive_of, (ops.add, ops.matmul, _sum))
_BY_HAND: dict[Any, Callable[..., Any]] = {
    primitive_of(_getitem): rows.getitem,
    primitive_of(_scatter): rows.scatter,
    # These are a single call, which their forward functions make in ways tuned for NumPy.
    primitive_of(spread): lambda _, xs, shape: np.broadcast_to(xs[0], shape),
    primitive_of(_astype): lambda _, xs, dtype: xs[0].astype(dtype, copy=False),
}
WORTH_POOLING = 4  # terms


class Lowering:
    """Gives each node a Symbol. `inputs` has the views of the graph's input nodes."""

    def __init__(self, script: Script, inputs: dict[Node, View]) -> None:
        self.script = script
        self.left_to_numpy: dict[str, str] = {}  # each such operation, and why
        self._values: dict[Node, Any] = {
            node: Symbol(script, view, weak=type(node.sample) in PYTHON_NUMBERS)
            for node, view in inputs.items()
        }
        self._joined: dict[tuple[View, ...], Any] = {}

    def symbol(self, node: Node) -> Symbol:
        """The value of a node that has been lowered, or of a constant."""
        return Symbol.of(self.script, self._value(node))

    def _value(self, node: Node) -> Any:
        if node not in self._values:
            is_array = np.ndim(node.sample) > 0
            self._values[node] = Symbol.of(self.script, node.sample) if is_array else node.sample
        return self._values[node]

    def lower(self, nodes: Sequence[Node], uses: Counter[Any]) -> None:
        """Add the statements of `nodes`. `uses` counts how often each is used, here or later."""
        sums, absorbed = _long_sums(nodes, uses)
        for node in nodes:
            if node in sums:
                self._values[node] = self._pooled(*sums[node])
            elif node not in absorbed:
                self._values[node] = self._lowered(node)

    def _lowered(self, node: Node) -> Symbol:
        assert node.op is not None
        statements, args = self.script.statements, [self._value(arg) for arg in node.args]
        length = len(statements)
        try:
            if node.opaque:
                raise Unsupported("it is not one of the library's")
            if node.op in _BY_HAND:
                result = _BY_HAND[node.op](self.script, args, **node.options)
            else:
                result = node.op.evaluate(args, node.options)
            symbol = Symbol.of(self.script, result).astype(node.sample.dtype, copy=False)
            assert symbol.shape == node.sample.shape, f"{node.op} was lowered to another shape"
            return symbol
        except Unsupported as why:
            del statements[length:]
            self.script.factors.clear()
            self.left_to_numpy.setdefault(node.op.name, str(why))
        out = new_view(node.sample.shape, node.sample.dtype)
        weak = [isinstance(x, Symbol) and x.weak for x in args]
        call = partial(_through_numpy, plain_call(node), weak, node.opaque)
        places = tuple(x.place if isinstance(x, Symbol) else x for x in args)
        statements.append(Statement("numpy", call, out, places))
        return Symbol(self.script, out)

    def _pooled(self, pooled: list[Node], others: list[Node]) -> Any:
        """a₁ @ b₁ + a₂ @ b₂ + … is one product, of all the a and all the b joined up."""
        last = self._join([self.symbol(term.args[-1]) for term in pooled])
        if pooled[0].op is SUM:
            total = last.sum(0)
        else:
            total = self._join([self.symbol(term.args[0]).T for term in pooled]).T @ last
        return reduce(operator.add, map(self._value, others), total)

    def _join(self, parts: list[Any]) -> Any:
        places = tuple(part.place for part in parts)
        if places not in self._joined:
            self._joined[places] = np.concatenate(parts)
        return self._joined[places]


def _through_numpy(call: Callable[..., Any], weak: list[bool], may_keep: bool, *values: Any) -> Any:
    """A user's function may keep what it is given, and the workspace is used again."""
    own = (x.copy() if may_keep and isinstance(x, np.ndarray) else x for x in values)
    return call(*(x.item() if is_number else x for x, is_number in zip(own, weak)))


def _long_sums(
    nodes: Sequence[Node], uses: Counter[Any]
) -> tuple[dict[Node, tuple[list[Node], list[Node]]], set[Node]]:
    """Find the gradients of weights and biases that are used at every step of a sequence.

    For each, return the terms to pool and the others. Also return the nodes that this absorbs.
    """
    terms: dict[Node, list[Node]] = {}
    partial_sums: dict[Node, list[Node]] = {}
    for node in nodes:
        if node.op is ADD and all(_are_alike(arg, node) for arg in node.args):
            terms[node], partial_sums[node] = [], []
            for arg in node.args:
                is_inner = arg in terms and uses[arg] == 1
                terms[node] += terms.pop(arg) if is_inner else [arg]
                partial_sums[node] += [arg, *partial_sums.pop(arg)] if is_inner else []
    sums, absorbed, here = {}, set[Node](), set(nodes)
    for node, own in terms.items():
        pooled = {term: None for term in own if uses[term] == 1 and term in here and _pools(term)}
        if len(pooled) >= WORTH_POOLING:
            sums[node] = list(pooled), [term for term in own if term not in pooled]
            absorbed.update(pooled, partial_sums[node])
    return sums, absorbed


def _are_alike(a: Node, b: Node) -> bool:
    return a.op is not None and (a.sample.shape, a.sample.dtype) == (b.sample.shape, b.sample.dtype)


def _pools(term: Node) -> bool:
    """Whether it is a product of matrices, or the sum of a matrix's rows."""
    sums_rows = term.op is SUM and term.options["axis"] in (0, (0,)) and term.sample.ndim == 1
    return (
        (term.op is MATMUL or sums_rows)
        and term.sample.dtype in (FLOAT32, FLOAT64)
        and all(
            x.sample.ndim == 2 and x.sample.size and x.sample.dtype == term.sample.dtype
            for x in term.args
        )
    )
