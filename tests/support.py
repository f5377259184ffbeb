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


def eager_step(loss_fn, optimizer):
    """What a compiled step must equal."""

    def step(*batch):
        optimizer.zero_grad()
        loss = loss_fn(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def assert_compiled_equals_eager(program, backend, tolerance=1e-9):
    """Run `program(compile)` both ways, compare the arrays that it returns, and return the step."""
    steps = []

    def compiled(loss_fn, optimizer):
        steps.append(tg.compile(loss_fn, optimizer, backend))
        return steps[-1]

    results = []
    for make_step in (eager_step, compiled):
        tg.manual_seed(0)
        results.append(program(make_step))
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    return steps[-1]
