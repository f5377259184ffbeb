"""Values, gradients and running statistics equal PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import assert_compiled_equals_eager, leaf
from tinygrad_ann import Tensor, nn, optim

pytestmark = pytest.mark.slow

SEQUENCE_LAYERS = ("RNN", "GRU", "LSTM", "MultiheadAttention", "TransformerEncoderLayer")
HIDDEN_KEYS = np.array([[False, True, False, False], [False, False, True, True]])
BONUS = np.linspace(-1, 1, 48).reshape(4, 3, 4)
ATTENDING = [(2, 3, 6), (2, 4, 6), (2, 4, 6)]


def in_torch_layout(name, arrays):
    """Our parameters, or their gradients, under PyTorch's names and in its shapes."""
    if name in ("Linear", *SEQUENCE_LAYERS):
        arrays = {path: array.T for path, array in arrays.items()}
    for prefix in "", "self_attn.":
        for kind in ("weight", "bias"):
            if f"{prefix}q_proj.{kind}" in arrays:
                parts = [arrays.pop(f"{prefix}{which}_proj.{kind}") for which in "qkv"]
                arrays[f"{prefix}in_proj_{kind}"] = np.concatenate(parts)
    return arrays


def flattened(outputs):
    if isinstance(outputs, tuple):
        return [each for output in outputs for each in flattened(output)]
    return [] if outputs is None else [outputs]


def case(name, *arguments, inputs, call=None, **options):
    return pytest.param(name, arguments, options, inputs, call or {}, id=name)


IMAGES = [(2, 4, 5, 4)]
NEWER = [
    case("ConvTranspose1d", 2, 3, 4, 3, 1, 2, inputs=[(2, 2, 5)]),
    case("ConvTranspose1d", 4, 2, 2, groups=2, bias=False, inputs=[(4, 5)]),
    case("ConvTranspose2d", 4, 3, 4, 2, 1, inputs=IMAGES),
    case("ConvTranspose2d", 4, 6, (3, 2), (2, 3), (3, 0), (1, 2), 2, True, (2, 1), inputs=IMAGES),
    case("Conv1d", 4, 6, 2, padding="same", groups=2, inputs=[(4, 7)]),
    case("Conv2d", 4, 4, 3, padding=1, groups=4, inputs=IMAGES),
    case("Conv2d", 4, 6, (2, 3), (2, 1), (0, 2), (1, 2), 2, False, inputs=IMAGES),
    case("Upsample", scale_factor=2, inputs=IMAGES),
    case("Upsample", scale_factor=(1.7, 0.6), inputs=IMAGES),
    case("Upsample", 11, inputs=[(2, 3, 4)]),
    case("Upsample", scale_factor=2.5, mode="bilinear", inputs=IMAGES),
    case("Upsample", (3, 9), mode="bilinear", align_corners=True, inputs=IMAGES),
    case("Upsample", 7, mode="linear", inputs=[(2, 3, 4)]),
    case("AdaptiveAvgPool2d", 1, inputs=IMAGES),
    case("AdaptiveAvgPool2d", (3, 7), inputs=IMAGES),
    case("AdaptiveAvgPool2d", (None, 3), inputs=[(4, 5, 4)]),
    case("GroupNorm", 2, 4, inputs=IMAGES),
    case("GroupNorm", 2, 6, affine=False, inputs=[(3, 6)]),
    case("RMSNorm", 4, inputs=IMAGES),
    case("RMSNorm", (5, 4), 0.1, False, inputs=IMAGES),
    case("TransformerEncoderLayer", 6, 2, 5, 0.0, inputs=[(2, 4, 6)]),
    case(
        *("TransformerEncoderLayer", 6, 3, 5, 0.0, "gelu"),
        norm_first=True,
        bias=False,
        inputs=[(2, 4, 6)],
        call={"src_key_padding_mask": HIDDEN_KEYS},
    ),
]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(("name", "arguments", "options", "shapes", "call"), NEWER)
def test_layer_compiles_with_no_fallback(name, arguments, options, shapes, call, backend):
    def program(compile):
        layer = getattr(nn, name)(*arguments, **options).astype(np.float64)
        x = leaf(np.random.default_rng(0).normal(size=shapes[0]))
        step = compile(lambda: np.sin(layer(x, **call)).sum(), optim.SGD([x, *layer.parameters()]))
        return [step(), step()], x.numpy(), *layer.state_dict().values()

    step = assert_compiled_equals_eager(program, backend)
    assert (step.fallback, list(step.left_to_numpy)) == (None, [])


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_lengths_are_pytorchs_packed_sequences(name):
    import torch
    from torch.nn.utils import rnn

    options, lengths = {"batch_first": True, "bidirectional": True}, [2, 5, 1]
    theirs = getattr(torch.nn, name)(3, 4, 2, **options).double()
    ours = getattr(nn, name)(3, 4, 2, **options, dtype=float)
    ours.load_torch_state(theirs.state_dict())
    x = np.random.default_rng(0).normal(size=(3, 5, 3))
    packed, final = theirs(rnn.pack_padded_sequence(torch.tensor(x), lengths, True, False))
    expected = flattened((rnn.pad_packed_sequence(packed, True)[0], final))
    x[0, 2:] = np.nan
    results = flattened(ours(x, lengths=lengths))
    for each in expected, results:
        sum((y * y).sum() for y in each).backward()
    for result, wanted in zip(results, expected, strict=True):
        assert_allclose(result.numpy(), wanted.detach(), atol=1e-12)
    for path, p in theirs.named_parameters():
        assert_allclose(getattr(ours, path).grad.T, p.grad, atol=1e-12)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none", "batchmean"])
@pytest.mark.filterwarnings("ignore:reduction")
def test_nll_loss_and_kl_div_equal_pytorchs(reduction):
    import torch

    log_p, shares = np.log(np.random.default_rng(0).dirichlet([1, 1, 1], (2, 4)))
    calls = [("kl_div", np.exp(shares) * [1, 0, 1], {}), ("kl_div", shares, {"log_target": True})]
    if reduction != "batchmean":
        options = {"weight": np.array([1.0, 2, 3]), "ignore_index": 1}
        calls += [("nll_loss", np.array([2, 1, 0, 2]), each) for each in ({}, options)]
    for name, target, options in calls:
        ours, theirs = leaf(log_p), torch.tensor(log_p, requires_grad=True)
        result = getattr(nn, name)(ours, target, reduction, **options)
        options = {key: torch.tensor(x) if np.ndim(x) else x for key, x in options.items()}
        loss = getattr(torch.nn.functional, name)
        expected = loss(theirs, torch.tensor(target), reduction=reduction, **options)
        for each in result, expected:
            each.sum().backward()
        assert_allclose(result.numpy(), expected.detach())
        assert_allclose(ours.grad, theirs.grad)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "arguments", "options", "shapes", "call"),
    [
        *NEWER,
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
    for parameter in theirs.parameters():
        parameter.data = torch.tensor(random.normal(0, 0.5, tuple(parameter.shape)))
    ours.load_torch_state(theirs.state_dict())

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
