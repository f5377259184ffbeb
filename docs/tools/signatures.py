"""Write a function's parameters as a reader would type them."""

import inspect
from collections.abc import Callable


class Verbatim(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def signature(function: Callable) -> str:
    """The parameters of `function` in brackets, without `self` or annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_readable(parameter.default))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _readable(default):
    is_named = callable(default) and default is not inspect.Parameter.empty
    return Verbatim(default.__name__) if is_named else default
