"""Decide whether an operation can be put off until the end of the loss function."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import Primitive
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand

_IMMUTABLE = (int, float, str, type, type(None), type(...), np.dtype, np.generic)
_PURE_PACKAGES = ("builtins", "math", "numpy", "operator", "scipy", "tinygrad_ann")
_IMPURE_NAMES = {"random", "rvs", "print", "open", "input"}


def obstacle(op: Primitive, inputs: Sequence[Operand], options: dict[str, Any]) -> str | None:
    """Why this operation has to be computed at once, if it does."""
    if not are_immutable(options):
        return f"{op} has a keyword whose value could change: pass it as an input"
    if str(op) == "getitem" and any(map(_is_mask, inputs[1:])):
        return "it indexes with a mask, so a shape depends on values: tg.where has no such problem"
    if not op.built_in and not _is_self_contained(op.forward, set()):
        return f"the forward function of {op} uses a variable or a random draw: pass it as an input"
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


def _is_self_contained(item: Any, seen: set[int]) -> bool:
    """Whether `item` is mathematics, or a function that refers to nothing else."""
    if isinstance(item, np.ufunc) or id(item) in seen:
        return True
    seen.add(id(item))
    home = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", "")
    if str(home).split(".")[0] in _PURE_PACKAGES and (callable(item) or inspect.ismodule(item)):
        is_bound = not isinstance(getattr(item, "__self__", None), (ModuleType, type(None)))
        return not is_bound and _IMPURE_NAMES.isdisjoint(str(home).split("."))
    if not isinstance(item, FunctionType):
        return False
    names = _names(item.__code__)
    used = [item.__globals__[name] for name in names if name in item.__globals__]
    used += [cell.cell_contents for cell in item.__closure__ or ()]
    return (
        _IMPURE_NAMES.isdisjoint(names)
        and _is_immutable((item.__defaults__, *(item.__kwdefaults__ or {}).values()))
        and all(_is_self_contained(each, seen) for each in used)
    )


def _names(code: CodeType) -> set[str]:
    """The globals and attributes that `code` mentions, in its inner functions too."""
    inner = (_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)
