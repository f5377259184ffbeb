import re
from xml.etree import ElementTree

import numpy as np
import pytest

import tinygrad_ann as tg
import viz
from support import finite_differences
from tinygrad_ann import nn, optim
from tinygrad_ann.analysis.networks.dense import read_network

HIDDEN = np.array([[1, -1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]], float)
BIASES, OUT, X = [-5.0, 0, 1, -2], [1.0, 2, -1, 0], [2, 1, 3]
AWKWARD = ["w\\", "<lambda>", "x\\N", "&lt;", "a|{b", 'say "hi"', "fc:w"]


def texts(picture):
    """The words in each node of the SVG, by the node's name; the caption's are under None."""
    graph = ElementTree.fromstring(picture.svg()).find("{*}g")
    words = lambda group: " ".join("".join(t.text for t in group.findall("{*}text")).split())
    nodes = [group for group in graph.findall("{*}g") if group.get("class") == "node"]
    return {node.findtext("{*}title"): words(node) for node in nodes} | {None: words(graph)}


def from_layers():
    model = nn.MLP([3, 4, 1], output="relu")
    model[0].weight.data, model[0].bias.data = HIDDEN.T, BIASES
    model[1].weight.data, model[1].bias.data = np.transpose([OUT]), 1
    return model


def from_linears():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Dropout(), nn.Linear(4, 1), tg.relu)
    for ours, theirs in zip(model.parameters(), from_layers().parameters()):
        ours.data = theirs.data
    return model


class FromMatrices(nn.Module):
    def __init__(self):
        self.w, self.b, self.v, self.c = from_layers().parameters()

    def forward(self, x):
        return tg.relu(self.c + tg.relu(x @ self.w + self.b) @ self.v)


class FromNeurons(nn.Module):
    def __init__(self):
        self.hidden, self.out = [nn.Neuron(3) for _ in range(4)], nn.Neuron(4)
        for neuron, weights, bias in zip([*self.hidden, self.out], [*HIDDEN, OUT], [*BIASES, 1]):
            for parameter, value in zip([*neuron.weights, neuron.bias], [*weights, bias]):
                parameter.data = value

    def forward(self, x):
        return self.out([neuron(x) for neuron in self.hidden])


def frozen():
    model = from_layers()
    for parameter in model.parameters():
        parameter.requires_grad = False
    return model


def test_the_network_worked_by_hand_shows_every_number():
    shown = texts(viz.network(from_layers(), X))
    expected = {
        "a0_0": "x₁ = 2∇ 2",
        "a0_1": "x₂ = 1∇ 1",
        "a0_2": "x₃ = 3∇ −1",
        "w1_0": "w₁₁1 0 w₁₂−1 0 w₁₃1 0 b₁−5 0",
        "w1_1": "w₂₁1 4 w₂₂1 2 w₂₃0 6 b₂0 2",
        "w1_2": "w₃₁0 −2 w₃₂1 −1 w₃₃1 −3 b₃1 −1",
        "w1_3": "w₄₁1 0 w₄₂0 0 w₄₃1 0 b₄−2 0",
        "z1_0": "z₁ = −1",
        "a1_0": "A₁ = 0∇ 1",
        "a1_1": "A₂ = 3∇ 2",
        "a1_2": "A₃ = 5∇ −1",
        "a1_3": "A₄ = 3∇ 0",
        "w2_0": "wᵒ₁1 0 wᵒ₂2 3 wᵒ₃−1 5 wᵒ₄0 3 bᵒ1 1",
        "a2_0": "ŷ = 2∇ 1",
        "panel1": "Hidden layer · ReLU",
    }
    assert {key: shown[key] for key in expected} == expected
    assert "A₁ is off (z₁ < 0)" in shown[None]
    assert "A₄ is on, but its outgoing weight is 0" in shown[None]


@pytest.mark.parametrize("build", [from_linears, FromMatrices, FromNeurons, frozen])
@pytest.mark.parametrize("x", [X, None, tg.Tensor([X])])
def test_the_same_network_draws_the_same_however_it_is_written(build, x):
    with tg.no_grad():
        assert viz.network(build(), x).source == viz.network(from_layers(), x).source


def test_without_a_sample_there_are_only_weights():
    shown = texts(viz.network(from_layers()))
    assert (shown["w1_0"], shown["a1_0"]) == ("w₁₁1 w₁₂−1 w₁₃1 b₁−5", "A₁")
    assert "∇" not in "".join(shown.values())


@pytest.mark.parametrize("output", [None, 0, -1])
def test_gradients_are_those_of_the_chosen_output(output):
    tg.manual_seed(0)
    model = nn.MLP([3, 5, 4, 3], "tanh", output="softmax", dtype=np.float64)
    x = np.array([0.3, -1, 2])
    facts = read_network(model, x, output)
    index = model(x).numpy().argmax() if output is None else output
    assert np.allclose(
        facts.inputs.gradient, finite_differences(lambda v: model(v)[index].item(), x)
    )
    model(x)[index].backward()
    for layer, read in zip(model, facts.layers):
        assert np.allclose(read.weights.gradient, layer.weight.grad)
        assert np.allclose(read.biases.gradient, layer.bias.grad)


def test_wide_layers_are_elided_and_keep_the_chosen_output():
    tg.manual_seed(0)
    model, x = nn.MLP([784, 128, 64, 10]), np.zeros((28, 28), np.uint8)
    x[10, 20:24] = 1
    least = int(tg.predict(model, x.reshape(1, -1)).argmin())
    picture = viz.network(model, x, output=least)
    shown = texts(picture)
    assert [shown[f"panel{i}"].partition("4 of ")[2] for i in range(4)] == [
        "784",
        "128",
        "64",
        "10",
    ]
    assert [key for key in shown if str(key).startswith("a0")] == [
        f"a0_{300 + i}" for i in range(4)
    ]
    assert shown[f"a3_{least}"].endswith("∇ 1")
    assert float(ElementTree.fromstring(picture.svg()).get("width").removesuffix("pt")) < 1600


@pytest.mark.parametrize("name", ["".join(AWKWARD)])
def test_names_are_shown_as_typed(name):
    activation = tg.primitive(name, np.tanh, lambda g, y, x: g * (1 - y * y))
    assert texts(viz.network(nn.Layer(1, 1, activation), [1]))["panel1"] == f"Output · {name}"
    model = nn.Module()
    model.parts = {name: nn.Layer(1, 1, activation)}
    model.forward = lambda x: model.parts[name](x)
    assert texts(viz.layers(model, 1))["layer0"] == f"parts.{name}Layer(1, 1) · {name}2"


@pytest.mark.parametrize("draw", [lambda m: viz.network(m, X), lambda m: viz.layers(m, 3)])
def test_drawing_leaves_the_model_as_it_was(draw):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    model[2].eval()
    model[0].weight.grad = 7
    state = model.state_dict()
    assert draw(model).source == draw(model).source
    assert [each.training for each in model] == [True, True, False, True]
    assert all(np.array_equal(state[name], value) for name, value in model.state_dict().items())
    assert np.all(model[0].weight.grad == 7)
    assert all(each.grad is None for each in model.parameters()[1:])


class Skipping(nn.Module):
    def __init__(self):
        self.inner, self.head = nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, x):
        return self.head(x + tg.relu(self.inner(x)))


@pytest.mark.parametrize(
    "model", [Skipping(), nn.Conv1d(1, 1, 3), nn.Embedding(5, 3), nn.LSTM(3, 2), nn.ReLU()]
)
def test_other_models_are_pointed_to_the_layer_view(model):
    with pytest.raises(ValueError, match=r"viz\.layers"):
        viz.network(model, X)


def test_a_batch_or_a_missing_output_is_refused():
    with pytest.raises(ValueError, match=r"one sample of 3 numbers, not shape \(2, 3\)"):
        viz.network(from_layers(), [X, X])
    with pytest.raises(ValueError, match="from 0 to 0, not 1"):
        viz.network(from_layers(), X, output=1)


def test_the_layer_view_gives_sizes_activations_and_counts():
    picture = viz.layers(nn.MLP([784, 128, 64, 10], output="softmax"), (784,))
    shown = texts(picture)
    assert [shown[f"layer{i}"] for i in range(3)] == [
        "layers.0Layer(784, 128) · ReLU100,480",
        "layers.1Layer(128, 64) · ReLU8,256",
        "layers.2Layer(64, 10) · Softmax650",
    ]
    assert shown["caption"].startswith("109,386 parameters")
    assert "dashed arrow" not in shown["caption"]


def arrows(model, shape):
    """The arrows of the layer view, by what their boxes begin with."""
    picture = viz.layers(model, shape)
    shown = {key: re.split(r"(?<=\w)(?=[A-Z])", words)[0] for key, words in texts(picture).items()}
    ends = re.findall(r"(\w+) -> (\w+) \[(.*)", picture.source)
    return {(shown[a], shown[b], *["dashed"] * ("dashed" in look)) for a, b, look in ends}


def test_the_layer_view_draws_a_skip_connection():
    assert texts(viz.layers(Skipping(), 3))["layer0"] == "innerLinear(3, 3) · ReLU12"
    skip = {("input", "inner"), ("input", "+"), ("inner", "+")}
    assert arrows(Skipping(), 3) == skip | {("+", "head"), ("head", "output")}


class Attending(nn.Module):
    def __init__(self):
        self.table = nn.Embedding(5, 4)
        self.q, self.k, self.v = (nn.Linear(4, 4) for _ in range(3))
        for parameter in self.parameters():
            parameter.requires_grad = False

    def forward(self, ids):
        x = self.table(ids.astype(int))
        return tg.softmax(self.q(x) @ self.k(x).mT / 2) @ self.v(x)


def test_the_layer_view_draws_branches_side_by_side_even_if_they_are_frozen():
    scores = "@, /, Softmax"
    assert arrows(Attending(), 3) == {
        ("input", "table", "dashed"),
        *(("table", branch) for branch in "qkv"),
        *[("q", scores), ("k", scores), (scores, "@"), ("v", "@"), ("@", "output")],
    }


@pytest.mark.parametrize(
    ("sizes", "output", "loss", "y"),
    [
        ([3, 4, 3], None, nn.cross_entropy, 2),
        ([3, 4, 3], "softmax", nn.cross_entropy, [0.0, 1, 0]),
        ([3, 4, 1], "sigmoid", nn.binary_cross_entropy, 1),
        ([3, 4, 2], None, nn.mse_loss, [0.5, -1]),
    ],
)
def test_with_a_loss_the_gradients_are_those_that_a_training_step_uses(sizes, output, loss, y):
    tg.manual_seed(0)
    model, x = nn.MLP(sizes, "tanh", output=output, dtype=np.float64), [0.3, -1, 2]
    facts, before = read_network(model, x, y=y, loss=loss), model.state_dict()
    caption = texts(viz.network(model, x, y=y, loss=loss))[None]
    descent = optim.SGD(model.parameters(), lr=1)
    history = tg.fit(model, [x], [y], loss=loss, optimizer=descent, epochs=1, progress=False)
    assert f"L = {history.loss[0]:.4g}" in caption
    assert "gradient of L" in caption
    for i, (layer, read) in enumerate(zip(model, facts.layers)):
        assert np.allclose(before[f"layers.{i}.weight"] - layer.weight.data, read.weights.gradient)
        assert np.allclose(before[f"layers.{i}.bias"] - layer.bias.data, read.biases.gradient)


def test_a_loss_needs_a_sample_and_its_target():
    with pytest.raises(TypeError, match="together"):
        viz.network(from_layers(), X, loss=nn.mse_loss)
    with pytest.raises(ValueError, match=r"one sample, not shape \(3,\)"):
        viz.network(from_layers(), X, y=[1, 2, 3], loss=nn.mse_loss)


def test_an_activation_made_of_several_operations_keeps_its_name():
    model = nn.Sequential(nn.Linear(3, 1), tg.gelu)
    assert texts(viz.network(model))["panel1"] == "Output · GELU"
    assert "· GELU" in texts(viz.layers(model, 3))["layer0"]


@pytest.mark.slow
def test_the_layer_view_folds_a_large_model_and_still_adds_up():
    model = nn.Sequential(*(Skipping().inner for _ in range(100)))
    shown = texts(viz.layers(model, 3))
    assert shown["layer30"] == "⋮61 more layers732"
    assert shown["layer39"].startswith("layers.99")
    nested = nn.Sequential(*(nn.MLP([3, 3, 3, 3]) for _ in range(20)))
    assert texts(viz.layers(nested, 3))["layer0"].endswith("36")
    assert "layer59" in texts(viz.layers(nested, 3, depth=2))
