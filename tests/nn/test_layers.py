"""Each layer against a plain loop, and its derivatives against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import gradients_of, leaf
from tinygrad_ann import nn


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def randomised(layer):
    for seed, parameter in enumerate(layer.astype(np.float64).parameters(), 1):
        parameter.data = 0.5 * normal(*parameter.shape, seed=seed)
    return layer


def windows(x, size, stride, padding, dilation, fill):
    """Every window of the images, as (batch, channels, row, column, height, width)."""
    x = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    tall, wide = ((k - 1) * d + 1 for k, d in zip(size, dilation))
    rows = [
        [
            x[:, :, i : i + tall : dilation[0], j : j + wide : dilation[1]]
            for j in range(0, x.shape[3] - wide + 1, stride[1])
        ]
        for i in range(0, x.shape[2] - tall + 1, stride[0])
    ]
    return np.transpose(rows, (2, 3, 0, 1, 4, 5))


@pytest.mark.parametrize("seed", range(25))
def test_convolution_and_pooling_match_plain_loops(seed):
    random = np.random.default_rng(seed)
    size, stride, dilation = random.integers(1, 4, (3, 2)).tolist()
    padding = [int(random.integers(k // 2 + 1)) for k in size]
    x, margins = normal(2, 3, 8, 7), [(p, p) for p in padding]
    conv = randomised(nn.Conv2d(3, 4, size, stride, padding, dilation))
    under = windows(x, size, stride, margins, dilation, 0)
    expected = np.einsum("ncijkl,ockl->noij", under, conv.weight.data)
    assert_allclose(conv(x).data, expected + conv.bias.data[:, None, None])
    largest = windows(x, size, stride, margins, dilation, -np.inf).max((4, 5))
    assert_array_equal(nn.MaxPool2d(size, stride, padding, dilation)(x).data, largest)
    mean = windows(x, size, stride, margins, (1, 1), 0).mean((4, 5))
    assert_allclose(nn.AvgPool2d(size, stride, padding)(x).data, mean)
    assert_derivatives(conv, conv, x)


def test_same_padding_puts_the_odd_zero_at_the_end():
    conv = nn.Conv1d(1, 1, 2, padding="same", bias=False)
    conv.weight.data = [[[1, 10]]]
    assert_array_equal(conv([[[1, 2, 3]]]).data, [[[21, 32, 3]]])
    assert_array_equal(conv([[1, 2, 3]]).data, [[21, 32, 3]])


def test_max_pooling_picks_the_first_of_equals_and_keeps_nan():
    assert_array_equal(gradients_of(nn.MaxPool1d(2), [[4, 4, 1, 2]])[0], [[1, 0, 0, 1]])
    assert_array_equal(nn.MaxPool1d(2)([[np.nan, 4, 1, 2]]).data, [[np.nan, 2]])


def test_pooling_bytes_does_not_overflow():
    assert nn.AvgPool2d(2)(np.full((1, 2, 2), 200, np.uint8)).item() == 200


def test_batch_norm_follows_its_formulas():
    layer, x = randomised(nn.BatchNorm2d(3, momentum=0.25)), 3 * normal(4, 3, 2, 5) + 1
    channels = x.transpose(0, 2, 3, 1).reshape(-1, 3)

    def check(mean, variance):
        expected = (channels - mean) / np.sqrt(variance + 1e-5) * layer.weight.data
        y = layer(x).data.transpose(0, 2, 3, 1).reshape(-1, 3)
        assert_allclose(y, expected + layer.bias.data)

    check(channels.mean(0), channels.var(0))
    layer.eval()
    for _ in range(2):  # evaluating moves nothing
        check(0.25 * channels.mean(0), 0.75 + 0.25 * channels.var(0, ddof=1))


def test_batch_norm_without_momentum_averages_all_batches():
    layer = nn.BatchNorm1d(1, momentum=None)
    for start in (0, 3, 9):
        layer([[start], [start + 2]])
    assert_allclose([layer.running_mean.item(), layer.running_var.item()], [5, 2], rtol=1e-6)


def test_layer_norm_follows_its_formula_even_far_from_zero():
    layer, x = randomised(nn.LayerNorm((3, 4))), normal(2, 3, 4)
    expected = [(each - each.mean()) / np.sqrt(each.var() + 1e-5) for each in x]
    assert_allclose(layer(x).data, expected * layer.weight.data + layer.bias.data)
    assert_allclose(nn.LayerNorm(3)([10000, 10001, 10002]).data, [-1.2247, 0, 1.2247], atol=1e-4)


def test_dropout_keeps_the_mean_and_stops_when_evaluating():
    tg.manual_seed(0)
    layer, x = nn.Dropout(0.2), leaf(np.ones(20_000, np.float32))
    y = layer(x)
    y.sum().backward()
    assert set(y.data) == {0, 1.25}
    assert y.data.mean() == pytest.approx(1, abs=0.015)
    assert_array_equal(x.grad, y.data)
    assert (layer(x).data != y.data).any()
    assert not nn.Dropout(1)(x).data.any()
    assert layer.eval()(x) is x


def test_embedding_adds_up_repeats_and_leaves_the_padding_alone():
    layer = nn.Embedding(4, 2, padding_idx=-1)
    y = layer([[1, 1], [3, 0]])
    y.sum().backward()
    assert_array_equal(y.data[1], [[0, 0], layer.weight.data[0]])
    assert_array_equal(layer.weight.grad[:, 0], [1, 2, 0, 0])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rnn_step(a, b, h, c):
    return np.tanh(a + b), c


def gru_step(a, b, h, c):
    (a_r, a_z, a_n), (b_r, b_z, b_n) = np.split(a, 3, 1), np.split(b, 3, 1)
    z = sigmoid(a_z + b_z)
    return (1 - z) * np.tanh(a_n + sigmoid(a_r + b_r) * b_n) + z * h, c


def lstm_step(a, b, h, c):
    i, f, g, o = np.split(a + b, 4, 1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


@pytest.mark.parametrize(
    ("kind", "step"), [(nn.RNN, rnn_step), (nn.GRU, gru_step), (nn.LSTM, lstm_step)]
)
def test_recurrent_layers_match_plain_loops(kind, step):
    layer, x = randomised(kind(3, 4, num_layers=2, bidirectional=True)), normal(2, 5, 3)
    w, (h, c) = layer.state_dict(), normal(2, 4, 2, 4)
    output, final = layer(x, (h, c) if kind is nn.LSTM else h)
    for depth in range(2):
        y = np.empty((2, 5, 2, 4))
        for side, name in enumerate([f"l{depth}", f"l{depth}_reverse"]):
            k = 2 * depth + side
            for t in reversed(range(5)) if side else range(5):
                a = x[:, t] @ w[f"weight_ih_{name}"] + w[f"bias_ih_{name}"]
                b = h[k] @ w[f"weight_hh_{name}"] + w[f"bias_hh_{name}"]
                h[k], c[k] = step(a, b, h[k], c[k])
                y[:, t, side] = h[k]
        x = y.reshape(2, 5, 8)
    assert_allclose(output.data, x)
    assert_allclose(joined(final).data, np.ravel([h, c] if kind is nn.LSTM else h))


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_sequence_can_be_read_in_parts_and_without_a_batch(kind):
    layer, x = randomised(kind(3, 4, 2, bias=False)), normal(2, 5, 3)
    _, state = layer(x[1, :2])
    assert_allclose(layer(x[1, 2:], state)[0].data, layer(x)[0].data[1, 2:])


HIDDEN_KEYS = np.array([[False, False, True, False], [True, True, True, True]])


def test_attention_matches_a_plain_loop_and_a_fully_masked_row_attends_to_nothing():
    layer = randomised(nn.MultiheadAttention(6, 2, kdim=5, vdim=2))
    query, key, value, bonus = normal(2, 3, 6), normal(2, 4, 5), normal(2, 4, 2), normal(4, 3, 4)
    output, weights = layer(query, key, value, HIDDEN_KEYS, True, bonus, False, is_causal=True)
    q, k, v = layer.q_proj(query).data, layer.k_proj(key).data, layer.v_proj(value).data
    expected, mixed = np.zeros((2, 2, 3, 4)), np.zeros((2, 3, 6))
    for n, head, i in np.ndindex(2, 2, 3):
        own, row = slice(3 * head, 3 * head + 3), expected[n, head, i]
        for j in range(i + 1):
            score = q[n, i, own] @ k[n, j, own] / 3**0.5 + bonus[2 * n + head, i, j]
            row[j] = 0 if HIDDEN_KEYS[n, j] else np.exp(score)
        row /= row.sum() or 1
        mixed[n, i, own] = row @ v[n, :, own]
    assert_allclose(weights.data, expected)
    assert_allclose(output.data, layer.out_proj(mixed).data)


def joined(outputs):
    if isinstance(outputs, tuple):
        return tg.concatenate([joined(each) for each in outputs])
    return outputs.reshape(-1)


def assert_derivatives(layer, call, x):
    """First and second derivatives along random directions, for the input and each parameter."""
    x = leaf(x)
    leaves = [x, *layer.parameters()]

    def loss():
        tg.manual_seed(0)
        y = joined(call(x))
        return (tg.tanh(y / 3) * normal(y.size)).sum()

    def slope():
        gradients = tg.gradients(loss(), leaves)
        return sum((g * normal(*g.shape, seed=99)).sum() for g in gradients)

    for f in (loss, slope):
        layer.zero_grad()
        x.grad = None
        f().backward()
        for each in leaves:
            start, direction, sides = each.numpy(), normal(*each.shape, seed=7), []
            for step in (1e-6, -1e-6):
                each.data = start + step * direction
                sides.append(f().item())
            each.data = start
            expected = (sides[0] - sides[1]) / 2e-6
            assert (each.grad * direction).sum() == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(2, 3, 3, 2, 4, 2), (2, 2, 7)),
        (nn.Conv2d(2, 3, (4, 2), padding="same", bias=False), (2, 4, 5)),
        (nn.MaxPool2d(2), (2, 2, 5, 4)),
        (nn.MaxPool2d((3, 2), 1, 1, (1, 2)), (2, 2, 5, 4)),
        (nn.AvgPool2d(2), (2, 2, 5, 4)),
        (nn.AvgPool1d(3, 2, 1), (2, 2, 6)),
        (nn.Flatten(1, 2), (2, 3, 2, 2)),
        (nn.Dropout(), (3, 4)),
        (nn.BatchNorm1d(3), (5, 3)),
        (nn.BatchNorm1d(3, eps=0.1, affine=False, track_running_stats=False), (2, 3, 4)),
        (nn.BatchNorm2d(2), (3, 2, 2, 3)),
        (nn.BatchNorm2d(2).eval(), (3, 2, 2, 3)),
        (nn.LayerNorm(4, eps=0.1), (2, 3, 4)),
        (nn.LayerNorm((3, 4), bias=False), (2, 3, 4)),
        (nn.RNN(3, 2, 2, "relu"), (2, 4, 3)),
        (nn.GRU(3, 2, 2, dropout=0.3), (2, 4, 3)),
        (nn.LSTM(3, 2, 2, bidirectional=True), (2, 3, 3)),
        (nn.LSTM(3, 2, bias=False), (1, 3)),
    ],
    ids=str,
)
def test_two_derivatives(layer, shape):
    assert_derivatives(randomised(layer), layer, normal(*shape))


@pytest.mark.parametrize(
    "layer",
    [nn.Conv1d(3, 2, 2), nn.MaxPool1d(2), nn.BatchNorm1d(3), nn.LayerNorm(4), nn.LSTM(4, 2)],
    ids=str,
)
def test_forward_mode_and_its_gradient(layer):
    x, v, layer = normal(2, 3, 4), normal(2, 3, 4, seed=1), randomised(layer)

    def f(x):
        return tg.sin(joined(layer(x))).sum()

    with tg.no_grad():
        slope = (f(x + 1e-6 * v) - f(x - 1e-6 * v)).item() / 2e-6
        bend = (tg.grad(f)(x + 1e-6 * v) - tg.grad(f)(x - 1e-6 * v)) / 2e-6
        assert tg.jvp(f, (x,), (v,))[1] == pytest.approx(slope)
        assert_allclose(tg.jvp(tg.grad(f), (x,), (v,))[1], bend, atol=1e-6)
        assert_allclose(tg.grad(lambda x: tg.jvp(f, (x,), (v,))[1])(x), bend, atol=1e-6)


def test_two_derivatives_through_a_first_state():
    layer = randomised(nn.LSTM(3, 2))
    assert_derivatives(layer, lambda s: layer(normal(4, 3, 3), (s[0], s[1])), normal(2, 1, 4, 2))


def test_two_derivatives_of_an_embedding():
    layer = randomised(nn.Embedding(4, 3))
    assert_derivatives(layer, lambda x: layer([[0, 2], [2, 3]]) * x, normal(3))


@pytest.mark.parametrize("mask", [HIDDEN_KEYS, np.where(HIDDEN_KEYS, -np.inf, 0.0)])
def test_two_derivatives_of_attention_with_a_fully_masked_row(mask):
    layer = randomised(nn.MultiheadAttention(4, 2, dropout=0.2))
    x = normal(2, 4, 4)
    assert_derivatives(layer, lambda x: layer(x, x, x, mask, attn_mask=x[0]), x)


def attend(**options):
    x = np.ones((2, 3, 4))
    return nn.MultiheadAttention(4, 2)(**{"query": x, "key": x, "value": x} | options)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Conv2d(1, 2, 3)(np.ones((8, 5, 5))), r"Conv2d.*\(batch, 1, h.*\(8, 5, 5\)"),
        (lambda: nn.Conv1d(1, 2, 3, dilation=2)(np.ones((1, 4))), "size 5 or more"),
        (lambda: nn.Conv2d(1, 2, 3, 2, "same"), "needs stride=1"),
        (lambda: nn.Conv2d(1, 2, (3, 3, 3)), "kernel_size must be one number, or a tuple of 2"),
        (lambda: nn.Conv2d(2, 3, 3, groups=2), "groups=2 must divide"),
        (lambda: nn.Conv2d(2, 2, 3, 1, 0, 1, 1, True, "reflect"), "positional"),
        (lambda: nn.MaxPool2d(2)(np.ones((4, 4))), r"MaxPool2d.*\(4, 4\)"),
        (lambda: nn.MaxPool2d(2, padding=2), "at most half"),
        (lambda: nn.Flatten()(np.ones(3)), "batch axis"),
        (lambda: nn.Dropout(50), "between 0 and 1"),
        (lambda: nn.BatchNorm1d(3)(np.ones((1, 3))), r"model.eval\(\)"),
        (lambda: nn.BatchNorm2d(3)(np.ones((2, 1, 4, 4))), r"\(batch, 3, height, width\)"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), r"LayerNorm.*\(…, 3\).*\(3, 1\)"),
        (lambda: nn.Embedding(3, 2)([0, 3]), r"Embedding\(3, 2\).*0 to 2, but got 3"),
        (lambda: nn.Embedding(3, 2)([-1]), "got -1"),
        (lambda: nn.Embedding(3, 2)([0.5]), "got 0.5"),
        (lambda: nn.GRU(3, 2)(np.ones((2, 5, 4))), r"GRU\(3, 2\).*\(batch, steps, 3\)"),
        (lambda: nn.GRU(3, 2)(np.ones((2, 5, 3)), np.ones((2, 2))), r"h of shape \(1, 2, 2\)"),
        (lambda: nn.LSTM(3, 2)(np.ones((2, 5, 3)), np.ones((1, 2, 2))), r"a pair \(h, c\)"),
        (lambda: nn.LSTM(3, 2, batch_first=False), "swapaxes"),
        (lambda: nn.Sequential(nn.LSTM(3, 2), nn.Linear(2, 1))(np.ones((2, 5, 3))), r"\[0\]"),
        (lambda: nn.MultiheadAttention(4, 3), "multiple of num_heads"),
        (lambda: attend(key=np.ones((2, 3, 5))), r"MultiheadAttention.k_proj.*4 features"),
        (lambda: attend(query=np.ones((1, 3, 4))), r"got \(1, 3, 4\), \(2, 3, 4\)"),
        (lambda: attend(attn_mask=np.ones((2, 3, 3), bool)), r"\(3, 3\) or \(4, 3, 3\)"),
        (lambda: attend(key_padding_mask=np.ones((2, 3), int)), "mask == 0"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()
