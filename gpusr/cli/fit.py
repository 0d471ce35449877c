"""This module implements `gpusr fit`."""

import json
import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpusr.api.options import EFFORT
from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.cli.search_options import read_options, with_search_options
from gpusr.cli.signals import interruption
from gpusr.cli.statuses import INTERRUPTED
from gpusr.errors import InputError, as_flag

if TYPE_CHECKING:
    from gpusr.api.fitting import Outcome
    from gpusr.model.model import Model
    from gpusr.tables.reading import Reading
    from gpusr.tables.table import Table

# A checkpoint can be written only between generations, so an interruption waits this long for one.
_GENERATION_SECONDS = 1
_SHOWN_GROUPS = 12

Tests = Sequence[dict[str, float]]
"""The measures of each member of the front on the held-out rows."""


def finite(value: float) -> float | None:
    """Return the value, or None if it is not finite, which JSON cannot hold."""
    return value if math.isfinite(value) else None


def summary_of(model: "Model") -> dict[str, Any]:
    from gpusr.model.front import measures_of

    errors = {key: finite(value) for key, value in measures_of(model._record).items()}
    sizes = {"size": model.size, "complexity": model.complexity}
    return {"formula": model.formula, **errors, **sizes, "definitions": list(model.definitions)}


def constants_of(model: "Model") -> dict[str, Any]:
    if (classes := model._record.classes) and classes.further:
        return {}
    entries: dict[str, Any] = {}
    for parameter in model.parameters.values():
        entries[parameter.name] = {"value": parameter.value, "error": finite(parameter.error)}
        if model._record.units:
            entries[parameter.name]["unit"] = parameter.unit
    return {"form": model.parameters.formula, "parameters": entries}


def constants_text(model: "Model", show_all: bool = False) -> list[str]:
    rows = model.parameters._lines(math.inf if show_all else _SHOWN_GROUPS)
    has_errors = model._record.estimates and model._record.estimates.has_errors
    suffix = ", with standard errors" if has_errors else ""
    heading = f"The constants of {model.parameters.formula}{suffix}:"
    return [heading, *(f"  {row}" for row in rows)] if rows else []


def _front_text(outcome: "Outcome", tests: Tests, show_all: bool) -> str:
    from gpusr.model.front import as_text, knees

    front, chosen = outcome.front, outcome.model
    whole = as_text(front, chosen, tests)
    if show_all:
        return whole
    kept = knees(front, chosen)
    kept_tests = [tests[index] for index in kept] if tests else []
    width = shutil.get_terminal_size().columns
    brief = as_text([front[index] for index in kept], chosen, kept_tests, width)
    if brief == whole:
        return whole
    return f"{brief}\nShortened. --all shows all {len(front)} models, each in full."


def _as_text(
    outcome: "Outcome",
    tests: Tests,
    notes: list[str],
    show_all: bool,
    is_searched: bool,
) -> str:
    from gpusr.model.front import HEADINGS, measures_of, r2_text

    chosen = outcome.model
    summary = f"R² = {r2_text(chosen.r2)} on the training rows"
    if len(outcome.notes.outliers):
        summary += f" ({r2_text(outcome.notes.kept_r2(chosen))} without those set aside)"
    test = tests[outcome.front.index(chosen)] if tests else {}
    if "r2" in test:
        summary += f" and {r2_text(test['r2'])} on the test rows"
    if chosen._record.classes:
        parts = {"training": measures_of(chosen._record), "test": test}
        summary = ", and ".join(
            ", ".join(f"{HEADINGS[key]} = {value:.4g}" for key, value in measures.items())
            + f" on the {part} rows"
            for part, measures in parts.items()
            if measures
        )
    front = [_front_text(outcome, tests, show_all), ""] if is_searched else []
    # An exact formula shows its constants well enough.
    has_table = chosen._record.estimates and (
        not (is_searched and outcome.notes.is_exact(chosen)) or chosen._record.encoding.groups
    )
    constants = constants_text(chosen, show_all) if has_table else []
    lines = [*front, *constants, *notes, *chosen._lines()]
    return "\n".join([*lines, f"{summary}, size {chosen.size}"])


def _as_json(
    outcome: "Outcome", target: str, tests: Tests, notes: list[str], outliers: list[int]
) -> str:
    front = list(map(summary_of, outcome.front))
    for entry, test in zip(front, tests, strict=False):
        entry.update({f"test_{key}": finite(value) for key, value in test.items()})
    classes = outcome.model._record.classes
    last = outcome.history[-1] if outcome.history else {}
    chi2 = outcome.notes.reduced_chi2(outcome.model)
    return json.dumps(
        {
            **front[outcome.front.index(outcome.model)],
            **constants_of(outcome.model),
            "target": target,
            **({"classes": classes.labels} if classes else {}),
            "notes": notes,
            "outliers": outliers,
            "reduced_chi2": chi2 and finite(chi2),
            "backend": outcome.backend.name,
            "generations": last.get("generation", 0),
            "evaluations": last.get("evaluations", 0),
            "seconds": last.get("seconds", 0),
            "front": front,
        }
    )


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
    table: flag.TablePath,
    target: flag.Target,
    features: flag.Features = None,
    exclude: flag.Exclude = None,
    weights: flag.Weights = None,
    sigma: flag.Sigma = None,
    output: Annotated[
        Path | None, flag.option(RESULTS, "Save the model and its front here, as JSON.")
    ] = None,
    plot: Annotated[
        Path | None,
        flag.option(RESULTS, "Draw the front and the fit in this PNG, SVG or PDF file."),
    ] = None,
    test_fraction: Annotated[
        float, flag.option(RESULTS, "Hold out this share of the rows, and show the errors on them.")
    ] = 0,
    size: flag.Size = None,
    show_all: Annotated[
        bool, flag.option(RESULTS, "Print all of the front, with each formula in full.", "--all")
    ] = False,
    as_json: flag.AsJson = False,
    checkpoint: Annotated[
        Path | None, flag.option(EFFORT, "Keep the search in this file, and resume from it.")
    ] = None,
    *,
    reading: "Reading",
    **flags: Any,
) -> None:
    """Find a formula for one column of a table, in terms of the others.

    \b
    Example:
      gpusr fit data.csv --target y --max-time 30 --output model.json
    """
    from gpusr.api import fitting, plotting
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
    from gpusr.tables.table import Selection, read_table

    options = read_options(flags)
    check_options(options, sigma is not None, spelling=as_flag)
    if not 0 <= test_fraction < 1:
        raise InputError(f"--test-fraction must be at least 0 and below 1, not {test_fraction}")
    outputs = {"--output": output, "--plot": plot, "--checkpoint": checkpoint}
    flag.check_outputs({"the table": table}, outputs)
    if plot:
        plotting.check_plot(plot)
    form = known_form(options)
    is_searched = form is None or form.has_holes
    selection = Selection(
        flag.one_target(target),
        features or (),
        exclude or (),
        weights,
        mentioned=mentioned_names(options),
        keeps_row_numbers=partial(_keeps_row_numbers, checkpoint),
        sigma=sigma,
        labels=label_columns(options),
        template=form,
        has_classes=options.classify,
    )
    data = read_table(table, selection, reading)
    options = with_label_names(options, data.label_names)
    if reading.units_from_header:
        options = with_header_units(options, data.units, data.y.name)
    flag.tell(data.notices)
    parts = _split(data, test_fraction, options.random_state)
    if "test" in parts:
        flag.tell([f"Holding out {len(parts['test'].y):,} of {len(data.y):,} rows for the test"])

    interruption.delay_by(_GENERATION_SECONDS if checkpoint else 0)
    control = fitting.Control(
        checkpoint=checkpoint,
        is_interrupted=interruption.is_requested,
        unnamed_width=data.unnamed_width,
    )
    training = parts["training"]
    outcome = fitting.fit(
        training.X, training.y, training.weights, options, control, training.sigma
    )
    interruption.let_results_be_saved()
    if size:
        outcome = replace(outcome, model=outcome.front.up_to(size))
    needed = {label: part for label, part in parts.items() if plot or label == "test"}
    labels = options.groups, options.categorical or (), outcome.model._record.labelled
    classes = outcome.model._record.classes
    targets = {k: class_codes(classes.labels, v.y) if classes else v.y for k, v in needed.items()}
    rows = {k: read_labelled(v.X, targets[k], v.weights, None, *labels) for k, v in needed.items()}
    test = rows.get("test")
    name = data.y.name
    loss = loss_of(options)
    tests = [measures_of(model._record, test, loss) for model in outcome.front] if test else []
    if test:
        warn_if_far_worse(outcome.model, *outcome.model._record.errors_on(test))
    outliers = training.positions[outcome.notes.outliers].tolist()
    notes = outcome.notes.lines(outcome.model, [position + 1 for position in outliers])
    # Printing, saving and plotting run in that order, each even if an earlier one fails.
    with ExitStack() as steps:
        if plot:
            shown = plotting.parts_to_show(rows, outcome.notes.outliers)
            front = outcome.front if is_searched else ()
            steps.callback(plotting.draw, plot, front, outcome.model, name, shown)
        if output:
            steps.callback(save_with_front, outcome.model, outcome.front, output)
        if as_json:
            print(_as_json(outcome, name, tests, notes, outliers), flush=True)
        else:
            print(_as_text(outcome, tests, notes, show_all, is_searched), flush=True)
    if outcome.interrupted:
        flag.tell(["Interrupted: this is the best model so far."])
        raise typer.Exit(INTERRUPTED)
