"""This module holds `Front`, the models that trade size against error, and prints their table."""

import html
import math
from bisect import insort
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.model.alignment import aligned
from gpusr.model.model import Model
from gpusr.model.record import Record
from gpusr.model.storage import best_within, write_record
from gpusr.spec.likelihoods.base import Loss

Measures = dict[str, float]
HEADINGS = {"mse": "MSE", "r2": "R²", "log_loss": "log loss", "accuracy": "accuracy", "auc": "AUC"}
HEADINGS["max_error"] = "max error"
_MOST_SHOWN = 10
_LEAST_ERROR = 1e-16


def r2_text(r2: float, least_digits: int = 6) -> str:
    """Format R² with enough digits to tell a near fit from an exact one."""
    nines = int(-math.log10(1 - r2)) if 0 < r2 < 1 else 0
    return f"{r2:z.{min(max(least_digits, nines + 2), 16)}f}" if r2 > -1e3 else f"{r2:.3e}"


def probability_text(probability: float) -> str:
    return f"{probability:.2f}" if probability >= 0.005 else "<0.01"


def measures_of(record: Record, rows: Dataset | None = None, loss: Loss | None = None) -> Measures:
    """Return a record's measures on its training rows, or on `rows` under the fit's `loss`."""
    if record.classes:
        return (record.classes.measures if rows is None else record.measures_on(rows))._asdict()
    rmse, r2 = (record.rmse, record.r2) if rows is None else record.errors_on(rows)
    means = dict([record.mean_loss] if record.mean_loss else [])
    if rows is not None:
        means = {
            name: loss.mean(rows, record.outputs(rows.X, rows.groups)) for name in means if loss
        }
    if tolerance := record.tolerance:
        means["max_error"] = record.loss
        if rows is not None:
            means["max_error"] = tolerance.errors(rows, record.outputs(rows.X, rows.groups)).max()
    return means | {"mse": rmse * rmse, "r2": r2}


def measure_text(record: Record, key: str, value: float, r2_digits: int = 6) -> str:
    if record.tolerance and key == "max_error":
        return record.tolerance.text(value)
    return r2_text(value, r2_digits) if key == "r2" else f"{value:.4g}"


def knees(models: Sequence[Model], chosen: Model) -> list[int]:
    """Return the positions of the front's ends, the chosen model and the sharpest bends."""
    floor = _LEAST_ERROR * models[0]._record.loss or math.ulp(0)
    sizes = np.array([model.complexity for model in models])
    errors = np.log([max(model._record.loss, floor) for model in models])
    kept = sorted({0, models.index(chosen), len(models) - 1})
    while len(kept) < min(len(models), _MOST_SHOWN):
        below_chords = np.interp(sizes, sizes[kept], errors[kept]) - errors
        below_chords[kept] = -np.inf
        insort(kept, int(below_chords.argmax()))
    return kept


def definitions_of(models: Sequence[Model]) -> list[str]:
    used = dict.fromkeys(text for model in models for text in model.definitions)
    return [f"where {text}" for text in used]


def front_cells(
    models: Sequence[Model], chosen: Model | None, tests: Sequence[Measures] = ()
) -> list[list[str]]:
    sizes = [f"{'*' if model is chosen else ' '}{model.size:5}" for model in models]
    columns = {"  size": sizes}
    if any(model.complexity != model.size for model in models):
        columns["complexity"] = [str(model.complexity) for model in models]
    records = [model._record for model in models]
    if any(r.weighted_error is not None and not (r.mean_loss or r.tolerance) for r in records):
        columns["loss"] = [f"{record.loss:.4g}" for record in records]
    for prefix, rows in (("", [*map(measures_of, records)]), ("test ", tests)):
        for key in rows[0] if rows else ():
            texts = (measure_text(records[0], key, row[key]) for row in rows)
            columns[prefix + HEADINGS.get(key, key)] = [*texts]
    columns["formula"] = list(map(str, models))
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def as_text(
    models: Sequence[Model],
    chosen: Model | None,
    tests: Sequence[Measures] = (),
    width: float = math.inf,
) -> str:
    """Return the models as a text table. `tests` has the held-out measures of each."""
    return "\n".join([aligned(front_cells(models, chosen, tests), width), *definitions_of(models)])


def _html_table(header: list[str], *body: list[str]) -> str:
    def row(cells: list[str], tag: str) -> str:
        # Within <code>, a notebook does not take a name's dollar signs for mathematics.
        texts = (f"<code>{html.escape(cell.strip())}</code>" for cell in cells)
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

    rows = [row(header, "th"), *(row(cells, "td") for cells in body)]
    return f"<table>{''.join(f'<tr>{cells}</tr>' for cells in rows)}</table>"


def as_html(models: Sequence[Model], chosen: Model | None) -> str:
    notes = "".join(f"<p><code>{html.escape(text)}</code></p>" for text in definitions_of(models))
    return _html_table(*front_cells(models, chosen)) + notes


def alternatives_as_html(models: Sequence[Model]) -> str:
    rows = (
        [probability_text(m.probability), getattr(m, "name", None) or "", str(m)] for m in models
    )
    return _html_table(["probability", "name", "formula"], *rows) if models[1:] else ""


def save_with_front(chosen: Model, front: Sequence[Model], path: Path) -> None:
    write_record(chosen._record, path, [model._record for model in front])


class Front(list[Model]):
    """A `Front` lists models from the simplest up, each more accurate than the one before."""

    def up_to(self, size: int) -> Model:
        """Return the most accurate model of at most that size."""
        records = [model._record for model in self]
        return self[records.index(best_within(records, size))]

    def to_frame(self) -> Any:
        """Return a DataFrame with a row for each model."""
        import pandas as pd

        sizes = ({"size": model.size, "complexity": model.complexity} for model in self)
        rows = (
            s | measures_of(m._record) | {"formula": m.formula}
            for s, m in zip(sizes, self, strict=True)
        )
        return pd.DataFrame([*rows])

    def __repr__(self) -> str:
        return as_text(self, None)

    def _repr_html_(self) -> str:
        return as_html(self, None)
