"""Turn recipes into machine code, each once for the life of the process."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache
from threading import Lock
from typing import Any

from llvmlite import binding

from tinygrad_ann.compiler.native.kernels.builder import Kernel, Recipe
from tinygrad_ann.compiler.native.target import host_features

_addresses: dict[Recipe, int] = {}
_compiling = Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit half a compilation
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


def addresses(recipes: Iterable[Recipe]) -> dict[Recipe, int]:
    """A table that has the address of each of these kernels."""
    with _compiling:
        missing = [recipe for recipe in dict.fromkeys(recipes) if recipe not in _addresses]
        named = {
            f"{recipe.generate.__name__}_{number}": recipe
            for number, recipe in enumerate(missing, len(_addresses))
        }
        if named:
            machine, engine = _engine()
            engine.add_module(module(named, machine))
            engine.finalize_object()
            _addresses.update({named[name]: engine.get_function_address(name) for name in named})
    return _addresses


def module(recipes: dict[str, Recipe], machine: Any) -> Any:
    """The kernels under these names. They come as vectors, so LLVM need only pick instructions."""
    functions, declarations = [], set()
    for name, recipe in recipes.items():
        k = Kernel(recipe.target)
        recipe.generate(k, *recipe.arguments)
        functions.append(k.text(name))
        declarations |= k.declarations
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
    parsed = binding.parse_assembly("\n".join([*functions, *sorted(declarations), attributes]))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # variables become registers
    passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return parsed


@cache
def _engine() -> tuple[Any, Any]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), host_features().flatten(), opt=1, jit=True
    )
    return machine, binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
