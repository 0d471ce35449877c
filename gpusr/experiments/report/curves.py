"""Build a batch's charts: an overview of the errors, convergence, and fronts."""

from typing import Any

import numpy as np

from gpusr.api.plot_panels import COLOURS
from gpusr.experiments.charts import Axis, Chart, Series, stairs
from gpusr.experiments.records import Result
from gpusr.experiments.report.cells import PARTS, Cell, error_name
from gpusr.experiments.report.statistics import clipped, median_interval

_CURVE_POINTS = 60


def charted_settings(cells: dict[str, list[Cell]]) -> list[int]:
    """Return the positions of the settings to chart: the best in training, one for each colour.

    The positions of the baselines follow those of the settings.
    """

    def typical_error(column: tuple[Cell, ...]) -> float:
        errors = [value for cell in column for value in cell.errors("train").values()]
        if column[0].is_baseline:
            return -np.inf
        return float(np.log(clipped(errors)).mean()) if errors else np.inf

    errors = [typical_error(column) for column in zip(*cells.values(), strict=True)]
    return sorted(np.argsort(errors, kind="stable")[: len(COLOURS)].tolist())


def overview(cells: dict[str, list[Cell]], part: str) -> Chart:
    series, columns = [], list(zip(*cells.values(), strict=True))
    for colour, column in enumerate(columns):
        offset = 0.8 * ((colour + 0.5) / len(columns) - 0.5)
        points = [
            (row + offset, *median_interval(clipped([*errors.values()])))
            for row, cell in enumerate(column)
            if (errors := cell.errors(part))
        ]
        y, x, low, high = np.reshape(points, (-1, 4)).T.tolist()
        series.append(
            Series(label=column[0].label, colour=colour, style="dots", x=x, y=y, low=low, high=high)
        )
    return Chart(
        title=f"{PARTS[part].capitalize()} error: median and interval",
        x=Axis(label=error_name([row[0] for row in cells.values()]), log=True),
        y=Axis(label="", names=list(cells)),
        series=series,
    )


def _step_values(marks: Any, values: Any, at: Any) -> Any:
    """Return, for each point in `at`, the value at the last mark that the point has reached."""
    return np.asarray(values)[np.maximum(np.searchsorted(marks, at, side="right") - 1, 0)]


def convergence(cells: list[Cell]) -> Chart:
    series = []
    for colour, cell in enumerate(cells):
        if histories := [entry.history() for entry in cell.stored]:
            first = max(history.evaluations[0] for history in histories)
            last = max(history.evaluations[-1] for history in histories)
            at = np.unique(np.geomspace(first, last, _CURVE_POINTS).round())
            errors = clipped(
                [_step_values(h.evaluations, h.errors(cell.measure), at) for h in histories]
            )
            low, y, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=0)
            series.append(Series(label=cell.label, colour=colour, x=at, y=y, low=low, high=high))
    return Chart(
        title="Convergence: median and quartiles",
        x=Axis(label="programs scored", log=True),
        y=Axis(label=f"best training {error_name(cells)}", log=True),
        series=series,
    )


def _median_front(results: list[Result], part: str, measure: str) -> dict[str, Any]:
    sizes = np.arange(1, max(result.front[-1].size for result in results) + 2)
    errors = [
        _step_values(
            [m.size for m in r.front], clipped([m.error(part, measure) for m in r.front]), sizes
        )
        for r in results
    ]
    return stairs(sizes, np.median(errors, axis=0))


def fronts(cells: list[Cell]) -> Chart:
    series = []
    for colour, cell in enumerate(cells):
        results = list(cell.results.values())
        if results:
            series.append(
                Series(
                    label=cell.label, colour=colour, **_median_front(results, "train", cell.measure)
                )
            )
        if cell.errors("test"):
            series.append(
                Series(
                    colour=colour, style="dashed", **_median_front(results, "test", cell.measure)
                )
            )
    return Chart(
        title="Median front: training solid, test dashed",
        x=Axis(label="size, at most"),
        y=Axis(label=error_name(cells), log=True),
        series=series,
    )
