"""Define an operation once, with its derivative beside it.

    tanh = primitive("tanh", np.tanh, lambda g, y, x: g * (1 - y * y))

Given plain values, `tanh` is `np.tanh`. Given a Tensor, it also records a node of the graph. The
last argument is its *rule*: it turns `g`, the gradient of the output `y`, into that of the input.
Two inputs need two rules. Start at `apply`, which is the body of every operation; fast_path.py
only spells out its commonest case, for `a * b` and its kin.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from tinygrad_ann.engine import lending, mistakes, nesting
from tinygrad_ann.engine.mistakes import Refusal as Refusal
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.tensor import LEAF, Record, Tensor, blank, from_record
from tinygrad_ann.engine.tensor import constant as constant
from tinygrad_ann.engine.tensor import is_tensor as is_tensor
from tinygrad_ann.engine.tensor import value_of as value_of
from tinygrad_ann.engine.values import (
    NUMPY,
    PLAIN,
    PYTHON_NUMBERS,
    Operand,
    Value,
    as_constant,
    as_output,
    as_plain,
    frozen,
)
from tinygrad_ann.engine.values import shape_of as shape_of

Operation: TypeAlias = Callable[..., Operand]
Rule: TypeAlias = Callable[..., Operand]
Kind: TypeAlias = Literal["pointwise", "linear", "general"]
Role: TypeAlias = Literal["", "activation", "product", "convolution", "normalising", "loss"]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Primitive:
    """What a node's `.op` holds: how to compute the node, and how to differentiate it."""

    name: str
    forward: Callable[..., Value]  # the NumPy function
    rules: tuple[Rule | None, ...]  # one for each input; None if that has no derivative
    kind: Kind  # "pointwise" if it goes element by element, "linear" if it is so in all its inputs
    variadic: bool  # it takes any number of inputs, as one list, and has one rule for them all
    quick: Callable[..., Value]  # gives what `forward` gives, and perhaps sooner
    apply: Operation  # what users call: it takes Tensors, and records

    # Facts for the compiler, pictures and others, which custom.py explains. Skip them at first.
    pure: bool = True
    passes_on: bool = False
    rearranges: bool = False
    selects: bool = False
    role: Role = ""
    batches: Callable[[Any], Operand] | None = None
    built_in: bool = True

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
    quick: Callable[..., Value] | None = None,
    doc: str | None = None,
    **facts: Any,
) -> Operation:
    """Make a differentiable operation from a NumPy function and one rule per input."""
    if kind is None:
        kind = "pointwise" if isinstance(forward, np.ufunc) and not forward.signature else "general"
    compute = quick or forward

    def apply(*inputs: Operand, **options: Any) -> Operand:
        if len(inputs) != len(rules) and not variadic:
            raise mistakes.wrong_count(op, inputs)  # `op` is the Primitive that is made below
        for x in inputs:
            if type(x) not in PLAIN:
                break
        else:  # arrays and numbers alone, as in a backward pass: there is nothing to record
            return compute([*inputs], **options) if variadic else compute(*inputs, **options)

        # 1. Unwrap the inputs. At each turn, `len(seen)` is the position of `x`.
        recording, scope, tracer = MODE.get()
        seen: list[Value] = []  # their plain values
        live: list[int] = []  # the positions of those that will get a gradient
        unwrapped = None  # the value of the last Tensor among them
        for x in inputs:
            if isinstance(x, Tensor):
                if tracer is not None:  # the compiler or `vmap`, say, takes over
                    return tracer.apply(op, nesting.stacked(inputs), options)
                if recording and x._requires_grad and (variadic or rules[len(seen)]):
                    live.append(len(seen))
                x = unwrapped = x._value if x._keeper is None else lending.snapshot(x)
            elif type(x) not in PYTHON_NUMBERS:
                if type(x) is not np.ndarray and nesting.holds_tensor(x):
                    return apply(*nesting.stacked(inputs), **options)  # [a, b] is stack([a, b])
                x = as_constant(x, recording)  # a copy, which the caller cannot change later
            seen.append(x)
        if unwrapped is None:  # no Tensor after all, but a list of numbers, say
            seen = as_plain(inputs)
            return compute(seen, **options) if variadic else compute(*seen, **options)
        if options:
            options = frozen(options)  # copies, likewise

        # 2. Compute, with NumPy.
        try:
            output = compute(seen, **options) if variadic else compute(*seen, **options)
        except ValueError as error:
            mistakes.add_shapes(error, op, seen)
            raise
        if type(output) not in NUMPY or output.dtype is not unwrapped.dtype:
            output = as_output(output, seen, options)  # keeps float32 from drifting to float64

        # 3. Wrap the result, with its Record. If no input needs a gradient, it is a constant.
        record = (op, inputs, seen, options, output, live, scope) if live else LEAF
        return blank(Tensor)._become(output, record)

    facts.setdefault("rearranges", facts.get("passes_on", False))
    op = Primitive(name, forward, rules, kind, variadic, compute, apply, **facts)
    apply.op = op  # type: ignore[attr-defined]
    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = doc
    apply.__module__ = sys._getframe(1).f_globals["__name__"]  # where pickle will look for it
    return apply


def primitive_of(operation: Any) -> Primitive:
    """The Primitive behind what `primitive` returned: it is the `.op` of that one's results."""
    op: Primitive = operation.op
    return op


identity = primitive("identity", lambda x: x, lambda g, y, x: g, kind="pointwise", passes_on=True)
detach = primitive("detach", lambda x: x, None, kind="pointwise", passes_on=True)


# For higher derivatives, a rule needs Tensors that still have the values of the forward pass.


def as_seen(x: Operand, seen: Value) -> Operand:
    """An input as its node saw it: `x`, or a stand-in with the old value if it has changed."""
    if not isinstance(x, Tensor):
        return seen
    if x is seen or (x if x._op else lending.settled(x))._value is seen:
        return x
    if not x._requires_grad:
        return constant(seen)
    return from_record(Record(primitive_of(identity), (x,), (seen,), {}, seen, (0,)))


def inputs_as_seen(node: Tensor) -> Sequence[Operand]:
    """Every input of `node` as it was in the forward pass, still joined to the graph."""
    record = node.record
    return list(map(as_seen, record.inputs, record.seen))
