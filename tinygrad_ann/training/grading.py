"""Turn a classifier's outputs into answers, and count the right ones."""

from __future__ import annotations

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.values import Array, Shape


class NotClasses(ValueError):
    """The outputs and labels are not those of a classifier."""


def decision_cut(outputs: Array, labels: Array | None = None) -> float:
    """The value above which an output means yes: 0.5 for probabilities, and 0 for logits.

    Outputs that all lie between 0 and 1 are probabilities. Others may be too, as those of a model
    fitted to 0 and 1 by squared error are: then the reading that comes closer to `labels` wins.
    """
    known = ~np.isnan(outputs.ravel())
    outputs = outputs.ravel()[known].astype(float).clip(-1e100, 1e100)
    if np.all((outputs >= 0) & (outputs <= 1)):
        return 0.5
    if labels is None:
        return 0.5 if outputs.min() > -0.25 and 0.75 < outputs.max() < 1.25 else 0.0
    yes = labels.ravel()[known] > 0.5
    as_given, as_logits = (np.mean((p - yes) ** 2) for p in (outputs, ops.sigmoid(outputs)))
    cut = 0.5 if as_given < as_logits and labels.min() >= 0 else 0.0
    if yes.any() and not yes.all():
        _require_near_cut(outputs, yes, cut)
    return cut


def _require_near_cut(outputs: Array, yes: Array, cut: float) -> None:
    """Raise if the outputs tell the classes apart well, but only far from `cut`."""
    # A cut's score is the share of noes below it, less the share of yeses: 1 is perfect.
    votes = np.where(yes, -1 / yes.sum(), 1 / (~yes).sum())
    if votes[outputs <= cut].sum() < 0.5:
        levels, positions = np.unique(outputs, return_inverse=True)
        scores = np.bincount(positions, votes).cumsum()
        best = levels[scores.argmax() :][:2].mean()
        if scores.max() >= 0.8 and abs(best) > 1:
            raise ValueError(
                f"These outputs tell the two classes apart at about {best:.3g}, so they are "
                "neither logits, which are cut at 0, nor probabilities, which are cut at 0.5. Say "
                "where to cut them, with threshold=."
            )


class Grader:
    """Takes outputs and labels a batch at a time, and keeps one number for each label."""

    def __init__(self) -> None:
        self._outputs: list[Array] = []  # or the chosen classes, if the labels are class numbers
        self._labels: list[Array] = []
        self._numbered = False
        self._one_hot = True

    def add(self, outputs: Array, labels: Array, ignored: int | None = None) -> None:
        """Take a batch, without the positions whose label is `ignored`."""
        classes = outputs.shape[-1] if outputs.ndim else 1
        self._numbered = classes > 1 and _squeezed(outputs.shape[:-1]) == _squeezed(labels.shape)
        if self._numbered:
            outputs = _chosen(outputs)
        elif _squeezed(outputs.shape) != _squeezed(labels.shape):
            raise NotClasses(
                f"The model's outputs have shape {outputs.shape}, but y has shape {labels.shape}. "
                "Give one class number for each row of outputs."
            )
        width = 1 if self._numbered or outputs.ndim < 2 or ignored is not None else classes
        outputs, labels = outputs.reshape(-1, width), labels.reshape(-1, width)
        if ignored is not None:
            counted = labels[:, 0] != ignored
            outputs, labels = outputs[counted], labels[counted]
        self._check(labels, classes)
        self._outputs.append(outputs)
        self._labels.append(labels)

    def _check(self, labels: Array, classes: int) -> None:
        if self._numbered:
            wrong = (labels < 0) | (labels >= classes) | (labels != labels.astype(int))
            allowed = f"the whole numbers 0 to {classes - 1}"
        else:
            wrong, allowed = ((labels < 0) | (labels > 1)) & (labels != -1), "0 and 1, or −1 and 1"
            if labels.shape[1] > 1:
                self._one_hot &= np.allclose(labels.sum(1), 1, atol=0.05) and labels.min() >= 0
                if not self._one_hot:  # such as the grey pixels of an autoencoder
                    wrong |= labels != labels.astype(int)
        if wrong.any():
            raise NotClasses(
                f"y holds {labels[wrong][0]}, but this model's labels are {allowed}. Accuracy "
                "is for classifiers: judge other models by their loss."
            )

    def accuracy(self, cut: float | None = None) -> float:
        """The share of right answers, where an output above `cut` means yes."""
        outputs, labels = np.concatenate(self._outputs), np.concatenate(self._labels)
        if not labels.size:
            raise NotClasses("Every label is the one to ignore, so there is no accuracy.")
        if self._numbered:
            return float(np.mean(outputs == labels))
        if self._one_hot and labels.shape[1] > 1:
            return float(np.mean(_chosen(outputs) == labels.argmax(1)))
        cut = decision_cut(outputs, labels) if cut is None else cut
        return float(np.mean(np.where(labels > 0.5, outputs > cut, outputs <= cut)))


def _chosen(scores: Array) -> Array:
    """The class with the largest score, or −1, which is never right, beside a NaN."""
    return np.where(np.isnan(scores).any(-1), -1, scores.argmax(-1))


def _squeezed(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]
