"""HIPS autograd."""

from types import SimpleNamespace
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.scipy.special import expit

from benchmarks import formulas, problems
from benchmarks.spec import Trial


def softmax(x: Any, axis: int) -> Any:
    shift = np.max(autograd.tracer.getval(x), axis=axis, keepdims=True)
    exponentials = anp.exp(x - shift)
    return exponentials / anp.sum(exponentials, axis=axis, keepdims=True)


MISSING_NAMES = {
    "relu": lambda x: anp.maximum(x, 0),
    "sigmoid": expit,
    "softmax": softmax,
    "solve": anp.linalg.solve,
    "slogdet": anp.linalg.slogdet,
}
xp = SimpleNamespace(**vars(anp) | MISSING_NAMES)


def operations(family: str, shape: list[int]) -> Trial:
    x, c = problems.operands(family, shape)
    formula = formulas.FAMILIES[family]
    gradient = autograd.grad(lambda x: formula(xp, x, c).sum())
    return Trial(lambda: gradient(x), lambda: np.abs(gradient(x)).sum())


def derivatives(kind: str) -> Trial:
    return problems.derivative_trial(anp, autograd, kind)
