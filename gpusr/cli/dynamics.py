"""This module implements `gpusr dynamics` and `gpusr simulate`."""

import json
import sys
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gpusr.api.options import KNOWN, PLACEMENT
from gpusr.cli import table_options as flag
from gpusr.cli.command import COLUMNS, RESULTS
from gpusr.cli.predict import csv_cell
from gpusr.cli.search_options import read_options, split_entries, with_search_options
from gpusr.cli.signals import exit_if, interruption
from gpusr.cli.system_output import numbers_as_json, numbers_text, system_lines, system_summary
from gpusr.errors import InputError, as_flag, unknown_name
from gpusr.io.files import replacing

if TYPE_CHECKING:
    from gpusr.model.dynamics import DynamicsModel
    from gpusr.tables.reading import Reading

_MOST_TIMES = 10_000_000
_REFUSED = (
    *("strategy", "recipe", "classify", "class_weight", "tolerance", "missing", "groups", "shared"),
    *("varying", "categorical", "target_unit", "monotone", "prediction_range", *PLACEMENT),
)
_Columns = list[str] | None


def _numbers(name: str, texts: list[str] | None) -> dict[str, float]:
    from gpusr.data.labels import number_in

    numbers = {}
    for text in split_entries(texts or []):
        key, _, given = map(str.strip, text.rpartition("="))
        if not key or key in numbers or (number := number_in(given)) is None:
            raise InputError(f"{name} cannot be {text!r}. Give NAME=VALUE once for each.")
        numbers[key] = number
    return numbers


@partial(with_search_options, hidden=_REFUSED)
@flag.with_reading_flags
def dynamics(
    table: flag.TablePath,
    time: Annotated[str, flag.option(COLUMNS, "The column of times.", metavar="COLUMN")],
    states: Annotated[
        _Columns, flag.option(COLUMNS, "The states. By default, every other column of numbers.")
    ] = None,
    inputs: Annotated[_Columns, flag.option(COLUMNS, "The columns that drive the system.")] = None,
    runs: Annotated[
        str | None, flag.option(COLUMNS, "The column that names each row's run.")
    ] = None,
    exclude: flag.Exclude = None,
    order: Annotated[
        int, flag.option(KNOWN, "2 gives formulas for the second derivatives.", min=1, max=2)
    ] = 1,
    initial: Annotated[
        list[str] | None, flag.option(KNOWN, "Give STATE=VALUE to fix it at the start of each run.")
    ] = None,
    output: Annotated[Path | None, flag.option(RESULTS, "Save the model here, as JSON.")] = None,
    plot: Annotated[
        Path | None, flag.option(RESULTS, "Draw the simulations in this PNG, SVG or PDF file.")
    ] = None,
    show_all: Annotated[
        bool, flag.option(RESULTS, "Print all of the alternatives and numbers.", "--all")
    ] = False,
    as_json: flag.AsJson = False,
    *,
    reading: "Reading",
    **flags: Any,
) -> None:
    """Find differential equations for measured series.

    \b
    Example:
      gpusr dynamics series.csv --time t --output system.json --plot system.png
    """
    from gpusr.api.dynamics import fit_dynamics
    from gpusr.api.dynamics_plotting import kept_for_plots, plot_trajectories
    from gpusr.api.plotting import check_plot, write_figure
    from gpusr.api.support import check_support
    from gpusr.model.front import r2_text
    from gpusr.tables.series import SeriesColumns, read_table_of_series

    options, fixed = read_options(flags), _numbers("--initial", initial)
    check_support(replace(options, template=None), ["dynamics"], spelling=as_flag)
    flag.check_outputs({"the table": table}, {"--output": output, "--plot": plot})
    if plot:
        check_plot(plot)
    columns = SeriesColumns(time, states or (), runs, inputs or (), exclude or ())
    series, data = read_table_of_series(table, columns, order, reading)
    flag.tell(data.notices)
    options = replace(options, units=(data.units | {**(options.units or {})}) or None)
    interruption.let_results_be_saved()
    outcome = fit_dynamics(series, options, fixed, interruption.is_requested)
    model = outcome.model
    with ExitStack() as steps:
        if plot:
            kept = kept_for_plots(outcome.series)
            steps.callback(lambda: write_figure(plot_trajectories(model, kept), plot))
        if output:
            steps.callback(model.save, output)
        if as_json:
            starts = {"initial_states": numbers_as_json(model.initial_states)}
            print(json.dumps(system_summary(model) | starts | {"notes": outcome.notes}), flush=True)
        else:
            lines = system_lines(model, show_all)
            lines += numbers_text("The initial states:", model.initial_states, show_all)
            summary = f"R² = {r2_text(model.r2)} for the simulation, size {model.size}"
            print("\n".join([*lines, *outcome.notes, *model._lines(), summary]), flush=True)
    exit_if(outcome.interrupted)


def _even_times(model: "DynamicsModel", run: str | None, ends: list[Any], points: int) -> Any:
    """Return even times between the ends. One that is not given is that of the fitted run."""
    import numpy as np

    from gpusr.data.series import counted_times

    labels, spans = model._dynamics.run_labels, model._dynamics.spans
    span = spans[labels.index(run) if run in labels else 0]
    names = model._dynamics.names

    def counted(text: str) -> float:
        return float(counted_times(np.array([text], object), names.time, names.clock)[0][0])

    first, last = (
        fitted if end is None else counted(end) for end, fitted in zip(ends, span, strict=True)
    )
    if not -np.inf < first < last < np.inf:
        raise InputError(f"--until must come after the first time, {first:g}")
    return np.linspace(first, last, points)


@flag.with_reading_flags
def simulate(
    model: flag.ModelPath,
    table: Annotated[
        Path | None, typer.Argument(help="A table with the times and any inputs, by name.")
    ] = None,
    start: Annotated[
        list[str] | None,
        flag.option(RESULTS, "Give STATE=VALUE for each. By default, the fitted initial states."),
    ] = None,
    run: Annotated[str | None, flag.option(RESULTS, "The run whose fitted start to take.")] = None,
    since: Annotated[
        str | None, flag.option(RESULTS, "Without a table, the first time.", "--from")
    ] = None,
    until: Annotated[str | None, flag.option(RESULTS, "Without a table, the last time.")] = None,
    points: Annotated[
        int, flag.option(RESULTS, "Without a table, the number of times.", min=2, max=_MOST_TIMES)
    ] = 101,
    inputs: Annotated[
        list[str] | None, flag.option(RESULTS, "Give INPUT=VALUE to hold one constant.")
    ] = None,
    interval: Annotated[
        bool, flag.option(RESULTS, "Add a low and a high column for each state.", "--interval")
    ] = False,
    level: Annotated[float, flag.option(RESULTS, "The interval's probability.")] = 0.95,
    of: Annotated[
        Literal["observation", "curve"], flag.option(RESULTS, "What the interval bounds.")
    ] = "observation",
    forms: flag.Forms = "all",
    output: flag.InPlaceOfStdout = None,
    *,
    reading: "Reading",
) -> None:
    """Print a simulation of saved differential equations, as CSV.

    \b
    Example:
      gpusr simulate system.json --start x=1,y=0.5 --until 20
    """
    import numpy as np

    from gpusr.data.series import counted_times
    from gpusr.model.dynamics import DynamicsModel
    from gpusr.model.loading import load
    from gpusr.tables.series import read_columns

    flag.check_outputs(
        {"the model": model} | ({"the table": table} if table else {}), {"--output": output}
    )
    if not isinstance(system := load(model), DynamicsModel):
        raise InputError(f"{model} holds no differential equations: use gpusr predict")
    names = system._dynamics.names
    held: dict[str, Any] = _numbers("--inputs", inputs)
    first = _numbers("--start", start)
    for kind, given, known in (("input", held, names.inputs), ("state", first, names.integrated)):
        for name in (name for name in given if name not in known):
            raise unknown_name(kind, name, known)
    if table:
        if (since, until) != (None, None):
            raise InputError("the table gives the times, so --from and --until cannot")
        frame = read_columns(
            table, [names.time, *(n for n in names.inputs if n not in held)], reading
        )
        times = counted_times(frame.pop(names.time), names.time, names.clock)[0]
        held |= {name: frame[name].to_numpy() for name in frame}
    else:
        times = _even_times(system, run, [since, until], points)
    arguments = first or None, times, held or None
    columns, titles = [times, system.simulate(*arguments, run=run)], [names.time, *names.states]
    if interval:
        columns += system.simulate_interval(*arguments, run=run, level=level, of=of, forms=forms)
        titles += [f"{name}_{end}" for end in ("low", "high") for name in names.states]
    if names.clock:
        flag.tell([f"The time is in {names.clock}"])
    lines = (",".join(map(repr, row)) + "\n" for row in np.column_stack(columns).tolist())
    with replacing(output) if output else nullcontext(sys.stdout.buffer) as file:
        file.write((",".join(map(csv_cell, titles)) + "\n" + "".join(lines)).encode())
