"""Keep what happened in each epoch, and show it while training."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any


@dataclass
class History:
    """What `fit` returns. Each list has one entry per epoch, or none if it does not apply."""

    loss: list[float] = field(default_factory=list)
    """The mean loss over the training samples, each taken as its batch was trained on."""
    lr: list[float] = field(default_factory=list)
    """The learning rate at the start of the epoch."""
    val_loss: list[float] = field(default_factory=list)
    """The mean loss over the validation set, after the epoch."""
    val_accuracy: list[float] = field(default_factory=list)
    """The accuracy on the validation set, if the model is a classifier."""
    best_epoch: int | None = None
    """The index of the epoch with the lowest validation loss."""

    def latest(self) -> str:
        """The last epoch's figures, as one line."""
        curves = {"loss": self.loss, "val_loss": self.val_loss, "val_accuracy": self.val_accuracy}
        return ", ".join(f"{name} {curve[-1]:.4g}" for name, curve in curves.items() if curve)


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
