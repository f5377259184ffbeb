"""Turn a function into its derivative: `grad(f)(x)` is f′(x).

Each of these calls `f` once, with Tensors in place of its arguments, and then sweeps the graph.
Plain values in give plain values out. Results are Tensors, which can be differentiated in turn,
if an argument is a Tensor or `f` uses some other tensor that requires a gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.calculus.sweeps import pull_back, push_forward, span, variable
from tinygrad_ann.calculus.trees import Tree, leaves, rebuild
from tinygrad_ann.engine.graph import VARIABLES, ancestors
from tinygrad_ann.engine.mode import MODE, is_recording, using
from tinygrad_ann.engine.primitive import Operation, primitive, shape_of, value_of
from tinygrad_ann.engine.release import reuse_freed_memory
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Operand, as_array, as_value

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]


class RecordedCall:
    """One recorded call of `f`, with respect to the arguments at `argnums`."""

    def __init__(
        self, f: Function, argnums: Argnums, args: Sequence[Any], keywords: dict[str, Any]
    ) -> None:
        _require_function(f)
        recording = is_recording()
        positions = _positions(argnums, len(args))
        chosen = tuple(args[i] for i in positions)
        self.arguments = chosen if isinstance(argnums, Sequence) else chosen[0]
        with using(recording=True, tracer=None):  # a sweep needs real nodes, even when compiling
            self.inputs = [variable(x) for x in leaves(chosen)]
            replaced = dict(zip(positions, rebuild(chosen, iter(self.inputs))))
            token = VARIABLES.set((*VARIABLES.get(), *self.inputs))
            try:
                self.result = f(*(replaced.get(i, x) for i, x in enumerate(args)), **keywords)
            finally:
                VARIABLES.reset(token)
        self.outputs = [_output(y) for y in leaves(self.result)]
        self.within, others = span(self.inputs, self.outputs)
        if others:
            rest = [x for i, x in enumerate(args) if i not in positions]
            self._require_use_of_arguments(leaves(chosen), leaves((rest, keywords)))
        reuse_freed_memory()

        self.in_a_graph = recording and bool(others)
        given = leaves((*args, *keywords.values())) if recording and not others else ()
        self.gives_tensors = self.in_a_graph or any(isinstance(x, Tensor) for x in given)

    def _require_use_of_arguments(self, chosen: list[Operand], rest: list[Operand]) -> None:
        """Refuse an `f` that reaches a weight by itself, and not through the argument for it."""
        weights = {x for x in chosen if isinstance(x, Tensor) and x.op is None}
        weights -= {x for x in rest if isinstance(x, Tensor)}
        if not weights:
            return
        roots = [y for y in self.outputs if isinstance(y, Tensor)]
        is_used = len(self.within) > len(self.inputs)
        since = self.inputs[-1].born + 1 if is_used else 0  # else the result may be an old one
        users = {x for x in ancestors(roots, since) if x.born >= since}.difference(self.inputs)
        used = [x.record.inputs[i] for x in users for i in x.record.live]
        if not weights.isdisjoint((*used, *roots)):
            raise ValueError(
                "The function uses a tensor directly that it was also given to differentiate, and "
                "only uses of its argument would count. For a model's weights, write "
                "tg.gradients(loss, model.parameters()), or run the model by nn.functional_call. "
                "To hold the direct use constant, write .detach() there."
            )

    def pull_back(self, gradients: Iterable[tuple[Operand, Operand]]) -> list[Operand]:
        """The gradient of each input, given those of some outputs."""
        found = pull_back(gradients, self.inputs, self.within, self.in_a_graph)
        return list(map(_or_zeros, found, self.inputs))

    def push_forward(self, tangents: Iterable[tuple[Tensor, Operand]]) -> list[Operand]:
        """The tangent of each output, given those of some inputs."""
        found = push_forward(tangents, self.outputs, self.within, self.in_a_graph)
        return list(map(_or_zeros, found, self.outputs))

    def hand_over(self, like: Tree, results: Sequence[Operand], seeds: Sequence[Any] = ()) -> Tree:
        """The results nested as `like` is, as Tensors or as plain values of their own."""
        seeds = [seed for seed in seeds if isinstance(seed, Tensor)] if is_recording() else []
        if not (self.gives_tensors or seeds):
            return rebuild(like, (as_value(value_of(x)) for x in results))
        tensors = (x if isinstance(x, Tensor) else Tensor(x) for x in results)
        if self.in_a_graph or any(seed.requires_grad for seed in seeds):
            return rebuild(like, tensors)
        return rebuild(like, (x.detach() for x in tensors))

    def value(self) -> Tree:
        """What `f` returned."""
        return self.hand_over(self.result, self.outputs)


def _require_function(f: object) -> None:
    if not callable(f):
        raise TypeError(
            f"Expected a function to differentiate, not a {type(f).__name__}. For a result that "
            "is already computed, use tg.gradients(y, xs)."
        )


def _positions(argnums: Argnums, count: int) -> list[int]:
    wanted = argnums if isinstance(argnums, Sequence) else [argnums]
    if not all(-count <= i < count for i in wanted):
        raise TypeError(
            f"argnums={argnums} asks for an argument that is not among the {count} passed by "
            "position. An argument to differentiate cannot be passed by keyword."
        )
    positions = [i % count for i in wanted]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums={argnums} names one argument twice.")
    return positions


def _output(y: Any) -> Operand:
    if y is None:
        raise TypeError("The function returned None: is a `return` missing?")
    return y if isinstance(y, Tensor) else as_array(y)


def _or_zeros(derivative: Operand, x: Operand) -> Operand:
    if derivative is None:
        return np.zeros(x.shape, x.dtype if x.dtype.kind == "f" else np.float64)
    return derivative


def _seeds(tree: Tree, like: Tree, targets: Sequence[Operand], what: str) -> list[Operand]:
    """The caller's tangents or gradients, checked against the tensors that they belong to."""
    seeds = []
    for seed, x in zip(leaves(tree, like), targets):
        if shape_of(seed) != x.shape:
            raise ValueError(f"A {what} has shape {shape_of(seed)}, where {x.shape} is needed.")
        seeds.append(ops.astype(seed, x.dtype if x.dtype.kind == "f" else np.float64))
    return seeds


def _gradient(call: RecordedCall) -> Tree:
    y = call.outputs[0] if len(call.outputs) == 1 else None
    if y is None or math.prod(y.shape) != 1:
        found = f"{len(call.outputs)} arrays" if y is None else f"shape {y.shape}"
        raise ValueError(
            f"A gradient needs a function that returns one number, not {found}. Reduce the "
            "result, as with .sum(), or use tg.jacobian."
        )
    return call.hand_over(call.arguments, call.pull_back([(y, _ones(y))]))


def _ones(y: Operand) -> Operand:
    return np.ones(y.shape, y.dtype) if y.shape else y.dtype.type(1)


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the gradient of `f`, which must return one number.

    `argnums` is the position of the argument to differentiate, or a tuple of positions for a tuple
    of gradients. An argument may be a list, tuple or dict of arrays, and its gradient is nested
    in the same way.
    """
    _require_function(f)
    return lambda *args, **keywords: _gradient(RecordedCall(f, argnums, args, keywords))


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """Like `grad`, but the new function returns the pair (value, gradient), from one call of f."""
    _require_function(f)

    def both(*args: Any, **keywords: Any) -> tuple[Tree, Tree]:
        call = RecordedCall(f, argnums, args, keywords)
        return call.value(), _gradient(call)

    return both


def vjp(f: Function, *primals: Tree) -> tuple[Tree, Callable[[Tree], tuple[Tree, ...]]]:
    """Reverse mode: `f(*primals)`, and a function from v to the tuple of vᵀJ for each primal."""
    call = RecordedCall(f, range(len(primals)), primals, {})

    def pullback(cotangent: Tree) -> Tree:
        seeds = _seeds(cotangent, call.result, call.outputs, "cotangent")
        return call.hand_over(call.arguments, call.pull_back(zip(call.outputs, seeds)), seeds)

    return call.value(), pullback


def jvp(f: Function, primals: Sequence[Tree], tangents: Sequence[Tree]) -> tuple[Tree, Tree]:
    """Forward mode: `f(*primals)`, and J·t, its rate of change as they move along `tangents`."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes one primal and one tangent per argument: jvp(f, (x,), (v,)).")
    call = RecordedCall(f, range(len(primals)), primals, {})
    seeds = _seeds(tuple(tangents), call.arguments, call.inputs, "tangent")
    moved = call.push_forward(zip(call.inputs, seeds))
    return call.value(), call.hand_over(call.result, moved, seeds)


def _unit_arrays(x: Operand) -> Iterator[Array]:
    """For each element of `x`, an array that is 1 there and 0 elsewhere."""
    for i in range(math.prod(x.shape)):
        unit = np.zeros(x.shape, x.dtype)
        unit.flat[i] = 1
        yield unit[()]


def _block(slices: Sequence[Operand], axis: int, y: Operand, x: Operand) -> Operand:
    """∂y/∂x from its rows (`axis` 0) or its columns (`axis` -1)."""
    shape = y.shape + x.shape
    block = ops.reshape(ops.stack(slices, axis), shape) if slices else np.zeros(shape, x.dtype)
    return block if block.dtype == x.dtype else ops.astype(block, x.dtype)


def _jacobian_blocks(call: RecordedCall) -> list[list[Operand]]:
    """For each output, its derivative with respect to each input."""
    xs, ys = call.inputs, call.outputs
    # A row takes one sweep backward. A column takes one forward, which is some times dearer.
    if sum(y.size for y in ys) <= 8 * sum(x.size for x in xs):
        rows = [[call.pull_back([(y, unit)]) for unit in _unit_arrays(y)] for y in ys]
        return [
            [_block([row[j] for row in rows[i]], 0, y, x) for j, x in enumerate(xs)]
            for i, y in enumerate(ys)
        ]
    columns = [[call.push_forward([(x, unit)]) for unit in _unit_arrays(x)] for x in xs]
    return [
        [_block([column[i] for column in columns[j]], -1, y, x) for j, x in enumerate(xs)]
        for i, y in enumerate(ys)
    ]


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives every partial derivative of `f`, in shape `y.shape + x.shape`.

    If the result or the argument is nested, so is the Jacobian: the result's nesting outside.
    """
    _require_function(f)

    def derivatives(*args: Any, **keywords: Any) -> Tree:
        call = RecordedCall(f, argnums, args, keywords)
        blocks = _jacobian_blocks(call)
        return rebuild(call.result, (call.hand_over(call.arguments, row) for row in blocks))

    return derivatives


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the second derivatives of `f`, in shape `x.shape + x.shape`."""
    return jacobian(grad(f, argnums), argnums)


# A gradient that happens to be constant must still be in the graph, so that its own gradient is 0.
_constant_in: Operation = primitive(
    "constant", lambda value, x: value, None, lambda g, y, value, x: np.zeros(x.shape, x.dtype)
)


def _in_graph(gradient: Operand, x: Tensor) -> Operand:
    if not isinstance(gradient, Tensor):
        gradient = Tensor(gradient)
    return gradient if gradient.requires_grad else _constant_in(gradient, x)


def gradients(y: Tensor, xs: Tree) -> Tree:
    """The gradient of `y.sum()` with respect to tensors that it was computed from, as Tensors.

    `xs` is one Tensor, or a list, tuple or dict of them. The results are part of the graph, so a
    loss may be built from them. No `.grad` changes.
    """
    inputs = leaves(xs)
    if not all(isinstance(x, Tensor) and x.requires_grad for x in (y, *inputs)):
        raise RuntimeError(
            "gradients needs tensors that are in a graph: make each of xs with "
            "requires_grad=True, and compute y from them outside no_grad."
        )
    value_of(y)  # if the compiler has put y off, its graph is built now
    if any(x.born > y.born for x in inputs):
        raise RuntimeError(
            "One of xs was made after y, so y cannot depend on it. For part of a tensor, write "
            "gradients(y, x)[:, 0], and not gradients(y, x[:, 0])."
        )
    recording, _, tracer = MODE.get()
    differentiable = recording or tracer is not None
    found = pull_back([(y, _ones(y))], inputs, span(inputs, [y]).nodes, differentiable)
    return rebuild(xs, map(_in_graph, map(_or_zeros, found, inputs), inputs))
