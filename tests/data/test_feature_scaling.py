"""Feature scaling, its folding back, and the note on affine transforms before regression."""

import numpy as np
import pytest
from helpers import ALL_OPERATORS, STEPS, columns, fit, score, well_conditioned
from hypothesis import given
from hypothesis import strategies as st

from gpusr import InputError, Population
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.data.dataset import Dataset
from gpusr.data.feature_scaling import choose_scaling, scaled_values
from gpusr.data.rescaling import ScaledFeature, merged_conversions
from gpusr.expression.parsing import parse
from gpusr.expression.printing import to_text
from gpusr.expression.program import round_constants
from gpusr.expression.reference import evaluate
from gpusr.refine.structures.free import evolved_in_columns

MODES = ["auto", "none", "scale", "standard", "minmax"]
PLAIN = {"free_slope": False, "free_intercept": False}
NOISE = np.random.default_rng(0).normal(size=50)
UNIX_TIME = 1.7e9 + STEPS


def units_of(*features, mode="auto", fit_intercept=True):
    return choose_scaling(Dataset.read(columns(*features), STEPS), mode, fit_intercept, True)


@given(
    seed=st.integers(0, 2**32),
    scales=st.lists(st.sampled_from([1, 0.3, 7, 1e-30, 1e40, 1e200]), min_size=2, max_size=2),
    shifts=st.lists(st.sampled_from([0, 0, -2.5, 30]), min_size=2, max_size=2),
    far=st.booleans(),
)
def test_folding_back_keeps_the_function(seed, scales, shifts, far):
    units = [ScaledFeature(1 - i, shifts[i] * scales[i], scales[i], far) for i in range(2)]
    Z = np.random.default_rng(seed).uniform(0.5, 2, (20, 2))
    X = ((Z + shifts) * scales)[:, ::-1]
    population = Population.random(60, ["a", "b"], operators=ALL_OPERATORS, max_size=11, seed=seed)
    compared = 0
    for program in population._tensors.programs():
        expected, nearby = evaluate(program, Z), evaluate(program, Z * [1 + 1e-12, 1 - 1e-12])
        if well_conditioned(program, Z).all() and np.allclose(expected, nearby, rtol=1e-9, atol=0):
            found = evaluate(merged_conversions(program, units, **PLAIN), X)
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7, err_msg=str(program))
            compared += 1
    assert compared > 10


@pytest.mark.parametrize(
    ("formula", "folded"),
    [
        ("a**2*a*b", "1e-120*(x**2*x)*y"),
        ("3*a/sqrt(a)", "3e-20*(x/sqrt(x))"),
        ("sin(a) + b", "sin(x/1e+40) + y"),
        ("a + b", "x/1e+40 + y"),
        ("2/a", "2e+40/x"),
        ("log(a) + log(a)", "log(x) + log(x) - 184.207"),
        ("a + 1 + 1", "1e-40*(x + 2e+40)"),
    ],
)
def test_factors_merge_where_algebra_allows(formula, folded):
    program = merged_conversions(
        parse(formula, ["a", "b"]), [ScaledFeature(0, scale=1e40), ScaledFeature(1)], **PLAIN
    )
    assert to_text(round_constants(program, 6), ["x", "y"]) == folded


def test_each_mode_gives_the_features_that_it_names():
    x = 40 + 9 * NOISE
    for mode, expected in [
        ("none", x),
        ("scale", x / x.std()),
        ("standard", (x - x.mean()) / x.std()),
        ("minmax", (x - x.min()) / np.ptp(x)),
    ]:
        np.testing.assert_allclose(
            scaled_values(columns(x), units_of(x, mode=mode))[:, 0], expected
        )


def test_auto_leaves_ordinary_data_alone():
    ordinary = [
        STEPS,
        100 + 20 * STEPS,
        NOISE,
        STEPS / 1000,
        1000 * STEPS,
        0 * STEPS,
        280 + 12 * STEPS,
    ]
    assert all(unit.is_plain for unit in units_of(*ordinary))
    X, y = columns(*ordinary), STEPS * NOISE
    auto, none = (fit(X, y, feature_scaling=mode).front_ for mode in ("auto", "none"))
    assert auto == none


@pytest.mark.parametrize(
    "skewed",
    [
        np.exp(-np.linspace(0, 200, 50)),
        np.r_[1e-7 * STEPS[:40], STEPS[40:]],
        np.r_[STEPS[:49], 1e9],
    ],
)
def test_tails_and_outliers_do_not_set_the_scale(skewed):
    assert units_of(skewed) == [ScaledFeature(0)]


def test_auto_keeps_any_feature_within_float32():
    x = np.r_[STEPS[:49], 1e45]
    assert str(fit(columns(x), np.log(x)).model_) == "log(x0)"


def test_an_overflow_is_reported_at_the_users_row():
    with pytest.raises(InputError, match=r"row 2, column 'x0' is 1e\+45"):
        fit(columns([1, 2, 1e45]), [1, 2, 3], sample_weight=[0, 1, 1], feature_scaling="none")


def test_without_linear_scaling_laws_in_the_original_units_stay_in_view():
    X = 1e5 * columns(STEPS, 3 + NOISE / 2)
    assert str(fit(X, X[:, 0] * X[:, 1], scaling="none").model_) in ("x0*x1", "x1*x0")


def test_no_term_is_lost_between_features_of_opposite_extremes():
    units = [ScaledFeature(0, scale=1e-100), ScaledFeature(1, scale=1e100)]
    folded = merged_conversions(
        parse("a**2 + b**2", ["a", "b"]), units, free_slope=True, free_intercept=True
    )
    first, second = evaluate(folded, np.array([[2e-100, 3e100], [2e-100, 5e100]]))
    assert second / first == pytest.approx(29 / 13)


def test_folding_never_moves_the_corner_of_a_range_out_of_a_domain():
    program = parse("acos(a*b)", ["a", "b"])
    for seed in range(40):
        data = Dataset.read(np.random.default_rng(seed).uniform(0.1, 5, (50, 2)), STEPS)
        spec = spec_of(Options(feature_scaling="minmax"))
        formula = evolved_in_columns(program, spec, spec.variables(data))
        assert evaluate(formula, data.spans().T) == pytest.approx([np.pi / 2, 0], abs=1e-7)


def test_features_of_like_size_share_a_scale():
    assert [unit.scale for unit in units_of(3e6 * STEPS, 4e6 * STEPS, 1e-9 * STEPS)] == [
        1e6,
        1e6,
        1e-9,
    ]


@pytest.mark.parametrize("mode", MODES)
def test_the_formula_is_in_the_users_units(backend, mode):
    x = np.linspace(100, 200, 50)
    line = fit(columns(x), 2 * x + 7, backend, feature_scaling=mode).model_
    assert str(line) == "2.0*x0 + 7.0"
    model = fit(columns(x), 2 * x**2 + 7, backend, feature_scaling=mode).model_
    assert model.predict([[125.0]]) == pytest.approx([2 * 125**2 + 7], rel=0.02)
    assert model.mse == pytest.approx(np.mean((model.predict(columns(x)) - 2 * x**2 - 7) ** 2))
    if mode in ("auto", "none", "scale"):
        assert str(model) in ("2.0*x0**2 + 7.0", "2.0*(x0*x0) + 7.0")


@pytest.mark.parametrize("scale", [1e40, 1e-40, 3e25, 1e100])
def test_the_structure_is_the_same_at_every_scale(backend, scale):
    X = columns(scale * STEPS)
    assert str(fit(X, 3 * STEPS, backend).model_) == f"{3 / scale:.4g}*x0"
    square = fit(X, 2 * STEPS**2 + 7, backend).model_
    assert square.size <= 7
    assert square.predict([[10 * scale]]) == pytest.approx([207])


def test_a_factor_stays_inside_a_function():
    assert str(fit(columns(1e40 * STEPS), np.sin(STEPS)).model_) == "sin(1e-40*x0)"
    assert fit(columns(1e200 * STEPS), STEPS**2).model_.predict([[1e201]]) == pytest.approx([100])


def test_a_large_offset_does_not_hide_the_signal(backend):
    assert str(fit(columns(STEPS), 1e9 + np.sin(STEPS), backend).model_) == "sin(x0) + 1000000000.0"
    y = np.sin(UNIX_TIME - 1.7e9)
    assert str(fit(columns(UNIX_TIME), y, backend).model_) == "sin(x0 - 1700000000.0)"
    assert str(fit(columns(-UNIX_TIME), y, backend).model_) == "-sin(x0 + 1700000000.0)"


def test_a_phase_is_found_in_unix_time():
    model = fit(columns(UNIX_TIME), np.sin(UNIX_TIME), population_size=1000, generations=40).model_
    between = UNIX_TIME[:-1] + 0.04
    np.testing.assert_allclose(model.predict(columns(between)), np.sin(between), atol=0.01)


def test_an_offset_does_not_hide_a_product():
    X = columns(1000 + STEPS, 3 + NOISE / 4)
    assert str(fit(X, X[:, 0] / X[:, 1]).model_) == "x0/x1"


@pytest.mark.parametrize("mode", MODES)
def test_constant_columns_and_unscaled_errors_work_in_every_mode(mode):
    X = columns(np.full(50, 1e30), 0 * STEPS, STEPS)
    for scaling in ("linear", "none"):
        model = fit(X, 2 * STEPS, feature_scaling=mode, scaling=scaling, strategy="gp").model_
        assert model.r2 > 0.9
        assert model.mse == pytest.approx(np.mean((model.predict(X) - 2 * STEPS) ** 2))


def test_without_an_intercept_auto_only_rescales():
    assert units_of(UNIX_TIME, fit_intercept=False) == [ScaledFeature(0, 0, 1e9)]
    for mode in ("auto", "scale"):
        model = fit(columns(1e40 * STEPS), 3 * STEPS, fit_intercept=False, feature_scaling=mode)
        assert str(model.model_) == "3e-40*x0"


@pytest.mark.parametrize("mode", ["standard", "minmax"])
def test_without_an_intercept_a_shift_is_refused(mode):
    with pytest.raises(InputError, match=r"only an intercept can absorb a shift.*not equivalent"):
        fit(columns(STEPS), STEPS, fit_intercept=False, feature_scaling=mode)


def least_squares(X, y, fit_intercept):
    """Coefficients, intercept and error. gpusr's scaling must find nothing to improve in them."""
    design = np.column_stack([X, np.ones(len(X))]) if fit_intercept else X
    coefficients = np.linalg.lstsq(design, y)[0][: X.shape[1]]
    formula = " + ".join(f"{value!r}*x{i}" for i, value in enumerate(coefficients.tolist()))
    scores = score([formula], X, y, fit_intercept=fit_intercept, dtype="float64", backend="cpu")
    assert scores.slope[0] == pytest.approx(1)
    return coefficients, scores.intercept[0], scores.scaled_mse[0]


@given(seed=st.integers(0, 2**32), features=st.integers(1, 4))
def test_the_notes_claims_for_a_general_invertible_transform(seed, features):
    rng = np.random.default_rng(seed)
    X = rng.normal(3, 1, (100, features))
    y = X @ rng.uniform(1, 2, features) + rng.normal(0, 0.05, 100)
    left, right = (np.linalg.qr(rng.normal(size=(features, features)))[0] for _ in range(2))
    W = left @ np.diag(rng.uniform(0.2, 5, features)) @ right
    shift = rng.uniform(-4, -2, features) @ W

    beta, beta_0, error = least_squares(X, y, True)
    gamma, gamma_0, moved_error = least_squares(X @ W + shift, y, True)
    assert gamma == pytest.approx(np.linalg.solve(W, beta))
    # The note has a plus here.
    assert gamma_0 == pytest.approx(beta_0 - shift @ gamma)
    assert moved_error == pytest.approx(error)

    beta, _, error = least_squares(X, y, False)
    gamma, _, turned_error = least_squares(X @ W, y, False)
    assert gamma == pytest.approx(np.linalg.solve(W, beta))
    assert turned_error == pytest.approx(error)

    gamma, _, moved_error = least_squares(X @ W + shift, y, False)
    assert gamma != pytest.approx(np.linalg.solve(W, beta), rel=1e-3)
    assert moved_error > 10 * error
