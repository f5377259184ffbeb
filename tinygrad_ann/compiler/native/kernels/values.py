"""Numbers, vectors and pointers inside a kernel. Each operator on them writes a line of LLVM."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from tinygrad_ann.compiler.native.kernels.builder import Kernel

DType: TypeAlias = np.dtype[Any]

BOOL, BYTE, WORD = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
TYPES: dict[DType, str] = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}
TYPES |= {np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)}


def type_name(dtype: DType, lanes: int = 1) -> str:
    """As LLVM spells it."""
    return TYPES[dtype] if lanes == 1 else f"<{lanes} x {TYPES[dtype]}>"


def literal(number: Any, dtype: DType) -> str:
    """A constant. A float is written as the bits of a double, so that it is exact."""
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", dtype.type(number)).hex()
    return str(int(number))


def _operator(
    floats: str, signed: str, unsigned: str = "", result: DType | None = None
) -> Callable[[Register, Any], Register]:
    def method(self: Register, other: Any) -> Register:
        a, b = self.alongside(other)
        code = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return a.kernel.emit(f"{code} {a}, {b.text}", result or a.dtype, a.lanes)

    return method


class Register:
    """A number, or a vector of `lanes` numbers. Beside a vector, a number is repeated."""

    __slots__ = ("dtype", "kernel", "lanes", "text")

    def __init__(self, kernel: Kernel, text: str, dtype: DType, lanes: int = 1) -> None:
        self.kernel, self.text, self.dtype, self.lanes = kernel, text, dtype, lanes

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.text}"

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "sdiv", "udiv")
    __and__ = _operator("", "and")
    __or__ = _operator("", "or")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult", BOOL)
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule", BOOL)
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt", BOOL)
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge", BOOL)

    def __eq__(self, other: Any) -> Register:  # type: ignore[override]
        return _operator("fcmp oeq", "icmp eq", result=BOOL)(self, other)

    def __ne__(self, other: Any) -> Register:  # type: ignore[override]
        return _operator("fcmp une", "icmp ne", result=BOOL)(self, other)

    def __neg__(self) -> Register:
        return self * -1

    def __invert__(self) -> Register:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> Register:
        return self.through("fabs") if self.dtype.kind == "f" else (self < 0).choose(-self, self)

    def __bool__(self) -> bool:
        raise TypeError("A kernel's values are not known yet: use Kernel.when or choose.")

    def like(self, number: Any) -> Register:
        """A constant of this type."""
        return self.kernel.constant(number, self.dtype, self.lanes)

    def alongside(self, *others: Any) -> list[Register]:
        """This and the `others`, all with the same number of lanes."""
        values = [self, *(x if isinstance(x, Register) else self.like(x) for x in others)]
        lanes = max(x.lanes for x in values)
        return [x.repeated(lanes) for x in values]

    def repeated(self, lanes: int) -> Register:
        """A number in every lane. A vector stays as it is."""
        if self.lanes >= lanes:
            return self
        if not self.text.startswith("%"):
            return Register(self.kernel, f"splat ({self})", self.dtype, lanes)
        code = f"insertelement {type_name(self.dtype, lanes)} poison, {self}, i32 0"
        return self.kernel.emit(code, self.dtype, lanes).shuffled([0] * lanes)

    def shuffled(self, picks: Iterable[int], other: Register | None = None) -> Register:
        """The lanes at `picks`, counting on into `other`, or else into zeros."""
        lanes = [f"i32 {pick}" for pick in picks]
        if self.lanes == 1:
            return self.repeated(len(lanes))
        if len(lanes) == 1:
            return self.kernel.emit(f"extractelement {self}, {lanes[0]}", self.dtype)
        second = self.like(0) if other is None else other
        code = f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{', '.join(lanes)}>"
        return self.kernel.emit(code, self.dtype, len(lanes))

    def folded(self, combine: Callable[[Register, Register], Register]) -> Register:
        """All the lanes combined into one number, half against half."""
        vector = self
        while half := vector.lanes // 2:
            vector = combine(vector.shuffled(range(half)), vector.shuffled(range(half, 2 * half)))
        return vector

    def choose(self, if_true: Any, if_false: Any) -> Register:
        """`np.where`, with this as the condition."""
        typed = if_true if isinstance(if_true, Register) else if_false
        _, condition, a, b = typed.alongside(self, if_true, if_false)
        return self.kernel.emit(f"select {condition}, {a}, {b}", a.dtype, a.lanes)

    def through(self, intrinsic: str, *others: Any) -> Register:
        """One of LLVM's own functions, of this and the `others`."""
        values = self.alongside(*others)
        return self.kernel.intrinsic(intrinsic, self.dtype, values[0].lanes, *map(str, values))

    def times_plus(self, factor: Any, term: Any) -> Register:
        """self · factor + term, in one instruction where there is one."""
        return self.through("fmuladd", factor, term)

    def astype(self, dtype: DType) -> Register:
        """Converted as NumPy would."""
        old, new = self.dtype, dtype
        if old == new:
            return self
        if new == BOOL:
            return self != 0
        if old == BOOL:
            return self.choose(self.kernel.constant(1, new), 0)
        wider = new.itemsize > old.itemsize
        if old.kind == "f" == new.kind:
            return self._cast("fpext" if wider else "fptrunc", new)
        if old.kind == "f":  # out of range, the result is arbitrary, and must at least be a number
            whole = self._cast("fptosi" if new.kind == "i" else "fptoui", new)
            return self.kernel.emit(f"freeze {whole}", new, self.lanes)
        if new.kind == "f":
            return self._cast("sitofp" if old.kind == "i" else "uitofp", new)
        if old.itemsize == new.itemsize:
            return self.bits_as(new)
        return self._cast(("sext" if old.kind == "i" else "zext") if wider else "trunc", new)

    def bits_as(self, dtype: DType) -> Register:
        """The same bits, read as another type of their size."""
        return self._cast("bitcast", dtype)

    def as_bits(self) -> Register:
        """A vector of booleans as a word, with the first lane in the lowest bit."""
        bits = self.kernel.emit(f"bitcast {self} to i{self.lanes}", WORD)
        if self.lanes == 64:
            return bits
        return self.kernel.emit(f"zext i{self.lanes} {bits.text} to i64", WORD)

    def _cast(self, code: str, dtype: DType) -> Register:
        to = type_name(dtype, self.lanes)
        return self.kernel.emit(f"{code} {self} to {to}", dtype, self.lanes)

    def pointer(self, dtype: DType = WORD) -> Pointer:
        """This word, as the address of elements of `dtype`."""
        return Pointer(self.kernel, self.kernel.emit(f"inttoptr {self} to ptr", WORD).text, dtype)


class Pointer:
    """Where some elements lie. Adding a number moves on by that many."""

    def __init__(self, kernel: Kernel, text: str, dtype: DType) -> None:
        self.kernel, self.text, self.dtype = kernel, text, dtype
        self._stored = BYTE if dtype == BOOL else dtype

    def __add__(self, count: Register | int) -> Pointer:
        index = count if isinstance(count, Register) else f"i64 {count}"
        code = f"getelementptr {TYPES[self._stored]}, ptr {self.text}, {index}"
        return Pointer(self.kernel, self.kernel.emit(code, WORD).text, self.dtype)

    def __getitem__(self, index: Register | int) -> Register:
        return (self + index).load()

    @property
    def address(self) -> Register:
        """As a word, to hand to another kernel."""
        return self.kernel.emit(f"ptrtoint ptr {self.text} to i64", WORD)

    def load(self, lanes: int = 1, count: int = 0, step: Register | None = None) -> Register:
        """A vector of neighbours, or of every `step`th. After `count`, if given, it has zeros."""
        k, dtype, count = self.kernel, self._stored, count or lanes
        if lanes > 1 and (step is not None or (count < lanes and k.target.masks)):
            name = "masked.load" if step is None else "masked.gather"
            zeros = k.constant(0, dtype, lanes)
            value = k.intrinsic(name, dtype, lanes, *self._masked(lanes, count, step), str(zeros))
        else:
            code = f"load {type_name(dtype, count)}, ptr {self.text}, align {dtype.itemsize}"
            value = k.emit(code, dtype, count)
            if count < lanes:
                value = value.repeated(2).shuffled(
                    [*range(count), *[max(count, 2)] * (lanes - count)]
                )
        return value.astype(self.dtype)

    def store(self, value: Register, count: int = 0, step: Register | None = None) -> None:
        """The reverse of `load`."""
        k, value, count = self.kernel, value.astype(self._stored), count or value.lanes
        if value.lanes > 1 and (step is not None or (count < value.lanes and k.target.masks)):
            name = "masked.store" if step is None else "masked.scatter"
            k.intrinsic(name, None, 1, str(value), *self._masked(value.lanes, count, step))
        else:
            part = value if count == value.lanes else value.shuffled(range(count))
            k.write(f"store {part}, ptr {self.text}, align {self._stored.itemsize}")

    def _masked(self, lanes: int, count: int, step: Register | None) -> list[str]:
        k, where = self.kernel, f"ptr {self.text}"
        if step is not None:
            where = f"<{lanes} x ptr> {(self + k.lane_numbers(lanes) * step).text}"
        return [where, f"i32 {self._stored.itemsize}", str(k.first_lanes(count, lanes))]

    def prefetch(self) -> None:
        """Start bringing this cache line in."""
        self.kernel.intrinsic("prefetch", None, 1, f"ptr {self.text}", "i32 0", "i32 2", "i32 1")

    # Words that threads share

    def peek(self) -> Register:
        """Read the word, and see all that its writer did before."""
        return self.kernel.emit(f"load atomic i64, ptr {self.text} acquire, align 8", WORD)

    def publish(self, word: Register | int) -> None:
        """Write the word, after all that came before."""
        self.kernel.write(
            f"store atomic {self.kernel.word(word)}, ptr {self.text} release, align 8"
        )

    def swap_if(self, old: Register, new: int) -> Register:
        """Replace `old` by `new` unless another thread is quicker, and say whether that worked."""
        pair = self.kernel.emit(f"cmpxchg ptr {self.text}, {old}, i64 {new} acq_rel acquire", WORD)
        return self.kernel.emit(f"extractvalue {{i64, i1}} {pair.text}, 1", BOOL)
