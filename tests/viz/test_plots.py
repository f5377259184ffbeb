import gc
import subprocess
import sys
import weakref

import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure

import tinygrad_ann as tg
import viz
from tinygrad_ann import data, nn, optim
from tinygrad_ann.training.history import History

X, Y = data.xor()
PLOTS = {
    "decision_boundary": lambda **ax: viz.decision_boundary(xor_net(), X, Y, neurons=True, **ax),
    "history": lambda **ax: viz.history(History([3, 2], [], [4, 3], [0.5, 0.6], 1), **ax),
    "activations": lambda **ax: viz.activations(["relu", "tanh"], **ax),
    "confusion": lambda **ax: viz.confusion(Y, Y[::-1], classes=["$a^$", "_b"], **ax),
    "images": lambda **ax: viz.images(np.eye(4), list("abcd"), **ax),
}


def xor_net():
    model = nn.MLP([2, 2, 1])
    model[0].weight.data, model[0].bias.data = [[1, 1], [1, 1]], [0, -1]
    model[1].weight.data = [[1], [-2]]
    return model


def boundary(figure):
    contours = [each for each in figure.axes[0].collections if isinstance(each, ContourSet)]
    return np.concatenate([each.get_paths()[0].vertices for each in contours if not each.filled])


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_renders_and_is_freed(name):
    figure = PLOTS[name]()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None  # so pyplot neither keeps it nor shows it again
    reference = weakref.ref(figure)
    del figure
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_stays_within_the_axes_that_it_is_given(name):
    figure = Figure()
    mine, other = figure.subplots(1, 2)
    assert PLOTS[name](ax=mine) is figure
    assert (len(figure.axes), mine.has_data(), other.has_data()) == (2, True, False)


def test_importing_viz_does_not_load_matplotlib():
    code = "import sys, viz; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_outputs_trained_to_be_the_labels_are_cut_at_a_half():
    figure = PLOTS["decision_boundary"]()
    assert set(boundary(figure).sum(1).round(2)) == {0.5, 1.5}
    sums = [np.add(*line.get_data()) for line in figure.axes[0].lines]
    assert np.allclose(sums, [[0, 0], [1, 1]], atol=1e-5)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_the_boundary_of_one_neuron_is_its_line(activation):
    model = nn.Layer(2, 1, activation)
    model.weight.data, model.bias.data = [[4], [2]], -3
    assert np.allclose(boundary(viz.decision_boundary(model, X, Y)) @ [4, 2], 3, atol=1e-3)


def test_a_boundary_leaves_the_model_as_it_was():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    state = model.state_dict()
    viz.decision_boundary(model, X, Y, neurons=True)
    assert model.training
    assert all(np.array_equal(state[name], value) for name, value in model.state_dict().items())
    assert all(each.grad is None for each in model.parameters())


def test_a_boundary_takes_an_estimator_a_data_frame_and_names():
    from sklearn.linear_model import LogisticRegression

    table, names = pd.DataFrame(X, columns=["age", "size"]), pd.Series(["no", "no", "yes", "yes"])
    figure = viz.decision_boundary(LogisticRegression().fit(table, names), table, names)
    assert np.allclose(boundary(figure)[:, 0], 0.5, atol=0.01)
    assert figure.axes[0].get_xlabel() == "age"
    assert [each.get_text() for each in figure.axes[0].get_legend().texts] == ["no", "yes"]


def test_history_plots_what_fit_returned():
    history = tg.fit(nn.MLP([2, 4, 2]), X, Y, loss=nn.cross_entropy, epochs=3, validation=(X, Y))
    losses, accuracy = viz.history(history).axes
    assert [list(line.get_ydata()) for line in losses.lines[:2]] == [history.loss, history.val_loss]
    assert list(accuracy.lines[0].get_xdata()) == [1, 2, 3]


def test_history_takes_a_list_of_losses():
    w = tg.Tensor(1.0, requires_grad=True)
    (ax,) = viz.history([w * 10, w, 0.01, np.nan]).axes
    assert list(ax.lines[0].get_ydata()[:3]) == [10, 1, 0.01]
    assert ax.get_yscale() == "log"


def test_derivatives_come_from_the_rule_and_touch_no_gradient():
    slope = nn.Parameter(3.0)
    sine = tg.primitive("sine", np.sin, lambda g, y, x: g * tg.cos(x))
    value, derivative = viz.activations(lambda x: slope * sine(x)).axes[0].lines
    x = value.get_xdata()
    assert np.allclose([value.get_ydata(), derivative.get_ydata()], [3 * np.sin(x), 3 * np.cos(x)])
    assert slope.grad is None


@pytest.mark.parametrize(
    ("true", "predicted"),
    [
        ([0, 0, 0, 1, 2], [0, 1, 1, 1, 0]),
        (np.array([[0.0], [0], [0], [1], [2]]), tg.Tensor(np.eye(3)[[0, 1, 1, 1, 0]], True)),
        (pd.Series(list("aaabc")), list("abbba")),
    ],
)
def test_confusion_counts_true_classes_in_rows(true, predicted):
    ax = viz.confusion(true, predicted).axes[0]
    cells = {each.get_position()[::-1]: each.get_text() for each in ax.texts}
    assert cells == {(0, 0): "1", (0, 1): "2", (1, 1): "1", (2, 0): "1"}
    assert ax.get_title() == "2 of 5 right (40.0%)"


def test_images_of_a_model_are_its_neurons_weights():
    model = nn.MLP([9, 9, 2])
    for source in (model, model[0], model[0].weight):
        tiles = [image.get_array() for image in viz.images(source).axes[0].images]
        assert np.array_equal(tiles, model[0].weight.data.T.reshape(9, 3, 3))


@pytest.mark.parametrize(
    ("given", "count", "tile"),
    [
        ((784,), 1, (28, 28)),
        ((28, 28), 1, (28, 28)),
        ((100, 16), 64, (4, 4)),
        ((2, 1, 5, 6), 2, (5, 6)),
        ((2, 3, 5, 6), 2, (5, 6, 3)),
        ((2, 5, 6, 3), 2, (5, 6, 3)),
    ],
)
def test_images_come_in_the_usual_layouts(given, count, tile):
    images = viz.images(np.ones(given, np.uint8)).axes[0].images
    assert [image.get_array().shape for image in images] == [tile] * count


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: viz.decision_boundary(xor_net(), np.ones((4, 3))), r"\(n, 2\), not \(4, 3\)"),
        (lambda: viz.decision_boundary(xor_net(), X, Y[:3]), "each of the 4 points"),
        (lambda: viz.history(History()), "empty"),
        (lambda: viz.activations("softmax"), "each number by itself"),
        (lambda: viz.confusion([0, 1], [0.2, 0.9]), "fractions"),
        (lambda: viz.confusion([0, 1], [0]), "2 true labels and 1"),
        (lambda: viz.images(np.ones((2, 6))), "pass shape="),
    ],
)
def test_bad_input_names_the_cause(plot, message):
    with pytest.raises(ValueError, match=message):
        plot()


@pytest.mark.slow
def test_each_plot_shows_once_in_a_notebook():
    import nbclient
    from nbformat import v4

    calls = ["viz.history([2, 1])", "viz.confusion([0, 1], [0, 1])", "viz.activations('relu')"]
    cells = [
        "import viz",
        *calls,
        "import matplotlib.pyplot as plt; plt.close(plt.figure())",
        *calls,
    ]
    notebook = v4.new_notebook(cells=[v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook)
    shown = [sum("image/png" in out.get("data", {}) for out in c.outputs) for c in notebook.cells]
    assert shown == [0, 1, 1, 1, 0, 1, 1, 1]


@pytest.mark.parametrize("classes", [2, 5])
def test_the_legend_covers_neither_a_title_nor_a_point(classes):
    x, y = data.spiral(classes=classes, seed=0)
    figure = Figure((4, 3.4), layout="constrained")
    ax = figure.add_subplot()
    viz.decision_boundary(nn.MLP([2, classes]), x, y, ax=ax)
    title = ax.set_title("A title")
    figure.draw_without_rendering()
    legend = ax.get_legend().get_window_extent()
    assert not legend.overlaps(title.get_window_extent())
    assert not legend.count_contains(ax.transData.transform(x))


def test_confusion_counts_each_step_of_a_sequence():
    true = np.array([[0, 1, 2], [2, 2, 0]])
    scores = np.eye(3)[[[0, 1, 1], [2, 2, 1]]]
    assert viz.confusion(true, scores).axes[0].get_title().startswith("4 of 6 right")


OPTIMISERS = {"plain": lambda p: optim.SGD(p, lr=0.1), "wild": lambda p: optim.SGD(p, lr=3)}


def test_descent_draws_each_path_and_keeps_a_divergent_one_from_setting_the_scale():
    [ax] = viz.descent(lambda x, y: x**2 + 2 * y**2, (1, 2), OPTIMISERS, steps=20).axes
    k = np.arange(21)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.transpose([0.8**k, 2 * 0.6**k]))
    assert [each.get_text() for each in ax.get_legend().texts] == ["plain", "wild (diverges)"]
    assert max(map(abs, ax.axis())) < 3
    with pytest.raises(TypeError, match="pass functions"):
        viz.descent(lambda x, y: x * y, (1, 2), optim.SGD([tg.Tensor(1.0, True)], lr=1))


@pytest.mark.parametrize(
    "plot",
    [
        lambda: viz.decision_boundary(lambda x: x[:, 0] - x[:, 1], [[0, 1], [1, 0]], [0, 1]),
        lambda: viz.history([3, 2, 1]),
        lambda: viz.activations("tanh"),
        lambda: viz.confusion([0, 1, 1], [0, 1, 0]),
        lambda: viz.images(np.ones((3, 2, 2)), "abc", limit=2),
        lambda: viz.descent(lambda x, y: x * x + y * y, (1, 2), OPTIMISERS, steps=2),
    ],
)
def test_words_and_lines_stand_out_on_a_dark_background(plot):
    with matplotlib.style.context("dark_background"):
        [ax] = plot().axes
    words = [ax.title, ax.xaxis.label, *ax.get_xticklabels()]
    colours = [each.get_color() for each in [*words, *ax.lines]]
    colours += [x.get_edgecolor()[0] for x in ax.collections if not getattr(x, "filled", True)]
    assert min(sum(matplotlib.colors.to_rgb(colour)) for colour in colours) > 1.3


def test_nan_is_taken_neither_for_a_class_nor_for_a_zero():
    with pytest.raises(ValueError, match="predicted holds NaN"):
        viz.confusion([0, 1], [[np.nan, np.nan], [0.0, 1]])
    [image] = viz.images([[[np.nan, 0], [0, 1]]]).axes[0].images
    colours = image.to_rgba(image.get_array())
    assert tuple(colours[0, 0]) == matplotlib.colors.to_rgba(viz.theme.ALARM)
