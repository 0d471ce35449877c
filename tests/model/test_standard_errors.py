"""Errors and intervals of a formula that was searched for, their tables, and their files."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, fit
from scipy import stats
from scipy.optimize import curve_fit

from gpusr import InputError, load
from gpusr.model.estimates import t_quantile
from gpusr.model.parameters import _as_latex, with_error

RNG = np.random.default_rng(0)
x, NOISE = RNG.uniform(1, 10, 80), RNG.normal(size=80)
X = x[:, None]
ROWS = pd.DataFrame({"run": ["a", "b"], "site": ["north", "south"], "x": [1.0, 2.0]})


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 7, 30, 1999, 2001, 10**6, math.inf])
def test_students_quantile_is_scipys(degrees):
    for level in (0.1, 0.6827, 0.95, 0.999):
        assert t_quantile(level, degrees) == pytest.approx(stats.t.ppf(0.5 + level / 2, degrees))


@pytest.mark.parametrize("options", [{}, {"strategy": "gp", "guesses": ["x0"], "max_size": 1}])
def test_a_line_has_the_textbooks_errors_and_intervals(options):
    y = 1.83 * x + 3.37 + 0.1 * NOISE
    model = fit(X, y, loss="squared", snap=False, **options).model_
    line = stats.linregress(x, y)
    assert model.parameters.formula == "b1*x0 + b2"
    errors = [each.error for each in model.parameters.values()]
    assert errors == pytest.approx([line.stderr, line.intercept_stderr], 1e-6)
    leverage = 1 / 80 + (20 - x.mean()) ** 2 / (80 * x.var())
    for of, own in (("curve", 0), ("observation", 1)):
        reach = stats.t.ppf(0.95, 78) * math.sqrt(model.mse * 80 / 78 * (leverage + own))
        expected = line.slope * 20 + line.intercept + np.array([-reach, reach])
        assert np.ravel(model.interval([[20]], 0.9, of, "given")) == pytest.approx(expected, 1e-8)


def test_a_snapped_number_is_no_parameter():
    y = 2.713 * x**1.5 + 0.05 * NOISE
    model = fit(X, y, generations=70, loss="squared").model_
    assert model.parameters.formula == "a*x0**1.5"
    _, covariance = curve_fit(lambda x, a: a * x**1.5, x, y)
    assert model.parameters.covariance == pytest.approx(covariance, 1e-5)


def test_the_interval_of_a_column_far_from_zero_keeps_its_digits():
    y, options = 1.83 * x + 3.37 + 0.1 * NOISE, {"loss": "squared", "snap": False}
    near, far = (
        fit(X + s, y, **options).model_.interval(X + s, of="curve", forms="given")
        for s in (0, 1.7e9)
    )
    assert np.diff(far, axis=0) == pytest.approx(np.diff(near, axis=0), 1e-4)


def test_exact_data_leave_no_width():
    low, high = fit(X, 2.713 * x * x).model_.interval(X)
    assert low == pytest.approx(high, 1e-12)


def test_each_member_of_the_front_has_errors():
    for model in fit(X, np.log(x) * (1 + 0.02 * NOISE), generations=30).front_:
        low, high = model.interval(X)
        assert ((low < model.predict(X)) & (model.predict(X) < high)).all()


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (213.809, 12.35, "214 ± 12"),
        (0.54724, 0.0996, "0.55 ± 0.10"),
        (-0.0004, 0.31, "0.00 ± 0.31"),
        (6.674e-11, 1.5e-14, "(6.6740 ± 0.0015)e-11"),
        (12345.6, 789, "(1.235 ± 0.079)e+04"),
        (2.5, 1e-16, "2.5"),
        (3e8, math.nan, "3e+08"),
        (1.234567891, math.inf, "1.23457, not determined"),
    ],
)
def test_a_value_is_rounded_by_its_error(value, error, text):
    assert with_error(value, error) == text


def test_the_table_in_latex():
    assert _as_latex(6.674e-11, 1.5e-14) == r"$(6.6740 \pm 0.0015) \times 10^{-11}$"
    lines = load(FIXTURES / "model-v2.json").export("latex-table").splitlines()
    assert r"c \, \text{site=south}" in lines[2]
    assert r"$k$ & $0.5050 \pm 0.0019$ \\" in lines
    assert r"$\text{b}$ & $5.049 \pm 0.015$ \\" in lines


@pytest.mark.parametrize(
    ("name", "k", "low"),
    [
        ("model-v1-errors.json", (0.33006263, 0.08171796), [0.58448503, 0.34225178]),
        ("model-v2.json", (0.50499744, 0.001888708), [1.19925396, 2.1274852]),
    ],
)
def test_stored_files_keep_their_meaning(tmp_path, name, k, low):
    model = load(FIXTURES / name)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert (each.parameters["k"].value, each.parameters["k"].error) == pytest.approx(k)
        assert each.interval(ROWS)[0] == pytest.approx(low)
    model.save(tmp_path / name)
    stored, saved = (json.loads((folder / name).read_text()) for folder in (FIXTURES, tmp_path))
    assert stored["version"] == int(name[7]) and saved["parameters"] == stored["parameters"]


def test_a_file_of_the_release_has_values_and_no_errors():
    model = load(FIXTURES / "model-v1.json")
    assert model.parameters and all(math.isnan(p.error) for p in model.parameters.values())
    with pytest.raises(InputError, match="holds no errors"):
        model.interval(np.ones((1, len(model.variables))))


def paths(part, path=()):
    inner = (
        part.items() if isinstance(part, dict) else enumerate(part) if type(part) is list else ()
    )
    return [path, *(each for key, value in inner for each in paths(value, (*path, key)))]


@pytest.mark.parametrize("damage", [None, "text", [], {}, -3, 99, [[1]]])
def test_a_damaged_file_is_refused_or_still_works(tmp_path, damage):
    text, refused = (FIXTURES / "model-v2.json").read_text(), 0
    fields = ("labels", "groups", "parameters", "scatter")
    for *parents, last in (p for p in paths(json.loads(text)) if p and p[0] in fields):
        part = document = json.loads(text)
        for key in parents:
            part = part[key]
        part[last] = damage
        (tmp_path / "m.json").write_text(json.dumps(document))
        try:
            model = load(tmp_path / "m.json")
            low, high = model.interval(ROWS)
        except InputError:
            refused += 1
        else:
            assert (low < high).all() and len(repr(model.parameters).splitlines()) == 5, parents
    assert refused > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [({"level": 95}, "such as 0.95"), ({"level": "0.9"}, "level"), ({"of": "mean"}, "curve")],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        load(FIXTURES / "model-v2.json").interval(ROWS, **options)


def test_a_stored_file_keeps_the_noise_of_each_group():
    low, high = load(FIXTURES / "model-v5.json").interval(
        pd.DataFrame({"x": 0, "run": ["calm", "noisy"]})
    )
    assert high - low == pytest.approx([0.400862, 2.412914], rel=1e-5)
