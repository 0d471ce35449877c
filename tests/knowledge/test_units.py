"""Units: how they are read, what they find, and how they are shown and stored."""

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, UNTIL_FOUND, fit, is_emulated

from gpusr import InputError, load
from gpusr.expression.dimensions import unit_text
from gpusr.spec.units.reading import read_unit
from gpusr.spec.units.table import are_equal

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(1, 5, (100, 4)), columns=[*"abcd"])
A, B, C, D = X.to_numpy().T
NOISE = RNG.normal(size=100)
FLOW = {"units": {"a": "kg/m**3", "b": "m/s", "c": "m", "d": "Pa*s"}, "target_unit": "Pa"}
PURE = {"dimensionless_constants": True}


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("kg m-3", "kg/m**3"),
        ("m/s²", "m/s**2"),
        ("m/s2", "m/s^2"),
        ("N·m", "J"),
        ("Nm/s", "W"),
        ("a.u.", "1"),
        ("µm", "micrometer"),
        ("Ω", "V/A"),
        ("J/(kg K)", "m**2/s**2/K"),
        (" hours ", "h"),
        ("-", "1"),
        ("delta_degC", "K"),
        ("deg K", "K"),
        ("J/(kg °C)", "J/(kg*K)"),
        ("mPas", "mPa*s"),
        ("kNm", "kJ"),
        ("MPa√m", "MPa*m**0.5"),
        ("nV/sqrt(Hz)", "nV*s^(1/2)"),
        ("W/(m2K)", "W m⁻² K⁻¹"),
        ("m.s-1", "meter per second"),
        ("mV/ms", "V/s"),
        ("1/ms", "kHz"),
        ("mK/s", "K/ks"),
        ("mcd", "millicandela"),
        ("kG*cm", "T*mm"),
        ("cmH2O", "centimeter_H2O"),
        ("hrs", "h"),
        ("mTorr", "millitorr"),
        ("dimensionless", "1"),
        ("lux", "lx"),
        ("kips", "kip"),
        ("kohms", "kΩ"),
        ("Volts", "V"),
        ("mol%", "%"),
        ("r.p.m.", "rev/min"),
        ("°N", "deg"),
        ("fl oz", "fluid_ounce"),
    ],
)
def test_a_unit_is_read_as_people_write_it(typed, plain):
    assert are_equal(typed, plain) and not are_equal(typed, "km")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        *((each, "is ambiguous") for each in ("W/mK", "W/(mK)", "mK/W", "kg/ms", "W/m2K", "Nm-2")),
        *((each, "is ambiguous") for each in ("W/m*K", "kg N/ha", "g C m-2")),
        *((each, "unknown unit") for each in ("m a.s.l.", "Mrad", "units", "fps", "mols-1")),
        *((each, "spell out millisecond") for each in ("ms-1", "ms^-2", "kg ms⁻¹")),
        *((each, "start at zero") for each in ("deg C", "degrees Celsius", "℃", "ºF", "° C")),
        *((each, "unknown unit") for each in ("AU", "A.U.", "mil", "mb", "ppt", "%RH", "PS", "kt")),
        *((each, "unknown unit") for each in ("Gs", "kgs", "kms-1", "Wm-2", "rads", "points")),
        *((each, "is no unit") for each in ("1e3 m", "10^3 m", "1.1 m", "m**9**9**9", "9**9**9")),
        *((each, "too high a power") for each in ("km**400", "((m^12)^12)^12")),
    ],
)
def test_a_spelling_that_may_be_misread_is_refused_and_quoted(typed, words):
    with pytest.raises(InputError, match=words) as caught:
        read_unit(typed)
    assert repr(typed) in str(caught.value)


@pytest.mark.parametrize("typed", ["kilotonne", "furlong", "W/millikelvin", "mcd", "µm/delta_degC"])
def test_a_stored_unit_reads_back_as_itself(typed):
    assert are_equal(typed, unit_text(read_unit(typed)[0]), is_stored=True)


@pytest.mark.parametrize(
    ("typed", "stored"), [("ms-1", "1/ms"), ("mols", "mol"), ("fur", "fur**1")]
)
def test_a_model_takes_the_spelling_that_it_was_fitted_with(typed, stored):
    assert are_equal(typed, stored, is_stored=True)


def test_a_viscosity_in_mpas_gives_newtons_law():
    known = {"units": {"a": "mPas", "b": "1/s"}, "target_unit": "mPa"} | PURE
    assert str(fit(X[["a", "b"]], A * B, **known).model_) == "a*b"


def test_the_command_says_how_it_read_units_and_tells_hertz_from_radians(gpusr, tmp_path):
    table, model = tmp_path / "t.csv", tmp_path / "m.json"
    pd.DataFrame({"w [rad/s]": A, "t [ms]": B, "u [ms]": C, "y [1]": A * B}).to_csv(table)
    options = ["--target", "y", "--units-from-header", "--generations", 5, "--output", model]
    said = gpusr("fit", table, *options)[2]
    assert said.count("Read the units: rad/s as radian/second, ms as millisecond\n") == 1
    for unit, status in [("radian/sec", 0), ("Hz", 2), ("1/s", 2)]:
        table.write_text(f"w [{unit}],t [ms],u [ms]\n1,2,3\n")
        assert gpusr("predict", model, table)[0] == status


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"units": {"a": "furlongz"}}, "units: 'a': unknown unit 'furlongz'"),
        ({"units": {"a": "°C"}}, "does not start at zero.*convert the column to K"),
        ({"target_unit": "degF"}, "target_unit: .*delta_degF"),
        ({"units": {"a": "dB"}}, "logarithmic"),
        ({"units": {"a": "J/kg K"}}, "ambiguous"),
        ({"units": {"a": "10 m"}}, "is no unit"),
        ({"units": {"a": "m/"}}, "is no unit"),
        ({"units": {"e": "m"}}, "unknown feature 'e'"),
        (PURE, "needs the units of the columns"),
        (FLOW | PURE | {"target_unit": "K"}, "no product of the features has the target's unit"),
        (FLOW | PURE | {"prediction_range": (1, 9)}, "leaves out zero"),
        (FLOW | PURE | {"feature_scaling": "standard"}, "cannot go with feature_scaling"),
        (FLOW | PURE | {"loss": "poisson"}, "the target must be a pure number"),
        (FLOW | {"strategy": "gp"}, "units needs the default search"),
        (FLOW | {"guesses": ["a + b"]}, "goes against units: it adds unlike"),
        (FLOW | PURE | {"guesses": ["2*a*b"]}, "it needs a constant in"),
        (FLOW | {"template": "k*sin(b)"}, "the template goes against units"),
        (FLOW | PURE | {"template": "f(a, b)"}, "takes and gives pure numbers"),
    ],
)
def test_what_cannot_work_is_named(options, words):
    with pytest.raises(InputError, match=words):
        fit(X, A.round(), **options)


def test_a_column_without_a_unit_is_pointed_out():
    with pytest.warns(UserWarning, match="without a unit, 'b', the target count"):
        fit(X[["a", "b"]], A, units={"a": "m"}, generations=1)


def test_constants_are_shown_and_stored_with_their_units(tmp_path):
    y = 4.905 * A**2
    model = fit(X[["a"]], y, units={"a": "s"}, target_unit="m", **UNTIL_FOUND).model_
    assert str(model) == "4.905[m/s**2]*a**2"
    assert [each.unit for each in model.parameters.values()] == ["m/s**2"]
    assert "[" not in model.formula
    model.save(tmp_path / "model.json")
    assert str(load(tmp_path / "model.json")) == str(model)


def test_a_stored_model_keeps_its_units():
    model = load(FIXTURES / "model-v1-units.json")
    assert str(model) == "4.905[m/s**2]*a**2"
    assert model.predict(pd.DataFrame({"a": [2]})) == pytest.approx([19.62])


def test_a_function_gets_a_pure_number():
    model = fit(X[["a"]], np.sin(A), units={"a": "s"}, target_unit="1", **UNTIL_FOUND).model_
    assert str(model) == "sin(1.0[1/s]*a)"


def test_a_templates_parameters_get_units():
    known = {"template": "y0*exp(-k*a)", "units": {"a": "h"}, "target_unit": "mg/L"}
    found = fit(X[["a"]], 3 * np.exp(-0.4 * A) + 0.01 * NOISE, **known).model_.parameters
    assert are_equal(found["y0"].unit, "mg/L") and are_equal(found["k"].unit, "1/h")


def test_a_law_is_found_in_its_dimensionless_groups(backend):
    law = "0.5*a*b**2 + 12*b*d/c"
    length = {} if is_emulated(backend) else UNTIL_FOUND
    model = fit(X, X.eval(law), backend, **FLOW, **PURE, **length).model_
    assert "[" not in str(model)
    assert model.predict(X * 3) == pytest.approx((X * 3).eval(law), rel=1e-9)


def test_a_fitted_exponent_belongs_to_a_whole_group():
    y = 0.3 * A * B**2 * (A * B * C / D) ** -0.27 * (1 + 0.01 * NOISE)
    model = fit(X, y, **FLOW, **PURE, generations=60).model_
    exponent = np.log2(model.predict(X.assign(c=2 * C)) / model.predict(X))
    assert exponent == pytest.approx(-0.27, abs=0.01) and "[" not in str(model)


@pytest.mark.parametrize("mode", [{}, PURE], ids=["free", "pure"])
@pytest.mark.parametrize(
    ("law", "units", "target"),
    [
        ("sqrt((1000*a)**2 + b**2)", {"a": "km", "b": "m"}, "m"),
        ("3.6*a/b", {"a": "m", "b": "s"}, "km/h"),
        (f"a*sin(b*{np.pi / 180})", {"a": "m", "b": "deg"}, "m"),
    ],
)
def test_mixed_prefixes_and_degrees_are_right(mode, law, units, target):
    table = X[["a", "b"]] * [1, 900 if "km" in units.values() else 30]
    options = {"units": units, "target_unit": target} | mode | UNTIL_FOUND
    model = fit(table, table.eval(law), **options).model_
    assert model.predict(2 * table) == pytest.approx((2 * table).eval(law), rel=1e-8)


def test_a_conversion_that_cancels_a_constant():
    options = {"units": {"a": "m", "b": "cm"}, "target_unit": "m"}
    assert str(fit(X[["a", "b"]], A + B, **options).model_) == "a + 1.0[m/cm]*b"


def test_a_column_that_no_group_can_hold_is_left_out():
    units = {"a": "m", "b": "s", "c": "kg", "d": "K"}
    estimator = fit(X, 2 * A / B + 0.2 * C, units=units, target_unit="m/s", **PURE)
    assert not {"c", "d"} & {letter for model in estimator.front_ for letter in model.formula}
