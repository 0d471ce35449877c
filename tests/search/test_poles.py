"""A pole is admitted where the rows show one, and the user is told where it is."""

import warnings

import numpy as np
import pytest
from helpers import UNTIL_FOUND, columns, fit

from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.api.undefined import conditions
from gpusr.data.dataset import Dataset
from gpusr.expression.formula import Formula
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.model.record import Record
from gpusr.refine.guards.poles import PoleDetector
from gpusr.spec.likelihoods.gaussian import Gaussian

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(-3, 3, (400, 2)), RNG.normal(size=400)


def program_of(formula):
    return parse(formula, ["x0", "x1"])


def detector_of(y, X=X):
    data = Dataset.read(X, y)
    return PoleDetector(Gaussian(data), data.spans())


def test_a_ratio_whose_divisor_changes_sign():
    with pytest.warns(match="undefined where x1 = 0, within"):
        assert str(fit(X, X[:, 0] / X[:, 1], **UNTIL_FOUND).model_) == "x0/x1"


def test_a_pole_between_the_rows():
    x = np.random.default_rng(1).uniform(-3, 5, 400)
    with pytest.warns(match=r"undefined where x0 = 1\.5, within"):
        model = fit(columns(x), 1 / (x - 1.5) + x, **UNTIL_FOUND).model_
    assert str(model) == "1.0/(x0 - 1.5) + x0"


def test_a_pole_under_noise():
    y = 2 / (X[:, 0] + 0.83) + 0.1 * NOISE
    with pytest.warns(match=r"undefined where x0 = -0\.8[23]"):
        fitted = fit(X, y, generations=130, population_size=512)
    assert fitted.model_.size <= 7 and not len(fitted.outliers_)


@pytest.mark.parametrize("loss", ["auto", "squared"])
def test_an_outlier_makes_no_pole(loss):
    y = X[:, 0] + 0.1 * NOISE + 40 * (np.arange(400) == 7)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the formula is undefined")
        fitted = fit(X, y, generations=130, population_size=512, loss=loss)
    between = columns(*[np.linspace(-2.9, 2.9, 100_001)] * 2)
    assert np.abs(fitted.predict(between)).max() < 50


@pytest.mark.parametrize("seed", range(4))
def test_one_wrong_row_in_exact_data_is_set_aside_and_not_met_by_a_needle(seed):
    x = np.random.default_rng(seed).uniform(0, 10, 50)
    y = 1.5 * x + 2 + 100 * (np.arange(50) == 4)
    fitted = fit(columns(x), y, generations=200, population_size=512, random_state=seed)
    assert (str(fitted.model_), [*fitted.outliers_]) == ("1.5*x0 + 2.0", [4])


def test_a_column_that_marks_one_row_may_explain_it():
    table = np.c_[X, np.arange(400) == 4]
    assert fit(table, X[:, 0] * X[:, 1] + 7 * table[:, 2], **UNTIL_FOUND).model_.mse < 1e-20


def test_a_pole_far_from_zero_is_not_written_as_a_wave():
    kelvins = np.random.default_rng(0).uniform(280, 340, 90)
    y = 41 / (kelvins - 311.4) + 0.05 * NOISE[:90]
    with pytest.warns(match=r"undefined where x0 = 311\.[34]"):
        assert fit(columns(kelvins), y, generations=130, population_size=512).model_.size == 5


@pytest.mark.parametrize(
    "options",
    [{"interval_arithmetic": True}, {"feature_ranges": {"x0": (-3, 3)}}, {"strategy": "gp"}],
    ids=str,
)
def test_a_strict_search_neither_has_a_pole_nor_dodges_one(options):
    assert spec_of(Options(**options)).domain.mode is True
    y = X[:, 0] / X[:, 1]
    near = columns(np.full(60, 2.0), np.geomspace(1e-30, 1e-3, 60))
    for model in fit(X, y, generations=70, population_size=512, **options).front_:
        assert np.abs(model.predict(near)).max() < 1000 * np.abs(y).max()


@pytest.mark.parametrize(
    ("formula", "is_singular"),
    [
        ("x0*x1/(x1**2 + 1.1e-23)", True),
        ("log(x1**2 + 1e-19)", True),
        ("1/(cos(x0*x1) + 1.000000000000001)", True),
        ("x0/(x1**2 + 1e-7)", False),
        ("1/(x0 + x1 + 6.001)", False),
        ("sqrt(x0**2 + x1**2)", False),
    ],
)
def test_only_a_number_that_the_rows_cannot_see_is_a_dodge(formula, is_singular):
    detector = detector_of(evaluate(program := program_of(formula), X))
    assert (detector.singularities(Formula.of(program, 2), 0.0) is not None) == is_singular


@pytest.mark.parametrize(
    ("formula", "is_shown"),
    [("x1 + 1/(x0 - 1)", True), ("sin(x0)/x0", True), ("x1 + 0.0005/(x0 - 1)", False)],
)
def test_a_pole_is_shown_if_several_rows_follow_it(formula, is_shown):
    program = program_of(formula)
    detector = detector_of(evaluate(program, X) + 0.03 * NOISE)
    (pole,) = detector.singularities(Formula.of(program, 2), 0.03)
    assert detector.is_shown(Formula.of(program, 2), pole, 0.03) == is_shown


@pytest.mark.parametrize(
    ("formula", "blows_up"),
    [
        ("x0/(x0 - 0.7) - 0.7001/(x0 - 0.7)", False),
        ("x0**2/(x0 - 0.7)**2 - 1.4*x0/(x0 - 0.7)**2 + 0.49/(x0 - 0.7)**2", False),
        ("x0/(x0 - 0.7) - 0.7/(x0 - 0.700001)", False),
        ("x0/(x0 - 0.7) + 0.7/(x0 - 0.7)", True),
        ("x0/(x0 - 0.7) - 0.7/(x1 - 0.7)", True),
    ],
)
def test_poles_that_cancel_do_not_blow_up(formula, blows_up):
    program = program_of(formula)
    detector = detector_of(evaluate(program, X) + 0.03 * NOISE)
    poles = detector.singularities(Formula.of(program, 2), 0.03)
    assert {detector.blows_up(Formula.of(program, 2), pole) for pole in poles} == {blows_up}


@pytest.mark.parametrize(
    ("formula", "places"),
    [
        ("2/(x0*(x1 + 1.25)**2)", ["x0 = 0", "x1 = -1.25"]),
        ("sqrt(x0 - x1)", ["x0 - x1 < 0"]),
        ("log(x0*x1 - 2)", ["x0*x1 <= 2"]),
        ("1/(x0**2 + x1**2)", ["x0**2 + x1**2 = 0"]),
        ("asin(x0*x1) + tan(x1)", ["abs(x0*x1) > 1", "cos(x1) = 0"]),
        ("1/(x0**2 - x0 + 1)", []),
    ],
)
def test_the_places_are_named_unless_only_the_intervals_are_too_wide(formula, places):
    program, data = program_of(formula), Dataset.read(X, NOISE)
    record = Record(program, data.variables, False, 0.0, 1.0)
    assert (
        conditions(detector_of(NOISE).singularities(Formula.of(program, 2), 0.0), record, data)
        == places
    )


def test_a_familiar_form_brings_no_gap_in_the_domain():
    table = X[X[:, 0] > X[:, 1]]
    y = np.sqrt(table[:, 0] - table[:, 1])
    options = {"guesses": ["((x0 - x1)**2)**0.25"], "generations": 1, "population_size": 2}
    with warnings.catch_warnings(record=True, action="always") as caught:
        fitted = fit(table, y, **options)
    is_told = any("x0 - x1 < 0" in str(each.message) for each in caught)
    assert fitted.model_.r2 > 1 - 1e-12 and is_told != np.isfinite(fitted.predict(X)).all()


def test_the_flags_take_no_value(gpusr, tmp_path):
    path = tmp_path / "table.csv"
    np.savetxt(path, np.c_[X, X[:, 0] / X[:, 1]], delimiter=",", header="a,b,y", comments="")
    command = ["fit", path, "--target", "y", "--generations", "20", "--seed", "0"]
    for flags, is_found, is_told in [
        ([], True, True),
        (["--no-interval-arithmetic"], True, False),
        (["--interval-arithmetic"], False, False),
    ]:
        status, out, err = gpusr(*command, *flags)
        assert (status, "y = a/b\n" in out, "where b = 0" in err) == (0, is_found, is_told)
