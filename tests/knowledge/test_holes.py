"""Templates whose holes the search fills."""

import numpy as np
import pandas as pd
import pytest
from helpers import UNTIL_FOUND, fit, is_emulated

from gpusr import InputError, SymbolicClassifier, load

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(1, 3, (150, 3)), columns=[*"abc"])
NOISE = RNG.normal(size=150)
WIDER = X * 1.5


@pytest.mark.parametrize(
    ("template", "law"),
    [
        ("sin(f(a, b))*c + g(c)", "sin(a*b/3)*c + c**2"),
        ("f(a) - f(b)", "a*exp(-a) - b*exp(-b)"),
        ("f1(a)/(c + f2(b))", "2.5*a**2/(c + sqrt(b))"),
        ("exp(-k*a)*h(b, c)", "exp(-0.7*a)*(b + c**2)"),
        ("f(a/b)*c", "c*log(1 + a/b)"),
    ],
)
def test_holes_are_filled_exactly(template, law):
    model = fit(X, X.eval(law), template=template, **UNTIL_FOUND).model_
    assert model.predict(WIDER) == pytest.approx(WIDER.eval(law), rel=1e-7, abs=1e-9)


def test_each_back_end_fills_holes(backend):
    law, length = "exp(a/b)*c + 2*c**2", {} if is_emulated(backend) else UNTIL_FOUND
    estimator = fit(X, X.eval(law), backend, template="exp(f(a, b))*c + g(c)", **length)
    assert estimator.model_.r2 > (0.99 if is_emulated(backend) else 1 - 1e-12)


def test_a_hole_sees_its_own_arguments_alone():
    for model in fit(X, X.eval("a*b + c"), template="f(a) + g(b)", generations=30).front_:
        change = model.predict(X.assign(a=2.0, c=1.0)) - model.predict(X.assign(a=1.5, c=3.0))
        assert np.ptp(change) < 1e-9 * (1 + abs(model.predict(X)).max())


def test_a_hole_is_one_function_wherever_it_stands():
    for model in fit(X, X.eval("a**2 - b"), template="f(a) - f(b)", generations=30).front_:
        assert model.predict(X.assign(b=X.a)) == pytest.approx(0, abs=1e-9)


def test_columns_of_any_size_fill_a_hole():
    table = X * [1e-9, 1e7, 1]
    y = table.c * (2e9 * table.a + 1e7 / table.b)
    assert fit(table, y, template="c*f(a, b)", **UNTIL_FOUND).model_.r2 > 1 - 1e-12


def test_a_named_parameter_has_its_error_and_its_range(tmp_path):
    y, template = X.eval("exp(-0.7*a)*(b + c**2)") + 0.01 * NOISE, "exp(-k*a)*f(b, c)"
    estimator = fit(X, y, template=template, generations=40)
    k = estimator.model_.parameters["k"]
    assert abs(k.value - 0.7) < 3 * k.error < 0.01
    assert any(note.startswith("f(b, c) = ") for note in estimator.notes_)
    estimator.model_.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").parameters["k"] == k
    bounded = fit(X, y, template=template, parameter_ranges={"k": (0, 0.5)})
    assert all(0 <= model.parameters["k"].value <= 0.5 for model in bounded.front_)


def test_groups_share_a_filling_and_have_their_own_parameters():
    table, rates = X[["a", "b"]].assign(run=np.repeat([*"pqr"], 50)), np.repeat([0.3, 0.7, 1.1], 50)
    y = np.exp(-rates * X.a) * X.b**2 + 0.005 * NOISE
    model = fit(table, y, template="exp(-k*a)*f(b)", groups="run", generations=40).model_
    assert np.std(model.predict(table) - y) < 0.006


@pytest.mark.parametrize("loss", ["relative", "robust", "poisson", "abs(target - prediction)"])
def test_each_loss_fills_holes(loss):
    truth = X.eval("20*a**2*c")
    y = RNG.poisson(truth) if loss == "poisson" else truth * (1 + 0.02 * NOISE)
    model = fit(X, y, template="f(a)*c", loss=loss, generations=30).model_
    assert model.predict(X) == pytest.approx(truth, rel=0.06)


def test_holes_give_the_log_odds_of_a_class():
    options = {"generations": 20, "population_size": 300, "random_state": 0, "backend": "cpu"}
    y = X.eval("a**2 - 2*b") + 0.3 * NOISE > 0
    assert SymbolicClassifier(template="f(a) + g(b)", **options).fit(X, y).score(X, y) > 0.9


def test_an_operator_of_the_users_named_f_is_no_hole():
    options = {"template": "k*f(a)", "operators": ["f(u) = u**2"]}
    assert fit(X, 3 * X.a**2, **options).model_.parameters["k"].value == pytest.approx(3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"template": "sni(a)*f(b)"}, "unknown operator 'sni'"),
        ({"template": "F(a)"}, "unknown operator 'F'"),
        ({"template": "f(a) + f(a, b)"}, "in one place"),
        ({"template": "f() + a"}, "needs 1 to 32 arguments"),
        ({"template": "+".join(f"f{i}(a)" for i in range(9))}, "9 holes"),
        ({"template": "f(a)", "guesses": ["b"]}, "written as the template is"),
        ({"template": "f(a)", "strategy": "gp"}, "strategy cannot go with the holes"),
        ({"template": "f(a) + g(b)", "max_size": 1}, "a node for each hole"),
        ({"guesses": ["f(a)"]}, "only a template has holes"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(InputError, match=words):
        fit(X, X.a, **options)
