"""The chances that a classifier's scores give, and how well they foretell the classes."""

import math
from typing import NamedTuple

import numpy as np

from gpusr.data.labels import Codes
from gpusr.expression.reference import Floats

_LARGEST = 1e300
# One confident miss would otherwise decide a mean. scikit-learn has the same limit.
_LEAST_CHANCE = 2.0**-52


class ClassMeasures(NamedTuple):
    log_loss: float
    accuracy: float
    auc: float
    """The mean over the classes, each against the rest. It is NaN if the rows have one class."""


def log_chances(scores: Floats) -> Floats:
    """The log of the softmax, [rows, classes]. A single score is the second class's log odds."""
    scores = scores.clip(-_LARGEST, _LARGEST)
    scores = np.column_stack([np.zeros(len(scores)), scores]) if scores.shape[1] == 1 else scores
    scores = scores - scores.max(axis=1, keepdims=True)
    return np.asarray(scores - np.log(np.exp(scores).sum(axis=1, keepdims=True)))


def _auc(chances: Floats, is_member: Floats, weights: Floats) -> float:
    _, ranks = np.unique(chances, return_inverse=True)
    members, others = (np.bincount(ranks, weights * each) for each in (is_member, 1 - is_member))
    return float(members @ (np.cumsum(others) - others / 2) / members.sum() / others.sum())


def class_measures(logs: Floats, codes: Codes, weights: Floats) -> ClassMeasures:
    """`logs` are log chances. A row where those are NaN, or whose code is -1, counts as a miss."""
    logs, codes, weights = logs[weights > 0], codes[weights > 0], weights[weights > 0]
    is_known = (codes >= 0) & ~np.isnan(logs).any(axis=1)
    logs = np.nan_to_num(logs, nan=-_LARGEST)
    own = np.where(is_known, logs[np.arange(len(codes)), codes], -np.inf)
    present = np.unique(codes[codes >= 0]) if np.ptp(codes) else ()
    if logs.shape[1] == 2 and len(present):
        # The log odds keep apart chances that round to 1.
        areas = [_auc(logs[:, 1] - logs[:, 0], 1.0 * (codes == 1), weights)] * (1 in present)
    else:
        areas = [_auc(logs[:, k], 1.0 * (codes == k), weights) for k in present]
    return ClassMeasures(
        float(np.average(-np.maximum(own, math.log(_LEAST_CHANCE)), weights=weights)),
        float(np.average(is_known & (logs.argmax(axis=1) == codes), weights=weights)),
        min(float(np.mean(areas)), 1.0) if areas else math.nan,
    )


def brier_errors(logs: Floats, codes: Codes, weights: Floats) -> tuple[float, float]:
    """The RMS error of the chances against the classes' indicators, and its R²."""
    shares, indicators = weights / weights.sum(), codes[:, None] == np.arange(logs.shape[1])
    squares = shares @ np.square(indicators - np.nan_to_num(np.exp(logs))).mean(axis=1)
    variance = shares @ np.square(indicators - shares @ indicators).mean(axis=1)
    return math.sqrt(squares), float(1 - squares / variance) if variance else 0.0
