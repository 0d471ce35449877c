"""Draw one picture of a fit: the front, the formula against the data, and the residuals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np

from gpusr.api.class_plotting import plot_calibration, plot_scores_by_class
from gpusr.api.plot_scales import set_feature_scale, set_scale, spans_decades
from gpusr.api.typesetting import typeset
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import uniform
from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.io.files import replacing
from gpusr.model.bands import interval_of
from gpusr.model.front import probability_text
from gpusr.model.model import Model

_ENDINGS = (".png", ".svg", ".pdf")
_FEW_POINTS, _MAX_POINTS, _CURVE_POINTS = 50, 5000, 2000
# So many alternatives are drawn, if they have this probability.
_RIVAL_STYLES, _RIVAL_PROBABILITY = ("--", "-.", ":"), 0.05
# Okabe and Ito's palette stays distinct for colour-blind readers. Grey replaces its yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999999")
_COLOURS = {"training": COLOURS[0], "test": COLOURS[1]}
_GROUP_COLOURS = COLOURS[:-1]
_FEW_GROUPS = 2
_SET_ASIDE = "set aside"
_EDGE = 0.015
_LEVEL = 0.95
_BAND_OPACITIES = {"observation": 0.1, "curve": 0.22}


def check_plot(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise InputError(f"--plot {path} must end in {', '.join(_ENDINGS)}")


def parts_to_show(parts: dict[str, Dataset], outliers: Any) -> dict[str, Dataset]:
    """Return the parts without rows of zero weight, and the outliers as a part of their own."""
    if len(outliers):
        training = parts["training"]
        kept = np.delete(np.arange(len(training)), outliers)
        parts = parts | {"training": training[kept], _SET_ASIDE: training[outliers]}
    return {label: part.weighted_rows() for label, part in parts.items()}


def _plot_front(
    axes: Any, front: Sequence[Model], chosen: Model, parts: dict[str, Dataset]
) -> None:
    sizes = [model.complexity for model in front]
    records = [model._record for model in front]
    has_classes = chosen._record.classes
    errors = {
        label: np.array([(r.measures_on if has_classes else r.errors_on)(data)[0] for r in records])
        for label, data in parts.items()
    }
    # An exact fit has no place on a logarithmic axis, so it is drawn at float64's resolution.
    floor = 1e-16 * errors["training"].max() or 1e-16
    for label, values in errors.items():
        axes.semilogy(sizes, np.maximum(values, floor), "o-", color=_COLOURS[label], label=label)
    axes.axvline(chosen.complexity, color="grey", linestyle=":", label="chosen")
    measure = "size" if sizes == [model.size for model in front] else "complexity"
    axes.set(xlabel=measure, ylabel="log loss" if has_classes else "RMS error", title="The front")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()


@dataclass(frozen=True)
class _Points:
    """`_Points` holds the rows that are drawn, and their style."""

    X: Floats
    groups: Any
    observed: Floats
    predicted: Floats
    style: dict[str, Any]

    @classmethod
    def of(cls, parts: dict[str, Dataset], model: Model) -> "_Points":
        rng = np.random.default_rng(0)
        drawn = {
            label: data[rng.permutation(len(data))[:_MAX_POINTS]] for label, data in parts.items()
        }
        X, y = (np.concatenate([getattr(data, key) for data in drawn.values()]) for key in "Xy")
        labels = [label for label, data in drawn.items() for _ in range(len(data))]
        style: dict[str, Any] = {"c": [_COLOURS[label] for label in labels], "linewidths": 0}
        groups = None
        if model._record.encoding.groups is not None:
            groups = np.concatenate([data.groups for data in drawn.values()])
            colours = [COLOURS[min(code, len(_GROUP_COLOURS))] for code in groups]
            # The colours stand for the groups, so held-out rows are drawn hollow.
            faces = np.where(np.equal(labels, "training"), colours, "white")
            style = {"facecolors": faces, "edgecolors": colours}
        style |= {"s": 14 if len(y) > _FEW_POINTS else 40, "alpha": 0.6}
        return cls(X, groups, y, model._record.outputs(X, groups), style)


def _mark_outliers(axes: Any, x: Floats, y: Floats) -> None:
    """Mark the outliers with crosses. One beyond the axes' limits is drawn at the edge."""
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    to_axes = axes.transScale + axes.transLimits
    points = np.nan_to_num(np.column_stack([x, y]))
    for values, limits in zip(points.T, (axes.get_xlim(), axes.get_ylim()), strict=True):
        values.clip(*limits, out=values)
    places = to_axes.transform(points).clip(_EDGE, 1 - _EDGE)
    style = {"marker": "x", "color": COLOURS[6], "linewidths": 1.2, "label": _SET_ASIDE}
    axes.scatter(*places[:_MAX_POINTS].T, transform=axes.transAxes, **style)
    _add_legend(axes)


def _has_bands(model: Model) -> bool:
    return bool(model._record.estimates and model._record.estimates.has_errors)


def _bounds(model: Model, X: Floats, groups: Any, of: str) -> tuple[Floats, Floats]:
    """Return the bounds of a band, with NaN to leave a gap where they are not finite."""
    if not _has_bands(model):
        return np.full(len(X), np.nan), np.full(len(X), np.nan)
    low, high = interval_of(model._record, _LEVEL, of)(X, groups)
    is_finite = np.isfinite(low) & np.isfinite(high)
    return np.where(is_finite, low, np.nan), np.where(is_finite, high, np.nan)


def _form_label(model: Model) -> str | None:
    if not model._record.alternatives[1:]:
        return model.name
    text = shorten(model.name or str(model), 40, placeholder=" ...")
    return f" {text}, probability {probability_text(model.probability)}"


def _plot_curve(axes: Any, points: _Points, model: Model, column: int) -> None:
    """Plot the data and the formula against one column.

    With groups, each of the first few gets a curve.
    """
    x, record = points.X[:, column], model._record
    axes.scatter(x, points.observed, **points.style)
    set_feature_scale(axes, x)
    scale = axes.xaxis.get_transform()
    low, high = scale.transform(np.array([x.min(), x.max()]))
    # An alternative that uses another column has no curve, and drops out of the band.
    grid = np.full((_CURVE_POINTS, len(record.variables)), np.nan, order="F")
    across = (
        scale.inverted().transform(np.linspace(low, high, _CURVE_POINTS)).clip(x.min(), x.max())
    )
    grid[:, column] = across
    set_scale(axes.set_yscale, points.observed)
    labels = record.encoding.group_labels
    colours = _GROUP_COLOURS[: len(labels)] or ["black"]
    bands = _BAND_OPACITIES if len(labels) <= _FEW_GROUPS else {"curve": _BAND_OPACITIES["curve"]}
    rivals = [
        form
        for form in model.alternatives
        if form != model
        and form.probability >= _RIVAL_PROBABILITY
        and {*form._record.used_columns} <= {column}
    ]
    # The rows decide the limits, so that a pole between two of them does not flatten the rest.
    _widen_for_band(axes, points, _bounds(model, points.X, points.groups, next(iter(bands))))
    for code, colour in enumerate(colours):
        groups = np.full(len(grid), code) if labels else None
        # A legend leaves out a label that starts with an underscore.
        label = f" {record.encoding.groups} {labels[code]}" if labels else _form_label(model)
        axes.plot(across, record.outputs(grid, groups), color=colour, linewidth=1.2, label=label)
        for rival, dashes in zip(rivals, _RIVAL_STYLES, strict=False):
            dashed = {"color": colour if labels else COLOURS[2 + rivals.index(rival)], "ls": dashes}
            label = _form_label(rival) if colour == colours[-1] else None
            axes.plot(across, rival._record.outputs(grid, groups), lw=1, label=label, **dashed)
        for of, alpha in bands.items():
            style = _band_style(of, colour, alpha)
            style |= {} if colour == colours[-1] and _has_bands(model) else {"label": None}
            axes.fill_between(across, *_bounds(model, grid, groups, of), **style)
    if "white" in points.style.get("facecolors", ()):
        axes.scatter([], [], facecolors="white", edgecolors="grey", label="test")
    _add_legend(axes)
    shown = f", for {len(colours)} of {len(labels):,} groups" if len(labels) > len(colours) else ""
    axes.set_title(f"The data and the formula{shown}")


def _widen_for_band(axes: Any, points: _Points, bounds: tuple[Floats, Floats]) -> None:
    """Fix the limits, with room for the band where that does not dwarf the rows."""
    low, high = points.observed.min(), points.observed.max()
    ends = np.concatenate(bounds)
    ends = ends[(ends > 2 * low - high) & (ends < 2 * high - low)]
    if axes.get_yscale() == "linear":
        axes.update_datalim(np.column_stack([ends, ends]), updatex=False)
    axes.autoscale_view()
    axes.set_ylim(axes.get_ylim())


def _add_legend(axes: Any) -> None:
    if not axes.get_legend_handles_labels()[1]:
        return
    for text in axes.legend(fontsize="small").get_texts():
        text.set_parse_math(False)


def _band_style(of: str, colour: str, alpha: float) -> dict[str, Any]:
    label = f"{_LEVEL:.0%} for {'the curve' if of == 'curve' else 'a new observation'}"
    return {"color": colour, "alpha": alpha, "linewidth": 0, "label": label}


def _plot_against_observed(axes: Any, points: _Points, model: Model) -> None:
    ends = [points.observed.min(), points.observed.max()]
    order = np.argsort(points.predicted)
    axes.scatter(points.observed, points.predicted, **points.style)
    axes.plot(ends, ends, color="grey", linewidth=1)
    set_scale(axes.set_xscale, points.observed, points.predicted)
    set_scale(axes.set_yscale, points.observed, points.predicted)
    axes.autoscale_view()
    axes.set(xlim=axes.get_xlim(), xlabel="observed", ylabel="predicted")
    low, high = _bounds(model, points.X, points.groups, "observation")
    band = _band_style("observation", "black", _BAND_OPACITIES["observation"])
    if _has_bands(model):
        axes.fill_betweenx(points.predicted[order], low[order], high[order], **band)
        axes.legend()
    axes.set_title("Predicted against observed")


def _plot_residuals(axes: Any, points: _Points, across: Floats) -> None:
    """Plot the residuals, relative to the target if it spans decades."""
    residuals, label = points.observed - points.predicted, "observed − predicted"
    if spans_decades(points.observed):
        residuals, label = residuals / points.observed, f"({label}) / observed"
    axes.scatter(across, residuals, **points.style)
    axes.axhline(0, color="grey", linewidth=1)
    axes.set(ylabel=label, title="Residuals")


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
            figure = (new_figure or Figure)(figsize=(13 * panels / 3, 4.4), layout="constrained")
            *first, fit, residuals = figure.subplots(1, panels)
            parts = {label: part for label, part in self.parts.items() if label != _SET_ASIDE}
            for axes in first:
                _plot_front(axes, self.front, self.chosen, parts)
                if _SET_ASIDE in self.parts:
                    axes.set_title("The front, without the training rows set aside")
            if self.chosen._record.classes:
                self._draw_classes(fit, residuals, parts)
            else:
                self._draw_regression(fit, residuals, _Points.of(parts, self.chosen))
            if has_title:
                title, is_typeset = typeset(self.chosen, 47 * panels)
                figure.suptitle(title, parse_math=is_typeset, fontsize=14 if is_typeset else None)
        return figure

    def _draw_classes(self, scores: Any, calibration: Any, parts: dict[str, Dataset]) -> None:
        record = self.chosen._record
        plot_scores_by_class(scores, record, parts["training"], COLOURS)
        for label, part in parts.items():
            plot_calibration(calibration, record, part, color=_COLOURS[label], label=label)
        _add_legend(scores)
        _add_legend(calibration)

    def _draw_regression(self, fit: Any, residuals: Any, points: _Points) -> None:
        record = self.chosen._record
        columns = [0] if len(record.variables) == 1 else record.used_columns
        if is_curve := len(columns) == 1:
            x = points.X[:, columns[0]]
            _plot_curve(fit, points, self.chosen, columns[0])
            _plot_residuals(residuals, points, x)
            set_feature_scale(residuals, x)
            fit.set_ylabel(record.target or "y", parse_math=False)
            for axes in (fit, residuals):
                axes.set_xlabel(record.variables[columns[0]], parse_math=False)
        else:
            _plot_against_observed(fit, points, self.chosen)
            _plot_residuals(residuals, points, points.predicted)
            set_scale(residuals.set_xscale, points.observed, points.predicted)
            residuals.set_xlabel("predicted")
        if outliers := self.parts.get(_SET_ASIDE):
            predicted = record.outputs(outliers.X, outliers.groups)
            across = outliers.X[:, columns[0]] if is_curve else predicted
            _mark_outliers(fit, *((across, outliers.y) if is_curve else (outliers.y, predicted)))
            # An outlier's target is wrong, so its residual is relative to the prediction.
            unit = predicted if spans_decades(points.observed) else 1
            with np.errstate(all="ignore"):
                _mark_outliers(residuals, across, (outliers.y - predicted) / unit)

    def write(self, path: Path) -> None:
        import matplotlib

        with matplotlib.rc_context({"text.usetex": False}), replacing(path) as file:
            self.figure().savefig(file, format=path.suffix.lower()[1:], dpi=130)


def kept_for_plots(rows: Dataset, outliers: Any, models: Sequence[Model]) -> dict[str, Any]:
    """Return plain arrays of the rows that a picture shows, in only the columns that it needs."""
    used = sorted({0, *(column for model in models for column in model._record.used_columns)})
    kept = {}
    for label, part in parts_to_show({"training": rows}, outliers).items():
        part = uniform(part, _MAX_POINTS, np.random.default_rng(0))
        kept[label] = used, part.X[:, used], part.y.copy(), part.weights.copy(), part.groups
    return kept


def parts_from(kept: dict[str, Any], model: Model) -> dict[str, Dataset]:
    """Invert `kept_for_plots`."""
    record, parts = model._record, {}
    for label, (used, values, y, weights, groups) in kept.items():
        X = np.zeros((len(y), len(record.variables)), order="F")
        X[:, used] = values
        classes = record.classes and record.classes.labels
        parts[label] = Dataset(X, y, weights, None, groups=groups, classes=classes)
    return parts
