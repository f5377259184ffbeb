"""Check derivative rules against finite differences, and say exactly where they disagree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.calculus.sweeps import pull_back, span
from tinygrad_ann.calculus.trees import Tree, leaves, paths, rebuild
from tinygrad_ann.engine.access import trying
from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Operand, Shape

Names: TypeAlias = dict[Tensor, str]
Outputs: TypeAlias = Callable[[], list[Operand]]
STEP = 1e-6


def gradcheck(
    f: Callable[..., Any], *args: Tree, order: int = 1, rtol: float = 1e-5, atol: float = 1e-7
) -> bool:
    """Return True if the derivatives of `f` up to `order` match finite differences, or raise.

    Floating-point arguments are checked, as float64 copies. Integers, such as labels, are passed
    on unchanged, unless there is no float or model among them. Any other tensor that `f` uses is
    checked too if it requires a gradient, so `gradcheck(model, x)` covers the model's parameters.

    The AssertionError names the element, gives both numbers, and names the operation whose rule is
    wrong. It says so if the cause is a kink, such as `relu` at 0, and not a wrong rule.
    """
    if order < 1:
        raise ValueError(f"order must be 1 or more, not {order}.")
    _check(f, args, order, rtol, atol, blame=True)
    return True


class _WrongSlope(AssertionError):
    """A disagreement that no kink explains."""


def _check(
    f: Callable[..., Any], args: Tree, order: int, rtol: float, atol: float, blame: bool
) -> None:
    models: list[Any] = [x for x in (f, *leaves(args)) if hasattr(x, "named_parameters")]
    with ExitStack() as undo, using(recording=True):
        for model in models:  # running statistics must not learn from these calls
            undo.callback(model.load_state_dict, model.state_dict())
        has_floats = models or any(_kind(x) == "f" for x in leaves(args))
        outputs, names = _prepare(f, args, models, kinds="f" if has_floats else "iu")
        if not names:
            raise ValueError("There is nothing to check: no argument is a number or an array.")
        rng = np.random.default_rng(0)
        labels, function = _labels("f", outputs()), outputs
        for level in range(1, order + 1):
            # One weighted sum stands for all of the outputs: a wrong slope in any shows in it.
            weights = Tensor(rng.uniform(0.5, 1.5, len(_flat(outputs()))), requires_grad=True)
            try:
                _Comparison(outputs, labels, names, weights.numpy(), rtol, atol, level).run()
            except _WrongSlope as error:
                if not blame:
                    raise
                cause = _culprit(span(list(names), function()).nodes, level, rtol, atol)
                raise AssertionError(f"{error} {cause}") from None
            outputs = partial(_gradients, outputs, weights, list(names))
            labels = [f"({name}'s gradient)" for name in names.values()]
            names = {**names, weights: "g"}  # a rule must be differentiable in g as well


def _culprit(nodes: Iterable[Tensor], order: int, rtol: float, atol: float) -> str:
    """Check each rule of the user's own by itself, on the inputs that it had."""
    for node in nodes:
        op, seen = node.op, node.record.seen
        for position in node.record.live if op is not None and not op.built_in else ():
            alone = partial(_with_input, node, position)
            try:
                _check(alone, (seen[position],), order, rtol, atol, blame=False)
            except _WrongSlope:
                which = f" for input {position}" if len(seen) > 1 else ""
                what = "is wrong" if order == 1 else "leaves the graph, so it has no derivative"
                return f"The rule of {op}{which} {what}."
            except (AssertionError, ValueError):  # a kink, or a value that f goes on to discard
                continue
    return "No rule is wrong by itself, so part of f leaves the graph, as .data and .detach() do."


def _with_input(node: Tensor, position: int, x: Tensor) -> Operand:
    op, _, seen, options, *_ = node.record
    assert op is not None
    return op.apply(*seen[:position], x, *seen[position + 1 :], **options)


def _kind(x: Any) -> str:
    """NumPy's letter for the type of `x`: "f" for floats, "O" for anything but numbers."""
    numeric = hasattr(x, "__array__") or isinstance(x, (int, float, list))
    return np.asarray(value_of(x)).dtype.kind if numeric else "O"


def _prepare(
    f: Callable[..., Any], args: Tree, models: Sequence[Any], kinds: str
) -> tuple[Outputs, Names]:
    """`f` as a function of no arguments, and the leaves that it depends on, with their names."""
    names: Names = {}
    given = []
    for path, x in zip(paths(args), leaves(args)):
        if _kind(x) in kinds:
            name = x.name if isinstance(x, Tensor) else None
            x = Tensor(value_of(x), requires_grad=True, dtype=np.float64)
            names[x] = name or f"args{path}"
        given.append(x)

    def outputs() -> list[Operand]:
        # A copy of a leaf, unlike the leaf, may be rebound by `x += 1`.
        copies = (x.copy() if isinstance(x, Tensor) and x in names else x for x in given)
        return leaves(f(*rebuild(args, copies)))

    start = Tensor(0.0)
    first, again = outputs(), outputs()
    known = {p: path for model in models for path, p in model.named_parameters()}
    for x in span([start], first).others:
        if x.op is None and x.born < start.born and x not in names:
            names[x] = known.get(x) or x.name or f"(the tensor of shape {x.shape} that f uses)"
    _insist_on_float64([*names, *span(list(names), first).nodes], names)
    if not np.isfinite(_flat(first)).all():
        raise ValueError("f is NaN or infinite here, so it has no derivative: try another point.")
    if not np.array_equal(_flat(first), _flat(again)):
        raise ValueError(
            "f gives a different result at each call. Switch dropout off with model.eval(), or "
            "call tg.manual_seed inside f."
        )
    return outputs, names


def _insist_on_float64(nodes: Sequence[Tensor], names: Names) -> None:
    for node in nodes:
        if node.dtype.itemsize < 8:
            raise TypeError(
                f"gradcheck needs float64, but {names.get(node) or f'the result of {node.op}'} is "
                f"{node.dtype}, which is too coarse for finite differences. If it belongs to a "
                "layer, convert the model first: model.astype(np.float64)."
            )


def _labels(name: str, outputs: Sequence[Operand]) -> list[str]:
    return [name] if len(outputs) == 1 else [f"{name}[{i}]" for i in range(len(outputs))]


def _flat(outputs: Sequence[Operand]) -> Array:
    return np.concatenate([np.ravel(value_of(y)) for y in outputs], dtype=np.float64)


def _gradients(outputs: Outputs, weights: Operand, inputs: Sequence[Tensor]) -> list[Operand]:
    """The gradients of the weighted sum of the outputs. Tensor `weights` keep them in the graph."""
    y = ops.concatenate(outputs(), axis=None)
    differentiable = isinstance(weights, Tensor)
    found = pull_back([(y, weights)], inputs, span(inputs, [y]).nodes, differentiable)
    return [np.zeros(x.shape) if g is None else g for g, x in zip(found, inputs)]


def _subscript(index: Shape) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


class _Slopes(NamedTuple):
    """Finite differences of every output, to either side of one element."""

    left: Array
    right: Array

    def of(self, weights: Array) -> tuple[float, float]:
        return float(self.left @ weights), float(self.right @ weights)


def _scale(x: Tensor, index: Shape) -> float:
    """Steps grow with a large element, and the tolerance for its slopes shrinks in proportion."""
    return max(1.0, abs(float(value_of(x)[index])))


class _Comparison:
    """One order of derivatives, from the rules and from finite differences."""

    def __init__(
        self,
        outputs: Outputs,
        labels: Sequence[str],
        names: Names,
        weights: Array,
        rtol: float,
        atol: float,
        order: int,
    ) -> None:
        self.outputs, self.labels, self.names, self.weights = outputs, labels, names, weights
        self.rtol, self.atol, self.order = rtol, atol, order
        self.here = _flat(outputs())

    def run(self) -> None:
        """Raise for the first wrong slope, or failing that for the first kink."""
        kink = None
        gradients = _gradients(self.outputs, self.weights, list(self.names))
        for x, gradient in zip(self.names, gradients):
            for index in np.ndindex(x.shape):
                if self._agrees(x, index, value_of(gradient)[index]):
                    continue
                if not self._has_kink(x, index):
                    raise _WrongSlope(self._report(x, index, kink=False))
                kink = kink or (x, index)
        if kink:
            raise AssertionError(self._report(*kink, kink=True))

    def _moved(self, x: Tensor, index: Shape, step: float) -> Array:
        moved = x.numpy()
        moved[index] += step
        with trying(x, moved[()]), np.errstate(all="ignore"):
            return _flat(self.outputs())

    def _slopes(self, x: Tensor, index: Shape, shrink: float = 1) -> _Slopes:
        step = STEP * _scale(x, index) / shrink
        below, above = self._moved(x, index, -step), self._moved(x, index, step)
        return _Slopes((self.here - below) / step, (above - self.here) / step)

    def _close(self, slope: float, sides: tuple[float, float], slack: float) -> bool:
        estimate = sum(sides) / 2
        return abs(slope - estimate) <= slack + self.rtol * abs(estimate) < np.inf

    def _agrees(self, x: Tensor, index: Shape, slope: float) -> bool:
        slopes = self._slopes(x, index)
        changed = (slopes.left != 0) | (slopes.right != 0)
        rounding = 4 * np.finfo(np.float64).eps * np.abs(self.here[changed]).sum()
        slack, noise = self.atol / _scale(x, index), rounding / (STEP * _scale(x, index))
        # A shorter step helps beside a kink or a pole, and a longer one where rounding is large.
        return self._close(slope, slopes.of(self.weights), slack + noise) or any(
            self._close(slope, self._slopes(x, index, shrink).of(self.weights), slack)
            for shrink in (1e2, 1e4, 1e-2)
        )

    def _has_kink(self, x: Tensor, index: Shape) -> bool:
        """On a smooth curve the two sides come together as the step shrinks. At a kink, never."""
        far_left, far_right = self._slopes(x, index, 0.1).of(self.weights)
        left, right = self._slopes(x, index).of(self.weights)
        if not np.isfinite(left + right):
            return True
        apart = not self._close(left, (right, right), self.atol + 1e-9 * np.abs(self.here).sum())
        return apart and abs(right - left) > abs(far_right - far_left) / 2

    def _candidates(self) -> Iterator[tuple[str, Array]]:
        """Each element of the outputs with the weights that select it, and lastly their sum."""
        elements = (
            label + _subscript(index)
            for label, y in zip(self.labels, self.outputs())
            for index in np.ndindex(np.shape(y))
        )
        for i, element in enumerate(elements):
            yield element, np.eye(1, len(self.weights), i)[0]
        yield "(a weighted sum of the outputs)", self.weights

    def _report(self, x: Tensor, index: Shape, kink: bool) -> str:
        slopes, slack = self._slopes(x, index), self.atol / _scale(x, index)
        for output, weights in self._candidates():  # noqa: B007
            # Not 1, at which a rule that forgets to multiply by g would look right.
            slope = value_of(_gradients(self.outputs, 2 * weights, [x])[0])[index] / 2
            left, right = slopes.of(weights)
            if not self._close(slope, (left, right), slack):
                break
        element = self.names[x] + _subscript(index)
        point = f"{element} = {value_of(x)[index]:.6g}"
        which = f"In the derivatives of order {self.order}: " if self.order > 1 else ""
        if kink:
            return (
                f"{which}{output} has a kink, a jump or an edge at {point}: its slope is "
                f"{left:.6g} to the left and {right:.6g} to the right, and the rules give "
                f"{slope:.6g}. No rule can match both, and everything else agrees. Check at "
                "another point."
            )
        forgets_g = self._close(2 * slope, (left, right), slack)
        return (
            f"{which}∂{output}/∂{element} is {slope:.8g} by the rules, but "
            f"{(left + right) / 2:.8g} by finite differences, at {point}."
            + " Does every rule multiply by g?"
            * bool(forgets_g)
        )
