"""The sections of a batch's report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

import numpy as np

from gpusr.experiments.folder import Stored
from gpusr.experiments.machine import summary
from gpusr.experiments.records import Manifest, RunRecord, value_text
from gpusr.experiments.report.cells import MEASURES, Cell, cells_by_problem
from gpusr.experiments.report.comparisons import comparisons
from gpusr.experiments.report.curves import charted_settings, convergence, fronts, overview
from gpusr.experiments.report.drawing import draw
from gpusr.experiments.report.markup import Content, table, tag
from gpusr.experiments.report.statistics import ENOUGH_SEEDS, MAX_ERROR, MIN_ERROR, median_interval
from gpusr.experiments.schema import Errors
from gpusr.model.front import r2_text


def _r2(value: float | None) -> str:
    return "" if value is None else "1" if value == 1 else r2_text(value, least_digits=4)


def _with_interval(r2: Mapping[int, float]) -> Content:
    if not r2:
        return ""
    median, low, high = map(_r2, median_interval(list(r2.values())))
    return tag("span", median, tag("small", f"{low} to {high}")) if len(r2) > 1 else median


def _summary_row(cell: Cell) -> list[Content]:
    results, tests = list(cell.results.values()), list(cell.r2("test_r2").values())
    return [
        cell.problem,
        cell.label,
        str(len(results)),
        *(_with_interval(cell.r2(measure)) for measure in MEASURES),
        str(sum(r2 < 0 for r2 in tests)) if tests else "",
        f"{np.median([result.chosen.size for result in results]):g}" if results else "",
        f"{np.median([result.seconds for result in results]):.3g}" if results else "",
    ]


def _best_formulas(cells: list[Cell]) -> Element:
    rows: list[list[Content]] = []
    for cell in cells:
        if models := {seed: result.chosen for seed, result in cell.results.items()}:
            # Of fits that are exact to rounding, the shortest.
            seed = min(models, key=lambda s: (round(1 - models[s].train_r2, 14), models[s].size))
            best = models[seed]
            figures = [str(seed), _r2(best.train_r2), _r2(best.test_r2), str(best.size)]
            rows.append([cell.label, *figures, tag("code", best.display)])
    return table(["Setting", "Seed", "Training R²", "Test R²", "Size", "Best formula"], rows)


def _mishaps(manifest: Manifest, records: list[RunRecord]) -> Iterator[Element]:
    rows: list[list[Content]] = []
    for record in records:
        if details := "\n".join(filter(None, [record.error, *record.remarks])):
            rows.append([manifest.title(record.run), record.status, tag("code", details)])
    if rows:
        yield tag("h2", "Failures and warnings")
        yield table(["Run", "Status", "Cause"], rows)


def _set_up(manifest: Manifest, records: list[RunRecord]) -> Iterator[Element]:
    yield tag("h2", "Settings and machines")
    fixed = manifest.settings[0].items()
    shown = [f"{k}: {value_text(v)}" for k, v in fixed if k not in manifest.grid and v is not None]
    yield tag("p", tag("code", "\n".join(shown)))
    results = [record.result for record in records if record.result]
    machines = Counter(summary(result.versions, result.hardware) for result in results)
    yield table(["Runs", "Software and hardware"], [(f"{n:,}", m) for m, n in machines.items()])


def _state(manifest: Manifest, records: list[RunRecord]) -> Iterator[Element]:
    results, total = [record.result for record in records if record.result], len(manifest.runs)
    yield tag(
        "p",
        f"{len(manifest.problems):,} problem(s), {len(manifest.settings):,} setting(s) and "
        f"{len(manifest.seeds):,} seed(s): {total:,} runs.",
    )
    if len(results) < total:
        lacking = (
            f"{len(records) - len(results):,} failed, and {total - len(records):,} have not run"
        )
        yield tag("p", f"The figures cover {len(results):,} runs: {lacking}.", class_="notice")
    if len(releases := sorted({result.versions["gpusr"] for result in results})) > 1:
        yield tag("p", f"The runs come from gpusr {' and '.join(releases)}.", class_="notice")


def batch_page(
    manifest: Manifest, stored: Mapping[str, Stored]
) -> tuple[list[Element], list[Element]]:
    """The page's body, and the charts that are worth a file of their own."""
    records = [stored[run.key].record for run in manifest.runs if run.key in stored]
    cells = cells_by_problem(manifest, stored)
    chosen = charted_settings(cells)
    charted = {name: [row[index] for index in chosen] for name, row in cells.items()}
    overviews = [draw(overview(charted, measure)) for measure in MEASURES]
    method = (
        "Figures are medians over seeds. Intervals hold the true median with at least 95% "
        f"confidence, but with fewer than {ENOUGH_SEEDS} seeds they are just the range. "
        f"Charts clip 1 − R² to {MIN_ERROR:g} and {MAX_ERROR:g}. A model that is not finite on a "
        "test row has a test R² of -inf."
    )
    if len(chosen) < len(manifest.settings):
        method += f" Charts show the {len(chosen)} settings with the lowest training error."
    headings = [
        "Problem",
        "Setting",
        "Runs",
        "Training R²",
        "Test R²",
        "Test R² below 0",
        "Size",
        "Seconds",
    ]
    body = [
        *_state(manifest, records),
        tag("h2", "Summary"),
        tag("p", method),
        *overviews,
        table(headings, (_summary_row(cell) for row in cells.values() for cell in row)),
        *comparisons(manifest, cells),
        tag("h2", "Problems"),
        tag("p", "A setting's best formula is that of the seed with the lowest training error."),
    ]
    for problem in manifest.problems:
        name = problem["name"]
        source = problem.get("formula") or f"{problem['target']}, from a table"
        errors = [f"{key} {problem[key]:g}" for key in Errors.model_fields if problem.get(key)]
        noise = f", with {' and '.join(errors)}" if errors else ""
        body += [tag("h3", name), tag("p", "Target: ", tag("code", source), noise)]
        if any(cell.stored for cell in cells[name]):
            body += [draw(convergence(charted[name])), draw(fronts(charted[name]))]
            body.append(_best_formulas(cells[name]))
    return [*body, *_mishaps(manifest, records), *_set_up(manifest, records)], overviews
