"""The fitting kernel with repeated parameters, ranges and chains of groups, against SciPy."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from gpusr.backends.choice import choose_backend
from gpusr.evaluation.linear import Terms
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.evaluation.views import Regression, Sample, Views
from gpusr.expression.alphabet import BUILT_IN
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse
from gpusr.expression.template import Template
from gpusr.expression.tensors import pack

RNG = np.random.default_rng(0)
X, NOISE, WEIGHTS = RNG.uniform(0.2, 3, (300, 1)), RNG.normal(size=300), RNG.uniform(1, 2, 300)


def template(text, operators=()):
    return Template(parse(text, ["x", "a", "b"], operators=operators), 1)


@pytest.mark.parametrize("name", BY_NAME)
def test_derivatives_match_differences(name):
    form = template(f"{name}({', '.join(['a*x/4', 'b - x/9'][: BY_NAME[name].arity])}) + a*b")
    values, step = np.array([1.1, 0.7]), 1e-6
    moved = [
        form.outputs(X, values + step * e) - form.outputs(X, values - step * e) for e in np.eye(2)
    ]
    assert form.jacobian(X, values)[1] == pytest.approx(np.transpose(moved) / step / 2, 1e-6, 1e-8)


def test_derivatives_pass_through_own_operators():
    own = template("a*bump(x - b, a)", ["bump(u, w) = exp(-u**2/w) + 1"])
    plain, values = template("a*(exp(-(x - b)**2/a) + 1)"), np.array([1.1, 0.7])
    assert own.jacobian(X, values)[1] == pytest.approx(plain.jacobian(X, values)[1])


@pytest.mark.parametrize(
    ("text", "linear"),
    [("a*x + b", [1, 1]), ("a*b*x", [1, 0]), ("a/(b + x)", [1, 0]), ("x/a - b*a", [0, 1])],
)
def test_linear_parameters_are_found(text, linear):
    assert template(text).are_linear == [*map(bool, linear)]


@pytest.mark.parametrize("rows", [20, 300])
@pytest.mark.parametrize("most", [np.inf, 1.2])
def test_a_repeated_parameter_stays_one_and_keeps_its_range(backend, rows, most):
    form, roots = (
        template("a/b*exp(-x/b) + b + 0.5*x"),
        np.sqrt(WEIGHTS[:rows] / WEIGHTS[:rows].sum()),
    )
    y = form.outputs(X, np.array([3, 1.5])) + 0.01 * NOISE
    tables = [(X[:5], -y[:5], WEIGHTS[:5]), (X[:rows], y[:rows], WEIGHTS[:rows])]
    fitter = StartFitter(
        choose_backend(backend),
        [*map(np.concatenate, zip(*tables, strict=True))],
        np.array([5, rows]),
        BUILT_IN,
    )
    starts, ranges = np.array([[1.0, 1.0], [5.0, 0.7]]), np.array([[-np.inf, np.inf], [0.1, most]])
    found, errors = fitter.fit(form, starts, np.ones(2, int), [True, True], ranges, 50, 1e-13)

    def residuals(values):
        return (form.outputs(X, values) - y)[:rows] * roots

    assert errors == pytest.approx([np.linalg.norm(residuals(each)) for each in found])
    if most < np.inf:
        assert found[:, 1].tolist() == [most, most]
    else:
        assert found == pytest.approx(np.tile(least_squares(residuals, [3, 1.5]).x, (2, 1)), 1e-5)
    held, _ = fitter.fit(form, starts, np.ones(2, int), [True, False], None, 5, 0)
    assert held[:, 1].tolist() == [1.0, 0.7]


def test_each_group_of_a_chain_gets_its_own_constants(backend, dtype):
    device, groups = choose_backend(backend), [slice(9), slice(9, 150), slice(150, 300)]
    rates, parts = [1.0, 1.3, 0.8], [0.5, 0.2, 0.3]
    ys = [
        (2 + k) * np.exp(-k * X[own, 0]) + k + 0.02 * NOISE[own]
        for own, k in zip(groups, rates, strict=True)
    ]
    first, *further = (
        Sample(X[own].astype(dtype), [Regression(y, np.ones(len(y)), np.ones((len(y), 1)), part)])
        for own, y, part in zip(groups, ys, parts, strict=True)
    )
    views = Views(device, [further[0], first._replace(further_groups=further)])
    formulas = ["exp(-0.9*x)", " + ".join(f"x**{n}" for n in range(2, 8))]
    programs = pack([parse(each, ["x"]) for each in formulas]).map(device.upload)
    losses = device.xp.empty(2, np.float64)
    views.fit(
        programs,
        views.records([Terms("sum_of_terms")] * 2),
        has_terms=True,
        view_indices=device.upload(np.ones(2, np.int32)),
        iterations=20,
        tolerance=1e-9,
        losses=losses,
    )
    fits = [
        least_squares(
            lambda c, own=own, y=y: c[0] * np.exp(c[1] * X[own, 0]) + c[2] - y, [1, -1, 0]
        )
        for own, y in zip(groups, ys, strict=True)
    ]
    expected = sum(
        part * np.mean(fit.fun**2) / y.var() * (len(y) / (len(y) - 3)) ** 2
        for part, fit, y in zip(parts, fits, ys, strict=True)
    )
    # The second has more unknowns than the first group has rows.
    assert device.download(losses) == pytest.approx([expected, np.inf], 1e-3)
    assert device.download(programs.operands)[0, 0] == pytest.approx(fits[0].x[1], 1e-2)
