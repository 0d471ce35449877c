"""`gpusr export`."""

from pathlib import Path
from typing import Annotated

import typer

from gpusr.cli import table_options as flag
from gpusr.files import write_atomically
from gpusr.model.exports import Format


def export(
    model: flag.ModelPath,
    to: Annotated[Format, typer.Option(case_sensitive=False, help="python is numpy too.")],
    size: flag.Size = None,
    output: Annotated[Path | None, typer.Option(help="Write this file, not stdout.")] = None,
) -> None:
    """Print a saved model for another tool."""
    from gpusr.model.model import load

    flag.check_outputs({"the model": model}, {"--output": output})
    chosen = load(model, size=size)
    text = chosen.export(to).removesuffix("\n")
    if to == "excel-cells":
        from gpusr.tables.reading import listing

        flag.tell([f"It reads row 2, with {listing(chosen.variables, 26)} from column A on"])
    if output:
        write_atomically(output, text + "\n")
    else:
        print(text)
