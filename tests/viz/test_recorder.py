import json
import pickle
import re

import numpy as np
import pytest
from PIL import Image

import tinygrad_ann as tg
import viz
from tinygrad_ann import data, nn, optim
from viz.pages.maps import SHADES

X, Y = data.moons(64, seed=0)


def trained(recording, epochs=3, **options):
    tg.manual_seed(0)
    model = nn.Sequential(
        nn.Layer(2, 6, "tanh"), nn.BatchNorm1d(6), nn.Dropout(0.1), nn.Linear(6, 2)
    )
    recorder = viz.recorder(model, X, Y, nn.cross_entropy) if recording else None
    optimizer = optim.Adam(model.parameters(), lr=0.05)
    options |= {"optimizer": optimizer, "epochs": epochs, "callback": recorder, "progress": False}
    return model, tg.fit(model, X, Y, loss=nn.cross_entropy, **options), recorder


@pytest.mark.parametrize("compiled", [False, "numpy"])
def test_recording_changes_nothing_in_the_run(compiled):
    (plain, history, _), (model, recorded, recorder) = (
        trained(x, compile=compiled) for x in (0, 1)
    )
    assert history.loss == recorded.loss
    np.testing.assert_equal(plain.state_dict(), model.state_dict())
    loss = nn.cross_entropy(model.eval()(X), Y)
    loss.backward()
    last = recorder.frames[-1]
    assert (last.time, last.loss) == (3, pytest.approx(loss.item()))
    gradient = np.concatenate([x.grad.ravel() for x in model[0].parameters()])
    assert last.norms["layers.0"] == pytest.approx(np.linalg.norm(gradient))


def test_a_call_in_the_middle_of_a_step_leaves_its_graph_and_gradients():
    model = nn.Linear(2, 2)
    recorder, loss = viz.recorder(model, X, Y, nn.cross_entropy), nn.cross_entropy(model(X), Y)
    loss.backward()
    before = model.weight.grad.copy()
    recorder()
    loss.backward()
    np.testing.assert_allclose(model.weight.grad, 2 * before)


def test_memory_is_bounded_and_the_frames_span_the_run():
    model, sizes = nn.Linear(1, 1), []
    recorder = viz.recorder(model, X[:, :1], X[:, 1], nn.mse_loss)
    for _ in range(20):
        for _ in range(251):
            recorder()
        sizes.append(len(pickle.dumps(recorder.frames)))
    times = [frame.time for frame in recorder.frames]
    assert 50 <= len(times) <= 100
    assert (times[0], times[-1], len(set(np.diff(times[:-1])))) == (0, 5020, 1)
    assert max(sizes) < 2.2 * sizes[0]


def test_a_resumed_run_keeps_its_epoch_numbers(tmp_path):
    trained(False, checkpoint=tmp_path / "run.safetensors")
    *_, recorder = trained(True, epochs=5, checkpoint=tmp_path / "run.safetensors")
    assert [frame.time for frame in recorder.frames] == [4, 5]


@pytest.mark.parametrize(
    ("loss", "cut"), [(nn.binary_cross_entropy_with_logits, 0), (nn.mse_loss, 0.5)]
)
def test_the_maps_show_the_boundary_that_the_loss_means_and_each_neuron(loss, cut):
    model = nn.MLP([2, 2, 1], "tanh")
    model[0].weight.data, model[0].bias.data = np.eye(2), 0
    model[1].weight.data, model[1].bias.data = [[1], [0]], 0
    maps = viz.recorder(model, [[-1, -1], [1, 1.0]], [0, 1], loss).frames[0].maps
    across = ((np.arange(96) + 0.5) / 96 * 2 - 1) * 1.3
    np.testing.assert_array_equal(maps.whole // SHADES, np.tile(np.tanh(across) > cut, (96, 1)))
    [(first, second)] = [layer // SHADES for layer in maps.neurons]
    assert first[:, 12:].all() & second[:12].all() & (not first[:, :12].any())


def test_it_saves_a_gif_and_a_page_that_refers_to_nothing_outside(tmp_path):
    *_, recorder = trained(True)
    with Image.open(recorder.save(tmp_path / "run.gif")) as image:
        assert image.n_frames == 4
    page = recorder.save(tmp_path / "run.html").read_text("utf-8")
    assert re.findall(r'(?:src|href)="(.*?)"', page) == ["data:,"]
    with pytest.raises(ValueError, match=r"\.html or \.gif"):
        recorder.save(tmp_path / "run.png")


def diverged():
    model = nn.Module()
    model.parts = {"</script><b>": nn.MLP([2, 3, 1])}
    model.forward = model.parts["</script><b>"]
    recorder = viz.recorder(model, X, X[:, 0], nn.mse_loss)
    model.parameters()[0].data = np.nan
    recorder()
    return recorder


def test_a_run_that_diverged_can_still_be_saved():
    steps = json.loads(re.search(r"const data = (.*);", diverged().html)[1])["steps"]
    assert steps[-1]["sentence"] == "Step 1: the loss is NaN."


@pytest.mark.slow
def test_the_page_plays_and_fits_its_window(opened, page):
    page.clock.install()
    frame = opened(trained(True, epochs=8)[-1])
    plane = lambda: frame.evaluate("byId('plane').toDataURL()")
    first = plane()
    page.keyboard.press("Space")
    page.clock.run_for(5000)
    assert frame.inner_text("#sentence").startswith("Epoch 8: the loss is 0.")
    assert plane() != first
    assert frame.locator("#neurons canvas").count() == 6
    assert frame.evaluate("(m => m.scrollWidth <= m.clientWidth)(document.querySelector('main'))")
    frame.fill("#position", "0")
    assert plane() == first


@pytest.mark.slow
def test_names_stay_text_and_nan_breaks_nothing(opened, page):
    frame = opened(diverged())
    page.keyboard.press("End")
    assert "parts.</script><b>.layers.1: not finite" in frame.inner_text("#legend")
