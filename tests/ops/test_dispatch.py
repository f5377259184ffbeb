"""NumPy's own functions, given a Tensor: a right result, or an error with the fix."""

import traceback

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, special, stats

import tinygrad_ann as tg
from support import finite_differences, gradients_of, leaf
from tinygrad_ann import Tensor, nn

A = np.array([[3.0, 1.0], [-1.0, 2.5]])
X = np.array([[0.7, -1.2], [1.9, 0.4]])


@pytest.mark.parametrize(
    "f",
    [
        lambda t: A * t,
        lambda t: A @ t,
        lambda t: np.float32(3) * t,
        lambda t: np.float64(3) ** t - A / t + A % t,
        lambda t: np.sum(np.sin(t)),
        lambda t: np.linalg.solve(A, t),
        lambda t: np.linalg.norm(t, axis=1) + np.linalg.slogdet(t).logabsdet,
        lambda t: np.linalg.matrix_power(t, 3) + np.linalg.matrix_power(t, -2),
        lambda t: np.linalg.multi_dot([A, t, t[0]]),
        lambda t: np.clip(t, a_min=0, a_max=1),
        lambda t: np.amax(t, axis=0) + np.fabs(t) + np.radians(t) + np.around(t),
        lambda t: np.sum(t, axis=0, dtype=None, out=None),
        lambda t: np.reshape(t, 4, order="C"),
        lambda t: np.add.reduce(t) + np.multiply.accumulate(t, 1) + np.logaddexp.reduce(t),
        lambda t: np.subtract.outer(t, t[0]),
        lambda t: np.full_like(t, t[0, 0]) * t,
        lambda t: np.zeros_like(t) + t * np.size(t),
        lambda t: np.concatenate([A, t, [[1, 2]]]),
        lambda t: np.average(t) + np.average(t, axis=1, weights=t[1]),
        lambda t: np.kron(t, A[0]),
        lambda t: np.cross(t.ravel()[:3], t.ravel()[1:]),
        lambda t: np.polyval(t[0], t),
        lambda t: np.fliplr(t) * np.flipud(t),
        lambda t: np.reshape(t, (1, 4), order="F") + t.flatten("F") * t.reshape(4, order="F"),
        lambda t: np.ravel(np.copy(t, order="F"), order="F"),
        lambda t: np.sort(t, kind="stable") + np.sort(t, 0, stable=True),
        lambda t: np.diff(t, prepend=0, append=t[:, :1]),
        lambda t: np.einsum(t, [0, 1], A, [1, 2], [2, 0]) + np.einsum(t, [30, 2], t[0], [...]),
        lambda t: np.real(t) * np.conj(t) + np.imag(t) + np.real_if_close(t) + t.conj().real,
        lambda t: np.angle(t) + np.angle(t, deg=True) + np.fix(t) + np.divmod(t, 0.27)[1],
        lambda t: np.vstack([t, A], casting="same_kind") + np.nan_to_num(t[0], copy=True),
        lambda t: np.logaddexp2(t, t[0]),
        lambda t: np.hstack(np.atleast_2d(t[0], t[1, 1])) + np.hstack(np.atleast_1d(t[0], 1)),
        lambda t: np.dstack(np.atleast_3d(t, A)),
        lambda t: np.stack(np.broadcast_arrays(t[0], t[:, :1])) + np.unstack(t, axis=1)[0],
        lambda t: np.fft.fftshift(np.diagflat(t, 1)) * np.fft.ifftshift(np.diagflat(t, -1), 0),
        lambda t: np.vecdot(t, A) + np.vecdot(t, t, axis=0) + np.linalg.vecdot(A, t, axis=0),
        lambda t: np.matvec(t, t) + np.vecmat(t[0], t) if hasattr(np, "matvec") else t,
        lambda t: np.linalg.matmul(t, np.linalg.outer(t[0], t[1])) + np.linalg.tensordot(t, A),
        lambda t: np.linalg.cross(np.tile(t[0], 2)[1:], np.linalg.matrix_transpose(t).ravel()[1:]),
        lambda t: np.cross(np.vstack([t, A[0]]), np.vstack([A, t[0]]), axis=0),
        lambda t: np.linalg.diagonal(t * t[:, None]) + np.linalg.trace(t * t[:, None], offset=1),
        lambda t: np.linalg.cholesky(t + 3 * np.eye(2), upper=True),
        lambda t: np.linalg.vector_norm(t, ord=3, keepdims=True) + np.linalg.vector_norm(t, axis=0),
        lambda t: np.linalg.matrix_norm(t) + np.linalg.matrix_norm(t, ord="nuc", keepdims=True),
        lambda t: np.linalg.cond(t) + np.linalg.cond(t, -2) + np.linalg.cond(t, 1),
        lambda t: np.linalg.tensorinv(t[:, None]) + np.linalg.tensorsolve(t[:, None], t[0], [1]),
        lambda t: np.linalg.svd(t, hermitian=True).S + np.linalg.pinv(t, hermitian=True),
        lambda t: np.linalg.svd(t, compute_uv=False) + np.linalg.qr(t, "r"),
        lambda t: np.linspace(t[0], 3, 4, retstep=True)[1] + np.trapezoid(t, dx=t[0, 0]),
        lambda t: np.quantile(t, t[1, 1]) + np.interp(t, [0, 1], [2, 5], left=t[0, 0]),
        lambda t: np.delete(t, np.argmax(t)) + np.insert(t[0], np.argmin(t[0]), 7),
    ],
)
def test_numpy_code_stays_in_the_graph(f):
    result = f(leaf(X))
    assert isinstance(result, Tensor)
    assert_allclose(result.numpy(), f(X))
    expected = finite_differences(lambda x: np.sum(np.sin(f(x))), X)
    assert_allclose(gradients_of(lambda t: np.sin(f(t)), X)[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    "f",
    [
        np.shape,
        np.ndim,
        np.isnan,
        np.zeros_like,
        np.argmax,
        np.count_nonzero,
        np.nanargmax,
        np.isreal,
        np.linalg.matrix_rank,
        lambda t: np.full_like(t, 2, dtype=int),
        lambda t: np.allclose(X, b=t),
        lambda t: np.array_equal(t, t),
        lambda t: np.all(t > 0),
        lambda t: np.where(t > 0)[0],
        lambda t: np.argsort(t, axis=0, kind="stable"),
        lambda t: A[t > 0],
        lambda t: A[tg.argmax(t[0])],
        lambda t: A[tg.argmax(t, 1), 0],
        lambda t: A[tg.argmax(t[:1], 1)],
    ],
)
def test_with_no_derivative_to_lose_the_result_is_plain(f):
    result = f(leaf(X))
    assert type(result) is type(f(X))
    assert_array_equal(result, f(X), strict=True)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.fft.fft, r"numpy\.fft\.fft has no derivative rule.*t\.numpy\(\)"),
        (np.spacing, "spacing has no derivative rule"),
        (lambda t: np.add.at(A.copy(), [0], t[0]), r"add\.at"),
        (lambda t: np.copyto(A.copy(), t), "copyto"),
        (lambda t: np.sum(t, where=X > 0), r"tg\.where"),
        (lambda t: np.sum(t, dtype=np.float32), "astype"),
        (lambda t: np.sum(t, 0, np.float32), "positional"),
        (lambda t: np.max(t, initial=5), "initial"),
        (lambda t: np.add(t, 1, where=X > 0), "where="),
        (lambda t: np.exp(t, dtype=np.float32), "dtype="),
        (lambda t: np.exp(t, out=A.copy()), "in place"),
        (lambda t: np.sum([t, t]), r"tg\.stack"),
        (lambda t: np.sum([t[0, 0], t[0, 1]]), r"tg\.stack"),
        (lambda t: np.array([t[0, 0], 1.0]), r"tg\.stack"),
        (lambda t: A.dot(t), "write array @ t"),
        (lambda t: pd.DataFrame(A) @ t, r"frame\.to_numpy\(\) @ t"),
        (lambda t: pd.Series(A[0]).dot(t), r"frame\.to_numpy\(\) @ t"),
        (lambda t: np.full(3, t[0, 0]), r"tg\.full"),
        (special.logsumexp, r"tg\.logsumexp"),
        (special.softmax, r"tg\.softmax"),
        (special.j0, "j0 has no derivative rule"),
        (lambda t: linalg.solve_triangular(A, t), r"tg\.solve_triangular"),
        (lambda t: stats.norm.logpdf(0.5, loc=t), r"write the formula.*norm\.logpdf"),
        (lambda t: t * 1j, "Complex"),
        (lambda t: np.array([1j, 2]) * t, "Complex"),
        (lambda t: t.astype(complex), "Complex"),
        (lambda t: t + np.array([1, None]), "real numbers"),
    ],
)
def test_what_is_not_supported_is_refused(f, message):
    with pytest.raises(TypeError, match=message):
        f(leaf(X))


def test_adding_into_an_array_works_only_if_no_gradient_is_lost():
    total = alias = np.zeros((2, 2))
    with pytest.raises(TypeError, match=r"array = array \+ t"):
        total += leaf(X)
    assert not total.any()
    total += Tensor(X)
    with tg.no_grad():
        total += leaf(X)
    assert total is alias
    assert_array_equal(total, 2 * X)


def test_a_series_or_frame_on_the_left_stays_in_the_graph():
    (gradient,) = gradients_of(lambda t: pd.Series(A[0]) * t + (pd.DataFrame(A) - t), X)
    assert_array_equal(gradient, [A[0] - 1] * 2)


def test_storing_a_tensor_in_an_array_is_refused():
    with pytest.raises((TypeError, ValueError)) as raised:
        np.zeros(2)[0] = leaf(1.0)
    assert "tg.stack" in f"{raised.value} {raised.value.__cause__}"


def test_a_list_of_finished_losses_can_be_averaged():
    w, losses = leaf(1.0), []
    for _ in range(2):
        losses.append(w**2)
        losses[-1].backward()
        w.data += 2
    assert np.mean(losses) == 5


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B"])
def test_minimising_over_a_models_input_needs_no_grad_and_the_error_says_so(method):
    model = nn.Linear(2, 2).astype(np.float64)
    model.weight.data, model.bias.data = A, [1, -2]
    both = tg.value_and_grad(lambda x: (model(x) ** 2).sum())
    with pytest.raises((TypeError, ValueError)) as raised:  # SciPy puts its own error on top
        optimize.minimize(both, X[0], jac=True, method=method)
    assert "with tg.no_grad()" in "".join(traceback.format_exception(raised.value))
    with tg.no_grad():
        found = optimize.minimize(both, X[0], jac=True, method=method)
    assert_allclose(found.x @ A, [-1, 2], atol=1e-4)
