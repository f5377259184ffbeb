"""Tell an edited program from the one that wrote a checkpoint, by what it computes.

A probe is a function that returns a few numbers. They are saved, and worked out again on resuming.
"""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import constant, value_of
from tinygrad_ann.engine.purity import is_pure
from tinygrad_ann.engine.random import using_generator
from tinygrad_ann.engine.values import Array
from tinygrad_ann.nn.modes import evaluation_mode, restored
from tinygrad_ann.training.trainer import Trainer

_ROWS = 32  # spread over the data, besides one of each class
_MOST_CLASSES = 1000
_REPEATS = 30  # enough to see a coin tossed inside a transform or a model


class Probes:
    """The probes of a run, which began when the library's generator was in the state `stream`."""

    def __init__(self, trainer: Trainer, stream: Mapping[str, Any]) -> None:
        self.trainer, self.stream = trainer, stream
        self._probes: dict[str, Callable[[], list[float]]] = {
            "model, loss or transform": self._losses_in_evaluation,
            "model or loss, in training mode,": self._losses,
            "optimiser": self._update,
            "schedule": self._rates,
        }

    def measure(self) -> dict[str, list[float]]:
        """What each probe gives now."""
        return {part: self._run(part) for part in self._probes}

    def first_changed(self, saved: Mapping[str, list[float]]) -> str | None:
        """A part that surely computes something else. One that varies anyway shows nothing."""

        def afresh(part: str) -> list[float]:
            self.trainer.first_batch = None
            return self._run(part)

        self._batches()  # a transform that fails must do so here, and not in `_run`
        for part, numbers in saved.items():
            now = self._run(part)
            if _agree(now, numbers) or not _agree(self._run(part), now):
                continue
            if all(_agree(afresh(part), now) for _ in range(_REPEATS)):
                return part
        return None

    def _run(self, part: str) -> list[float]:
        try:
            with np.errstate(all="ignore"):
                return self._probes[part]()
        except Exception:  # a probe asks what training never does, so failing is an answer too
            return []

    def _batches(self) -> list[tuple[Array, Array]]:
        trainer, size = self.trainer, int(self.trainer.batch_sizes[0])
        if trainer.transform is not None:  # it may keep a count, so it is not called without need
            rng = np.random.default_rng()
            rng.bit_generator.state = self.stream
            with using_generator(rng):
                return [trainer.first_batch or trainer.batch(trainer.draw_order()[:size])]
        rows, targets = np.linspace(0, len(trainer.inputs) - 1, _ROWS).astype(int), trainer.targets
        if not targets.sparse and targets.values.size == len(targets):
            firsts = np.unique(targets.values, return_index=True)[1]
            rows = np.r_[rows, firsts] if len(firsts) <= _MOST_CLASSES else rows
        rows = np.unique(rows)
        return list(map(trainer.batch, np.resize(rows, (-(-len(rows) // size), size))))

    def _losses(self) -> list[float]:
        model, losses, batches = self.trainer.model, [], self._batches()
        with restored(model), _own_streams():
            for x, y in batches:
                output = model(constant(x))
                # Against the wrong targets, even a perfect model's loss shows how it is computed.
                losses += [self.trainer.loss(output, each.copy()) for each in (y, y[::-1])]
        return [float(np.sum(value_of(loss))) for loss in losses]

    def _losses_in_evaluation(self) -> list[float]:
        with evaluation_mode(self.trainer.model):
            return self._losses()

    def _update(self) -> list[float]:
        optimizer = self.trainer.optimizer
        if is_pure(optimizer):  # its settings say everything
            return []
        twin, w = copy.copy(optimizer), optimizer.params[0]
        g = np.cos(np.arange(w.size)).reshape(w.shape)
        state = [np.full(w.shape, 0.5) for _ in twin.state_names]
        results = twin.update(g / 2, g, *state, *twin.constants(3, 1.0))
        return [float(np.mean(each * g)) for each in results]

    def _rates(self) -> list[float]:
        if (schedule := self.trainer.schedule) is None:
            return []
        steps = [schedule.steps * i // 8 for i in range(9)]
        return [float(twin.rate(step)) for twin in schedule.for_each_group() for step in steps]


def _agree(a: list[float], b: list[float]) -> bool:
    """To within the rounding of another processor."""
    scale = np.nan_to_num(np.abs(b), posinf=0).max(initial=0)
    return len(a) == len(b) and np.allclose(a, b, rtol=1e-5, atol=1e-6 * scale, equal_nan=True)


@contextmanager
def _own_streams() -> Iterator[None]:
    """Seed NumPy's and Python's global generators for a while, and leave ours to chance.

    So dropout shows nothing, and a checkpoint does not depend on how a release draws its masks.
    """
    before = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    random.seed(0)
    try:
        with using_generator(np.random.default_rng()):
            yield
    finally:
        np.random.set_state(before[0])  # noqa: NPY002
        random.setstate(before[1])
