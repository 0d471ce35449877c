"""Categorical columns with many values."""

import itertools
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import is_emulated

from gpusr import InputError, SymbolicClassifier, SymbolicRegressor
from gpusr.data.labelled_tables import Columns, read_labelled
from gpusr.search.task import Task


def sites(rng, values=40, rows=400):
    codes = rng.permutation(np.arange(rows) % values)
    X = pd.DataFrame({"site": [f"s{code}" for code in codes], "x": rng.uniform(0, 5, rows)})
    return X, rng.normal(0, 2, values)[codes]


def fitted(X, y, kind=SymbolicRegressor, **options):
    options = ({} if "template" in options else {"generations": 150}) | options
    return kind(**{"categorical": ["site"], "backend": "cpu", "random_state": 0} | options).fit(
        X, y
    )


def test_effects_are_one_term_of_an_exact_law(rng):
    X, effects = sites(rng)
    model = fitted(X, effects + 3 * np.sin(X.x)).model_
    assert model.formula in ("3.0*sin(x) + site", "site + 3.0*sin(x)")
    assert model.effects["site"][X.site[0]].value == pytest.approx(effects[0], abs=1e-9)


def test_effects_may_multiply_under_relative_noise(rng):
    X, effects = sites(rng)
    clean = np.exp(effects / 3) * (X.x + 1) ** 2
    estimator = fitted(X, clean * rng.normal(1, 0.03, 400), generations=300)
    assert estimator.model_.size <= 8 and "% of the value" in estimator.notes_[0]
    assert estimator.predict(X) == pytest.approx(clean, rel=0.04)


def test_a_slope_and_its_error_are_those_within_the_labels(rng):
    X, effects = sites(rng)
    X["x"] = X.x / 5 + effects
    y = 2 * effects + 1.37 * X.x + rng.normal(0, 0.1, 400)
    design = np.column_stack([X.x, pd.get_dummies(X.site)]).astype(float)
    values, squares = np.linalg.lstsq(design, y)[:2]
    error = np.sqrt(np.linalg.inv(design.T @ design)[0, 0] * squares[0] / (400 - 41))
    slope = fitted(X, y, template="a*x + site", loss="squared").model_.parameters["a"]
    assert abs(slope.value - values[0]) < 0.01 * error
    assert slope.error == pytest.approx(error, rel=0.02)


def test_bands_allow_for_the_effects(rng):
    X, effects = sites(rng, 100, 500)
    clean = effects + 1.37 * X.x
    low, high = fitted(X, clean + rng.normal(0, 0.3, 500)).model_.interval(X, of="curve")
    assert np.mean((low < clean) & (clean < high)) > 0.9 and np.median(high - low) < 0.7


def test_a_template_may_have_effects_within_a_function(rng, backend):
    X, effects = sites(rng, 12, 120)
    rates = (0.7 + effects / 10) / 1000
    X["x"] *= 1000
    effort = {"population_size": 20, "generations": 2} if is_emulated(backend) else {}
    options = {"template": "A*exp(-site*x)", "backend": backend} | effort
    model = fitted(X, 5.3 * np.exp(-rates * X.x), **options).model_
    assert model.effects["site"][X.site[0]].value == pytest.approx(rates[0], rel=1e-6)


@pytest.mark.parametrize("values", [100, 300], ids=["a few rows each", "a label for each row"])
def test_labels_that_tell_nothing_get_no_effects(rng, values):
    X, _ = sites(rng, values, 300)
    model = fitted(X, 3 * np.sin(X.x) + rng.normal(0, 0.3, 300)).model_
    assert "site" not in model.formula and not model.effects


def test_counts_and_classes_have_effects_on_the_scale_of_their_link(rng):
    X, effects = sites(rng, 30, 1500)
    logs = effects / 2 + 0.37 * X.x
    counts = fitted(X, rng.poisson(np.exp(logs)), loss="poisson", generations=40)
    classes = fitted(X, rng.logistic(size=1500) < logs, SymbolicClassifier, generations=40)
    assert np.std(np.log(counts.predict(X)) - logs) < 0.2
    assert np.std(classes.decision_function(X) - logs) < 0.5


@pytest.mark.parametrize(
    ("sizes", "settings", "expected"),
    [
        ([9], {}, ""),
        ([10], {}, "a"),
        ([6, 2, 5, 4], {}, "a"),
        ([2] * 12, {}, ""),
        ([3], {"mentioned": ["a"]}, "a"),
        ([60], {"mentioned": ["a=1"]}, ""),
        ([60], {"may_have_effects": False}, ""),
    ],
)
def test_the_smallest_columns_keep_their_indicators(sizes, settings, expected):
    X = pd.DataFrame({chr(97 + i): np.arange(120) % size for i, size in enumerate(sizes)})
    columns = Columns(categorical=[*X], **{"may_have_effects": True} | settings)
    assert (
        "".join(read_labelled(X, np.arange(120), None, None, columns).encoding.effects) == expected
    )


def test_too_many_labels_are_refused():
    with pytest.raises(InputError, match="10,001 values, and the limit is 10,000"):
        fitted(pd.DataFrame({"site": np.arange(10_001)}), np.arange(10_001))


def test_a_resumed_search_ends_as_one_that_never_stopped(rng, tmp_path):
    X, effects = sites(rng, 12, 120)
    y = effects + 3 * np.sin(X.x) + rng.normal(0, 0.1, 120)
    whole = fitted(X, y, generations=110).model_
    fitted(X, y, generations=90, checkpoint=tmp_path / "c.zip")
    resumed = fitted(X, y, generations=110, checkpoint=tmp_path / "c.zip").model_
    assert resumed == whole and resumed.effects == whole.effects


def test_a_checkpoint_from_before_there_were_effects_keeps_its_indicators(
    rng, tmp_path, monkeypatch
):
    X, effects = sites(rng, 12, 120)
    with monkeypatch.context() as patch:
        patch.setattr("gpusr.data.labelled_tables._ROOM", 100)
        fitted(X, effects, generations=2, checkpoint=tmp_path / "new.zip")
    with (
        zipfile.ZipFile(tmp_path / "new.zip") as new,
        zipfile.ZipFile(tmp_path / "old.zip", "w") as old,
    ):
        for name in new.namelist():
            content = new.read(name)
            if name == "checkpoint.json":
                del (document := json.loads(content))["snapshot"]["identity"]["missing"]
                content = json.dumps(document)
            old.writestr(name, content)
    estimator = fitted(X, effects, generations=3, checkpoint=tmp_path / "old.zip")
    assert len(estimator.history_) == 3 and "`site=" in estimator.model_.formula


def test_two_rows_for_each_label_are_enough(rng):
    X, effects = sites(rng, 10, 20)
    model = fitted(X, (clean := effects + 1.37 * X.x) + rng.normal(0, 0.05, 20)).model_
    assert "site" in model.effects and model.predict(X) == pytest.approx(clean, abs=0.15)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_rival_gains_nothing_from_having_fitted_worse(seed):
    X, effects = sites(rng := np.random.default_rng(seed), 40, 300)
    y = effects + 2.3 * X.x + rng.normal(0, 0.2, 300)
    estimator = SymbolicRegressor(categorical=["site"], generations=200, random_state=0)
    assert estimator.fit(X, np.maximum(y, 4), censored=-1 * (y < 4)).model_.size == 5


def test_an_interrupt_while_the_effects_change_keeps_the_result(rng, monkeypatch):
    X, effects = sites(rng)
    start, calls = Task.start_from, itertools.count()

    def interrupted(task, earlier):
        if next(calls) == 1:
            raise KeyboardInterrupt
        start(task, earlier)

    monkeypatch.setattr(Task, "start_from", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        estimator = fitted(X, y := effects + 3 * np.sin(X.x) + rng.normal(0, 0.1, 400))
    assert estimator.score(X, y) > 0.95
