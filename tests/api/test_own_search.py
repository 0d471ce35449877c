"""The calls that a search of one's own is made of."""

import pickle
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import ALL_OPERATORS, ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import curve_fit

from gpusr import Evaluator, InputError, Population, load
from gpusr.api.randomness import Stream
from gpusr.backends.signatures import MUTATIONS
from gpusr.data.arrays import to_host

AB = ["a", "b"]
X = np.random.default_rng(0).uniform(1, 5, (60, 2))
Y = 2.5 * X[:, 0] * np.exp(-0.7 * X[:, 1]) + 1
NOISY = Y + np.random.default_rng(1).normal(0, 0.02, len(Y))
SEEDS = st.integers(0, 2**63 - 1)
OPERATOR_SETS = st.sets(st.sampled_from(ALL_OPERATORS), min_size=1, max_size=4)


def host(array):
    return to_host(array, "array")


def parsed(*formulas, device="cpu", **options):
    return Population.parse(formulas, AB, **options).to(device)


def node_names(population):
    return {node.name for program in population.to("cpu")._tensors.programs() for node in program}


@given(
    first=OPERATOR_SETS,
    second=OPERATOR_SETS,
    kinds=st.sets(st.sampled_from(MUTATIONS), min_size=1),
    sizes=st.tuples(*[st.sampled_from([1, 2, 3, 8, 31, 255])] * 2),
    seed=SEEDS,
)
def test_children_are_valid_trees_within_the_mothers_size(first, second, kinds, sizes, seed):
    mothers = Population.random(50, AB, operators=first, max_size=sizes[0], seed=seed)
    fathers = Population.random(50, AB, operators=second, max_size=sizes[1], seed=seed)
    before = mothers.formulas()
    for children in (
        mothers.crossover(fathers, seed),
        mothers.mutate(seed, kinds=kinds, operators=second),
    ):
        checked = Population(children.opcodes, children.operands, children.lengths, variables=AB)
        assert children.opcodes.shape == (50, sizes[0])
        np.testing.assert_array_equal(checked.opcodes, children.opcodes)
        np.testing.assert_array_equal(checked.operands, children.operands)
        assert node_names(children) <= {*first, *second, "constant", "variable"}
    assert mothers.formulas() == before


def test_a_seed_gives_the_same_children_on_either_device(cuda):
    losses, broods = np.random.default_rng(0).normal(size=300), []
    for device in ("cpu", "cuda"):
        population = Population.random(300, AB, seed=0, device=device)
        scores = Evaluator(X, Y, backend=device).score(population)
        mothers, fathers = (population[scores.tournament(200, seed=s, by=losses)] for s in (1, 2))
        children = mothers.crossover(fathers, 3).mutate(4, max_size=40)
        joined = Population.concatenate([population[:5], children])
        assert joined.device == device
        broods.append(joined.formulas())
    assert broods[0] == broods[1]
    assert len(set(broods[0])) > 150


def test_crossover_puts_a_part_of_the_father_into_the_mother():
    mothers, fathers = parsed(*["sin(a)"] * 200), parsed(*["cos(b)"] * 200)
    assert set(mothers.crossover(fathers, 0)) == {"b", "cos(b)", "sin(b)"}
    assert "sin(cos(b))" in mothers.crossover(fathers, 0, max_size=3)
    assert 130 < mothers.crossover(fathers, 0, probability=0.25).formulas().count("sin(a)") < 170


@pytest.mark.parametrize(
    ("kind", "formula", "pattern"),
    [
        ("hoist", "sin(a + b)", r"a \+ b|a|b|sin\((a|b)\)"),
        ("insert", "sin(a)", r"exp\(sin\(a\)\)|sin\(exp\(a\)\)"),
        ("point", "a + sin(b)", r"a \+ exp\(b\)|[^a].* \+ sin\(b\)|a \+ sin\([^b].*\)"),
        ("constant", "2.0*a", r"-?[\d.]+\*a"),
        ("constant", "a + 0.0", r"a \+ -?\d.*"),
    ],
)
def test_each_kind_of_mutation_makes_only_its_own_edit(kind, formula, pattern):
    children = parsed(*[formula] * 99, max_size=9).mutate(0, kinds=[kind], operators=["exp"])
    changed = [child for child in children if child != formula]
    assert len(changed) > 90
    assert [child for child in changed if not re.fullmatch(pattern, child)] == []


def test_a_mutation_that_cannot_be_made_leaves_a_copy():
    assert set(parsed(*["a*b"] * 50).mutate(0, kinds=["constant", "insert"])) == {"a*b"}


def test_mutation_keeps_to_the_operators_that_the_population_was_drawn_from():
    drawn = Population.random(200, AB, operators=["add", "tanh"], seed=0)
    joined = Population.concatenate([parsed("a"), drawn[::2], drawn[[3, 3]]])
    for population in (joined, pickle.loads(pickle.dumps(joined))):
        names = node_names(population.crossover(population, 0).mutate(0))
        assert names == {"add", "tanh", "constant", "variable"}


def test_a_generator_gives_each_call_a_new_seed():
    population = Population.random(50, AB, seed=0)
    first, again = (np.random.default_rng(0) for _ in range(2))
    children = [population.mutate(rng).formulas() for rng in (first, first, again)]
    assert children[0] == children[2] != children[1]


def test_concatenation_keeps_the_order_and_takes_the_greatest_size(backend):
    parts = [["a"], [], ["a*b + 2.0", "sin(b)"]]
    joined = Population.concatenate(parsed(*part, device=backend) for part in parts)
    assert (joined.formulas(), joined.max_size) == (["a", "a*b + 2.0", "sin(b)"], 5)
    assert not host(joined.opcodes)[0, 1:].any()


def test_a_selection_does_not_follow_later_changes_to_its_indices(backend):
    population = parsed("a", "b", "a*b", device=backend)
    upload = population._backend.upload
    indices = upload(np.array([2, 0, 0]))
    chosen = population[indices]
    indices[:] = 99
    assert chosen.mutate(probability=0).formulas() == chosen.formulas() == ["a*b", "a", "a"]
    assert population[upload(np.array([-1, 1], np.int32))].formulas() == ["a*b", "b"]
    assert population[upload(np.array([5, 1, 7])).argmin()] == "b"
    with pytest.raises(IndexError):
        population[upload(np.array([0, 3]))]


def test_tournaments_are_won_as_often_as_the_ranks_say(backend):
    population = parsed("log(-a)", "a", "a*exp(-0.7*b)", "a/b", device=backend)
    scores = Evaluator(X, Y, backend=backend).score(population)
    shares = np.bincount(host(scores.tournament(4000, size=2, seed=0))) / 4000
    np.testing.assert_allclose(shares, np.array([1, 3, 7, 5]) / 16, atol=0.03)


def test_a_tournament_prefers_the_shorter_of_equals_and_takes_other_losses(backend):
    population = parsed("a + 0*b", "a", "b", "a*b", device=backend)
    scores = Evaluator(X, X[:, 0] + NOISY / 9, backend=backend).score(population)
    assert set(host(scores.tournament(20, 99, 0))) == {1}
    for by, winner in [([np.nan, -1, -2, 0], 2), (10**12 - np.arange(4), 3)]:
        assert set(host(scores.tournament(20, 99, 0, by=by))) == {winner}


class Draws:
    """The kernels' random numbers for one choice."""

    GOLDEN = 0x9E3779B97F4A7C15

    def __init__(self, seed, stream, choice):
        self.counter = self.mix(self.mix(self.mix(seed + self.GOLDEN) + stream) + choice)

    @staticmethod
    def mix(x):
        for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
            x %= 2**64
            x = (x ^ x >> shift) * factor
        return x

    def ahead(self, skipped):
        return self.mix(self.counter + (int(skipped) + 1) * self.GOLDEN) >> 32

    def below(self, bound):
        drawn, self.counter = self.ahead(0), self.counter + self.GOLDEN
        return drawn * bound >> 32


def plain_lexicase(errors, epsilons, draws):
    pool, order = np.arange(len(errors)), [*range(errors.shape[1])]
    for step in range(len(order)):
        drawn = step + draws.below(len(order) - step)
        order[step], order[drawn] = order[drawn], order[step]
        on_row = errors[pool, order[step]]
        pool = pool[on_row <= on_row.min() + epsilons[order[step]]]
        if len(pool) == 1:
            break
    return min(pool, key=draws.ahead)


@pytest.mark.parametrize("epsilon", [None, 0, 0.3])
@pytest.mark.parametrize(("programs", "rows"), [(150, 25), (33, 1), (2, 60)])
def test_lexicase_picks_what_numpy_picks(backend, dtype, programs, rows, epsilon):
    population = Population.random(programs, AB, max_size=9, seed=1, device=backend)
    evaluator = Evaluator(X, NOISY, backend=backend, dtype=dtype)
    scores, sample = evaluator.score(population), np.arange(60)[::-1][:rows]
    valid = np.flatnonzero(host(scores.valid))
    outputs = host(evaluator.predict(population))[valid][:, sample]
    slopes, intercepts = (host(each)[valid, None] for each in (scores.slope, scores.intercept))
    errors = np.abs(slopes * outputs + intercepts - NOISY[sample])
    deviations = np.median(np.abs(errors - np.median(errors, axis=0)), axis=0)
    epsilons = deviations if epsilon is None else np.full(rows, epsilon)
    expected = [plain_lexicase(errors, epsilons, Draws(7, Stream.LEXICASE, i)) for i in range(70)]
    found = evaluator.lexicase(population, 70, 7, rows=sample, epsilon=epsilon)
    assert host(found).tolist() == valid[expected].tolist()


def test_lexicase_favours_specialists_and_shares_out_ties():
    table, y = np.array([[1.0, 0, 0], [1, 1, 9]]).T, np.array([1.0, 1, 5])
    population = parsed("a", "a", "b - a", "log(a - 2)")
    evaluator = Evaluator(table, y, sample_weight=[1, 1, 0], fit_intercept=False)
    counts = Counter(evaluator.lexicase(population, 4000, 0, epsilon=0).tolist())
    np.testing.assert_allclose([counts[i] for i in range(4)], [1000, 1000, 2000, 0], rtol=0.1)
    assert set(evaluator.lexicase(population[[3, 3]], 50, 0)) == {0, 1}


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_fitting_makes_no_program_worse_and_returns_its_own_scores(backend, dtype, fit_intercept):
    options = {"backend": backend, "dtype": dtype, "fit_intercept": fit_intercept}
    evaluator = Evaluator(X, NOISY, sample_weight=np.arange(60) % 3, **options)
    population = Population.random(
        120, AB, operators=[*"+-*/", "sin", "pow"], seed=0, device=backend
    )
    before = host(evaluator.score(population).scaled_mse), population.formulas()
    fitted, scores = evaluator.fit_constants(population)
    for name, array in vars(evaluator.score(fitted)).items():
        np.testing.assert_array_equal(host(array), host(getattr(scores, name)))
    assert (host(scores.scaled_mse) <= before[0]).all()
    assert (host(scores.scaled_mse) < 0.99 * before[0]).sum() > 15
    assert (population.formulas(), fitted.device) == (before[1], backend)
    np.testing.assert_array_equal(host(fitted.opcodes), host(population.opcodes))


@pytest.mark.parametrize("device", ["cpu", None])
def test_fitting_finds_the_constants_of_columns_in_any_order(backend, device):
    table = pd.DataFrame({"other": Y, "b": X[:, 1], "a": X[:, 0]})
    evaluator = Evaluator(table, Y, backend=backend)
    for variables in (AB, AB[::-1]):
        population = Population.parse(["a*exp(-0.3*b)", "a"], variables).to(device or backend)
        fitted, scores = evaluator.fit_constants(population)
        found = [host(each)[0] for each in (scores.slope, scores.intercept)]
        np.testing.assert_allclose([host(fitted.operands)[0, 1], *found], [-0.7, 2.5, 1], 1e-4)
        assert fitted[1] == "a"
        assert set(host(evaluator.lexicase(fitted, 9, 0))) == {0}


@pytest.mark.parametrize(
    ("formula", "a"), [("a**4", X[:, 0] - 3), ("a**1.5", np.maximum(X[:, 0] - 2, 0))]
)
def test_an_exponent_without_a_derivative_leaves_other_constants_free(backend, dtype, formula, a):
    table, y = np.column_stack([a, X[:, 1]]), eval(formula) * np.exp(-0.7 * X[:, 1])
    evaluator = Evaluator(table, y, backend=backend, dtype=dtype)
    fitted, _ = evaluator.fit_constants(parsed("b**1.2", "a", f"{formula}*exp(-0.3*b)"))
    assert fitted.operands[2, 3] == pytest.approx(-0.7, 1e-4)


def test_lexicase_heeds_the_weights_of_a_short_table():
    is_heavy = np.arange(60) < 10
    evaluator = Evaluator(X, np.where(is_heavy, *X.T), sample_weight=is_heavy + 1e-9)
    assert set(evaluator.lexicase(parsed("b", "a", "a + b"), 200, 0)) == {1}


def test_a_model_keeps_a_term_that_rounding_decides():
    population = parsed("a*exp(-0.7*b) + 0.01*sin(exp(exp(b)))")
    assert Evaluator(X, Y).model(population, 0).r2 > 0.999


def test_a_model_has_the_constants_and_errors_of_curve_fit(backend, tmp_path):
    evaluator = Evaluator(X, pd.Series(NOISY, name="rate"), backend=backend)
    fitted, scores = evaluator.fit_constants(parsed("b", "2.0*a*exp(-0.3*b)", device=backend))
    model = pickle.loads(pickle.dumps(evaluator)).model(fitted, scores.scaled_mse.argmin())
    factor = host(fitted.operands)[1, 0]
    values, covariance = curve_fit(
        lambda X, s, k, c: s * factor * X[:, 0] * np.exp(k * X[:, 1]) + c, X, NOISY, [1, -1, 1]
    )
    table = model.parameters.to_frame()
    np.testing.assert_allclose(table.value, values, 1e-4)
    np.testing.assert_allclose(table.error, np.sqrt(np.diag(covariance)), 1e-3)
    assert model.mse == pytest.approx(np.mean((model.predict(X) - NOISY) ** 2), rel=1e-12)
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(load(tmp_path / "model.json").interval(X), model.interval(X))
    assert {str(symbol) for symbol in model.sympy().free_symbols} == {"a", "b"}


def test_a_model_takes_the_table_that_the_evaluator_had():
    wide, frame = np.column_stack([X, Y]), pd.DataFrame({"b": X[:, 1], "z": Y, "a": X[:, 0]})
    for table, variables in [(wide, ["x2", "b"]), (frame, AB)]:
        population = Population.parse([f"{variables[0]}*exp(-0.7*b)"], variables)
        model = Evaluator(table, Y).model(population, -1)
        np.testing.assert_allclose(model.predict(table), Y, 1e-13)
        assert len(set(model.variables)) == 3


def test_constant_and_undefined_programs_as_models():
    population = parsed("sin(a)**2 + cos(a)**2", "log(a - 2)", "a - a", "3.0")
    np.testing.assert_allclose(Evaluator(X, Y).model(population, 0).predict(X), Y.mean())
    without = Evaluator(X, Y, fit_intercept=False)
    assert not without.model(population, 2).predict(X).any()
    np.testing.assert_allclose(without.model(population, 3).predict(X), Y.mean())
    assert without.model(population, 3).parameters["b1"].value == pytest.approx(Y.mean() / 3)
    with pytest.raises(InputError, match="not finite on every row"):
        without.model(population, 1)
    assert Evaluator(X, Y, sample_weight=X[:, 0] > 2).model(population, 1).r2 > 0


def test_empty_populations_pass_through_every_call(backend):
    evaluator, empty = Evaluator(X, Y, backend=backend), parsed(device=backend)
    fitted, scores = evaluator.fit_constants(empty)
    mothers, fathers = fitted[scores.tournament(0)], fitted[evaluator.lexicase(fitted, 0)]
    assert len(Population.concatenate([mothers.crossover(fathers).mutate()])) == 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda e, p: p.crossover(p[:1]), "2 mothers and 1 fathers"),
        (lambda e, p: p.crossover(p[0]), "expected a Population, not str"),
        (lambda e, p: p.crossover(Population.parse(AB, AB[::-1])), "different variables"),
        (lambda e, p: p.crossover(p, probability=2), "from 0 to 1"),
        (lambda e, p: p.crossover(p, -1), "seed"),
        (lambda e, p: p.mutate(kinds=["hoists"]), "did you mean 'hoist'"),
        (lambda e, p: p.mutate(kinds=[]), "one or more of: subtree"),
        (lambda e, p: p.mutate(operators=["f(u) = u*u"]), "only built-in"),
        (lambda e, p: p.mutate(max_size=2), "max_size must be from 3 to 255"),
        (lambda e, p: Population.concatenate(p), "list of one or more"),
        (lambda e, p: Population.concatenate([]), "list of one or more"),
        (lambda e, p: Population.concatenate([p, Population.parse("c", ["c"])]), "variables"),
        (lambda e, p: e.score(p).tournament(2.5), "whole number"),
        (lambda e, p: e.score(p).tournament(2, size=0), "size must be from 1"),
        (lambda e, p: e.score(p).tournament(2, by=[1]), "each of the 2 programs"),
        (lambda e, p: e.score(p[:0]).tournament(1), "empty"),
        (lambda e, p: e.lexicase(p, 2, rows=0), "rows must be from 1"),
        (lambda e, p: e.lexicase(p, 2, rows=[60]), "indices from 0 to 59"),
        (lambda e, p: e.lexicase(p, 2, epsilon=np.nan), "epsilon"),
        (lambda e, p: e.fit_constants(p, -1), "iterations"),
        (lambda e, p: e.model(p, [0, 1]), "one whole number"),
    ],
)
def test_bad_arguments_are_explained(call, words):
    with pytest.raises(InputError, match=words):
        call(Evaluator(X, Y), parsed("a", "a*b"))


def test_populations_on_different_devices_are_refused(cuda):
    here, there = parsed("a"), parsed("a", device="cuda")
    for call in (lambda: here.crossover(there), lambda: Population.concatenate([there, here])):
        with pytest.raises(InputError, match=r"different devices \(cpu and cuda\)"):
            call()


def test_the_manuals_loop_copies_no_population_to_or_from_the_host(emulator):
    page = (ROOT / "docs" / "own-search.md").read_text("utf-8")
    loop, selection = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]

    def traffic(count):
        emulator.traffic.clear()
        code = (loop + selection).replace("range(30)", "range(3)").replace("500", "20")
        names = {"print": lambda *_, **__: None}
        exec(code.replace("2000", str(count)).replace("995", str(count // 2 - 5)), names)
        assert (names["population"].device, len(names["population"])) == ("cuda", count)
        return emulator.traffic.copy()

    few, many = traffic(60), traffic(200)
    assert few == many
    assert many["downloaded"] < 400
