"""The panels of a classifier's picture: its scores by class, and how well its chances hold."""

from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.model.class_measures import log_chances
from gpusr.model.record import Record

_BINS, _CHANCE_BINS, _WIDEST_ODDS = 30, 10, 20


def scores_by_class(axes: Any, record: Record, rows: Dataset, colours: tuple[str, ...]) -> None:
    """With two classes, the formula. With more, the log odds of each row's own class."""
    assert record.classes
    scores, codes = record.scores(rows.X, rows.groups), rows.y.astype(np.intp)
    odds, label = scores[:, 0], f"log odds of {record.classes.labels[1]}"
    if record.classes.further:
        is_own = codes[:, None] == np.arange(scores.shape[1])
        odds = scores[is_own] - np.logaddexp.reduce(np.where(is_own, -np.inf, scores), axis=1)
        label = "log odds of the row's own class"
    odds = np.nan_to_num(odds).clip(-_WIDEST_ODDS, _WIDEST_ODDS)
    edges = np.histogram_bin_edges(odds, _BINS)
    for code, (name, colour) in enumerate(zip(record.classes.labels, colours, strict=False)):
        # A legend leaves out a label that starts with an underscore.
        axes.hist(odds[codes == code], edges, color=colour, alpha=0.6, label=f" {name}")
    axes.axvline(0, color="grey", linewidth=1)
    axes.set_xlabel(label, parse_math=False)
    axes.set(ylabel="training rows", title="The classes")


def calibration(axes: Any, record: Record, rows: Dataset, **style: Any) -> None:
    """Each class's chance on each row is one forecast."""
    chances = np.nan_to_num(np.exp(log_chances(record.scores(rows.X, rows.groups))))
    outcomes = rows.y[:, None] == np.arange(chances.shape[1])
    bins = np.minimum(chances * _CHANCE_BINS, _CHANCE_BINS - 1).astype(np.intp).ravel()
    weights, foretold, observed = (
        np.bincount(bins, (each * rows.weights[:, None]).ravel())
        for each in (np.ones_like(chances), chances, outcomes)
    )
    filled = weights > 0
    axes.plot(foretold[filled] / weights[filled], observed[filled] / weights[filled], "o-", **style)
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1)
    axes.set(xlabel="chance", ylabel="share that came true", title="Calibration")
