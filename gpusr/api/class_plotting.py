"""Draw the panels of a classifier's plot: its scores by class, and its calibration."""

from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.model.class_measures import log_probabilities
from gpusr.model.record import Record

_HISTOGRAM_BINS, _CALIBRATION_BINS = 30, 10
_MAX_LOG_ODDS = 20


def plot_scores_by_class(
    axes: Any, record: Record, rows: Dataset, colours: tuple[str, ...]
) -> None:
    """Draw a histogram of the log odds for each class.

    With two classes, these are the formula's outputs. With more, they are the log odds of each
    row's true class.
    """
    assert record.classes
    scores, codes = record.scores(rows.X, rows.groups), rows.y.astype(np.intp)
    odds, label = scores[:, 0], f"log odds of {record.classes.labels[1]}"
    if record.classes.further:
        is_true_class = codes[:, None] == np.arange(scores.shape[1])
        rivals = np.where(is_true_class, -np.inf, scores)
        odds = scores[is_true_class] - np.logaddexp.reduce(rivals, axis=1)
        label = "log odds of the row's own class"
    odds = np.nan_to_num(odds).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    edges = np.histogram_bin_edges(odds, _HISTOGRAM_BINS)
    for code, (name, colour) in enumerate(zip(record.classes.labels, colours, strict=False)):
        # A legend leaves out a label that starts with an underscore.
        axes.hist(odds[codes == code], edges, color=colour, alpha=0.6, label=f" {name}")
    axes.axvline(0, color="grey", linewidth=1)
    axes.set_xlabel(label, parse_math=False)
    axes.set(ylabel="training rows", title="The classes")


def plot_calibration(axes: Any, record: Record, rows: Dataset, **style: Any) -> None:
    """Plot observed frequency against predicted probability, pooled over rows and classes."""
    probabilities = np.nan_to_num(np.exp(log_probabilities(record.scores(rows.X, rows.groups))))
    outcomes = rows.y[:, None] == np.arange(probabilities.shape[1])
    positions = np.minimum(probabilities * _CALIBRATION_BINS, _CALIBRATION_BINS - 1)
    bins = positions.astype(np.intp).ravel()
    weights, predicted, observed = (
        np.bincount(bins, (values * rows.weights[:, None]).ravel())
        for values in (np.ones_like(probabilities), probabilities, outcomes)
    )
    filled = weights > 0
    totals = weights[filled]
    axes.plot(predicted[filled] / totals, observed[filled] / totals, "o-", **style)
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1)
    axes.set(xlabel="probability", ylabel="share that came true", title="Calibration")
