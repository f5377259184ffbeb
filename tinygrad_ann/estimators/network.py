"""Turn scikit-learn's parameters into a model, an optimiser and a call of `fit`."""

from __future__ import annotations

import copy
import math
import warnings
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, Self, get_args

import numpy as np
from sklearn import utils
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import validation

from tinygrad_ann import nn, optim, training
from tinygrad_ann.compiler.backends import Backend
from tinygrad_ann.engine.mode import no_grad
from tinygrad_ann.engine.random import using_generator
from tinygrad_ann.engine.values import Array
from tinygrad_ann.estimators.coefficients import weights_attribute
from tinygrad_ann.estimators.objective import penalised, weighted, with_weights
from tinygrad_ann.nn.modes import training_mode
from tinygrad_ann.training.history import History
from tinygrad_ann.training.samples import Samples

_ACTIVATIONS = {"identity": None, "logistic": "sigmoid"}  # where scikit-learn's names differ
_CHOICES = {
    "solver": ("adam", "sgd", "lbfgs"),
    "learning_rate": ("constant", "invscaling", "adaptive"),
    "compile": (None, False, True, *get_args(Backend)),
}
_CHECKS = {"accept_sparse": "csr", "ensure_all_finite": False}  # Samples finds NaN sooner
_AUTO_BATCH_SIZE = 200
_PREDICTION_ROWS = 1024


@dataclass
class _Plateau:
    """Counts the epochs in a row that have not lowered the loss by `tol`."""

    tol: float
    patience: float
    best: float = math.inf
    waited: int = 0

    def note(self, loss: float) -> None:
        self.waited = 0 if loss < self.best - self.tol else self.waited + 1
        self.best = min(self.best, loss)

    @property
    def reached(self) -> bool:
        return self.waited > self.patience


@dataclass(repr=False, eq=False)
class MLPEstimator(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share. Each adds how its targets are encoded and scored."""

    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 1e-4
    dropout: float = 0.0
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    compile: Any = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train until the loss stops falling, on `X_val` and `y_val` if they are given."""
        X, y = self._begin(X, y, fresh=not (self.warm_start and hasattr(self, "model_")))
        weights, held_out = self._weights(y, sample_weight), None
        if X_val is not None or y_val is not None:
            X_val, y_val = self._checked(X_val, y_val, reset=False)
            held_out = X_val, y_val, self._weights(y_val, None)
        elif self.early_stopping and self.solver != "lbfgs":
            kept, held = self._split(y)
            held_out = X.part(held), y[held], None if weights is None else weights[held]
            X, y, weights = X.part(kept), y[kept], None if weights is None else weights[kept]

        self._optimizer: optim.Optimizer | None = self._new_optimizer()
        converged = self._train(X, y, weights, held_out, self.max_iter)
        if not converged:
            message = f"The loss was still falling after max_iter={self.max_iter} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        X, y = self._begin(X, y, not hasattr(self, "model_"), classes)
        if self._optimizer is None or self._optimizer.reevaluates:
            self._optimizer = self._new_optimizer()
        self._train(X, y, self._weights(y, sample_weight), None, epochs=1)
        return self

    def hidden_activations(self, X: Any) -> list[Array]:
        """For each hidden layer, its neurons' outputs, with one row per sample."""
        outputs = [self._inputs(X)]
        for layer in self._layers()[:-1]:
            outputs.append(training.predict(layer, outputs[-1], _PREDICTION_ROWS))
        return outputs[1:]

    coefs_ = weights_attribute("weight", "Each layer's weights, of shape (inputs, neurons).")
    intercepts_ = weights_attribute("bias", "Each layer's biases.")

    def _layers(self) -> list[nn.Layer]:
        return [layer for layer in self.model_.layers if isinstance(layer, nn.Layer)]

    def _inputs(self, X: Any) -> Any:
        validation.check_is_fitted(self, "model_")
        return validation.validate_data(self, X, reset=False, **_CHECKS)

    def _outputs(self, X: Any) -> Array:
        inputs = self._inputs(X)
        return training.predict(self.model_, inputs, _PREDICTION_ROWS)

    def _checked(self, X: Any, y: Any, reset: bool) -> Any:
        X, y = validation.validate_data(
            self, X, y, reset=reset, multi_output=True, order="C", **_CHECKS
        )
        y = y.toarray() if hasattr(y, "toarray") else y
        return Samples(X, "X"), utils.column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _begin(self, X: Any, y: Any, fresh: bool, classes: Any = None) -> Any:
        """Check the settings and the data, and build a new network if `fresh`."""
        self._check_settings()
        X, y = self._checked(X, y, reset=fresh)
        hidden = np.ravel(self.hidden_layer_sizes).tolist()
        design = {
            "hidden_layer_sizes": hidden,
            "activation": self.activation,
            "dropout": self.dropout,
        }
        if not fresh:
            for name, value in self._design.items():
                if design[name] != value:
                    raise ValueError(
                        f"warm_start and partial_fit keep the network, which has {name}={value!r}. "
                        f"For {design[name]!r}, start afresh with sklearn.clone(estimator)."
                    )
            return X, y
        self._design: dict[str, Any] = design
        sizes = [X.shape[1], *hidden]
        dtype = np.float32 if X.values.dtype == np.float32 else np.float64
        activation = self.activation
        if isinstance(activation, str):
            activation = _ACTIVATIONS.get(activation, activation)
        seed = utils.check_random_state(self.random_state).randint(2**31, size=4, dtype=np.int64)
        generator = np.random.default_rng(seed)
        layers: list[nn.Module] = []
        with using_generator(generator):
            for n_in, n_out in pairwise(sizes):
                layers.append(nn.Layer(n_in, n_out, copy.deepcopy(activation), dtype=dtype))
                layers += [nn.Dropout(self.dropout)] if self.dropout else []
            self.n_outputs_ = self._learn_targets(y, classes)
            layers.append(nn.Layer(sizes[-1], self.n_outputs_, None, dtype=dtype))
        self._generator = generator
        self.model_ = nn.Sequential(*layers).eval()
        self.n_layers_, self.t_ = len(sizes) + 1, 0
        self._optimizer = None
        self.loss_curve_: list[float] = []
        self.validation_loss_curve_: list[float] = []
        self.validation_scores_: list[float] = []
        return X, y

    def _check_settings(self) -> None:
        for name, allowed in _CHOICES.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if not callable(self.loss) and self.loss not in self._LOSSES:
            raise ValueError(f"loss must be a function or in {self._LOSSES}, not {self.loss!r}.")
        for name in ("alpha", "tol", "power_t", "learning_rate_init"):
            utils.check_scalar(getattr(self, name), name, Real, min_val=0)
        utils.check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        if self.n_iter_no_change != math.inf:
            utils.check_scalar(self.n_iter_no_change, "n_iter_no_change", Integral, min_val=1)
        for size in np.ravel(self.hidden_layer_sizes):
            utils.check_scalar(size, "Each of hidden_layer_sizes", Integral, min_val=1)
        utils.check_scalar(
            self.validation_fraction, "validation_fraction", Real, min_val=0, max_val=1
        )
        if self.batch_size != "auto":
            utils.check_scalar(self.batch_size, "batch_size", Integral, min_val=1)
        if not 0 <= self.dropout < 1 or (self.dropout and self.solver == "lbfgs"):
            raise ValueError(f"dropout must be in [0, 1), and 0 for lbfgs, not {self.dropout}.")

    def _weights(self, y: Array, sample_weight: Any) -> Array | None:
        if sample_weight is None:
            return None
        weights: Array = utils.check_array(
            sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight"
        )
        if weights.shape != (len(y),):
            raise ValueError(f"sample_weight must have shape ({len(y)},), not {weights.shape}.")
        if weights.min() < 0 or not weights.any():
            raise ValueError("Sample weights must not be negative, nor all be zero.")
        return weights

    def _split(self, y: Array, strata: Any = None) -> Any:
        seed = int(self._generator.integers(2**31))
        return train_test_split(
            np.arange(len(y)),
            test_size=self.validation_fraction,
            random_state=seed,
            stratify=strata,
        )

    def _new_optimizer(self) -> optim.Optimizer:
        params, lr = self.model_.parameters(), self.learning_rate_init
        if self.solver == "lbfgs":
            limits = self.max_iter, self.max_fun
            return optim.LBFGS(params, 1.0, *limits, tolerance_grad=self.tol, history_size=10)
        if self.solver == "sgd":
            nesterov = bool(self.nesterovs_momentum and self.momentum)
            return optim.SGD(params, lr, self.momentum, nesterov=nesterov)
        return optim.Adam(params, lr, (self.beta_1, self.beta_2), self.epsilon)

    def _train(self, X: Any, y: Array, weights: Array | None, held_out: Any, epochs: int) -> bool:
        """Train for up to `epochs`, and say whether the loss stopped falling."""
        rows = len(y)
        size = rows if self.solver == "lbfgs" else self.batch_size
        size = min(_AUTO_BATCH_SIZE if size == "auto" else int(size), rows)
        loss, targets, batch_weight = self._loss(), self._encoded(y), float(size)
        watched = held_out and (held_out[0], self._encoded(held_out[1]))
        if weights is not None:
            loss, targets = weighted(loss, targets), with_weights(targets, weights)
            watched = held_out and (held_out[0], with_weights(watched[1], held_out[2]))
            batch_weight *= float(weights.mean())
        objective = penalised(loss, self.model_, float(self.alpha) / (2 * batch_weight))
        plateau = _Plateau(self.tol, self.n_iter_no_change)

        def after_epoch(history: History) -> bool:
            self._record(history, rows, held_out)
            plateau.note((history.val_loss or history.loss)[-1])
            self._adjust_rate(plateau)
            return plateau.reached

        with using_generator(self._generator):
            history = training.fit(
                self.model_,
                X,
                targets,
                loss=objective,
                optimizer=self._optimizer,
                epochs=1 if self.solver == "lbfgs" else epochs,
                batch_size=size,
                shuffle=self.shuffle and size < rows,
                validation=watched,
                callback=after_epoch,
                # The callback does the stopping. This only brings the best weights back.
                patience=epochs if held_out and self.early_stopping else None,
                progress=False,
                compile=self.compile,
            )
        self.history_ = history
        self.n_iter_, converged = len(history.loss), plateau.reached
        if self._optimizer is not None and self._optimizer.reevaluates:
            # Its one step held all the iterations, and gave the loss from before them.
            self.n_iter_ = max(self._optimizer.steps)
            converged = self.n_iter_ < self.max_iter
            outputs = self._raw_outputs(X)
            with no_grad(), training_mode(self.model_):
                self.loss_curve_.append(float(objective(outputs, targets)))
        self.loss_, self.best_loss_ = self.loss_curve_[-1], min(self.loss_curve_)
        self.best_validation_score_ = max(self.validation_scores_, default=None)
        return converged

    def _adjust_rate(self, plateau: _Plateau) -> None:
        sgd = self._optimizer
        if not isinstance(sgd, optim.SGD):
            return
        if self.learning_rate == "invscaling":
            sgd.lr = self.learning_rate_init / (self.t_ + 1) ** self.power_t
        elif self.learning_rate == "adaptive" and plateau.reached and sgd.lr > 1e-6:
            sgd.lr, plateau.waited = sgd.lr / 5, 0

    def _record(self, history: History, rows: int, held_out: Any) -> None:
        self.t_ += rows
        self.loss_curve_.append(history.loss[-1])
        if held_out:
            self.validation_loss_curve_.append(history.val_loss[-1])
            predicted = self._decoded(self._raw_outputs(held_out[0]))
            score = self._METRIC(held_out[1], predicted, sample_weight=held_out[2])
            self.validation_scores_.append(float(score))
        if self.verbose:
            print(f"Iteration {len(self.loss_curve_)}: {history.latest()}")

    def _raw_outputs(self, X: Any) -> Array:
        return training.predict(self.model_, X, _PREDICTION_ROWS)

    def predict(self, X: Any) -> Array:
        """The prediction for each row of `X`."""
        predictions: Array = self._decoded(self._outputs(X))
        return predictions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def takes_batches(estimator: MLPEstimator) -> bool:
    """Whether the estimator can offer `partial_fit`."""
    return estimator.solver != "lbfgs"
