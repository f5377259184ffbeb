"""The few machine operations that kernels need and Numba has no name for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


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


def _multiply_add(builder: Any, kind: Any, *args: Any) -> Any:
    function = builder.module.declare_intrinsic("llvm.fmuladd", [kind], ir.FunctionType(kind, [kind] * 3))
    return builder.call(function, args)


def _call(builder: Any, kind: Any, function: Any, table: Any) -> Any:
    table = _word(builder, table)
    signature = ir.FunctionType(kind, [table.type])
    return builder.call(builder.inttoptr(function, signature.as_pointer()), [table])


def _swap_if(builder: Any, _: Any, address: Any, old: Any, new: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(_word(builder, address), old, new, "seq_cst"), 1)


def _publish(builder: Any, _: Any, address: Any, value: Any) -> Any:
    builder.store_atomic(value, _word(builder, address), "release", 8)
    return value


# Memory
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
add_in_any_order = _operation(_first, lambda builder, _, a, b: builder.fadd(a, b, flags=["reassoc"]))
multiply_add = _operation(_first, _multiply_add)
bits_of = _operation(lambda _: types.int32, lambda builder, kind, x: builder.bitcast(x, kind))
from_bits = _operation(lambda _: types.float32, lambda builder, kind, x: builder.bitcast(x, kind))

# Words that threads share
peek = _operation(_first, lambda builder, _, at: builder.load_atomic(_word(builder, at), "acquire", 8))
publish = _operation(_first, _publish)
swap_if = _operation(lambda *_: types.boolean, _swap_if)
