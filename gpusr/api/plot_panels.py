"""Draw the panels of a regression's picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from textwrap import shorten
from typing import Any

import numpy as np

from gpusr.api.plot_scales import set_feature_scale, set_scale, spans_decades
from gpusr.data.dataset import Dataset
from gpusr.expression.reference import Floats
from gpusr.model.bands import interval_of
from gpusr.model.front import probability_text
from gpusr.model.model import Model
from gpusr.model.record import Record

_FEW_POINTS, MAX_POINTS, _CURVE_POINTS = 50, 5000, 2000
# So many alternatives are drawn, if they have this probability.
_RIVAL_STYLES, _RIVAL_PROBABILITY = ("--", "-.", ":"), 0.05
_BEYOND = 0.25
# Okabe and Ito's palette stays distinct for colour-blind readers. Grey replaces its yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999999")
PART_COLOURS = {"training": COLOURS[0], "test": COLOURS[1]}
_GROUP_COLOURS = COLOURS[:-1]
_FEW_GROUPS = 2
SET_ASIDE = "set aside"
_EDGE = 0.015
_LEVEL = 0.95
_BAND_OPACITIES = {"observation": 0.1, "curve": 0.22}


def plot_front(axes: Any, front: Sequence[Model], chosen: Model, parts: dict[str, Dataset]) -> None:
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
        axes.semilogy(
            sizes, np.maximum(values, floor), "o-", color=PART_COLOURS[label], label=label
        )
    axes.axvline(chosen.complexity, color="grey", linestyle=":", label="chosen")
    measure = "size" if sizes == [model.size for model in front] else "complexity"
    axes.set(xlabel=measure, ylabel="log loss" if has_classes else "RMS error", title="The front")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()


@dataclass(frozen=True)
class Points:
    """`Points` holds the rows that are drawn, and their style."""

    X: Floats
    groups: Any
    observed: Floats
    predicted: Floats
    style: dict[str, Any]
    censored: Floats

    @classmethod
    def of(cls, parts: dict[str, Dataset], model: Model) -> "Points":
        rng = np.random.default_rng(0)
        drawn = {
            label: data[rng.permutation(len(data))[:MAX_POINTS]] for label, data in parts.items()
        }
        X, y = (np.concatenate([getattr(data, key) for data in drawn.values()]) for key in "Xy")
        labels = [label for label, data in drawn.items() for _ in range(len(data))]
        style: dict[str, Any] = {"c": [PART_COLOURS[label] for label in labels], "linewidths": 0}
        groups = None
        if model._record.encoding.groups is not None:
            groups = np.concatenate([data.groups for data in drawn.values()])
            colours = [COLOURS[min(code, len(_GROUP_COLOURS))] for code in groups]
            # The colours stand for the groups, so held-out rows are drawn hollow.
            faces = np.where(np.equal(labels, "training"), colours, "white")
            style = {"facecolors": faces, "edgecolors": colours}
        style |= {"s": 14 if len(y) > _FEW_POINTS else 40, "alpha": 0.6}
        flags = [0 * data.y if data.censored is None else data.censored for data in drawn.values()]
        return cls(X, groups, y, model._record.outputs(X, groups), style, np.concatenate(flags))

    def mark_limits(self, axes: Any, x: Floats, y: Floats, markers: str = "v^") -> None:
        """Put a triangle on each row that has only a limit, which points to where the value is."""
        for flag, marker, label in zip((-1, 1), markers, ("upper", "lower"), strict=True):
            if (marked := self.censored == flag).any():
                style = {"facecolors": "white", "edgecolors": COLOURS[6], "s": 2 * self.style["s"]}
                axes.scatter(x[marked], y[marked], marker=marker, label=f"{label} limit", **style)


def mark_outliers(axes: Any, x: Floats, y: Floats) -> None:
    """Mark the outliers with crosses. One beyond the axes' limits is drawn at the edge."""
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    to_axes = axes.transScale + axes.transLimits
    points = np.nan_to_num(np.column_stack([x, y]))
    for values, limits in zip(points.T, (axes.get_xlim(), axes.get_ylim()), strict=True):
        values.clip(*limits, out=values)
    places = to_axes.transform(points).clip(_EDGE, 1 - _EDGE)
    style = {"marker": "x", "color": COLOURS[6], "linewidths": 1.2, "label": SET_ASIDE}
    axes.scatter(*places[:MAX_POINTS].T, transform=axes.transAxes, **style)


def _has_bands(model: Model) -> bool:
    return bool(model._record.estimates and model._record.estimates.has_errors)


def _bounds(model: Model, X: Floats, groups: Any, of: str) -> tuple[Floats, Floats]:
    """Return the bounds of a band, with NaN to leave a gap where they are not finite."""
    if not _has_bands(model):
        return np.full(len(X), np.nan), np.full(len(X), np.nan)
    low, high = interval_of(model._record, _LEVEL, of)(X, groups)
    is_finite = np.isfinite(low) & np.isfinite(high)
    return np.where(is_finite, low, np.nan), np.where(is_finite, high, np.nan)


def _form_label(form: Model, model: Model) -> str | None:
    """Name a form, or say how its groups differ if it is otherwise the model."""
    if not form._record.alternatives[1:]:
        return form.name
    text, estimates = form.name or str(form), form._record.estimates
    if estimates and form._record.encoding.groups and form._record.form == model._record.form:
        varying = ", ".join(compress(estimates.names, estimates.varies)) or "nothing"
        text = f"{form.name or 'the form'} with {varying} varying"
    return f" {shorten(text, 48, placeholder=' ...')}: {probability_text(form.probability)}"


def _rivals(model: Model, column: int) -> list[Model]:
    """Return the likely alternatives that have a curve along the column."""
    forms = (form for form in model.alternatives if {*form._record.used_columns} <= {column})
    likely = [form for form in forms if form != model and form.probability >= _RIVAL_PROBABILITY]
    return likely[: len(_RIVAL_STYLES)]


def _grid(axes: Any, x: Floats, model: Model, column: int, beyond: float) -> Floats:
    """Return rows at even steps on the axis, up to this share of a linear one beyond the data."""
    scale, end = axes.xaxis.get_transform(), x.max()
    end += beyond * np.ptp(x) * (axes.get_xscale() == "linear")
    low, high = scale.transform(np.array([x.min(), end]))
    # An alternative that uses another column drops out of the band.
    grid = np.full((_CURVE_POINTS, len(model._record.variables)), np.nan, order="F")
    grid[:, model._record.encoding.gap_features] = 0
    across = scale.inverted().transform(np.linspace(low, high, _CURVE_POINTS))
    grid[:, column] = across.clip(x.min(), end)
    return grid


def plot_curve(axes: Any, points: Points, model: Model, column: int) -> None:
    """Plot the data, the formula and its likely alternatives against one column.

    With groups, each of the first few gets a curve.
    """
    x, record, rivals = points.X[:, column], model._record, _rivals(model, column)
    axes.scatter(x, points.observed, **points.style)
    points.mark_limits(axes, x, points.observed)
    set_feature_scale(axes, x)
    set_scale(axes.set_yscale, points.observed)
    labels = record.encoding.group_labels
    # The forms part beyond the rows.
    grid = _grid(axes, x, model, column, _BEYOND if rivals else 0)
    across, colours = grid[:, column], _GROUP_COLOURS[: len(labels)] or ["black"]
    bands = _BAND_OPACITIES if len(labels) <= _FEW_GROUPS else {"curve": _BAND_OPACITIES["curve"]}
    # The rows and the end decide the limits, so that a pole between two does not flatten the rest.
    codes = points.groups if points.groups is None else np.append(points.groups, 0)
    shown = np.vstack([points.X, grid[-1:]])
    _widen_for_band(axes, points, _bounds(model, shown, codes, next(iter(bands))))
    for code, colour in enumerate(colours):
        groups, is_last = np.full(len(grid), code) if labels else None, colour == colours[-1]
        # A legend leaves out a label that starts with an underscore.
        label = f" {record.encoding.groups} {labels[code]}" if labels else _form_label(model, model)
        axes.plot(across, record.outputs(grid, groups), color=colour, linewidth=1.2, label=label)
        for place, rival in enumerate(rivals):
            dashed = {"color": colour if labels else COLOURS[2 + place], "ls": _RIVAL_STYLES[place]}
            label = _form_label(rival, model) if is_last else None
            axes.plot(across, rival._record.outputs(grid, groups), lw=1.1, label=label, **dashed)
        for of, alpha in bands.items():
            style = _band_style(of, colour, alpha)
            style |= {} if is_last and _has_bands(model) else {"label": None}
            axes.fill_between(across, *_bounds(model, grid, groups, of), **style)
    if "white" in points.style.get("facecolors", ()):
        axes.scatter([], [], facecolors="white", edgecolors="grey", label="test")
    few = f", for {len(colours)} of {len(labels):,} groups" if len(labels) > len(colours) else ""
    axes.set_title(f"The data and the formula{few}")


def _widen_for_band(axes: Any, points: Points, bounds: tuple[Floats, Floats]) -> None:
    """Fix the limits, with room for the band where that does not dwarf the rows."""
    low, high = points.observed.min(), points.observed.max()
    ends = np.concatenate(bounds)
    ends = ends[(ends > 2 * low - high) & (ends < 2 * high - low)]
    if axes.get_yscale() == "linear":
        axes.update_datalim(np.column_stack([ends, ends]), updatex=False)
    axes.autoscale_view()
    axes.set_ylim(axes.get_ylim())


def add_legend(axes: Any, is_below: bool = False) -> None:
    """Add any legend. One below the figure has room for the names of forms."""
    handles, labels = axes.get_legend_handles_labels()
    if not labels:
        return
    below = {"loc": "outside lower center", "ncols": 3, "frameon": False}
    legend = axes.figure.legend(handles, labels, **below) if is_below else axes.legend()
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize="small")


def _band_style(of: str, colour: str, alpha: float) -> dict[str, Any]:
    label = f"{_LEVEL:.0%} for {'the curve' if of == 'curve' else 'a new observation'}"
    return {"color": colour, "alpha": alpha, "linewidth": 0, "label": label}


def plot_against_observed(axes: Any, points: Points, model: Model) -> None:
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
    points.mark_limits(axes, points.observed, points.predicted, "<>")
    axes.set_title("Predicted against observed")


def residual_units(record: Record, points: Points, means: Floats) -> tuple[Any, str]:
    """Return what to divide the residuals at these means by, and the label of their axis."""
    label = "observed − predicted"
    if record.estimates and record.estimates.is_of_counts:
        return np.sqrt(means.clip(1e-300)), f"({label}) / √predicted"
    if spans_decades(points.observed) and (points.predicted * points.observed > 0).all():
        return np.where(means != 0, means, np.nan), f"({label}) / predicted"
    return 1, label


def plot_residuals(axes: Any, points: Points, across: Floats, record: Record) -> None:
    units, label = residual_units(record, points, points.predicted)
    residuals = points.observed - points.predicted
    # A limit that the formula keeps to is no miss.
    residuals = np.where(points.censored * residuals < 0, 0, residuals) / units
    axes.scatter(across, residuals, **points.style)
    points.mark_limits(axes, across, residuals)
    axes.axhline(0, color="grey", linewidth=1)
    axes.set(ylabel=label, title="Residuals")
