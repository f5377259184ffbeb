"""Whatever a model's predictions depend on is saved, and PyTorch's weights arrive rightly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from tinygrad_ann import Tensor, nn

X = np.random.default_rng(0).normal(size=(5, 3))


class Projecting(nn.Module):
    def __init__(self, hold, take=lambda held: held):
        self.held, self.take = hold(np.random.default_rng().normal(size=(3, 3))), take
        self.linear = nn.Linear(3, 2)

    def forward(self, x):
        return self.linear(x @ self.take(self.held))


class Lazy(nn.Module):
    """It draws its matrix at the first call, and keeps what it saw."""

    def __init__(self):
        self.matrix, self.seen = None, []

    def forward(self, x):
        if self.matrix is None:
            self.matrix = np.random.default_rng().normal(size=(3, 3))
        self.last = x.detach()
        self.seen.append(x.numpy())
        return x @ self.matrix


def through_a_file(source, target, path):
    tg.save(path, source)
    tg.load(path, target)


@pytest.mark.parametrize(
    "carry", [through_a_file, lambda a, b, _: b.load_state_dict(a.state_dict())]
)
@pytest.mark.parametrize(
    "build",
    [
        lambda: Projecting(Tensor),
        lambda: Projecting(np.asarray),
        lambda: Projecting(lambda m: {"a": [m]}, lambda held: held["a"][0]),
        lambda: Projecting(lambda m: (Tensor(m),), lambda held: held[0]),
        lambda: Projecting(lambda m: m.sum(), lambda held: held * np.eye(3)),
        lambda: nn.Sequential(Lazy()),
    ],
)
def test_plain_tensors_and_arrays_are_saved(build, carry, tmp_path):
    model, other = build(), build()
    expected = tg.predict(model, X)
    carry(model, other, tmp_path / "model")
    assert_array_equal(tg.predict(other, X), expected)


@pytest.mark.parametrize("frozen", [(True, True), (True, False), (False, True)])
def test_a_tensor_may_be_frozen_on_either_side(frozen, tmp_path):
    model, other = (Projecting(lambda m: Tensor(m, requires_grad=True)) for _ in range(2))
    model.held.requires_grad, other.held.requires_grad = (not each for each in frozen)
    through_a_file(model, other, tmp_path / "model")
    assert_array_equal(tg.predict(other, X), tg.predict(model, X))


def test_loading_never_writes_to_an_array_of_the_callers():
    mine = np.eye(3)
    Projecting(lambda _: mine).load_state_dict(Projecting(np.asarray).state_dict())
    assert_array_equal(mine, np.eye(3))
    with pytest.raises(ValueError, match="held.0 cannot be set inside a tuple"):
        Projecting(lambda m: (m,)).load_state_dict(Projecting(lambda m: (m,)).state_dict())


def test_a_file_in_pytorchs_layout_loads_by_the_route_that_load_names(tmp_path):
    from safetensors.numpy import save_file

    rng = np.random.default_rng(1)
    kernel, weight = rng.normal(size=(3, 3, 3, 3)), rng.normal(size=(3, 3))
    save_file({"0.weight": kernel, "2.weight": weight}, tmp_path / "torch")
    model = nn.Sequential(nn.Conv2d(3, 3, 3, bias=False), nn.Flatten(), nn.Linear(3, 3, False))
    with pytest.raises(ValueError, match="load_torch_state"):
        tg.load(tmp_path / "torch", model)
    model.load_torch_state(tmp_path / "torch")
    image = rng.normal(size=(1, 3, 3, 3))
    assert_allclose(model(image).numpy()[0], weight @ (kernel * image).sum((1, 2, 3)), atol=1e-4)


@pytest.mark.slow
def test_a_pytorch_model_gives_the_same_outputs_here():
    import torch

    def build(library):
        class Model(library.Module):
            def __init__(self):
                super().__init__()
                parts = library.Conv1d(4, 4, 1), library.BatchNorm1d(4), library.Linear(4, 4)
                self.front = library.Sequential(library.Embedding(4, 4), library.Sequential(*parts))
                self.lstm = library.LSTM(4, 2, 2, batch_first=True, bidirectional=True)
                self.rnn = library.RNN(4, 4, batch_first=True)
                self.joined = library.MultiheadAttention(4, 2, batch_first=True)
                self.apart = library.MultiheadAttention(4, 2, kdim=2, batch_first=True)

            def forward(self, tokens):
                h = self.rnn(self.lstm(self.front(tokens))[0])[0]
                return self.apart(self.joined(h, h, h)[0], h[..., :2], h)[0]

        return Model().eval()

    ours, theirs, tokens = build(nn), build(torch.nn).bfloat16(), np.array([[0, 3, 1, 2]])
    with pytest.raises(TypeError, match="load_torch_state"):
        ours.load_state_dict(theirs.state_dict())
    ours.load_torch_state(theirs.state_dict())
    assert_allclose(ours(tokens).numpy(), theirs.float()(torch.tensor(tokens)).detach(), atol=1e-6)


def test_a_penalty_goes_by_what_a_module_declares_and_otherwise_asks():
    class Own(nn.Module):
        def __init__(self):
            self.bias, self.unbiased_gain = nn.Parameter(1.0), nn.Parameter(2.0)
            self.offsets = [nn.Parameter(3.0)]

    with pytest.raises(ValueError, match="Is unbiased_gain a bias"):
        nn.l2_penalty(Own())
    Own.bias_names = ["bias", "offsets"]
    assert nn.l2_penalty(nn.Sequential(Own())).item() == 4
    gru = nn.GRU(2, 2, 2, bidirectional=True)
    matrices = [p for p in gru.parameters() if p.ndim == 2]
    assert nn.l1_penalty(gru).item() == nn.l1_penalty(matrices).item()
