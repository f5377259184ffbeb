"""Turn a function into its derivative: `grad(f)(x)` is f′(x).

Each of these calls `f` once, with Tensors in place of its arguments, and then sweeps the graph.
Plain values in give plain values out. Results are Tensors, which can be differentiated in turn,
if an argument is a Tensor or `f` uses some other tensor that requires a gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.calculus.questions import Question, answer
from tinygrad_ann.calculus.rows import is_batched, plain_if_possible
from tinygrad_ann.calculus.sweeps import variable
from tinygrad_ann.calculus.trees import Tree, leaves, rebuild
from tinygrad_ann.engine.graph import VARIABLES
from tinygrad_ann.engine.mode import MODE, is_recording, using
from tinygrad_ann.engine.release import reuse_freed_memory
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, shape_of

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]


class RecordedCall:
    """One recorded call of `f`, with respect to the arguments at `argnums`."""

    def __init__(
        self,
        f: Function,
        argnums: Argnums,
        args: Sequence[Any],
        keywords: dict[str, Any],
        has_aux: bool = False,
    ) -> None:
        _require_function(f)
        reuse_freed_memory()
        positions = _positions(argnums, len(args))
        chosen = tuple(args[i] for i in positions)
        self.arguments = chosen if isinstance(argnums, Sequence) else chosen[0]
        given = leaves(chosen)
        with using(recording=True):
            self.inputs = list(map(variable, given))
            replaced = dict(zip(positions, rebuild(chosen, iter(self.inputs))))
            token = VARIABLES.set((*VARIABLES.get(), *self.inputs))
            try:
                result = f(*(replaced.get(i, x) for i, x in enumerate(args)), **keywords)
            finally:
                VARIABLES.reset(token)
        self.has_aux = has_aux
        self.result = _pair(result)[0] if has_aux else result
        self._aux: Tree = result[1] if has_aux else None
        self.outputs = list(map(_output, leaves(self.result)))

        rest = leaves((*(x for i, x in enumerate(args) if i not in positions), keywords))
        others = {x for x in rest if isinstance(x, Tensor)}
        tensors = [x for x in given if isinstance(x, Tensor)]
        self._weights = [x for x in tensors if _is_weight(x) and x not in others]
        # Under no_grad the outermost call gives plain results, and that may be a compiled function.
        is_inner = is_recording() or getattr(MODE.get()[2], "began_under_no_grad", False)
        self.gives_tensors = is_inner and bool(tensors or others)

    def sweep(self, question: Question, seeds: Sequence[Operand] = ()) -> list[Tensor]:
        """The derivatives that `question` asks for. This also finds `values`, the outputs."""
        found = answer(question, self.inputs, self.outputs, seeds, self._weights)
        self.values = found[: len(self.outputs)]
        self.gives_tensors |= any(value.requires_grad for value in self.values)
        return found[len(self.outputs) :]

    def hand_over(self, like: Tree, results: Iterable[Tensor], seeds: Sequence[Any] = ()) -> Tree:
        """The results nested as `like` is, as Tensors or as plain values of their own."""
        seeded = is_recording() and any(isinstance(seed, Tensor) for seed in seeds)
        keeps = self.gives_tensors or seeded
        return rebuild(like, (x if keeps else plain_if_possible(x) for x in results))

    def value(self) -> Tree:
        """What `f` returned, after a sweep."""
        return self.hand_over(self.result, self.values)

    def aux(self) -> tuple[Tree, ...]:
        """What else it returned, as a tuple of one, or of nothing without `has_aux`."""
        if not self.has_aux:
            return ()
        items = leaves(self._aux)
        tensors = tuple(x for x in items if isinstance(x, Tensor))
        values = iter(tensors and self.hand_over(tensors, answer("values", self.inputs, tensors)))
        return (rebuild(self._aux, (next(values) if isinstance(x, Tensor) else x for x in items)),)


def _is_weight(x: Tensor) -> bool:
    return x.requires_grad and x.op is None and not is_batched(x)


def _pair(result: Any) -> tuple[Tree, Tree]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(
            "With has_aux=True the function must return a pair, (result, anything else), not "
            f"this {type(result).__name__}."
        )
    return result[0], result[1]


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


def _output(y: Any) -> Tensor:
    if y is None:
        raise TypeError("The function returned None: is a `return` missing?")
    return y if isinstance(y, Tensor) else Tensor(y)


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
            "result, as with .sum(), or use tg.jacobian. To return more, pass has_aux=True."
        )
    return call.hand_over(call.arguments, call.sweep("backward"))


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of `f`, which must return one number.

    `argnums` is the position of the argument to differentiate, or a tuple of positions for a tuple
    of gradients. An argument may be a list, tuple or dict of arrays, and its gradient is nested
    in the same way. With `has_aux`, `f` returns (number, aux), and the result is (gradient, aux).
    """
    _require_function(f)

    def gradient(*args: Any, **keywords: Any) -> Tree:
        call = RecordedCall(f, argnums, args, keywords, has_aux)
        return (_gradient(call), *call.aux()) if has_aux else _gradient(call)

    return gradient


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns the pair (value, gradient), from one call of f.

    With `has_aux`, that is ((value, aux), gradient).
    """
    _require_function(f)

    def both(*args: Any, **keywords: Any) -> tuple[Tree, Tree]:
        call = RecordedCall(f, argnums, args, keywords, has_aux)
        gradient = _gradient(call)
        return (call.value(), *call.aux()) if has_aux else call.value(), gradient

    return both


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """Reverse mode: `f(*primals)`, and a function from v to the tuple of vᵀJ for each primal.

    With `has_aux`, `f` returns (result, aux), and aux comes third.
    """
    call = RecordedCall(f, range(len(primals)), primals, {}, has_aux)
    call.sweep("values")

    def pullback(cotangent: Tree) -> Tree:
        seeds = _seeds(cotangent, call.result, call.outputs, "cotangent")
        return call.hand_over(call.arguments, call.sweep("backward", seeds), seeds)

    return call.value(), pullback, *call.aux()


def jvp(
    f: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Any, ...]:
    """Forward mode: `f(*primals)`, and J·t, its rate of change as they move along `tangents`.

    With `has_aux`, `f` returns (result, aux), and aux comes third.
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes one primal and one tangent per argument: jvp(f, (x,), (v,)).")
    call = RecordedCall(f, range(len(primals)), primals, {}, has_aux)
    seeds = _seeds(tuple(tangents), call.arguments, call.inputs, "tangent")
    moved = call.sweep("forward", seeds)
    return call.value(), call.hand_over(call.result, moved, seeds), *call.aux()


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives every partial derivative of `f`, in shape `y.shape + x.shape`.

    If the result or the argument is nested, so is the Jacobian: the result's nesting outside.
    `has_aux` is as for `grad`.
    """
    _require_function(f)

    def derivatives(*args: Any, **keywords: Any) -> Tree:
        call = RecordedCall(f, argnums, args, keywords, has_aux)
        blocks = iter(call.sweep("jacobian"))
        rows = (call.hand_over(call.arguments, blocks) for _ in call.outputs)
        nested = rebuild(call.result, rows)
        return (nested, *call.aux()) if has_aux else nested

    return derivatives


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the second derivatives of `f`, in shape `x.shape + x.shape`."""
    return jacobian(grad(f, argnums, has_aux), argnums, has_aux)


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
    if any(x.born > y.born for x in inputs):
        raise RuntimeError(
            "One of xs was made after y, so y cannot depend on it. For part of a tensor, write "
            "gradients(y, x)[:, 0], and not gradients(y, x[:, 0])."
        )
    return rebuild(xs, iter(answer("gradients", inputs, [y])))
