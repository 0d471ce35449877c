"""Each pair of options either works or is refused by name."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from gpusr import SymbolicClassifier, SymbolicRegressor
from gpusr.api.support import REFUSED, CombinationError

UNITS = {"units": {"a": "m", "b": "1/m"}, "target_unit": "1"}
OPTIONS = {
    "plain GP": {"strategy": "gp"},
    "Keijzer": {"recipe": "keijzer"},
    "no intercept": {"fit_intercept": False},
    "multiple scaling": {"scaling": "multiple"},
    "own operators": {"operators": ["default", "decay(u) = exp(-u)"]},
    "noise": {"loss": "robust"},
    "relative noise": {"loss": "relative"},
    "other loss": {"loss": "gamma"},
    "classes": {"classes": 2},
    "many classes": {"classes": 3},
    "sigma": {"sigma": 0.1},
    "censored": {"censored": True},
    "feature errors": {"feature_sigma": {"a": 0.01}},
    "tolerance": {"tolerance": "5%"},
    "gaps": {"missing": "fill"},
    "effects": {"categorical": ["site"]},
    "groups": {"groups": "run"},
    "template": {"template": "k*a*b + c"},
    "holes": {"template": "f(a*b)"},
    "units": UNITS,
    "pure constants": UNITS | {"dimensionless_constants": True},
    "monotone": {"monotone": {"a": 1}},
    "bounds": {"prediction_range": (0, None)},
    "guesses": {"guesses": ["2*(a*b) + 1"]},
    "workers": {"workers": 2},
    "search options": {"max_size": 17},
    "feature scaling": {"feature_scaling": "scale"},
    "shifted features": {"feature_scaling": "standard"},
}
LOSSES, SCALINGS = (
    {"noise", "relative noise", "other loss"},
    {"feature scaling", "shifted features"},
)
KNOWLEDGE = {"units", "pure constants", "monotone", "bounds"}
NOT_PLAIN = (
    LOSSES | KNOWLEDGE | {"classes", "many classes", "groups", "template", "holes", "workers"}
)
OF_SQUARES = {"censored", "feature errors", "tolerance"}
NOT_SQUARES = {"plain GP", "Keijzer", "classes", "many classes", "other loss"}
OF_SEARCHES = {"guesses", "search options", "workers", "no intercept", "multiple scaling"}
CANNOT_GO_WITH = {
    "plain GP": NOT_PLAIN,
    "Keijzer": NOT_PLAIN | {"no intercept", "multiple scaling", "own operators"},
    "classes": LOSSES | {"sigma", "bounds"},
    "many classes": LOSSES | {"sigma", "bounds", "template", "holes", "monotone", "groups"},
    "sigma": {"relative noise", "other loss"},
    "censored": OF_SQUARES | NOT_SQUARES,
    "feature errors": OF_SQUARES | NOT_SQUARES,
    "tolerance": NOT_SQUARES | LOSSES | {"sigma"},
    "template": SCALINGS | OF_SEARCHES,
    "holes": SCALINGS,
    "shifted features": {"pure constants", "no intercept"},
}


def is_refused(first, second):
    return second in CANNOT_GO_WITH.get(first, ()) or first in CANNOT_GO_WITH.get(second, ())


# Two features that set one option differently are no pair.
PAIRS = [
    (first, second)
    for first, second in combinations(OPTIONS, 2)
    if OPTIONS[first] | OPTIONS[second] == OPTIONS[second] | OPTIONS[first]
]


def cells(refused):
    return [
        pytest.param(pair, id=" and ".join(pair), marks=[pytest.mark.slow] if is_slow else [])
        for pair in PAIRS
        if is_refused(*pair) == refused
        for is_slow in ["workers" in pair and not refused]
    ]


def fitted(pair):
    options, rng = OPTIONS[pair[0]] | OPTIONS[pair[1]], np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 3, (90, 2)), columns=["a", "b"])
    y = 2.7 * X.a * X.b
    if "groups" in options:
        X["run"] = np.arange(90) % 3
        y *= 1 + X.run / 2
    y *= rng.normal(1, 0.01, 90)
    options |= {"population_size": 200, "generations": 12, "random_state": 0, "n_jobs": 1}
    given = {n: options.pop(n) for n in ("sigma", "feature_sigma", "censored") if n in options}
    if "censored" in given:
        given["censored"], y = -1 * (y < 6), y.clip(6)
    if "missing" in options:
        X["c_"] = np.where(np.arange(90) % 7, 1.0, np.nan)
    if "categorical" in options:
        X["site"] = np.arange(90) // 9
    if classes := options.pop("classes", None):
        y = pd.qcut(y, classes, labels=False)
        if given:
            # Only the command line and studies can ask for this pair.
            return X, y, SymbolicRegressor.fit(SymbolicClassifier(**options), X, y, **given)
        return X, y, SymbolicClassifier(backend="cpu", **options).fit(X, y)
    return X, y, SymbolicRegressor(backend="cpu", **options).fit(X, y, **given)


def test_every_feature_of_the_table_is_tested():
    assert {feature for pair in REFUSED for feature in pair} == {*OPTIONS} - {"gaps", "effects"}


@pytest.mark.parametrize("pair", cells(refused=True))
def test_a_pair_without_meaning_is_refused(pair):
    with pytest.raises(CombinationError):
        fitted(pair)


@pytest.mark.parametrize("pair", cells(refused=False))
def test_any_other_pair_works(pair):
    X, y, estimator = fitted(pair)
    model = estimator.model_
    assert estimator.score(X, y) > 0.85
    outputs = getattr(estimator, "decision_function", estimator.predict)
    if "monotone" in pair:
        assert (outputs(X.assign(a=(X.a + X.a.max()) / 2)) >= outputs(X)).all()
    if "sigma" in pair:
        assert estimator.reduced_chi2_ > 0
    if "other loss" in pair:
        assert estimator.history_[-1]["deviance"] < 0.01
    if "template" in pair:
        assert {name.partition("[")[0] for name in model.parameters} == {"k", "c"}
    if "groups" in pair:
        assert any("[" in name for name in model.parameters)
