"""Register the commands with Typer."""

import typer

from gpusr.cli.batches import report, run, schema
from gpusr.cli.command import Command
from gpusr.cli.doctor import doctor
from gpusr.cli.dynamics import dynamics, simulate
from gpusr.cli.export import export
from gpusr.cli.fit import fit
from gpusr.cli.predict import predict
from gpusr.cli.quantities import derive, invert
from gpusr.cli.score import score

app = typer.Typer(
    help="Find a short formula that fits a table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=Command)(fit)
# A formula or a number may start with a minus.
for command in (score, derive, invert):
    app.command(cls=Command, context_settings={"ignore_unknown_options": True})(command)
for command in (predict, export, dynamics, simulate, run, report, schema, doctor):
    app.command(cls=Command)(command)
