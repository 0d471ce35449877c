"""The list of commands."""

from typing import Annotated

import typer

import gpusr
from gpusr.cli.batches import report, run, schema
from gpusr.cli.doctor import doctor
from gpusr.cli.export import export
from gpusr.cli.fit import fit
from gpusr.cli.predict import predict
from gpusr.cli.score import score

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gpusr {gpusr.__version__}")
        raise typer.Exit


@app.callback()
def _gpusr(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Find a short formula that fits a table."""


app.command()(fit)
# A formula may start with a minus.
app.command(context_settings={"ignore_unknown_options": True})(score)
for command in (predict, export, run, report, schema, doctor):
    app.command()(command)
