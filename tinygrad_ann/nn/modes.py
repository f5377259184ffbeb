"""Put a model in training or evaluation mode, and put it back afterwards."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.random import generator
from tinygrad_ann.nn.module import Module, intercepting

# A Module, or any function of a batch.
Model: TypeAlias = Callable[..., Any]


def modules_of(model: Model) -> list[Module]:
    """The model and every module inside it. A plain function has none."""
    return [module for _, module in model.named_modules()] if isinstance(model, Module) else []


def _switch(model: Model, training: bool) -> Callable[[], None]:
    """Set the mode, and return a function that gives each module back the one that it had."""
    before = [(module, module.training) for module in modules_of(model)]
    # In a model that is already training, a part in evaluation mode was frozen on purpose.
    if isinstance(model, Module) and not (training and model.training):
        model.train(training)

    def undo() -> None:
        for module, mode in before:
            module.training = mode

    return undo


@contextmanager
def training_mode(model: Model) -> Iterator[None]:
    """Switch dropout and batch statistics on for the length of a `with` block."""
    undo = _switch(model, True)
    try:
        yield
    finally:
        undo()


def evaluation_mode(model: Model) -> AbstractContextManager[None]:
    """Switch them off: in a module, in a method's module, or in those that a function calls."""
    owner = getattr(model, "__self__", model)
    return _switched_off(owner) if isinstance(owner, Module) else _switched_off_when_called()


@contextmanager
def _switched_off_when_called() -> Iterator[None]:
    seen: dict[int, Module] = {}

    def switch_off(module: Module, run: Callable[[], Any]) -> Any:
        if id(module) not in seen:
            seen.update((id(each), each) for each in modules_of(module))
            stack.enter_context(_switched_off(module))
        return run()

    with ExitStack() as stack, intercepting(switch_off):
        yield


@contextmanager
def _switched_off(model: Module) -> Iterator[None]:
    """If threads share the model, it stays in evaluation mode until the last has finished."""
    with _switching:
        users, undo = _evaluated.get(id(model)) or (0, _switch(model, False))
        _evaluated[id(model)] = users + 1, undo
    try:
        yield
    finally:
        with _switching:
            users, undo = _evaluated.pop(id(model))
            if users > 1:
                _evaluated[id(model)] = users - 1, undo
            else:
                undo()


_switching = threading.Lock()
_evaluated: dict[int, tuple[int, Callable[[], None]]] = {}


@contextmanager
def restored(model: Model) -> Iterator[None]:
    """Afterwards, put back every module's attributes, the buffers and the random stream."""
    attributes = [(module, dict(vars(module))) for module in modules_of(model)]
    tensors = model.state_tensors().values() if isinstance(model, Module) else ()
    values = [(tensor, tensor.numpy()) for tensor in tensors]
    stream = generator().bit_generator.state
    try:
        yield
    finally:
        generator().bit_generator.state = stream
        for module, saved in attributes:
            module.__dict__ = saved
        for tensor, value in values:
            if not np.array_equal(value_of(tensor), value, equal_nan=True):
                tensor.data = value
