"""Call a model with other weights, or keep what each of its modules gave."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import copy
from typing import Any

from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, as_array
from tinygrad_ann.nn.constants import path_in
from tinygrad_ann.nn.members import members
from tinygrad_ann.nn.module import Module, intercepting

_substituting = threading.RLock()


def functional_call(
    model: Module, parameters: Mapping[str, Operand], /, *inputs: Any, **options: Any
) -> Any:
    """`model(*inputs)` with `parameters`, named as in `state_dict()`, in place of its own.

    Gradients reach the Tensors among them, so a model can be differentiated as a function of its
    weights. What is not given stays the model's own. Threads take turns at this, and no other may
    use the model meanwhile.
    """
    if not isinstance(model, Module) or not isinstance(parameters, Mapping):
        raise TypeError("Write functional_call(model, parameters, x), with a Module and a dict.")
    with _substituting, ExitStack() as undo:
        held = {path: item for path, item, _, _ in members(model, Module)}
        substitutes = {}
        for key, value in parameters.items():
            own = held.get(path_in(key))
            if own is None or isinstance(own, Module):
                raise ValueError(f"{type(model).__name__} has no {key}: see its state_dict().")
            if not is_tensor(value):
                value = Tensor(value, dtype=own.dtype) if is_tensor(own) else as_array(value)
            if value.shape != own.shape and key == path_in(key):
                raise ValueError(f"{key} must have the shape {own.shape}, not {value.shape}.")
            substitutes[id(own)] = value
        for attributes in [vars(module) for _, module in model.named_modules()]:
            for name, old in attributes.items():
                if (new := _substituted(old, substitutes)) is not old:
                    undo.callback(attributes.__setitem__, name, old)
                    attributes[name] = new
        return model(*inputs, **options)


def _substituted(item: Any, substitutes: dict[int, Operand]) -> Any:
    """`item`, its substitute, or a copy of a list, tuple or dict with the substitutes in it."""
    if not isinstance(item, (list, tuple, dict)):
        return substitutes.get(id(item), item)
    pairs = item.items() if isinstance(item, dict) else enumerate(item)
    changes = {key: new for key, x in pairs if (new := _substituted(x, substitutes)) is not x}
    if not changes:
        return item
    changed: Any = list(item) if isinstance(item, tuple) else copy(item)
    for key, new in changes.items():
        changed[key] = new
    return getattr(item, "_make", tuple)(changed) if isinstance(item, tuple) else changed


def activations(model: Module, /, *inputs: Any, **options: Any) -> dict[str, Any]:
    """Run `model`, and return each module's output by its path, still in the graph.

    The model's own is under "". A module's second call is under "path#2", and so on. After
    `backward()` each has its `.grad`, as a saliency map needs.
    """
    if not isinstance(model, Module):
        raise TypeError(f"activations needs a Module, not a {type(model).__name__}.")
    paths = {id(module): path for path, module in model.named_modules()}
    outputs: dict[str, Any] = {}
    calls = dict.fromkeys(paths, 0)

    def keep(module: Module, run: Callable[[], Any]) -> Any:
        output = run()
        if id(module) in paths:
            calls[id(module)] += 1
            path, call = paths[id(module)], calls[id(module)]
            outputs[path if call == 1 else f"{path}#{call}"] = output
        return output

    with intercepting(keep):
        model(*inputs, **options)
    return outputs
