"""Predict classes or sets of labels, as a scikit-learn estimator."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import metrics, utils
from sklearn.base import ClassifierMixin
from sklearn.utils import metaestimators, multiclass

from tinygrad_ann import nn, ops
from tinygrad_ann.engine.values import Array
from tinygrad_ann.estimators.network import MLPEstimator, takes_batches


@dataclass(repr=False, eq=False, kw_only=True)
class MLPClassifier(ClassifierMixin, MLPEstimator):  # type: ignore[misc]
    """A multilayer perceptron that predicts classes, with the parameters of scikit-learn's.

    It adds `dropout`, `class_weight` ("balanced" or a dict), any function as `activation`, and
    any `loss(logits, labels)`, which gets one logit per class. After `fit` it also has
    `validation_loss_curve_`, `hidden_activations(X)` and the network itself as `model_`.
    `compile` is as in `tg.fit`.
    """

    loss: Any = "log_loss"
    class_weight: Any = None

    _LOSSES = ("log_loss",)
    _METRIC = staticmethod(metrics.accuracy_score)

    @metaestimators.available_if(takes_batches)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows. The first call needs all the `classes`."""
        if not hasattr(self, "model_") and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if hasattr(self, "model_") and classes is not None and set(classes) != set(self.classes_):
            raise ValueError(f"classes={classes} is not the same as before: {self.classes_}.")
        if self.class_weight == "balanced":
            raise ValueError("A part of the data cannot be balanced: give class_weight a dict.")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class in `classes_`, for each row of `X`."""
        logits = self._one_per_class(self._outputs(X))
        probabilities: Array = (ops.sigmoid if self._multilabel else ops.softmax)(logits)
        return probabilities

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            logs: Array = np.log(self.predict_proba(X))
        return logs

    def _one_per_class(self, outputs: Array) -> Array:
        if self.n_outputs_ == len(self.classes_):
            return outputs
        return np.hstack([np.zeros_like(outputs), outputs])  # softmax([0, z]) is sigmoid(z)

    def _learn_targets(self, y: Array, classes: Any) -> int:
        multiclass.check_classification_targets(y)
        if y.ndim == 2 and not multiclass.is_multilabel(y):
            raise ValueError("A y with several columns must hold only 0 and 1: a column per label.")
        classes = multiclass.unique_labels(y if classes is None else classes)
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes}: a classifier needs two.")
        self.classes_, self._multilabel = classes, y.ndim == 2
        binary = len(self.classes_) == 2 and not (self._multilabel or callable(self.loss))
        return 1 if binary else len(self.classes_)

    def _loss(self) -> Any:
        if callable(self.loss):
            return self.loss
        if self._multilabel or self.n_outputs_ < len(self.classes_):
            return nn.binary_cross_entropy_with_logits
        return partial(nn.cross_entropy, from_logits=True)

    def _encoded(self, y: Array) -> Array:
        if self._multilabel:
            return y
        if y.ndim != 1 or (unknown := np.setdiff1d(y, self.classes_)).size:
            found = f"holds {unknown}" if y.ndim == 1 else f"has shape {y.shape}"
            raise ValueError(f"y {found}, but each row must be one of the classes {self.classes_}.")
        return np.searchsorted(self.classes_, y)

    def _decoded(self, outputs: Array) -> Any:
        if self._multilabel:
            return (outputs > 0).astype(int)
        return self.classes_[self._one_per_class(outputs).argmax(1)]

    def _weights(self, y: Array, sample_weight: Any) -> Array | None:
        weights = super()._weights(y, sample_weight)
        if self.class_weight is None:
            return weights
        by_class = utils.compute_sample_weight(self.class_weight, y)
        return super()._weights(y, by_class if weights is None else by_class * weights)

    def _split(self, y: Array, strata: Any = None) -> Any:
        # Keeping the classes' shares takes a row of each on both sides.
        counts, held = (
            np.unique(y, return_counts=True)[1],
            math.ceil(self.validation_fraction * len(y)),
        )
        can_stratify = counts.min() > 1 and len(counts) <= min(held, len(y) - held)
        return super()._split(y, y if can_stratify and not self._multilabel else None)

    @property
    def out_activation_(self) -> str:
        """What turns the outputs of `model_` into probabilities."""
        return "logistic" if self._multilabel or self.n_outputs_ == 1 else "softmax"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
