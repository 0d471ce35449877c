"""Turn a classifier's scores into probabilities, and measure how well they predict the classes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.data.labels import Codes
from gpusr.expression.reference import Floats

_LARGEST = 1e300
# Without this floor, one confident miss would decide a mean. scikit-learn has the same one.
_LEAST_PROBABILITY = 2.0**-52


class ClassMeasures(NamedTuple):
    log_loss: float
    accuracy: float
    auc: float
    """The mean AUC of each class against the rest, or NaN if the rows have one class."""


def log_probabilities(scores: Floats) -> Floats:
    """Return the log probabilities [rows, classes], by the softmax of the scores.

    A single score is the second class's log odds.
    """
    from scipy.special import log_softmax

    scores = scores.clip(-_LARGEST, _LARGEST)
    scores = np.column_stack([np.zeros(len(scores)), scores]) if scores.shape[1] == 1 else scores
    return np.asarray(log_softmax(scores, axis=1))


def _is_known(logs: Floats, codes: Codes) -> NDArray[np.bool_]:
    return (codes >= 0) & ~np.isnan(logs).any(axis=1)


def log_loss(logs: Floats, codes: Codes, weights: Floats) -> float:
    """Return the weighted mean negative log likelihood. `logs` are log probabilities.

    A row whose `logs` are NaN, or whose code is -1, counts as a miss.
    """
    true_logs = np.where(_is_known(logs, codes), logs[np.arange(len(codes)), codes], -np.inf)
    return float(np.average(-np.maximum(true_logs, math.log(_LEAST_PROBABILITY)), weights=weights))


def accuracy(logs: Floats, codes: Codes, weights: Floats) -> float:
    is_right = _is_known(logs, codes) & (logs.argmax(axis=1) == codes)
    return float(np.average(is_right, weights=weights))


def auc(logs: Floats, codes: Codes, weights: Floats) -> float:
    from sklearn.metrics import roc_auc_score

    logs, codes, weights = logs[weights > 0], codes[weights > 0], weights[weights > 0]
    logs = np.nan_to_num(logs, nan=-_LARGEST)
    scores = {k: logs[:, k] for k in np.unique(codes[codes >= 0]) if np.ptp(codes)}
    if logs.shape[1] == 2:
        # The log odds keep apart probabilities that round to 1.
        scores = {1: logs[:, 1] - logs[:, 0]} if 1 in scores else {}
    areas = [roc_auc_score(codes == k, score, sample_weight=weights) for k, score in scores.items()]
    return min(float(np.mean(areas)), 1.0) if areas else math.nan


def class_measures(logs: Floats, codes: Codes, weights: Floats) -> ClassMeasures:
    return ClassMeasures(*(measure(logs, codes, weights) for measure in (log_loss, accuracy, auc)))


def brier_errors(logs: Floats, codes: Codes, weights: Floats) -> tuple[float, float]:
    """Return the RMS error of the probabilities against the classes' indicators, and its R²."""
    shares = weights / weights.sum()
    indicators = codes[:, None] == np.arange(logs.shape[1])
    squares = shares @ np.square(indicators - np.nan_to_num(np.exp(logs))).mean(axis=1)
    variance = shares @ np.square(indicators - shares @ indicators).mean(axis=1)
    return math.sqrt(squares), float(1 - squares / variance) if variance else 0.0
