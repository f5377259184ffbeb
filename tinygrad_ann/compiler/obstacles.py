"""Decide whether an operation can be put off until the end of the loss function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import Primitive, primitive_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.indexing import _getitem

_IMMUTABLE = (int, float, str, type, type(None), type(...), np.dtype, np.generic)
_GETITEM = primitive_of(_getitem)


def obstacle(op: Primitive, inputs: Sequence[Operand], options: dict[str, Any]) -> str | None:
    """Why this operation has to be computed at once, if it does."""
    if not are_immutable(options):
        return f"{op} has a keyword whose value could change: pass it as an input"
    if op is _GETITEM and any(map(_is_mask, inputs[1:])):
        return "it indexes with a mask, so a shape depends on values: tg.where has no such problem"
    if not op.pure:
        return f"{op} is not declared pure: if it is, define it with tg.primitive(..., pure=True)"
    return None


def are_immutable(options: dict[str, Any]) -> bool:
    """Whether these keywords will mean the same later."""
    return all(map(_is_immutable, options.values()))


def _is_immutable(value: Any) -> bool:
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return isinstance(value, _IMMUTABLE)


def _is_mask(index: Operand) -> bool:
    return bool((index if isinstance(index, Tensor) else np.asarray(index)).dtype == np.bool_)
