"""Answer another library's habit, or a corner of NumPy that is left out, with what to write."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

KEYWORDS = {
    "dim": "write axis=",
    "dims": "write axis=",
    "keepdim": "write keepdims=",
    "unbiased": "write ddof=1",
    "correction": "write ddof=",
    "p": "write ord=",
    "retain_graph": "leave it out: the graph is always kept",
    "create_graph": "use tg.gradients(y, x), which can be differentiated again",
    "descending": "reverse the result with tg.flip",
    "dtype": "convert with .astype(dtype)",
    "out": "use the result that is returned",
    "where": "select with tg.where(mask, x, other)",
}

ATTRIBUTES = {
    "view": ".reshape(shape)",
    "unsqueeze": "tg.expand_dims(t, axis), or t[:, None]",
    "permute": ".transpose(axes)",
    "t": ".T",
    "dim": ".ndim",
    "numel": ".size",
    "expand": "tg.broadcast_to(t, shape)",
    "clamp": ".clip(min, max)",
    "pow": "t ** p",
    "mm": "a @ b",
    "gather": "tg.take_along_axis(t, indices, axis)",
    "masked_fill": "tg.where(mask, value, t)",
    "split": "tg.split(t, number_of_parts, axis)",
    "chunk": "tg.array_split(t, number_of_parts, axis)",
    "sort": "tg.sort(t), which returns a sorted copy",
    "clone": ".copy()",
    "float": ".astype(np.float32)",
    "double": ".astype(np.float64)",
    "long": ".astype(int)",
    "to": ".astype(dtype); tensors are always on the CPU",
    "cpu": "the tensor as it is: it is always on the CPU",
    "contiguous": "the tensor as it is: any layout works",
    "requires_grad_": "t.requires_grad = True",
    "retain_grad": "t.grad: backward() fills it in for every tensor in the graph",
    "grad_fn": ".op and .inputs",
    "label": '.name, or .named("a")',
}


def explains_keywords(function: F) -> F:
    """Make `function` answer a keyword such as `dim=` with the fix."""

    @wraps(function)
    def explained(*args: Any, **keywords: Any) -> Any:
        try:
            return function(*args, **keywords)
        except TypeError as error:
            if "'list' object cannot be interpreted as an integer" in str(error):
                raise TypeError(f"{function.__name__} takes several axes as a tuple.") from None
            if fixes := [f"for {key}=, {KEYWORDS[key]}" for key in keywords if key in KEYWORDS]:
                message = f"{function.__name__} does not take that keyword: {'; '.join(fixes)}."
                raise TypeError(message) from None
            raise

    return cast(F, explained)


class Missing:
    """Stands where an attribute does not exist. Unlike `__getattr__`, it slows no other lookup."""

    def __init__(self, name: str) -> None:
        self.message = f"A Tensor has no .{name}: use {ATTRIBUTES[name]}."

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(self.message)

    def __set__(self, instance: Any, value: Any) -> NoReturn:
        raise AttributeError(self.message)


class Size(int):
    """A number of elements, which explains itself if it is called as PyTorch's `size()` is."""

    __slots__ = ()

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError(".size is the number of elements: for the lengths of the axes, use .shape.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # NumPy keeps float32 beside an int, but would widen it beside a subclass of int.
        return getattr(ufunc, method)(*(int(x) if x is self else x for x in inputs), **options)
