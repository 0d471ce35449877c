"""The fitting kernel, against NumPy's and SciPy's least squares."""

import numpy as np
import pytest
from helpers import ALL_OPERATORS, is_emulated, reference
from scipy.optimize import least_squares

from gpusr import Population
from gpusr.backends.choice import choose_backend
from gpusr.backends.signatures import FROZEN
from gpusr.evaluation import linear
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.linear import WHOLE, Terms
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.definitions import definition
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse
from gpusr.expression.program import Node
from gpusr.expression.reference import evaluate
from gpusr.expression.tensors import pack
from gpusr.expression.traversal import top_level_parts

RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 0.9, (150, 2))
NOISE, WEIGHTS = RNG.normal(size=150), RNG.uniform(0.1, 2, 150)
SUM, PRODUCT = Terms("sum_of_terms"), Terms("product_of_powers")


def parsed(formula):
    return parse(formula, ["a", "b"])


def values(formula):
    return evaluate(parsed(formula), X)


def fitted(backend, dtype, formulas, y, terms, intercept=True, **options):
    """The programs after the fit, and their weighted mean squared errors."""
    device = choose_backend(backend)
    free = None if terms == WHOLE else np.ones((len(y), int(intercept)))
    fitter = Fitter(device, X[: len(y)].astype(dtype), y, WEIGHTS[: len(y)], free)
    programs = pack([parsed(each) for each in formulas]).map(device.upload)
    losses = device.xp.empty(len(programs), np.float64)
    if (frozen := options.pop("frozen", None)) is not None:
        options["ties"] = np.where(frozen, FROZEN, range(programs.width)).astype(np.uint8)
    for name in options.keys() & {"ties", "cutoffs"}:
        options[name] = device.upload(np.array(options[name]))
    fitter.fit(programs, terms, losses, **options)
    errors = device.download(losses) * fitter.unit**2
    return programs.map(device.download).programs(), errors


def least_error(columns, y):
    roots = np.sqrt(WEIGHTS[: len(y)] / WEIGHTS[: len(y)].sum())
    design = np.column_stack(columns)[: len(y)] * roots[:, None]
    design /= np.abs(design).max(axis=0)
    return np.sum((y * roots - design @ np.linalg.lstsq(design, y * roots)[0]) ** 2)


def constants(program):
    return [node.operand for node in program if node.name == "constant"]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [9, 128, 150])
def test_terms_get_jointly_optimal_coefficients(every_build, dtype, intercept, rows):
    y = (3 * X[:, 0] - np.sin(5 * X[:, 1]) + 2 + 0.1 * NOISE)[:rows]
    formulas = ["a", "a + b", "a - (sin(5*b) + a*b) + exp(a + b)", "1e30*a + 1e-30*b", "(a + b)*a"]
    errors = fitted(every_build, dtype, formulas, y, SUM, intercept)[1]
    for formula, error in zip(formulas, errors, strict=True):
        parts = [evaluate(part, X) for part in top_level_parts(parsed(formula), ("add", "sub"))]
        expected = least_error([np.ones(len(X))] * intercept + parts, y)
        assert error == pytest.approx(expected, rel=1e-4 if dtype == "float32" else 1e-11)


@pytest.mark.parametrize("terms", [SUM, PRODUCT, Terms("sum_of_terms", 2, 9)], ids=str)
def test_the_kernel_returns_the_coefficients_of_the_float64_solve(every_build, dtype, terms):
    y = 1e6 * (3 * X[:, 0] - np.sin(5 * X[:, 1]) + 2 + 0.1 * NOISE)
    formulas = ["a", "a - b", "a - (sin(4*b) + a*b)", "1e25*a + b", "a/(b + 2)*exp(b*b)"]
    fitter = Fitter(choose_backend(every_build), X.astype(dtype), y, WEIGHTS, np.ones((150, 1)))
    for result in fitter.results([*map(parsed, formulas)], terms, iterations=2):
        parts, coefficients = map(list, zip(*result.coefficients, strict=True))
        assert parts == terms.split(result.program)
        columns = [evaluate(part, X) for part in parts]
        columns = [np.ones(150), *(np.log(np.abs(columns)) if terms == PRODUCT else columns)]
        expected = linear.least_squares(columns, y, WEIGHTS)[1:]
        np.testing.assert_allclose(coefficients, expected, 2e-3 if dtype == "float32" else 1e-9)
        assert result.error**2 == pytest.approx(least_error(columns, y), rel=1e-3)


def test_the_float64_solve_agrees_with_numpy_and_drops_redundant_columns():
    a, b, y = *X.T, X[:, 0] + NOISE
    roots = np.sqrt(WEIGHTS)
    expected = np.linalg.lstsq(X * roots[:, None], y * roots)[0]
    found = linear.least_squares([1e200 * a, 0 * a, 1e-200 * b, a - 2 * b], y, WEIGHTS)
    np.testing.assert_allclose(found, [1e-200 * expected[0], 0, 1e200 * expected[1], 0], 1e-12)


def test_collinear_terms_change_nothing(every_build, dtype):
    y = X[:, 0] + X[:, 1] + NOISE
    formulas = [
        "a + b",
        "a + b + a",
        "a + 3*a + b + 7",
        "a + b + 0.3*(a - 2*b)",
        "a + 0*a + b + a/a",
        "a + b + (sin(a)**2 + cos(a)**2)*2",
        " + ".join(["a", "b"] * 20),
    ]
    errors = fitted(every_build, dtype, formulas, y, SUM)[1]
    np.testing.assert_allclose(errors, least_error([np.ones(len(X)), *X.T], y), rtol=1e-5)


def test_a_program_without_room_for_coefficients_stays_whole(backend):
    y = X[:, 0] - 2 * X[:, 1]
    roomy, tight = (
        fitted(backend, "float64", ["a + b"], y, Terms("sum_of_terms", 2, limit))[1][0]
        for limit in (5, 4)
    )
    assert roomy < 1e-25
    assert tight == pytest.approx(least_error([np.ones(len(X)), X.sum(axis=1)], y))


WITH_A_SLOPE = [name for name in ALL_OPERATORS if name != "step"]


@pytest.mark.parametrize(
    "template",
    [
        *(f"{name}({{}}*a)" for name in WITH_A_SLOPE if BY_NAME[name].arity == 1),
        *(f"{name}({{}}*a, b)" for name in ALL_OPERATORS if BY_NAME[name].arity == 2),
        *(f"{name}(b, {{}}*a)" for name in ALL_OPERATORS if BY_NAME[name].arity == 2),
        "abs(b - {}*a)",
        "(-{}*a)**3.0",
    ],
)
def test_one_step_squares_the_error_so_the_derivative_is_right(every_build, dtype, template):
    start = parsed(template.format(0.801))
    is_fitted = np.isclose([abs(node.operand) for node in start], 0.801)
    y, options = values(template.format(0.8)), {"iterations": 1, "frozen": [~is_fitted]}
    (program,), _ = fitted(every_build, dtype, [template.format(0.801)], y, WHOLE, **options)
    assert abs(program[is_fitted.argmax()].operand) == pytest.approx(0.8, abs=5e-6)


@pytest.mark.parametrize(
    ("template", "start", "truth"),
    [
        ("exp({}*a) + sin({}*b + {})", (-1, 4.5, 0.1), (-3, 5, 0.4)),
        ("a/({} + a) + b**{}", (1, 1.5), (0.3, 3.7)),
        ("exp(-((a - {})/{})**2)", (0.4, 0.4), (0.55, 0.2)),
    ],
)
def test_it_reaches_the_optimum_that_scipy_does(every_build, dtype, template, start, truth):
    y = 40 * values(template.format(*truth)) - 7 + 0.3 * NOISE

    def residuals(numbers):
        parts = top_level_parts(parsed(template.format(*numbers)), ("add", "sub"))
        roots = np.sqrt(WEIGHTS / WEIGHTS.sum())
        design = np.column_stack([roots, *(roots * evaluate(part, X) for part in parts)])
        return y * roots - design @ np.linalg.lstsq(design, y * roots)[0]

    optimum = least_squares(residuals, truth, xtol=1e-14)
    formulas = [template.format(*start)]
    (program,), (error,) = fitted(every_build, dtype, formulas, y, SUM, iterations=30)
    assert error == pytest.approx(2 * optimum.cost, rel=1e-4)
    np.testing.assert_allclose(constants(program), optimum.x, rtol=2e-3)


def test_factors_get_their_powers(every_build):
    logarithm = np.log(values("5*a**1.7/(b + 0.25)**3"))
    formulas = ["a*(b + 1)"]
    (program,), (error,) = fitted(
        every_build, "float64", formulas, logarithm, PRODUCT, iterations=20
    )
    assert constants(program) == pytest.approx([0.25], rel=1e-9)
    assert error < 1e-20


def test_frozen_and_redundant_constants_stay(backend):
    y = np.exp(2 * X[:, 0]) + np.sin(3 * X[:, 1])
    formula = "exp(1.5*a) + 7*sin(2.5*b)"
    frozen = [[node.operand == 2.5 for node in parsed(formula)]]
    (program,), _ = fitted(backend, "float64", [formula], y, SUM, iterations=9, frozen=frozen)
    assert constants(program)[0] != 1.5
    assert constants(program)[1:] == [7, 2.5]


def test_an_undefined_program_is_invalid_and_leaves_its_neighbours_alone(every_build, dtype):
    pole = f"1/(a - {float(X[-1, 0].astype(dtype))!r})"
    formulas = ["a", "log(a - 0.5)", "a", f"b + {pole}", "a", "exp(1e4*a)", "a"]
    for terms in (WHOLE, SUM, PRODUCT):
        errors = fitted(every_build, dtype, formulas, NOISE, terms, iterations=3)[1]
        assert (errors[1::2] == np.inf).all()
        assert (errors[::2] == errors[0]).all()
        assert np.isfinite(errors[0])


def test_the_loss_is_that_of_the_fitted_program_and_never_rises(every_build):
    count = 40 if is_emulated(every_build) else 400
    population = Population.random(count, ["a", "b"], operators=ALL_OPERATORS, max_size=15, seed=1)
    y = np.sin(4 * X[:, 0]) / X[:, 1]
    before, after = (
        fitted(every_build, "float64", population.formulas(), y, WHOLE, iterations=iterations)
        for iterations in (0, 5)
    )
    assert (after[1] <= before[1]).all()
    assert np.mean(after[1] < 0.9 * before[1]) > 0.1
    with np.errstate(all="ignore"):
        assert (np.isfinite(reference(population, X)).all(axis=1) >= np.isfinite(before[1])).all()
        errors = np.array(
            [np.average((evaluate(p, X) - y) ** 2, weights=WEIGHTS) for p in after[0]]
        )
    finite = np.isfinite(after[1])
    np.testing.assert_allclose(after[1][finite], errors[finite], rtol=1e-6)


def test_a_hopeless_fit_ends_early(backend):
    y, formulas = np.exp(3 * X[:, 0]) + NOISE, ["exp(2.9*a)"] * 2
    programs = fitted(backend, "float32", formulas, y, SUM, iterations=5, cutoffs=[1e-9, 1])[0]
    assert constants(programs[0]) == [2.9] != constants(programs[1])


def long_table(rows):
    rng = np.random.default_rng(rows)
    table = rng.uniform(0.2, 0.9, (rows, 2))
    y = 40 * np.exp(-3 * table[:, 0]) + 9 * np.sin(5 * table[:, 1]) + rng.normal(0, 0.3, rows)
    return table, y + np.log(table.sum(axis=1)), rng.uniform(0.1, 2, rows)


@pytest.mark.parametrize("terms", [SUM, WHOLE], ids=["terms", "whole"])
@pytest.mark.parametrize("rows", [300, 1000, 2100, 4200])
def test_a_long_table_gives_the_optimum_that_scipy_does(backend, dtype, rows, terms):
    """On a GPU these are three and eight warps, two tiles, and more rows in a thread."""
    table, y, weights = long_table(rows)
    template = "{}*exp({}*a) + {}*sin({}*b) + {}*log(a + b) + {}"
    roots, start = np.sqrt(weights / weights.sum()), (38, -2.8, 8, 4.9, 1.1, 0.1)
    optimum = least_squares(
        lambda numbers: roots * (evaluate(parsed(template.format(*numbers)), table) - y), start
    )
    free = None if terms == WHOLE else np.ones((rows, 1))
    fitter = Fitter(choose_backend(backend), table.astype(dtype), y, weights, free)
    formula = template.format(*start) if terms == WHOLE else "exp(-2.8*a) + sin(4.9*b) + log(a + b)"
    programs = [parsed(formula), parsed("log(a - 0.5)"), parsed(formula)]
    first, undefined, again = fitter.results(programs, terms, iterations=4, tolerance=1e-6)
    assert first.error**2 == pytest.approx(2 * optimum.cost, rel=1e-4)
    rates = constants(first.program)[slice(1, 4, 2) if terms == WHOLE else slice(None)]
    np.testing.assert_allclose(rates, optimum.x[1:4:2], rtol=1e-3)
    assert undefined.error == np.inf and again == first


def test_many_constants_and_terms_fit_as_few_do(backend):
    """Their triangles have no room in a block's shared memory."""
    table, y, weights = long_table(300)
    powers = np.arange(1, 13)
    formula = " + ".join(f"{0.1 * k + 0.05}*sin({k}*(a + 2*b))" for k in powers)
    design = np.sin(np.outer(table @ [1, 2], powers)) * np.sqrt(weights / weights.sum())[:, None]
    expected = np.linalg.lstsq(design, y * np.sqrt(weights / weights.sum()))[1][0]
    nodes = (
        n if n.operand % 1 == 0 else n._replace(operand=Fitted(n.operand)) for n in parsed(formula)
    )
    fitter = Fitter(choose_backend(backend), table, y, weights)
    ((_, error),) = fitter.fit_formulas([Formula.of(tuple(nodes), 2)], 3, 0, np.full(1, np.inf))
    assert error**2 == pytest.approx(expected, rel=1e-9)
    fitter = Fitter(choose_backend(backend), table, y, weights, np.ones((300, 0)))
    assert fitter.results([parsed(formula)], SUM)[0].error ** 2 == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("rows", [100, 2100])
def test_a_body_may_use_a_fixed_argument_before_and_after_a_fitted_one(backend, rows):
    (table, _, weights), name = (
        long_table(rows),
        definition("f(u, v) = sin(u) + u*v + cos(u)*v").name,
    )
    a, b = table.T
    y = np.sin(a * b) + (a * b + np.cos(a * b)) * np.exp(0.7 * b)
    program = (*parsed("a*b"), *parsed("exp(0.6*b)"), Node(name))
    fitter = Fitter(choose_backend(backend), table, y, weights, alphabet=Alphabet([name]))
    assert constants(fitter.results([program], iterations=5)[0].program) == pytest.approx([0.7])


def test_a_program_with_more_steps_than_the_tape_holds_is_invalid(backend):
    name = definition("f(u) = " + "*".join("u" * 30)).name
    fitter = Fitter(choose_backend(backend), X, NOISE, WEIGHTS, alphabet=Alphabet([name]))
    programs = [(*parsed("0.9*a"), *[Node(name)] * depth) for depth in (4, 1)]
    errors = [each.error for each in fitter.results(programs, iterations=2)]
    assert errors[0] == np.inf > errors[1]
