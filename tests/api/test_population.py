"""Parsing, printing, random generation, and the checks on a caller's own tensors."""

import copy
import pickle
import re

import numpy as np
import pytest
from helpers import ALL_OPERATORS, reference
from hypothesis import given
from hypothesis import strategies as st

from gpusr import Evaluator, InputError, Population
from gpusr.expression.parsing import parse
from gpusr.expression.tensors import pack

XY = ["x", "y"]
SEEDS = st.integers(0, 2**63 - 1)


def assert_same_programs(one, other):
    assert one._tensors.programs() == other._tensors.programs()


@given(seed=SEEDS, variables=st.lists(st.text(max_size=6), min_size=1, max_size=4, unique=True))
def test_printing_and_parsing_round_trip(seed, variables):
    population = Population.random(20, variables, operators=ALL_OPERATORS, max_size=40, seed=seed)
    assert_same_programs(Population.parse(population.formulas(), variables), population)


@given(value=st.floats(allow_nan=False, allow_infinity=False))
def test_constants_round_trip_exactly(value):
    population = Population.parse([f"{value!r}", f"-({value!r})", f"({value!r})**x"], XY)
    again = Population.parse(population.formulas(), XY)
    assert population.operands[0, 0] == value
    assert again.operands.tobytes() == population.operands.tobytes()


@given(seed=SEEDS)
def test_the_text_means_in_python_what_the_program_means(seed):
    X = np.random.default_rng(0).uniform(0.5, 2, (5, 2))
    operators = ["add", "sub", "mul", "div", "neg", "inv", "square", "pow", "sin"]
    population = Population.random(20, XY, operators=operators, max_size=9, seed=seed)
    for formula, expected in zip(population, reference(population, X), strict=True):
        if np.isfinite(expected).all() and "x" in formula:
            with np.errstate(all="ignore"):
                found = eval(formula, {"sin": np.sin, "x": X[:, 0], "y": X[:, 1]})
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12, err_msg=formula)


@pytest.mark.parametrize(
    ("typed", "printed", "size"),
    [
        (" x*sin( y )\n", "x*sin(y)", 4),
        ("x - (y - 2)", "x - (y - 2.0)", 5),
        ("-x**2", "-x**2", 3),
        ("(-x)**3", "(-x)**3", 3),
        ("2**-x**y", "2.0**(-x**y)", 6),
        ("-x^2", "-x**2", 3),
        ("y*x^2+1", "y*x**2 + 1.0", 6),
        ("2^-x^y", "2.0**(-x**y)", 6),
        ("x^y**2/-2^x", "x**(y**2)/-2.0**x", 9),
        ("ln(x) + log10(y)", "log(x) + log10(y)", 5),
        ("erf(sinh(x)/cosh(y))", "erf(sinh(x)/cosh(y))", 6),
        ("1/x/y", "1/x/y", 4),
        ("+x*-1.5e3", "x*-1500.0", 3),
        ("max(square(x), pi)", "max(x**2, 3.141592653589793)", 4),
    ],
)
def test_syntax(typed, printed, size):
    population = Population.parse([typed], XY)
    assert (population[0], population.lengths[0]) == (printed, size)


def test_any_column_name_is_a_variable():
    variables = [
        "pi",
        "sin",
        "lambda",
        "flow rate",
        "T (K)",
        "a`b[0]",
        "\u00b5",
        "\u03bc",
        "Δt",
        "_",
    ]
    text = "pi*sin(sin) + `lambda` + `flow rate`/`T (K)` + `a``b[0]` + `\u00b5` - \u03bc + Δt*_"
    population = Population.parse([text], variables)
    assert population[0] == text
    is_variable = population.opcodes == Population.opcode("variable")
    assert population.operands[is_variable].tolist() == list(range(10))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sine(x)", "unknown operator 'sine'; did you mean 'sin'"),
        ("x % y", "unknown operator 'Mod'"),
        ("x + z", "unknown variable 'z'; choose from: x, y"),
        ("x^^2", "Python's syntax"),
        ("sin(x, y)", "sin takes 1 argument"),
        ("2x", "Python's syntax"),
        ("", "Python's syntax"),
        ("x\0", "Python's syntax"),
        ("1e999", "too large"),
        ("9" * 400, "too large"),
        ("True", "only numbers"),
        ("-'x'", "only numbers"),
        ("2j", "only numbers"),
        ("x.real", "only numbers"),
        ("_['x']", "square brackets"),
        ("sin(`x` `y`)", "Python's syntax"),
        ("y `x`", "Python's syntax"),
        ("+".join("x" * 129), "too long: 257 nodes, and the limit is 255"),
        ("+".join("x" * 50_000), "too long"),
        ("-" * 50_000 + "x", "too long"),
        ("sin(" * 300 + "x" + ")" * 300, "too deep"),
        (3, "must be text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_formula_is_explained(text, words):
    with pytest.raises(InputError, match=words) as raised:
        Population.parse(["x", text], XY)
    assert len(str(raised.value)) < 300


def test_parsing_executes_nothing(tmp_path):
    marker = tmp_path / "marker"
    for text in [f"open({str(marker)!r}, 'w')", f"sin(__import__('os').mkdir({str(marker)!r}))"]:
        with pytest.raises(InputError):
            Population.parse([text], XY)
    assert not marker.exists()


@given(
    seed=SEEDS,
    operators=st.sets(st.sampled_from(ALL_OPERATORS), min_size=1),
    low=st.integers(1, 250),
)
def test_random_trees_are_valid_and_within_bounds(seed, operators, low):
    population = Population.random(
        30, XY, operators=operators, min_size=low, max_size=low + 5, seed=seed
    )
    assert population.opcodes.shape == (30, low + 5)
    assert low <= population.lengths.min()
    copied = Population(population.opcodes, population.operands, population.lengths, variables=XY)
    assert_same_programs(copied, population)


def test_random_trees_cover_every_size_and_follow_the_seed():
    first, longer, other = (
        Population.random(n, XY, seed=s) for n, s in [(999, 1), (2000, 1), (999, 2)]
    )
    assert set(first.lengths) == set(range(1, 32))
    assert first.formulas() == longer[:999].formulas() != other.formulas()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"operators": ["add", "sinn"]}, "did you mean 'sin'"),
        ({"operators": "add"}, "list of one or more"),
        ({"operators": ["add"], "min_size": 4, "max_size": 4}, "no tree of 4 nodes"),
        ({"max_size": 256}, "max_size must be from 1 to 255"),
        ({"count": -1}, "number of programs"),
        ({"count": 1e3}, "whole number"),
        ({"variables": ["x", "x"]}, "'x' is used 2 times"),
        ({"variables": "xy"}, "list of one or more names"),
        ({"device": "gpu"}, "unknown device"),
    ],
)
def test_bad_generation_options_are_explained(options, words):
    with pytest.raises(InputError, match=words):
        Population.random(**{"count": 3, "variables": XY} | options)


C, V, ADD, SIN = map(Population.opcode, ["constant", "variable", "add", "sin"])


@pytest.mark.parametrize(
    ("opcodes", "operands", "lengths", "words"),
    [
        ([[V, ADD, V]], [[0, 0, 0]], [3], "program 0, node 1: an operator lacks an argument"),
        ([[SIN]], [[0]], [1], "lacks an argument"),
        ([[V, V, SIN]], [[0, 0, 0]], [3], "left over"),
        ([[V, 0, SIN]], [[0, 0, 0]], [3], "unknown opcode"),
        ([[256 + V]], [[0]], [1], "unknown opcode"),
        ([[-1]], [[0]], [1], "unknown opcode"),
        ([[V], [V]], [[0], [0]], [1, 2], "program 1: its length"),
        ([[V]], [[0]], [0], "its length"),
        ([[V]], [[0]], [2**32 + 1], "its length"),
        ([[V]], [[2]], [1], "index must be whole, from 0 to 1"),
        ([[V]], [[-1]], [1], "index"),
        ([[V]], [[0.5]], [1], "index"),
        ([[C]], [[np.nan]], [1], "NaN"),
        ([[float(V)]], [[0]], [1], "must be integers"),
        ([V], [0], [1], "opcodes must be"),
        ([[V]], [[0, 0]], [1], "shape"),
        ([[V], [V, SIN]], [[0]], [1], "rectangular"),
        ([[V] * 256], [[0] * 256], [1], "1 to 255"),
    ],
)
def test_malformed_tensors_are_refused(opcodes, operands, lengths, words):
    with pytest.raises(InputError, match=words):
        Population(opcodes, operands, lengths, variables=XY)


def test_a_callers_tensors_are_copied_and_cleaned():
    opcodes = np.asfortranarray([[V, C, ADD, 99], [V, SIN, -5, 0]])
    operands = np.asfortranarray([[1, 2.5, np.nan, 7], [0, 0, 0, 0]])
    population = Population(opcodes, operands, [3, 2], variables=XY)
    opcodes[:], operands[:] = ADD, 50
    assert list(population) == ["y + 2.5", "sin(x)"]
    assert Evaluator([[0, 1]], [0]).predict(population).tolist() == [[3.5], [0]]


def test_tensors_are_read_only():
    population = Population.random(5, XY, seed=0)
    for made in (
        population,
        population[1:3],
        copy.deepcopy(population),
        pickle.loads(pickle.dumps(population)),
    ):
        assert made[-1] in population.formulas()
        for array in (made.opcodes, made.operands, made.lengths):
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.setflags(write=True)


def test_selections_at_the_edges():
    population = Population.parse(["x", "2.0*x"], ["x"])
    assert (population[-1], len(population[[]])) == ("2.0*x", 0)
    with pytest.raises(IndexError, match="no program 2 in a population of 2"):
        population[2]


def test_a_different_function_is_not_offered_as_a_spelling():
    with pytest.raises(InputError, match="'exp2'; choose from"):
        Population.parse(["exp2(x)"], ["x"])
    with pytest.raises(InputError, match=r"'log2'; write log\(u\)/log\(2\)$"):
        Population.parse(["log2(x)"], ["x"])


WORDS = ["x", "y", "`x`", "`a``b`", "é", "pi", "sin(", "min(", "ln(", "(", ")", ",", " ", "-", "+"]
WORDS += ["*", "/", "**", "^", "0", "1", "2", "3", "2.0", ".5", "e", "1e3", "0x1", "_", "`", "\0"]
TEXTS = st.recursive(
    st.sampled_from(["x", "`a``b`", "é", "pi", "0", "1", "2", "3", "1.0", "2.", "1e-320", "007"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["({})", "-{}", "- {}", "+{}", "sin({})", "min({},{})", "{}**{}", "{}^{}", "{} / {}"]
            + [f"{{}}{sign}{{}}" for sign in "+-*/"]
        ),
        inner,
        inner,
    ),
    max_leaves=8,
)


@given(st.lists(TEXTS | st.lists(st.sampled_from(WORDS), max_size=7).map("".join), min_size=30))
def test_bulk_parsing_reads_what_the_parser_of_one_formula_reads(texts):
    variables = ["x", "y", "a`b", "é", "e"]
    for text in texts:
        try:
            expected = parse(text, variables)
        except InputError as error:
            with pytest.raises(InputError, match=re.escape(str(error))):
                Population.parse([text], variables)
        else:
            found = Population.parse(["x", text], variables)._tensors[1:]
            assert found.programs() == [expected], text
            assert found.operands.tobytes() == pack([expected]).operands.tobytes(), text


def test_printed_formulas_and_those_of_deap_need_no_parsing_in_python(monkeypatch):
    variables = ["x", "flow `rate`", "Δt"]
    texts = Population.random(500, variables, operators=ALL_OPERATORS, seed=0).formulas()
    monkeypatch.setattr("gpusr.evaluation.bulk_parsing.parse", None)
    assert Population.parse(texts, variables).formulas() == texts
    assert Population.parse("add(mul(x, -1), neg(2e-05))", variables)[0] == "x*-1.0 + -(2e-05)"


def test_a_formula_beyond_the_given_size_is_refused():
    with pytest.raises(InputError, match=r"'x\*y'.* 3 nodes, and the limit is 2"):
        Population.parse(["x**2", "x*y"], XY, max_size=2)
