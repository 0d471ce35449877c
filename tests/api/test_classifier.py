"""`SymbolicClassifier` and its model."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import TESTS, is_emulated
from sklearn.datasets import load_iris, make_circles
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpusr import InputError, SymbolicClassifier, load

pytestmark = pytest.mark.slow

IRIS, SPECIES = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "=versicolor", 'vir"ginica */'])
STEPS = np.linspace(-1, 1, 40)[:, None]


def quick(**options):
    defaults = {"generations": 3, "population_size": 300, "random_state": 0, "backend": "cpu"}
    return SymbolicClassifier(**defaults | options)


@pytest.fixture(scope="module", params=[2, 3])
def fitted(request):
    labels = NAMES[SPECIES.clip(3 - request.param)]
    return quick(generations=30).fit(IRIS, labels), labels


@parametrize_with_checks([quick(population_size=60, generations=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 3])
def test_it_runs_on_every_back_end(backend, classes):
    size = 60 if is_emulated(backend) else 300
    X, y = IRIS[::3], SPECIES[::3].clip(3 - classes)
    assert quick(backend=backend, population_size=size).fit(X, y).score(X, y) > 0.9


def test_the_front_has_the_measures_of_its_predictions(fitted):
    estimator, labels = fitted
    for model in estimator.front_:
        chances = model.predict_proba(IRIS)
        np.testing.assert_allclose(chances.sum(axis=1), 1)
        assert model.log_loss == pytest.approx(log_loss(labels, chances))
        assert model.accuracy == pytest.approx(accuracy_score(labels, model.predict(IRIS)))
        scores = chances if chances.shape[1] > 2 else model.decision_function(IRIS)
        assert model.auc == pytest.approx(
            roc_auc_score(labels, scores, multi_class="ovr"), abs=1e-3
        )
    frame = estimator.front_.to_frame()
    assert frame["size"].is_monotonic_increasing and frame["log_loss"].is_monotonic_decreasing
    assert estimator.model_ in estimator.front_ and frame["size"][0] <= 3
    assert estimator.front_.up_to(3) is estimator.front_[0]


def test_it_is_saved_and_pickled_whole(fitted, tmp_path):
    estimator, labels = fitted
    estimator.model_.save(tmp_path / "m.json")
    for copy in (load(tmp_path / "m.json"), pickle.loads(pickle.dumps(estimator)).model_):
        assert copy == estimator.model_
        assert (copy.predict_proba(IRIS) == estimator.predict_proba(IRIS)).all()
        assert (copy.predict(IRIS) == estimator.predict(IRIS)).all()
        assert [*copy.classes] == sorted({*labels})


def test_a_stored_classifier_opens():
    model = load(TESTS / "fixtures" / "model-v3.json")
    rows = pd.DataFrame({"length": [1.4, 4.2, 6.0], "width": [0.2, 1.3, 2.2]})
    assert [*model.predict(rows)] == ["setosa", "versicolor", "virginica"]
    assert load(TESTS / "fixtures" / "model-v3.json", size=3).size == 3


@pytest.mark.parametrize(
    "change", [{"classes": ["a"]}, {"classes": [1, 1, 2]}, {"classes": [*"abcd"]}, {"measures": 1}]
)
def test_a_damaged_classifier_is_refused(fitted, tmp_path, change):
    (tmp_path / "m.json").write_text(
        json.dumps(json.loads(fitted[0].model_.export("json")) | change)
    )
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "m.json")


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-7, 3]),
        np.array([0.5, 1.5]),
        np.array([b"a", b"b"]),
        np.array(["a", "a "]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
        np.array([1, "one"], object),
        pd.Categorical(["no", "yes"]),
    ],
)
def test_labels_keep_their_type_and_separate_classes_get_finite_constants(labels, tmp_path):
    y = labels[1 * (STEPS[:, 0] > 0.2)]
    estimator = quick().fit(STEPS, y)
    assert (estimator.predict(STEPS) == np.asarray(y)).all() and estimator.score(STEPS, y) == 1
    assert estimator.score(STEPS[[0, -1]], y[[0, -1]]) == 1
    assert estimator.predict(STEPS).dtype == np.asarray(y).dtype
    assert np.abs(estimator.decision_function(STEPS)).max() < 500
    estimator.model_.save(tmp_path / "m.json")
    assert len({*load(tmp_path / "m.json").predict(STEPS)}) == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_ring_inside_a_ring_gets_a_short_formula(seed):
    X, y = make_circles(600, noise=0.06, factor=0.5, random_state=seed)
    estimator = quick(generations=80, population_size=512).fit(X[:300], y[:300])
    assert estimator.score(X[300:], y[300:]) > 0.99 and estimator.model_.size <= 12


def test_equal_rows_of_few_values_are_evidence():
    X = np.random.default_rng(0).integers(2, size=(200, 2))
    assert quick(generations=30).fit(X, X[:, 0] != X[:, 1]).score(X, X[:, 0] != X[:, 1]) == 1


@pytest.mark.parametrize("classes", [2, 3])
def test_noise_gets_about_the_classes_shares(classes):
    """By chance, one table in ten or so supports a weak linear model."""
    sizes = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(300, 4)), rng.integers(classes, size=300)
        estimator = quick(generations=20).fit(X, y)
        assert np.abs(estimator.predict_proba(X) - np.bincount(y) / 300).mean() < 0.08
        sizes.append(estimator.model_.size)
    assert np.median(sizes) <= classes


def test_class_weights_move_the_chances():
    X, y = np.ones((100, 1)), ["rare"] * 10 + ["usual"] * 90
    for weights, rare in [(None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25)]:
        chances = quick(class_weight=weights).fit(X, y).predict_proba(X)
        assert chances[0, 0] == pytest.approx(rare, abs=0.002)


def test_a_template_gives_the_log_odds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 1))
    y = rng.random(5000) < 1 / (1 + np.exp(1 - 2 * X[:, 0]))
    found = SymbolicClassifier(template="k*(x0 - m)", random_state=0).fit(X, y).model_.parameters
    assert [found["k"].value, found["m"].value] == pytest.approx([2, 0.5], rel=0.1)


def test_categories_are_features():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": rng.choice([*"abc"], 200), "x": rng.normal(size=200)})
    y = np.where(X["site"] == "b", "b", np.where(X["x"] > 0, "high", "low"))
    assert quick(categorical=["site"]).fit(X, y).score(X, y) > 0.95


def test_a_resumed_search_equals_an_uninterrupted_one(tmp_path):
    options = {"checkpoint": tmp_path / "c.zip", "class_weight": {np.int64(0): 2}}
    quick(generations=66, **options).fit(IRIS, SPECIES)
    resumed = quick(generations=70, **options).fit(IRIS, SPECIES)
    assert resumed.front_ == quick(generations=70, class_weight={0: 2}).fit(IRIS, SPECIES).front_


def test_rows_where_the_formula_is_undefined_get_a_warning():
    X = STEPS + 2
    estimator = SymbolicClassifier(template="k*log(x0) + m", random_state=0).fit(X, X[:, 0] > 2)
    with pytest.warns(UserWarning, match="undefined on 1 row"):
        estimator.predict([[1], [-1]])
    assert np.isnan(estimator.predict_proba([[-1]])).all()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1] * 40, {}, "only 1 class"),
        (STEPS[:, 0], {}, "looks continuous"),
        (["a", "b"] * 19 + ["a", None], {}, "row 39 is empty"),
        ([0, 1] * 19 + [np.nan, 1], {}, "row 38 is NaN"),
        ([0, 1] * 20, {"class_weight": {2: 1}}, "unknown class 2"),
        ([0, 1] * 20, {"class_weight": {0: -1}}, "class_weight cannot be"),
        ([0, 1] * 20, {"loss": "poisson"}, "has the log loss"),
        ([0, 1] * 20, {"strategy": "gp"}, "default search"),
        ([0, 1, 2, 3] * 10, {"template": "k*x0"}, "two classes"),
    ],
)
def test_bad_input_is_refused(y, options, message):
    with pytest.raises(InputError, match=message):
        quick(**options).fit(STEPS, y)
