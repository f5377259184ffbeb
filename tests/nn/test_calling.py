"""Models as functions of their weights, their inner outputs, and mistakes in wiring them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_ann as tg
from support import assert_compiled_equals_eager, leaf
from tinygrad_ann import nn, optim

X = np.random.default_rng(0).normal(size=(5, 3))
Y = np.array([0, 2, 1, 1, 0])


class Tied(nn.Module):
    def __init__(self):
        self.first, self.norm = nn.Linear(3, 3, dtype=float), nn.BatchNorm1d(3, dtype=float)
        self.again = {"weights": (self.first.weight,)}
        self.last = lambda h: h @ self.again["weights"][0].T

    def forward(self, x):
        return self.last(self.norm(tg.tanh(self.first(x))))


@pytest.mark.parametrize("training", [True, False])
def test_the_gradient_through_functional_call_is_that_of_backward(training):
    model, other = Tied().train(training), Tied().train(training)
    before = model.state_dict()
    loss = lambda state: nn.cross_entropy(nn.functional_call(model, state, X), Y)
    gradients = tg.grad(loss)(other.state_dict())
    assert loss(other.state_dict()).item() == nn.cross_entropy(other(X), Y).item()
    nn.cross_entropy(other(X), Y).backward()
    for path, p in other.named_parameters():
        assert_allclose(gradients[path], p.grad)
    assert_equal(model.state_dict(), before)


def test_functional_call_puts_the_weights_back_and_threads_take_turns():
    model = nn.Linear(3, 1, dtype=float)
    weight = model.weight
    for parameters, message in [({"wieght": 0}, "has no wieght"), ({"bias": [1, 2]}, r"\(1,\)")]:
        with pytest.raises(ValueError, match=message):
            nn.functional_call(model, parameters, X)
    with pytest.raises(ValueError, match="3 features"):
        nn.functional_call(model, {"weight": np.ones((3, 1))}, X.T)
    call = lambda n: nn.functional_call(model, {"weight": np.zeros((3, 1)), "bias": [n]}, X[0])
    with ThreadPoolExecutor(4) as pool:
        assert [y.item() for y in pool.map(call, range(99))] == list(range(99))
    assert model.weight is weight


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_functional_call_lengths_and_the_newer_losses_compile(backend):
    def program(compile):
        gru, gain = nn.GRU(3, 3, bidirectional=True, dtype=float), leaf(0.5)

        def loss(lengths):
            scaled = {"weight_ih_l0": gru.weight_ih_l0 * gain}
            output, h = nn.functional_call(gru, scaled, np.stack([X, -X], 1), lengths=lengths)
            log_p = tg.log_softmax(output.sum(1)[:, :3] + h[1])
            shares = nn.one_hot(Y, 3)
            return nn.nll_loss(log_p, Y, ignore_index=2) + nn.kl_div(log_p, shares, "batchmean")

        step = compile(loss, optim.SGD([gain, *gru.parameters()], 0.1))
        return [step(1 + (Y + shift) % 2) for shift in range(3)], gain.numpy()

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_a_sequence_with_a_length_is_that_sequence_cut_short():
    lstm = nn.LSTM(3, 2, 2, bidirectional=True, dtype=float)
    (output, state), (short, its_state) = lstm(X, lengths=3), lstm(X[:3])
    assert_allclose(output.numpy(), np.r_[short.numpy(), np.zeros((2, 4))])
    assert_allclose([h.numpy() for h in state], [h.numpy() for h in its_state])
    for lengths in 0, 6, [3, 3]:
        with pytest.raises(ValueError, match="a length from 1 to 5"):
            lstm(X, lengths=lengths)


def test_activations_stay_in_the_graph():
    shared = nn.Tanh()
    model = nn.Sequential(nn.Linear(3, 2), shared, nn.Linear(2, 1), shared).astype(float)
    outputs = nn.activations(model, X)
    assert list(outputs) == ["layers.0", "layers.1", "layers.2", "layers.1#2", ""]
    outputs[""].sum().backward()
    slope = (1 - outputs[""].numpy() ** 2) @ model[2].weight.numpy().T
    assert_allclose(outputs["layers.1"].grad, slope)


def test_a_partial_state_loads_unless_strict():
    model, state = nn.MLP([3, 2, 1]), nn.MLP([3, 2]).state_dict() | {"extra": 1}
    left_out = model.load_state_dict(state, strict=False)
    assert left_out == (["layers.1.weight", "layers.1.bias"], ["extra"])
    assert_equal(model[0].weight.numpy(), state["layers.0.weight"])
    with pytest.raises(ValueError, match="has shape"):
        model.load_state_dict(nn.MLP([3, 4]).state_dict(), strict=False)


def test_tying_a_head_to_an_embedding_says_how():
    embedding, head, twin = nn.Embedding(7, 3), nn.Linear(3, 7), nn.Linear(3, 7)
    for weight in embedding.weight, embedding.weight.T:
        with pytest.raises(ValueError, match=r"x @ self\.embedding\.weight\.T"):
            head.weight = weight
    head.weight = twin.weight
    assert len(nn.Sequential(head, twin).parameters()) == 3


def test_one_hot():
    assert nn.one_hot([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(ValueError, match="label 2"):
        nn.one_hot([2, 0], 2)


def test_swapped_arguments_and_argmax_are_named():
    z, flags = leaf(X) * 1, np.eye(3)[Y]
    for loss, prediction, target in [
        (nn.cross_entropy, z, Y),
        (nn.cross_entropy, tg.softmax(z), flags),
        (nn.binary_cross_entropy, tg.sigmoid(z), flags),
        (nn.binary_cross_entropy_with_logits, z, flags),
        (nn.hinge_loss, z, Y),
    ]:
        with pytest.raises(ValueError, match="look swapped"):
            loss(target, prediction)
    with pytest.raises(ValueError, match="argmax"):
        nn.cross_entropy(z.argmax(1), Y)
    with pytest.raises((ValueError, RuntimeError), match="argmax"):
        nn.mse_loss(z.argmax(1), Y).backward()
    with pytest.raises((ValueError, RuntimeError), match="argmax"):
        tg.fit(nn.Linear(3, 3), X, Y, loss=lambda z, y: ((z.argmax(1) - y) ** 2).mean())
