"""Known answers at ties, kinks, zeros and extreme inputs."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import tinygrad_ann as tg
from support import gradients_of, leaf
from tinygrad_ann import Tensor, nn

ACTIVATIONS = [tg.sigmoid, tg.tanh, tg.relu, tg.leaky_relu, tg.elu, tg.gelu, tg.silu, tg.softplus]
ACTIVATIONS += [tg.rbf, tg.softmax, tg.log_softmax, tg.logsumexp]


def gradient(f, x):
    return gradients_of(f, x)[0]


def test_a_broadcast_input_sums_its_gradient():
    column, row = gradients_of(tg.multiply, [[1], [2], [3]], [10, 20])
    assert_array_equal(column, [[30], [30], [30]], strict=False)
    assert column.shape == (3, 1)
    assert_array_equal(row, [6, 6])


def test_a_shared_node_adds_up_its_paths():
    x = leaf(3.0)
    h = x * x
    u = h + h
    (u * u).backward()
    assert x.grad == 432
    y = x = leaf(1.0)
    for _ in range(40):
        y = y + y
    y.backward()
    assert x.grad == 2**40
    assert tg.gradients(y, x).item() == 2**40


def test_a_second_backward_pass_adds_the_same_again():
    x = leaf(1.0)
    y = (x * 3) * 5
    y.backward()
    y.backward()
    assert x.grad == 30


def test_gradients_that_passed_through_views_share_no_memory():
    a, b = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    for _ in range(2):
        ((a.reshape(2, 1) + b.reshape(2, 1)) * 2).sum().backward()
        assert not np.shares_memory(a.grad, b.grad)
    assert a.grad.tolist() == b.grad.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (tg.max, [4, 4, 1], [0.5, 0.5, 0]),
        (lambda x: x.min(1), [[1, 1, 1], [2, 0, 0]], [[1 / 3] * 3, [0, 0.5, 0.5]]),
        (lambda x: tg.maximum(x, x), [2], [1]),
        (lambda x: tg.minimum(x, 2), [1, 2, 3], [1, 0.5, 0]),
        (lambda x: x.clip(0, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
        (lambda x: tg.sort(x)[-1], [4, 1, 4], [0.5, 0, 0.5]),
        (lambda x: tg.sort(x, 0)[0], [[1, 5], [1, 1]], [[0.5, 0], [0.5, 1]]),
        (tg.median, [2, 2, 2, 9, 0], [1 / 3, 1 / 3, 1 / 3, 0, 0]),
        (lambda x: x.norm(np.inf), [-3, 3, 1], [-0.5, 0.5, 0]),
        (tg.logsumexp, [-np.inf, -np.inf], [0.5, 0.5]),
        (tg.logsumexp, [1e300, 1e300, -np.inf], [0.5, 0.5, 0]),
    ],
)
def test_ties_share_the_gradient_equally_in_both_modes(f, x, expected):
    assert_allclose(gradient(f, x), expected)
    tangent = np.random.default_rng(0).normal(size=np.shape(x))
    assert_allclose(tg.jvp(f, (x,), (tangent,))[1].sum(), np.sum(tangent * expected))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: x**0, [0, 2], [0, 0]),
        (lambda x: x**2, [-3, 0], [-6, 0]),
        (lambda x: x ** np.array([0, 1, 2], np.uint8), [0, 0, 0], [0, 1, 0]),
        (lambda p: 0.0**p, [1, 2], [0, 0]),
        (tg.relu, [0], [0]),
        (abs, [0], [0]),
        (tg.leaky_relu, [0], [0.01]),
        (tg.elu, [0], [1]),
        (tg.norm, [0, 0], [0, 0]),
        (lambda x: x.norm(1), [0, 0], [0, 0]),
        (lambda x: x.norm(3), [0, 0], [0, 0]),
        (lambda x: x.norm(0.5), [0, 4], [0, 1]),
        (lambda x: x.norm(axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
        (tg.std, [5, 5, 5], [0, 0, 0]),
        (tg.std, [0.1, 0.1, 0.1], [0, 0, 0]),
        (lambda x: tg.hypot(x[0], x[1]) + tg.arctan2(x[0], x[1]), [0, 0], [0, 0]),
        (tg.prod, [5, 0, 7], [0, 35, 0]),
        (tg.prod, [0, 0, 7], [0, 0, 0]),
        (lambda x: tg.prod(x) * 1e200, [1e-200, 1e-200], [1, 1]),
        (tg.cumprod, [2, 0, 3], [1, 8, 0]),
        (tg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (tg.det, [[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[-3, 6, -3], [6, -12, 6], [-3, 6, -3]]),
        (lambda x: tg.sqrt(tg.relu(x)), [-1, 4], [0, 0.25]),
        (lambda x: tg.sqrt(x.clip(0)), [-1, 4], [0, 0.25]),
        (lambda x: tg.sqrt(tg.sum(x**2)), [0, 0], [0, 0]),
    ],
)
def test_zeros_give_no_nan_in_either_mode(f, x, expected):
    assert_allclose(gradient(f, x), expected, atol=1e-12)
    _, tangent = tg.jvp(f, (x,), (np.ones(np.shape(x)),))
    assert_allclose(tangent.sum(), np.sum(expected), atol=1e-12)


@np.errstate(invalid="ignore")
def test_an_unselected_branch_does_not_poison_the_gradient():
    f, x = lambda x: tg.where(x > 0, tg.sqrt(x), 0), np.array([-1.0, 0, 9])
    assert_allclose(gradient(f, x), [0, 0, 1 / 6])
    assert_allclose(tg.jvp(f, (x,), (np.ones(3),))[1], [0, 0, 1 / 6])
    assert_allclose(tg.hessian(lambda x: f(x).sum())(x), np.diag([0, 0, -1 / 108]))


def test_a_zero_gradient_still_has_its_own_derivative():
    assert tg.grad(tg.grad(lambda x: (tg.sqrt(x) - 2) ** 2))(4.0) == 0.125


def test_products_have_exact_hessians_at_zeros():
    assert_array_equal(tg.hessian(tg.prod)([0.0, 0.0, 7.0]), [[0, 7, 0], [7, 0, 0], [0, 0, 0]])


def test_the_hessian_of_a_singular_determinant_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="not singular"):
        tg.hessian(tg.det)(np.arange(1.0, 10).reshape(3, 3))


def test_variance_does_not_cancel_in_float32():
    variance = Tensor(np.float32([10000, 10001, 10002])).var()
    assert variance.dtype == np.float32
    assert variance.item() == pytest.approx(2 / 3)


@pytest.mark.parametrize("f", [tg.max, tg.min, tg.median, tg.std, tg.norm, tg.logsumexp, tg.relu])
@np.errstate(invalid="ignore")
def test_nan_in_a_value_propagates(f):
    assert np.isnan(f(leaf([np.nan, 1.0, 2.0])).numpy()).any()


def test_activations_match_their_textbook_formulas():
    v = np.linspace(-4, 4, 17)
    assert_allclose(tg.sigmoid(v), 1 / (1 + np.exp(-v)))
    assert_allclose(tg.tanh(v), 2 * tg.sigmoid(2 * v) - 1, atol=1e-15)
    assert_allclose(tg.relu(v), [max(x, 0) for x in v])
    assert_allclose(tg.rbf(v, gamma=0.5), np.exp(-0.5 * v**2))
    assert_allclose(tg.softplus(v), np.log(1 + np.exp(v)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("f", "values", "slopes"),
    [
        (tg.sigmoid, [0, 1], [0, 0]),
        (tg.tanh, [-1, 1], [0, 0]),
        (tg.softplus, [0, 1000], [0, 1]),
        (tg.elu, [-1, 1000], [0, 1]),
        (tg.gelu, [0, 1000], [0, 1]),
        (lambda x: tg.gelu(x, "tanh"), [0, 1000], [0, 1]),
        (tg.silu, [0, 1000], [0, 1]),
        (tg.rbf, [0, 0], [0, 0]),
        (tg.softmax, [0, 1], [0, 0]),
        (tg.log_softmax, [-2000, 0], [1, -1]),
        (tg.logsumexp, 1000, [0, 1]),
        (lambda x: tg.logaddexp(x, 0), [0, 1000], [0, 1]),
    ],
)
def test_huge_inputs_give_finite_values_and_no_warning(f, values, slopes, dtype):
    x = np.array([-1000, 1000], dtype)
    assert_array_equal(f(x), values)
    assert_array_equal(gradient(f, x), slopes)


def test_tiny_outputs_keep_their_precision():
    for f in (tg.softplus, tg.sigmoid):
        assert_allclose(f(-30.0), 9.3576e-14, rtol=1e-5)
        assert_allclose(gradient(f, -30.0), 9.3576e-14, rtol=1e-5)


@pytest.mark.parametrize(("dtype", "limit", "rtol"), [("f8", 36, 1e-12), ("f4", 8, 1e-5)])
def test_gelu_is_accurate_far_into_the_tail(dtype, limit, rtol):
    x = np.linspace(-limit, limit, 4001, dtype=dtype)
    assert_allclose(tg.gelu(x), x * special.ndtr(x.astype(float)), rtol=rtol)


def test_cross_entropy_of_huge_logits():
    logits = leaf([1000.0, -1000.0])
    loss = nn.cross_entropy(logits, 1)
    loss.backward()
    assert loss.item() == 2000
    assert_array_equal(logits.grad, [1, -1])


def test_binary_cross_entropy_at_zero_and_at_a_huge_logit():
    assert gradient(lambda z: nn.binary_cross_entropy_with_logits(z, 1.0), 0.0) == -0.5
    for loss in (
        lambda z: nn.binary_cross_entropy_with_logits(z, 1.0),
        lambda z: nn.binary_cross_entropy(tg.sigmoid(z), 1.0),
    ):
        assert tg.value_and_grad(loss)(-200.0) == (200, -1)


@pytest.mark.parametrize("f", [*ACTIVATIONS, tg.mean, tg.var, tg.std, tg.norm, tg.median])
@pytest.mark.parametrize("x", [np.uint8([0, 3, 200]), np.int8([-128, 0, 100]), [True, False], 2])
def test_integers_give_what_the_same_floats_give(f, x):
    expected = f(np.array(x, float))
    tolerance = 1e-3 if f is tg.tanh else 1e-12  # np.tanh answers small integers in float16
    assert_allclose(f(x), expected, rtol=tolerance)
    assert_allclose(f(Tensor(x)).numpy(), expected, rtol=tolerance)


@pytest.mark.parametrize("f", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0)])
def test_activations_take_scalars_and_empty_arrays(f, shape):
    assert np.shape(gradient(f, np.ones(shape))) == shape


def test_float32_stays_float32():
    x = leaf(np.float32([1, 2, 3]))
    others = [np.float64(2), 2.0, x.size, np.array([1, 2, 3]), np.array([True, False, True])]
    results = [x.max(), x.mean(), *(x * c for c in others), *(tg.maximum(c, x) for c in others)]
    results += [tg.stack([x[0], 1.0]), tg.concatenate([x, [1, 2]]), tg.pad(x, 1, "constant", 2.5)]
    for y in results:
        y.sum().backward()
        assert y.dtype == x.grad.dtype == np.float32
    assert (x.grad / x.size).dtype == np.float32


def test_a_float32_layer_stays_float32_on_float64_data():
    layer = nn.Linear(3, 2)
    output = layer(np.ones((4, 3)))
    output.sum().backward()
    assert output.dtype == layer.weight.grad.dtype == layer.bias.grad.dtype == np.float32


def test_changes_after_the_forward_pass_do_not_reach_the_gradient():
    w, b = leaf([1.0, 2.0]), np.array([3.0, 4.0])
    y = (w * b).sum() + (w * w).sum()
    b[:] = 9
    w.data[0] = 10
    assert_array_equal(tg.gradients(y, w).numpy(), [5, 8])
    y.backward()
    assert_array_equal(w.grad, [5, 8])


def test_an_optimiser_step_before_backward_does_not_reach_the_gradient():
    w = leaf([1.0, 2.0])
    y = (w * w).sum()
    w.grad = 1.0
    tg.optim.SGD([w], lr=1.0).step()
    w.grad = None
    y.backward()
    assert_array_equal(w.grad, [2, 4])


def test_a_constant_tensor_can_fill_a_border_and_get_a_gradient():
    x, fill = gradients_of(lambda x, c: tg.pad(x, (1, 2), constant_values=c), [1.0, 2.0], 5.0)
    assert (x.tolist(), fill) == ([1, 1], 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_arrays_give_what_numpy_gives(dtype):
    x = np.random.default_rng(0).normal(size=(1000, 10)).astype(dtype)
    assert_allclose(tg.softmax(x), special.softmax(x, -1), rtol=1e-5)
    assert_allclose(gradient(lambda bias: (x + bias) ** 2, x[0] * 0), 2 * x.sum(0), rtol=1e-3)
    mask = x > 0
    x[:3] = np.array([[np.nan], [np.inf], [-np.inf]])
    assert_array_equal(tg.relu(x), np.maximum(x, 0), strict=True)
    for a, b in [(x, 0), (0, x), (x[:, :1], 0), (x[::-1], 1)]:
        assert_array_equal(tg.where(mask, a, b), np.where(mask, a, b), strict=True)


def test_clip_hands_out_the_whole_gradient_at_every_tie():
    x, low, high = np.indices((3, 3, 3)).astype(float)
    assert_array_equal(sum(gradients_of(tg.clip, x, low, high)), np.ones((3, 3, 3)))


def test_a_large_einsum_agrees_with_matmul():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 40, 40))
    ours = gradients_of(lambda a, b: tg.sin(tg.einsum("bij,bjk", a, b)), a, b)
    assert_allclose(ours, gradients_of(lambda a, b: tg.sin((a @ b).sum(0)), a, b), atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + np.ones(2), r"add.*\(2, 3\) and \(2,\)"),
        (lambda x: x @ x, r"matmul.*\(2, 3\) and \(2, 3\)"),
        (lambda x: x.reshape(4), r"reshape.*\(2, 3\)"),
        (lambda x: x.sum(2), "axis 2 is out of bounds"),
        (lambda x: x.squeeze(0), r"length 1 along axis 0.*\(2, 3\)"),
        (lambda x: tg.stack([x, x[0]]), r"one shape.*\(2, 3\), \(3,\)"),
        (lambda x: tg.stack([]), "one shape"),
        (lambda x: tg.concatenate([x[0, 0], x[0, 1]]), "use stack"),
        (lambda x: tg.split(x, 2, axis=1), "array_split"),
        (lambda x: tg.broadcast_to(x, (3,)), "broadcast_to"),
        (lambda x: tg.take_along_axis(x, [0, 1], 1), r"indices\[:, None\]"),
        (lambda x: tg.tensordot(x, x, 1), "do not match"),
        (lambda x: tg.einsum("ijk", x), "does not fit"),
        (lambda x: tg.norm(x, 3), "Pass axis="),
        (lambda x: tg.pad(x, -1), "not negative"),
        (lambda x: tg.pad(x, 1, "mean"), "'reflect'"),
        (lambda x: tg.inv(x.T @ x), "inv.*Singular"),
        (lambda x: tg.gelu(x, "fast"), "'tanh'"),
    ],
)
def test_errors_name_the_operation_and_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(leaf(np.ones((2, 3))))


def test_operations_take_plain_numbers_and_lists():
    assert tg.sin(math.pi / 2) == 1
    assert tg.reshape(3, (1, 1)).tolist() == [[3]]
    assert tg.outer([1, 2], [3]).tolist() == [[3], [6]]
    assert tg.sort([[3, 1], [2, 5]]).tolist() == [[1, 3], [2, 5]]
    assert tg.trace([[1, 2], [3, 4]]) == 5
    assert tg.tril([[True, True], [True, True]]).dtype == bool


@pytest.mark.parametrize("number", [2.0, np.float64(2)])
def test_float32_survives_being_joined_to_a_bare_number(number):
    t = Tensor(np.ones(1, np.float32), requires_grad=True)
    joined = [join([t, number]) for join in (tg.hstack, tg.vstack, tg.column_stack)]
    paired = [pair(number, t) for pair in (tg.append, tg.outer, tg.kron, tg.vdot)]
    for result in *joined, *paired, tg.tensordot(t, number, 0):
        assert result.dtype == np.float32
