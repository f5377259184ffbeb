"""Import an optional dependency, or say in one line how to install it."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, which the optional extra named `extra` provides."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error.name} is not installed: run pip install ".[{extra}]" '
            "in your clone of tinygrad_ann",
            name=error.name,
        ) from None
