"""Predict numbers, as a scikit-learn estimator."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import metrics
from sklearn.base import RegressorMixin
from sklearn.utils import metaestimators

from tinygrad_ann import nn, ops
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Operand
from tinygrad_ann.estimators.network import MLPEstimator, takes_batches


@pure
def _half_squared_error(output: Operand, target: Operand, reduction: Any = "mean") -> Operand:
    return nn.mse_loss(output, target, reduction) / 2


@pure
def _poisson(log_rate: Operand, count: Operand, reduction: Any = "mean") -> Operand:
    """Half the Poisson deviance. The network's output is the logarithm of its prediction."""
    log_count = ops.log(ops.where(count > 0, count, 1))
    each = ops.exp(log_rate) - count + count * (log_count - log_rate)
    return each.mean() if reduction == "mean" else each


_REGRESSION_LOSSES = {
    "poisson": _poisson,
    "squared_error": _half_squared_error,
    "absolute_error": nn.l1_loss,
    "huber": nn.huber_loss,
}


@dataclass(repr=False, eq=False, kw_only=True)
class MLPRegressor(RegressorMixin, MLPEstimator):  # type: ignore[misc]
    """A multilayer perceptron that predicts numbers, with the parameters of scikit-learn's.

    It adds `dropout`, any function as `activation`, and as `loss` "absolute_error", "huber" or
    any `loss(prediction, target)`. After `fit` it also has `validation_loss_curve_`,
    `hidden_activations(X)` and the network itself as `model_`. `compile` is as in `tg.fit`.
    """

    loss: Any = "squared_error"

    _LOSSES = (*_REGRESSION_LOSSES,)
    _METRIC = staticmethod(metrics.r2_score)

    @metaestimators.available_if(takes_batches)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows."""
        return self._partial_fit(X, y, sample_weight)

    @property
    def out_activation_(self) -> str:
        """What turns the outputs of `model_` into predictions."""
        return "exp" if self.model_ and self.loss == "poisson" else "identity"

    def _learn_targets(self, y: Array, classes: None) -> int:
        return math.prod(y.shape[1:])

    def _loss(self) -> Any:
        return self.loss if callable(self.loss) else _REGRESSION_LOSSES[self.loss]

    def _encoded(self, y: Array) -> Array:
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f'loss="poisson" is for counts, but y holds {y.min()}.')
        # As columns, like the outputs, so that a loss written by hand cannot broadcast them.
        return y.astype(self._layers()[0].weight.dtype).reshape(len(y), -1)

    def _decoded(self, outputs: Array) -> Array:
        outputs = np.exp(outputs) if self.loss == "poisson" else outputs
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
