"""Turn a function, such as a training step, into one program, and run that instead of the graph.

    function ── tape ── capture ──> graph ──> NumPy source, or machine code

tape        follows the function on every call, without computing, and checks that it is the same
capture     runs a tape on stand-ins, and notes every operation down, those in backward rules too
python      writes the graph as straight-line NumPy
native/     writes it as machine code, through LLVM
compiled    decides on each call between a program and the eager engine
function, step      are its two cases: any function, and a loss with its optimiser
shortcut    skips the tape, for a function that is declared pure
weights     lets machine code update the parameters in place
worth       counts the work, to tell when compiling pays
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from tinygrad_ann.compiler.backends import Backend
from tinygrad_ann.compiler.function import CompiledFunction
from tinygrad_ann.compiler.step import Step
from tinygrad_ann.optim import Optimizer

__all__ = ["CompiledFunction", "Step", "compile"]


@overload
def compile(
    f: Callable[..., Any],
    optimizer: None = None,
    backend: Backend | None = None,
    pure: bool = False,
) -> CompiledFunction: ...
@overload
def compile(
    f: Callable[..., Any], optimizer: Optimizer, backend: Backend | None = None, pure: bool = False
) -> Step: ...
def compile(
    f: Callable[..., Any],
    optimizer: Optimizer | None = None,
    backend: Backend | None = None,
    pure: bool = False,
) -> CompiledFunction | Step:
    """Return a function that gives what `f` gives, only faster.

    With an `optimizer`, `f` returns a loss, and the result is a training step: it does what
    `zero_grad()`, `f(*batch).backward()` and `optimizer.step()` would, and returns the loss as a
    float. `backend` is "numpy", or "native", which is the default with the `fast` extra.

    `f` still runs on every call, so it may use any Python. With `pure=True` you promise that it
    depends only on its arguments and on the tensors that it reads, and its Python is skipped.
    """
    if not callable(f) or not isinstance(optimizer, Optimizer | None):
        raise TypeError(
            "compile needs a function, and for a training step then an optimiser: "
            "compile(lambda x, y: loss(model(x), y), optimizer)."
        )
    if optimizer is None:
        return CompiledFunction(f, backend, pure)
    return Step(f, optimizer, backend, pure)
