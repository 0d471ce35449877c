"""Summarise runs over seeds by ranks, because one pole can make a mean error anything."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

# A fit with an error below MIN_ERROR is exact for any purpose, and one above MAX_ERROR has failed.
MIN_ERROR, MAX_ERROR = 1e-12, 1e12
LEVEL = 0.05
# A rank interval or test needs at least this many seeds to reach LEVEL.
ENOUGH_SEEDS = 6
_TIE = 1e-6


def clipped(errors: Any) -> Any:
    """Return the errors clipped to limits that keep rounding and infinities out of comparisons."""
    return np.clip(np.asarray(errors, float), MIN_ERROR, MAX_ERROR)


def median_interval(values: Any) -> tuple[float, float, float]:
    """Return the median and its interval from order statistics, or the range of too few values."""
    ordered = np.sort(values)
    outer = max(int(stats.binom.ppf(LEVEL / 2, len(ordered), 0.5)), 1)
    return float(np.median(ordered)), float(ordered[outer - 1]), float(ordered[-outer])


@dataclass(frozen=True)
class PairedTest:
    ratio: float
    """The median of each seed's error over its partner's."""
    wins: int
    ties: int
    losses: int
    p: float
    favours_first: bool


def paired_test(errors: Any, partners: Any) -> PairedTest:
    """Apply Wilcoxon's two-sided signed-rank test to the logarithms of the errors."""
    gaps = np.log(errors) - np.log(partners)
    untied = gaps[np.abs(gaps) > _TIE]
    return PairedTest(
        ratio=float(np.exp(np.median(gaps))),
        wins=int((untied < 0).sum()),
        ties=len(gaps) - len(untied),
        losses=int((untied > 0).sum()),
        p=float(stats.wilcoxon(untied).pvalue) if len(untied) > 1 else 1.0,
        favours_first=bool(np.sign(untied) @ stats.rankdata(np.abs(untied)) < 0),
    )


def holm(p_values: list[float]) -> list[float]:
    """Return the p-values after Holm's correction for multiple tests."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
