"""Keep NumPy's own functions in the graph: `np.exp(t)` is `tg.exp(t)`.

NumPy hands any call with a Tensor among its arguments to one of the two functions here. Either
it is answered by an operation, or it has no derivative to lose, or it is left to another kind of
array among the arguments, or it is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation, is_tensor, primitive_of, shape_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import PLAIN, Operand
from tinygrad_ann.ops.spellings import SPELLINGS

# These need only the shape and dtype of their first argument.
_READ_SHAPE = """
    shape ndim size zeros_like ones_like empty_like result_type iscomplexobj isrealobj iscomplex
    isreal tril_indices_from triu_indices_from
"""
# These answer with truth values, indices or text.
_READ_VALUES = """
    isnan isinf isfinite isposinf isneginf signbit isclose allclose array_equal array_equiv isin
    any all argmax argmin argsort argpartition argwhere nonzero flatnonzero count_nonzero
    searchsorted digitize array2string array_str nanargmax nanargmin linalg.matrix_rank
"""
# A keyword at its default asks for nothing. Any other is passed on, to be used or refused.
_DEFAULTS = {"out": None, "dtype": None, "order": "C", "where": True, "device": None}
_DEFAULTS |= {"casting": "same_kind", "copy": True, "overwrite_input": False}
_KNOWN = PLAIN | {Tensor}
_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape"}
_REDUCTIONS = {
    ("add", "reduce"): ops.sum,
    ("multiply", "reduce"): ops.prod,
    ("maximum", "reduce"): ops.max,
    ("minimum", "reduce"): ops.min,
    ("logaddexp", "reduce"): ops.logsumexp,
    ("logical_or", "reduce"): ops.any,
    ("logical_and", "reduce"): ops.all,
    ("add", "accumulate"): ops.cumsum,
    ("multiply", "accumulate"): ops.cumprod,
}


def _on_plain(function: Callable[..., Any], plain: Callable[[Any], Any]) -> Operation:
    return lambda *args, **keywords: function(
        *map(plain, args), **{key: plain(x) for key, x in keywords.items()}
    )


def _values(x: Any) -> Any:
    return x.numpy() if is_tensor(x) else x


def _blank(x: Any) -> Any:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if is_tensor(x) else x


def _full_like(x: Operand, fill_value: Operand, *args: Any, **keywords: Any) -> Operand:
    filled = np.full_like(_blank(x), 0 if is_tensor(fill_value) else fill_value, *args, **keywords)
    if is_tensor(fill_value):
        return ops.broadcast_to(ops.astype(fill_value, filled.dtype), filled.shape)
    return filled


def _in_numpy(path: str) -> Any:
    """The function at a path such as "linalg.norm", or None if this NumPy has none."""
    module, _, name = path.rpartition(".")
    return getattr(getattr(np, module) if module else np, name, None)


@cache
def _answers() -> dict[Any, Operation]:
    """For each NumPy function that can take a Tensor, what to call instead."""
    answers: dict[Any, Operation] = {}
    for name in ops.__all__:
        answers[_in_numpy(name) or _in_numpy(f"linalg.{name}")] = getattr(ops, name)
    answers |= {_in_numpy(path): answer for path, answer in SPELLINGS.items()}
    for names, plain in ((_READ_SHAPE, _blank), (_READ_VALUES, _values)):
        answers |= {f: _on_plain(f, plain) for f in map(_in_numpy, names.split())}
    answers[np.full_like] = _full_like
    answers[np.where] = lambda mask, *choices: (
        ops.where(mask, *choices) if choices else np.nonzero(mask)
    )
    return answers


def _answer_to_scipy(ufunc: np.ufunc) -> Operation | None:
    if "scipy.special" not in sys.modules:  # then the ufunc is not SciPy's, which stays unloaded
        return None
    from tinygrad_ann.ops.special import ANSWERS

    return ANSWERS.get(ufunc)


def _is_foreign(x: Any) -> bool:
    """Whether `x` is another library's array, which has its own way to answer NumPy, or none.

    NumPy's protocol (NEP 13) leaves the operation to it. pandas leaves it to us.
    """
    numpys = np.ndarray.__array_ufunc__
    if getattr(type(x), "__array_ufunc__", numpys) is numpys or isinstance(x, int):
        return False
    return not is_tensor(x) and not hasattr(x, "__pandas_priority__")


def as_operator(operation: Operation, reflected: bool = False) -> Callable[[Any, Operand], Tensor]:
    """`operation` as the method behind an operator, which gives way to a foreign array."""
    ufunc = primitive_of(operation).forward

    def method(self: Tensor, other: Operand) -> Any:
        inputs = (other, self) if reflected else (self, other)
        if type(other) in _KNOWN or not _is_foreign(other):
            return operation(*inputs)
        return NotImplemented if other.__array_ufunc__ is None else ufunc(*inputs)

    return method


def _refusal(name: str) -> TypeError:
    return TypeError(
        f"{name} has no derivative rule, so it cannot take a Tensor. If no gradient is needed, "
        "pass it t.numpy(). Otherwise build it from tg's operations, or define it with "
        "tg.primitive."
    )


def _asked_for(keywords: dict[str, Any]) -> dict[str, Any]:
    return {
        _RENAMED.get(key, key): value
        for key, value in keywords.items()
        if key not in _DEFAULTS or value is not _DEFAULTS[key]
    }


def array_function(
    _: Any, function: Any, types: Any, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Answer a NumPy function that was given a Tensor."""
    if not all(issubclass(each, (Tensor, np.ndarray)) for each in types):
        return NotImplemented
    answer = _answers().get(function)
    if answer is None:
        raise _refusal(f"{function.__module__}.{function.__name__}")
    if keywords:
        keywords = _asked_for(keywords)
        if keywords and hasattr(answer, "op"):
            raise _unsupported(function.__name__, keywords)
    return answer(*args, **keywords)


def array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    """Answer a NumPy ufunc that was given a Tensor. `array * t` arrives here too."""
    for x in inputs + keywords.get("out", ()) if keywords else inputs:
        if type(x) not in _KNOWN and _is_foreign(x):
            return NotImplemented
    answer = _answers().get(ufunc) or _answer_to_scipy(ufunc)
    if answer and method == "__call__" and not keywords:
        return answer(*inputs)

    name, keywords = ufunc.__name__, _asked_for(keywords)
    if (name, method) in _REDUCTIONS:
        return _REDUCTIONS[name, method](*inputs, **{"axis": 0, **keywords})
    if answer is None or method not in ("__call__", "outer"):
        raise _refusal(f"The ufunc {name}" if method == "__call__" else f"{name}.{method}")
    if ufunc is np.vecdot and set(keywords) == {"axis"}:
        return answer(*inputs, **keywords)
    if method == "outer":
        a, b = inputs
        inputs = ops.reshape(a, shape_of(a) + (1,) * len(shape_of(b))), b
    out = keywords.pop("out", None)
    if keywords:
        raise _unsupported(name, keywords)
    return answer(*inputs) if out is None else _write(answer(*inputs), out[0], name)


def _unsupported(name: str, keywords: dict[str, Any]) -> TypeError:
    return TypeError(
        f"{name} does not take {'=, '.join(keywords)}= beside a Tensor. Leave it out, and use "
        ".astype, tg.where or .mT on the result if you need to."
    )


def _write(result: Operand, out: Operand, name: str) -> Operand:
    """`out=`, which is also how NumPy spells `array += t`."""
    if is_tensor(out) or (is_tensor(result) and result.requires_grad):
        raise TypeError(
            f"{name} cannot write its result in place, as `array += t` or out= asks: the gradient "
            "would be lost. Write `array = array + t`, or use t.numpy() for the value alone."
        )
    np.copyto(out, _values(result))
    return out
