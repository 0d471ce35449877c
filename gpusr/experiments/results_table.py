"""results.csv, which must be safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpusr.experiments.folder import RESULTS, Stored
from gpusr.experiments.records import VERSION, Manifest, value_text
from gpusr.io.files import write_atomically

_OF_THE_MODEL = ("formula", "size", "train_r2", "test_r2", "train_rmse", "test_rmse")
_OF_THE_SEARCH = ("seconds", "evaluations")
_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]\d+)?")


def _cell(column: str, value: Any) -> Any:
    if not isinstance(value, str) or not _STARTS_A_FORMULA.match(value):
        return value
    if column != "problem" and _NEGATIVE_NUMBER.fullmatch(value):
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
        **{key: value_text(value) for key, value in grid.items()},
        "status": record.status,
        "error": record.error.partition("\n")[0],
        "folder": "/".join(entry.path.parts[-2:]),
    }
    if result := record.result:
        row |= {name: getattr(result.chosen, name) for name in _OF_THE_MODEL}
        row |= {name: getattr(result, name) for name in _OF_THE_SEARCH}
        row |= {"outliers": len(result.outliers), "notes": ". ".join(result.notes)}
    return row


def write_results(folder: Path, manifest: Manifest, stored: Mapping[str, Stored]) -> None:
    """Write results.csv in the study's order, whatever the order in which runs ended."""
    columns = ["problem", "seed", *manifest.grid, "status", *_OF_THE_MODEL, *_OF_THE_SEARCH]
    rows = (
        _row(stored[run.key], {key: run.settings[key] for key in manifest.grid})
        for run in manifest.runs
        if run.key in stored
    )
    write_table(folder, [*columns, "error", "folder", "outliers", "notes"], rows)
