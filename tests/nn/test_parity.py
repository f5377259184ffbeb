"""Values, gradients and running statistics equal PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_ann import Tensor, nn

pytestmark = pytest.mark.slow

SEQUENCE_LAYERS = ("RNN", "GRU", "LSTM", "MultiheadAttention")
HIDDEN_KEYS = np.array([[False, True, False, False], [False, False, True, True]])
BONUS = np.linspace(-1, 1, 48).reshape(4, 3, 4)
ATTENDING = [(2, 3, 6), (2, 4, 6), (2, 4, 6)]


def in_torch_layout(name, arrays):
    """Our parameters, or their gradients, under PyTorch's names and in its shapes."""
    if name in ("Linear", *SEQUENCE_LAYERS):
        arrays = {path: array.T for path, array in arrays.items()}
    if name == "MultiheadAttention":
        for kind in ("weight", "bias"):
            if f"q_proj.{kind}" in arrays:
                parts = [arrays.pop(f"{which}_proj.{kind}") for which in "qkv"]
                arrays[f"in_proj_{kind}"] = np.concatenate(parts)
    return arrays


def flattened(outputs):
    if isinstance(outputs, tuple):
        return [each for output in outputs for each in flattened(output)]
    return [] if outputs is None else [outputs]


def case(name, *arguments, inputs, call=None, **options):
    return pytest.param(name, arguments, options, inputs, call or {}, id=name)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "arguments", "options", "shapes", "call"),
    [
        case("Linear", 3, 4, inputs=[(2, 5, 3)]),
        case("Conv1d", 2, 3, 3, 2, 2, 2, inputs=[(2, 2, 9)]),
        case("Conv1d", 2, 3, 4, padding="same", bias=False, inputs=[(2, 9)]),
        case("Conv2d", 2, 3, (3, 2), (2, 3), (1, 2), (2, 1), inputs=[(2, 2, 9, 8)]),
        case("Conv2d", 2, 3, (2, 4), padding="same", dilation=3, inputs=[(2, 2, 9, 8)]),
        case("MaxPool1d", 3, 2, 1, inputs=[(2, 3, 8)]),
        case("MaxPool2d", 2, inputs=[(2, 3, 7, 6)]),
        case("MaxPool2d", 3, (1, 2), 1, 2, inputs=[(3, 7, 6)]),
        case("AvgPool1d", 2, inputs=[(2, 3, 7)]),
        case("AvgPool2d", 3, 2, 1, inputs=[(2, 3, 7, 6)]),
        case("AvgPool2d", (7, 6), inputs=[(2, 3, 7, 6)]),
        case("MaxPool1d", 7, inputs=[(3, 7)]),
        case("Flatten", inputs=[(2, 3, 4)]),
        case("BatchNorm1d", 3, inputs=[(5, 3)]),
        case("BatchNorm1d", 3, 1e-3, None, False, inputs=[(5, 3, 2)]),
        case("BatchNorm2d", 3, inputs=[(2, 3, 4, 5)]),
        case("BatchNorm2d", 3, track_running_stats=False, inputs=[(2, 3, 4, 5)]),
        case("LayerNorm", 4, inputs=[(2, 3, 4)]),
        case("LayerNorm", (3, 4), bias=False, inputs=[(2, 3, 4)]),
        case("Embedding", 5, 3, 2, inputs=[], call={"x": np.array([[1, 2, 1], [4, 0, 1]])}),
        case("RNN", 3, 4, 2, "relu", inputs=[(2, 5, 3), (2, 2, 4)]),
        case("RNN", 3, 4, bidirectional=True, inputs=[(5, 3)]),
        case("GRU", 3, 4, 2, bidirectional=True, inputs=[(2, 5, 3), (4, 2, 4)]),
        case("LSTM", 3, 4, 2, bidirectional=True, inputs=[(2, 5, 3), (4, 2, 4), (4, 2, 4)]),
        case("LSTM", 3, 4, bias=False, inputs=[(2, 5, 3)]),
        case("MultiheadAttention", 6, 2, inputs=ATTENDING, call={"key_padding_mask": HIDDEN_KEYS}),
        case("MultiheadAttention", 6, 2, inputs=ATTENDING, call={"attn_mask": BONUS}),
        case("MultiheadAttention", 6, 3, bias=False, inputs=[(3, 6), (4, 6), (4, 6)]),
        case(
            *("MultiheadAttention", 6, 2),
            inputs=ATTENDING,
            call={"key_padding_mask": HIDDEN_KEYS | [[True], [False]], "need_weights": False},
        ),
        *(
            case(name, inputs=[(3, 4)])
            for name in ("ReLU", "Tanh", "Sigmoid", "Softplus", "LeakyReLU", "ELU", "GELU", "SiLU")
        ),
    ],
)
def test_layer_equals_pytorchs(name, arguments, options, shapes, call):
    import torch

    random = np.random.default_rng(0)
    options = options | ({"batch_first": True} if name in SEQUENCE_LAYERS else {})
    ours = getattr(nn, name)(*arguments, **options).astype(np.float64)
    theirs = getattr(torch.nn, name)(*arguments, **options).double()
    for parameter in ours.parameters():
        parameter.data = random.normal(0, 0.5, parameter.shape)
    state = in_torch_layout(name, ours.state_dict())
    theirs.load_state_dict({path: torch.tensor(array) for path, array in state.items()})

    def run(layer, tensor, arrays):
        inputs = [tensor(array, requires_grad=True) for array in arrays]
        extras = {key: tensor(x) if np.ndim(x) else x for key, x in call.items()}
        given = [extras.pop("x")] if "x" in extras else inputs
        if name == "LSTM" and len(inputs) == 3:
            given = [inputs[0], tuple(inputs[1:])]
        layer.zero_grad()
        outputs = flattened(layer(*given, **extras))
        slopes = [tensor(np.random.default_rng(1).normal(size=y.shape)) for y in outputs]
        sum((y * slope).sum() for y, slope in zip(outputs, slopes)).backward()
        values = [y.detach().numpy() for y in outputs] + [np.asarray(x.grad) for x in inputs]
        return values, {path: np.asarray(p.grad) for path, p in layer.named_parameters()}

    for training in (True, True, False):
        arrays = [random.normal(size=shape) for shape in shapes]
        values, gradients = run(ours.train(training), Tensor, arrays)
        their_values, their_gradients = run(theirs.train(training), torch.tensor, arrays)
        for value, expected in zip(values, their_values, strict=True):
            assert_allclose(value, expected, rtol=1e-10, atol=1e-12, strict=True)
        gradients = in_torch_layout(name, gradients)
        for path, expected in their_gradients.items():
            assert_allclose(gradients[path], expected, rtol=1e-10, atol=1e-12, strict=True)
