"""Write a kernel as ordinary Python, which runs once and leaves LLVM's text behind.

    @kernel
    def double(k, dtype):
        address, count = k.parameters(2)
        x = address.pointer(dtype)
        for i in k.range(count):        # a loop in the kernel; Python's `range` would unroll
            (x + i).store(x[i] * 2)

`double(target, dtype)` is then a `Recipe`, which `jit` turns into machine code. A kernel takes and
returns 64-bit words, and returns 0 unless it says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tinygrad_ann.compiler.native.kernels.values import (
    BOOL,
    WORD,
    DType,
    Register,
    literal,
    type_name,
)
from tinygrad_ann.compiler.native.target import Target


class Recipe(NamedTuple):
    """All that determines a kernel. Equal recipes share their machine code."""

    generate: Callable[..., None]
    target: Target
    arguments: tuple[Hashable, ...]


def kernel(generate: Callable[..., None]) -> Callable[..., Recipe]:
    """Turn `generate(k, *arguments)` into a function from `(target, *arguments)` to its recipe."""
    return lambda target, *arguments: Recipe(generate, target, arguments)


class Variable:
    """Holds a value that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, k: Kernel, initial: Register) -> None:
        self._kernel, self._like, self._slot = k, initial, f"%slot{len(k.slots)}"
        self._type = type_name(initial.dtype, initial.lanes)
        k.slots.append(f"{self._slot} = alloca {self._type}")
        self.value = initial

    @property
    def value(self) -> Register:
        """What it holds at this point of the kernel."""
        code = f"load {self._type}, ptr {self._slot}"
        return self._kernel.emit(code, self._like.dtype, self._like.lanes)

    @value.setter
    def value(self, value: Register | int) -> None:
        self._kernel.write(f"store {self._like.alongside(value)[1]}, ptr {self._slot}")


class Kernel:
    """One function, as it is being written."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.slots: list[str] = []
        self.declarations: set[str] = set()
        self._lines: list[str] = []
        self._parameters: list[Register] = []

    def text(self, name: str) -> str:
        """The finished function."""
        heading = f"define i64 @{name}({', '.join(map(str, self._parameters))}) #0 {{"
        return "\n".join([heading, *self.slots, *self._lines, "ret i64 0", "}"])

    def write(self, line: str) -> None:
        """Add a line."""
        self._lines.append(line)

    def emit(self, code: str, dtype: DType, lanes: int = 1) -> Register:
        """Add an instruction, and return its result."""
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {code}")
        return Register(self, name, dtype, lanes)

    # Values

    def parameters(self, count: int) -> list[Register]:
        """The words that the kernel is called with."""
        self._parameters = [Register(self, f"%p{i}", WORD) for i in range(count)]
        return self._parameters

    def constant(self, number: Any, dtype: DType = WORD, lanes: int = 1) -> Register:
        """A number that is known now."""
        return Register(self, literal(number, dtype), dtype).repeated(lanes)

    def word(self, number: Register | int) -> Register:
        """`number`, whether it is known now or not."""
        return number if isinstance(number, Register) else self.constant(number)

    def variable(self, initial: Register | int) -> Variable:
        """Something to assign to."""
        return Variable(self, self.word(initial))

    def lane_numbers(self, lanes: int) -> Register:
        """0, 1, 2, …"""
        return Register(self, f"<{', '.join(f'i64 {i}' for i in range(lanes))}>", WORD, lanes)

    def first_lanes(self, count: int, lanes: int) -> Register:
        """The mask that is true in the first `count` lanes."""
        truths = ", ".join(f"i1 {int(i < count)}" for i in range(lanes))
        return Register(self, f"<{truths}>", BOOL, lanes)

    # Calls

    def intrinsic(self, name: str, dtype: DType | None, lanes: int, *arguments: str) -> Register:
        """Call `llvm.name`, whose overload LLVM works out from the types."""
        types = [
            text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in arguments
        ]
        suffix = "".join(filter(str.isalnum, "_".join(types)))
        return self.external(f"llvm.{name}.{suffix}", dtype, lanes, types, arguments)

    def external(
        self, name: str, dtype: DType | None, lanes: int, types: Any, arguments: Any
    ) -> Register:
        """Call a function of LLVM's or of the C library."""
        result = "void" if dtype is None else type_name(dtype, lanes)
        self.declarations.add(f"declare {result} @{name}({', '.join(types)})")
        code = f"call {result} @{name}({', '.join(arguments)})"
        if dtype is None:
            self.write(code)
            return self.constant(0)
        return self.emit(code, dtype, lanes)

    def call(self, address: Register, *arguments: Register | int) -> Register:
        """Call the kernel at `address`."""
        words = ", ".join(str(self.word(argument)) for argument in arguments)
        return self.emit(f"call i64 {address.pointer().text}({words})", WORD)

    # Control

    def _label(self) -> str:
        return f"at{len(self._lines)}"

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        """`if`."""
        label = self._label()
        self.write(f"br {condition}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.write(f"br label %{label}.end\n{label}.end:")

    @contextmanager
    def as_long_as(self, condition: Callable[[], Register]) -> Iterator[None]:
        """`while`."""
        with self.when(condition()):
            label = self._label()
            self.write(f"br label %{label}\n{label}:")
            yield
            self.write(f"br {condition()}, label %{label}, label %{label}.end\n{label}.end:")

    def range(
        self, stop: Register | int, step: Register | int = 1, start: Register | int = 0
    ) -> Iterator[Register]:
        """`for`. Python goes through the body once, and the kernel as often as it says."""
        counter = self.variable(start)
        with self.as_long_as(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = index + step

    def in_vectors(self, count: Register, lanes: int) -> Iterator[tuple[Register, int]]:
        """Two loops over `count` elements, by vectors and then one by one: (index, lanes)."""
        for index in self.range(count & -lanes, lanes):
            yield index, lanes
        for index in self.range(count, start=count & -lanes):
            yield index, 1

    def leave(self, result: Register | int) -> None:
        """`return`."""
        self.write(f"ret {self.word(result)}\n{self._label()}:")
