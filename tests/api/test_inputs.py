"""Tables and options, as the evaluator and the estimator take or refuse them."""

import multiprocessing
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import STEPS, assert_same_scores, columns
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpusr import Evaluator, InputError, Population, SymbolicRegressor
from gpusr.backends import cpu

X, Y = columns(STEPS, np.cos(STEPS)), 2 * STEPS
FRAME = pd.DataFrame(X, columns=["a", "flow rate"])
QUICK = {"population_size": 100, "generations": 3, "random_state": 0, "backend": "cpu"}


def spoilt(array, index, value):
    array = array.astype(type(value) if isinstance(value, float) else object)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("X", "y", "weights", "words"),
    [
        (spoilt(X, (7, 1), np.nan), Y, None, "X at row 7, column 1 is NaN"),
        (
            pd.DataFrame(spoilt(X, (3, 1), -np.inf), columns=["a", "b"]),
            Y,
            None,
            "row 3, column 'b' is infinity",
        ),
        (
            pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [1.5, 2]}),
            [1, 2],
            None,
            "row 1, column 'a'",
        ),
        (spoilt(X, (2, 0), "high"), Y, None, "row 2, column 0 is 'high', not a number"),
        (
            spoilt(X, (2, 0), 1e40),
            Y,
            None,
            "row 2, column 'x0' is 1e\\+40, beyond the range of float32",
        ),
        (X, spoilt(Y, 49, np.inf), None, "y at row 49 is infinity"),
        (X, np.ma.masked_equal(Y, Y[3]), None, "y is masked at row 3"),
        (np.ma.masked_equal(X, X[5, 1]), Y, None, "X is masked at row 5"),
        (X, Y[1:], None, "X has 50 rows, but y has 49"),
        (X, X[:, :, None], None, "y must be one value for each row"),
        (X, None, None, "y is None"),
        (X, Y, Y[:3], "sample_weight has 3"),
        (X, Y, spoilt(Y, 4, -1.0), "sample_weight at row 4 is negative"),
        (X, Y, spoilt(Y, 4, np.nan), "sample_weight at row 4 is NaN"),
        (X, Y, 0 * Y, "every sample_weight is zero"),
        (STEPS, Y, None, "X must be 2-D"),
        (X[:0], Y[:0], None, "0 sample"),
        (X[:, :0], Y, None, "0 feature"),
        (X + 1j, Y, None, "real numbers"),
        (FRAME[["a", "a"]], Y, None, "'a' is used 2 times"),
    ],
)
def test_a_bad_table_is_explained(X, y, weights, words):
    with pytest.raises(InputError, match=words):
        Evaluator(X, y, sample_weight=weights)
    with pytest.raises(InputError, match=words):
        SymbolicRegressor(**QUICK, feature_scaling="none").fit(X, y, weights)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backend": "gpu"}, "backend.*gpu"),
        ({"dtype": "float16"}, "dtype.*float16"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"fit_intercept": "maybe"}, "fit_intercept"),
    ],
)
def test_a_bad_shared_option_is_explained(options, words):
    with pytest.raises(InputError, match=words):
        Evaluator(X, Y, **options)
    with pytest.raises(InputError, match=words):
        SymbolicRegressor(**options).fit(X, Y)


@pytest.mark.parametrize(
    "options",
    [
        {"operators": ["add", "sine"]},
        {"operators": []},
        {"operators": "add"},
        {"max_size": 252},
        {"max_time": -1},
        {"max_time": float("nan")},
        {"generations": 0},
        {"population_size": 2.5},
        {"scaling": "affine"},
        {"strategy": "best"},
        {"random_state": -1},
    ],
)
def test_a_bad_search_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options)).rstrip("s")):
        SymbolicRegressor(**options).fit(X, Y)


def test_options_may_be_numpy_values():
    options = {"max_size": np.int64(7), "dtype": np.float32, "max_time": np.float32(1e6)}
    options |= {"operators": np.array(["add", "mul"]), "fit_intercept": np.True_}
    for seed in (np.int32(1), np.random.RandomState(0), np.random.default_rng(0)):
        estimator = SymbolicRegressor(**QUICK | options | {"random_state": seed})
        assert str(estimator.fit(X, Y).model_) == "2.0*x0"


def test_the_layout_and_type_of_the_inputs_do_not_matter(backend):
    X, y = np.arange(40).reshape(20, 2), np.arange(20) ** 2
    population = Population.parse(["x0*x1"], ["x0", "x1"])
    expected = Evaluator(X.astype(float), y.astype(float), backend=backend).score(population)
    for features in (
        X,
        X.tolist(),
        np.asfortranarray(X),
        X.repeat(2, 1)[:, ::2],
        X.astype(">f4"),
        pd.DataFrame(X),
    ):
        assert_same_scores(
            Evaluator(features, y[:, None], backend=backend).score(population), expected
        )


def test_an_evaluator_keeps_its_own_copy():
    mine = X.astype(np.float64)
    evaluator = Evaluator(mine, Y, dtype="float64")
    mine[:] = 0
    np.testing.assert_array_equal(evaluator.predict(Population.parse(["a"], ["a"]))[0], STEPS)


def test_variables_bind_by_name_or_by_position(backend):
    population = Population.parse(["`flow rate`"], ["flow rate", "a"])
    by_name, by_position = (Evaluator(t, Y, backend=backend, dtype="float64") for t in (FRAME, X))
    np.testing.assert_array_equal(by_name.predict(population)[0], X[:, 1])
    np.testing.assert_array_equal(by_position.predict(population)[0], X[:, 0])
    with pytest.raises(InputError, match="'flow_rate'; did you mean 'flow rate'"):
        by_name.score(Population.parse(["flow_rate"], ["flow_rate"]))
    with pytest.raises(InputError, match="variable 'c' has none"):
        by_position.score(Population.parse(["c"], ["a", "b", "c"]))
    with pytest.raises(InputError, match=r"Population\.parse"):
        by_position.score(["x0"])


def test_predict_matches_columns_by_name():
    estimator = SymbolicRegressor(**QUICK).fit(FRAME, Y)
    assert estimator.feature_names_in_.tolist() == ["a", "flow rate"]
    for table in (X, FRAME, FRAME[["flow rate", "a"]].assign(note="text")):
        np.testing.assert_allclose(estimator.predict(table), Y)
    with pytest.raises(InputError, match=r"lacks a column.*'a'"):
        estimator.predict(FRAME[["flow rate"]])
    with pytest.raises(InputError, match="X has 3 features"):
        estimator.predict(columns(Y, Y, Y))
    assert not hasattr(estimator.fit(X, Y), "feature_names_in_")
    np.testing.assert_allclose(estimator.predict(FRAME), Y)


def test_the_estimator_clones_pickles_and_is_silent(capsys):
    estimator = SymbolicRegressor(**QUICK)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    assert clone(estimator).get_params() == estimator.get_params()
    restored = pickle.loads(pickle.dumps(estimator.fit(X, Y)))
    assert restored.front_ == estimator.front_
    assert restored.backend_ == "cpu"
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("n_jobs", "limit", "threads"),
    [
        (None, "", 8),
        (None, "3", 3),
        (None, "2,1", 2),
        (None, "99", 8),
        (5, "1", 5),
        (-1, "", 8),
        (-3, "", 6),
    ],
)
def test_the_number_of_threads(monkeypatch, n_jobs, limit, threads):
    monkeypatch.setattr(cpu, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert cpu.CpuBackend(n_jobs).threads == threads


def count_valid():
    population = Population.random(5000, ["a"], seed=0)
    return Evaluator(X, Y, backend="cpu", n_jobs=2).score(population).valid.sum()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_threads_work_in_a_forked_child():
    expected = count_valid()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count_valid).get(60) == expected
