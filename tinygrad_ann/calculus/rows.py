"""The tracer behind `vmap`: a function sees one row, and each operation is done for them all."""

from __future__ import annotations

from typing import Any, NamedTuple

from tinygrad_ann import ops
from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.mode import MODE, Tracer, using
from tinygrad_ann.engine.random import RandomKey
from tinygrad_ann.engine.tensor import LEAF, Fields, Tensor, value_of
from tinygrad_ann.engine.values import Operand, Shape, as_constant, frozen
from tinygrad_ann.ops.batching import Batch, pointwise


class Blank(NamedTuple):
    """All that is known of a row's value."""

    shape: Shape
    dtype: Any


class Row(Tensor):
    """Any one row of `whole`, or all of it unless it `differs` from row to row.

    It has a record of its own, so a derivative taken inside `vmap` is one for each row.
    """

    __slots__ = ("differs", "mapper", "whole")

    def __init__(self, mapper: Mapper, whole: Tensor, differs: bool, record: Fields = LEAF) -> None:
        self._become(Blank(whole.shape[differs:], whole.dtype), record)
        self._output, self._keeper = self._value, _reveal
        self.mapper, self.whole, self.differs = mapper, whole, differs

    def reveal(self) -> None:
        """Make the value ready to be read, if there is only one."""
        if self.differs:
            raise TypeError(
                "Inside vmap this tensor has another value in each row, so Python cannot read it, "
                "branch on it or call its backward(). Choose with tg.where(condition, a, b), use "
                "tg's functions and tg.grad, and return whatever you need to see."
            )
        self._value = self._output = value_of(self.whole)
        self._keeper = None

    @property
    def requires_grad(self) -> bool:
        """Whether gradients are recorded for it, row by row."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if self.dtype.kind != "f" or (self.op is not None and not wanted):
            raise TypeError("Inside vmap, first make a leaf of floats: .detach().astype(float).")
        self._requires_grad = bool(wanted)

    def __repr__(self) -> str:
        return f"<each row of {self.whole!r}>" if self.differs else repr(self.whole)


def _reveal(row: Any) -> None:
    row.reveal()


def is_batched(x: Operand) -> bool:
    """Whether `x` has another value in each row of some `vmap`."""
    return type(x) is Row and (x.differs or is_batched(x.whole))


def plain_if_possible(x: Operand) -> Operand:
    """A Tensor's value, unless it has a graph or rows to lose."""
    is_plain = isinstance(x, Tensor) and not (x.requires_grad or is_batched(x))
    return x.numpy()[()] if is_plain else x


class Mapper:
    """One call of a mapped function, over `size` rows. It hands its own work to `outer`."""

    def __init__(self, size: int, outer: Tracer | None) -> None:
        self.size, self.outer = size, outer
        # The compiler's tensors have no records, so even those that no row affects need ours.
        self._records_all = outer is not None and type(outer) is not Mapper

    def row_of(self, whole: Tensor) -> Row:
        """What the function gets in place of `whole`."""
        row = Row(self, whole, differs=True)
        if whole.requires_grad:
            row.requires_grad = True
        return row

    def unwrap(self, x: Operand) -> tuple[Operand, bool]:
        """What `x` stands for, and whether that has an axis of rows in front."""
        return (x.whole, x.differs) if type(x) is Row and x.mapper is self else (x, False)

    def apply(self, op: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Perform an operation for every row."""
        if type(op) is Composite:
            return op.definition(*inputs, **options)
        recording, scope, _ = MODE.get()
        wholes, batched, seen, live, draws = [], [], [], [], False
        for position, x in enumerate(inputs):
            if not isinstance(x, Tensor):
                x = x if type(x) in (int, float, bool) else as_constant(x, recording)
            elif recording and x.requires_grad and (op.variadic or op.rules[position]):
                live.append(position)
            whole, differs = self.unwrap(x)
            draws |= type(x) is RandomKey
            seen.append(x)
            wholes.append(whole)
            batched.append(differs)

        differs = draws or True in batched
        token = MODE.set((recording, scope, self.outer))
        try:
            if differs:
                result = _for_all_rows(Batch(op, wholes, batched, options, self.size))
            else:
                result = op.apply(*wholes, **options)
        finally:
            MODE.reset(token)
        if not (differs or self._records_all):
            return result
        record = (op, inputs, seen, frozen(options), None, live, scope) if live else LEAF
        return Row(self, result, differs, record)

    def assign(self, tensor: Tensor, value: Any) -> None:
        """Pass on `tensor.data = value`, if that is the same for every row."""
        if is_batched(tensor) or is_batched(value):
            raise TypeError(
                "Inside vmap a tensor cannot be assigned another value for each row. Return the "
                "value instead. For a model with batch norm, call .eval() first."
            )
        with using(tracer=self.outer):
            self.unwrap(tensor)[0].data = self.unwrap(value)[0]

    def look(self, tensor: Tensor) -> None:
        """Pass on that a value is being read."""
        if self.outer is not None:
            self.outer.look(self.unwrap(tensor)[0])


def _for_all_rows(call: Batch) -> Any:
    op = call.op
    rule = op.batches or (pointwise if op.kind == "pointwise" else None)
    try:
        result = rule(call) if rule else None
    except (ValueError, IndexError):
        op.apply(*call.row(0), **call.options)  # whose error speaks of the shapes as written
        raise
    if result is not None:
        return result
    results = [op.apply(*call.row(i), **call.options) for i in range(call.size)]
    if len({each.shape for each in results}) > 1:
        raise ValueError(f"Inside vmap, {op} must give one shape for all rows: mask with tg.where.")
    return ops.stack(results)
