"""No overflow, and no other failure in the work on one formula, costs a search."""

import itertools
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from helpers import STEPS, fit

from gpusr import SymbolicClassifier, load
from gpusr.refine.description import DescriptionLength
from gpusr.refine.finishing import finisher, records
from gpusr.refine.finishing.presentation import Presenter
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.simplifier import Simplifier
from gpusr.refine.structures.base import Structure
from gpusr.refine.verification import Verifier
from gpusr.search.task import Task

X = pd.DataFrame({"a": STEPS, "b": np.cos(7 * STEPS), "run": np.arange(50) % 2})
Y = 2.7 * STEPS**2 + np.random.default_rng(0).normal(0, 0.1, 50)
HOLES, GROUPS = {"template": "k*f(a) + g(b)"}, {"groups": "run"}
FAILED = r"failed, and the fit went on without it \(OverflowError"


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Simplifier, "_step"),
        (Presenter, "forms"),
        (finisher, "snaps_in"),
        (finisher, "best_linear_models"),
        (Verifier, "with_display_digits"),
        (records, "estimates_of"),
        (Task, "conclude"),
    ],
)
def test_a_step_that_always_fails_is_left_out(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, Mock(side_effect=OverflowError))
    with pytest.warns(RuntimeWarning, match=FAILED):
        estimator = fit(X, Y, guesses=["2.7*a**2"])
    assert (
        estimator.score(X, Y) == pytest.approx(estimator.model_.r2) and estimator.model_.r2 > 0.999
    )


@pytest.mark.parametrize(
    ("owner", "name", "options"),
    [
        (Structure, "tidied", HOLES),
        (Structure, "tidied", GROUPS),
        (Structure, "tidied", {}),
        (DescriptionLength, "pole_cost", HOLES),
        (FormulaFitter, "_in_groups", GROUPS),
        (records, "estimates_of", GROUPS),
    ],
)
@pytest.mark.parametrize("failing", [0, 1])
def test_one_formula_that_cannot_be_finished_spares_the_others(
    monkeypatch, owner, name, options, failing
):
    original, calls = getattr(owner, name), itertools.count()

    def sometimes(*arguments):
        if next(calls) == failing:
            raise OverflowError
        return original(*arguments)

    monkeypatch.setattr(owner, name, sometimes)
    with pytest.warns(RuntimeWarning, match=FAILED):
        estimator = fit(X, Y, **options)
    assert estimator.score(X, Y) == pytest.approx(estimator.model_.r2, abs=1e-12)
    assert estimator.model_.r2 > 0.8


def test_a_failed_fit_within_a_shape_leaves_the_proved_formulas(monkeypatch):
    monkeypatch.setenv("GPUSR_WITHOUT", "probes")
    monkeypatch.setattr(finisher, "fit_within_shape", Mock(side_effect=OverflowError))
    with pytest.warns(RuntimeWarning, match=FAILED):
        estimator = fit(X, Y - 3 * X.b, monotone={"b": 1}, **HOLES)
    assert (estimator.predict(X.assign(b=0.5)) >= estimator.predict(X.assign(b=0))).all()


@pytest.mark.parametrize("scale", [1e-300, 1e160, 1e290])
@pytest.mark.parametrize("loss", ["robust", "abs(target - prediction)"])
@pytest.mark.parametrize("rows", [3, 50])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_losses_of_any_size_can_be_compared(scale, loss, rows):
    bounds = {"prediction_range": (0.5, 4)} if scale < 1 else {}
    estimator = fit(X[:rows], scale * Y[:rows], loss=loss, **bounds)
    assert np.isfinite(estimator.predict(X)).all()


def test_an_r2_that_overflows_can_be_saved(tmp_path):
    model = fit(X, 1e-300 * Y, prediction_range=(0.5, 4)).model_
    model.save(tmp_path / "m.json")
    assert load(tmp_path / "m.json").r2 < -1e300


def test_huge_weights_on_one_class():
    estimator = SymbolicClassifier(generations=2, backend="cpu", random_state=0)
    assert estimator.fit(X, X.run, np.where(X.run, 1e30, 1)).predict(X).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_working_weights_that_underflow_lose_no_row():
    counts, weights = np.round(1e160 * np.exp(-90 * (STEPS - 1))), np.geomspace(1, 1e-290, 50)
    estimator = fit(X, counts, sample_weight=weights, loss="poisson", generations=2)
    assert estimator.score(X, counts, weights) == pytest.approx(estimator.model_.r2)
