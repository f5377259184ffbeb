import numpy as np
import pytest

import tinygrad_ann as tg
from support import leaf

X, W0, V0, T = np.random.default_rng(0).normal(size=(4, 3, 3))


def network():
    w, v, b = leaf(W0, "W"), leaf(V0, "V"), leaf([0.1, 0.2, 0.3], "b")
    z = (X @ w + b).named("z")
    h = z.tanh().named("h")
    y = (h @ v + h).named("y")
    return ((y - T) ** 2).mean(), {"W": w, "b": b, "z": z, "h": h, "V": v, "y": y}


def by_hand(**slips):
    """A student's backward pass, with some lines replaced."""
    h = np.tanh(X @ W0 + [0.1, 0.2, 0.3])
    lines = {
        "y": "2 * (h @ V0 + h - T) / 9",
        "V": "h.T @ dy",
        "h": "dy @ V0.T + dy",
        "z": "dh * (1 - h**2)",
        "b": "dz.sum(0)",
        "W": "X.T @ dz",
    }
    known = globals() | {"h": h}
    for name, line in (lines | slips).items():
        known[f"d{name}"] = eval(line, known)
    return {name: known[f"d{name}"] for name in lines}


def marked(only="WbzhVy", **slips):
    loss, tensors = network()
    marks = tg.check_backward(loss, {tensors[name]: by_hand(**slips)[name] for name in only})
    assert all(x.grad is None for x in tensors.values())
    return marks, {x.name: mark for x, mark in marks.items()}


def test_right_answers_are_right_in_any_order_and_when_rounded():
    marks, _ = marked(W="np.vectorize(lambda x: float(f'{x:.4g}'))(X.T @ dz)", b="dz.sum(0)[None]")
    assert marks.first_wrong is None
    assert str(marks).endswith("6 of 6 right.")


@pytest.mark.parametrize(
    ("name", "line", "slip", "words"),
    [
        ("y", "2 * (T - h @ V0 - h) / 9", "sign", "sign is wrong"),
        ("y", "2 * (h @ V0 + h - T)", "factor", "9 times too large"),
        ("y", "(h @ V0 + h - T) / 9", "factor", "2 times too small"),
        ("V", "dy.T @ h", "transpose", "∇V = hᵀ @ ∇y"),
        ("h", "dy @ V0 + dy", "transpose", "V is the wrong way round"),
        ("h", "dy @ V0.T", "path", "forgotten"),
        ("h", "dy @ V0.T - dy", "sign", "sign is wrong"),
        ("z", "dh", "local", "∇z = ∇h ⊙ (1 − h²)"),
        ("z", "1 - h**2", "upstream", "arrives at h"),
        ("z", "dh * (1 - h)", "", "Entry ["),
        ("b", "dz", "sum", "∇b = ∇z.sum(0)"),
        ("b", "dz[0]", "sum", "one sample"),
        ("b", "dz.mean(0)", "factor", "A mean divides by its 3"),
        ("b", "dz[:2]", "shape", "(2, 3)"),
    ],
)
def test_a_slip_is_named_and_counts_once(name, line, slip, words):
    marks, by_name = marked(**{name: line})
    assert (marks.first_wrong.name, by_name[name].slip) == (name, slip)
    assert words in str(marks)
    below = {"y": "VhzbW", "h": "zbW", "z": "bW"}.get(name, "")
    expected = dict.fromkeys(by_name, "right") | dict.fromkeys(below, "follows") | {name: "wrong"}
    assert {each: mark.verdict for each, mark in by_name.items()} == expected


def test_a_second_mistake_is_told_from_the_first():
    marks, by_name = marked(y="h @ V0 + h - T", W="dz.T @ X")
    assert marks.first_wrong.name == "y"
    assert (by_name["W"].verdict, by_name["W"].slip) == ("wrong", "transpose")
    assert by_name["b"].verdict == "follows"


def test_a_slip_is_found_among_steps_that_were_not_handed_in():
    _, by_name = marked(only="W", h="dy @ V0.T")
    assert by_name["W"].slip == "path"


def test_numbers_and_tolerances():
    a = leaf(3.0, "a")
    loss = a * a / 7
    assert tg.check_backward(loss, {a: 3 / 7})[a].slip == "path"
    assert tg.check_backward(loss, {a: 0.86}).first_wrong is a
    assert tg.check_backward(loss, {a: 0.86, loss: 1}, atol=0.005).first_wrong is None
    assert tg.check_backward(loss, {a: np.nan}).first_wrong is a
    assert tg.check_backward(a * 1e-9, {a: 0}).first_wrong is a


def test_a_gradient_that_cancels_may_be_claimed_as_zero():
    b = leaf([0.1, 0.2, 0.3], "b")
    z = X + b
    assert tg.check_backward(tg.sin(z - z.mean(0)).sum(), {b: np.zeros(3)}).first_wrong is None


def test_what_cannot_be_marked_is_refused():
    loss, tensors = network()
    with pytest.raises(ValueError, match="does not depend on other"):
        tg.check_backward(loss, {leaf(1.0, "other"): 0})
    with pytest.raises(TypeError, match="not its name"):
        tg.check_backward(loss, {"W": 0})
    with pytest.raises(TypeError, match="∇W is None"):
        tg.check_backward(loss, {tensors["W"]: None})
