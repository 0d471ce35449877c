"""Write results.csv, which must be safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpusr.experiments.folder import RESULTS, Stored
from gpusr.experiments.records import VERSION, Manifest, value_text
from gpusr.io.files import write_atomically
from gpusr.io.spreadsheets import NEGATIVE_NUMBER, starts_a_formula

_MODEL_COLUMNS = ("formula", "size", "train_r2", "test_r2", "train_rmse", "test_rmse")
_SEARCH_COLUMNS = ("seconds", "evaluations")
_CLASS_MEASURES = ("log_loss", "accuracy", "auc")


def _cell(column: str, value: Any) -> Any:
    if not isinstance(value, str) or not starts_a_formula(value):
        return value
    if column != "problem" and NEGATIVE_NUMBER.fullmatch(value):
        return value
    # In brackets a formula is text to a spreadsheet, and still the same formula to a parser.
    return f"({value})" if column == "formula" else f"'{value}"


def write_table(folder: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*columns, "format_version"])
    writer.writerows([*(_cell(name, row.get(name)) for name in columns), VERSION] for row in rows)
    write_atomically(folder / RESULTS, text.getvalue())


def _row(entry: Stored, grid: Mapping[str, Any]) -> dict[str, Any]:
    record = entry.record
    row = {
        "problem": record.problem["name"],
        "seed": record.seed,
        "fold": record.fold,
        "baseline": record.settings.get("baseline"),
        **{key: value_text(value) for key, value in grid.items()},
        "status": record.status,
        "error": record.error.partition("\n")[0],
        "folder": "/".join(entry.path.parts[-2:]),
    }
    if result := record.result:
        row |= {name: getattr(result.chosen, name) for name in _MODEL_COLUMNS}
        row |= {name: getattr(result, name) for name in _SEARCH_COLUMNS}
        row |= {"outliers": len(result.outliers), "notes": ". ".join(result.notes)}
        row |= result.chosen.measures
        row |= {"name": result.chosen.name, "probability": result.chosen.probability}
        if "classify" in record.problem:
            row |= dict.fromkeys(_MODEL_COLUMNS[2:])
        if record.run.is_baseline:
            row |= dict.fromkeys(("size", "evaluations", "outliers"))
    return row


def write_results(folder: Path, manifest: Manifest, stored: Mapping[str, Stored]) -> None:
    """Write results.csv in the study's order, whatever the order in which runs ended."""
    rows = [
        _row(stored[run.key], {k: run.settings[k] for k in manifest.grid if not run.is_baseline})
        for run in manifest.runs
        if run.key in stored
    ]
    # A study has only the columns that it can fill.
    keys = {key for problem in manifest.problems for key in problem}
    run_columns = ["problem", "seed"]
    if "folds" in keys:
        run_columns.append("fold")
    if manifest.baselines:
        run_columns.append("baseline")
    names = [*_CLASS_MEASURES] if "classify" in keys else []
    names += [n for n in ("loss", "max_error") if any(f"train_{n}" in row for row in rows)]
    measures = [f"{part}_{name}" for name in names for part in ("train", "test")]
    columns = [*run_columns, *manifest.grid, "status", *_MODEL_COLUMNS, *measures]
    last = ["error", "folder", "outliers", "notes"]
    if any(row.get("probability") for row in rows):
        last += ["name", "probability"]
    write_table(folder, [*columns, *_SEARCH_COLUMNS, *last], rows)
