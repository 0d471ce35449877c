"""This module implements `gpusr predict`."""

import csv
import io
import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.errors import InputError
from gpusr.io.files import replacing
from gpusr.io.spreadsheets import inert

if TYPE_CHECKING:
    from gpusr.tables.reading import Reading


def csv_cell(label: object) -> str:
    line = io.StringIO()
    csv.writer(line).writerow([inert(str(label))])
    return line.getvalue().removesuffix("\r\n")


@flag.with_reading_flags
def predict(
    model: flag.ModelPath,
    table: flag.TablePath,
    size: flag.Size = None,
    output: flag.InPlaceOfStdout = None,
    interval: Annotated[
        bool, flag.option(RESULTS, "Add the columns low and high.", "--interval")
    ] = False,
    level: Annotated[
        float | None, flag.option(RESULTS, "The interval's probability, by default 0.95.")
    ] = None,
    of: Annotated[
        Literal["observation", "curve"] | None,
        flag.option(RESULTS, "What the interval bounds, by default a new observation."),
    ] = None,
    forms: flag.Forms = "all",
    *,
    reading: "Reading",
) -> None:
    """Print a saved model's prediction for each row of a table, as CSV."""
    import numpy as np

    from gpusr.model.bands import interval_of
    from gpusr.model.loading import load
    from gpusr.model.system import SystemModel
    from gpusr.tables.formats import PARQUET, WORKBOOKS
    from gpusr.tables.matching import wants_units
    from gpusr.tables.predicting import Predictor
    from gpusr.tables.source import opened

    flag.check_outputs({"the table": table, "the model": model}, {"--output": output})
    if output and output.suffix.lower() in (*WORKBOOKS, *PARQUET, ".gz"):
        raise InputError(f"--output {output} would hold plain CSV: end its name in .csv")
    loaded = load(model, size=size)
    is_system = isinstance(loaded, SystemModel)
    record, *_ = records = loaded._record.outputs if is_system else [loaded._record]
    reading = replace(reading, units_from_header=reading.units_from_header or wants_units(record))
    has_bounds, settings = (
        interval or level is not None or of,
        (0.95 if level is None else level, of or "observation", forms),
    )
    bounds = [interval_of(each, *settings) if has_bounds else None for each in records]
    titles = ["prediction", "low", "high"][: 3 if has_bounds else 1]
    if is_system:
        titles = [
            f"{each.target}_{title}".removesuffix("_prediction")
            for each in records
            for title in titles
        ]
    heading = ",".join(map(csv_cell, titles)) + "\n"
    line = ",".join(["{!r}"] * len(titles)) + "\n"
    if record.classes:
        labels = record.classes.labels
        odds = (csv_cell(f"probability_{label}") for label in labels)
        heading = ",".join(["prediction", *odds]) + "\n"
        line = "{}" + ",{!r}" * len(labels) + "\n"
        names = [*map(csv_cell, labels), ""]
    with (
        opened(table, replace(reading, keeps_empty_cells=True)) as source,
        replacing(output) if output else nullcontext(sys.stdout.buffer) as file,
    ):
        predictors = [Predictor(each, source, b) for each, b in zip(records, bounds, strict=True)]
        for block in source.blocks:
            columns = [column for each in predictors for column in each.predictions(block)]
            cells = [column.tolist() for column in columns]
            if record.classes:
                codes = np.where(np.isnan(columns[0]), -1, np.argmax(columns, axis=0))
                cells.insert(0, [names[code] for code in codes])
            lines = map(line.format, *cells)
            file.write((heading + "".join(lines)).encode())
            heading = ""
    flag.tell(source.notices)
    flag.tell(dict.fromkeys(f"warning: {text}" for each in predictors for text in each.warnings()))
