"""Draw one picture of a fit: the front, the formula against the data, and the residuals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpusr.api.class_plotting import plot_calibration, plot_scores_by_class
from gpusr.api.plot_panels import (
    COLOURS,
    MAX_POINTS,
    PART_COLOURS,
    SET_ASIDE,
    Points,
    add_legend,
    mark_outliers,
    plot_against_observed,
    plot_curve,
    plot_front,
    plot_residuals,
    residual_units,
)
from gpusr.api.plot_scales import set_feature_scale, set_scale
from gpusr.api.typesetting import typeset
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import uniform
from gpusr.errors import InputError
from gpusr.io.files import replacing
from gpusr.model.model import Model

_ENDINGS = (".png", ".svg", ".pdf")


def check_plot(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise InputError(f"--plot {path} must end in {', '.join(_ENDINGS)}")


def parts_to_show(parts: dict[str, Dataset], outliers: Any) -> dict[str, Dataset]:
    """Return the parts without rows of zero weight, and the outliers as a part of their own."""
    if len(outliers):
        training = parts["training"]
        kept = np.delete(np.arange(len(training)), outliers)
        parts = parts | {"training": training[kept], SET_ASIDE: training[outliers]}
    return {label: part.weighted_rows() for label, part in parts.items()}


def _with_unit(name: str, unit: Any) -> str:
    """Return an axis's label. A name may hold its unit already."""
    return name if unit in (None, "", "1") or name.endswith(("]", ")")) else f"{name} [{unit}]"


@dataclass(frozen=True)
class Picture:
    front: Sequence[Model]
    """The front, which is empty and gets no panel for a template without holes."""
    chosen: Model
    parts: dict[str, Dataset]
    """The rows, from `parts_to_show`."""

    def figure(self, new_figure: Callable[..., Any] | None = None, has_title: bool = True) -> Any:
        """Draw the picture in a figure that `new_figure` makes, or in one that no window shows."""
        import matplotlib
        from matplotlib.figure import Figure

        panels = 3 if self.front else 2
        # A column's name stays text, whatever the user's settings.
        with matplotlib.rc_context({"text.usetex": False}):
            figure = (new_figure or Figure)(figsize=(13 * panels / 3, 5.2), layout="constrained")
            *first, fit, residuals = figure.subplots(1, panels)
            parts = {label: part for label, part in self.parts.items() if label != SET_ASIDE}
            for axes in first:
                plot_front(axes, self.front, self.chosen, parts)
                if SET_ASIDE in self.parts:
                    axes.set_title("The front, without the training rows set aside")
            if self.chosen._record.classes:
                self._draw_classes(fit, residuals, parts)
            else:
                self._draw_regression(fit, residuals, Points.of(parts, self.chosen))
            if has_title:
                title, is_typeset = typeset(self.chosen, 47 * panels)
                figure.suptitle(title, parse_math=is_typeset, fontsize=14 if is_typeset else None)
        return figure

    def _draw_classes(self, scores: Any, calibration: Any, parts: dict[str, Dataset]) -> None:
        record = self.chosen._record
        plot_scores_by_class(scores, record, parts["training"], COLOURS)
        for label, part in parts.items():
            plot_calibration(calibration, record, part, color=PART_COLOURS[label], label=label)
        add_legend(scores)
        add_legend(calibration)

    def _draw_regression(self, fit: Any, residuals: Any, points: Points) -> None:
        record = self.chosen._record
        columns = [0] if len(record.variables) == 1 else record.used_columns
        if is_curve := len(columns) == 1:
            x = points.X[:, columns[0]]
            plot_curve(fit, points, self.chosen, columns[0])
            plot_residuals(residuals, points, x, record)
            set_feature_scale(residuals, x)
            name, units = record.variables[columns[0]], record.units
            fit.set_ylabel(
                _with_unit(record.target or "y", units and units.target), parse_math=False
            )
            clock = record.encoding.clocks.get(name)
            label = _with_unit(
                name, str(clock) if clock else units and dict(units.features).get(name)
            )
            for axes in (fit, residuals):
                axes.set_xlabel(label, parse_math=False)
        else:
            plot_against_observed(fit, points, self.chosen)
            plot_residuals(residuals, points, points.predicted, record)
            set_scale(residuals.set_xscale, points.observed, points.predicted)
            residuals.set_xlabel("predicted")
        if outliers := self.parts.get(SET_ASIDE):
            predicted = record.outputs(outliers.X, outliers.groups)
            across = outliers.X[:, columns[0]] if is_curve else predicted
            mark_outliers(fit, *((across, outliers.y) if is_curve else (outliers.y, predicted)))
            unit, _ = residual_units(record, points, predicted)
            with np.errstate(all="ignore"):
                mark_outliers(residuals, across, (outliers.y - predicted) / unit)
        add_legend(fit, is_below=True)

    def write(self, path: Path) -> None:
        write_figure(self.figure(), path)


@dataclass(frozen=True)
class Pictures:
    """`Pictures` has a row of panels for each output."""

    rows: Sequence[Picture]

    def figure(self, new_figure: Callable[..., Any] | None = None) -> Any:
        from matplotlib.figure import Figure

        figure = (new_figure or Figure)(figsize=(9, 4.6 * len(self.rows)), layout="constrained")
        parts: Any = figure.subfigures(len(self.rows))
        for picture, part in zip(self.rows, parts, strict=True):
            picture.figure(lambda part=part, **_: part)
        return figure


def write_figure(figure: Any, path: Path) -> None:
    import matplotlib

    with matplotlib.rc_context({"text.usetex": False}), replacing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=130)


def kept_for_plots(rows: Dataset, outliers: Any, models: Sequence[Model]) -> dict[str, Any]:
    """Return plain arrays of the rows that a picture shows, in only the columns that it needs."""
    used = sorted({0, *(column for model in models for column in model._record.used_columns)})
    used += sorted({*rows.encoding.gaps_of(used)} - {*used}) if rows.encoding else []
    kept: dict[str, Any] = {}
    for label, part in parts_to_show({"training": rows}, outliers).items():
        part = uniform(part, MAX_POINTS, np.random.default_rng(0))
        kept[label] = used, part.X[:, used], part.y.copy(), part.weights.copy(), part.groups
        kept[label] += () if part.censored is None else (part.censored,)
    return kept


def parts_from(kept: dict[str, Any], model: Model) -> dict[str, Dataset]:
    """Invert `kept_for_plots`."""
    record, parts = model._record, {}
    for label, (used, values, y, weights, groups, *flags) in kept.items():
        X = np.zeros((len(y), len(record.variables)), order="F")
        X[:, used] = values
        classes = record.classes and record.classes.labels
        parts[label] = Dataset(X, y, weights, None, groups=groups, classes=classes)
        parts[label] = replace(parts[label], censored=next(iter(flags), None))
    return parts
