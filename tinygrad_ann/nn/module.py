"""Build a model out of parts. A Module finds its own parameters, wherever it keeps them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, Self
from weakref import ref

import numpy as np

from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, as_array
from tinygrad_ann.nn.columns import require_known_columns

PER_AXIS = ("kernel_size", "stride", "padding", "dilation")  # where (3, 3) is written as 3


class Parameter(Tensor):
    """A tensor that a Module learns: a leaf that requires a gradient."""

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(data.numpy() if isinstance(data, Tensor) else data, False, name, dtype)
        self.requires_grad = requires_grad


class Buffer(Tensor):
    """A tensor that a Module saves but does not learn, such as a running mean."""

    __slots__ = ()


class InputError(ValueError):
    """A layer was given something that it cannot use. The message says which layer."""

    culprit = 0  # the layer's id: the error may be pickled, and must not take the model along
    problem = ""


@pure
class Module:
    """Subclass this, keep layers and parameters as attributes, and write `forward`.

    Attributes may be lists, tuples or dicts of them, and `super().__init__()` is optional.
    """

    training = True
    fitted_columns: dict[str, list[str]] = {}  # noqa: RUF012 (`fit` replaces it)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """Compute the output. Call the module itself, not this method."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method.")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Run `forward`, noting in each new node that this module made it."""
        if self.fitted_columns and inputs:
            require_known_columns(self, x=inputs[0])
        recording, scope, tracer = MODE.get()
        token = MODE.set((recording, (ref(self), type(self).__name__, scope), tracer))
        try:
            return self.forward(*inputs, **options)
        except InputError as error:
            for path, module in self.named_modules()[1:]:
                if id(module) == error.culprit:  # the outermost module has the last word
                    error.args = (f"In {type(self).__name__}.{path}, {error.problem}",)
            raise
        finally:
            MODE.reset(token)

    def __setattr__(self, name: str, value: Any) -> None:
        replaces_weight = isinstance(vars(self).get(name), (Parameter, Buffer))
        if replaces_weight and not (value is None or isinstance(value, (Tensor, Module))):
            raise TypeError(
                f"Replacing {type(self).__name__}.{name} with a {type(value).__name__} would stop "
                f"it from being trained and saved. To set its value, write `.{name}.data = ...`."
            )
        super().__setattr__(name, value)

    def _expected(self, wanted: str, got: object, fix: str = "") -> InputError:
        """The error for an input that does not fit. `got` is its shape, or words."""
        got = f"shape {got}" if isinstance(got, tuple) else got
        error = InputError(
            f"{self.constructor_call()} expected {wanted}, but got {got}. {fix}".strip()
        )
        error.culprit, error.problem = id(self), str(error)
        return error

    def constructor_call(self) -> str:
        """The call that would build this module, as far as its attributes tell."""
        arguments = []
        for name, parameter in list(inspect.signature(type(self).__init__).parameters.items())[1:]:
            value = getattr(self, name, [])
            if parameter.default is True and not isinstance(value, (bool, list)):
                value = value is not None  # `bias=True` is kept as the bias itself
            value = getattr(value, "__name__", value)
            if _is_sizes(value) and len(set(value)) == 1 and name in PER_AXIS:
                value = value[0]
            if value is None or isinstance(value, (int, float, str)) or _is_sizes(value):
                if parameter.default is parameter.empty:
                    arguments.append(repr(value))
                elif value != parameter.default:
                    arguments.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __repr__(self) -> str:
        """This module, and each one inside it on a line of its own."""
        inner = (
            f"  {path}: {module.constructor_call()}" for path, module in self.named_modules()[1:]
        )
        return "\n".join([self.constructor_call(), *inner])

    def named_members(self) -> Iterator[tuple[str, Any]]:
        """Every module and tensor inside this one, once each, with its dotted path."""
        seen = set()
        unvisited: list[tuple[str, Any]] = [("", self)]
        while unvisited:
            path, item = unvisited.pop()
            if id(item) in seen or not isinstance(item, (Module, Tensor, list, tuple, dict)):
                continue
            seen.add(id(item))
            if isinstance(item, (Module, Tensor)):
                yield path, item
            if not isinstance(item, Tensor):
                inner = vars(item) if isinstance(item, Module) else item
                pairs = list(inner.items() if isinstance(inner, dict) else enumerate(inner))
                unvisited += [(f"{path}.{key}".lstrip("."), x) for key, x in pairs[::-1]]

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named "", and each one inside it, with its dotted path."""
        return [(path, item) for path, item in self.named_members() if isinstance(item, Module)]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each Parameter, frozen or not, and any other leaf that requires a gradient."""
        return [(path, item) for path, item in self.named_members() if _is_parameter(item)]

    def parameters(self) -> list[Tensor]:
        """The tensors to hand to an optimiser."""
        return [parameter for _, parameter in self.named_parameters()]

    def state_tensors(self) -> dict[str, Tensor]:
        """The parameters and buffers themselves, by name."""
        return {
            path: x for path, x in self.named_members() if _is_parameter(x) or isinstance(x, Buffer)
        }

    _state, _heading, _members = state_tensors, constructor_call, named_members

    def zero_grad(self) -> None:
        """Forget the parameters' gradients."""
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, or off if `mode` is False."""
        for _, module in self.named_modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Switch dropout off, and normalise with the running statistics."""
        return self.train(False)

    def state_dict(self) -> dict[str, Array]:
        """A copy of every parameter and buffer, by name."""
        return {path: tensor.numpy() for path, tensor in self.state_tensors().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Set every parameter and buffer. If anything does not fit, nothing changes."""
        tensors = self.state_tensors()
        arrays = {path: as_array(value) for path, value in state.items()}
        problems = [f"{path} is missing" for path in tensors if path not in arrays]
        for path, array in arrays.items():
            if path not in tensors:
                problems.append(f"{path} is not in the model")
            elif array.shape != tensors[path].shape:
                problems.append(f"{path} has shape {array.shape}, not {tensors[path].shape}")
            elif array.dtype.kind == "f" and tensors[path].dtype.kind != "f":
                problems.append(f"{path} holds {array.dtype}, not {tensors[path].dtype}")
        if problems:
            raise ValueError(f"This does not fit {type(self).__name__}: {'; '.join(problems)}.")
        for path, tensor in tensors.items():
            tensor.data = arrays[path]

    def astype(self, dtype: Any) -> Self:
        """Convert the parameters and buffers in place, so that the model computes in `dtype`."""
        if np.dtype(dtype).kind != "f":
            raise TypeError(f"Weights must be floating-point numbers, not {np.dtype(dtype)}.")
        for tensor in self.state_tensors().values():
            if tensor.dtype.kind == "f":
                tensor._assign(tensor._value.astype(dtype))
                tensor.grad = tensor.grad
        return self


def _is_parameter(item: Any) -> bool:
    if not isinstance(item, Tensor):
        return False
    return isinstance(item, Parameter) or (item.requires_grad and item.op is None)


def _is_sizes(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(size, int) for size in value)
