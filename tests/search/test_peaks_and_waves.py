"""Peaks, seasons and columns far from zero."""

import re

import numpy as np
import pytest
from helpers import UNTIL_FOUND, columns, fit
from hypothesis import given
from hypothesis import strategies as st

from gpusr.data.rescaling import ScaledFeature
from gpusr.data.shifts import ShiftWriter
from gpusr.expression.parsing import parse
from gpusr.expression.printing import to_text
from gpusr.expression.reference import evaluate
from gpusr.search.advisers.axis import Axis
from gpusr.search.advisers.sparse_shift import sparsest_shift

pytestmark = pytest.mark.slow


def law(formula, x):
    return evaluate(parse(formula, ["x0"]), columns(x))


def axis_of(x):
    return Axis(x, np.full(len(x), 1 / len(x)))


@pytest.mark.parametrize(
    ("formula", "ends", "rows", "size", "parts"),
    [
        (
            "2*exp(-((x0 - 528)/1.1)**2) + 0.7*exp(-((x0 - 532.5)/1.6)**2)",
            (520, 540),
            300,
            19,
            ["(x0 - 528.0)**2", "(x0 - 532.5)**2"],
        ),
        ("exp(-((x0 - 1550)/2)**2)", (1540, 1560), 300, 7, ["exp(-0.25*(x0 - 1550.0)**2)"]),
        ("sin(2.1*x0)", (0, 100), 400, 4, ["sin(2.1*x0)"]),
        ("5/(1 + exp(-(x0 + 1973)/7))", (-2020, -1900), 120, 12, ["*(x0 + 1973.0))"]),
        ("3*exp(-900/(x0 - 14061.7))", (14280, 14420), 200, 8, ["/(x0 - 14061.7)"]),
        ("0.002*(x0 - 1990)**3 + 5", (1961, 2023), 63, 9, ["(x0 - 1990.0)**3"]),
        ("5/(1 + ((x0 - 651.2)/2.4)**2)", (640, 665), 200, 8, ["(x0 - 651.2)**2 + 5.76"]),
        ("log(abs(x0 - 1.25))", (-4, 4), 200, 5, ["log(abs(x0 - 1.25))"]),
    ],
)
def test_an_exact_law_comes_in_its_plain_form(formula, ends, rows, size, parts):
    x = np.random.default_rng(0).uniform(*ends, rows)
    model = fit(columns(x), law(formula, x), **UNTIL_FOUND).model_
    assert model.size <= size and all(part in str(model) for part in parts), model
    fresh = np.linspace(*ends, 1000)
    assert model.predict(columns(fresh)) == pytest.approx(law(formula, fresh), abs=1e-9)


@pytest.mark.parametrize("seed", [0, 2])
def test_a_season_keeps_its_trend_and_its_phase(seed):
    days = 730_000 + np.arange(10_000.0)
    curve = law("10 + 8*sin(2*pi*x0/365.25 + 1) + 1e-4*(x0 - 730000)", days)
    y = curve + np.random.default_rng(seed).normal(0, 3, len(days))
    model = fit(columns(days), y, generations=170, population_size=512, random_state=seed).model_
    # The noise leaves an error of 3*sqrt(5/10000) = 0.067 in five constants.
    assert np.sqrt(np.mean((model.predict(columns(days)) - curve) ** 2)) < 0.13
    assert model.size <= 16 and re.search(r"(sin|cos)\(0\.017\d*\*\(x0 - 7", str(model))


@given(cycles=st.floats(2, 250), seed=st.integers(0, 99))
def test_the_periodogram_finds_a_wave_in_uneven_rows(cycles, seed):
    x = np.random.default_rng(seed).uniform(5, 6, 300)
    y = 3 * np.sin(2 * np.pi * cycles * x + 1)
    (wave,) = axis_of(x).waves(y - y.mean(), 1)
    assert wave.frequency / (2 * np.pi) == pytest.approx(cycles, abs=0.25)
    assert np.std(wave.height * np.sin(wave.frequency * x + wave.phase) - y) < 0.4 * y.std()


def test_of_the_aliases_in_even_rows_the_periodogram_gives_the_lowest():
    x = np.arange(200.0)
    (wave,) = axis_of(x).waves(np.sin((2 * np.pi - 0.5) * x), 1)
    assert wave.frequency == pytest.approx(0.5, abs=0.005)


@given(centre=st.floats(10, 90), width=st.floats(0.5, 8), height=st.sampled_from([-2, 0.01]))
def test_a_peak_is_located(centre, width, height):
    x = np.linspace(0, 100, 500)
    y = height * np.exp(-(((x - centre) / width) ** 2))
    (peak,) = axis_of(x).peaks(y - y.mean())
    assert peak.centre == pytest.approx(centre, abs=width / 2)
    # The widths that are tried lie a factor of 1.5 apart, or a little more by rounding.
    assert peak.width == pytest.approx(width, rel=0.6)
    assert peak.height == pytest.approx(height, rel=0.4)


def test_an_outlier_is_no_peak():
    x, y = np.linspace(0, 100, 500), np.random.default_rng(0).normal(size=500)
    y[123] = 1000
    assert all(peak.height < 10 for peak in axis_of(x).peaks(y - y.mean()))


@pytest.mark.parametrize(
    ("shifted", "written"),
    [
        ("(u - 8)**2", "(x - 528.0)**2"),
        ("exp(8 - u)", "exp(528.0 - x)"),
        ("sin(2*u + 1)", "sin(2.0*(x - 519.5))"),
        ("sin(t - 2*u - 1)", "sin(t - 2.0*(x - 519.5))"),
        ("2*u + 3", "2.0*x - 1037.0"),
        ("t - 2*u - 3", "t - 2.0*x + 1037.0"),
        ("2*u + sin(u) + 3", "2.0*(x - 520.0) + sin(x - 520.0) + 3.0"),
        ("2*v + 3", "2.0*(t - 1700000000.0) + 3.0"),
        ("v + 3", "t - 1699999997.0"),
        ("log(v + 0.1)", "log(t - 1700000000.0 + 0.1)"),
    ],
)
def test_a_constant_joins_a_shift_unless_digits_would_be_lost(shifted, written):
    features = [ScaledFeature(0), ScaledFeature(1), ScaledFeature(0, 520), ScaledFeature(1, 1.7e9)]
    writer = ShiftWriter(features, np.array([[520, 540], [1.7e9, 1.7e9 + 10]]))
    assert to_text(writer.written(parse(shifted, ["x", "t", "u", "v"])), ["x", "t"]) == written


def test_the_sparsest_shift_undoes_an_expansion():
    # (a - 2)**3*(b + 1) + 5
    cube = {3: 1.0, 2: -6.0, 1: 12.0, 0: -8.0}
    expanded = {(a, b): value + 5 * (a == b == 0) for a, value in cube.items() for b in (0, 1)}
    assert sparsest_shift(expanded, 2) == ({(3, 1): 1, (0, 0): 5}, [2, -1])
