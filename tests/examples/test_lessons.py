"""The examples that need no MNIST, each checked against an answer found another way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from sklearn.linear_model import LinearRegression, LogisticRegression

import tinygrad_ann as tg
from support import finite_differences
from tinygrad_ann import nn

XOR = [0, 1, 1, 0]


def test_chain_rule_adds_two_paths(run):
    lesson = run("chain_rule")
    assert_allclose([lesson.loss.item(), lesson.w.grad, lesson.b.grad], [0.16, -1.024, -0.512])
    assert lesson.slope == pytest.approx(-1.024, abs=1e-4)
    assert lesson.improved.item() < 0.1
    assert "−1.536 + 0.512 = −1.024" in lesson.printed
    assert lesson.saved == {"graph.png", "walkthrough.html"}


def test_activations_have_their_textbook_slopes(run):
    lesson = run("activations")
    v = np.array(lesson.points)
    sigmoid = 1 / (1 + np.exp(-v))
    expected = {
        "sigmoid": sigmoid * (1 - sigmoid),
        "tanh": np.cosh(v) ** -2,
        "2 sigmoid(2v) − 1": np.cosh(v) ** -2,
        "ReLU": 1.0 * (v > 0),
        "softplus": sigmoid,
        "radial basis": -2 * v * np.exp(-v * v),
    }
    for name, slopes in lesson.slopes.items():
        assert_allclose(slopes, expected[name])
    assert 0 < lesson.surviving["sigmoid"] < 0.25**10
    assert lesson.surviving["ReLU"] == 1
    assert lesson.saved == {"activations.png"}


def test_one_neuron_is_a_regression_and_cannot_learn_xor(run):
    lesson = run("one_neuron")

    def coefficients(estimator, y):
        estimator.fit(lesson.x, y)
        return np.column_stack([np.atleast_2d(estimator.coef_), estimator.intercept_])

    almost_unpenalised = LogisticRegression(C=1e12, tol=1e-10, max_iter=1000)
    logistic = coefficients(almost_unpenalised, lesson.answers)
    multinomial = coefficients(almost_unpenalised, lesson.grades)
    assert_allclose(lesson.linear, coefficients(LinearRegression(), lesson.amounts), atol=1e-4)
    assert_allclose(lesson.logistic, logistic, atol=1e-3)
    assert_allclose(lesson.newton, logistic[0], atol=1e-3)
    shift = lesson.multinomial[0] - multinomial[0]
    assert_allclose(lesson.multinomial, multinomial + shift, atol=5e-3)

    assert (tg.predict(lesson.and_neuron, lesson.corners).ravel() > 0).tolist() == [0, 0, 0, 1]
    assert lesson.and_mistakes[-1] == 0
    assert lesson.xor_mistakes.min() > 0
    assert lesson.saved == {"perceptron.png"}


def test_by_hand_gives_the_same_from_numbers_and_from_matrices(run):
    lesson = run("by_hand")
    assert [h.item() for h in lesson.hidden] == [0, 3, 5, 3]
    assert lesson.output.item() == lesson.y.item() == 2
    assert [x.grad for x in lesson.inputs] == lesson.x.grad.tolist() == [2, 1, -1]
    assert lesson.first.weight.grad.T.tolist() == [[0, 0, 0], [4, 2, 6], [-2, -1, -3], [0, 0, 0]]
    assert lesson.first.bias.grad.tolist() == [0, 2, -1, 0]
    assert lesson.second.weight.grad.ravel().tolist() == [0, 3, 5, 3]
    assert lesson.saved == {"network.png"}


@pytest.mark.parametrize(
    ("arguments", "seeds"),
    [
        pytest.param(["--starts", 8], 30, id="short"),
        pytest.param([], 500, id="full", marks=pytest.mark.slow),
    ],
)
def test_xor_is_solved_from_every_seed_but_two_relus_mostly_stick(run, arguments, seeds):
    lesson = run("xor", *arguments)
    assert_allclose(lesson.linear_fit, 0.5)
    assert_allclose(lesson.coefficients, [1, 1, -2], atol=1e-6)
    *by_hand, trained = lesson.models.values()
    for model in by_hand:
        assert tg.predict(model, lesson.x).ravel().tolist() == XOR
        assert sum(p.size for p in model.parameters()) == 9
    assert_allclose(tg.predict(trained, lesson.x).ravel(), XOR, atol=0.005)
    assert 0.5 < len(lesson.stuck) / len(lesson.attempts) < 1
    assert lesson.saved == {"boundaries.png", "network.png"}

    sizes = [2, *(layer.n_out for layer in trained.layers)]
    for seed in range(seeds):
        tg.manual_seed(seed)
        model = lesson.train(nn.MLP(sizes, trained.layers[0].activation))
        assert_allclose(tg.predict(model, lesson.x).ravel(), XOR, atol=0.005, err_msg=f"{seed=}")


def test_boundaries_mark_a_half_plane_a_triangle_moons_and_a_spiral(run):
    lesson = run("boundaries")
    near_the_line = tg.predict(lesson.neuron, [[0.7, 0.7], [0.8, 0.8], [3, -1.6], [3, -1.4]])
    assert np.sign(near_the_line).ravel().tolist() == [1, -1, 1, -1]
    inside = [[0.5, 0.5], [0.02, 0.02], [1.4, 0.05], [0.05, 1.4]]
    outside_or_on_a_side = [[-0.02, 0.5], [0.5, -0.02], [0.8, 0.8], [-1, -1], [0, 0.5], [9, -1]]
    assert_allclose(tg.predict(lesson.triangle, inside), 3)
    assert tg.predict(lesson.triangle, outside_or_on_a_side).max() <= 2
    assert lesson.most < 2.5 <= lesson.least
    assert min(lesson.moons_accuracy, lesson.spiral_accuracy) > 0.98
    assert lesson.saved == {"boundaries.png"}


def test_approximation_needs_depth_or_a_good_start(run):
    lesson = run("approximation")
    assert {sum(p.size for p in model.parameters()) for model in lesson.models.values()} == {349}
    x = np.random.default_rng(0).uniform(-4, 4, (1000, 1))
    wide, deep, helped = (
        np.sqrt(np.mean((tg.predict(model, x) - np.sin(x * x)) ** 2))
        for model in (lesson.wide, lesson.deep, lesson.helped)
    )
    assert helped < 0.02
    assert deep < 0.2 < 0.4 < wide
    assert_allclose(list(lesson.errors.values()), [wide, deep, helped], atol=0.02)
    assert lesson.saved == {"approximation.png"}


def test_differential_equation_agrees_with_a_numerical_solver(run):
    lesson = run("differential_equation")

    def spring(t, state):
        u, velocity = state
        return velocity, -0.6 * velocity - 4 * u

    solved = solve_ivp(spring, (0, 6), [1, 0], t_eval=lesson.t, rtol=1e-10, atol=1e-10).y[0]
    assert_allclose(lesson.exact, solved, atol=1e-7)
    assert_allclose(lesson.learned, solved, atol=2e-3)
    assert lesson.step.fallback is None
    assert lesson.saved == {"spring.png"}


def test_per_sample_gradients_find_the_wrong_labels(run):
    lesson = run("per_sample")
    assert len(set(lesson.suspects) & set(lesson.flipped)) >= 4
    slope = lambda weights: tg.grad(lesson.mean_loss)(weights)
    assert_allclose(lesson.gradients.mean(axis=0), slope(lesson.weights), atol=1e-12)
    steepest = 1e-5 * lesson.directions[:, -1]
    change = (slope(lesson.weights + steepest) - slope(lesson.weights - steepest)) / 2e-5
    assert np.linalg.norm(change) == pytest.approx(lesson.curvatures[-1], rel=1e-4)
    assert lesson.saved == {"per_sample.png"}


def test_own_operation_is_checked_diagnosed_and_compiled(run):
    lesson = run("own_operation")
    assert "The first try fails" in lesson.printed
    slope = finite_differences(lambda x: x + np.sin(x) ** 2, 0.7)
    assert tg.grad(lesson.snake)(0.7) == pytest.approx(slope)
    assert {finding.kind for finding in lesson.findings} == {"broadcast", "identical_units"}
    assert "Findings after both fixes: 0" in lesson.printed
    assert lesson.step.fallback is None
    assert "def step(" in lesson.printed
    assert lesson.accuracy > 0.97
    assert lesson.saved == {"graph.png", "step.py"}


@pytest.mark.slow
def test_the_exercise_is_set_and_marked(run):
    lesson = run("exercise")
    assert lesson.saved == {"worksheet.png", "hint.png", "key.png", "slides.pdf"}
    first = [report.first_wrong for report in lesson.reports.values()]
    assert [x if x is None else x.name for x in first] == [None, "z", "h"]
    slips = [[mark.slip for mark in x.values() if mark.slip] for x in lesson.reports.values()]
    assert slips == [[], ["path"], ["transpose", "transpose"]]
