"""What would otherwise go wrong in silence."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import STEPS, columns, fit

from gpusr import Evaluator

TIMES = 1_700_000_000 * 10**9 + np.arange(50)


@pytest.mark.parametrize(
    ("X", "y", "what"),
    [
        (TIMES[:, None], STEPS, "column 'x0'"),
        (TIMES[:, None].astype(np.uint64) * 10, STEPS, "column 'x0'"),
        (pd.DataFrame({"a": STEPS, "t": TIMES}), STEPS, "column 't'"),
        (pd.DataFrame({"t": pd.array(TIMES, "Int64")}), STEPS, "column 't'"),
        ([[1.5, time] for time in TIMES.tolist()], STEPS, "column 'x1'"),
        (TIMES[:, None] + 1000 * np.arange(50)[:, None], STEPS, "column 'x0'"),
        (columns(STEPS), -TIMES, "y"),
    ],
)
def test_integers_that_float64_cannot_tell_apart(X, y, what):
    with pytest.warns(UserWarning, match=f"{what} holds integers that float64 cannot tell apart"):
        fit(X, y, generations=1)


def test_large_numbers_that_it_tells_apart_pass():
    with warnings.catch_warnings(action="error"):
        for times in (TIMES + 10**9 * np.arange(50), TIMES.astype(float), TIMES[:1].repeat(50)):
            Evaluator(times[:, None], STEPS, dtype="float64")


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_ranges_without_intervals(strategy):
    options = {"feature_ranges": {"x0": (0, 9)}, "strategy": strategy, "generations": 1}
    with pytest.warns(UserWarning, match="feature_ranges has no effect"):
        fit(columns(STEPS), STEPS, interval_arithmetic=False, **options)
    with warnings.catch_warnings(action="error"):
        fit(columns(STEPS), STEPS, **options)
