"""What `viz.graph` draws, read back from the SVG."""

import html
import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_ann as tg
import viz
from support import leaf
from tinygrad_ann import Tensor, nn, optim
from tinygrad_ann.analysis.diagrams.boxes import describe
from tinygrad_ann.analysis.diagrams.flows import Gradients
from tinygrad_ann.analysis.diagrams.folding import shrink
from tinygrad_ann.analysis.formulas.numerals import number
from viz.graphs.cards import Cards

from .gallery import GALLERY

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD_NAMES = ["w\\", "<lambda>", "x\\N", "&lt;", "a|{b", 'say "hi"', "fc:w", "x[0]", "'$x'"]


class Drawn:
    """The lines of text in each box and on each edge of a picture."""

    def __init__(self, picture):
        root = ElementTree.fromstring(picture.svg())
        groups = [(g.get("class", "").split(), g) for g in root.iter(f"{SVG}g")]
        self.cards = [lines_of(g) for kinds, g in groups if "box" in kinds]
        labels = {}
        for kinds, group in groups:
            if "flow" in kinds and (lines := lines_of(group)):
                labels.setdefault(kinds[-1], []).extend(lines)
        self.edges = list(labels.values())
        self.frames = [" ".join(lines_of(g)) for kinds, g in groups if "title" in kinds]
        [self.caption] = ["\n".join(lines_of(g)) for kinds, g in groups if "caption" in kinds]
        self.text = "\n".join(line for lines in self.cards + self.edges for line in lines)

    def card(self, name):
        """The lines of the box called `name`, from the one that names it."""
        [found] = [
            lines[i:]
            for lines in self.cards
            for i, line in enumerate(lines[:2])
            if re.match(rf"{re.escape(name)}( |$)", line)
        ]
        return found

    def value(self, name):
        """The number in the box called `name`: beside the name, or under it."""
        first, second, *_ = self.card(name)
        return read(first if second[0] in "∂∇" else second)


def lines_of(group):
    lines, last_y = [], math.inf
    for text in group.iter(f"{SVG}text"):
        if abs(float(text.get("y")) - last_y) > 6:
            lines.append("")
        lines[-1] += text.text
        last_y = float(text.get("y"))
    return [re.sub(r"\s+", " ", line).strip() for line in lines]


def read(figure):
    return float(re.sub(r"[=() ]", "", figure.rpartition("= ")[2]).replace("−", "-"))


def neuron():
    w, b = leaf(0.5, "w"), leaf(math.log(2) - 1, "b")
    p, q = (w * Tensor(3.0, name="x₁")).named("p"), (w * Tensor(-1.0, name="x₂")).named("q")
    return (((p + q + b).named("z").tanh().named("a") - 1) ** 2).named("L"), w, b


class Classifier(nn.Module):
    def __init__(self):
        self.fc1, self.act, self.fc2 = nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 3)

    def forward(self, x):
        return self.fc2(self.act(self.fc1(x)))


def classify(model):
    x = np.random.default_rng(0).normal(size=(4, 6))
    return nn.cross_entropy(model(x), [0, 1, 2, 0]), x


def test_the_textbook_neuron_shows_every_value_derivative_and_contribution():
    loss, w, _ = neuron()
    drawn = Drawn(viz.graph(loss, wrt=w))
    assert sorted(drawn.cards) == [
        ["L = (a−1)²", "0.16", "∂L/∂L", "1"],
        ["a = tanh z", "0.6", "∂L/∂a", "−0.8"],
        ["b", "−0.3069", "∂L/∂b", "−0.512"],
        ["p = w·x₁", "1.5", "∂L/∂p", "−0.512"],
        ["q = w·x₂", "−0.5", "∂L/∂q", "−0.512"],
        ["w", "0.5", "∂L/∂w", "−1.536", "+0.512", "= −1.024"],
        ["x₁", "3"],
        ["x₂", "−1"],
        ["z = p+q+b", "0.6931", "∂L/∂z", "−0.512"],
    ]
    assert sorted(drawn.edges) == [
        ["∂L/∂a = 2(a−1)", "1 × (−0.8)", "= −0.8"],
        ["∂a/∂z = 1−a²", "−0.8 × 0.64", "= −0.512"],
        ["∂p/∂w = x₁", "−0.512 × 3", "= −1.536"],
        ["∂q/∂w = x₂", "−0.512 × (−1)", "= 0.512"],
        ["∂z/∂b = 1", "−0.512 × 1", "= −0.512"],
        ["∂z/∂p = 1", "−0.512 × 1", "= −0.512"],
        ["∂z/∂q = 1", "−0.512 × 1", "= −0.512"],
    ]
    assert "w reaches L by 2 paths." in drawn.caption
    assert "L → a → z → p → w−0.8 × 0.64 × 1 × 3=−1.536" in drawn.caption
    assert "L → a → z → q → w−0.8 × 0.64 × 1 × (−1)=+0.512" in drawn.caption
    assert "∂L/∂w=−1.024" in drawn.caption


def test_wrt_fades_only_the_edges_off_its_paths():
    loss, w, _ = neuron()
    faint = viz.theme.GRADIENT_FAINT
    [faded] = [s for s in viz.graph(loss, w).source.splitlines() if f'color="{faint}"' in s]
    [b] = re.findall(r"(n\d+) \[label=[^\n]*>b</font>", viz.graph(loss, w).source)
    assert faded.split()[0] == b
    assert faint not in viz.graph(loss).source


def test_the_hand_made_relu_network_shows_the_textbook_gradients():
    rows = [([1, -1, 1], -5), ([1, 1, 0], 0), ([0, 1, 1], 1), ([1, 0, 1], -2), ([1, 2, -1, 0], 1)]
    neurons = [nn.Neuron(len(weights)) for weights, _ in rows]
    for j, (unit, (weights, bias)) in enumerate(zip(neurons, rows), 1):
        for i, (weight, value) in enumerate(zip(unit.weights, weights), 1):
            weight.named(f"w{j}{i}").data = value
        unit.bias.named(f"b{j}").data = bias
    x = [leaf(value, f"x{i}") for i, value in enumerate([2.0, 1.0, 3.0], 1)]
    hidden = [unit(x).named(f"A{j}") for j, unit in enumerate(neurons[:4], 1)]
    drawn = Drawn(viz.graph(neurons[4](hidden).named("y")))

    values = {"A1": 0, "A2": 3, "A3": 5, "A4": 3, "y": 2}
    assert {name: drawn.value(name) for name in values} == values
    gradients = {"x1": 2, "x2": 1, "x3": -1, "A1": 1, "A2": 2, "A3": -1, "A4": 0}
    tables = [[0, 0, 0, 0], [4, 2, 6, 2], [-2, -1, -3, -1], [0, 0, 0, 0], [0, 3, 5, 3, 1]]
    for j, (*weights, bias) in enumerate(tables, 1):
        gradients |= {f"w{j}{i}": each for i, each in enumerate(weights, 1)} | {f"b{j}": bias}
    assert {name: read(drawn.card(name)[-1]) for name in gradients} == gradients


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - 2 * b,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: (a + b).tanh(),
    lambda a, b: a.sigmoid() * b,
    lambda a, b: tg.maximum(a, b),
]
PICK = st.integers(0, 99)


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), PICK, PICK), min_size=1, max_size=8), st.booleans()
)
def test_the_drawn_contributions_into_each_node_sum_to_its_gradient(program, fold):
    tensors = [leaf(0.7, "a"), leaf(-1.3, "b"), leaf(0.4, "c")]
    for step, i, j in program:
        tensors.append(step(tensors[-1 - i % 2], tensors[j % len(tensors)]))
    drawn = Drawn(viz.graph(tensors[-1].named("L"), fold=fold, max_boxes=500))

    arrived = {"L": [1.0]}
    for derivative, *numbers in drawn.edges:
        product, contribution = " ".join(numbers).split(" = ")
        upstream, local = map(read, product.split(" × "))
        assert upstream * local == pytest.approx(read(contribution), rel=2e-3)
        arrived.setdefault(re.search(r"/∂(\S+) =", derivative)[1], []).append(read(contribution))
    assert len(arrived) == len(drawn.cards)
    for name, parts in arrived.items():
        rounding = 1e-3 * sum(map(abs, parts))
        assert sum(parts) == pytest.approx(read(drawn.card(name)[-1]), abs=rounding)
    tensors[-1].backward()
    for x in tensors[:3]:
        if x.grad is not None:
            assert read(drawn.card(x.name)[-1]) == pytest.approx(x.grad, rel=1e-3)


def test_a_square_has_two_edges():
    a = leaf(3.0, "a")
    drawn = Drawn(viz.graph((a * a).named("y")))
    assert sorted(drawn.edges) == [[f"use {n}: ∂⁺y/∂a = a", "1 × 3", "= 3"] for n in (1, 2)]
    assert drawn.card("a") == ["a", "3", "∂y/∂a", "3", "+3", "= 6"]


def test_a_graph_with_no_names_reads_as_a_sum_an_activation_and_a_loss():
    w, b = leaf(0.5), leaf(math.log(2) - 1)
    loss = ((w * 3 + w * -1 + b).tanh() - 1) ** 2
    formulas = {lines[0] for lines in Drawn(viz.graph(loss)).cards}
    assert formulas == {"w₁", "w₂", "z = w₁·3+w₁·(−1)+w₂", "h = tanh z", "L = (h−1)²"}
    assert len(Drawn(viz.graph(loss, fold=False)).cards) == 2 + 7


def test_drawing_neither_reads_nor_changes_a_grad():
    loss, w, b = neuron()
    before = viz.graph(loss, w).source
    assert w.grad is b.grad is loss.grad is None
    loss.backward()
    loss.backward()
    with tg.no_grad():
        assert viz.graph(loss, w).source == before
    assert w.grad == pytest.approx(-2.048)


def test_after_a_step_the_pass_that_ran_is_drawn_until_it_is_released():
    model = Classifier()
    loss, _ = classify(model)
    before = viz.graph(loss).source
    loss.backward()
    optim.SGD(model.parameters(), lr=1.0).step()
    assert viz.graph(loss).source == before
    classify(model)[0].backward()
    with pytest.raises(RuntimeError, match="Recompute"):
        viz.graph(loss)


def test_a_weight_that_changed_between_two_uses_shows_both_values():
    w = leaf(2.0, "w")
    first = (w * w).named("p")
    w.data = 5.0
    drawn = Drawn(viz.graph((first + w * w).named("L")))
    assert drawn.card("w")[1:] == ["2", "∂L/∂w", "2", "+2", "+10", "= 14"]
    assert drawn.card("w′")[:2] == ["w′ = changed(w)", "5"]


@pytest.mark.parametrize("name", ["".join(AWKWARD_NAMES)])
def test_names_are_shown_exactly_as_typed(name):
    w = leaf(2.0, name)
    drawn = Drawn(viz.graph((w * 3).named("y"), wrt=w))
    assert drawn.card(name) == [name, "2", f"∂y/∂{name}", "3"]
    assert f"{name} reaches y" in drawn.caption

    model = nn.Module()
    model.parts = {name: nn.Linear(2, 2)}
    model.forward = model.parts[name]
    drawn = Drawn(viz.graph(model(leaf(np.ones((1, 2)), name)).sum()))
    assert drawn.frames == [f"parts.{name} Linear, 6 parameters"]
    assert [f"{name}ᵀ @ ∇z"] in drawn.edges


def test_a_name_that_xml_cannot_hold_is_spelt_out():
    assert Drawn(viz.graph(leaf(1.0, "a\n\x00") * 2)).card("a\\n\\x00")


def test_arrays_show_shapes_norms_rules_parameters_and_modules():
    model = Classifier()
    loss, x = classify(model)
    drawn = Drawn(viz.graph(loss))
    blocked = np.mean(x @ model.fc1.weight.data + model.fc1.bias.data <= 0)
    assert {lines[0] for lines in drawn.edges} == {
        *("xᵀ @ ∇z₁", "∇z₁.sum(0)", "hᵀ @ ∇z₂", "∇z₂.sum(0)", "∇z₂ @ W₂ᵀ"),
        f"∇h ⊙ (z₁ > 0) {blocked:.0%} blocked",
        "∇L · (softmax(z₂) − one_hot(y, classes=3)) / 4",
    }
    assert drawn.card("z₁")[0] == "z₁ = x @ W₁ + b₁ (4, 5)"
    assert sorted(drawn.frames) == [
        "act ReLU",
        "fc1 Linear, 35 parameters",
        "fc2 Linear, 18 parameters",
    ]
    loss.backward()
    assert drawn.card("fc2.bias")[-1] == "".join(map(number, model.fc2.bias.grad))
    for path, weight in model.named_parameters()[:-1]:
        _, statement, size = drawn.card(path)
        assert statement.endswith(str(weight.shape))
        assert read(size.split()[1]) == pytest.approx(np.linalg.norm(weight.grad), rel=1e-2)


def test_depth_closes_modules():
    model = Classifier()
    loss, _ = classify(model)
    closed = Drawn(viz.graph(loss, depth=1))
    assert not closed.frames
    assert closed.card("fc1")[:2] == ["fc1 Linear, 35 parameters", "z₁ (4, 5)"]
    assert len(closed.cards) == 6
    whole = Drawn(viz.graph(loss, depth=0)).card("Classifier")
    loss.backward()
    gradient = np.concatenate([weight.grad.ravel() for weight in model.parameters()])
    assert read(whole[-1].split()[1][:5]) == pytest.approx(np.linalg.norm(gradient), rel=2e-2)
    assert Drawn(viz.graph(loss, model.fc1.weight, depth=0)).card("fc1.weight")


def test_a_model_that_is_gone_goes_by_its_class_names():
    loss, _ = classify(Classifier())
    assert sorted(Drawn(viz.graph(loss)).frames) == ["Linear", "Linear", "ReLU"]


def test_a_built_in_layer_hides_its_plumbing_unless_asked():
    x = leaf(np.ones((2, 3, 4), np.float32), "x")
    attention = nn.MultiheadAttention(4, 2)
    loss = attention(x, x, x)[0].sum()
    drawn = Drawn(viz.graph(loss))
    assert len(drawn.cards) == 3
    assert "MultiheadAttention" in drawn.caption
    assert "softmax" in Drawn(viz.graph(loss, depth=1)).text


def test_shared_weights_are_repeated_and_summed_once():
    w, u, b = leaf(np.eye(2), "W"), leaf(np.eye(2), "U"), leaf(np.zeros(2), "b")
    h = np.ones((1, 2))
    for _ in range(3):
        h = (np.ones((1, 2)) @ w + h @ u + b).tanh()
    picture = viz.graph(h.sum())
    assert picture.source.count('class="echo') == 6
    assert Drawn(picture).card("U")[3] == "∇U sum of 3"


@pytest.mark.parametrize(
    ("compute", "marked", "remark"),
    [
        (lambda x: tg.log(x - 1).named("v").exp(), "first NaN", "NaN is in the value of v"),
        (lambda x: (1 / x).named("v").tanh(), "first infinity", "infinity is in the value of v"),
        (lambda x: (x * 2).named("v").sqrt(), "first infinity gradient", "the gradient of v"),
    ],
)
def test_the_first_value_that_is_not_finite_is_marked(compute, marked, remark):
    with np.errstate(all="ignore"):
        loss = compute(leaf([0.0, 2.0], "x")).sum()
    drawn = Drawn(viz.graph(loss))
    [card] = [lines for lines in drawn.cards if lines[0].startswith("first")]
    assert card[0] == marked
    assert card[1].startswith("v = ")
    assert remark in drawn.caption


def test_a_mask_of_infinities_raises_no_alarm():
    scores = leaf([1.0, 2.0, 3.0]) + np.array([0, -np.inf, 0])
    assert "first" not in Drawn(viz.graph(scores.softmax()[0])).text


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("step", [lambda y: y * 1.001, lambda y: -y, tg.sin])
@pytest.mark.slow
def test_a_long_chain_folds_and_says_so(step, fold):
    y = x = leaf(0.5, "x")
    for _ in range(2000):
        y = step(y)
    drawn = Drawn(viz.graph(y, fold=fold))
    assert len(drawn.cards) <= 8
    assert re.search(r"folded [\d,]{3,} repeats", drawn.caption)
    y.backward()
    assert read(drawn.card("x")[-1]) == pytest.approx(x.grad, rel=1e-3)


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.slow
def test_a_weight_used_300_times_folds_and_still_adds_up(fold):
    w, y = leaf(1.001, "w"), 1.0
    for _ in range(300):
        y = y * w
    drawn = Drawn(viz.graph(y, wrt=w, fold=fold))
    assert len(drawn.cards) <= 8
    assert "folded" in drawn.caption
    assert "by 300 paths" in drawn.caption
    *parts, total = drawn.card("w")[3:]
    assert read(total) == pytest.approx(300 * 1.001**299, rel=1e-3)
    assert sum(read(part.split()[0]) for part in parts) == pytest.approx(read(total), rel=1e-3)


def test_a_nan_deep_in_a_long_chain_stays_on_show():
    y = leaf(0.5)
    for i in range(400):
        y = (y * math.nan).named("culprit") if i == 200 else y.tanh()
    assert ["first NaN"] in [lines[:1] for lines in Drawn(viz.graph(y)).cards]
    assert Drawn(viz.graph(y)).card("culprit")


@pytest.mark.slow
def test_hundreds_of_inputs_to_one_operation_fold():
    drawn = Drawn(viz.graph(tg.stack([leaf(float(i)) for i in range(700)]).sum()))
    assert len(drawn.cards) < 20
    assert "688 more inputs" in drawn.caption


@pytest.mark.parametrize("width", [3, 784])
def test_a_neuron_of_a_trained_layer_draws_as_scalars_with_the_layers_gradients(width):
    tg.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(16, width)).astype(np.float32)
    model = nn.MLP([width, 4, 1], "tanh")
    tg.fit(model, x, x[:, 0], loss=nn.mse_loss, epochs=2, progress=False)
    layer = model.layers[0]
    unit = layer.neuron(2)
    drawn = Drawn(viz.graph(unit(x[0])))

    model.zero_grad()
    layer(x[0])[2].backward()
    weights = {
        int(found[1]): read(lines[-1])
        for lines in drawn.cards
        if (found := re.fullmatch(r"layer\.weight\[(\d+), 2\]", lines[0]))
    }
    assert len(weights) >= 3
    assert weights == pytest.approx({i: layer.weight.grad[i, 2] for i in weights}, rel=1e-3)
    assert read(drawn.card("b")[-1]) == pytest.approx(layer.bias.grad[2], rel=1e-3)
    assert "values flow right" in drawn.caption


def test_a_second_derivative_is_drawn():
    x = leaf(2.0, "x")
    drawn = Drawn(viz.graph(tg.gradients(x**3, x).named("slope")))
    assert drawn.card("slope")[1] == "12"
    assert drawn.card("x")[2:] == ["∂slope/∂x", "12"]


def test_an_array_result_counts_as_its_sum():
    drawn = Drawn(viz.graph(leaf(2.0, "w") * np.array([1.0, 2.0, 4.0])))
    assert drawn.card("w")[-1] == "∇w = 7"
    assert "gradients of its sum" in drawn.caption


def test_what_cannot_be_drawn_is_refused_with_the_cause():
    loss, *_ = neuron()
    with pytest.raises(TypeError, match="Expected a Tensor"):
        viz.graph(loss.item())
    with pytest.raises(TypeError, match="not its name"):
        viz.graph(loss, wrt="w")
    with pytest.raises(RuntimeError, match="no_grad"):
        viz.graph(loss.detach())
    with pytest.raises(ValueError, match="L does not depend on other"):
        viz.graph(loss, wrt=leaf(1.0, "other"))
    with pytest.raises(ValueError, match="depth"):
        viz.graph(loss, depth=-1)


def test_a_closed_module_with_several_results_names_them():
    lstm = nn.LSTM(3, 4)
    outputs, (_, cell) = lstm(np.ones((2, 5, 3)))
    drawn = Drawn(viz.graph(outputs.named("o").sum() + cell.named("c").sum(), depth=0))
    assert drawn.card("LSTM")[1] == "gives o, c"


def test_a_wide_neuron_is_one_sum_with_its_largest_terms_on_show():
    unit = nn.Neuron(64, "tanh")
    for weight in unit.weights:
        weight.data = 0.01
    x = np.zeros(64)
    x[[9, 19, 29, 39, 49, 59]] = [2, -7, 3, 6, 0.5, 4]
    drawn = Drawn(viz.graph(unit(x)))
    assert {lines[0].split(" = ")[0] for lines in drawn.cards} == {
        *("w₁₀", "w₂₀", "w₃₀", "w₄₀", "w₆₀", "b", "59 more inputs", "z", "out")
    }
    assert drawn.card("z")[:2] == ["z = w₁₀·2+w₂₀·(−7)+w₃₀·3+w₄₀·6+w₆₀·4+…+b", "0.085"]
    assert read(drawn.card("w₂₀")[-1]) == pytest.approx(-7 / np.cosh(0.085) ** 2, rel=1e-3)
    assert "sum of 65 terms" in drawn.caption
    assert Drawn(viz.graph(unit(x), wrt=unit.weights[0])).card("w₁")


@pytest.mark.slow
def test_a_long_chain_of_additions_is_one_sum():
    w = leaf(0.5, "w")
    drawn = Drawn(viz.graph(sum(w * float(i) for i in range(2000))))
    assert [lines[-1] for lines in drawn.cards] == ["1.999e6", "1"]
    assert "terms, folded into one box" in drawn.caption


def test_a_layers_neuron_is_titled_as_a_neuron():
    assert "LayerNeuron" not in viz.graph(nn.Layer(2, 2).neuron(0)([1.0, 2.0])).source


def test_small_arrays_show_their_entries_and_each_part_of_a_sum():
    w, x = leaf([[1.0, 2], [3, 4]], "W"), leaf([5.0, -7], "x")
    drawn = Drawn(viz.graph(((w @ x).named("z") * x).sum()))
    assert drawn.card("W") == ["W", "12", "34", "∇W", "25−35", "−3549"]
    assert ["∇z xᵀ"] in drawn.edges
    assert ["Wᵀ @ ∇z", "−16−18"] in drawn.edges


def test_tangents_flow_beside_the_values():
    a, b = leaf(2.0, "a"), leaf(1.0, "b")
    e = ((a + b).named("c") * (b + 1).named("d")).named("e")
    drawn = Drawn(viz.graph(e, b, mode="forward"))
    assert drawn.card("e") == ["e = c·d", "6", "∂e/∂b", "2", "+3", "= 5"]
    assert drawn.card("a") == ["a", "2", "∂a/∂b", "0"]
    assert ["∂e/∂d = c", "1 × 3", "= 3"] in drawn.edges
    assert "tangents flow right" in drawn.caption
    with pytest.raises(ValueError, match="pass wrt=, one of a, b"):
        viz.graph(e, mode="forward")


def test_values_and_blanks_give_nothing_away_and_stand_where_the_answers_do():
    loss, w, _ = neuron()
    key, values, blank = (viz.graph(loss, w, show=show) for show in ("all", "values", "blank"))
    places = [
        re.findall(r'pos="[\d.,-]+"|\b(?:width|height)=[\d.]+', x.source)
        for x in (key, values, blank)
    ]
    assert places[0] == places[1] == places[2]
    assert Drawn(values).card("a") == ["a = tanh z", "0.6"]
    assert not re.search("∂|0.512|1.024", values.source)
    assert Drawn(blank).card("w") == ["w", "0.5", "∂L/∂w", *["______"] * 3]
    assert not re.search("0.512|1.024|0.6931|1−a²", blank.source)


def test_digits_and_the_dark_theme():
    picture = viz.graph(leaf(1 / 3, "#FFFFFF").tanh(), digits=2, theme="dark")
    assert Drawn(picture).card("#FFFFFF") == ["#FFFFFF", "0.33", "∂L/∂#FFFFFF", "0.9"]
    used = set(re.findall("#[0-9A-F]{6}", " ".join(re.findall('color="(.*?)"', picture.source))))
    assert used <= set(viz.theme.DARK.values())
    for bad in ({"theme": "blue"}, {"show": "none"}, {"digits": 2.5}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            viz.graph(leaf(1.0) * 2, **bad)


def test_the_parameters_of_one_layer_share_a_number():
    model = nn.Sequential(nn.Conv1d(1, 2, 2), nn.Conv1d(2, 2, 2), nn.Flatten(), nn.Linear(6, 5))
    names = [box.name for box in describe(model(np.ones((2, 1, 5))).sum()).boxes if box.is_source]
    assert [name for name in names if name != "x"] == ["K₁", "b₁", "K₂", "b₂", "W₃", "b₃"]


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("max_boxes", [10, 20, 60])
def test_every_name_in_a_formula_can_be_found_in_the_picture(fold, max_boxes):
    boxes = shrink(
        describe(GALLERY["every_operator"]()["tensor"], fold=fold), None, max_boxes
    ).boxes
    cards = Cards(Gradients(describe(leaf(1.0) * 2)), tall=True)
    said = [html.unescape(re.sub("<.*?>", "", cards.statement(box)[0].content)) for box in boxes]
    names = lambda words: set(re.findall(r"\b[a-z][₀-₉]*(?![a-z])", words))
    defined = set().union(*(names(words.partition(" = ")[0]) for words in said))
    assert names(" ".join(said)) <= defined
