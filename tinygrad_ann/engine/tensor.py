"""The Tensor: a NumPy value that remembers the operation and the inputs that made it.

A Tensor only holds data. `w * x` and `.tanh()` are operations, which primitive.py makes, and
`.backward()` is in backward.py. methods.py adds them all to the class.

Nothing ever writes into an array that an operation has seen: a new value is a new array. So a
gradient stays right whatever happens between the forward and the backward pass. lending.py sees to
that: on a first reading, take each of its calls for a plain read or write of `_value` or `_grad`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeGuard

import numpy as np

from tinygrad_ann.engine import lending
from tinygrad_ann.engine.mode import Scope, now
from tinygrad_ann.engine.values import Operand, Shape, Value, as_value, fitted

if TYPE_CHECKING:
    from tinygrad_ann.engine.methods import Methods
    from tinygrad_ann.engine.primitive import Primitive
else:
    Methods = object  # only type checkers see a base class: the operations do not exist yet


class Record(NamedTuple):
    """How a tensor was computed. It is empty for a *leaf*: a weight, an input or a constant."""

    op: Primitive | None = None  # the operation, which knows its own derivative
    inputs: tuple[Operand, ...] = ()  # as they were passed: Tensors, arrays and numbers
    seen: Sequence[Value] = ()  # their values in the forward pass, whatever is assigned later
    options: dict[str, Any] = {}  # noqa: RUF012 (the keywords of the call, which nobody changes)
    output: Value = None  # the result, whatever is assigned later
    live: Sequence[int] = ()  # the positions of the inputs that get a gradient
    scope: Scope = None  # the layer that made the call, for pictures and messages


# A plain tuple is quicker to make, so operations pass one with a Record's fields in their order.
Fields: TypeAlias = tuple[Any, ...]
LEAF: Fields = (*Record(),)


class Tensor(Methods):
    """An array or a number whose gradient can be computed.

    `data` is copied. Python floats become float64, arrays keep their dtype, and integers become
    float64 if they require a gradient. `name` labels the tensor in pictures and messages.
    """

    __slots__ = (
        *("name", "_value", "_grad", "_requires_grad", "_born"),
        *("_op", "_inputs", "_seen", "_options", "_output", "_live", "_scope"),  # its Record
        *("_keeper", "_owns_grad", "_changed", "_was_root", "__weakref__"),  # housekeeping
    )

    def __init__(
        self, data: Any, requires_grad: bool = False, name: str | None = None, dtype: Any = None
    ) -> None:
        self._become(as_value(data, dtype), LEAF)
        self.name = name
        if requires_grad:
            self.requires_grad = True

    def _become(self, value: Value, record: Fields) -> Self:
        """Set every slot. An operation's result starts here, and skips the copy in `__init__`."""
        self.name = None
        self._value = value
        self._grad: Value = None
        self._requires_grad = record is not LEAF
        self._born = now()
        self._op, self._inputs, self._seen, self._options, self._output, self._live, self._scope = (
            record
        )
        # Housekeeping, for lending.py and release.py.
        self._keeper: Callable[[Tensor], None] | None = None  # to call before `_value` is read
        self._owns_grad = False  # whether `_grad` is an array that no other tensor shares
        self._was_root = False  # whether `backward()` has been called on it
        self._changed = 0  # when `.data` was last assigned
        return self

    # The value and its gradient

    @property
    def data(self) -> Value:
        """The value: a NumPy array, or a NumPy scalar if it has no axes. You may change it."""
        return lending.lend(self)

    @data.setter
    def data(self, data: Any) -> None:
        lending.assign(self, data, isinstance(data, Tensor))

    @property
    def grad(self) -> Value:
        """The gradient as a NumPy value, or None before `backward`. Set None or 0 to reset it."""
        return lending.lend_gradient(self)

    @grad.setter
    def grad(self, grad: Any) -> None:
        self._grad = None if grad is None else fitted(value_of(grad), self._value, "The new .grad")

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` computes a gradient for this tensor. Set it False to freeze a leaf."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        value = value_of(self)
        if self.op is not None and not wanted:
            raise RuntimeError(f"The result of {self.op} is not a leaf: use .detach() instead.")
        if wanted and value.dtype.kind != "f":
            lending.take_over(self, value.astype(np.float64))
        self._requires_grad = bool(wanted)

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

    # Its place in the graph

    @property
    def op(self) -> Primitive | None:
        """The operation that made this tensor, or None for a leaf."""
        op: Primitive | None = self._op
        return op

    @property
    def record(self) -> Record:
        """How this tensor was computed: for reading only, the arrays in it too."""
        if self._op and not self._inputs:
            lending.settled(self)  # the compiler may have put off computing it
        return Record(
            self._op, self._inputs, self._seen, self._options, self._output, self._live, self._scope
        )

    @property
    def born(self) -> int:
        """When this tensor was made, on a clock that only counts. Its inputs are all older."""
        return self._born


blank = object.__new__  # `blank(Tensor)` skips `__init__`, and has yet to `_become` something


def constant(value: Value) -> Tensor:
    """Wrap a NumPy value, without copying it, that nobody will write to again."""
    return blank(Tensor)._become(value, LEAF)


def from_record(record: Record) -> Tensor:
    """A new node of the graph: the tensor that was computed as `record` says."""
    return blank(Tensor)._become(record.output, record if record.op else LEAF)


def is_tensor(x: Operand) -> TypeGuard[Tensor]:
    """Whether `x` is a Tensor, as opposed to a plain array or number."""
    return isinstance(x, Tensor)


def value_of(x: Operand) -> Value:
    """The plain value of `x`, not copied: for reading now, never for writing or keeping."""
    if isinstance(x, Tensor):
        return x._value if x._keeper is None else lending.settled(x)._value
    return x
