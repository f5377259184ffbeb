"""Keep what happened in each epoch, and show it while training."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tinygrad_ann.engine.values import Array


@dataclass
class History:
    """What `fit` returns. Each list has one entry per epoch, or none if it does not apply."""

    loss: list[float] = field(default_factory=list)
    """The training samples' mean loss (or sum, with reduction="sum"), as each was trained on."""
    lr: list[float] = field(default_factory=list)
    """The learning rate at the start of the epoch."""
    val_loss: list[float] = field(default_factory=list)
    """The validation set's mean loss (or sum, with reduction="sum"), after the epoch."""
    val_accuracy: list[float] = field(default_factory=list)
    """The accuracy on the validation set, if the model is a classifier."""
    best_epoch: int | None = None
    """The index of the epoch with the lowest validation loss (to within `min_delta`)."""
    backend: list[str] = field(default_factory=list, compare=False)
    """What ran the epoch's steps: "native", "numpy", or "eager" if any was not compiled."""
    reason: list[str] = field(default_factory=list, compare=False)
    """Why it was that."""
    compile_from: int | None = field(default=0, compare=False)
    """The number of steps that a run must reach for compiling to pay, or None if it never will."""

    def latest(self) -> str:
        """The last epoch's figures, as one line."""
        curves = {"loss": self.loss, "val_loss": self.val_loss, "val_accuracy": self.val_accuracy}
        return ", ".join(f"{name} {curve[-1]:.4g}" for name, curve in curves.items() if curve)


@dataclass
class Progress:
    """How far a run has come: what it needs, besides its model and optimiser, to go on."""

    history: History = field(default_factory=History)
    best_weights: dict[str, Array] | None = None
    stop_requested: bool = False  # by the callback

    def note_validation(self, loss: float, accuracy: float | None, min_delta: float) -> bool:
        """Add an epoch's figures, and say whether it is the best so far."""
        history = self.history
        best = math.inf if history.best_epoch is None else history.val_loss[history.best_epoch]
        history.val_loss.append(loss)
        if accuracy is not None:
            history.val_accuracy.append(accuracy)
        if improved := loss < best - min_delta:
            history.best_epoch = len(history.val_loss) - 1
        return improved

    def is_over(self, epochs: int, patience: int | None) -> bool:
        """Whether the epochs or the patience have run out, or the callback has had enough."""
        done, best = len(self.history.loss), self.history.best_epoch
        waited = done if best is None else done - 1 - best
        return (
            self.stop_requested or done >= epochs or (patience is not None and waited >= patience)
        )


@contextmanager
def progress_bar(wanted: bool, done: int, total: int) -> Iterator[Any]:
    """A bar that counts batches in a terminal or a notebook. In a log, there is None."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (wanted and watched):
        yield None
        return
    from tqdm import tqdm

    with tqdm(initial=done, total=total, unit="batch", dynamic_ncols=True) as bar:
        yield bar
