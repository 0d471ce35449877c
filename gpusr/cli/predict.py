"""`gpusr predict`."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from gpusr.cli import table_options as flag
from gpusr.errors import InputError
from gpusr.io.files import replacing

if TYPE_CHECKING:
    from gpusr.tables.reading import Reading


@flag.with_reading_flags
def predict(
    model: flag.ModelPath,
    table: flag.TablePath,
    size: flag.Size = None,
    output: flag.InPlaceOfStdout = None,
    *,
    reading: "Reading",
) -> None:
    """Print a saved model's prediction for each row of a table, as one column of CSV."""
    from gpusr.model.storage import read_record
    from gpusr.tables.formats import PARQUET, WORKBOOKS
    from gpusr.tables.predicting import Predictor
    from gpusr.tables.source import opened

    flag.check_outputs({"the table": table, "the model": model}, {"--output": output})
    if output and output.suffix.lower() in (*WORKBOOKS, *PARQUET, ".gz"):
        raise InputError(f"--output {output} would hold plain CSV: end its name in .csv")
    record = read_record(model, size)
    with (
        opened(table, replace(reading, keeps_empty_cells=True, is_streamed=True)) as source,
        replacing(output) if output else nullcontext(sys.stdout.buffer) as file,
    ):
        predictor, heading = Predictor(record, source), "prediction\n"
        for values in predictor.blocks():
            file.write((heading + "".join(map("{!r}\n".format, values.tolist()))).encode())
            heading = ""
    flag.tell(source.notices)
    flag.tell(f"warning: {text}" for text in predictor.warnings())
