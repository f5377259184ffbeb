import pickle
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import tinygrad_ann as tg
from tinygrad_ann import estimators, nn
from tinygrad_ann.engine.random import generator
from tinygrad_ann.estimators import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3))
NUMBERS = X @ [1, -2, 3] + 10 + RANDOM.normal(size=120)
THREE = np.array(["ant", "bee", "cat"])[(X + RANDOM.normal(0, 0.5, X.shape)).argmax(1)]
TWO = np.where(THREE == "ant", "ant", "other")
WEIGHTS = RANDOM.uniform(0, 3, 120)

Classifier = partial(MLPClassifier, (8,), learning_rate_init=0.03, max_iter=30, random_state=0)
Regressor = partial(MLPRegressor, (8,), learning_rate_init=0.03, max_iter=30, random_state=0)
EXACT = {"solver": "lbfgs", "tol": 1e-9, "alpha": 5.0, "random_state": 0}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}])
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_scikit_learns_own_checks_pass(kind, options):
    # By default nothing is excused. L-BFGS gets much further on this check's separable data.
    excused = {"check_classifiers_multilabel_output_format_predict_proba": "some round to 1"}
    check_estimator(
        kind(**options), expected_failed_checks=excused if options else None, on_skip=None
    )


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_with_no_hidden_layer_the_regressor_is_ridge_regression(weights):
    ours, ridge = MLPRegressor((), **EXACT).fit(X, NUMBERS, weights), Ridge(5.0)
    np.testing.assert_allclose(
        ours.predict(X), ridge.fit(X, NUMBERS, weights).predict(X), atol=1e-3
    )


def test_with_no_hidden_layer_the_poisson_loss_is_poisson_regression():
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0]))
    ours = MLPRegressor((), loss="poisson", **EXACT).fit(X, counts)
    theirs = PoissonRegressor(alpha=5.0 / 120, tol=1e-9).fit(X, counts)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-3)


@pytest.mark.parametrize("y", [TWO, THREE])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"ant": 4}])
def test_with_no_hidden_layer_the_classifier_is_logistic_regression(y, class_weight):
    ours = MLPClassifier((), class_weight=class_weight, **EXACT).fit(X, y)
    theirs = LogisticRegression(C=1 / 5.0, class_weight=class_weight, tol=1e-9).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    np.testing.assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 1e-14},  # scikit-learn adds it before correcting the mean, not after
        {"solver": "sgd"},
        {"solver": "sgd", "nesterovs_momentum": False, "activation": "logistic"},
    ],
)
@pytest.mark.parametrize(
    ("name", "y"), [("Classifier", TWO), ("Classifier", THREE), ("Regressor", NUMBERS)]
)
def test_from_the_same_weights_it_takes_scikit_learns_steps(name, y, options):
    options = {"shuffle": False, "batch_size": 40, "alpha": 0.5, "warm_start": True} | options
    ours = getattr(estimators, f"MLP{name}")(
        hidden_layer_sizes=(5,), max_iter=1, random_state=0, **options
    ).fit(X, y)
    theirs = getattr(neural_network, f"MLP{name}")(
        hidden_layer_sizes=(5,), max_iter=1, **options
    ).fit(X, y)
    theirs.coefs_, theirs.intercepts_ = ours.coefs_, ours.intercepts_
    for each in [ours, theirs]:
        each.set_params(max_iter=4).fit(X, y)
    np.testing.assert_allclose(ours.loss_curve_[1:], theirs.loss_curve_[1:], rtol=1e-7)
    np.testing.assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-7)


def test_data_frames_string_labels_and_pipelines():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2] > 0})
    labels = pd.Series(THREE, dtype="category")
    model = Classifier().fit(table, labels)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert list(model.predict(table)) == list(
        Classifier().fit(table.to_numpy(float), THREE).predict(table.to_numpy(float))
    )
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[["b", "a", "c"]])
    assert (
        make_pipeline(StandardScaler(), Classifier()).fit(table, labels).score(table, labels) > 0.7
    )


def test_sparse_inputs_and_several_labels():
    model = Classifier(max_iter=100).fit(scipy.sparse.csc_matrix(X), X > 0)
    assert model.score(X, X > 0) > 0.95
    np.testing.assert_equal(model.coefs_, Classifier(max_iter=100).fit(X, X > 0).coefs_)


def test_the_network_computes_in_the_precision_of_x():
    for dtype in [np.float32, np.float64]:
        assert Regressor().fit(X.astype(dtype), NUMBERS, WEIGHTS).coefs_[0].dtype == dtype


def test_hidden_activations_with_any_function_and_no_dropout_after_training():
    model = MLPRegressor((4, 5), tg.sin, dropout=0.5, max_iter=3).fit(X, NUMBERS)
    (w1, w2, w3), (b1, b2, b3) = model.coefs_, model.intercepts_
    first, second = model.hidden_activations(X)
    np.testing.assert_allclose(first, np.sin(X @ w1 + b1))
    np.testing.assert_allclose(second, np.sin(first @ w2 + b2))
    np.testing.assert_allclose(model.predict(X), (second @ w3 + b3)[:, 0])


def test_dropout_makes_training_harder():
    assert Classifier(dropout=0.8).fit(X, THREE).loss_ > 1.3 * Classifier().fit(X, THREE).loss_


def upper_quartile(prediction, target):
    error = target - prediction
    return tg.maximum(0.75 * error, -0.25 * error).mean()


@pytest.mark.parametrize(("loss", "share"), [("absolute_error", 0.5), (upper_quartile, 0.75)])
def test_another_loss_fits_another_quantile(loss, share):
    model = MLPRegressor((), loss=loss, solver="lbfgs", random_state=0).fit(X, NUMBERS)
    assert np.mean(model.predict(X) > NUMBERS) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("y", [TWO, THREE])
def test_a_classifiers_own_loss_gets_one_logit_per_class(y):
    model = Classifier(loss=nn.hinge_loss, class_weight="balanced").fit(X, y)
    assert model.n_outputs_ == len(set(y))
    assert model.score(X, y) > 0.75


def test_early_stopping_keeps_the_weights_with_the_lowest_validation_loss():
    model = Classifier(
        early_stopping=True, n_iter_no_change=3, max_iter=500, learning_rate_init=0.2
    )
    model.fit(X[:30], THREE[:30], X_val=X[30:], y_val=THREE[30:])
    curve = model.validation_loss_curve_
    assert len(curve) == len(model.loss_curve_) == model.n_iter_ == np.argmin(curve) + 5
    assert log_loss(THREE[30:], model.predict_proba(X[30:])) == pytest.approx(min(curve))
    assert model.score(X[30:], THREE[30:]) == model.validation_scores_[np.argmin(curve)]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_early_stopping_holds_out_its_own_rows(weights):
    model = Regressor(early_stopping=True, validation_fraction=0.25).fit(X, NUMBERS, weights)
    assert model.t_ == 90 * len(model.validation_loss_curve_) > 0


def test_it_warns_only_if_the_loss_is_still_falling():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        Classifier(max_iter=2).fit(X, TWO)
    with warnings.catch_warnings(action="error"):
        assert Classifier(tol=10, n_iter_no_change=2).fit(X, TWO).n_iter_ == 4


def test_the_learning_rate_policies_of_sgd():
    sgd = partial(Classifier, solver="sgd", tol=10, n_iter_no_change=1, learning_rate_init=1e-5)
    assert sgd(learning_rate="adaptive").fit(X, TWO).n_iter_ == 3 + 2 + 2  # down to 2e-6, 4e-7
    scaled = sgd(learning_rate="invscaling").fit(X, TWO)
    assert scaled._optimizer.lr == pytest.approx(1e-5 / (3 * 120 + 1) ** 0.5)


def test_partial_fits_add_up_to_a_fit_even_through_a_pickle():
    model = Classifier(dropout=0.2, batch_size=32)
    for _ in range(3):
        model = pickle.loads(pickle.dumps(model.partial_fit(X, THREE, classes=np.unique(THREE))))
    np.testing.assert_equal(model.coefs_, clone(model).set_params(max_iter=3).fit(X, THREE).coefs_)
    with pytest.raises(ValueError, match="holds.*dog"):
        model.partial_fit(X[:1], ["dog"])


def test_random_state_repeats_across_threads_and_leaves_other_generators_alone():
    def fitted(seed):
        return Classifier(dropout=0.3, batch_size=16, random_state=seed).fit(X, THREE).coefs_

    def states():
        return generator().bit_generator.state, np.random.get_state()  # noqa: NPY002

    before, seeds = states(), [0, 1, 0, 1]
    threaded = joblib.Parallel(4, backend="threading")(map(joblib.delayed(fitted), seeds))
    np.testing.assert_equal(threaded, [fitted(0), fitted(1)] * 2)
    assert not np.allclose(threaded[0][0], threaded[1][0])
    np.testing.assert_equal(states(), before)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "newton"},
        {"loss": "squared_error"},
        {"activation": "wavy"},
        {"alpha": -1},
        {"dropout": 1},
        {"dropout": 0.5, "solver": "lbfgs"},
        {"batch_size": "many"},
        {"max_iter": 0},
        {"hidden_layer_sizes": (4, 0)},
        {"validation_fraction": 1.5},
    ],
)
def test_a_bad_parameter_is_named_and_the_old_network_kept(options):
    model = Classifier().fit(X, THREE)
    before = model.predict(X)
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        model.set_params(**options).fit(X, TWO)
    np.testing.assert_equal(model.predict(X), before)


@pytest.mark.slow
def test_a_grid_search_on_a_two_worker_dask_cluster_equals_a_local_one():
    from dask.distributed import Client, LocalCluster, get_task_stream

    grid = {"dropout": [0, 0.3], "activation": ["relu", tg.tanh], "alpha": [0, 1]}
    search = GridSearchCV(Classifier(), grid, cv=3, error_score="raise")
    expected = clone(search).fit(X, THREE).cv_results_["mean_test_score"]
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster), get_task_stream() as tasks, joblib.parallel_config("dask"):
        search.set_params(n_jobs=-1).fit(X, THREE)
    np.testing.assert_equal(search.cv_results_["mean_test_score"], expected)
    assert len({task["worker"] for task in tasks.data}) == 2


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(("kind", "y"), [(Classifier, THREE), (Regressor, NUMBERS)])
def test_compiled_training_equals_eager(kind, y, weights, backend):
    options = {"alpha": 2.0, "batch_size": 50, "max_iter": 4, "early_stopping": True}
    eager, compiled = (kind(compile=way, **options).fit(X, y, weights) for way in (False, backend))
    np.testing.assert_allclose(compiled.loss_curve_, eager.loss_curve_)
    np.testing.assert_allclose(compiled.validation_loss_curve_, eager.validation_loss_curve_)
    np.testing.assert_allclose(compiled.coefs_[0], eager.coefs_[0])


@pytest.mark.slow
def test_a_users_loss_runs_for_every_compiled_batch():
    sizes = []

    def loss(prediction, target):
        sizes.append(len(prediction))
        return nn.mse_loss(prediction, target) * len(sizes)

    options = {"loss": loss, "batch_size": 30, "max_iter": 2}
    eager = Regressor(**options).fit(X, NUMBERS).loss_curve_
    sizes.clear()
    compiled = Regressor(compile="native", **options).fit(X, NUMBERS).loss_curve_
    np.testing.assert_allclose(compiled, eager)


def test_the_weights_can_be_changed_through_coefs_and_intercepts():
    model = Regressor().fit(X, NUMBERS)
    model.coefs_[1][:] = 0
    model.intercepts_[1] = [7]
    assert (model.predict(X) == 7).all()
    model.coefs_ = [np.ones_like(each) for each in model.coefs_]
    model.coefs_[0] *= 2
    model.intercepts_ = [np.zeros(8), np.zeros(1)]
    np.testing.assert_allclose(model.predict(X), 8 * np.maximum(2 * X.sum(1), 0))
    with pytest.raises(ValueError, match="shapes"):
        model.coefs_ = model.coefs_[:1]


@pytest.mark.parametrize("change", [{"activation": "tanh"}, {"hidden_layer_sizes": (3,)}])
def test_a_warm_start_does_not_ignore_a_new_design(change):
    model = Regressor(warm_start=True).fit(X, NUMBERS)
    with pytest.raises(ValueError, match="keep the network"):
        model.set_params(**change).fit(X, NUMBERS)


def test_what_scikit_learn_takes_and_has():
    letters = np.arange(200) % 26
    model = Classifier(early_stopping=True, n_iter_no_change=np.inf, max_iter=12)
    assert model.fit(np.eye(26)[letters], letters).n_iter_ == 12
    assert model.out_activation_ == "softmax"
    model = Classifier().partial_fit(X, THREE[0] == THREE, np.ones(len(X)), [False, True])
    assert model.out_activation_ == "logistic"
    assert Regressor().fit(X, NUMBERS).out_activation_ == "identity"
    assert not hasattr(Regressor(), "out_activation_")
