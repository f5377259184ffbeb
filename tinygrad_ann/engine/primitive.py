"""Define an operation once, with its derivative beside it.

    tanh = primitive("tanh", np.tanh, lambda g, y, x: g * (1 - y * y))

Given plain values, `tanh` is `np.tanh`. Given a Tensor, it also records a node of the graph.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeGuard

import numpy as np

from tinygrad_ann.engine import shortcuts
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.values import (
    PYTHON_NUMBERS,
    Operand,
    Shape,
    Value,
    as_array,
    as_constant,
    as_value,
    frozen,
    without_drift,
)

Operation: TypeAlias = Callable[..., Operand]
Rule: TypeAlias = Callable[..., Operand]
Kind: TypeAlias = Literal["pointwise", "linear", "general"]
Role: TypeAlias = Literal["", "activation", "product", "convolution", "normalising", "loss"]

# On NumPy scalars, an operator is twenty times faster than the ufunc that it stands for.
OPERATORS: dict[Any, Callable[..., Value]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.negative: operator.neg,
}


class Refusal(ValueError):
    """An error from a `forward` that says all there is to say, and needs no shapes added."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Primitive:
    """What a node's `.op` holds: how to compute the node, and how to differentiate it."""

    name: str
    forward: Callable[..., Value]
    rules: tuple[Rule | None, ...]
    kind: Kind
    variadic: bool
    apply: Operation
    quick: Callable[..., Value]  # gives what `forward` gives, for real arrays, perhaps sooner
    pure: bool
    passes_on: bool
    rearranges: bool
    selects: bool
    role: Role
    built_in: bool

    def __repr__(self) -> str:
        return self.name

    def evaluate(self, values: Sequence[Value], options: dict[str, Any]) -> Value:
        """`forward` of these values, with nothing converted or recorded."""
        if self.variadic:
            return self.forward(list(values), **options)
        return self.forward(*values, **options)


def primitive(
    name: str,
    forward: Callable[..., Value],
    *rules: Rule | None,
    kind: Kind | None = None,
    variadic: bool = False,
    doc: str | None = None,
    quick: Callable[..., Value] | None = None,
    pure: bool = True,
    passes_on: bool = False,
    rearranges: bool = False,
    selects: bool = False,
    role: Role = "",
    built_in: bool = True,
) -> Operation:
    """Make one of the library's operations. `tg.primitive`, in custom.py, explains each option."""
    if kind is None:
        kind = "pointwise" if isinstance(forward, np.ufunc) and not forward.signature else "general"
    quick = quick or forward
    compute = OPERATORS.get(forward, quick)

    def apply(*inputs: Operand, **options: Any) -> Operand:
        if len(inputs) != len(rules) and not variadic:
            raise TypeError(
                f"{name} takes {len(rules)} input(s), one for each rule, but got {len(inputs)}. "
                "Options are passed by keyword."
            )
        for x in inputs:
            if type(x) not in _PLAIN:
                break
        else:  # as in a backward pass: there is nothing to convert or to record
            return quick([*inputs], **options) if variadic else quick(*inputs, **options)

        recording, scope, tracer = MODE.get()
        values: list[Value] = []
        live: list[int] = []  # the positions of the inputs that will be sent a gradient
        sample = None  # the value of some Tensor among the inputs
        borrowed = False  # whether some input is the caller's own array
        for x in inputs:
            if isinstance(x, Tensor):
                if tracer is not None:
                    return tracer.apply(op, inputs, options)
                if x._requires_grad and recording and (variadic or rules[len(values)]):
                    live.append(len(values))
                x = sample = x._snapshot() if x._lent else x._value
            elif type(x) not in PYTHON_NUMBERS:
                borrowed = True
                if type(x) not in _NUMPY and not isinstance(x, _ARRAYS):
                    x = as_array(x)
            values.append(x)

        if sample is None:
            return quick(values, **options) if variadic else quick(*values, **options)
        if borrowed:
            for position, x in enumerate(inputs):
                if not isinstance(x, Tensor) and type(x) not in PYTHON_NUMBERS:
                    values[position] = as_constant(values[position], keep=bool(live))
        if options:
            options = frozen(options)

        try:
            output = quick(values, **options) if variadic else compute(*values, **options)
        except Refusal:
            raise
        except ValueError as error:
            shapes = " and ".join(str(np.shape(value)) for value in values[:8])
            error.args = (f"{name} failed on shape {shapes}: {error}", *error.args[1:])
            raise
        if type(output) not in _NUMPY or output.dtype is not sample.dtype:
            output = _checked(name, output)
            if "dtype" not in options:
                output = without_drift(output, values)

        if live:
            return _new(Tensor)._become(output, op, inputs, (*values,), options, (*live,), scope)
        return _new(Tensor)._become(output)

    module = sys._getframe(1).f_globals.get("__name__", "")
    facts = pure, passes_on, rearranges or passes_on, selects, role, built_in
    op = Primitive(name, forward, rules, kind, variadic, apply, quick, *facts)
    is_simple = built_in and not variadic and len(rules) == 1 and rules[0] is not None
    operation: Operation = shortcuts.unary(op) if is_simple else apply
    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    operation.__module__ = apply.__module__ = module  # where pickle will look
    operation.op = op  # type: ignore[attr-defined]
    return operation


_NUMPY = frozenset((np.ndarray, np.float64, np.float32))
_ARRAYS = (np.ndarray, np.generic)
_PLAIN = _NUMPY | PYTHON_NUMBERS
_new = object.__new__


def _checked(name: str, output: Any) -> Value:
    if isinstance(output, _ARRAYS) and output.dtype.kind in "fiub":
        return output
    if isinstance(output, Tensor):
        raise TypeError(
            f"The forward function of {name} used a Tensor that is not one of its inputs, whose "
            "gradient would be lost. Pass that Tensor as an input, and give it a rule."
        )
    return as_value(output)


def primitive_of(operation: Any) -> Primitive:
    """The Primitive behind what `primitive` returned: it is the `.op` of that one's results."""
    op: Primitive = operation.op
    return op


def is_tensor(x: Operand) -> TypeGuard[Tensor]:
    """Whether `x` is a Tensor, as opposed to a plain array or number."""
    return isinstance(x, Tensor)


def value_of(x: Operand) -> Value:
    """The plain value of `x`, not copied: for reading now, never for writing or keeping."""
    return x._value if isinstance(x, Tensor) else x


def shape_of(x: Operand) -> Shape:
    """The shape of a Tensor, an array, a number or a nested list."""
    try:
        shape: Shape = x.shape
    except AttributeError:
        return () if type(x) in PYTHON_NUMBERS else np.shape(x)
    return shape


def constant(value: Value) -> Tensor:
    """Wrap a NumPy value, without copying it, that nobody will write to again."""
    return _new(Tensor)._become(value)


def as_seen(x: Operand, seen: Value) -> Operand:
    """An input as its node saw it: `x`, or a stand-in with the old value if it has changed."""
    if not isinstance(x, Tensor):
        return seen
    if x._value is seen:
        return x
    if not x._requires_grad:
        return constant(seen)
    return _new(Tensor)._become(seen, identity.op, (x,), [seen], {}, [0])  # type: ignore[attr-defined]


def inputs_as_seen(node: Tensor) -> Sequence[Operand]:
    """Every input of `node` as it was in the forward pass, still joined to the graph."""
    return [as_seen(x, seen) for x, seen in zip(node._inputs, node._seen, strict=True)]


identity: Operation = primitive(
    "identity", lambda x: x, lambda g, y, x: g, kind="pointwise", passes_on=True
)
detach: Operation = primitive("detach", lambda x: x, None, kind="pointwise", passes_on=True)

# Tensor's methods are operations, and operations make Tensors. This is the one knot in the
# package: Tensor is needed only once an operation is called, so it can be imported last.
from tinygrad_ann.engine.tensor import Tensor as Tensor  # noqa: E402
