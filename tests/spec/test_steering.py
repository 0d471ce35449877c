"""Guesses, the user's own operators, and limits on a formula's shape."""

import numpy as np
import pandas as pd
import pytest
from helpers import ALL_OPERATORS, STEPS, columns, fit, is_emulated
from hypothesis import given
from hypothesis import strategies as st

from gpusr import InputError, Population, load
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of, syntax_of
from gpusr.backends.choice import choose_backend
from gpusr.data.dataset import Dataset
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.intervals import enclose
from gpusr.evaluation.linear import WHOLE
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.definitions import checked_operators
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.expression.tensors import pack
from gpusr.expression.traversal import expanded
from gpusr.search.loop import Search

X = columns(STEPS)
GAUSS = "gauss(u) = exp(-u**2)"
OWN = checked_operators([GAUSS, "soft(u) = u/(1 + abs(u))", "mix(u, v) = u*v - soft(v) + u"])
each_strategy = pytest.mark.parametrize("strategy", ["auto", "gp"])


def fitted(backend, dtype, formula, X, y, iterations):
    device, alphabet = choose_backend(backend), Alphabet(OWN)
    fitter = Fitter(device, X.astype(dtype), y, np.ones(len(y)), alphabet=alphabet)
    programs = alphabet.pack([parse(formula, ["a", "b"], operators=OWN)]).map(device.upload)
    losses = device.xp.empty(1, np.float64)
    fitter.fit(programs, WHOLE, losses, iterations=iterations)
    (program,) = alphabet.programs(programs.map(device.download))
    return program, fitter.unit**2 * device.download(losses)[0]


@pytest.mark.parametrize(
    ("formula", "constants"),
    [
        ("{}*gauss({}*a - {})", [2.0, 0.7, 0.4]),
        ("soft({}*a) + b", [1.3]),
        ("mix({}*a, b + {})", [0.8, 0.3]),
        ("mix(a, soft(mix(b, {})))*{}", [0.6, 1.7]),
        ("mix({}, a) - gauss(b)", [1.1]),
    ],
)
def test_constants_are_fitted_through_a_definition(backend, dtype, formula, constants):
    X = np.random.default_rng(0).uniform(-2, 2, (150, 2))
    y = evaluate(parse(formula.format(*constants), ["a", "b"], operators=OWN), X)
    start = formula.format(*(1.1 * value for value in constants))
    program, loss = fitted(backend, dtype, start, X, y, 0)
    assert loss == pytest.approx(np.mean((evaluate(expanded(program), X) - y) ** 2), rel=1e-4)
    # So few steps suffice only with the right derivatives.
    program, _ = fitted(backend, dtype, start, X, y, 2)
    found = [node.operand for node in program if node.name == "constant"]
    assert found == pytest.approx(constants, rel=1e-5 if dtype == "float32" else 1e-11)


def test_a_formula_too_long_for_the_tape_is_invalid(backend):
    X, formula = columns(STEPS, STEPS), "soft(" * 42 + "0.5*a" + ")" * 42
    assert fitted(backend, "float32", formula, X, STEPS, 1)[1] < np.inf
    assert fitted(backend, "float32", f"soft({formula})", X, STEPS, 1)[1] == np.inf


@given(seed=st.integers(0, 2**32))
def test_a_definition_has_the_bounds_and_values_of_its_formula(backend, seed):
    operators = checked_operators(["add", "div", "log", *OWN])
    options = Options(operators=operators, strategy="gp", max_size=7, population_size=50)
    options.backend, options.random_state = backend, seed
    evolution = Search(
        Dataset.read(columns(STEPS, -STEPS), STEPS), spec_of(options), 0
    )._coordinator._worker
    device, alphabet = evolution._backend, Alphabet(operators)
    programs = alphabet.programs(evolution._programs.map(device.download))
    ranges = np.array([[0.5, 2], [-1, 3]])
    on_device = map(device.upload, (ranges, alphabet.bodies))
    found = device.download(enclose(device, evolution._programs, *on_device))
    plain = [expanded(program) for program in programs]
    short = [i for i, program in enumerate(plain) if len(program) < 255]
    expected = enclose(choose_backend("cpu"), pack([plain[i] for i in short]), ranges)
    np.testing.assert_allclose(found[short], expected, rtol=1e-13, atol=1e-300)
    for program, same in zip(programs, plain, strict=True):
        np.testing.assert_array_equal(evaluate(program, ranges), evaluate(same, ranges))


@each_strategy
def test_a_search_uses_a_definition_and_the_model_keeps_it(backend, strategy, tmp_path):
    x = np.linspace(-2, 2, 50)
    options = {"operators": ["+", "*", "gauss( u )=exp(-u**2)"], "population_size": 300}
    model = fit(columns(x), 3 * x * np.exp(-x * x), backend, strategy=strategy, **options).model_
    assert model.r2 == pytest.approx(1, abs=1e-15)
    assert (model.size, model.definitions) == (6, (GAUSS,))
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").predict([[1]]) == pytest.approx([3 / np.e])


def test_the_default_search_fits_constants_within_a_definition():
    y = 2.5 * np.exp(-((1.7 * STEPS - 4.3) ** 2))
    model = fit(X, y, operators=["default", GAUSS], generations=150).model_
    assert model.r2 > 1 - 1e-15
    assert (model.size, model.definitions) == (8, (GAUSS,))


@pytest.mark.parametrize(
    ("operators", "words"),
    [
        (["f(u)"], "write it as in"),
        (["sin(u) = u*u"], "'sin' cannot be its name"),
        (["f(u, v, w) = u + v + w"], "one or two arguments"),
        (["f(u, v) = u + 1"], "does not use 'v'"),
        (["f(u) = u"], "2 to 60 nodes"),
        (["f(u) = u*u*u*u", "g(u) = " + "f(" * 30 + "u" + ")" * 30], "2 to 60 nodes"),
        (["f(u) = f(u) + 1"], "unknown operator 'f'"),
        (["f(u) = u + x0"], "unknown variable 'x0'"),
        (["f(u) = __import__('os')"], "unknown operator"),
        (["f(u) = u + 1", "f(u) = u + 2"], "two definitions"),
        ([f"f{i}(u) = u + {i}" for i in range(9)], "at most 8"),
    ],
)
def test_a_bad_definition_is_explained(operators, words):
    with pytest.raises(InputError, match=words):
        fit(X, STEPS, operators=operators)


def test_definitions_are_refused_where_they_cannot_run():
    with pytest.raises(InputError, match="built-in"):
        Population.random(5, ["x"], operators=[GAUSS])
    with pytest.raises(InputError, match="built-in"):
        fit(X, STEPS, operators=[GAUSS], recipe="keijzer")


LIMITS = {
    "operators": ["add", "mul", "sin", "cos", "pow", GAUSS],
    "max_nesting": {"sin": {"sin": 0, "cos": 1}, "gauss": {"pow": 0}},
    "operator_costs": {"cos": 3, "gauss": 4},
    "constant_exponents": True,
    "max_size": 12,
}


@pytest.mark.parametrize(
    ("formula", "violation", "complexity"),
    [
        ("sin(x) + sin(cos(x) + cos(x))", None, 13),
        ("sin(x + 2.0*sin(x))", "max_nesting", 7),
        ("sin(cos(x + cos(x)))", "max_nesting", 10),
        ("cos(cos(sin(x)))", None, 8),
        ("gauss(x)**1.5", None, 7),
        ("gauss(x**1.5)", "max_nesting", 7),
        ("2.0**x", "constant_exponents", 3),
    ],
)
def test_what_the_limits_mean(formula, violation, complexity):
    constraints = syntax_of(Options(**LIMITS))
    program = parse(formula, ["x"], operators=constraints.operators)
    assert (constraints.violation_in(program), constraints.complexity(program)) == (
        violation,
        complexity,
    )


@each_strategy
def test_every_program_and_every_model_keeps_the_limits(backend, strategy):
    options = Options(**LIMITS, strategy=strategy, backend=backend, random_state=0)
    options.population_size, options.generations = 200, 6 if is_emulated(backend) else 60
    y = np.sin(3 * np.sin(STEPS)) + 2**STEPS / 10
    search, constraints = Search(Dataset.read(X, y), spec_of(options), 0), syntax_of(options)
    seen = set()
    for _ in search.generations():
        state = search.snapshot({}, whole=True).state
        part = state["evolution"] if strategy == "gp" else state["tasks"][0]["worker"]["islands"]
        seen.update(
            constraints.alphabet.programs(constraints.alphabet.restored(part["programs"], 12, 1))
        )
    assert {constraints.violation_in(program) for program in seen} == {None}
    assert max(map(constraints.complexity, seen)) == 12
    assert {name for program in seen for name, _ in program} >= set(constraints.operators)
    front = search.results().front
    assert {constraints.violation_in(record.program) for record in front} == {None}
    assert (np.diff([record.complexity for record in front]) > 0).all()
    assert front[-1].complexity == constraints.complexity(front[-1].program) <= 12 + 4


@each_strategy
@pytest.mark.parametrize("scale", [1, 1e5])
def test_a_costly_operator_gives_way_to_a_cheaper_form(backend, strategy, scale):
    options = {"operators": ["mul", "cube"], "operator_costs": {"cube": 10}, "max_size": 12}
    x = STEPS * scale
    model = fit(
        columns(x), 2 * x**3, backend, strategy=strategy, guesses=["x0*x0*x0"], **options
    ).model_
    assert (model.complexity, model.size, model.r2) == (7, 7, 1)


def test_a_cost_turns_the_choice():
    y = np.sin(STEPS / 4) + np.random.default_rng(0).normal(0, 0.002, 50)
    options = {"operators": ["add", "mul", "square", "sin"], "generations": 100}
    assert "sin" in fit(X, y, **options).model_.formula
    assert "sin" not in fit(X, y, operator_costs={"sin": 20}, **options).model_.formula


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_nesting": {"sine": {"sin": 0}}}, "max_nesting: .*did you mean 'sin'"),
        ({"max_nesting": {"sin": {"sin": -1}}}, "max_nesting cannot be -1"),
        ({"operator_costs": {"gauss": 2}}, "operator_costs: unknown operator"),
        ({"operator_costs": {"sin": 0}}, "operator_costs cannot be 0"),
        ({"guesses": "x0"}, "guesses cannot be 'x0'"),
        ({"guesses": ["2*x1"]}, "guesses: .*unknown variable 'x1'"),
        ({"guesses": ["-atan(x0)"]}, "needs atan among the operators"),
        ({"guesses": ["sin(x0 + cos(x0))"], "max_size": 4}, "size 5, and max_size is 4"),
        ({"guesses": ["x0**x0"], "constant_exponents": True}, "goes against constant_exponents"),
    ],
)
def test_a_bad_limit_or_guess_is_explained(options, words):
    with pytest.raises(InputError, match=words):
        fit(X, STEPS, **options)


@pytest.mark.parametrize("scale", [1, 1e12])
def test_a_guess_has_its_constants_fitted_at_once(backend, scale):
    frame = pd.DataFrame({"flow rate": STEPS * scale, "b": np.cos(7 * STEPS)})
    y = 1.7 * np.exp(-0.45 * STEPS) * np.sin(3.1 * frame["b"] + 0.2) + 4
    guess = f"2*exp(-`flow rate`/{2 * scale})*sin(3*b + 0.1)"
    assert fit(frame, y, backend, generations=1).model_.r2 < 0.99
    assert fit(frame, y, backend, generations=1, guesses=[guess]).model_.r2 > 1 - 1e-14


@pytest.mark.parametrize("scaling", ["linear", "none", "multiple"])
@each_strategy
def test_the_front_is_at_least_as_good_as_a_guess(backend, strategy, scaling):
    guess = "2.5*tanh(x0 - 3)/(1 + x0**2) - 0.25*cos(x0)**3 + 1"
    y = evaluate(parse(guess, ["x0"]), X)
    options = {"strategy": strategy, "scaling": scaling, "operators": ALL_OPERATORS}
    assert fit(X, y, backend, generations=1, guesses=[guess], **options).model_.r2 > 1 - 1e-14


def test_a_guess_with_a_pole_gets_a_warning():
    with pytest.warns(match="interval_arithmetic"):
        fit(X, STEPS, generations=1, guesses=["1/(x0 - 2.03)"], interval_arithmetic=True)


@pytest.mark.parametrize("strategy", ["auto", "gp"])
@pytest.mark.parametrize("largest", [5, 5000])
def test_a_guess_is_kept_under_keijzers_recipe(strategy, largest):
    x = np.linspace(0.1, largest, 60)
    options = {"recipe": "keijzer", "strategy": strategy, "generations": 1}
    y = 2 * x**2 + 5 * np.sin(x)
    model = fit(x[:, None], y, guesses=["2*x0**2 + 5*sin(x0)"], **options).model_
    np.testing.assert_allclose(model.predict(x[:, None]), y, rtol=1e-12)
