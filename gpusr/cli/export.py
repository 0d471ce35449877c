"""This module implements `gpusr export`."""

from typing import Annotated

from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.io.files import write_atomically
from gpusr.model.exports import Format


def export(
    model: flag.ModelPath,
    to: Annotated[Format, flag.option(RESULTS, "python is numpy too.", case_sensitive=False)],
    size: flag.Size = None,
    output: flag.InPlaceOfStdout = None,
) -> None:
    """Print a saved model for another tool."""
    from gpusr.model.loading import load

    flag.check_outputs({"the model": model}, {"--output": output})
    chosen = load(model, size=size)
    text = chosen.export(to).removesuffix("\n")
    if to == "excel-cells":
        from gpusr.tables.reading import listing

        flag.tell([f"It reads row 2, with {listing(chosen.variables, 26)} from column A on"])
    if (classes := getattr(chosen._record, "classes", None)) and to.startswith(
        ("excel", "sympy", "latex")
    ):
        labels = ", ".join(map(repr, classes.labels if classes.further else classes.labels[1:]))
        if to.startswith("excel"):
            kind = "probability"
        else:
            kind = "score" if classes.further else "log odds"
        flag.tell([f"It gives the {kind} of {labels}"])
    if output:
        write_atomically(output, text + "\n")
    else:
        print(text)
