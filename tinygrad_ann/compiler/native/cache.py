"""Compile a kernel's source with Numba, and keep the machine code on disk for later runs.

Kernels are shared between models. The folder is $TINYGRAD_ANN_CACHE, or tinygrad_ann inside the
user's cache folder, and may be deleted at any time.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.types import CPointer, int64

from tinygrad_ann.compiler.native import intrinsics, maths, tiles

PRELUDE = """\
import numpy as np
from numba.types import boolean, float32, float64, int8, int16, int32, int64
from numba.types import uint8, uint16, uint32, uint64
from tinygrad_ann.compiler.native.intrinsics import add_in_any_order, pointer, select, shifted
from tinygrad_ann.compiler.native.intrinsics import call, peek, publish, swap_if
from tinygrad_ann.compiler.native.intrinsics import maximum_in_any_order
from tinygrad_ann.compiler.native.intrinsics import prefetch, scratch, vectorise, view
from tinygrad_ann.compiler.native.maths import exp, log, log1p, maximum, minimum, tanh
from tinygrad_ann.compiler.native.tiles import dot_tile, outer_tile
"""
# Numba does not notice when a function that a kernel calls has changed.
_CALLED = b"".join(Path(str(m.__file__)).read_bytes() for m in (intrinsics, maths, tiles))


@cache
def compiled(source: str) -> Any:
    """The compiled `kernel(table)` that `source` defines, with its `.address` and `.ctypes`."""
    name = "kernel_" + hashlib.sha256(_CALLED + source.encode()).hexdigest()[:32]
    try:
        return _through_disk(PRELUDE + source, name)
    except Exception:  # whatever is wrong with the cache, it is only a cache
        return _compile(PRELUDE + source, name, None)


def _through_disk(source: str, name: str) -> Any:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("TINYGRAD_ANN_CACHE") or Path(caches, "tinygrad_ann"), name)
    file, seal = folder / "kernel.py", folder / "checksum"
    # Numba would run damaged machine code, so an entry is used only if it is just as it was left.
    if not (seal.exists() and seal.read_bytes() == _checksum(folder)):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(source, encoding="utf-8")
    kernel = _compile(source, name, file)
    if not kernel.cache_hits:
        seal.write_bytes(_checksum(folder))
    return kernel


def _checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.rglob("*.*"))))).digest()


def _compile(source: str, name: str, file: Path | None) -> Any:
    module = sys.modules[name] = ModuleType(name)  # Numba finds a cached function's globals there
    exec(compile(source, file or f"<{name}>", "exec"), vars(module))
    signature = int64(CPointer(int64))
    return numba.cfunc(signature, cache=file is not None, error_model="numpy")(module.kernel)
