"""Remember the logits behind a probability, which may have rounded to 0 or 1, for the losses."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple
from weakref import ref

from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.values import Operand, Shape


class Logits(NamedTuple):
    """What a softmax along `axes` was applied to. A sigmoid has no axes: None."""

    z: Operand
    axes: Shape | None


# By the id of the probabilities, for as long as those live. Under `no_grad` no graph could tell.
_known: dict[int, tuple[Operand, Shape | None, Any]] = {}


def remember(probabilities: Operand, z: Operand, axes: Shape | None = None) -> Operand:
    """Note where `probabilities` came from, and return them."""
    if is_tensor(probabilities):
        key = id(probabilities)
        forget = ref(probabilities, partial(_known.pop, key))
        _known[key] = z if probabilities.requires_grad else z.detach(), axes, forget
    return probabilities


def logits_of(probabilities: Operand) -> Logits | None:
    """The logits, if `probabilities` came straight from a softmax or a sigmoid."""
    entry = _known.get(id(probabilities))
    return None if entry is None else Logits(*entry[:2])
