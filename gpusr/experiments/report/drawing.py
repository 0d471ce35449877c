"""Draw a chart as SVG, with Matplotlib."""

import io
import warnings
from typing import Any
from xml.etree.ElementTree import Element, fromstring, tostring

import numpy as np

from gpusr.api.plot_panels import COLOURS
from gpusr.experiments.charts import Axis, Chart, Series
from gpusr.experiments.report.markup import tag, xml_safe

_STYLE = {
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e4e4e4",
    "xtick.bottom": False,
    "ytick.left": False,
    # Users' names stay text, which can be searched, and is never read as mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    # With a fixed salt, the same results give the same file.
    "svg.hashsalt": "gpusr",
}
# Sizes are in inches. Margins are fixed, because Matplotlib's own layout would triple the time.
_WIDTH, _PLOT_HEIGHT = 5.9, 2.6
_TOP, _RIGHT, _LEFT, _BELOW = 0.35, 0.3, 0.9, 0.55
_LINE_HEIGHT, _CHARACTER_WIDTH = 0.19, 0.08
# A name on an axis, and a title or a legend's line, are cut to this many characters.
_MAX_NAME, _MAX_LINE = 28, 60
# A value of this size is not drawn.
_LARGEST = 1e100
# A logarithmic axis is widened if the ratio of its limits is below this.
_LEAST_RATIO = 1 + 1e-6


def _truncate(text: str, length: int) -> str:
    return xml_safe(text if len(text) <= length else text[: length - 1] + "…")


def _drawable(values: list[float], axis: Axis) -> Any:
    """Return the values, with NaN for any that has no place on the axis or would overflow it."""
    array = np.array(values, float)
    is_within = (np.abs(array) < _LARGEST) & (array > (1 / _LARGEST if axis.log else -np.inf))
    return np.where(is_within, array, np.nan)


def _plot(axes: Any, series: Series, chart: Chart) -> Any:
    """Plot the series, and return the line that stands for it in the legend."""
    x, y = _drawable(series.x, chart.x), _drawable(series.y, chart.y)
    colour = COLOURS[series.colour % len(COLOURS)]
    has_dots = series.style == "dots"
    low, high = (_drawable(v, chart.x if has_dots else chart.y) for v in (series.low, series.high))
    if series.low and has_dots:
        axes.hlines(y, low, high, color=colour)
    elif series.low:
        axes.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
    style = "o" if has_dots or len(x) == 1 else "--" if series.style == "dashed" else "-"
    return axes.plot(x, y, style, color=colour, markersize=4 if len(x) <= 100 else 1.5)[0]


def _set_ticks(drawn: Any, axis: Axis) -> None:
    from matplotlib import ticker

    drawn.set_label_text(xml_safe(axis.label))
    drawn.set_minor_locator(ticker.NullLocator())
    if axis.names:
        drawn.set_ticks(range(len(axis.names)), [_truncate(n, _MAX_NAME) for n in axis.names])
        drawn.set_ticks(np.arange(0.5, len(axis.names) - 1), minor=True)
        drawn.grid(False)
        drawn.grid(True, "minor")
        drawn.axes.set_ylim(len(axis.names) - 0.5, -0.5)
        return
    low, high = drawn.get_view_interval()
    if axis.log and high < _LEAST_RATIO * low:
        # Limits that differ only by rounding have equal logarithms, and nothing would be drawn.
        low, high = low / 2, high * 2
        drawn.axes.set(**{f"{drawn.axis_name}lim": (low, high)})
    drawn.set_major_formatter("{x:.7g}")
    # Within one decade there may be no power of ten, so the ticks are spaced as on a linear axis.
    if not axis.log or high < 10 * low:
        drawn.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        factors = (1, 2, 5) if high < 200 * low else (1,)
        drawn.set_major_locator(ticker.LogLocator(subs=factors, numticks=8))


def _figure(chart: Chart) -> Any:
    from matplotlib.figure import Figure

    names = chart.y.names
    labels = [series.label for series in chart.series if series.label]
    left = 0.2 + _CHARACTER_WIDTH * min(max(map(len, names)), _MAX_NAME) if names else _LEFT
    bottom = _BELOW + _LINE_HEIGHT * len(labels)
    plot_height = len(names) * (0.13 + 0.07 * len(chart.series)) if names else _PLOT_HEIGHT
    height = bottom + plot_height + _TOP
    figure = Figure(figsize=(_WIDTH, height))
    box = left / _WIDTH, bottom / height, (_WIDTH - left - _RIGHT) / _WIDTH, plot_height / height
    axes = figure.add_axes(box)
    axes.set(xscale="log" if chart.x.log else "linear", yscale="log" if chart.y.log else "linear")
    lines = [_plot(axes, series, chart) for series in chart.series]
    _set_ticks(axes.xaxis, chart.x)
    _set_ticks(axes.yaxis, chart.y)
    figure.text(0.05, 1 - 0.22 / height, _truncate(chart.title, _MAX_LINE), weight="bold")
    if labels:
        labelled = [line for line, series in zip(lines, chart.series, strict=True) if series.label]
        legend = figure.legend(labelled, ["?"] * len(labels), loc="lower left", frameon=False)
        # The labels are set afterwards, because a legend skips one that starts with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(_truncate(label, _MAX_LINE))
    return figure


def as_element(figure: Any, title: str) -> Element:
    """Return a figure as an <svg> element that can stand within a page, beside others."""
    figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    picture = fromstring(xml_safe(text.getvalue()))
    for element in picture.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        # Every chart numbers its groups alike, and a page needs no such ids.
        if element.tag == "g":
            element.attrib.pop("id", None)
    picture[:] = [tag("title", title), *(part for part in picture if part.tag != "metadata")]
    picture.set("role", "img")
    return picture


def draw(chart: Chart) -> Element:
    import matplotlib.style

    # Matplotlib warns of empty axes, and of glyphs that only the reader's fonts need to have.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        return as_element(_figure(chart), chart.title)


def as_file(picture: Element) -> str:
    """Return the picture as the text of an SVG file."""
    alone = tag("svg", *picture, xmlns="http://www.w3.org/2000/svg", **picture.attrib)
    return tostring(alone, "unicode") + "\n"
