"""Carry a run of `fit` on from its checkpoint, exactly, and never from another run's."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_ann.engine.random import generator
from tinygrad_ann.nn import Module
from tinygrad_ann.training import archive
from tinygrad_ann.training.archive import Archive, FilePath
from tinygrad_ann.training.behaviour import Probes
from tinygrad_ann.training.history import History, Progress
from tinygrad_ann.training.origin import Origin, forget_loading
from tinygrad_ann.training.saving import restore, snapshot
from tinygrad_ann.training.trainer import Trainer


class Checkpoint:
    """The file of one run. `options` are the arguments of `fit` that the trainer does not hold."""

    def __init__(self, path: FilePath, trainer: Trainer, **options: Any) -> None:
        if not isinstance(trainer.model, Module):
            raise TypeError("checkpoint= saves the weights of an nn.Module: wrap the model in one.")
        self.file, self.trainer, self.model = archive.located(path), trainer, trainer.model
        self.fixed = {
            "x": trainer.inputs.fingerprint(),
            "y": trainer.targets.fingerprint(),
            "batch_size": trainer.batch_size,
            "shuffle": bool(trainer.shuffle),
            "loss": trainer.loss,
            "transform": trainer.transform,
            **options,
        }
        self.first_settings = self._settings()
        self.origin = Origin(self.file, self.model)
        self.probes = Probes(trainer, generator().bit_generator.state)
        with archive.scratch_beside(self.file) as scratch:
            scratch.touch()  # a folder that cannot be written shows now, not after an epoch

    def write(self, progress: Progress) -> None:
        """Save everything that the next epoch depends on."""
        saved = self._snapshot()
        if progress.best_weights is not None:  # so that `load` gives what `fit` would leave
            saved["latest"], saved["model"] = saved["model"], progress.best_weights
        saved["run"] |= {
            "history": vars(progress.history),
            "stop_requested": progress.stop_requested,
            "first_settings": self.first_settings,
            "last_settings": self._settings(),
            "origin": self.origin.facts,
            "first_random": self.probes.stream,
            "probes": self.probes.measure(),
        }
        archive.write(self.file, saved)
        self.origin.note_use()

    def resume(self, epochs: int, callback: Callable[[History], Any] | None) -> Progress:
        """Go back to the end of the last saved epoch, if there is one."""
        if not self.file.exists():
            return Progress()
        try:
            saved = archive.read(self.file)
            self._check(saved, epochs)
            self.origin.require_that_of(saved)
            history = History(**saved["run"]["history"])
            if not history.backend:  # release 0.1.0 did not say
                history.backend = ["eager"] * len(history.loss)
                history.reason = ["it ran before back ends were recorded"] * len(history.loss)
            self._restore_if_unedited(saved, partial(callback, history) if callback else None)
        except ValueError as error:
            raise ValueError(
                f"Cannot resume from {self.file}. {error} The file is untouched. To start afresh, "
                "delete it or pass another checkpoint= path."
            ) from None
        print(f"Resuming from {self.file}, after epoch {len(history.loss)}.", file=sys.stderr)
        self.origin.note_use()
        self.first_settings = saved["run"]["first_settings"]
        best_weights = saved["model"] if "latest" in saved else None
        return Progress(history, best_weights, saved["run"]["stop_requested"])

    def _snapshot(self) -> Archive:
        saved = snapshot(self.model, self.trainer.optimizer)
        if self.trainer.schedule is not None:
            saved["schedule"] = self.trainer.schedule.state_dict()
        return saved | {"run": {"random": generator().bit_generator.state}}

    def _restore(self, saved: Archive) -> None:
        optimizer, schedule = self.trainer.optimizer, self.trainer.schedule
        latest = {"model": saved.get("latest", saved["model"])}
        restore({"columns": self.model.fitted_columns} | saved | latest, self.model, optimizer)
        forget_loading(self.model)
        if schedule is not None:
            schedule.load_state_dict(saved["schedule"])
            optimizer.load_state_dict(saved["optimizer"])  # a callback has the last word
        generator().bit_generator.state = saved["run"]["random"]

    def _restore_if_unedited(self, saved: Archive, callback: Callable[[], Any] | None) -> None:
        """Load the run, and undo that if the program no longer computes what it did."""
        before, run = self._snapshot(), saved["run"]
        self._restore(saved)
        if "probes" not in run:  # release 0.1.0 kept none
            self.probes.stream = run["random"]
            return
        self.probes.stream = run["first_random"]
        try:
            changed = self.probes.first_changed(run["probes"])
            if changed and callback:  # which may set a variable that the loss reads
                callback()
                self._restore(saved)
                changed = self.probes.first_changed(run["probes"])
            if changed:
                raise ValueError(f"The {changed} computes something else than it did in that run.")
        except BaseException:
            self._restore(before)
            raise

    def _check(self, saved: Archive, epochs: int) -> None:
        if "run" not in saved:
            raise ValueError("It was written by tg.save, not by fit: read it with tg.load.")
        run, now = saved["run"], self._settings()
        first, last = run["first_settings"], run["last_settings"]
        differences = [
            f"{name} was {first.get(name)} and is now {now.get(name)}"
            for name in {**first, **now}
            if now.get(name) not in (first.get(name), last.get(name))  # a callback may change it
        ]
        if differences:
            raise ValueError(f"It belongs to a different run: {'; '.join(differences[:4])}.")
        if (done := len(run["history"]["loss"])) > epochs:
            raise ValueError(f"It has had {done} epochs, which is more than epochs={epochs}.")
        if self.trainer.schedule is not None:
            self.trainer.schedule.check_state_dict(saved["schedule"])

    def _settings(self) -> dict[str, str]:
        """What makes this run the one that it is, each as a line of text."""
        optimizer, schedule = self.trainer.optimizer, self.trainer.schedule
        settings = {name: _described(value) for name, value in self.fixed.items()}
        parts = {"optimizer": optimizer, "schedule": schedule}
        modules = {f"model.{path}".rstrip("."): each for path, each in self.model.named_modules()}
        for name, part in {**parts, **modules}.items():
            settings[name] = type(part).__name__ if part is not None else "None"
            settings |= {f"{name}.{key}": text for key, text in _arguments(part).items()}
        for name, parameter in self.model.named_parameters():
            frozen = "" if parameter.requires_grad else ", frozen"
            settings[f"model.{name}"] = f"{parameter.dtype} of shape {parameter.shape}{frozen}"
        names = [
            "optimizer",
            *(f"optimizer.group{i}" for i in range(1, len(optimizer.param_groups))),
        ]
        for name, group in list(zip(names, optimizer.param_groups))[1:]:
            settings |= {
                f"{name}.{key}": _described(group[key]) for key in group if key != "params"
            }
        # What a schedule changes at any step says nothing of which run this is.
        for name, twin in zip(names, schedule.for_each_group() if schedule else ()):
            settings[f"{name}.lr"] = _described(twin.base_lr)
            if getattr(schedule, "cycle_momentum", False):
                settings |= {f"{name}.momentum": "scheduled", f"{name}.betas": "scheduled"}
        return settings


def _arguments(part: object) -> dict[str, str]:
    """The constructor's arguments that `part` keeps as attributes."""
    names = inspect.signature(type(part).__init__).parameters
    return {name: _described(getattr(part, name)) for name in names if hasattr(part, name)}


def _described(value: Any) -> str:
    """Text that is the same in every process, as a repr with an address in it would not be."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, int | float):
        return f"{value:.15g}"
    if isinstance(value, str | None):
        return str(value)
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_described, value))})"
    if isinstance(value, partial):
        return _described([value.func, *value.args, *sorted(value.keywords.items())])
    return str(getattr(value, "__name__", type(value).__name__))
