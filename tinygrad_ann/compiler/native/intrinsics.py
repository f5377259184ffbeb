"""The few machine operations that kernels need and Numba has no name for."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model


def _operation(result: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """A function for compiled code. `result` gives its type from its arguments' types.

    `emit(builder, result_type, *arguments)` generates it.
    """

    def typer(_: Any, *args: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            return emit(builder, context.get_value_type(signature.return_type), *values)

        return result(*args)(types.StarArgTuple.from_types(args)), generate

    return intrinsic(typer)


def _first(first: Any, *_: Any) -> Any:
    return types.unliteral(first)


def _word(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, address.type.as_pointer())


def _llvm(name: str) -> Any:
    def emit(builder: Any, kind: Any, *args: Any) -> Any:
        signature = ir.FunctionType(kind, [kind] * len(args))
        return builder.call(builder.module.declare_intrinsic(name, [kind], signature), args)

    return _operation(_first, emit)


def _call(builder: Any, kind: Any, function: Any, table: Any) -> Any:
    table = _word(builder, table)
    signature = ir.FunctionType(kind, [table.type])
    return builder.call(builder.inttoptr(function, signature.as_pointer()), [table])


def _swap_if(builder: Any, _: Any, address: Any, old: Any, new: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(_word(builder, address), old, new, "seq_cst"), 1)


def _publish(builder: Any, _: Any, address: Any, value: Any) -> Any:
    builder.store_atomic(value, _word(builder, address), "release", 8)
    return value


class _View(types.CPointer):
    """A pointer whose elements are reached through no view with another `number`."""

    def __init__(self, dtype: Any, number: int) -> None:
        super().__init__(dtype)
        self.number, self.name = number, f"view {number} of {dtype}"

    @property
    def key(self) -> Any:
        return self.dtype, self.number

    def tag(self, module: Any) -> Any:
        """LLVM takes values of different types to lie apart, so each view gets its own type."""
        kind = module.add_metadata([self.name, module.add_metadata(["views"])])
        return module.add_metadata([kind, kind, ir.IntType(64)(0)])


register_model(_View)(models.PointerModel)


@lower_builtin(operator.getitem, _View, types.Integer)
def _load(_: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = builder.load(builder.gep(args[0], [args[1]], inbounds=True))
    value.set_metadata("tbaa", signature.args[0].tag(builder.module))
    return value


@lower_builtin(operator.setitem, _View, types.Integer, types.Any)
def _store(_: Any, builder: Any, signature: Any, args: Any) -> None:
    store = builder.store(args[2], builder.gep(args[0], [args[1]], inbounds=True))
    store.set_metadata("tbaa", signature.args[0].tag(builder.module))


@intrinsic(prefer_literal=True)
def view(_: Any, table: Any, number: Any, dtype: Any) -> Any:
    """The address in `table[number]`, with a promise that lets loops vectorise with no checks."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.load(builder.gep(args[0], [args[1]]))
        return builder.inttoptr(address, context.get_value_type(signature.return_type))

    return _View(dtype.instance_type, number.literal_value)(table, number, dtype), generate


@intrinsic(prefer_literal=True)
def vectorise(_: Any, copies: Any, masked: Any) -> Any:
    """As a loop's last line: work on `copies` vectors at a time.

    Left alone, LLVM unrolls a short loop into scalars before it thinks of vectors. If `masked`,
    the last vector is cut short instead of being followed by a scalar loop.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        module, word = builder.module, ir.IntType(32)
        hints = [
            ["llvm.loop.unroll.disable"],
            ["llvm.loop.interleave.count", word(copies.literal_value)],
            ["llvm.loop.vectorize.predicate.enable", ir.IntType(1)(masked.literal_value)],
        ]
        loop = ir.MDValue(module, list(map(module.add_metadata, hints)), str(len(module.metadata)))
        loop.operands = (loop, *loop.operands)

        def jump_back(target: Any) -> Any:  # the hints belong on the jump that Numba emits next
            del builder.branch
            jump = builder.branch(target)
            jump.set_metadata("llvm.loop", loop)
            return jump

        builder.branch = jump_back
        return context.get_dummy_value()

    return types.void(copies, masked), generate


def _prefetch(builder: Any, _: Any, address: Any) -> Any:
    address, word = builder.bitcast(address, cgutils.voidptr_t), ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [address, word(0), word(2), word(1)])  # to be read, and kept a while
    return cgutils.true_bit


# Memory
prefetch = _operation(lambda _: types.boolean, _prefetch)
scratch = _operation(  # 256 words on the stack
    lambda _: types.CPointer(types.int64),
    lambda builder, kind, _: cgutils.alloca_once(builder, kind.pointee, 256),
)
pointer = _operation(
    lambda address, dtype: types.CPointer(dtype.instance_type),
    lambda builder, kind, address, _: builder.inttoptr(address, kind),
)
shifted = _operation(_first, lambda builder, _, start, count: builder.gep(start, [count]))
call = _operation(lambda *_: types.int64, _call)

# Arithmetic without branches, which vectorises
select = _operation(
    lambda condition, a, b: types.unliteral(a), lambda builder, _, *args: builder.select(*args)
)
add_in_any_order = _operation(
    _first, lambda builder, _, a, b: builder.fadd(a, b, flags=["reassoc"])
)
multiply_add = _llvm("llvm.fmuladd")
maximum_in_any_order = _llvm("llvm.maximum")
bits_of = _operation(lambda _: types.int32, lambda builder, kind, x: builder.bitcast(x, kind))
from_bits = _operation(lambda _: types.float32, lambda builder, kind, x: builder.bitcast(x, kind))

# Words that threads share
peek = _operation(
    _first, lambda builder, _, at: builder.load_atomic(_word(builder, at), "acquire", 8)
)
publish = _operation(_first, _publish)
swap_if = _operation(lambda *_: types.boolean, _swap_if)
