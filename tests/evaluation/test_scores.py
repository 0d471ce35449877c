"""The numerical contract of `Evaluator.score`."""

import pickle

import numpy as np
import pytest
from helpers import (
    ALL_OPERATORS,
    STATISTICS,
    STEPS,
    assert_same_scores,
    assert_statistics,
    columns,
    is_emulated,
    names,
    predict,
    reference,
    score,
)
from hypothesis import given
from hypothesis import strategies as st

from gpusr import Evaluator, Population
from gpusr.backends.cpu import SIMD_LEVELS

TOLERANCE = {"float32": 2e-5, "float64": 1e-11}


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 3, (rows, 3)).astype(np.float32).astype(float)
    return X, X[:, 0] * X[:, 1] + rng.normal(size=rows)


def check_against_outputs(formulas, X, y, dtype="float32", weights=None, **options):
    evaluator = Evaluator(X, y, dtype=dtype, sample_weight=weights, **options)
    population = Population.parse(formulas, names(X))
    scores, intercept = evaluator.score(population), options.get("fit_intercept", True)
    for index, outputs in enumerate(evaluator.predict(population)):
        assert_statistics(scores, index, outputs, y, weights, intercept, TOLERANCE[dtype])
    return scores


@pytest.mark.parametrize(
    "operators", [ALL_OPERATORS, ["add", "sub", "mul", "div"]], ids=["all", "basic"]
)
@pytest.mark.slow
def test_random_programs_match_the_reference(every_build, dtype, operators):
    X, y = table(100)
    count = 250 if is_emulated(every_build) else 1500
    population = Population.random(count, names(X), operators=operators, max_size=47, seed=3)
    evaluator = Evaluator(X, y, backend=every_build, dtype=dtype)
    scores, outputs = evaluator.score(population), evaluator.predict(population)
    np.testing.assert_array_equal(scores.valid, np.isfinite(outputs).all(axis=1))

    wide, narrow = reference(population, X), reference(population, X.astype(np.float32))
    finite = np.isfinite(wide).all(axis=1)
    with np.errstate(all="ignore"):
        size = np.abs(wide).max(axis=1) + 1e-300
        agreed = np.where(
            finite,
            np.abs(narrow - wide).max(axis=1) <= 1e-5 * size,
            ~np.isfinite(narrow).all(axis=1),
        )
        error = np.abs(outputs - wide).max(axis=1) / size
    assert agreed.mean() > 0.85
    assert (agreed & finite).mean() > 0.1
    # The last bit of tan decides whether acos(tan(atan(1))) is defined.
    agreed &= [not ("tan(atan(" in formula and "acos" in formula) for formula in population]
    np.testing.assert_array_equal(scores.valid[agreed], finite[agreed])
    assert error[agreed & finite].max() < (1e-3 if dtype == "float32" else 1e-11)
    for index in np.flatnonzero(agreed & finite):
        if wide[index].std() > 1e-4 * size[index]:
            assert_statistics(scores, index, outputs[index], y, tolerance=TOLERANCE[dtype])


@pytest.mark.parametrize("rows", [2, 31, 64, 65, 129, 256, 513, 4097, 70_001])
@pytest.mark.parametrize("weighted", [False, True])
def test_any_number_of_rows(backend, dtype, rows, weighted):
    X, y = table(rows)
    weights = np.random.default_rng(1).uniform(0.01, 3, rows) if weighted else None
    formulas = ["x0*x1 + x2*x0", "1000 + x1/3", "exp(9*x2)"]
    check_against_outputs(formulas, X, y, dtype, weights, backend=backend)
    check_against_outputs(formulas, X, 2 * X[:, 1], dtype, weights, backend=backend)


@pytest.mark.parametrize("size", [5, 11, 23, 47, 95, 191])
def test_programs_that_need_the_whole_stack(every_build, dtype, size):
    X, y = table(500)
    level, leaves = "sin(x0)", iter(range(1000))
    while 2 * len(Population.parse([level], names(X)).opcodes[0]) + 1 <= size:
        level = f"({level} - {level.replace('x0', f'x{1 + next(leaves) % 2}')})"
    population = Population.parse([level], names(X))
    assert population.lengths[0] == size
    outputs = Evaluator(X, y, backend=every_build, dtype=dtype).predict(population)
    np.testing.assert_allclose(outputs, reference(population, X), atol=1e-4)


@given(
    seed=st.integers(0, 2**32),
    rows=st.integers(1, 128),
    weighted=st.booleans(),
    fit_intercept=st.booleans(),
    scale=st.sampled_from([1e-25, 1, 1e25]),
    offset=st.sampled_from([0, 1e4]),
)
def test_keijzers_theorems(backend, dtype, seed, rows, weighted, fit_intercept, scale, offset):
    X, y = table(rows, seed)
    y = scale * (y + offset)
    weights = np.random.default_rng(seed).uniform(0.1, 2, rows) if weighted else np.ones(rows)
    population = Population.random(16, names(X), max_size=15, seed=seed)
    scores = Evaluator(
        X, y, sample_weight=weights, fit_intercept=fit_intercept, backend=backend, dtype=dtype
    ).score(population)
    scaled, plain, r = (
        a[scores.valid] for a in (scores.scaled_mse, scores.mse, scores.correlation)
    )
    variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    rounding = 1e-28 * np.mean(y**2)
    bound = variance if fit_intercept else np.average(y**2, weights=weights)
    assert (scaled <= plain * (1 + 1e-5) + rounding).all()
    assert (scaled <= bound * (1 + 1e-6) + rounding).all()
    assert (np.abs(r) <= 1).all()
    if fit_intercept:
        np.testing.assert_allclose(scaled, variance * (1 - r**2), atol=1e-6 * variance + rounding)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_statistics_survive_scale_and_offset(every_build, scale, fit_intercept):
    X, y = table(2500)
    formulas = ["1e25*x0", "1e-25*x0", "1000 + 0.01*x0", "1e38*x0", "1e-37*(x0 + 3)"]
    formulas += ["1e25*(1000 + x0)", "1e-25*(1000 + x0)", "1e17*x0", "1e-14*x0"]
    for target in (y, 1000 + 0.01 * y, X[:, 0]):
        check_against_outputs(
            formulas, X, scale * target, backend=every_build, fit_intercept=fit_intercept
        )


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="needs a wider reference")
def test_float64_survives_its_own_extremes(backend):
    X, y = table(2500)
    formulas = ["1e200*x0", "1e-200*x0", "5e307*x0", "1e12 + x0", "1e-305*x0"]
    for target in (y, 1e-140 * y, X[:, 0]):
        check_against_outputs(formulas, X, target, "float64", backend=backend)


def test_an_outlier_on_any_row_does_not_cancel_the_rest(backend):
    y = np.linspace(-1, 1, 101)
    for row in (0, 50, 100):
        X = columns(np.cos(y))
        X[row] = 1e30
        weights = np.ones(101)
        weights[row] = 1e-9
        check_against_outputs(["x0", "1/x0"], X, y, backend=backend)
        check_against_outputs(["x0", "1/x0"], X, y, weights=weights, backend=backend)


@pytest.mark.parametrize("rows", [100, 5000])
def test_near_perfect_fits_are_told_apart(every_build, dtype, rows):
    X, _ = table(rows)
    exponents = range(1, 7) if dtype == "float32" else range(1, 14)
    formulas = [f"x0 + 1e-{exponent}*x1" for exponent in exponents]
    y = 3 * X[:, 0] + 7
    scores = score([*formulas, "x0"], X, y, backend=every_build, dtype=dtype)
    shares = scores.scaled_mse / y.var()
    assert (np.diff(shares) < 0).all()
    np.testing.assert_allclose(np.log10(shares[:-1]), [-2 * e for e in exponents], atol=0.2)
    assert shares[-1] < (1e-14 if dtype == "float32" else 1e-30)
    assert score(["x0"], X, X[:, 0], backend=every_build, dtype=dtype).mse[0] < 1e-13


def test_an_exact_fit_never_has_a_correlation_beyond_one(backend, dtype):
    X, _ = table(100)
    formulas = [f"{slope}*x0 + 1" for slope in np.linspace(-3, 3, 100)]
    sizes = np.abs(score(formulas, X, 3 * X[:, 0] + 7, backend=backend, dtype=dtype).correlation)
    assert 1 - 1e-9 < sizes.min() <= sizes.max() <= 1


def test_constant_outputs_have_no_slope(every_build, dtype):
    y = np.random.default_rng(0).normal(5, 1, 50)
    formulas = [
        "(x0 + 1e8) - x0",
        "x0/x0",
        "sin(x0)**2 + cos(x0)**2",
        "2.5",
        "x0 - x0",
        "1e-30",
        "1e30",
    ]
    scores = score(formulas, columns(STEPS), y, backend=every_build, dtype=dtype)
    assert scores.valid.all()
    assert not scores.slope.any()
    assert not scores.correlation.any()
    np.testing.assert_allclose(scores.intercept, y.mean(), rtol=1e-14)
    np.testing.assert_allclose(scores.scaled_mse, y.var(), rtol=1e-14)


def test_constant_outputs_without_an_intercept(backend):
    y = STEPS**2
    scores = score(["2.0", "x0 - x0"], columns(STEPS), y, backend=backend, fit_intercept=False)
    np.testing.assert_allclose(scores.slope, [y.mean() / 2, 0])
    np.testing.assert_allclose(scores.scaled_mse, [y.var(), np.mean(y**2)])
    assert not scores.intercept.any()


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("value", [0, 0.1, 1e30])
def test_a_constant_target_has_no_error(backend, rows, value):
    X = columns(STEPS[:rows])
    scores = score(["x0", "2.0"], X, np.full(rows, value), backend=backend, sample_weight=X[:, 0])
    assert (
        scores.slope.tolist() == scores.correlation.tolist() == scores.scaled_mse.tolist() == [0, 0]
    )
    assert scores.intercept.tolist() == [value, value]
    assert scores.mse[1] == pytest.approx((value - 2) ** 2)


@pytest.mark.parametrize("row", [0, 31, 32, 64, 128, 512, 2048, 4096, 4199])
def test_one_bad_row_is_seen_and_leaks_nowhere(every_build, row):
    X = columns(np.linspace(1, 5, 4200))
    formulas = ["sin(1/x0)", "tanh(log(x0 - 0.5))", "1/x0", "tanh(log(x0))", "x0"]
    clean = predict(formulas, X, backend=every_build)
    y = X[:, 0] ** 2
    X[row] = 0
    scores = score(formulas, X, y, backend=every_build)
    assert scores.valid.tolist() == [False, False, False, True, True]
    for name in STATISTICS:
        bad = np.inf if name.endswith("mse") else np.nan
        np.testing.assert_array_equal(getattr(scores, name)[:3], bad)
    outputs = predict(formulas, X, backend=every_build)
    np.testing.assert_array_equal(outputs[:, row], [np.nan, np.nan, np.inf, -1, 0])
    np.testing.assert_array_equal(np.delete(outputs, row, 1), np.delete(clean, row, 1))


def test_validity_follows_the_dtype(backend):
    X = columns(STEPS)
    assert not score(["exp(30*x0)"], X, STEPS, backend=backend).valid[0]
    assert score(["exp(30*x0)"], X, STEPS, backend=backend, dtype="float64").valid[0]


def test_only_rows_with_weight_count(backend):
    X, y = columns([0, 1, 2, 4]), np.array([9.0, 1, 3, 2])
    dropped = score(["1/x0"], X, y, backend=backend, sample_weight=[0, 1, 1, 1])
    assert_same_scores(dropped, score(["1/x0"], X[1:], y[1:], backend=backend))
    assert not score(["1/x0"], X, y, backend=backend, sample_weight=[1e-60, 1, 1, 1]).valid[0]
    outputs = predict(["1/x0"], X, backend=backend, sample_weight=[0, 1, 1, 1])
    assert outputs.tolist() == [[np.inf, 1, 0.5, 0.25]]


def test_whole_weights_act_as_repeated_rows(backend):
    X, y = table(40)
    counts = np.arange(40) % 4
    weighted = score(["x0*x1"], X, y, backend=backend, sample_weight=1e300 * counts)
    repeated = score(["x0*x1"], X.repeat(counts, 0), y.repeat(counts), backend=backend)
    for name in STATISTICS:
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name), rel=1e-5)


def test_scores_depend_on_neither_threads_nor_company():
    X, y = table(9000)
    population = Population.random(600, names(X), seed=4)
    one, many = (Evaluator(X, y, backend="cpu", n_jobs=n) for n in (1, 5))
    whole = one.score(population)
    assert_same_scores(whole, many.score(population))
    np.testing.assert_array_equal(many.score(population[::-7]).scaled_mse, whole.scaled_mse[::-7])


@pytest.mark.parametrize("every_build", SIMD_LEVELS, indirect=True)
@pytest.mark.parametrize("rows", [1, 100, 500, 1024])
@pytest.mark.parametrize("width", [1, 7, 31, 64])
def test_a_short_table_gets_the_scores_of_lowered_programs(every_build, dtype, rows, width):
    rng = np.random.default_rng(rows)
    X, weights = rng.uniform(0.5, 3, (rows, 2)), rng.uniform(size=rows) if width % 2 else None
    evaluator = Evaluator(X, X[:, 0], sample_weight=weights, backend=every_build, dtype=dtype)
    # Each kind of careful pass, a NaN that vanishes, and the most constants and the deepest stack.
    awkward = ["1e-30*x0", "1e30*(x0 + 1000)", "x0", "2", "log(-x0)**0 + x1", "1**log(-x0) + x1"]
    awkward += ["1.5 - (" * 31 + "2" + ")" * 31, "x1 - (" * 31 + "sin(x0)" + ")" * 31]
    for population in (
        Population.random(300, names(X), operators=ALL_OPERATORS, max_size=width, seed=0),
        Population.random(300, names(X), max_size=width, seed=0),
        Population.parse(awkward, names(X)),
    ):
        padded = (np.pad(a, ((0, 0), (0, 64))) for a in (population.opcodes, population.operands))
        too_wide = Population(*padded, population.lengths, variables=names(X))
        assert_same_scores(evaluator.score(population), evaluator.score(too_wide))


def test_chunks_change_nothing(backend, monkeypatch):
    X, y = table(100)
    population = Population.random(60, names(X), seed=5)
    evaluator = Evaluator(X, y, backend=backend)
    scores, outputs = evaluator.score(population), evaluator.predict(population)
    monkeypatch.setattr(evaluator._backend, "scratch_bytes", 5000)
    assert_same_scores(evaluator.score(population), scores)
    np.testing.assert_array_equal(evaluator.predict(population), outputs)


def test_an_empty_population(backend):
    X, y = table(10)
    assert score([], X, y, backend=backend).mse.shape == (0,)
    assert predict([], X, backend=backend).shape == (0, 10)


@pytest.mark.parametrize("rows", [100, 1500])
def test_tabulated_functions_change_no_bit(every_build, dtype, rows):
    if every_build == "cuda":
        pytest.skip("only the CPU tabulates")
    X = np.random.default_rng(0).uniform([1, -2, 1e-3], [5, 90, 2e5], (rows, 3))
    population = Population.random(2000, names(X), operators=ALL_OPERATORS, seed=0)
    few, many = (Evaluator(X, X[:, 0] ** 3, backend="cpu", dtype=dtype) for _ in range(2))
    together = many.score(population)
    apart = [few.score(population[first : first + 100]).mse for first in range(0, 2000, 100)]
    assert few._scorer.table.function_shifts is None
    assert many._scorer.table.function_shifts is not None
    np.testing.assert_array_equal(together.mse, np.concatenate(apart))
    np.testing.assert_array_equal(many.predict(population), few.predict(population))
    assert_same_scores(pickle.loads(pickle.dumps(many)).score(population), together)
