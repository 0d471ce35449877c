"""Checkpoints, pickles and a folder from the release that first wrote model files of version 4."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, results

from gpusr import SymbolicClassifier, SymbolicRegressor
from gpusr.search.checkpoint import Checkpoint

STORED = FIXTURES / "stored-v4"
TABLE = pd.read_csv(STORED / "table.csv")
TABLE["count"] = TABLE.y.abs().mul(3).round()
SMALL = {"population_size": 40, "max_size": 15, "backend": "cpu", "random_state": 0}
# For each kind of fit, its columns, its target and its options.
KINDS = {
    "search": (["a", "b"], "y", SMALL | {"units": {"a": "km", "b": "1"}, "target_unit": "m"}),
    "groups": (["a", "run"], "y", SMALL | {"groups": "run"}),
    "holes": (["a", "b"], "y", SMALL | {"template": "k*f(a) + g(b)"}),
    "template": (["a", "b"], "y", {"template": "k*a**n + c*b", "backend": "cpu"}),
    "counts": (["a", "b"], "count", SMALL | {"loss": "poisson"}),
    "classes": (["a", "b"], "run", SMALL),
}


def fitted(kind, **options):
    columns, target, own = KINDS[kind]
    estimator = SymbolicClassifier if kind == "classes" else SymbolicRegressor
    return estimator(**own, **options).fit(TABLE[columns], TABLE[target])


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_estimator_predicts_as_it_did_and_goes_on(kind):
    name = "counts" if kind == "counts" else "estimators"
    estimator, predictions = pickle.loads((STORED / f"{name}.pickle").read_bytes())[kind]
    columns, target, _ = KINDS[kind]
    same = predictions if kind == "classes" else pytest.approx(predictions, rel=1e-12)
    assert estimator.predict(TABLE[columns]).tolist() == same
    before = [*estimator.history_]
    estimator.set_params(warm_start=True).fit(TABLE[columns], TABLE[target])
    assert estimator.history_[: len(before) - 1] == before[:-1]
    assert len(estimator.history_) > len(before)


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_goes_on(kind, tmp_path):
    path, seen = shutil.copy(STORED / f"{kind}.zip", tmp_path), []
    estimator = fitted(kind, generations=4, checkpoint=path, callback=seen.append)
    assert [progress["generation"] for progress in seen] == [4] or kind == "template"
    assert np.max([each.r2 for each in estimator.front_]) > (0.2 if kind == "classes" else 0.8)


@pytest.mark.parametrize("kind", ["search", "groups", "holes", "counts"])
def test_a_checkpoint_keeps_what_its_search_had_found(kind, tmp_path):
    path = shutil.copy(STORED / f"{kind}.zip", tmp_path)
    stored = Checkpoint(path).read().history[-1]["r2"]
    estimator = fitted(kind, generations=3, checkpoint=path)
    assert len(estimator.history_) == 3 and estimator.front_[-1].r2 > stored - 0.01


def test_a_result_folder_is_complete(gpusr, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored") / "results"
    status, _, said = gpusr("run", folder.parent / "study.yaml", "--output", folder)
    assert status == 0 and "0 of 2 runs to do" in said
    assert results(folder) == results(STORED / "results")
