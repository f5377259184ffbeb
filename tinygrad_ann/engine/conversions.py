"""Turn a Tensor into a number, an array, text or a pickle, and never drop its graph in silence."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tinygrad_ann.engine.lending import shown
from tinygrad_ann.engine.mode import is_recording
from tinygrad_ann.engine.release import outdated
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array

# Other libraries convert without saying who asks, so this lists the usual cases.
_INSTEAD = """
  array.dot(t), frame @ t       write array @ t, frame.to_numpy() @ t
  np.array, np.r_, np.full      write tg.stack, tg.hstack, tg.full
  scipy.special, scipy.linalg   write tg.logsumexp, tg.softmax, tg.solve_triangular or np.linalg
  scipy.stats                   write the formula, such as -z**2 / 2 - np.log(2 * np.pi) / 2 for \
norm.logpdf(z)
  scipy.optimize                call it inside `with tg.no_grad():`, where tg.grad of a function \
that uses a model gives plain values"""


def _would_drop_graph(what: str, instead: str = "") -> TypeError:
    return TypeError(
        f"{what} would silently drop this tensor's gradient. To keep it, use the tg or np "
        "functions (tg.sin, or tg.stack for a list of tensors). To get only the value, "
        f"use .item() or .numpy(), or work under tg.no_grad().{instead}"
    )


def _is_in_use(tensor: Tensor) -> bool:
    """Whether the tensor's gradient may yet be wanted: it is not a loss that has been used."""
    return tensor._requires_grad and not tensor._was_root and is_recording()


class Conversions:
    """The ways out of the graph, which methods.py adds to Tensor."""

    def item(self) -> Any:
        """The only element, as a Python number."""
        value = shown(self)
        if value.size != 1:
            raise ValueError(f".item() needs one element, not shape {value.shape}: use .numpy().")
        return value.item()

    def numpy(self) -> Array:
        """A copy of the value, as an array."""
        return np.array(shown(self))

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __bool__(self: Any) -> bool:
        if self.size != 1:
            raise ValueError(f"Shape {self.shape} has no single truth value: use .any() or .all().")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(shown(self))

    def __float__(self: Any) -> float:
        if _is_in_use(self):
            raise _would_drop_graph("Converting to a float, as the math module does,")
        return float(self.item())

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Array:
        # `np.sum(losses)` may be meant as a new loss, until the weights behind them have moved on.
        is_current = self._was_root and is_recording() and next(outdated([self]), None) is None
        if is_current or _is_in_use(self):
            raise _would_drop_graph("Converting to an array", _INSTEAD)
        if copy is False:
            raise ValueError("A Tensor cannot become an array without a copy: use .data.")
        return np.array(shown(self), dtype)

    def __getstate__(self: Any) -> tuple[Any, ...]:
        if self.op is not None and _is_in_use(self):
            raise _would_drop_graph("Copying or pickling without .detach()")
        return shown(self), self._requires_grad and self.op is None, self.name, self._grad

    def __setstate__(self: Any, state: tuple[Any, ...]) -> None:
        value, requires_grad, name, grad = state
        Tensor.__init__(self, value, requires_grad, name)
        self.grad = grad

    def __format__(self, spec: str) -> str:
        return format(shown(self), spec) if spec else str(self)

    def __repr__(self: Any) -> str:
        kind = type(self).__name__
        parts = [np.array2string(self.numpy(), separator=", ", prefix=f"{kind}(")]
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self._requires_grad:
            parts.append(f"op={self.op}" if self.op else "requires_grad=True")
        return f"{kind}({', '.join(parts)})"
