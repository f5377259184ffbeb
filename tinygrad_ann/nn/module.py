"""Build a model out of parts. A Module finds its own parameters, wherever it keeps them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, Self, TypeAlias
from weakref import ref

import numpy as np

from tinygrad_ann.engine.access import take_over
from tinygrad_ann.engine.graph import refuse_to_cut
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, as_array
from tinygrad_ann.nn import constants
from tinygrad_ann.nn.columns import require_known_columns
from tinygrad_ann.nn.members import members
from tinygrad_ann.nn.pytorch_state import is_torch_tensor, torch_arrays
from tinygrad_ann.nn.saved_state import loaded, require_fit

PER_AXIS = (
    "kernel_size",
    "stride",
    "padding",
    "output_padding",
    "dilation",
)  # where (3, 3) is written as 3
# Given a module that is being called and a function that runs it, it returns the output.
Interceptor: TypeAlias = Callable[["Module", Callable[[], Any]], Any]
_interceptors: ContextVar[tuple[Interceptor, ...]] = ContextVar("interceptors", default=())


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Send each call of a module through `interceptor`, in this thread, for a `with` block."""
    token = _interceptors.set((*_interceptors.get(), interceptor))
    try:
        yield
    finally:
        _interceptors.reset(token)


class LeftOut(NamedTuple):
    """What `load_state_dict(strict=False)` did not set, and what it did not use."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Parameter(Tensor):
    """A tensor that a Module learns: a leaf that requires a gradient."""

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, name: str | None = None, dtype: Any = None
    ) -> None:
        if isinstance(data, Tensor):
            refuse_to_cut(data, "A new Parameter")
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
    bias_names: Sequence[str] = ("bias",)  # the attributes that penalties leave out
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
            run = self.forward
            for interceptor in _interceptors.get():
                run, inputs, options = interceptor, (self, partial(run, *inputs, **options)), {}
            return run(*inputs, **options)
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
        found = members(self, Module)
        return ((path, item) for path, item, _, _ in found if isinstance(item, (Module, Tensor)))

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named "", and each one inside it, with its dotted path."""
        return [(path, x) for path, x, _, _ in members(self, Module) if isinstance(x, Module)]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each Parameter, frozen or not, and any other leaf that requires a gradient."""
        return [(path, x) for path, x, _, _ in members(self, Module) if _is_parameter(x)]

    def parameters(self) -> list[Tensor]:
        """The tensors to hand to an optimiser."""
        return [parameter for _, parameter in self.named_parameters()]

    def state_tensors(self) -> dict[str, Tensor]:
        """The parameters and buffers themselves, by name."""
        return {
            path: x for path, x in self.named_members() if _is_parameter(x) or isinstance(x, Buffer)
        }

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
        """A copy of every parameter and buffer, and of any plain Tensor or array, by name."""
        tensors = self.state_tensors()
        plain = constants.constants_among(members(self, Module), tensors)
        return {path: tensor.numpy() for path, tensor in tensors.items()} | constants.saved(plain)

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> LeftOut:
        """Undo `state_dict`. If anything does not fit, nothing changes.

        Unless `strict`, names that only one side has are left out, and returned.
        """
        if any(map(is_torch_tensor, state.values())):
            raise TypeError(
                "These are PyTorch's tensors, and it lays dense weights out the other way round. "
                "Use model.load_torch_state(torch_model.state_dict()), with nothing transposed."
            )
        tensors, modules = self.state_tensors(), dict(self.named_modules())
        plain = constants.constants_among(members(self, Module), tensors)
        weights, setters = {}, []
        for key, value in state.items():
            path, array = constants.path_in(key), as_array(value_of(value))
            if path in tensors or (path == key and path not in plain):
                weights[path] = array
            else:
                setters.append(constants.setter(key, array, plain.get(path), modules))
        missing = [path for path in tensors if path not in weights]
        left_out = LeftOut(missing, [path for path in weights if path not in tensors])
        if not strict:
            tensors = {path: tensor for path, tensor in tensors.items() if path in weights}
            weights = {path: weights[path] for path in tensors}
        require_fit(self, weights, {path: value_of(tensor) for path, tensor in tensors.items()})
        for path, tensor in tensors.items():
            tensor.data = weights[path]
            if tensor.ndim:
                loaded[id(value_of(tensor))] = value_of(tensor)
        for set_constant in setters:
            set_constant()
        return left_out

    def load_torch_state(
        self, state: Mapping[str, Any] | str | PathLike[str], strict: bool = True
    ) -> LeftOut:
        """Take the weights of the same PyTorch model, from a state dict or a safetensors file."""
        arrays = torch_arrays(state)
        for path, module in self.named_modules():  # outer ones first, as they may rename
            prefix = f"{path}." if path else ""
            keys = [key for key in arrays if key.startswith(prefix)]
            own = module.from_torch({key.removeprefix(prefix): arrays.pop(key) for key in keys})
            arrays |= {prefix + key: array for key, array in own.items()}
        return self.load_state_dict(arrays, strict)

    def from_torch(self, state: dict[str, Array]) -> dict[str, Array]:
        """This module's part of a PyTorch state, with its own entries named and shaped as here."""
        return state

    def astype(self, dtype: Any) -> Self:
        """Convert the parameters and buffers in place, so that the model computes in `dtype`."""
        if np.dtype(dtype).kind != "f":
            raise TypeError(f"Weights must be floating-point numbers, not {np.dtype(dtype)}.")
        for tensor in self.state_tensors().values():
            if tensor.dtype.kind == "f":
                take_over(tensor, value_of(tensor).astype(dtype))
                tensor.grad = tensor.grad
        return self


def _is_parameter(item: Any) -> bool:
    if not isinstance(item, Tensor):
        return False
    return isinstance(item, Parameter) or (item.requires_grad and item.op is None)


def _is_sizes(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(size, int) for size in value)
