"""The estimator among scikit-learn's tools, in notebooks, and in SRBench."""

import pickle
import pickletools
import runpy
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sympy
from helpers import FIXTURES, ROOT, STEPS, columns, fit
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

from gpusr import Evaluator, InputError, Population, SymbolicRegressor
from gpusr.backends.cpu import CpuBackend
from gpusr.data.copies import without_copies
from gpusr.data.dataset import Dataset

FRAME = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (60, 2)), columns=["a", "b <i>"])
A, B = FRAME["a"], FRAME["b <i>"]


def quick(**options):
    return SymbolicRegressor(**{"generations": 3, "random_state": 0, "backend": "cpu"} | options)


@parametrize_with_checks([quick()])
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_it_works_in_a_pipeline_and_a_parallel_grid_search():
    pipeline = make_pipeline(FunctionTransformer(np.log), quick())
    grid = {"symbolicregressor__max_size": [1, 9]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=2).fit(FRAME, np.log(A) * np.log(B))
    assert search.best_params_ == {"symbolicregressor__max_size": 9}
    assert str(search.best_estimator_[-1].model_) == "a*`b <i>`"


def test_it_fits_several_targets():
    targets = np.column_stack([2 * A, A / B])
    several = MultiOutputRegressor(quick()).fit(FRAME, targets, sample_weight=A)
    np.testing.assert_allclose(several.predict(FRAME), targets)


def test_an_estimator_fitted_on_a_gpu_works_without_one(cuda, tmp_path):
    estimator = fit(FRAME, 2 * A, "auto", generations=2, warm_start=True)
    assert estimator.backend_ == "cuda"
    (tmp_path / "estimator").write_bytes(stored := pickle.dumps(estimator))
    texts = [text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)]
    assert {text for text in texts if text.startswith(("gpusr.", "cupy", "emulation"))} == {
        *("gpusr.api.estimator", "gpusr.model.model", "gpusr.model.front", "gpusr.model.storage")
    }
    (tmp_path / "table").write_bytes(pickle.dumps((FRAME, 2 * A)))
    script = """if True:
        import pickle, sys
        sys.modules["cupy"] = None
        estimator, table = (pickle.load(open(name, "rb")) for name in ("estimator", "table"))
        print(estimator.score(*table), len(estimator.fit(*table).history_), estimator.backend_)
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == "1.0 4 cpu\n"


def test_a_pickled_estimator_of_version_1_loads():
    estimator = pickle.loads((FIXTURES / "estimator-v1.pickle").read_bytes())
    assert estimator.predict([[3.0]]).tolist() == [7.0]
    assert [model.size for model in estimator.front_] == [1, 3, 5]
    assert clone(estimator).get_params()["max_size"] == 9
    assert clone(estimator).loss == "squared" and len(estimator.outliers_) == 0


def test_a_notebook_shows_the_front_with_names_as_text():
    estimator = quick()
    assert "formula" not in estimator._repr_mimebundle_()["text/html"].rpartition("</div>")[2]
    estimator.fit(FRAME, A * B)
    pages = estimator._repr_mimebundle_()["text/html"], estimator._repr_html_()
    for page in (*pages, estimator.front_._repr_html_()):
        assert "<code>a*`b &lt;i&gt;`</code>" in page
    assert repr(estimator.front_).splitlines()[-1].endswith("  a*`b <i>`")


def test_a_fit_holds_numpys_blas_to_one_thread():
    seen = []
    quick(callback=lambda _: seen.extend(threadpool_info())).fit(FRAME, A * B)
    # Older versions of threadpoolctl do not find it.
    own = [each for each in seen if each["user_api"] == "blas" and "numpy" in each["filepath"]]
    assert {each["num_threads"] for each in own} == {1}


def test_any_member_of_the_front_can_be_chosen():
    estimator = quick(generations=20).fit(FRAME, 2 * A * B + A + 5)
    estimator.model_ = smaller = estimator.front_.up_to(estimator.model_.size - 1)
    assert estimator.front_.to_frame().iloc[-2]["formula"] == smaller.formula
    assert smaller is estimator.front_[-2]
    assert estimator.score(FRAME, 2 * A * B + A + 5) == pytest.approx(smaller.r2)


def test_columns_are_matched_by_name_or_refused():
    estimator = quick().fit(FRAME, A / B)
    np.testing.assert_allclose(estimator.predict(FRAME[["b <i>", "a"]].assign(note="x")), A / B)
    with pytest.raises(InputError, match="'b <i>'"):
        estimator.predict(FRAME[["a"]])
    with pytest.raises(InputError, match="1 features, but SymbolicRegressor is expecting 2"):
        estimator.predict(columns(A))


def test_copies_of_rows_are_no_evidence_for_a_formula():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(1, 5, (12, 3)), rng.normal(size=12)
    assert fit(np.tile(X, (20, 1)), np.tile(y, 20), generations=40).model_.size == 1


def test_repeated_measurements_stay_apart():
    data = without_copies(Dataset.read(columns([1, 1, 1, 2, 2, 3]), [5, 5, 6, 7, 7, 8]))
    rows = sorted(zip(data.X[:, 0], data.y, 2 * data.weights, strict=True))
    assert rows == [(1, 5, 1), (1, 5, 1), (1, 6, 1), (2, 7, 2), (3, 8, 1)]


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_what_cannot_fit_in_memory_is_refused_at_once(backend, strategy):
    with pytest.raises(InputError, match="GB is free: lower population_size or max_size"):
        fit(FRAME, A, backend, strategy=strategy, population_size=500_000_000, max_size=251)


def test_other_requests_past_a_limit_are_refused(monkeypatch):
    with pytest.raises(InputError, match="100,001 features, and the limit is 100,000"):
        fit(np.ones((2, 100_001)), [1, 2])
    with pytest.raises(InputError, match=r"population_size .* 500000000"):
        fit(FRAME, A, population_size=10**9)
    population = Population.random(100_000, ["x0"], max_size=1)
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: 10**8)
    with pytest.raises(
        InputError, match=r"0\.3 GB of memory, and 0\.1 GB is free: lower the count"
    ):
        Population.random(10**6, ["x"])
    with pytest.raises(InputError, match="fewer programs"):
        Evaluator(np.ones((1000, 1)), np.ones(1000), backend="cpu").predict(population)


def test_srbench_sets_its_limits_late_and_ends_a_fit_by_an_alarm():
    wrapper = runpy.run_path(str(ROOT / "srbench" / "regressor.py"))
    estimator, frame = wrapper["est"], pd.DataFrame({"E": STEPS, "x_1": np.cos(STEPS)})
    estimator.random_state, estimator.max_time = 3, 1e6
    estimator.callback = lambda progress: signal.raise_signal(signal.SIGALRM)

    def alarm(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, alarm)
    try:
        with pytest.raises(TimeoutError):
            estimator.fit(frame.to_numpy(), 2 * STEPS)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert estimator.predict(frame.to_numpy()) == pytest.approx(2 * STEPS)
    for name in ("E", "lambda", "a-b", "mass"):
        text = wrapper["model"](estimator, frame.rename(columns={"E": name}))
        assert sympy.parse_expr(text) == 2.0 * sympy.Symbol(name)
    assert sympy.sympify(wrapper["model"](estimator)) == 2.0 * sympy.Symbol("x0")
    assert wrapper["complexity"](estimator) == wrapper["complexity"](estimator.sympy()) == 3
    assert [each.model_ for each in wrapper["get_population"](estimator)] == [*estimator.front_]
    estimator.set_params(callback=None, **wrapper["eval_kwargs"]["test_params"]).fit(frame, STEPS)
    assert len(wrapper["get_best_solution"](estimator).history_) == 20


def test_a_pyarrow_table_is_matched_by_its_names():
    frame = FRAME.assign(site=np.arange(60) % 2)
    for options in ({}, {"categorical": ["site"]}):
        estimator = quick(guesses=["a/`b <i>`"], **options).fit(pa.table(frame), pa.array(A / B))
        assert [*estimator.feature_names_in_] == [*frame]
        assert estimator.predict(pa.table(frame.iloc[:, ::-1])) == pytest.approx(A / B)
    with pytest.raises(InputError, match="lacks a column"):
        estimator.predict(pa.table(frame.rename(columns={"a": "c"})))
