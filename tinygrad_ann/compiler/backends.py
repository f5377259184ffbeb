"""Choose between the two back ends. The native one is imported only when it is needed."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, TypeAlias

from tinygrad_ann.compiler.graph import Graph
from tinygrad_ann.compiler.python import PythonProgram
from tinygrad_ann.compiler.weights import Weights
from tinygrad_ann.engine.values import Array
from tinygrad_ann.extras import require

if TYPE_CHECKING:
    from tinygrad_ann.compiler.native.program import NativeProgram

Backend: TypeAlias = Literal["numpy", "native"]
Program: TypeAlias = "PythonProgram | NativeProgram"

MOST_NATIVE_OPERATIONS = 100_000  # a larger graph would take minutes, and runs as NumPy source


def chosen(backend: Backend | None) -> Backend:
    """`backend`, or the best that is installed."""
    if backend not in (None, "numpy", "native"):
        raise ValueError(f"backend must be 'numpy', 'native' or None, not {backend!r}.")
    return backend or ("native" if find_spec("llvmlite") else "numpy")


def require_native() -> None:
    """Raise an ImportError that says why, unless the native back end can run here."""
    try:
        llvm = require("llvmlite.binding", "fast")
        if llvm.llvm_version_info < (20,):
            raise ImportError("it is older than version 0.45")
        llvm.check_jit_execution()
    except ModuleNotFoundError:
        raise
    except (ImportError, OSError) as error:
        raise ImportError(
            f"The native back end needs llvmlite, which is installed but does not work: {error}. "
            'Run pip install --upgrade --force-reinstall llvmlite, or ask for "numpy" instead.'
        ) from error


def program_for(
    graph: Graph, backend: Backend, workspace: list[Array], weights: Weights | None
) -> Program:
    """`graph` as a program. A native one also updates the `weights`, if there are any.

    Programs that take turns share the memory in `workspace`.
    """
    if backend == "native" and len(graph.nodes) <= MOST_NATIVE_OPERATIONS:
        from tinygrad_ann.compiler.native.program import native_program

        if program := native_program(graph, workspace, weights):
            return program
    return PythonProgram(graph)
