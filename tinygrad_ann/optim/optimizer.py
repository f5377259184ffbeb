"""What every optimiser shares. A subclass supplies only its formula."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import is_
from typing import Any, Self, TypeAlias

import numpy as np

from tinygrad_ann.engine.access import gradient_of, set_gradient
from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value, fitted
from tinygrad_ann.nn.arguments import count
from tinygrad_ann.optim.blocks import LARGE, ParameterBlock, in_slices, lay_out
from tinygrad_ann.optim.clipping import clip_factor
from tinygrad_ann.optim.groups import ParameterGroup, group_settings, split_up
from tinygrad_ann.optim.settings import (
    BaseSetting,
    Limit,
    Setting,
    settings_of,
)
from tinygrad_ann.optim.versioned import StateDict, Versioned

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]

# State that decays is set to zero before it turns subnormal, which slows some processors greatly.
FLUSH_EVERY = 64


def flush(w: Value, state: Iterable[Value]) -> Value:
    """Zero the `state` that is nearly subnormal, in place, and return `w` without subnormals."""
    tiny = np.finfo(w.dtype).tiny
    for array in state:
        array[...] = np.where(np.abs(array) < min(float(tiny) * 1e8, 1e-30), 0, array)
    return np.where(np.abs(w) < tiny, 0, w)[()]  # as weight decay leaves it


@pure
class Optimizer(Versioned):
    """Updates parameters from their gradients, by one formula.

    A subclass names the arrays that it keeps for each parameter in `state_names`, and writes
    `update` and `constants`. If `update` treats each element on its own, set `pointwise = True`
    beside it, which makes it faster.

    A parameter that is frozen or has no gradient is skipped. With `max_grad_norm`, the update sees
    gradients whose joint norm is at most that; `.grad` itself stays as it is.

    `params` may also be groups with their own settings: `[{"params": [...], "lr": 0.1}, ...]`.
    """

    state_names: tuple[str, ...] = ()
    pointwise = False
    reevaluates = False  # whether one step computes the loss several times
    quick_update: tuple[Any, Any] = None, None  # an `update`, and a quicker equal for real arrays
    lr = Setting()
    max_grad_norm = Limit()
    _runs: list[ParameterBlock]  # the blocks, cut to suit the `_lags` of the last step
    _lags: list[int]

    def __init_subclass__(cls) -> None:
        if "update" in vars(cls) and "pointwise" not in vars(cls):
            cls.pointwise = False  # the parent's promise was about the parent's formula

    def __init__(self, params: Parameters, lr: float, max_grad_norm: float | None = None) -> None:
        numbers, self.group_values = split_up(self, params)
        self.params, self.group_numbers = list(numbers), list(numbers.values())
        for name in group_settings(self).keys() & vars(self).keys():  # set before this was called
            setattr(self, name, vars(self).pop(name))
        self.lr = lr
        self.max_grad_norm = max_grad_norm
        self.steps = [0] * len(self.params)  # how often each parameter has been updated
        # The start of the gradient that each of the last steps used, for `diagnose`.
        self.recent_gradients: deque[tuple[Tensor, Array]] = deque(maxlen=2)
        self._lay_out([()] * len(self.params))

    @property
    def evaluations(self) -> int:
        """How often one step is expected to compute the loss."""
        return 1

    # Groups

    @property
    def param_groups(self) -> list[ParameterGroup]:
        """For each group, a dict of its "params" and its settings, which may be assigned."""
        return [ParameterGroup(self, number) for number in range(len(self.group_values))]

    def group_of(self, position: int) -> Self:
        """This optimiser, with the settings that now apply to the parameter at `position`."""
        if not (number := self.group_numbers[position]):
            return self
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self) | self.group_values[number]
        return twin

    # The formula

    def constants(self, step: Any, lr: Any) -> tuple[Any, ...]:
        """The numbers that `update` needs at a parameter's `step`-th update, counted from 1."""
        return (lr,)

    def update(self, w: Value, g: Value, *state_and_constants: Any) -> tuple[Value, ...]:
        """Return the new weight and state. It may change the state in place, but not `w` or `g`."""
        raise NotImplementedError(f"{type(self).__name__} needs an update method.")

    # Training

    def zero_grad(self) -> None:
        """Forget the parameters' gradients."""
        for parameter in self.params:
            set_gradient(parameter, None)

    def descend(self, closure: Callable[[], Tensor], only_if_finite: bool = False) -> Tensor:
        """One whole step of training on the loss that `closure()` computes, which is returned."""
        self.zero_grad()
        loss = closure()
        loss.backward()
        if not only_if_finite or math.isfinite(loss.item()):
            self.step()
        return loss

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Update each parameter that has a gradient.

        If given, `closure()` computes the loss that supplies the gradients, which is returned.
        """
        loss = None if closure is None else self._evaluate(closure)
        self._follow_dtypes()
        grads: list[Value] = [gradient_of(p) if p.requires_grad else None for p in self.params]
        runs = self._runs_for(grads)
        if runs:
            last = runs[-1].positions[-1]
            self.recent_gradients.append((self.params[last], grads[last].flat[:8]))
        pairs = [run.weights_and_gradients(grads) for run in runs]
        if self.max_grad_norm is not None:
            factor = float(clip_factor([g for _, g in pairs], self.max_grad_norm))
            if factor != 1:
                pairs = [(w, g * factor) for w, g in pairs]

        for run, (w, g) in zip(runs, pairs):
            step = self.steps[run.positions[0]] + 1
            group = self.group_of(run.positions[0])
            # Slicing costs a copy, which only a formula with many passes wins back.
            if w.nbytes > LARGE and self.pointwise and len(run.state) > 1:
                run.assign(in_slices(partial(self._updated, group, step), w, g, run.state))
            else:
                run.assign(self._updated(group, step, w, g, run.state))
            for i in run.positions:
                self.steps[i] = step
        return loss

    def _runs_for(self, grads: list[Value]) -> list[ParameterBlock]:
        """The parameters with a gradient, together where they have missed equally many steps."""
        most = max(self.steps) + 1
        lags = [0 if g is None else most - done for g, done in zip(grads, self.steps)]
        if lags != self._lags:
            self._runs = [run for block in self._blocks for run in block.runs(lags)]
            self._lags = lags
        return self._runs

    def _updated(self, group: Self, step: int, w: Value, g: Value, state: Sequence[Array]) -> Value:
        """Apply the formula: return the new weight, and leave the new state in `state`."""
        constants, (plain, quick) = group.constants(step, group.lr), self.quick_update
        if type(self).update is plain and "update" not in vars(self) and w.ndim:
            new = quick(group, w, g, *state, *constants)[0]
        else:
            new = self._checked(group.update(w, g, *state, *constants), w, state)
        return flush(new, state) if step % FLUSH_EVERY == 0 else new

    def _checked(self, result: Any, w: Value, state: Sequence[Array]) -> Value:
        """The new weight in what `update` returned, whose new state goes into `state`."""
        if type(result) is not tuple or len(result) != 1 + len(state):
            names = ", ".join(("w", *self.state_names))
            raise TypeError(f"{type(self).__name__}.update must return the tuple ({names},).")
        new = result[0]
        is_like_w = type(new) is type(w) and new.dtype == w.dtype and new.shape == w.shape
        if not is_like_w or new.base is not None:  # a view, of the state perhaps, could change
            new = fitted(new, w, f"The weight from {type(self).__name__}.update")
        if not all(map(is_, state, result[1:])):
            for array, value in zip(state, list(map(np.array, result[1:]))):
                array[...] = value
        return new

    def _evaluate(self, closure: Callable[[], Tensor]) -> Tensor:
        """The closure's loss, with fresh gradients, whether or not it calls `backward` itself."""
        self.zero_grad()
        with using(recording=True):
            loss = closure()
            if not isinstance(loss, Tensor):
                raise TypeError(f"The closure must return the loss as a Tensor, not {loss!r}.")
            if all(gradient_of(p) is None for p in self.params):
                loss.backward()
        return loss

    # State

    @property
    def state(self) -> list[tuple[Array, ...]]:
        """For each parameter, the arrays named by `state_names`, in its shape and dtype."""
        self._follow_dtypes()
        return self._state

    def _follow_dtypes(self) -> None:
        if [p.dtype for p in self.params] != self._dtypes:  # as after `model.astype`
            self._lay_out(self._state)

    def _lay_out(self, old_state: Sequence[Sequence[Array]]) -> None:
        if any(p.dtype == np.float16 for p in self.params):
            raise TypeError(
                "float16 weights are too coarse to train: small updates would round to nothing. "
                "Train in float32, with model.astype(np.float32), and convert afterwards."
            )
        self._dtypes = [p.dtype for p in self.params]
        self._blocks = lay_out(
            self.params, self.group_numbers, len(self.state_names), self.pointwise
        )
        self._runs, self._lags = [], []
        each = range(1, len(self.params) + 1)  # a label of its own for every parameter
        views = {run.positions[0]: run.state for block in self._blocks for run in block.runs(each)}
        self._state = [views[i] for i in range(len(self.params))]
        for arrays, old_arrays in zip(self._state, old_state, strict=True):
            for array, old in zip(arrays, old_arrays):
                array[...] = old

    def __getstate__(self) -> dict[str, Any]:
        # A copy of a view is no longer a view, so a copied optimiser lays its state out again.
        return vars(self) | {"_blocks": [], "_runs": [], "_dtypes": []}

    def _named_state(self) -> dict[str, Array]:
        return {
            f"{name}.{i}": array
            for i, arrays in enumerate(self.state)
            for name, array in zip(self.state_names, arrays)
        }

    def _saved_settings(self) -> Iterator[tuple[str, int, BaseSetting[Any]]]:
        """Each setting of each group: its key in a state, the group's number, and its kind."""
        for number in range(len(self.group_values)):
            for name, kind in (group_settings if number else settings_of)(self).items():
                yield f"group{number}.{name}" if number else name, number, kind

    def state_dict(self) -> StateDict:
        """A copy of the hyperparameters, step counts and state, as a flat dict."""
        values = [vars(self), *self.group_values[1:]]
        return {
            **super().state_dict(),
            **{key: kind.saved(values[i][kind.name]) for key, i, kind in self._saved_settings()},
            **({"groups": np.array(self.group_numbers, np.int64)} if values[1:] else {}),
            "steps": np.array(self.steps, np.int64),
            **{key: array.copy() for key, array in self._named_state().items()},
        }

    def check_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raise the error that `load_state_dict` would, if any, and change nothing."""
        arrays = self._read(state)
        for key, _, kind in self._saved_settings():
            kind.checked(arrays[key].tolist())
        if "groups" in arrays and arrays["groups"].tolist() != self.group_numbers:
            raise ValueError("This state has the parameters in other groups.")
        for steps in arrays["steps"].tolist():
            count("A step count", steps, least=0)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`. If anything does not fit, nothing changes."""
        self.check_state_dict(state)
        state = self._read(state)
        for key, number, kind in self._saved_settings():
            if kind.joint:
                setattr(self, key, state[key].tolist())
            else:
                self.param_groups[number][kind.name] = state[key].tolist()
        self.steps[:] = map(int, state["steps"])
        for key, array in self._named_state().items():
            array[...] = state[key]

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in settings_of(self))
        return f"{type(self).__name__}({settings})"
