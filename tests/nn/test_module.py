import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from tinygrad_ann import nn, optim


class Scattered(nn.Module):
    def __init__(self):
        shared = nn.Linear(2, 2)
        self.stack = [shared, (nn.Linear(2, 2, bias=False),)]
        self.by_name = {"again": shared, "gain": nn.Parameter(1.0)}


class Everything(nn.Module):
    """One of each layer, for (batch, 6) tokens."""

    def __init__(self):
        self.embed = nn.Embedding(5, 4, padding_idx=0)
        self.readers = [nn.RNN(4, 4), nn.GRU(4, 4), nn.LSTM(4, 2, bidirectional=True)]
        self.attend = nn.MultiheadAttention(4, 2, dropout=0.1)
        self.head = nn.Sequential(
            *(nn.LayerNorm(4), nn.Conv1d(6, 4, 1), nn.BatchNorm1d(4), Image()),
            *(nn.Conv2d(1, 2, 3, padding="same"), nn.BatchNorm2d(2), nn.MaxPool2d(2)),
            *(nn.AvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.MLP([8, 4, 2], "tanh")),
        )

    def forward(self, tokens):
        x = self.embed(tokens)
        for reader in self.readers:
            x = x + reader(x)[0]
        return self.head(x + self.attend(x, x, x, is_causal=True)[0])


class Image(nn.Module):
    def forward(self, x):
        return x[:, None]


TOKENS = np.random.default_rng(0).integers(0, 5, (8, 6))


def train(model, steps):
    tg.manual_seed(1)
    optimizer, losses = optim.Adam(model.parameters(), lr=0.02), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(nn.cross_entropy(model(TOKENS), TOKENS[:, 0] % 2))
        losses[-1].backward()
        optimizer.step()
    return [loss.item() for loss in losses]


def assert_same_state(a, b):
    assert list(a) == list(b)
    for name in a:
        assert_array_equal(a[name], b[name])


def test_parameters_in_lists_and_dicts_are_found_once_each():
    paths = [path for path, _ in Scattered().named_parameters()]
    assert paths == ["stack.0.weight", "stack.0.bias", "stack.1.0.weight", "by_name.gain"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_trains_on_exactly_as_the_original_does(clone):
    tg.manual_seed(0)
    model = Everything()
    first = train(model, 2)
    twin, before = clone(model), model.state_dict()
    losses = train(twin, 20)
    assert_same_state(model.state_dict(), before)
    assert losses == train(model, 20)
    assert_same_state(model.state_dict(), twin.state_dict())
    assert losses[-1] < first[0] / 2


def test_a_state_dict_carries_weights_and_running_statistics():
    model, fresh = Everything(), Everything()
    train(model, 2)
    fresh.load_state_dict(model.state_dict())
    assert_array_equal(fresh.eval()(TOKENS).data, model.eval()(TOKENS).data)


def test_a_state_that_does_not_fit_changes_nothing():
    model = nn.MLP([2, 3, 1])
    before = model.state_dict()
    with pytest.raises(ValueError, match=r"layers.1.weight has shape \(3, 2\), not \(3, 1\)"):
        model.load_state_dict(nn.MLP([2, 3, 2]).state_dict())
    assert_same_state(model.state_dict(), before)


def test_replacing_a_weight_with_an_array_names_the_right_way():
    with pytest.raises(TypeError, match=r"\.weight\.data = "):
        nn.Linear(2, 2).weight = np.eye(2)


def test_every_layer_keeps_its_dtype():
    model = Everything()
    assert model(TOKENS).dtype == np.float32
    single = model.eval()(TOKENS)
    double = model.astype(np.float64)(TOKENS)
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    assert_allclose(single.data, double.data, atol=1e-5)


def test_an_empty_batch_gives_an_empty_output():
    assert Everything().eval()(TOKENS[:0]).shape == (0, 2)


def test_an_error_says_which_of_several_layers_failed():
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 2), nn.Linear(3, 2)))
    with pytest.raises(ValueError, match=r"^In Sequential.layers.1.layers.1, Linear") as caught:
        model(np.ones(3))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_sequential_is_a_list_of_layers():
    first, last = nn.Linear(2, 3), nn.Linear(3, 1)
    model, x = nn.Sequential(first, tg.tanh).append(last), np.ones(2)
    assert list(model) == [model[0], tg.tanh, model[-1]] == [first, tg.tanh, last]
    assert_array_equal(last(model[:2](x)).data, model(x).data)
    model[2] = nn.Identity()
    assert model(x).shape == (3,)
    with pytest.raises(TypeError, match=r"Sequential\(\*layers\)"):
        nn.Sequential([first])
    with pytest.raises(TypeError, match=r"write ReLU\(\)"):
        nn.Sequential(nn.ReLU)


def test_a_model_prints_its_layers():
    model = nn.Sequential(nn.Conv2d(1, 6, 5, padding="same", bias=False), nn.Layer(3, 2, "tanh"))
    assert repr(model).splitlines() == [
        "Sequential()",
        "  layers.0: Conv2d(1, 6, 5, padding='same', bias=False)",
        "  layers.1: Layer(3, 2, activation='tanh')",
    ]


def test_summary_lists_shapes_and_counts():
    model = nn.Sequential(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.Flatten(), nn.MLP([864, 10]))
    model[0].bias.requires_grad = False
    table = nn.summary(model, (1, 28, 28))
    assert [(row.path, row.kind, row.output_shape, row.parameters) for row in table.rows] == [
        ("layers.0", "Conv2d", (6, 24, 24), 156),
        ("layers.1", "MaxPool2d", (6, 12, 12), 0),
        ("layers.2", "Flatten", (864,), 0),
        ("layers.3", "MLP", (10,), 0),
        ("layers.3.layers.0", "Layer", (10,), 8650),
    ]
    assert str(table).splitlines()[-1].split() == ["Total", "8,800", "trainable", "8,806"]


def test_summary_counts_a_shared_layer_once():
    shared = nn.Linear(2, 2)
    assert [row.parameters for row in nn.summary(nn.Sequential(shared, shared), 2).rows] == [6, 0]


class Restless(nn.Module):
    def __init__(self):
        self.calls, self.total = 0, nn.Buffer(0.0)

    def forward(self, x):
        self.calls += 1
        self.total.data += 1
        return nn.Dropout()(x)


def test_summary_leaves_no_trace_even_when_it_fails():
    model = nn.Sequential(Restless(), Everything())
    model[1].attend.eval()
    state, modes = model.state_dict(), [module.training for _, module in model.named_modules()]
    tg.manual_seed(0)
    table = nn.summary(model, (6,))
    with pytest.raises(ValueError, match="Conv1d"):
        nn.summary(model, (7,))
    drawn = nn.Linear(2, 2).state_dict()
    tg.manual_seed(0)
    assert_same_state(drawn, nn.Linear(2, 2).state_dict())
    assert_same_state(model.state_dict(), state)
    assert [module.training for _, module in model.named_modules()] == modes
    assert model[0].calls == 0
    assert sum(row.parameters for row in table.rows) == table.total
    assert not any("forward" in vars(module) for _, module in model.named_modules())


def test_names_from_other_libraries_say_what_to_write():
    with pytest.raises(AttributeError, match=r"nn\.cross_entropy\(prediction"):
        nn.CrossEntropyLoss()
    with pytest.raises(AttributeError, match="plain list"):
        nn.ModuleList([])
    with pytest.raises(AttributeError, match=r"use \.name"):
        nn.Parameter(1.0).label = "a"
    assert not hasattr(nn, "anything_else")
