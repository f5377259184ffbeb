"""Save a model and its optimiser to a file, and load them again."""

from __future__ import annotations

from itertools import zip_longest

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.nn import Module
from tinygrad_ann.optim import Optimizer
from tinygrad_ann.training import archive
from tinygrad_ann.training.archive import Archive, FilePath
from tinygrad_ann.training.interrupts import held_interrupts


def save(path: FilePath, model: Module, optimizer: Optimizer | None = None) -> None:
    """Write the model's weights and running statistics, and the optimiser's state if it is given.

    The file is safetensors, with a format version and a checksum. If the save fails or is killed,
    a file that was at `path` stays whole.
    """
    _require_module("save", model)
    archive.write(path, snapshot(model, optimizer))


def load(path: FilePath, model: Module, optimizer: Optimizer | None = None) -> None:
    """Set `model`, and `optimizer` if it is given, from a file of `save` or `fit(checkpoint=)`.

    Build them as they were built for saving: a file holds numbers, and no code. If it is damaged
    or does not fit, there is an error and nothing changes.
    """
    _require_module("load", model)
    saved = archive.read(path)
    try:
        restore(saved, model, optimizer)
    except ValueError as error:
        raise ValueError(f"Cannot load {path}. {error}") from None


def snapshot(model: Module, optimizer: Optimizer | None) -> Archive:
    """The sections of an archive that describe a model and its optimiser."""
    saved: Archive = {"model": model.state_dict(), "columns": model.fitted_columns}
    if optimizer is None:
        return saved
    return saved | {
        "optimizer": optimizer.state_dict(),
        "optimized": {"parameters": _optimized(model, optimizer)},
        "outside": {key: tensor.numpy() for key, tensor in _outside(model, optimizer).items()},
    }


def restore(saved: Archive, model: Module, optimizer: Optimizer | None) -> None:
    """Undo `snapshot`, entirely or not at all."""
    if optimizer is not None:
        _check_optimizer(saved, model, optimizer)
    with held_interrupts():
        model.load_state_dict(saved["model"])  # the last check, and the first change
        model.fitted_columns = saved.get("columns", {})
        if optimizer is not None:
            optimizer.load_state_dict(saved["optimizer"])
            for position, tensor in _outside(model, optimizer).items():
                tensor.data = saved["outside"][position]


def _check_optimizer(saved: Archive, model: Module, optimizer: Optimizer) -> None:
    if "optimizer" not in saved:
        raise ValueError("It was saved without an optimiser: load only the model.")
    # An optimiser's state goes by position, and two layers may well have the same shape.
    then, now = saved["optimized"]["parameters"], _optimized(model, optimizer)
    for old, new in zip_longest(then, now, fillvalue="nothing"):
        if old != new:
            raise ValueError(f"Its optimiser updated {old} where this one updates {new}.")
    optimizer.check_state_dict(saved["optimizer"])


def _outside(model: Module, optimizer: Optimizer) -> dict[str, Tensor]:
    """What the optimiser updates besides the model, such as a loss's own weights, by position."""
    inside = set(model.parameters())
    return {str(i): p for i, p in enumerate(optimizer.params) if p not in inside}


def _optimized(model: Module, optimizer: Optimizer) -> list[str]:
    names = {tensor: name for name, tensor in model.named_parameters()}
    return [f"{names.get(p, 'outside')} {list(p.shape)}" for p in optimizer.params]


def _require_module(function: str, model: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(
            f"Write tg.{function}(path, model), where the model is an nn.Module, "
            f"not a {type(model).__name__}."
        )
