"""Whatever the user's Python does, a compiled step gives what the eager one would."""

import contextvars
import gc
import itertools
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import tinygrad_ann as tg
from support import assert_compiled_equals_eager, leaf
from tinygrad_ann import Tensor, nn, optim

X = np.array([1.0, -2.0, 3.0])


def weights():
    w = leaf([0.5, 0.25, -1.0])
    return w, optim.SGD([w], lr=0.01, momentum=0.5)


def test_numbers_attributes_and_closures_may_change_at_every_call(backend):
    def program(compile):
        w, optimizer = weights()
        settings, offset = type("Settings", (), {"scale": 1.0}), X.copy()

        def loss(power):
            return (settings.scale * (w * shift + offset) ** 2 + (w * w + 1) ** power).sum()

        step, losses = compile(loss, optimizer), []
        for i in range(8):
            shift, settings.scale, offset[0] = 0.1 * i, 1 / (1 + i), i
            losses.append(step(0.7 + i / 100))
        return losses, w.data

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_the_optimisers_settings_may_change(backend):
    def program(compile):
        w, optimizer = weights()
        step, path = compile(lambda: (w * w * X).sum(), optimizer), []
        for name, value in [
            *(("lr", rate) for rate in (1, 1, 1, 0, 0.1)),
            ("weight_decay", 0.5),
            ("momentum", 0),
            ("max_grad_norm", 0.1),
            ("max_grad_norm", 2),
        ]:
            setattr(optimizer, name, value)
            step()
            path.append(w.data)
        return path

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_parameters_may_be_frozen_reloaded_or_stepped_eagerly(backend):
    def program(compile):
        a, b = leaf(X), leaf(-X)
        optimizer = optim.Adam([a, b], lr=0.1)
        loss = lambda: (a * b).sum()
        step, losses = compile(loss, optimizer), []
        for i in range(10):
            b.requires_grad = i not in (2, 3)
            if i == 5:
                a.data = X * 2
                b.data[0] = 7
            if i == 7:
                loss().backward()
                optimizer.step()
            losses.append(step())
        return losses, a.data, b.data, optimizer.steps, *optimizer.state[1]

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_random_draws_are_fresh_and_eval_switches_dropout_off(backend):
    def program(compile):
        model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.BatchNorm1d(8)).astype(float)
        rng = np.random.default_rng(0)
        loss = lambda: (model(rng.normal(size=(4, 3))).tanh() - 0.5).square().mean()
        step = compile(loss, optim.SGD(model.parameters(), lr=0.1))
        losses = [step() for _ in range(4)]
        model.eval()
        return losses + [step() for _ in range(3)], *model.state_dict().values()

    assert assert_compiled_equals_eager(program, backend).fallback is None


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda y: (y * 2 if y.sum() > 0 else y * -10).sum(), "value"),
        (lambda y: y[y > -1].mean(), "mask"),
        (lambda y: y.sum() * y.max().item(), "value"),
        (lambda y: tg.gradients((y**3).sum(), y).sum(), None),
        (lambda y: tg.grad(lambda z: (z**3).sum())(y).sum(), None),
    ],
)
def test_asking_for_a_value_carries_on_eagerly_and_says_why(backend, formula, reason):
    def program(compile):
        w, optimizer = weights()
        calls = []

        def loss(x):
            calls.append(1)
            return formula(w * x)

        step = compile(loss, optimizer)
        return [step(X * sign) for sign in (1, -1, 1, 1, -1, -1)], w.data, len(calls)

    fallback = assert_compiled_equals_eager(program, backend).fallback
    assert reason in fallback if reason else fallback is None


def test_python_branches_and_short_batches_get_programs_of_their_own(backend):
    def program(compile):
        w, optimizer = weights()
        step = compile(lambda x, i: ((x * w).tanh() if i % 3 else x * w).sum(), optimizer)
        return [step(np.tile(X, (1 + i % 2, 1)), i) for i in range(12)], w.data

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_a_tape_that_never_repeats_stops_being_compiled():
    def program(compile):
        w = leaf(np.arange(30.0))
        step = compile(lambda i: w[i] ** 2, optim.SGD([w], lr=0.1))
        return [step(i) for i in range(30)], w.data

    assert "too many" in assert_compiled_equals_eager(program, "numpy").fallback


def test_a_users_rule_sees_current_values(backend):
    def program(compile):
        w, optimizer = weights()
        rule = lambda g, y, x, k: -strength[0] * g * k
        reverse = tg.primitive("reverse", lambda x, k: np.sin(x) * k, rule, None)
        step = compile(lambda: reverse(w * X, 2).sum(), optimizer)
        strength = [0]
        return [step() for strength[0] in range(6)], w.data

    assert "pure=True" in assert_compiled_equals_eager(program, backend).fallback


def test_a_primitive_that_is_declared_pure_is_compiled(backend):
    def program(compile):
        w, optimizer = weights()
        rule = lambda g, y, x: g * special.expit(x)  # which Tensors could not go through
        soft = tg.primitive("soft", lambda x: -special.log_expit(-x), rule, pure=True)
        step = compile(lambda: soft(w * X).sum(), optimizer)
        return [step() for _ in range(4)], w.data

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_a_forward_function_with_state_runs_once_and_in_its_turn(backend):
    def program(compile):
        w, optimizer = weights()
        log = []

        def forward(x):
            log.append(x.sum())
            return x + len(log)

        counted = tg.primitive("counted", forward, lambda g, y, x: g)

        def loss():
            y = counted(w * X)
            log.append(0)
            return (y * counted(y)).sum()

        step = compile(loss, optimizer)
        return [step() for _ in range(4)], w.data, log

    assert "not declared pure" in assert_compiled_equals_eager(program, backend).fallback


@pytest.mark.parametrize("between", [lambda: tg.manual_seed(1), lambda: nn.Dropout(0.5)(X)])
def test_draws_keep_their_order(backend, between):
    def program(compile):
        w, optimizer = weights()
        dropout = nn.Dropout(0.5)

        def loss():
            first = dropout(w * np.ones((9, 3)))
            between()
            return (first * dropout(first + 1)).sum()

        step = compile(loss, optimizer)
        return [step() for _ in range(4)], w.data

    assert_compiled_equals_eager(program, backend)


def test_a_layer_with_statistics_may_be_used_twice(backend):
    def program(compile):
        norm = nn.BatchNorm1d(3).astype(float)
        x = np.arange(12.0).reshape(4, 3) ** 2
        step = compile(lambda: (norm(x) * norm(np.sin(x))).sum(), optim.SGD(norm.parameters()))
        return [step() for _ in range(3)], *norm.state_dict().values()

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_a_users_optimiser_sees_its_current_attributes(backend):
    class Signed(optim.Optimizer):
        def update(self, w, g, lr):
            return (w - lr * self.boost * np.sign(g),)

    def program(compile):
        w = leaf(X)
        optimizer = Signed([w], lr=0.1)
        step = compile(lambda: (w * w).sum(), optimizer)
        for optimizer.boost in range(5):
            step()
        return (w.data,)

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_an_array_may_be_reused_inside_the_loss(backend):
    def program(compile):
        w, optimizer = weights()
        scratch = np.empty(3)

        def loss(x):
            scratch[:] = x
            first = w * scratch
            scratch[:] = 5
            return (first * (w + scratch)).sum()

        step = compile(loss, optimizer)
        return [step(X * i) for i in range(4)], w.data

    assert assert_compiled_equals_eager(program, backend).fallback is None


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_loss_may_write_to_a_weight(backend, when):
    def program(compile):
        w, optimizer = weights()

        def loss(i):
            if when == "before" and i > 1:
                w.data = np.clip(w.data, -0.3, 0.3)
            result = (w * w * X).sum()
            if when == "after" and i > 1:
                w.data[0] = i
            return result

        step = compile(loss, optimizer)
        return [step(i) for i in range(5)], w.data

    assert_compiled_equals_eager(program, backend)


@pytest.mark.parametrize("read", [False, True])
def test_a_buffer_is_updated_once_a_step(backend, read):
    def program(compile):
        w, optimizer = weights()
        average, readings = Tensor(np.zeros(3)), []

        def loss():
            average.data = 0.5 * average + w
            if read:
                readings.append(average.numpy())
            return (w * average).sum()

        step = compile(loss, optimizer)
        return [step() for _ in range(5)], average.data, readings

    assert (assert_compiled_equals_eager(program, backend).fallback is not None) == read


def test_tensors_that_escape_hold_their_eager_values(backend):
    def program(compile):
        w, optimizer = weights()
        kept = []

        def loss(i):
            y = (w * X).softmax()
            total = (y * X).sum()
            kept.extend([y, w.T, total] if i != 3 else [y])
            return total

        step = compile(loss, optimizer)
        for i in range(6):
            step(i)
        assert w.grad is None
        return [tensor.numpy() for tensor in kept]

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_a_leaf_outside_the_optimiser_still_gets_its_gradient(backend):
    def program(compile):
        (w, optimizer), other = weights(), leaf(X)
        step = compile(lambda: (w * other).sum(), optimizer)
        return [step() for _ in range(4)], other.grad

    assert_compiled_equals_eager(program, backend)


def test_a_step_changes_no_array_that_is_in_use(backend):
    w, optimizer = weights()
    step = tg.compile(lambda: (w * w).sum(), optimizer, backend)
    step(), step()
    before = w.numpy()
    graph, view = (w * w).sum(), w[:2].detach()
    step(), step()
    graph.backward()
    assert_array_equal(w.grad, 2 * before)
    assert_array_equal(view.numpy(), before[:2])
    assert (w.data != before).all()


@pytest.mark.parametrize("wrap", [np.array, Tensor])
def test_labels_are_checked_at_every_step(backend, wrap):
    w = leaf(np.zeros((2, 3)))
    step = tg.compile(lambda y: nn.cross_entropy(w, y), optim.SGD([w], lr=1), backend)
    step(wrap([0, 1])), step(wrap([0, 2]))
    before = w.numpy()
    for label in (3, -1):
        with pytest.raises(ValueError, match=f"label {label} "):
            step(wrap([0, label]))
    assert_array_equal(w.data, before)
    assert np.isfinite(step(wrap([1, 1])))
    assert step.fallback is None


def test_an_index_out_of_range_is_an_error(backend):
    w, optimizer = weights()
    step = tg.compile(lambda rows: w[rows].sum(), optimizer, backend)
    step(np.array([0, -1])), step(np.array([1, 1]))
    assert_allclose(w.data, [0.485, 0.23, -1.015])
    with pytest.raises(IndexError):
        step(np.array([0, 3]))


def test_an_unselected_branch_stays_harmless(backend):
    def program(compile):
        w, optimizer = weights()
        step = compile(lambda: tg.where(w > 0, w.sqrt(), 0).sum(), optimizer)
        with np.errstate(invalid="ignore"):
            return [step() for _ in range(3)], w.data

    assert "closer look" in assert_compiled_equals_eager(program, backend).fallback


def test_a_nan_from_masked_data_stays_harmless(backend):
    def program(compile):
        model, holes = nn.Linear(3, 3).astype(float), np.array([[0, np.nan, 1]] * 2)
        loss = lambda: tg.where(holes == holes, (model(np.eye(2, 3)) + holes).tanh(), 0).sum()
        step = compile(loss, optim.SGD(model.parameters(), lr=0.1))
        return [step() for _ in range(3)], *model.state_dict().values()

    assert "closer look" in assert_compiled_equals_eager(program, backend).fallback


def test_a_zero_from_arithmetic_hides_no_infinite_slope(backend):
    w = leaf([0.0, 1.0])
    tg.compile(lambda: w.sqrt().cos().sum(), optim.SGD([w], lr=1), backend)()
    assert_allclose(w.data, [np.nan, 1 + np.sin(1) / 2])


def test_looking_at_a_weight_keeps_the_step_compiled(backend):
    def program(compile):
        (w, optimizer), looks = weights(), []
        step = compile(lambda: looks.append(w.numpy()) or (w * w * X).sum(), optimizer)
        return [step() for _ in range(4)], w.data, looks

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_a_loss_finds_the_logits_behind_a_reshape(backend):
    def program(compile):
        w, optimizer = weights()
        loss = lambda: nn.binary_cross_entropy((w[:, None] * 90).sigmoid().squeeze(-1), [0, 1, 1])
        step = compile(loss, optimizer)
        return [step() for _ in range(3)], w.data

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_an_interrupt_at_any_line_leaves_every_buffer_whole(backend):
    model, x = nn.BatchNorm1d(3).astype(float), np.arange(12.0).reshape(4, 3) ** 2
    step = tg.compile(lambda: model(x).tanh().sum(), optim.SGD(model.parameters()), backend)
    step(), step()
    names, files = list(model.state_dict()), ("tape.py", "step.py", "weights.py", "access.py")
    for last in itertools.count():
        lines = itertools.count()

        def trace(frame, event, _, last=last, lines=lines):
            if frame.f_code.co_filename.endswith(files):
                if event == "line" and next(lines) == last:
                    raise KeyboardInterrupt
                return trace
            return None

        context = contextvars.copy_context()
        sys.settrace(trace)
        try:
            context.run(step)
            break
        except KeyboardInterrupt:
            state = context.run(model.state_dict)
        finally:
            sys.settrace(None)
        assert list(state) == names
        assert all(np.isfinite(value).all() for value in state.values())
        assert type(model.running_mean) is nn.Buffer
    assert last > 100
    assert step.fallback is None


def test_lbfgs_evaluates_by_a_program(backend):
    w = leaf(X)
    step = tg.compile(lambda: ((w - 1) ** 2).sum(), optim.LBFGS([w]), backend)
    assert step() == 13
    assert_allclose(w.data, 1, atol=1e-6)
    assert (step.fallback, step.program.backend, w.grad) == (None, backend, None)


def test_a_step_is_freed_with_its_optimiser(backend):
    w, optimizer = weights()
    step = tg.compile(lambda w=w: (w * w).sum(), optimizer, backend)
    step(), step()
    watchers = weakref.ref(w), weakref.ref(optimizer)
    del w, optimizer, step
    gc.collect()
    assert [watcher() for watcher in watchers] == [None, None]


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda w: w * 2, "single number"),
        (lambda w: 1.0, "Tensor"),
        (lambda w: w @ X[:2], "matmul"),
    ],
)
def test_mistakes_get_the_eager_errors(backend, loss, message):
    w, optimizer = weights()
    with pytest.raises((ValueError, TypeError), match=message):
        tg.compile(loss, optimizer, backend)(w)
