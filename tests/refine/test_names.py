"""Named curves are recognised in any dress, and written in their usual parameters."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit, structure_for

from gpusr import load
from gpusr.data.dataset import Dataset
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula, with_parameters
from gpusr.expression.parsing import parse
from gpusr.refine.finishing.dressing import Found
from gpusr.refine.finishing.naming import Namer
from gpusr.refine.priors.catalogue import named_curves

BRIEF = {"generations": 70, "population_size": None, "n_jobs": 1}
X = np.random.default_rng(0).uniform(0.3, 12, (40, 2))


def usual_form(program, is_exact=False, X=X, **options):
    rows = Dataset.read(X, X[:, 0])
    namer = Namer(structure_for(rows, **options).spec, rows, rows.spans())
    formula = Formula.of(program, 2, [program])
    return namer.usual_forms([Found(formula, {}, is_exact)]).get(formula)


def typed(text):
    return with_parameters(parse(text, ["x", "z"]))


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("32.94/(1/x + 0.1562)", "Michaelis-Menten", {"Vmax": 210.88, "Km": 6.402}),
        ("0.2225/(exp(-0.338*x) + 0.02417)", "Logistic", {"K": 9.206, "r": 0.338, "m": 11.014}),
        ("4.1*(1 + tanh(0.31*x - 1.7))", "Logistic", {"K": 8.2, "r": 0.62, "m": 5.484}),
        ("7.3*0.83**z", "Exponential decay", {"A": 7.3, "k": 0.18633}),
        ("exp(1.32*x - 0.11*x**2 - 2.1)", "Gaussian", {"A": 6.424, "mu": 6.0, "sigma": 2.132}),
        ("9.1 - 21.7/(x + 3.3)", "Emax", {"E0": 2.524, "Emax": 6.576, "EC50": 3.3}),
        ("7.7/(9.3*x**-2.1 + 1)", "Hill", {"Emax": 7.7, "n": 2.1, "K": 2.892}),
        ("1.7*cos(9.3*x + 0.41)", "Sinusoid", {"A": 1.7, "w": 9.3, "phi": 1.9808}),
        (
            "z/(0.21*z + 0.13*x + 0.47)",
            "Competitive inhibition",
            {"Vmax": 4.762, "Km": 2.238, "Ki": 3.615},
        ),
    ],
)
def test_another_dress_gets_the_usual_parameters(text, name, values):
    usual = usual_form(typed(text))
    assert usual.name == name and not usual.fixed
    assert {k: float(v) for k, v in usual.formula.named.items()} == pytest.approx(values, rel=1e-3)


def test_nearly_every_curve_of_the_catalogue_is_recognised():
    rng, missed = np.random.default_rng(0), []
    sizes = {"beyond": 14, "before": 0.1, "position": 5, "peak": 5, "rate": 0.3, "scale": 3}
    # A step's threshold has no derivative, so that curve counts only in the prior.
    for curve in (curve for curve in named_curves() if curve.name != "Step"):
        values = [Fitted(sizes.get(kind, 1.3) * rng.uniform(0.9, 1.4)) for kind in curve.kinds]
        formula = Formula.of(program := curve.template.filled(values), 2)
        if np.isfinite(formula.outputs(X)).all() and not usual_form(program):
            missed.append(curve.name)
    assert len(missed) <= 2, missed


@pytest.mark.parametrize(
    "text",
    [
        "2.7*x + 1.3",
        "2.7*x*z",
        "2.7*x*sin(x)",
        "2.7*atan(0.43*x)",
        "2.7/x",
        "2.7*step(x - 5.1) + 1.3",
    ],
)
def test_other_forms_have_no_name(text):
    assert usual_form(typed(text)) is None


def test_a_simple_number_stays_fixed():
    assert usual_form(typed("exp(-0.23*x)")).fixed == (("A", 1),)
    exact = usual_form(typed("2.5*tanh(0.25*x - 2) + 2.5"), is_exact=True)
    assert exact.name == "Logistic" and dict(exact.fixed) == {"K": 5, "r": 0.5, "m": 8}


def test_the_usual_form_keeps_to_the_operators_and_the_size():
    program = typed("7.3*0.83**x")
    assert usual_form(program, operators=["mul", "pow"]) is None
    assert usual_form(typed("32.94/(1/x + 0.1562)"), max_size=4) is None


def test_a_search_gives_the_errors_of_the_usual_parameters():
    x = pd.DataFrame({"S": np.linspace(0.2, 20, 30)})
    y = 210 * x.S / (6.4 + x.S) + np.random.default_rng(0).normal(0, 3, 30)
    model = fit(x, y, **BRIEF).model_
    given = fit(x, y, template="Vmax*S/(Km + S)").model_
    assert (model.name, model.parameters.formula) == ("Michaelis-Menten", "Vmax*S/(Km + S)")
    assert model.parameters.covariance == pytest.approx(given.parameters.covariance, rel=0.01)


def test_a_rate_is_positive_and_a_column_keeps_its_name():
    x = pd.DataFrame({"A": np.linspace(0, 12, 30)})
    y = 7.3 * np.exp(-0.23 * x.A) + np.random.default_rng(0).normal(0, 0.1, 30)
    model = fit(x, y, **BRIEF).model_
    assert model.parameters.formula == "A_*exp(-k*A)" and "exp(-0.2" in model.formula
    assert model.size == len(parse(model.formula, ["A"])) == 6
    half = model.derive("log(2)/k")
    assert half.low < np.log(2) / 0.23 < half.high < 1.1 * half.low


def test_a_saved_curve_is_refitted_in_its_own_parameters(gpusr, tmp_path):
    table = pd.DataFrame({"x": np.linspace(0, 20, 30)})
    table["y"] = 9.2 / (1 + np.exp(-0.43 * (table.x - 9.3))) - 3.7
    table["y"] += np.random.default_rng(0).normal(0, 0.05, 30)
    model = fit(table[["x"]], table.y, loss="squared", **BRIEF).model_
    model.save(path := tmp_path / "model.json")
    table.assign(y=2 * table.y).to_csv(doubled := tmp_path / "doubled.csv", index=False)
    assert not gpusr("score", doubled, "--target", "y", "--refit", path, "--output", path)[0]
    refit = load(path)
    assert refit.name == model.name == "Logistic with a baseline"
    for name, factor in {"K": 2, "r": 1, "m": 1, "c": 2}.items():
        assert refit.parameters[name].value == pytest.approx(
            factor * model.parameters[name].value, rel=1e-3
        )


def test_a_rise_from_zero_has_two_parameters():
    x = np.linspace(0.2, 8, 30)[:, None]
    y = 213 * (1 - np.exp(-0.61 * x[:, 0])) + np.random.default_rng(0).normal(0, 4, 30)
    assert fit(x, y, **BRIEF).model_.parameters.formula == "A*(1.0 - exp(-k*x0))"


def test_groups_differ_in_the_usual_parameters():
    dose, drug = np.tile([0, *np.geomspace(1, 300, 11)], 3), np.repeat([0, 1, 2], 12)
    y = 0.7 + 3.1 / (1 + (dose / np.array([7.3, 19, 52])[drug]) ** 1.7)
    y += np.random.default_rng(0).normal(0, 0.02, 36)
    model = fit(pd.DataFrame({"dose": dose, "drug": drug}), y, groups="drug", **BRIEF).model_
    assert model.name == "Four-parameter logistic"
    assert {*model.parameters} == {"bottom", "span", "n", "EC50[0]", "EC50[1]", "EC50[2]"}
    ratio = model.derive("EC50[2]/EC50[0]", 0.99)
    assert ratio.low < 52 / 7.3 < ratio.high
