"""L-BFGS: learn the curvature of the loss from how its gradient changes, and step like Newton."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from tinygrad_ann.engine.access import gradient_of
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array
from tinygrad_ann.optim.line_search import Trial, strong_wolfe
from tinygrad_ann.optim.optimizer import Optimizer, Parameters
from tinygrad_ann.optim.settings import Count, Setting, Switch
from tinygrad_ann.optim.versioned import StateDict


class LBFGS(Optimizer):
    """A quasi-Newton method, for a smooth loss that is the same at every call: no mini-batches.

    One `step(closure)` makes up to `max_iter` iterations, with about `max_eval` calls of the
    closure, and remembers the last `history_size` of them. It stops early once the gradient is
    within `tolerance_grad`, or the loss or the weights change by less than `tolerance_change`
    (for a loss below 1, by less than that share of it). The line search keeps the loss from ever
    rising; `line_search_fn=None` takes steps of `lr`.
    """

    reevaluates = True
    max_iter = Count()
    max_eval = Count()
    tolerance_grad = Setting()
    tolerance_change = Setting()
    history_size = Count()
    line_search = Switch()
    _growing = "history"

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe"] | None = "strong_wolfe",
    ) -> None:
        super().__init__(params, lr)
        if len(self.param_groups) > 1:
            raise ValueError("LBFGS moves all the parameters as one vector, so it has no groups.")
        if line_search_fn not in ("strong_wolfe", None):
            raise ValueError(f"line_search_fn is 'strong_wolfe' or None, not {line_search_fn!r}.")
        self.max_iter, self.history_size = max_iter, history_size
        # The extra calls leave even a single iteration room for a whole line search.
        self.max_eval = max(self.max_iter * 5 // 4, 25) if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.line_search = line_search_fn is not None

        # All parameters are treated as one float64 vector.
        self._edges = np.cumsum([p.size for p in self.params])
        self._last_move = self._last_gradient = np.zeros(self._edges[-1])
        self._history: list[tuple[Array, Array, float]] = []  # move, gradient change, their dot
        self._evaluations = 0

    @property
    def evaluations(self) -> int:
        """About one for each iteration."""
        return self.max_iter

    def descend(self, closure: Callable[[], Tensor], only_if_finite: bool = False) -> Tensor:
        """`step(closure)`, which never moves from a loss that is not finite."""
        return self.step(closure)

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor:
        """Lower the loss that `closure()` computes and returns. Returns the loss from before."""
        if closure is None:
            raise TypeError(
                "LBFGS computes the loss several times in a step, so it needs a function that "
                "does that: optimizer.step(lambda: loss(model(x), y))."
            )
        if self.max_grad_norm is not None:
            raise ValueError("LBFGS needs the true gradient: leave max_grad_norm at None.")
        self._follow_dtypes()
        first_loss = self._evaluate(closure)
        self._evaluations = 1
        loss, gradient = float(first_loss.item()), self._gradient()
        reached = [gradient_of(p) is not None and p.requires_grad for p in self.params]
        movable = np.repeat(reached, [p.size for p in self.params])

        for iteration in range(1, self.max_iter + 1):
            if not self.tolerance_grad < np.abs(gradient).max() < math.inf:
                break
            self._remember(self._last_move, gradient - self._last_gradient)
            direction = self._direction(gradient) * movable
            start = Trial(0.0, loss, float(gradient @ direction), gradient)
            self._last_move, self._last_gradient = np.zeros_like(gradient), gradient
            slight = self.tolerance_change * min(1.0, abs(loss))
            if start.slope >= -slight or not self.lr:
                break
            end = self._move(closure, start, direction, last=iteration == self.max_iter)
            self._last_move = end.length * direction
            if not end.length:  # the history misleads, so the next step starts afresh
                self._history = []
            self.steps[:] = [count + moved for count, moved in zip(self.steps, reached)]
            still = np.abs(self._last_move).max() <= self.tolerance_change
            if still or abs(end.loss - loss) <= slight or self._evaluations >= self.max_eval:
                break
            loss, gradient = end.loss, end.gradient
        return first_loss

    def _remember(self, move: Array, change: Array) -> None:
        curvature = float(move @ change)
        # Only a loss that curves upward has a minimum to aim at.
        if curvature > 1e-8 * np.linalg.norm(move) * np.linalg.norm(change):
            self._history = [*self._history, (move, change, curvature)][-self.history_size :]

    def _direction(self, gradient: Array) -> Array:
        """−H⁻¹·gradient, for the Hessian H that fits the history, without ever forming H."""
        direction, shares = -gradient, []
        for move, change, curvature in reversed(self._history):
            shares.append(move @ direction / curvature)
            direction -= shares[-1] * change
        if self._history:
            _, change, curvature = self._history[-1]
            direction *= curvature / (change @ change)
        for move, change, curvature in self._history:
            direction += (shares.pop() - change @ direction / curvature) * move
        return direction

    def _move(
        self, closure: Callable[[], Tensor], start: Trial, direction: Array, last: bool
    ) -> Trial:
        """Go along `direction`. If the closure raises, the weights go back to where they were."""
        origin = np.concatenate([value_of(p) for p in self.params], axis=None, dtype=np.float64)
        probe = partial(self._probe, closure, origin, direction)
        length = self.lr
        if not any(self.steps):  # nothing is known yet about the scale of the problem
            length /= max(1.0, float(np.abs(start.gradient).sum()))
        end = start
        try:
            if self.line_search:
                resolution = self.tolerance_change / np.abs(direction).max()
                with np.errstate(all="ignore"):  # a trial that overshoots is simply rejected
                    end = strong_wolfe(
                        probe, start, length, resolution, self.max_eval - self._evaluations
                    )
            else:
                end = start._replace(length=length) if last else probe(length)
        finally:
            self._place(origin + end.length * direction if end.length else origin)
        return end

    def _probe(
        self, closure: Callable[[], Tensor], origin: Array, direction: Array, length: float
    ) -> Trial:
        self._place(origin + length * direction)
        loss, gradient = self._evaluate(closure).item(), self._gradient()
        self._evaluations += 1
        return Trial(length, loss, float(gradient @ direction), gradient)

    def _place(self, weights: Array) -> None:
        for p, part in zip(self.params, np.split(weights, self._edges[:-1])):
            if p.requires_grad:
                p.data = part.reshape(p.shape)

    def _gradient(self) -> Array:
        parts = [
            np.zeros(p.size) if gradient_of(p) is None else gradient_of(p) for p in self.params
        ]
        return np.concatenate(parts, axis=None, dtype=np.float64)

    def state_dict(self) -> StateDict:
        """A copy of the hyperparameters and the history, oldest first, as a flat dict."""
        pairs = np.reshape([pair[:2] for pair in self._history], (-1, 2, self._edges[-1]))
        return super().state_dict() | {
            "history": pairs,
            "last_move": self._last_move.copy(),
            "last_gradient": self._last_gradient.copy(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`. If anything does not fit, nothing changes."""
        super().load_state_dict(state)
        self._history = []
        for move, change in np.array(state["history"], np.float64):
            self._remember(move, change)
        self._last_move = np.array(state["last_move"], np.float64)
        self._last_gradient = np.array(state["last_gradient"], np.float64)
