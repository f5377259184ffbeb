"""Skip the Python of a function that is declared pure: gather its inputs, and run its program."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tinygrad_ann.compiler.backends import Program
from tinygrad_ann.compiler.tape import Event, Run
from tinygrad_ann.compiler.weights import Home
from tinygrad_ann.engine.access import peek, snapshot, take_over
from tinygrad_ann.engine.mode import is_recording
from tinygrad_ann.engine.random import RandomKey, draw_keys, generator
from tinygrad_ann.engine.tensor import Tensor, constant
from tinygrad_ann.engine.values import Array, Value

_OUR_KEEPERS = (type(None), Home, Run)  # under which a value stays as it is for one call
_LEAVES = (np.ndarray, Tensor, Event)


def replaced(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Nested lists, tuples and dicts, with `change` applied to everything else in them."""
    if type(tree) in _LEAVES:
        return change(tree)
    if isinstance(tree, dict):
        return {key: replaced(each, change) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        items = [replaced(each, change) for each in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    return change(tree)


def is_numeric(x: Any) -> bool:
    """Whether `x` is a plain array of real numbers."""
    return type(x) is np.ndarray and x.dtype.kind in "fiub"


class Arguments:
    """Those of one call. If `as_tensors`, the function gets its arrays as Tensors.

    For a pure function they are taken apart: into `arrays`, which may change from call to call,
    and a `signature` of all the rest. That is None if it cannot be compared.
    """

    def __init__(self, args: Any, keywords: dict[str, Any], as_tensors: bool, pure: bool) -> None:
        self.args, self.keywords, self.as_tensors, self.pure = args, keywords, as_tensors, pure
        self.arrays: list[Array] = []
        self.tensors: list[Tensor] = []  # which stand for them
        self.has_tensors, self._is_comparable = False, True
        self.signature: Hashable = None
        if pure:
            parts: list[Any] = [is_recording()]
            self._describe((args, keywords) if keywords else args, parts)
            self.signature = tuple(parts) if self._is_comparable else None

    def _describe(self, x: Any, parts: list[Any]) -> None:
        if type(x) is not np.ndarray and isinstance(x, Tensor):
            self.has_tensors = True
            x = (Tensor, id(x)) if x.requires_grad else np.asarray(snapshot(x))
        if is_numeric(x):
            self.arrays.append(x)
            parts += x.shape, x.dtype.char
        elif isinstance(x, dict | list | tuple):
            parts += type(x), tuple(x) if isinstance(x, dict) else len(x)
            for each in x.values() if isinstance(x, dict) else x:
                self._describe(each, parts)
        elif isinstance(x, float | np.generic):
            parts.append(repr(x))
        else:
            parts += type(x), x
            self._is_comparable &= isinstance(x, Hashable)

    def passed_to(self, function: Callable[..., Any]) -> Any:
        """Call `function` with them."""
        if not (self.as_tensors or self.pure):
            return function(*self.args, **self.keywords)
        self.tensors = []
        args, keywords = replaced((self.args, self.keywords), self._as_tensor)
        return function(*args, **keywords)

    def _as_tensor(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            self.has_tensors = True
            if x.requires_grad or not self.pure:
                return x
            x = np.asarray(snapshot(x))
        if not is_numeric(x):
            return x
        self.tensors.append(constant(x.copy()[()]))
        return self.tensors[-1]


class Shortcut:
    """Where each input of a program came from in one run, and where its outputs went."""

    def __init__(
        self,
        run: Run,
        program: Program,
        variant: Hashable,
        slots: list[int],
        arguments: Arguments,
        result: Any,
    ) -> None:
        self.program, self.variant, self.end = program, variant, run.at
        self.calls = 1
        given = {tensor: index for index, tensor in enumerate(arguments.tensors)}
        self.arguments = {at: given[x] for at, x in run.owners.items() if x in given}
        self.keys = [at for at, x in run.owners.items() if type(x) is RandomKey]  # in their order
        self.owners = {
            at: x for at, x in run.owners.items() if at not in (*self.arguments, *self.keys)
        }
        self.constants = [None if at in run.owners else x for at, x in enumerate(run.inputs)]
        self._read = [(at, x, run.tensors[x][2], x.requires_grad) for at, x in self.owners.items()]
        self.buffers = {x: slots.index(slot) for x, slot in run.assigned.items()}

        def place(x: Any) -> Any:
            event = run.event_of(x)
            return (
                x.copy()
                if is_numeric(x)
                else x
                if event is None
                else Event(slot=slots.index(event.slot))
            )

        self._result = replaced(result, place)

    def is_due_for_a_check(self) -> bool:
        """Count a call, and say whether it is the second, fourth, eighth, …"""
        self.calls += 1
        return not self.calls & (self.calls - 1)

    def inputs(self, arrays: list[Array]) -> list[Value] | None:
        """All but the keys, unless a tensor has since been frozen, thawed or converted."""
        inputs = self.constants.copy()
        for position, index in self.arguments.items():
            inputs[position] = arrays[index]
        for position, tensor, dtype, requires_grad in self._read:
            value, keeper, now = peek(tensor)
            inputs[position] = value if type(keeper) in _OUR_KEEPERS else snapshot(tensor)
            if now is not requires_grad or value.dtype != dtype:
                return None
        return inputs

    def __call__(self, arrays: list[Array]) -> list[Value] | None:
        """The program's outputs, or None, with nothing changed, if it cannot give them."""
        inputs = self.inputs(arrays)
        if inputs is None:
            return None
        if self.keys:
            state = generator().bit_generator.state
            for position, key in zip(self.keys, draw_keys(len(self.keys))):
                inputs[position] = key
        values = self.program(inputs)
        if values is None and self.keys:
            generator().bit_generator.state = state
        if values is not None:
            for buffer, index in self.buffers.items():
                take_over(buffer, values[index])
        return values

    def result(self, values: list[Value]) -> Any:
        """What the function would have returned."""

        def filled(x: Any) -> Any:
            return (
                constant(values[x.slot]) if type(x) is Event else x.copy() if is_numeric(x) else x
            )

        return replaced(self._result, filled)

    def follow_on(self, earlier: Shortcut, arrays: list[Array]) -> None:
        """Take over from the shortcut that this call would have taken, if that was right."""
        self.calls = earlier.calls
        then, now = earlier.inputs(arrays), self.inputs(arrays)
        if then is None or now is None:
            return
        if self.end is not earlier.end or self.arguments != earlier.arguments:
            what = "performed other operations, or on other shapes"
        elif not all(map(_are_equal, then, now)):
            what = "used a number or an array that has changed"
        elif repr(self._result) != repr(earlier._result):
            what = "returned another plain value"
        else:
            return
        raise RuntimeError(
            f"This function was compiled with pure=True, but on call {self.calls} it {what}, so "
            "the results since the last check may be stale. Pass what changes as an array "
            "argument, keep it in a Tensor and set its .data, or leave pure=True out."
        )


def _are_equal(a: Value, b: Value) -> bool:
    return a is b or bool(np.array_equal(a, b, equal_nan=True))
