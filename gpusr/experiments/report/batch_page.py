"""Build the sections of a batch's report."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from xml.etree.ElementTree import Element

import numpy as np

from gpusr.experiments.folder import Stored
from gpusr.experiments.machine import summary
from gpusr.experiments.records import Manifest, Member, RunRecord, value_text
from gpusr.experiments.report.cells import PARTS, Cell, cells_by_problem
from gpusr.experiments.report.comparisons import comparisons
from gpusr.experiments.report.curves import charted_settings, convergence, fronts, overview
from gpusr.experiments.report.drawing import draw
from gpusr.experiments.report.forms import recurring_forms
from gpusr.experiments.report.markup import Content, table, tag
from gpusr.experiments.report.statistics import ENOUGH_SEEDS, MAX_ERROR, MIN_ERROR, median_interval
from gpusr.experiments.schema import Errors
from gpusr.model.front import HEADINGS, probability_text, r2_text

_SHOWN_FORMS, _LIKELY = 3, 0.1


def _text(measure: str, value: float | None) -> str:
    if value is None or measure != "r2":
        return "" if value is None else f"{value:.4g}"
    return "1" if value == 1 else r2_text(value, least_digits=4)


def _with_interval(cell: Cell, part: str, measure: str) -> Content:
    values = [value for value in cell.values(part, measure).values() if not math.isnan(value)]
    if not values:
        return ""
    median, low, high = (_text(measure, value) for value in median_interval(values))
    return tag("span", median, tag("small", f"{low} to {high}")) if len(values) > 1 else median


def _columns(cells: list[Cell]) -> dict[str, tuple[str, str]]:
    """Return the part and the measure under each heading."""
    has_loss = any(cell.values("train", "loss") for cell in cells)
    pairs = [*product(PARTS, ["r2"]), *product(PARTS, ["loss"] if has_loss else [])]
    if any(cell.values("train", "max_error") for cell in cells):
        pairs += product(PARTS, ["max_error"])
    if cells[0].has_classes:
        pairs = [*product(PARTS, ["log_loss"]), ("test", "accuracy"), ("test", "auc")]
    return {f"{PARTS[p].capitalize()} {HEADINGS.get(m, m)}": (p, m) for p, m in pairs}


def _summary(cells: list[Cell]) -> Element:
    """Return the summary table. Either all of the cells have classes, or none has."""
    columns = _columns(cells)
    counts_failures = not cells[0].has_classes

    def row(cell: Cell) -> list[Content]:
        results = [*cell.results.values()]
        tests = cell.values("test", "r2").values()
        failures = str(sum(r2 < 0 for r2 in tests)) if tests else ""
        sizes = [result.chosen.size for result in results if not cell.is_baseline]
        return [
            cell.problem,
            cell.label,
            str(len(results)),
            *(_with_interval(cell, part, measure) for part, measure in columns.values()),
            *([failures] if counts_failures else []),
            f"{np.median(sizes):g}" if sizes else "",
            f"{np.median([result.seconds for result in results]):.3g}" if results else "",
        ]

    measures = [*columns, "Test R² below 0"] if counts_failures else [*columns]
    return table(["Problem", "Setting", "Runs", *measures, "Size", "Seconds"], map(row, cells))


def _with_alternatives(forms: list[Member]) -> Element:
    """Return the chosen formula, with its name and probability and its likely rivals below it."""

    def facts(form: Member) -> str:
        odds = forms[1:] and f"probability {probability_text(form.probability or 0)}"
        return ", ".join(filter(None, [form.name, odds or ""]))

    rivals = (form for form in forms[1:_SHOWN_FORMS] if (form.probability or 0) >= _LIKELY)
    lines = [facts(forms[0]), *(f"or {form.display}: {facts(form)}" for form in rivals)]
    notes = (tag("small", line, class_="long") for line in lines if line)
    return tag("span", tag("code", forms[0].display), *notes)


def _best_formulas(cells: list[Cell]) -> Element:
    rows: list[list[Content]] = []
    columns = dict([*_columns(cells).items()][:2])
    for cell in cells:
        if errors := cell.errors("train"):
            models = {pair: result.chosen for pair, result in cell.results.items()}
            # Among fits that are exact to rounding, the shortest wins.
            seed, fold = min(models, key=lambda pair: (round(errors[pair], 14), models[pair].size))
            best = models[seed, fold]
            run = f"{seed}" if fold is None else f"{seed}, fold {fold}"
            figures = (_text(name, best.measure(part, name)) for part, name in columns.values())
            forms = cell.results[seed, fold].alternatives or [best]
            rows.append([cell.label, run, *figures, str(best.size), _with_alternatives(forms)])
    return table(["Setting", "Seed", *columns, "Size", "Best formula"], rows)


def _failures_and_warnings(manifest: Manifest, records: list[RunRecord]) -> Iterator[Element]:
    rows: list[list[Content]] = []
    for record in records:
        if details := "\n".join(filter(None, [record.error, *record.remarks])):
            rows.append([manifest.title(record.run), record.status, tag("code", details)])
    if rows:
        yield tag("h2", "Failures and warnings")
        yield table(["Run", "Status", "Cause"], rows)


def _settings_and_machines(manifest: Manifest, records: list[RunRecord]) -> Iterator[Element]:
    yield tag("h2", "Settings and machines")
    fixed = [(key, value) for key, value in manifest.settings[0].items() if key != "classify"]
    shown = [f"{k}: {value_text(v)}" for k, v in fixed if k not in manifest.grid and v is not None]
    yield tag("p", tag("code", "\n".join(shown)))
    results = [record.result for record in records if record.result]
    machines = Counter(summary(result.versions, result.hardware) for result in results)
    yield table(["Runs", "Software and hardware"], [(f"{n:,}", m) for m, n in machines.items()])


def _state(manifest: Manifest, records: list[RunRecord]) -> Iterator[Element]:
    results = [record.result for record in records if record.result]
    total = len(manifest.runs)
    baselines = f", {len(manifest.baselines)} baseline(s)" if manifest.baselines else ""
    yield tag(
        "p",
        f"{len(manifest.problems):,} problem(s), {len(manifest.settings):,} setting(s){baselines} "
        f"and {len(manifest.seeds):,} seed(s): {total:,} runs.",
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
    """Return the page's body, and the charts that are worth a file of their own."""
    records = [stored[run.key].record for run in manifest.runs if run.key in stored]
    cells = cells_by_problem(manifest, stored)
    chosen = charted_settings(cells)
    charted = {name: [row[index] for index in chosen] for name, row in cells.items()}
    overviews = [draw(overview(charted, part)) for part in PARTS]
    method = (
        "Figures are medians over seeds and folds. Intervals hold the true median with at least "
        f"95% confidence, but with fewer than {ENOUGH_SEEDS} runs they are just the range. "
        f"Charts clip errors to {MIN_ERROR:g} and {MAX_ERROR:g}. A model that is not finite on a "
        "test row has a test R² of -inf."
    )
    if (shown := len(chosen) - len(manifest.baselines)) < len(manifest.settings):
        method += f" Charts show the {shown} settings with the lowest training error."
    all_cells = [cell for row in cells.values() for cell in row]
    kinds = ([cell for cell in all_cells if cell.has_classes == kind] for kind in (False, True))
    body = [
        *_state(manifest, records),
        tag("h2", "Summary"),
        tag("p", method),
        *overviews,
        *map(_summary, filter(None, kinds)),
        *comparisons(manifest, cells),
        tag("h2", "Problems"),
        tag(
            "p",
            "A setting's best formula is that of the run with the lowest training error. "
            "Formulas have the same form if they differ only in their constants.",
        ),
    ]
    for problem in manifest.problems:
        name = problem["name"]
        source = problem.get("formula") or f"{problem['target']}, from a table"
        errors = [f"{key} {problem[key]:g}" for key in Errors.model_fields if problem.get(key)]
        noise = f", with {' and '.join(errors)}" if errors else ""
        body += [tag("h3", name), tag("p", "Target: ", tag("code", source), noise)]
        if notices := manifest.notices.get(name):
            body.append(tag("ul", *(tag("li", notice) for notice in notices)))
        searches = [cell for cell in cells[name] if not cell.is_baseline]
        drawn = [cell for cell in charted[name] if not cell.is_baseline]
        if any(cell.stored for cell in searches):
            body += [draw(convergence(drawn)), draw(fronts(drawn))]
            body += [_best_formulas(searches), recurring_forms(searches)]
    return [
        *body,
        *_failures_and_warnings(manifest, records),
        *_settings_and_machines(manifest, records),
    ], overviews
