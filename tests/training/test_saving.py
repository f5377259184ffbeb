import copy
import gzip
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tinygrad_ann as tg
from tinygrad_ann import nn, optim
from tinygrad_ann.training import archive

X = np.random.default_rng(0).normal(size=(12, 3))
Y = (X[:, 0] > 0).astype(int)


def network(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 2))


def train(model, optimizer):
    tg.fit(model, X, Y, loss=nn.cross_entropy, optimizer=optimizer, epochs=2, shuffle=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.LBFGS])
def test_a_loaded_model_and_optimiser_train_on_exactly(path, kind):
    model, other = network(), network()
    optimizer, other_optimizer = kind(model.parameters(), 0.05), kind(other.parameters())
    train(model, optimizer)
    tg.save(path, model, optimizer)
    tg.load(path, other, other_optimizer)
    train(model, optimizer)
    train(other, other_optimizer)
    np.testing.assert_equal(other.state_dict(), model.state_dict())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_model_trains_on_exactly(clone):
    model = nn.Sequential(network(), nn.MLP([2, 3, 2], "tanh"))
    optimizer = optim.Adam(model.parameters())
    train(model, optimizer)
    other, other_optimizer = clone((model, optimizer))
    train(model, optimizer)
    train(other, other_optimizer)
    np.testing.assert_equal(other.state_dict(), model.state_dict())


GRID = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    "array",
    [GRID.T, GRID[::2, 1:], GRID[::-1], GRID[:0], np.array(2.5), GRID > 4, GRID.astype(">f4")],
)
def test_any_layout_of_array_makes_an_exact_round_trip(path, array):
    model, other = nn.Module(), nn.Module()
    model.parts = {"a/b ∂": nn.Buffer(array), "scalar": nn.Parameter(0.1)}
    other.parts = {"a/b ∂": nn.Buffer(np.zeros_like(array)), "scalar": nn.Parameter(0.0)}
    tg.save(path, model)
    tg.load(path, other)
    assert other.parts["a/b ∂"].shape == array.shape
    assert other.parts["a/b ∂"].numpy().tolist() == array.tolist()
    assert safetensors.numpy.load_file(path)["model/parts.scalar"].tolist() == 0.1


def test_weights_that_only_the_optimiser_holds_are_saved_too(path):
    model = network()
    then, now = nn.Parameter([1.0, 2.0]), nn.Parameter([0.0, 0.0])
    tg.save(path, model, optim.SGD([then, *model.parameters()]))
    tg.load(path, model, optim.SGD([now, *model.parameters()]))
    assert now.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("name", ["a b/ü 模型.bin", "no_suffix", "~/in_home", "x" * 250])
@pytest.mark.parametrize("kind", [str, Path])
def test_paths_as_users_write_them(tmp_path, monkeypatch, name, kind):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    model, other = network(), network()
    tg.save(kind(name), model)
    tg.load(kind(name), other)
    np.testing.assert_equal(other.state_dict(), model.state_dict())
    assert [f for f in tmp_path.rglob("*") if f.is_file()] == [tmp_path / name.removeprefix("~/")]


def test_saving_again_keeps_links_and_permissions(path):
    link, model = path.with_name("link"), network()
    tg.save(path, network())
    path.chmod(0o600)
    link.symlink_to(path)
    tg.save(link, model)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    np.testing.assert_equal(archive.read(path)["model"], model.state_dict())


def test_mistaken_arguments_are_named(path):
    with pytest.raises(TypeError, match=r"tg.save\(path, model\)"):
        tg.save(network(), path)
    for folder in [path.parent, f"{path}/"]:
        with pytest.raises(ValueError, match="is a folder"):
            tg.save(folder, network())
    with pytest.raises(FileNotFoundError, match=path.name):
        tg.load(path, network())


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_midway_leaves_the_old_file(path, monkeypatch, failure):
    def fail(descriptor):
        os.ftruncate(descriptor, 100)
        raise failure

    tg.save(path, network())
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        tg.save(path, network())
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_a_flipped_bit_anywhere_is_an_error(path):
    model = nn.Linear(2, 1)
    tg.save(path, model, optim.SGD(model.parameters()))
    content = path.read_bytes()
    for position, byte in enumerate(content):
        flipped = bytes([byte ^ (1 << position % 8)])
        path.write_bytes(content[:position] + flipped + content[position + 1 :])
        with pytest.raises(ValueError, match=path.name):
            tg.load(path, model)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:50],
        lambda content: content + b"\n",
        lambda content: b"\xff" * 8 + content[8:],
        lambda content: b"<!doctype html><title>Not found</title>",
        lambda content: pickle.dumps({"weight": 1}),
        gzip.compress,
    ],
)
def test_a_file_that_is_not_whole_or_not_ours_is_an_error(path, spoil):
    tg.save(path, network())
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        tg.load(path, network())


def test_other_programs_and_later_releases_are_told_apart(path, monkeypatch):
    safetensors.numpy.save_file({"weight": GRID}, path)
    with pytest.raises(ValueError, match="load_torch_state"):
        tg.load(path, network())
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 99)
        tg.save(path, network())
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        tg.load(path, network())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", r"running_var has shape \(5,\)"),
        ("kind", "saved by SGD"),
        ("order", "updated layers.3.bias"),
        ("absent", "without an optimiser"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(path, fault, message):
    source = network()
    order = source.parameters()[:: -1 if fault == "order" else 1]
    saved = (optim.SGD if fault == "kind" else optim.Adam)(order, 0.1)
    train(source, saved)
    if fault == "shape":
        source.layers[1].running_var = nn.Buffer(np.ones(5))
    tg.save(path, source, None if fault == "absent" else saved)
    model = network()
    optimizer = optim.Adam(model.parameters())
    before = model.state_dict(), optimizer.state_dict()
    with pytest.raises(ValueError, match=message):
        tg.load(path, model, optimizer)
    np.testing.assert_equal((model.state_dict(), optimizer.state_dict()), before)


def test_a_version_1_file_still_opens():
    """Never write this file again: it stands for the files that users already have.

    It holds one Adam step of 0.5, with gradients of 2, from weights [[1], [2]] and a bias of 3.
    """
    model = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1))
    adam = optim.Adam(model.parameters())
    tg.load(Path(__file__).with_name("version_1.safetensors"), model, adam)
    linear, norm = model.layers
    assert (norm.running_mean.item(), norm.running_var.item()) == (4, 9)
    np.testing.assert_allclose(linear.weight.numpy(), [[0.5], [1.5]], rtol=1e-6)
    linear.bias.grad = 0
    adam.step()
    mean, mean_square = 0.9 * 0.1 * 2 / (1 - 0.9**2), 0.999 * 0.001 * 4 / (1 - 0.999**2)
    assert linear.bias.item() == pytest.approx(2.5 - 0.5 * mean / mean_square**0.5)
