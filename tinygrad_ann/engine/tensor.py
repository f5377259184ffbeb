"""The Tensor: a NumPy value that remembers the operation and the inputs that made it.

Gradients stay right whatever happens between the forward and the backward pass, because a node
keeps the arrays that it saw and nothing ever writes to those. An array that a user can write to
(one *lent* through `.data`) is copied before it is recorded.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from itertools import count
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np

from tinygrad_ann.engine.backward import backward
from tinygrad_ann.engine.methods import Methods
from tinygrad_ann.engine.mode import MODE, Scope
from tinygrad_ann.engine.primitive import Primitive, detach, inputs_as_seen, value_of
from tinygrad_ann.engine.values import Array, Operand, Shape, Value, as_value, fitted
from tinygrad_ann.ops.pytorch_hints import explains_keywords

_clock = count(1)
_taking_back = Lock()
_NO_OPTIONS: dict[str, Any] = {}


class Record(NamedTuple):
    """How a tensor was computed. That of a leaf is empty."""

    op: Primitive | None
    inputs: tuple[Operand, ...]  # as they were passed: Tensors, arrays and numbers
    seen: Sequence[Value]  # their values in the forward pass, whatever is assigned later
    options: dict[str, Any]  # the keywords of the call
    output: Value  # and the result
    live: Sequence[int]  # the positions of the inputs that get a gradient
    scope: Scope  # the call of a module in which this happened


class Tensor(Methods):
    """An array or a number whose gradient can be computed.

    `data` is copied. Python floats become float64, arrays keep their dtype, and integers become
    float64 if they require a gradient. `name` labels the tensor in pictures and messages.
    """

    __slots__ = (
        *("name", "_value", "_lent", "_assigned", "_logits"),  # the value
        *("_requires_grad", "_grad", "_grad_shared", "_was_root"),  # its gradient
        *("op", "_inputs", "_seen", "_options", "_output", "_live", "_scope", "_born"),  # the node
        "__weakref__",
    )

    def __init__(
        self, data: Any, requires_grad: bool = False, name: str | None = None, dtype: Any = None
    ) -> None:
        self._become(as_value(data, dtype))
        if requires_grad:
            self.requires_grad = True
        self.name = name

    def _become(
        self,
        value: Value,
        op: Primitive | None = None,
        inputs: tuple[Operand, ...] = (),
        seen: Sequence[Value] = (),
        options: dict[str, Any] = _NO_OPTIONS,
        live: Sequence[int] = (),
        scope: Scope = None,
    ) -> Self:
        self.name = None
        self._value = value
        self._lent = False
        self._assigned = 0  # the time at which `.data` was last set
        self._logits: tuple[Any, ...] | None = None  # what a softmax or sigmoid was applied to

        self._requires_grad = op is not None
        self._grad: Value | None = None
        self._grad_shared = False
        self._was_root = False

        self.op = op  # None for a leaf
        self._inputs = inputs
        self._seen = seen  # the inputs' values in the forward pass
        self._options = options
        self._output = value if op else None  # and this tensor's, whatever is assigned later
        self._live = live  # the positions of the inputs that get a gradient
        self._scope = scope
        self._born = next(_clock)
        return self

    # The graph

    @explains_keywords
    def backward(self, gradient: Any = None) -> None:
        """Fill in `.grad` for every tensor that this one was computed from.

        Leaves add to the gradient that they already have. A tensor with several elements needs
        `gradient`, the gradient of the final result with respect to it.
        """
        backward(self, gradient)

    @property
    def record(self) -> Record:
        """How this tensor was computed: for reading only, the arrays in it too."""
        return Record(
            self.op, self._inputs, self._seen, self._options, self._output, self._live, self._scope
        )

    @property
    def born(self) -> int:
        """A count that is greater for a tensor made later, and so than that of any input."""
        return self._born

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that `.op` was applied to, with plain numbers and arrays wrapped."""
        pairs = zip(self._inputs, inputs_as_seen(self), strict=True)
        return tuple(x if isinstance(x, Tensor) else Tensor(seen) for x, seen in pairs)

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` computes a gradient for this tensor. Set it False to freeze a leaf."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if self.op is not None and not wanted:
            raise RuntimeError(f"The result of {self.op} is not a leaf: use .detach() instead.")
        if wanted and self.dtype.kind != "f":
            self._assign(self._value.astype(np.float64))
        self._requires_grad = bool(wanted)

    def detach(self) -> Tensor:
        """The same value, cut off from the graph."""
        detached: Tensor = detach(self)
        return detached

    def named(self, name: str) -> Self:
        """Label this tensor for pictures and messages, and return it."""
        self.name = str(name)
        return self

    # The value

    @property
    def data(self) -> Value:
        """The value: a NumPy array, or a NumPy scalar if it has no axes. You may change it."""
        if not self._lent and self._value.ndim:
            # Behind a memoryview, the array that is lent can die while its memory lives on.
            self._value = np.asarray(self._value.copy().data)
            self._lent = True
        return self._value if self._lent else self._value[()]

    @data.setter
    def data(self, data: Any) -> None:
        tracer = MODE.get()[2]
        if tracer is not None:
            tracer.assign(self, data)
        elif data is self._value:  # `t.data -= step` has already changed the lent array
            self._assigned = next(_clock)
        else:
            self._assign(fitted(value_of(data), self._value, "The new .data"))

    def _assign(self, value: Value) -> None:
        """Take over `value`, unchecked. Nobody may write to it afterwards."""
        self._value = value
        self._lent = False
        self._assigned = next(_clock)
        self._logits = None

    def _take_back(self) -> bool:
        """End the loan if the borrower has let go of the array, and say whether that was so."""
        with _taking_back:
            if self._lent:
                loan = weakref.ref(self._value)
                self._value = self._value.base.obj
                if (still_held := loan()) is None:
                    self._lent = False
                else:
                    self._value = still_held
        return not self._lent

    def _snapshot(self) -> Value:
        """The value of a lent tensor, in an array that nobody can write to."""
        return self._value if self._take_back() else self._value.copy()

    @property
    def grad(self) -> Value:
        """The gradient as a NumPy value, or None before `backward`. Set None or 0 to reset it."""
        # A rule may hand the same array to several tensors.
        if self._grad_shared and self._grad is not None:
            self._grad = as_value(self._grad)
            self._grad_shared = False
        return self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        self._grad = None if grad is None else fitted(value_of(grad), self._value, "The new .grad")
        self._grad_shared = False

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        shape: Shape = self._value.shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the elements."""
        dtype: np.dtype[Any] = self._value.dtype
        return dtype

    # Leaving the graph

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f".item() needs one element, not shape {self.shape}: use .numpy().")
        return self._value.item()

    def numpy(self) -> Array:
        """A copy of the value, as an array."""
        return np.array(self._value)

    def _refuse_to_drop_graph(self, what: str) -> None:
        if self._requires_grad and not self._was_root and MODE.get()[0]:
            raise TypeError(
                f"{what} would silently drop this tensor's gradient. To keep it, use the tg or np "
                "functions (tg.sin, or tg.stack for a list of tensors). To get only the value, "
                "use .item() or .numpy()."
            )

    def __float__(self) -> float:
        self._refuse_to_drop_graph("Converting to a float, as the math module does,")
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._refuse_to_drop_graph("Converting to an array")
        if copy is False:
            raise ValueError("A Tensor cannot become an array without a copy: use .data.")
        return np.array(self._value, dtype)

    def __getstate__(self) -> tuple[Any, ...]:
        if self.op is not None:
            self._refuse_to_drop_graph("Copying or pickling without .detach()")
        return self._value, self._requires_grad and self.op is None, self.name, self._grad

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        value, requires_grad, name, grad = state
        Tensor.__init__(self, value, requires_grad, name)
        self.grad = grad

    def __repr__(self) -> str:
        kind = type(self).__name__
        parts = [np.array2string(np.asarray(self._value), separator=", ", prefix=f"{kind}(")]
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self._requires_grad:
            parts.append(f"op={self.op}" if self.op else "requires_grad=True")
        return f"{kind}({', '.join(parts)})"
