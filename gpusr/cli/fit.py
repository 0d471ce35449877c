"""This module implements `gpusr fit`."""

import shlex
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpusr.api.options import EFFORT
from gpusr.cli import fit_output
from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.cli.fit_outputs import Wanted, fit_several
from gpusr.cli.search_options import feature_errors, read_options, with_search_options
from gpusr.cli.signals import exit_if, interruption
from gpusr.errors import InputError, as_flag

if TYPE_CHECKING:
    from gpusr.tables.reading import Reading
    from gpusr.tables.table import Table

# A checkpoint can be written only between generations, so an interruption waits this long for one.
_GENERATION_SECONDS = 1


def _split(table: "Table", share: float, seed: int | None) -> dict[str, "Table"]:
    from gpusr.tables.splitting import Split

    if not share:
        return {"training": table}
    # The split is fixed even without a seed, so that a resumed fit gets the same rows.
    training, test = Split(table, share, "--test-fraction").parts(max(seed or 0, 0))
    return {"training": table[training], "test": table[test]}


def _keeps_row_numbers(checkpoint: Path | None) -> bool:
    from gpusr.api.past_defaults import defaults_of
    from gpusr.search.checkpoint import Checkpoint

    stored = Checkpoint(checkpoint).read() if checkpoint else None
    return bool(stored and defaults_of(stored.identity).get("keeps_row_numbers"))


@with_search_options
@flag.with_reading_flags
def fit(
    context: typer.Context,
    table: flag.TablePath,
    target: flag.Target,
    features: flag.Features = None,
    exclude: flag.Exclude = None,
    weights: flag.Weights = None,
    sigma: flag.Sigma = None,
    feature_sigma: flag.FeatureSigma = None,
    output: Annotated[
        Path | None, flag.option(RESULTS, "Save the model and its front here, as JSON.")
    ] = None,
    plot: Annotated[
        Path | None,
        flag.option(RESULTS, "Draw the front and the fit in this PNG, SVG or PDF file."),
    ] = None,
    report: Annotated[
        Path | None, flag.option(RESULTS, "Write the whole result as one HTML page, to pass on.")
    ] = None,
    test_fraction: Annotated[
        float, flag.option(RESULTS, "Hold out this share of the rows, and show the errors on them.")
    ] = 0,
    size: flag.Size = None,
    show_all: Annotated[
        bool, flag.option(RESULTS, "Print all of the front and the alternatives, in full.", "--all")
    ] = False,
    as_json: flag.AsJson = False,
    checkpoint: Annotated[
        Path | None, flag.option(EFFORT, "Keep the search in this file, and resume from it.")
    ] = None,
    *,
    reading: "Reading",
    **flags: Any,
) -> None:
    """Find a formula for one column of a table, or for each of several, in terms of the others.

    \b
    Example:
      gpusr fit data.csv --target y --max-time 30 --output model.json
    """
    from gpusr.api import fitting, plotting
    from gpusr.api.by_output import without_named_parts
    from gpusr.api.notes import warn_if_far_worse
    from gpusr.api.resolving import (
        check_options,
        known_form,
        label_columns,
        loss_of,
        mentioned_names,
        with_header_units,
        with_label_names,
    )
    from gpusr.data.classes import class_codes
    from gpusr.data.labelled_tables import read_labelled
    from gpusr.model.front import measures_of, save_with_front
    from gpusr.tables.choosing import read_table
    from gpusr.tables.table import Selection

    options = read_options(flags)
    given = {"sigma": sigma, "feature_sigma": feature_sigma}
    details_given = [name for name in given if given[name] is not None]
    # Options that name their outputs are checked once the table has shown what those are.
    common = without_named_parts(options)
    check_options(common, details_given, spelling=as_flag)
    if not 0 <= test_fraction < 1:
        raise InputError(f"--test-fraction must be at least 0 and below 1, not {test_fraction}")
    outputs = {"--output": output, "--plot": plot, "--report": report, "--checkpoint": checkpoint}
    flag.check_outputs({"the table": table}, outputs)
    if plot:
        plotting.check_plot(plot)
    arguments = ["gpusr", "fit", *context.meta["arguments"]]
    if report and options.random_state is None and not checkpoint:
        # A report says how to repeat its fit, and this seed holds out the same rows as none.
        options, arguments = replace(options, random_state=0), [*arguments, "--seed", "0"]
    form = known_form(common)
    is_searched = form is None or form.has_holes
    selection = Selection(
        target,
        features or (),
        exclude or (),
        weights,
        mentioned=mentioned_names(options),
        keeps_row_numbers=partial(_keeps_row_numbers, checkpoint),
        sigma=sigma,
        labels=label_columns(options),
        template=form,
        has_classes=options.classify,
        feature_sigma=feature_errors(feature_sigma),
        keeps_gaps=options.missing == "fill",
        groups=[*filter(None, [options.groups])],
    )
    data = read_table(table, selection, reading)
    options = with_label_names(options, data.label_names)
    if reading.units_from_header:
        options = with_header_units(options, data.units, data.target_names)
    flag.tell(data.notices)
    parts = _split(data, test_fraction, options.random_state)
    if "test" in parts:
        flag.tell([f"Holding out {len(parts['test'].y):,} of {len(data.y):,} rows for the test"])

    interruption.delay_by(_GENERATION_SECONDS if checkpoint else 0)
    control = fitting.Control(
        checkpoint=checkpoint,
        is_interrupted=interruption.is_requested,
        unnamed_width=data.unnamed_width,
        size=size,
    )
    if data.target_names[1:]:
        if report or size:
            raise InputError("--report and --size are for one target")
        wanted = Wanted(output, plot, show_all, as_json)
        return exit_if(fit_several(parts, options, control, wanted))
    training = parts["training"]
    details = training.sigma, training.censored, training.feature_sigma
    outcome = fitting.fit(training.X, training.y, training.weights, options, control, *details)
    interruption.let_results_be_saved()
    needed = {label: part for label, part in parts.items() if plot or report or label == "test"}
    encoding, classes = outcome.model._record.encoding, outcome.model._record.classes
    targets = {k: class_codes(classes.labels, v.y) if classes else v.y for k, v in needed.items()}
    rows = {k: read_labelled(v.X, targets[k], v.weights, None, encoding) for k, v in needed.items()}
    rows = {label: replace(part, censored=needed[label].censored) for label, part in rows.items()}
    test = rows.get("test")
    name = data.y.name
    loss = loss_of(options)
    tests = [measures_of(model._record, test, loss) for model in outcome.front] if test else []
    if test:
        warn_if_far_worse(outcome.model, *outcome.model._record.errors_on(test))
    outliers = training.positions[outcome.notes.outliers].tolist()
    outlier_numbers = training.row_numbers[outcome.notes.outliers].tolist()
    notes = outcome.notes.lines(outcome.model, outlier_numbers)
    # Printing, saving, plotting and reporting run in that order, each even if an earlier one fails.
    with ExitStack() as steps:
        if plot or report:
            shown = plotting.parts_to_show(rows, outcome.notes.outliers)
            picture = plotting.Picture(outcome.front if is_searched else (), outcome.model, shown)
        if report:
            from gpusr.experiments.report.fit_page import FitReport

            repeats = not (options.max_time or outcome.interrupted)
            origin = table, shlex.join(arguments), repeats, data.notices
            page = FitReport(outcome, picture, notes, outlier_numbers, tests, *origin)
            steps.callback(page.write, report)
        if plot:
            steps.callback(picture.write, plot)
        if output:
            steps.callback(save_with_front, outcome.model, outcome.front, output)
        if as_json:
            print(fit_output.as_json(outcome, name, tests, notes, outliers), flush=True)
        else:
            print(fit_output.as_text(outcome, tests, notes, show_all, is_searched), flush=True)
    exit_if(outcome.interrupted)
