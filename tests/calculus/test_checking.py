import numpy as np
import pytest

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import nn

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])
bad_square = tg.primitive("bad_square", np.square, lambda g, y, x: g * 3 * x)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda a, b: np.tanh(a @ b.T), (X, X.astype(np.float32))),
        (lambda p: (p["a"] * p["b"][0], p["a"].sum()), ({"a": X, "b": (2.0,)},)),
        (nn.cross_entropy, (X, np.array([2, 0]))),
        (lambda x: x**3, ([1, 2, 0],)),
        (lambda x, how: tg.gelu(x, how), (leaf(X), "tanh")),
        (lambda x: x * 1e9 + 1e12, (X,)),
        (np.log, (np.array([1e-4, 1e8]),)),
        (tg.relu, (3e-7,)),
        (lambda x: 1.0, (X,)),
    ],
)
def test_right_rules_pass(f, args):
    assert tg.gradcheck(f, *args, order=2) is True


def test_a_wrong_rule_is_pinned_to_its_element_with_both_numbers():
    f = lambda a, b: a * tg.where(np.arange(3) == 2, bad_square(b["w"]), 1)
    message = r"∂f\[0, 2\]/∂args\[1\]\['w'\]\[2\] is 12 by the rules, but 8 by finite"
    with pytest.raises(AssertionError, match=message):
        tg.gradcheck(f, X, {"w": X[0]})


@pytest.mark.parametrize("x", [1e-3, 1.0, 1e6])
def test_a_slightly_wrong_rule_fails_at_any_scale(x):
    nearly = tg.primitive("nearly", np.log, lambda g, y, x: 1.0001 * g / x)
    with pytest.raises(AssertionError, match="The rule of nearly is wrong"):
        tg.gradcheck(nearly, x)


def test_a_rule_that_forgets_g_fails():
    with pytest.raises(AssertionError, match="multiply by g"):
        tg.gradcheck(tg.primitive("forgetful", np.exp, lambda g, y, x: y), 1.0)


@pytest.mark.parametrize(
    "rule", [lambda g, y, x: g * tg.cos(x).data, lambda g, y, x: g.data * tg.cos(x)]
)
def test_a_rule_that_leaves_the_graph_fails_only_at_second_order(rule):
    as_tensors = lambda g, y, x: rule(
        *(v if isinstance(v, tg.Tensor) else tg.Tensor(v) for v in (g, y, x))
    )
    sine = tg.primitive("sine", np.sin, as_tensors)
    assert tg.gradcheck(sine, X)
    with pytest.raises(AssertionError, match="order 2"):
        tg.gradcheck(sine, X, order=2)


def test_a_kink_is_told_from_a_wrong_rule():
    with pytest.raises(AssertionError, match=r"kink.*x\[1\] = 0.*0 to the left and 1 to the right"):
        tg.gradcheck(tg.relu, leaf([1.0, 0.0], name="x"))
    with pytest.raises(AssertionError, match=r"args\[0\]\[1\].*The rule of bad_square is wrong"):
        tg.gradcheck(lambda x: tg.relu(x) + bad_square(x), [0.0, 1.0])


def test_a_models_parameters_are_checked_by_name():
    class Broken(nn.Module):
        def __init__(self):
            self.scale = nn.Parameter([2.0])

        def forward(self, x):
            return x * bad_square(self.scale)

    model = Broken()
    with pytest.raises(AssertionError, match=r"∂scale\[0\]"):
        tg.gradcheck(model, X)
    with pytest.raises(AssertionError, match=r"∂scale\[0\]"):
        tg.gradcheck(lambda model: model(X).sum(), model)
    with pytest.raises(AssertionError, match=r"tensor of shape \(1,\)"):
        tg.gradcheck(lambda: model(X))


def test_a_check_leaves_the_model_as_it_was():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Tanh()).astype(np.float64)
    before = model.state_dict()
    assert tg.gradcheck(model, np.vstack([X, X**2]))
    np.testing.assert_equal(model.state_dict(), before)
    assert all(p.grad is None for p in model.parameters())


def test_a_tensor_computed_beforehand_is_a_constant():
    hidden = leaf(X) * 2
    assert tg.gradcheck(lambda x: x * hidden, X)


def test_float32_is_refused_with_the_fix():
    with pytest.raises(TypeError, match=r"weight is float32.*model\.astype\(np\.float64\)"):
        tg.gradcheck(nn.Linear(3, 2), X)
    with pytest.raises(TypeError, match="astype is float32"):
        tg.gradcheck(lambda x: x.astype(np.float32) * X, X)


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        tg.gradcheck(nn.Dropout(0.5), np.ones(100))
    with pytest.raises(ValueError, match="NaN or infinite"):
        tg.gradcheck(lambda x: x * np.nan, 1.0)
    with pytest.raises(ValueError, match="nothing to check"):
        tg.gradcheck(lambda: 1.0)


def test_the_operation_whose_rule_is_wrong_is_named():
    right = tg.primitive("twice", lambda x: 2 * x, lambda g, y, x: 2 * g)
    rules = (lambda g, y, a, b: g * b), (lambda g, y, a, b: g * b)
    wrong = tg.primitive("times", lambda a, b: a * b, *rules)
    with pytest.raises(AssertionError, match="The rule of times for input 1 is wrong"):
        tg.gradcheck(lambda x: right(wrong(right(x), x.sin())).tanh(), [0.3, 0.5])
    with pytest.raises(AssertionError, match="No rule is wrong by itself"):
        tg.gradcheck(lambda x: right(x) * x.detach(), [0.3, 0.5])
