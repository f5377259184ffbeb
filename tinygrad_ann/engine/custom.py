"""Let users add operations of their own, about which nothing is assumed unless they declare it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from tinygrad_ann.engine import primitive as core
from tinygrad_ann.engine.primitive import Kind, Operation, Role, Rule
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, Value


def primitive(
    name: str,
    forward: Callable[..., Value],
    *rules: Rule | None,
    kind: Kind | None = None,
    variadic: bool = False,
    doc: str | None = None,
    quick: Callable[..., Value] | None = None,
    pure: bool = False,
    passes_on: bool = False,
    rearranges: bool = False,
    selects: bool = False,
    role: Role = "",
    batches: Callable[[Any], Operand] | None = None,
) -> Operation:
    """Make a differentiable operation from a NumPy function and one rule per input.

    `rule(g, output, *inputs)` turns `g`, the gradient of the output, into the gradient of its
    input. Write it with operators and other operations only, and it also serves higher
    derivatives, forward mode, pictures and the compiler. `None` marks an input that has no
    derivative, such as a label. Keywords of a call are passed on to `forward` and the rules.

    `kind` is "pointwise" (each output element depends on the matching, broadcast, input
    elements), "linear" (in all inputs together) or "general", which is right for anything.
    It defaults to "pointwise" for an elementwise NumPy ufunc, and otherwise to "general".

    A `variadic` operation takes any number of inputs. Its `forward(inputs)` gets them as one
    list, and its single rule is `rule(g, output, inputs, position)`.

    The other keywords declare facts. `pure`: `forward` and the rules depend on their arguments
    alone and have no effects, so the operation can be compiled. `passes_on`: the output is the
    first input, element for element. `rearranges`: each output element is some element of the
    first input. `selects`: where a rule gives 0, the output does not depend on that element.
    `role` is its part in a network, for pictures and `diagnose`; a "loss" takes the prediction and
    then the target. `quick` is a faster `forward`, to use on real arrays. `batches` does
    the operation for all rows of a `vmap`, which otherwise loops unless it is pointwise.
    """
    if kind not in (None, *get_args(Kind)):
        raise ValueError(f"kind must be 'pointwise', 'linear' or 'general', not {kind!r}.")
    operation = core.primitive(
        name,
        forward if isinstance(forward, np.ufunc) else _on_its_inputs_alone(name, forward),
        *rules,
        kind=kind,
        variadic=variadic,
        doc=doc,
        quick=quick and _on_its_inputs_alone(name, quick),
        pure=pure,
        passes_on=passes_on,
        rearranges=rearranges or passes_on,
        selects=selects,
        role=role,
        batches=batches,
        built_in=False,
    )
    operation.__module__ = sys._getframe(1).f_globals.get("__name__", "")  # where pickle will look
    return operation


def _on_its_inputs_alone(name: str, forward: Callable[..., Value]) -> Callable[..., Value]:
    def checked(*inputs: Value, **options: Any) -> Value:
        output = forward(*inputs, **options)
        if isinstance(output, Tensor):
            raise TypeError(
                f"The forward function of {name} used a Tensor that is not one of its inputs, "
                "whose gradient would be lost. Pass that Tensor as an input, and give it a rule."
            )
        return output

    return checked
