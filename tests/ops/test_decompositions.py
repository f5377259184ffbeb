"""Where eigenvalues repeat or a matrix loses rank: the right derivative, or an error."""

import numpy as np
import pytest
from numpy.linalg import eigh, eigvals, eigvalsh, norm, pinv, qr, svd, svdvals
from numpy.testing import assert_allclose
from ops.test_operations import check_derivatives
from scipy import linalg

import tinygrad_ann as tg
from support import assert_compiled_equals_eager, finite_differences, gradients_of, leaf
from tinygrad_ann import optim

RNG = np.random.default_rng(0)
TURN, TALL, WEIGHTS = (
    qr(RNG.normal(size=(3, 3))).Q,
    RNG.normal(size=(5, 3)),
    RNG.normal(size=(3, 3)),
)
RANK_ONE = np.outer([1.0, 2, 2], [1, 2, 2])
REPEATING = [np.eye(3), TURN @ np.diag([2.0, 2, 5]) @ TURN.T, RANK_ONE, np.zeros((3, 3))]
OF_VALUES = [
    lambda a: np.exp(eigvalsh(a) / 4).sum(),
    lambda a: (eigh(a).eigenvalues ** 2).sum(),
    lambda a: np.cos(svdvals(a)).sum(),
    lambda a: (svd(a).S ** 2).sum(),
]


def rebuilt(a):
    w, v = eigh(a)
    return ((v * w) @ v.T * WEIGHTS).sum()


def rebuilt_from_svd(a):
    u, s, vh = svd(a)
    return ((u * s) @ vh * WEIGHTS).sum()


@pytest.mark.parametrize("a", REPEATING)
@pytest.mark.parametrize("f", OF_VALUES)
def test_a_function_of_repeated_values_has_a_first_derivative_and_refuses_a_second(f, a):
    expected = finite_differences(f, a)
    assert_allclose(tg.grad(f)(a), expected, atol=1e-7)
    assert_allclose(tg.jvp(f, (a,), (WEIGHTS,))[1], (expected * WEIGHTS).sum(), atol=1e-7)
    with pytest.raises(ValueError, match="repeat"):
        tg.hessian(f)(a)
    with pytest.raises(ValueError, match="repeat"):
        tg.jvp(tg.grad(f), (a,), (WEIGHTS,))
    with pytest.raises(ValueError, match="repeat"):
        tg.grad(lambda a: tg.jvp(f, (a,), (WEIGHTS,))[1])(a)


def test_a_second_derivative_through_a_zero_singular_value_is_refused():
    with pytest.raises(ValueError, match="are 0"):
        tg.hessian(OF_VALUES[3])(np.diag([2.0, 1, 0]))


@pytest.mark.parametrize("a", [*REPEATING, np.diag([0.0, 0, 1])])
@pytest.mark.parametrize("f", [rebuilt, rebuilt_from_svd])
def test_the_vectors_of_repeated_values_are_refused_even_where_their_gradient_is_zero(f, a):
    with pytest.raises(ValueError, match="repeat"):
        f(leaf(a)).backward()
    with pytest.raises(ValueError, match="repeat"):
        tg.jvp(f, (a,), (WEIGHTS,))
    with pytest.raises(ValueError, match="repeat"):
        tg.vmap(tg.grad(f))(np.stack([WEIGHTS, a]))


PICKED_OUT = [
    (lambda a: eigh(a).eigenvectors[:, -1] ** 2 @ WEIGHTS[0], RANK_ONE),
    (lambda a: svd(a).Vh[0] ** 2 @ WEIGHTS[0], RANK_ONE),
    (lambda a: svd(a).Vh[-1] ** 2 @ WEIGHTS[0], TALL * [1, 1, 0] @ TURN),  # a null vector
    (lambda a: (svd(a).U[:, :3] ** 3).sum(), TALL),
    (lambda a: (qr(a, "complete").Q[:, :3] ** 3).sum() + qr(a, "complete").R.sum(), TALL),
]


@pytest.mark.parametrize(("f", "a"), PICKED_OUT)
def test_a_vector_that_is_picked_out_is_not_spoiled_by_the_rest(f, a):
    expected = finite_differences(f, a)
    assert_allclose(gradients_of(f, a)[0], expected, atol=1e-7)
    assert_allclose(tg.vmap(tg.grad(f))(np.stack([a, a]))[1], expected, atol=1e-7)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("f", "a"), PICKED_OUT)
def test_the_same_when_compiled(f, a, backend):
    def program(compile):
        scale = leaf(1.0)
        step = compile(lambda: f(a * scale) * scale, optim.SGD([scale], lr=0.01))
        return [step(), step(), step()], scale.numpy()

    assert_compiled_equals_eager(program, backend)


def test_matrix_norms_at_their_kinks():
    assert_allclose(tg.grad(norm)(TURN, "nuc"), TURN, atol=1e-12)
    assert_allclose(tg.grad(norm)(np.eye(3), 2), np.eye(3) / 3)
    assert not tg.grad(norm)(np.zeros((2, 3)), "nuc").any()
    assert not tg.grad(norm)(np.zeros((2, 3)), 2).any()


def test_small_values_are_not_taken_for_ties():
    sizes = np.array([1e-15, 1e-14, 1])
    for values in (eigvalsh, svdvals, eigvals):
        (gradient,) = gradients_of(lambda a, values=values: np.log(values(a)), np.diag(sizes))
        assert_allclose(gradient, np.diag(1 / sizes))


def test_the_pseudo_inverse_has_every_derivative_at_repeats_and_at_a_constant_low_rank():
    check_derivatives(pinv, pinv, [np.eye(4, 3)], RNG)
    product = lambda a, b: pinv(a @ b, rcond=1e-10)
    check_derivatives(product, product, [TALL[:, :2], WEIGHTS[:2]], RNG)
    assert np.linalg.lstsq(leaf(RANK_ONE), TALL[0])[2] == 1


@pytest.mark.parametrize(
    ("f", "a", "message"),
    [
        (lambda a: pinv(a, rcond=0.5), np.diag([1, 0.3]), "cut-off"),
        (lambda a: qr(a).Q, RANK_ONE, "not independent"),
        (lambda a: qr(a, "complete").Q, TALL, "mode='reduced'"),
        (lambda a: svd(a).U, TALL, "full_matrices=False"),
        (eigvals, [[0.0, -1], [1, 0]], "complex"),
        (eigvals, [[1.0, 1], [0, 1]], "full set of eigenvectors"),
        (eigh, TALL, r"square matrix, not shape \(5, 3\)"),
        (svd, [1.0], "needs a matrix"),
        (lambda a: tg.solve_triangular(a, [1, 2]), np.eye(3), "cannot solve"),
    ],
)
def test_what_has_no_derivative_or_makes_no_sense_is_refused(f, a, message):
    with pytest.raises(ValueError, match=message):
        gradients_of(f, a)


@pytest.mark.parametrize("lower", [False, True])
def test_a_large_triangular_system_is_solved_in_blocks(lower):
    a, b = RNG.normal(size=(150, 150)) + 30 * np.eye(150), RNG.normal(size=(2, 150, 3))
    expected = [linalg.solve_triangular(a, each, lower=lower) for each in b]
    assert_allclose(tg.solve_triangular(a, b, lower=lower), expected, atol=1e-14)
