"""Independent answers that several test files check against."""

import numpy as np

import tinygrad_ann as tg


def finite_differences(f, x, step=1e-6):
    """The gradient of the plain, scalar-valued `f` at `x`, by central differences."""
    x = np.array(x, dtype=np.float64)
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[index] = step
        gradient[index] = (f(x + nudge) - f(x - nudge)) / (2 * step)
    return gradient


def leaf(data, name=None):
    return tg.Tensor(data, requires_grad=True, name=name)


def gradients_of(f, *values):
    """The gradient of `f(*values).sum()` for each value, through `backward`."""
    leaves = [leaf(value) for value in values]
    f(*leaves).sum().backward()
    return [x.grad for x in leaves]
