import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, nn, optim

HIDDEN = [([1, -1, 1], -5), ([1, 1, 0], 0), ([0, 1, 1], 1), ([1, 0, 1], -2)]
OUTPUT = [([1, 2, -1, 0], 1)]
# One row per neuron: its weights' gradients, then its bias's.
HIDDEN_GRADIENTS = [[0, 0, 0, 0], [4, 2, 6, 2], [-2, -1, -3, -1], [0, 0, 0, 0]]
OUTPUT_GRADIENTS = [[0, 3, 5, 3, 1]]


def neuron_with(weights, bias):
    neuron = nn.Neuron(len(weights), "relu")
    for parameter, value in zip([*neuron.weights, neuron.bias], [*weights, bias]):
        parameter.data = value
    return neuron


def mlp_with(*layers, output=None):
    model = nn.MLP([len(layers[0][0][0]), *map(len, layers)], "relu", output)
    for layer, neurons in zip(model.layers, layers):
        layer.weight.data = np.transpose([weights for weights, _ in neurons])
        layer.bias.data = [bias for _, bias in neurons]
    return model


def test_worked_example_from_neurons():
    hidden, output = [neuron_with(*each) for each in HIDDEN], neuron_with(*OUTPUT[0])
    x = [leaf(2), leaf(1), leaf(3)]
    activations = [neuron(x) for neuron in hidden]
    y = output(activations)
    y.backward()
    assert [a.item() for a in activations] == [0, 3, 5, 3]
    assert y.item() == 2
    assert [each.grad for each in x] == [2, 1, -1]
    assert [a.grad for a in activations] == [1, 2, -1, 0]
    assert [[p.grad for p in neuron.parameters()] for neuron in hidden] == HIDDEN_GRADIENTS
    assert [[p.grad for p in output.parameters()]] == OUTPUT_GRADIENTS


def test_worked_example_from_layers():
    model, x = mlp_with(HIDDEN, OUTPUT, output="relu"), leaf([2, 1, 3])
    y = model(x)
    y.backward()
    assert_array_equal(model.layers[0](x).data, [0, 3, 5, 3])
    assert y.item() == 2
    assert_array_equal(x.grad, [2, 1, -1])
    for layer, expected in zip(model.layers, [HIDDEN_GRADIENTS, OUTPUT_GRADIENTS]):
        assert_array_equal(np.vstack([layer.weight.grad, layer.bias.grad]).T, expected)


@pytest.mark.parametrize(
    "layers",
    [
        ([([1, 1], 0), ([1, 1], -1)], [([1, -2], 0)]),
        ([([1, -1], 0), ([-1, 2], -1)], [([1, 1], 0)]),
    ],
)
def test_xor_by_hand(layers):
    model = mlp_with(*layers)
    assert_array_equal(model([[0, 0], [0, 1], [1, 0], [1, 1]]).data, [[0], [1], [1], [0]])
    assert sum(p.size for p in model.parameters()) == 9


def test_parameter_counts():
    assert sum(p.size for p in nn.MLP([10, 100, 1]).parameters()) == 1201
    layers = nn.MLP([784, 128, 64, 10]).layers
    assert [sum(p.size for p in each.parameters()) for each in layers] == [100_480, 8_256, 650]


ROW = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    "x",
    [
        *(ROW, ROW.astype(np.uint8), ROW.astype(">f8"), ROW.repeat(2)[::2], [1, 2, 3], (1.0, 2, 3)),
        *(Tensor(ROW), Tensor([1, 2, 3]), leaf(ROW), [leaf(1), 2.0, np.float64(3)]),
    ],
)
@pytest.mark.parametrize("kind", ["Linear", "Layer", "Neuron"])
def test_layers_compute_in_the_dtype_of_their_weights(kind, x):
    sizes = (3, "tanh") if kind == "Neuron" else (3, 2)
    layer = getattr(nn, kind)(*sizes, dtype=np.float32)
    y = layer(x)
    y.sum().backward()
    assert y.dtype == np.float32
    assert {p.grad.dtype for p in layer.parameters()} == {np.dtype(np.float32)}
    assert_allclose(y.data, layer(ROW.astype(np.float32)).data, rtol=1e-6)


def test_changing_the_callers_array_leaves_the_gradient_alone():
    layer, x = nn.Linear(2, 1, bias=False), np.array([[1, 2]], np.float32)
    y = layer(x)
    x[:] = 9
    y.backward()
    assert layer.bias is None
    assert_array_equal(layer.weight.grad, [[1], [2]])


def test_a_neuron_takes_a_batch():
    neuron, x = nn.Neuron(3, "tanh"), np.arange(6).reshape(2, 3)
    assert_allclose(neuron(x).data, np.tanh(x @ [w.item() for w in neuron.weights]))
    assert [p.name for p in neuron.parameters()] == ["w₁", "w₂", "w₃", "b"]


@pytest.mark.parametrize("activation", ["tanh", None, "softmax", nn.LogSoftmax()])
def test_a_layers_neuron_has_the_layers_value_and_gradients(activation):
    layer, x = nn.Layer(3, 4, activation, dtype=np.float64), [0.5, -1.0, 2.0]
    neuron = layer.neuron(2)
    for _ in range(2):  # the second time, the weights have moved
        layer(x)[2].backward()
        expected = [p.grad for p in layer.parameters()]
        layer.zero_grad()
        y = neuron(x)
        y.backward()
        assert_allclose(y.item(), layer(x).data[2])
        assert_allclose([w.grad for w in neuron.weights], expected[0][:, 2])
        for parameter, gradient in zip(layer.parameters(), expected):
            assert_allclose(parameter.grad, gradient)
        optim.SGD(neuron.parameters(), lr=0.1).step()
        layer.zero_grad()


def test_a_layers_neuron_follows_a_write_to_one_weight():
    layer = nn.Layer(2, 2, None)
    neuron = layer.neuron(-1)
    layer.weight.data[0, 1] = 7
    assert neuron([1, 0]).item() == 7
    with pytest.raises(IndexError, match="0 to 1, not 2"):
        layer.neuron(2)


@pytest.mark.parametrize("activation", ["relu", tg.relu, nn.ReLU(), "tanh", None])
def test_signals_keep_their_size_through_a_deep_network(activation):
    tg.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(64, 200))
    assert 0.15 < nn.MLP([200] * 13, activation)(x).data.std() < 4


def test_activations_per_layer():
    def of(model):
        return [layer.activation for layer in model.layers]

    assert of(nn.MLP([1, 2, 3, 4], ["tanh", abs], "sigmoid")) == [tg.tanh, abs, tg.sigmoid]
    assert of(nn.MLP([1, 2, 3], ["relu", "rbf"])) == [tg.relu, tg.rbf]


@pytest.mark.parametrize(
    ("module", "formula"),
    [
        (nn.Identity(), lambda x: x),
        (nn.ReLU(), lambda x: np.maximum(x, 0)),
        (nn.Tanh(), np.tanh),
        (nn.Sigmoid(), lambda x: 1 / (1 + np.exp(-x))),
        (nn.Softplus(), lambda x: np.log(1 + np.exp(x))),
        (nn.RBF(0.3), lambda x: np.exp(-0.3 * x**2)),
        (nn.LeakyReLU(0.2), lambda x: np.maximum(x, 0.2 * x)),
        (nn.ELU(2.0), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        (nn.GELU(), lambda x: x * [[0.158655254, 0.5], [0.841344746, 0.977249868]]),
        (nn.SiLU(), lambda x: x / (1 + np.exp(-x))),
        (nn.Softmax(0), lambda x: np.exp(x) / np.exp(x).sum(0)),
        (nn.LogSoftmax(), lambda x: x - np.log(np.exp(x).sum(1, keepdims=True))),
    ],
)
def test_activation_modules(module, formula):
    x = np.array([[-1.0, 0.0], [1.0, 2.0]])
    assert_allclose(module(Tensor(x)).data, formula(x), rtol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.MLP([4, 2])(np.ones((5, 3))), r"layers.0, Layer\(4, 2.*4 features.*\(5, 3\)"),
        (lambda: nn.Linear(4, 2)(np.ones((5, 2, 2))), "Flatten"),
        (lambda: nn.Linear(1, 2)(np.ones(5)), r"reshape\(-1, 1\)"),
        (lambda: nn.Neuron(3)([1, 2]), r"Neuron\(3\) expected 3 inputs, but got 2"),
        (lambda: nn.Neuron(3)(np.ones(4)), r"3 inputs.*\(4,\)"),
        (lambda: nn.Neuron(3, "softmax"), "use a Layer"),
        (lambda: nn.Layer(2, 2, "rellu"), "'rellu'.*relu, tanh"),
        (lambda: nn.Layer(2, 2, nn.ReLU), r"ReLU\(\)"),
        (lambda: nn.Linear(2.5, 2), "in_features must be a whole number"),
        (lambda: nn.Linear(2, 0), "out_features must be at least 1"),
        (lambda: nn.Linear(2, 2, dtype=int), "floating-point"),
        (lambda: nn.MLP([3]), "sizes must list"),
        (lambda: nn.MLP(3, [4, 1]), "sizes must list"),
        (lambda: nn.MLP([1, 2, 3], ["relu"] * 2, "tanh"), "2 activations for 2 layers"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


def test_a_named_input_keeps_its_name_when_a_layer_converts_it():
    output = nn.Linear(2, 1)(Tensor(np.ones(2), name="x"))
    assert (output.inputs[0].name, output.inputs[0].dtype) == ("x", np.float32)


def test_a_layers_neuron_follows_writes_to_held_data():
    layer = nn.Layer(2, 1, None)
    weights, neuron = layer.weight.data, layer.neuron(0)
    for value in 1, 2:
        weights[:] = value
        assert neuron([1.0, 1.0]).item() == 2 * value
