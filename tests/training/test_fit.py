import gc
import io
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from threadpoolctl import threadpool_info, threadpool_limits

import tinygrad_ann as tg
from tinygrad_ann import data, nn, optim
from tinygrad_ann.training import blas_threads

X = np.random.default_rng(0).normal(size=(23, 3))
Y = (X[:, 0] > X[:, 1]).astype(int)


def classifier():
    tg.manual_seed(0)
    return nn.MLP([3, 8, 2], "tanh")


def train(model=None, x=X, y=Y, **options):
    defaults = {"loss": nn.cross_entropy, "epochs": 2, "batch_size": 5}
    return tg.fit(classifier() if model is None else model, x, y, **defaults | options)


def assert_same(state, other):
    np.testing.assert_equal(state, other)


@pytest.fixture(scope="module")
def mnist():
    return data.mnist()


def test_five_epochs_classify_97_percent_of_mnist(mnist):
    (x, y), test = mnist
    tg.manual_seed(0)
    model = nn.MLP([784, 128, 64, 10])
    history = train(model, x, y, epochs=5, batch_size=64, validation=test)
    assert tg.accuracy(model, *test) == history.val_accuracy[-1] >= 0.97


def test_fit_is_gradient_descent_with_a_short_last_batch():
    model, target = nn.Linear(3, 1, bias=False, dtype=float), X @ [1, 2, 3]
    w, losses = model.weight.numpy()[:, 0], []
    for _ in range(2):
        total = 0
        for start in range(0, 23, 5):
            error = X[start : start + 5] @ w - target[start : start + 5]
            total += error @ error
            w = w - 0.1 * 2 * error @ X[start : start + 5] / len(error)
        losses.append(total / 23)
    sgd = optim.SGD(model.parameters(), 0.1)
    history = train(model, X, target, loss=nn.mse_loss, optimizer=sgd, shuffle=False)
    np.testing.assert_allclose(model.weight.numpy()[:, 0], w)
    np.testing.assert_allclose(history.loss, losses)
    assert (history.lr, history.val_loss, history.best_epoch) == ([0.1, 0.1], [], None)


def test_fit_equals_a_loop_over_the_public_names():
    fitted = classifier()
    train(fitted)
    model = classifier()
    optimizer = optim.Adam(model.parameters())
    for _ in range(2):
        for x, y in data.batches(X, Y, batch_size=5):
            optimizer.zero_grad()
            nn.cross_entropy(model(x), y).backward()
            optimizer.step()
    assert_same(fitted.state_dict(), model.state_dict())


def test_a_transform_meets_each_row_once_an_epoch_and_cannot_harm_the_data():
    x, seen = X.copy(), []

    def erase(xb, yb, rng):
        seen.extend(xb[:, 0])
        xb[:] = 0
        return xb, yb

    model = classifier()
    before = model.layers[0].weight.numpy()
    train(model, x, transform=erase, validation=(x, Y))
    assert sorted(seen[:23]) == sorted(seen[23:]) == sorted(X[:, 0])
    assert seen[:23] != seen[23:]
    assert_same(x, X)
    assert_same(model.layers[0].weight.numpy(), before)  # zero inputs give it no gradient


def read_only(x):
    return np.broadcast_to(x, x.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        lambda x: pd.DataFrame(x, index=np.arange(23)[::-1]).convert_dtypes(),
        np.asfortranarray,
        read_only,
        lambda x: np.repeat(x, 2, 0)[::2],
        lambda x: x.astype(x.dtype.newbyteorder(">")),
        lambda x: x.astype(object),
        tg.Tensor,
        partial(tg.Tensor, requires_grad=True),
        lambda x: scipy.sparse.coo_matrix(x.reshape(23, -1)),
    ],
)
def test_data_as_users_have_it_trains_like_an_array(form):
    expected = train(validation=(X, Y))
    assert train(x=form(X), y=form(Y), validation=(form(X), form(Y))) == expected


def test_a_table_may_mix_booleans_integers_and_floats():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": np.arange(23)})
    assert train(x=table, y=pd.Series(Y)) == train(x=table.to_numpy(float))


def test_integer_tokens_reach_an_embedding():
    tg.manual_seed(0)
    tokens = np.random.default_rng(0).integers(5, size=(60, 2))
    model = nn.Sequential(nn.Embedding(5, 4), nn.Flatten(), nn.Linear(8, 5))
    train(model, tokens, tokens[:, 1], optimizer=optim.Adam(model.parameters(), 0.1), epochs=5)
    assert tg.accuracy(model, tokens, tokens[:, 1]) == 1


def test_a_neuron_and_lbfgs_find_the_least_squares_line():
    neuron, target = nn.Neuron(3, None), np.sin(X).sum(1)
    lbfgs = optim.LBFGS(neuron.parameters())
    tg.fit(neuron, X, target, loss=nn.mse_loss, optimizer=lbfgs, epochs=2)
    expected = np.linalg.lstsq(np.c_[X, np.ones(23)], target)[0]
    np.testing.assert_allclose([p.item() for p in neuron.parameters()], expected, atol=1e-4)


def test_a_plain_function_can_be_fitted_even_under_no_grad():
    w = tg.Tensor(np.zeros(3), requires_grad=True)
    with tg.no_grad():
        train(lambda x: x @ w, X, X @ [1, 2, 3], loss=nn.mse_loss, optimizer=optim.LBFGS([w]))
    np.testing.assert_allclose(w.numpy(), [1, 2, 3], atol=1e-3)


def test_batch_norm_is_never_left_with_a_single_row():
    sizes = []
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    for each in [model, classifier()]:
        train(
            each, epochs=1, batch_size=11, transform=lambda x, y, _: sizes.append(len(x)) or (x, y)
        )
    assert sizes == [11, 12, 11, 11, 1]


def test_a_large_x_is_not_copied():
    x, y = np.ones((20_000, 200)), np.zeros(20_000, int)
    train()  # first calls import
    tracemalloc.start()
    train(nn.MLP([200, 2]), x, y, epochs=1, batch_size=200, validation=(x, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.slow
@pytest.mark.parametrize("keep", ["list", "sum"])
def test_keeping_a_thousand_losses_does_not_keep_their_graphs(mnist, keep):
    (x, y), _ = mnist
    kept = [0]

    def loss(prediction, target):
        value = nn.cross_entropy(prediction, target)
        kept.append(value if keep == "list" else kept.pop() + value)
        return value

    model = nn.MLP([784, 128, 64, 10])
    gc.collect()
    tracemalloc.start()
    train(model, x, y, loss=loss, epochs=1, batch_size=60)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def spoilt(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": spoilt(X, (7, 2), np.nan)}, r"x\[7, 2\] is NaN"),
        ({"x": scipy.sparse.csr_array(spoilt(X, (7, 2), np.nan))}, r"x\[7, 2\] is NaN"),
        ({"x": pd.DataFrame(spoilt(X, (7, 2), np.nan)).convert_dtypes()}, r"x\[7, 2\] is NaN"),
        ({"x": spoilt(np.ones((99_000, 3)), (98_000, 1), np.inf)}, r"x\[98000, 1\] is infinite"),
        ({"y": spoilt(Y, 3, np.nan)}, r"y\[3\] is NaN"),
        ({"y": Y[:-1]}, "23 rows but y has 22"),
        ({"y": ["cat"] * 23}, "y must hold only numbers"),
        ({"x": [[1, 2, 3], [1]]}, "rows of one length"),
        ({"x": X[:, :2]}, "3 features"),
        ({"x": [], "y": []}, "x is empty"),
        ({"x": 1.0}, "one row per sample"),
        ({"validation": (X[:, :2], Y)}, "3 features"),
        ({"validation": (X, Y[:5])}, "validation y has 5"),
        ({"validation": 0.2}, "must be a pair"),
        ({"epochs": 0}, "epochs must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"patience": 3}, "pass validation"),
        ({"min_delta": -1}, "min_delta"),
        ({"optimizer": optim.Adam}, "optimizer must be an object"),
        ({"optimizer": optim.Adam(classifier().parameters())}, "none of this model's"),
        ({"loss": "mse"}, "such as nn.mse_loss"),
        ({"callback": [print]}, "callback must be a function"),
        ({"schedule": "cosine"}, "schedule must be"),
        ({"loss": lambda p, t: p.sum().item()}, "must return a Tensor"),
        ({"transform": lambda x, y, rng: x}, r"return the pair \(x, y\)"),
    ],
)
def test_bad_input_is_named_before_any_weight_changes(options, message):
    model = classifier()
    with pytest.raises((ValueError, TypeError), match=message):
        train(model, **options)
    assert_same(model.state_dict(), classifier().state_dict())


def test_a_diverging_run_stops_at_its_first_non_finite_loss_and_names_the_step():
    model = nn.Linear(1, 1, bias=False, dtype=float)
    model.weight.data = w = 1.0
    step = 1
    while w * w < np.inf:
        w, step = w - 1000 * 2 * w, step + 1
    sgd = optim.SGD(model.parameters(), 1000)
    with pytest.raises(FloatingPointError, match=rf"at step {step} \(") as caught:
        train(
            model,
            np.ones((5, 1)),
            [0] * 5,
            loss=nn.mse_loss,
            optimizer=sgd,
            epochs=99,
            batch_size=1,
        )
    assert "below 1000" in str(caught.value)
    assert model.weight.item() == pytest.approx(w)


def test_the_error_for_a_nan_loss_includes_the_diagnosis():
    model, kept = classifier(), []

    def loss(prediction, target):
        kept.append(tg.log(prediction - 10).mean())
        return kept[-1]

    with pytest.raises(FloatingPointError, match="nan at step 1 ") as caught:
        train(model, loss=loss)
    finding = tg.diagnose(kept[0], model)[0]
    assert "log" in str(finding)
    assert finding.problem in str(caught.value)


def test_a_last_step_that_ruins_the_weights_is_reported_and_not_saved(tmp_path):
    def steep(prediction, target):
        return tg.sqrt(prediction - prediction.detach()).sum()

    for checkpoint in [None, tmp_path / "run"]:
        with pytest.raises(FloatingPointError, match="weights are not finite after step 1"):
            train(loss=steep, epochs=1, batch_size=23, checkpoint=checkpoint)
    assert not list(tmp_path.iterdir())


def test_validation_runs_in_evaluation_mode_and_weighs_each_row_equally():
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    history = train(model, validation=(X, Y))
    scores = tg.predict(model, X)
    likelihoods = np.exp(scores[np.arange(23), Y]) / np.exp(scores).sum(1)
    assert history.val_loss[-1] == pytest.approx(-np.log(likelihoods).mean(), rel=1e-5)
    assert history.val_accuracy[-1] == np.mean(scores.argmax(1) == Y)


@pytest.mark.parametrize(
    ("outputs", "loss", "y", "graded"),
    [
        (1, nn.binary_cross_entropy_with_logits, Y, True),
        (2, lambda p, t: nn.cross_entropy(p, t), Y, True),
        (1, nn.mse_loss, Y, False),
        (2, lambda p, t: nn.mse_loss(p[:, 0], t), Y * 7, False),
    ],
)
def test_only_classifiers_get_a_validation_accuracy(outputs, loss, y, graded):
    history = train(nn.MLP([3, outputs]), y=y, loss=loss, validation=(X, y))
    assert len(history.val_accuracy) == 2 * graded


@pytest.mark.parametrize("whole", [True, False])
def test_modes_are_set_and_restored_and_a_frozen_part_stays_frozen(whole):
    model = nn.Sequential(nn.Linear(3, 2), nn.Dropout()).train(whole)
    model.layers[1].eval()
    during = []
    train(model, callback=lambda _: during.append((model.training, model.layers[1].training)))
    assert during == [(True, not whole)] * 2
    assert (model.training, model.layers[1].training) == (whole, False)


def test_a_callback_that_calls_eval_does_not_switch_dropout_off():
    def losses(callback):
        tg.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 2), nn.Dropout())
        return train(model, callback=lambda _: callback(model)).loss

    assert losses(nn.Module.eval) == losses(nn.Module.train)


def test_a_schedule_steps_after_each_epoch_or_each_batch():
    model = classifier()
    halving = optim.StepLR(optim.SGD(model.parameters(), 1.0), 1, 0.5)
    assert train(model, schedule=halving, epochs=3).lr == [1, 0.5, 0.25]
    cycle = optim.OneCycleLR(optim.Adam(model.parameters()), 0.1, total_steps=10)
    with pytest.raises(ValueError, match="made for 10 steps"):
        train(model, schedule=cycle, epochs=3)
    assert train(model, schedule=cycle).lr == [cycle.rate(0), cycle.rate(5)]
    with pytest.raises(ValueError, match="another optimiser"):
        train(model, schedule=cycle, optimizer=halving.optimizer)


def test_a_callback_stops_the_run_only_by_returning_true():
    assert len(train(epochs=9, callback=lambda h: np.int64(len(h.loss)) == 3).loss) == 3
    assert len(train(epochs=4, callback=lambda h: h.loss).loss) == 4


@pytest.mark.parametrize(
    ("options", "epochs_run", "best"),
    [({}, 6, 3), ({"epochs": 5}, 5, 3), ({"min_delta": 0.2}, 4, 1)],
)
def test_early_stopping_restores_the_best_weights(options, epochs_run, best):
    model, states, script = classifier(), [], [5, 3, 4, 2.9, np.nan, 2.9, 0]

    def loss(prediction, target):
        return nn.cross_entropy(prediction, target) if model.training else script[len(states)]

    history = train(
        model,
        loss=loss,
        validation=(X[:4], Y[:4]),
        callback=lambda _: states.append(model.state_dict()),
        **{"epochs": 50, "patience": 2} | options,
    )
    assert (len(history.loss), history.best_epoch) == (epochs_run, best)
    assert_same(model.state_dict(), states[best])


def thread_counts():
    return {p["filepath"]: p["num_threads"] for p in threadpool_info() if "numpy" in p["filepath"]}


@pytest.fixture
def two_threads():
    with threadpool_limits(2, "blas"):
        if set(thread_counts().values()) != {2}:
            pytest.skip("this BLAS does not let its threads be set")
        yield lambda: max(thread_counts().values())


def test_only_large_products_get_several_threads(two_threads, monkeypatch):
    during = []
    train(callback=lambda _: during.append(two_threads()), epochs=1)
    assert two_threads() == 2
    monkeypatch.setattr(blas_threads, "WORTH_THREADS", 5 * 3 * 8)
    train(callback=lambda _: during.append(two_threads()), epochs=1)
    assert during == [1, 2]


def test_runs_that_overlap_restore_the_threads():
    before = thread_counts()
    first_in, second_in = threading.Event(), threading.Event()

    def first_waits(_):
        first_in.set()
        second_in.wait(20)

    def second_waits(_):
        second_in.set()
        first.result(20)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(train, callback=first_waits)
        first_in.wait(20)
        train(callback=second_waits)
    assert thread_counts() == before


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_at_any_moment_leaves_the_model_at_the_end_of_a_step():
    def run(interrupt_at=None):
        tg.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).eval()
        adam, calls, interrupted = optim.Adam(model.parameters()), 0, False

        def state():
            return model.state_dict(), adam.state_dict()

        def count(frame, event, argument):
            nonlocal calls
            calls += 1
            if calls == interrupt_at:
                signal.raise_signal(signal.SIGINT)

        def note(x, y, rng):
            if interrupt_at is None:
                boundaries.append(state())
            return x, y

        sys.setprofile(count)
        try:
            train(model, optimizer=adam, batch_size=12, transform=note, validation=(X, Y))
        except KeyboardInterrupt:
            interrupted = True
        finally:
            sys.setprofile(None)
        assert not any(module.training for _, module in model.named_modules())
        assert model(X).requires_grad
        return state(), None if interrupted else calls

    boundaries = []
    boundaries.append(run()[0])
    total = run(interrupt_at=-1)[1]
    for moment in np.linspace(5, total * 0.97, 150, dtype=int):
        state, calls = run(moment)
        assert calls is None
        assert_same(state, boundaries[state[1]["steps"][0]])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.usefixtures("ctrl_c")
def test_a_second_ctrl_c_does_not_wait():
    presses = []

    def hang(_):
        for press in range(5):
            presses.append(press)
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(callback=hang)
    assert presses == [0, 1]


@pytest.mark.parametrize(("terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_the_bar_shows_in_a_terminal_and_not_in_a_log(terminal, progress, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    history = train(progress=progress)
    if terminal and progress:
        assert "10/10" in stream.getvalue()
        assert f"epoch 2/2, loss {history.loss[-1]:.4g}" in stream.getvalue()
    else:
        assert not stream.getvalue()


@pytest.mark.parametrize("compile", [False, "numpy"])
def test_a_loss_that_pairs_every_prediction_with_every_target_is_refused(compile):
    model = nn.MLP([3, 4, 1])
    before = model.state_dict()
    with pytest.raises(ValueError, match=r"\(5, 1\) and \(5,\) were broadcast"):
        train(model, y=X[:, 0], loss=lambda p, t: ((p - t) ** 2).mean(), compile=compile)
    assert_same(model.state_dict(), before)


def test_looking_at_a_loss_of_ones_own_does_not_call_it_again():
    calls = []

    def loss(p, t):
        calls.append(len(t))
        return ((p[:, 0] - t) ** 2).mean()

    train(nn.MLP([3, 4, 1]), y=X[:, 0], loss=loss, epochs=1)
    assert calls == [5, 5, 5, 5, 3]


def test_a_model_with_several_outputs_can_be_validated():
    class Autoencoder(nn.Module):
        def __init__(self):
            self.encode, self.decode = nn.Linear(3, 2), nn.Linear(2, 3)

        def forward(self, x):
            code = self.encode(x)
            return self.decode(code), code

    def loss(outputs, target):
        return nn.mse_loss(outputs[0], target) + abs(outputs[1]).mean()

    model = Autoencoder()
    history = train(model, y=X, loss=loss, validation=(X, X))
    assert history.val_loss[-1] == pytest.approx(loss(model(X), X).item())


def test_reconstructing_grey_pixels_has_no_accuracy():
    pixels = np.random.default_rng(0).random((23, 3))
    model, pair = nn.MLP([3, 2, 3], output="sigmoid"), (pixels, pixels)
    history = train(model, *pair, loss=nn.binary_cross_entropy, validation=pair)
    assert (len(history.val_loss), history.val_accuracy) == (2, [])


@pytest.mark.parametrize(
    "column",
    [
        pd.date_range("2000", periods=23),
        pd.date_range("2000", periods=23, tz="UTC"),
        pd.to_timedelta(range(23), "D"),
        ["north"] * 23,
        pd.Categorical(["north"] * 23),
        [np.nan] * 23,
        pd.array([1] * 22 + [None], "Int64"),
    ],
)
def test_a_column_that_is_not_numbers_is_refused_by_name(column):
    table = pd.DataFrame({"a": X[:, 0], "b": Y == 1, "odd": column})
    with pytest.raises(ValueError, match="column 'odd'"):
        train(x=table)


def test_columns_of_many_types_train_as_their_numbers_do():
    table = pd.DataFrame({"a": pd.array(X[:, 0], "Float64"), "b": Y == 1, "c": pd.Categorical(Y)})
    assert train(x=table, y=pd.Series(Y, dtype="Int64")) == train(x=np.c_[X[:, 0], Y, Y])


def test_validation_columns_in_another_order_are_refused():
    table = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="validation x has the column 'c' where x has 'b'"):
        train(x=table, validation=(table[list("acb")], Y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": nn.MLP}, "pass an instance"),
        ({"y": None}, "takes x as y"),
        ({"x": iter([(X, Y)])}, "cut into batches for you"),
        ({"loss": partial(nn.cross_entropy, reduction="none")}, r"not shape \(5,\).*mean"),
    ],
)
def test_habits_from_other_libraries_are_told_the_fix(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train(**options)
