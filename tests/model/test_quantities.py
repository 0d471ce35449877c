"""Derived quantities and inverse predictions, against independent profiles."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import CONFIGS, FIXTURES
from scipy import optimize, stats

from gpusr import InputError, SymbolicClassifier, SymbolicRegressor, load

ENZYME = pd.read_csv(CONFIGS / "puromycin.csv")
TREATED = ENZYME[ENZYME.enzyme == "treated"]
SATURATION = "Vmax*substrate/(Km + substrate)"


def template(text, X, y, **options):
    options = {"loss": "squared", "random_state": 0, "backend": "cpu"} | options
    return SymbolicRegressor(template=text, **options).fit(X, y).model_


@pytest.fixture(scope="module")
def treated():
    return template(SATURATION, TREATED[["substrate"]], TREATED.velocity)


@pytest.fixture(scope="module")
def both():
    X = ENZYME[["enzyme", "substrate"]]
    return template(SATURATION, X, ENZYME.velocity, groups="enzyme", varying=["Vmax", "Km"])


def profile_bounds(squares, estimate, far, freedom):
    """Where the sum of squares, at its best for each value, has risen by Student's t."""
    limit = squares(estimate) * (1 + stats.t.ppf(0.975, freedom) ** 2 / freedom)
    return [optimize.brentq(lambda v: squares(v) - limit, estimate, end) for end in far]


def test_a_parameter_gets_its_profile_interval(treated):
    x, y = TREATED.substrate.to_numpy(), TREATED.velocity.to_numpy(float)
    found = treated.derive("Km")
    squares = lambda km: np.linalg.lstsq((x / (km + x))[:, None], y)[1][0]  # noqa: E731
    expected = profile_bounds(squares, found.value, (0.01, 1), 10)
    assert [found.low, found.high] == pytest.approx(expected, rel=1e-3)
    assert found.high - found.value > 1.2 * (found.value - found.low)
    assert found.error == pytest.approx(treated.parameters["Km"].error)


def test_an_interval_follows_a_monotonic_function(treated):
    plain, inverse = treated.derive("Km", 0.9), treated.derive("1/Km^2", 0.9)
    assert [inverse.low, inverse.high] == pytest.approx([plain.high**-2, plain.low**-2], rel=2e-3)
    assert inverse.error == pytest.approx(2 * plain.error / plain.value**3)


def test_an_inverse_prediction_is_the_quantity_that_solves_the_formula(treated):
    found, same = treated.invert(150), treated.derive("150*Km/(Vmax - 150)")
    assert [*vars(found).values()] == pytest.approx([*vars(same).values()], rel=2e-3)
    assert treated.predict([[found.value]]) == pytest.approx(150)


def test_a_line_inverts_an_observation_as_its_prediction_band_does():
    x = np.linspace(1, 10, 12)
    y = 2 * x + 1 + np.random.default_rng(0).normal(0, 1.5, 12)
    model = template("a*x0 + b", x[:, None], y)
    for of in ("curve", "observation"):
        found = model.invert(17, of=of)
        lows, highs = model.interval([[found.high], [found.low]], of=of)
        assert [lows[0], highs[1]] == pytest.approx([17, 17], rel=1e-4)


def test_a_bound_that_the_rows_do_not_set_is_infinite():
    x = np.linspace(0.2, 2, 8)
    y = 30 * x / (9 + x) + np.random.default_rng(1).normal(0, 0.4, 8)
    found = template("V*x0/(K + x0)", x[:, None], y).derive("K")
    assert 0 < found.low < found.value and found.high == math.inf


def test_a_profile_follows_a_long_curved_valley():
    x = np.linspace(0.5, 20, 24)
    y = 5 * x / (3 + x) + 0.2 * np.random.default_rng(0).normal(size=24)
    starts = {"a": -25, "p": -0.04, "c": 27}
    found = template("a*x0**p + c", x[:, None], y, parameters=starts).invert(3)

    def squares(at):
        fit = lambda p: np.linalg.lstsq(((x**p - at**p) / p)[:, None], y - 3)[1][0]  # noqa: E731
        return optimize.minimize_scalar(fit, (-0.2, -0.1)).fun

    assert [found.low, found.high] == pytest.approx(
        profile_bounds(squares, found.value, (2, 9), 21), rel=1e-3
    )


def test_an_interval_keeps_to_the_values_that_a_quantity_can_have():
    x = np.linspace(0, 10, 12)
    model = template("a*x0 + b", x[:, None], 0.5 * x + np.random.default_rng(0).normal(1, 0.2, 12))
    b = model.derive("b")
    for text, high in (
        (f"sqrt(b - {b.value - 0.03})", math.sqrt),
        (f"abs(b - {b.value - 0.03})", abs),
    ):
        found = model.derive(text)
        assert (found.low, found.high) == pytest.approx(
            (0, high(b.high - b.value + 0.03)), abs=5e-3
        )
    below = model.invert(b.value - 0.1, of="observation")
    assert below.value == pytest.approx(-0.1 / model.parameters["a"].value) and below.high > 0


def test_a_parameter_means_nothing_in_another_column():
    x, rng = np.linspace(0.5, 20, 24), np.random.default_rng(5)
    X = pd.DataFrame({"x": x, "z": 1000 * x * np.exp(0.02 * rng.normal(size=24))})
    y, guesses = 5 * x / (3 + x) + rng.normal(0, 0.1, 24), ["5.1*x/(3.1 + x)", "5.1*z/(3100 + z)"]
    model = SymbolicRegressor(guesses=guesses, generations=20, random_state=0).fit(X, y).model_
    assert (
        len({form.parameters.formula for form in model.alternatives if form.name == model.name}) > 1
    )
    assert model.derive("Km").high < 1.3 * model.parameters["Km"].value


def test_a_range_ends_an_interval():
    x = np.linspace(0, 4, 12)
    y = 5 * np.exp(-x) + 0.05 + np.random.default_rng(3).normal(0, 0.1, 12)
    free, bounded = (
        template("A*exp(-k*x0) + c", x[:, None], y, parameter_ranges=ranges).derive("c")
        for ranges in (None, {"c": (0, None)})
    )
    assert free.low < -0.01 < 0 < free.value
    assert (bounded.low, bounded.high) == pytest.approx((0, free.high), abs=0.01)


def test_groups_are_named_in_brackets_or_in_at(both):
    ratio = both.derive("Vmax[treated]/Vmax['untreated']")
    first, second = (both.parameters[f"Vmax[{label}]"] for label in ("treated", "untreated"))
    shares = first.error / first.value, second.error / second.value
    assert ratio.error == pytest.approx(ratio.value * math.hypot(*shares))
    assert 1 < ratio.low < first.value / second.value < ratio.high
    assert both.derive("Km", at={"enzyme": "treated"}) == both.derive("Km[treated]")
    half = both.invert(second.value / 2, at={"enzyme": "untreated"})
    assert half.value == pytest.approx(both.parameters["Km[untreated]"].value)


def test_a_shared_parameter_may_differ_in_an_alternative(both):
    model = template(SATURATION, ENZYME[["enzyme", "substrate"]], ENZYME.velocity, groups="enzyme")
    ratio = "Km[treated]/Km[untreated]"
    assert "Km" in model.parameters and model.derive(ratio, forms="given").error == 0
    assert vars(model.derive(ratio)) == pytest.approx(vars(both.derive(ratio)), rel=0.01)
    options = {"groups": "enzyme", "shared": ["Km"]}
    model = template(SATURATION, ENZYME[["enzyme", "substrate"]], ENZYME.velocity, **options)
    with pytest.raises(InputError, match="Km in varying"):
        model.derive(ratio)


def test_what_the_rows_do_not_determine_has_no_error():
    x = np.linspace(1, 5, 20)
    with pytest.warns(UserWarning, match="do not determine"):
        model = template("a*b*x0", x[:, None], 3 * x + np.random.default_rng(0).normal(0, 0.1, 20))
    assert model.derive("a").error == math.inf and model.derive("a").low == -math.inf
    assert model.derive("a*b").error == pytest.approx(0.1 / np.linalg.norm(x), rel=0.4)


def test_an_exact_fit_has_exact_quantities():
    x = np.linspace(0, 9, 20)
    model = template("A*exp(-k*x0)", x[:, None], 3.3 * np.exp(-0.4 * x))
    for found in (model.derive("log(2)/k"), model.invert(1.65)):
        assert [found.low, found.value, found.high] == pytest.approx([math.log(2) / 0.4] * 3)


def test_several_solutions_need_a_range_and_several_features_their_values():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": np.linspace(0, 10, 40), "z": rng.uniform(1, 2, 40)})
    y = X.z * 4 * np.exp(-((X.x - 5) ** 2) / 4) + rng.normal(0, 0.02, 40)
    model = template("A*z*exp(-((x - m)/w)^2)", X, y)
    with pytest.raises(InputError, match=r"at x = 3\.\d+, 6\.\d+: choose with within"):
        model.invert(4, at={"z": 2})
    found = model.invert(4, at={"z": 2}, within=(5, 10))
    assert found.low < 5 + 2 * math.sqrt(math.log(2)) < found.high < found.low + 0.05
    assert model.invert(12, variable="z", at={"x": 5}).value == pytest.approx(3, rel=0.01)
    with pytest.raises(InputError, match="depends on 'z'"):
        model.invert(4, variable="x")
    with pytest.raises(InputError, match="name one to solve for"):
        model.invert(4)


def test_a_classifier_inverts_a_probability():
    x = np.tile(np.linspace(0, 8, 20), 10)
    y = np.random.default_rng(0).random(200) < 1 / (1 + np.exp(4.2 - 1.2 * x))
    model = SymbolicClassifier(template="a*(x0 - m)", random_state=0).fit(x[:, None], y).model_
    found = model.invert(0.5)
    assert (
        found.value == pytest.approx(model.parameters["m"].value) and found.low < 3.5 < found.high
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.derive("log(2)/km"), "unknown parameter 'km'.*Km"),
        (lambda m: m.derive("Km"), r"differs between groups: name one, as in Km\[treated\]"),
        (lambda m: m.derive("Km[treatd]"), "treated"),
        (lambda m: m.derive("log(-Km[treated])"), "not finite"),
        (lambda m: m.derive("Km[treated]", 95), "level must be"),
        (lambda m: m.derive("Km", at=5), "at must map"),
        (lambda m: m.derive(3), "must be text"),
        (lambda m: m.derive("Km[treated] +"), "in formula"),
        (lambda m: m.invert(100), "depends on 'enzyme'"),
        (lambda m: m.invert(300, at={"enzyme": "treated"}), "never gives 300"),
        (lambda m: m.invert(math.nan, at={"enzyme": "treated"}), "finite number"),
        (lambda m: m.invert(100, at={"enzym": "treated"}), "unknown column"),
        (lambda m: m.invert(100, at={"enzyme": "treated"}, within=(2, 1)), "low and a high"),
        (lambda m: m.interval(ENZYME, forms="some"), "choice of forms"),
    ],
)
def test_a_bad_request_names_its_cause(both, call, message):
    with pytest.raises(InputError, match=message):
        call(both)


def test_a_saved_model_gives_the_same_quantities(both, gpusr, tmp_path):
    both.save(path := tmp_path / "model.json")
    ratio, at = "Km[treated]/Km[untreated]", {"enzyme": "treated"}
    for copy in (load(path), pickle.loads(pickle.dumps(both))):
        assert copy.derive(ratio) == both.derive(ratio)
    (entry,) = json.loads(gpusr("derive", path, ratio, "--level", "0.9", "--json")[1])["quantities"]
    assert entry == {"formula": ratio, **vars(both.derive(ratio, 0.9))}
    status, out, _ = gpusr("invert", path, "150", "--at", "enzyme=treated")
    assert (
        not status
        and out == f"velocity is 150 where substrate = {both.invert(150, at=at)} at 95%\n"
    )
    assert gpusr("invert", path, "150", "--at", "enzyme")[0] == 2


def test_an_older_file_gives_linear_intervals():
    model = load(FIXTURES / "model-v1-errors.json")
    name, parameter = next(iter(model.parameters.items()))
    found = model.derive(name)
    assert (found.value, found.error) == pytest.approx((parameter.value, parameter.error))
    assert found.high - found.value == pytest.approx(found.value - found.low, rel=1e-3)
    assert model.alternatives == [model] and model.probability == 1 and model.name is None


def test_a_file_with_alternatives_keeps_its_bands_and_its_profile():
    model = load(FIXTURES / "model-v5-alternatives.json")
    assert (model.name, len(model.alternatives)) == ("Logarithmic line", 11)
    assert np.ravel(model.interval([[3.0]], of="curve")) == pytest.approx(
        [3.345, 268.336], abs=1e-3
    )
    found = model.invert(150)
    assert (found.low, found.high) == pytest.approx((0.13743, 0.24590), rel=1e-3)
