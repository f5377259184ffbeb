"""Remember the logits behind a probability, which may have rounded to 0 or 1, for the losses."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple
from weakref import ref

from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.values import Operand, Shape
from tinygrad_ann.ops.operands import as_operand
from tinygrad_ann.ops.reductions import Axis, axes_of


class Logits(NamedTuple):
    """What a softmax along `axes` was applied to. A sigmoid has no axes: None."""

    z: Operand
    axes: Shape | None


# By the id of the probabilities, for as long as those live. Under `no_grad` no graph could tell.
_known: dict[int, tuple[Operand, dict[str, Axis], Any]] = {}


def remember(probabilities: Operand, z: Operand, **options: Axis) -> Operand:
    """Note where `probabilities` came from, and return them."""
    if is_tensor(probabilities):
        key, z = id(probabilities), as_operand(z)
        forget = ref(probabilities, partial(_known.pop, key))
        _known[key] = z if probabilities.requires_grad else z.detach(), options, forget
    return probabilities


def logits_of(probabilities: Operand) -> Logits | None:
    """The logits, if `probabilities` came straight from a softmax or a sigmoid."""
    if id(probabilities) not in _known:
        return None
    z, options, _ = _known[id(probabilities)]
    if not options:
        return Logits(z, None)
    return Logits(z, axes_of(z, options["axis"]) if z.shape else ())
