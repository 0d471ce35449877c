"""This module implements `gpusr score`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpusr.api.options import FORMULAS, KNOWN, NOISE, Options
from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.cli.search_options import parameter_names, parameter_options, split_operators
from gpusr.errors import InputError, as_flag

if TYPE_CHECKING:
    from gpusr.model.record import Record
    from gpusr.refine.user_formulas import Rival
    from gpusr.tables.reading import Reading
    from gpusr.tables.rivals import Entry, RivalTable
    from gpusr.tables.source import Source

_FOR_REFIT = ("parameters", "parameter_ranges", "shared", "varying")


def _has_classes(formulas: list[str], saved: dict[str, "Record"], classify: bool) -> bool:
    """Return whether the target holds classes, and refuse classifiers beside regressions."""
    classifiers = [path for path, record in saved.items() if record.classes]
    regressions = [t for t in formulas if t not in classifiers and (t in saved or not classify)]
    if regressions and (classify or classifiers):
        other = f"the classifier {classifiers[0]}" if classifiers else "--classify"
        advice = "" if regressions[0] in saved else ". If it is the log odds, give --classify"
        raise InputError(f"{regressions[0]} is a regression, so it cannot go with {other}{advice}")
    return not regressions


def _check(options: Options, refit: bool, has_sigma: bool) -> None:
    from gpusr.api.resolving import check_options

    for name in _FOR_REFIT:
        if getattr(options, name) and not refit:
            raise InputError(f"{as_flag(name)} is for --refit")
    check_options(options, ["sigma"] * has_sigma, spelling=as_flag)


def _entries(
    formulas: list[str],
    saved: dict[str, "Record"],
    source: "Source",
    target: str,
    options: Options,
    refit: bool,
) -> list["Entry"]:
    from gpusr.api.options import operators_of
    from gpusr.api.refitting import check_names
    from gpusr.tables.rivals import saved_entry, symbols_for, typed_entry

    entries = [
        saved_entry(text, saved[text], source, target)
        if text in saved
        else typed_entry(text, source, operators_of(options), refit)
        for text in formulas
    ]
    if not refit:
        return entries
    templates = [entry.text for entry in entries if not entry.record]
    names = [name for r in saved.values() if r.estimates for name in r.estimates.names]
    check_names(options, templates, [*symbols_for(" ".join(templates), source)], names)
    return [entry.regrouped(options.groups) for entry in entries]


def _refitted(entry: "Entry", data: "RivalTable", options: Options) -> "Rival":
    from gpusr.api.refitting import Refitter

    refitter = Refitter(options, data.table.weights)
    if entry.record:
        return refitter.numbers(data.rival(entry), entry.text)
    return refitter.template(entry.text, data.rows_for(entry))


def _save(best: "Record", output: Path, scored: list[str], source: "Source") -> None:
    """Write the best formula. If the file is a model that was scored, it keeps its front."""
    from gpusr.model.storage import read_records, write_record
    from gpusr.tables.matching import in_place_of

    if best.estimates and not (best.estimates.has_errors or best.mean_loss):
        # A file may lack the constants' errors only if it has a loss of the user's own.
        best = replace(best, mean_loss=("loss", best.rmse * best.rmse))
    if output.is_file() and any(map(output.samefile, scored)):
        stored, front = read_records(output)
        if front != [stored]:
            write_record(in_place_of(stored, best, source, output), output, front)
            flag.tell([f"Kept the front in {output} as it was, with the errors of its own fit"])
            return
    write_record(best, output)


@flag.with_reading_flags
def score(
    table: flag.TablePath,
    formulas: Annotated[
        list[str], typer.Argument(help="Formulas in Python's syntax, or saved models (.json).")
    ],
    target: flag.Target,
    refit: Annotated[
        bool,
        flag.option(FORMULAS, "Fit the named parameters first, or else every number.", "--refit"),
    ] = False,
    parameters: Annotated[
        list[str] | None, flag.option(FORMULAS, "Their starts, as in b1=100,b2=0.75.")
    ] = None,
    parameter_ranges: Annotated[
        list[str] | None, flag.option(FORMULAS, "Their bounds, as in b2=0:10 or b2=0:.")
    ] = None,
    operators: Annotated[
        list[str] | None, flag.option(FORMULAS, "Your own operators, as gauss(u) = exp(-u**2).")
    ] = None,
    groups: Annotated[
        str | None,
        flag.option(KNOWN, "The column that names each row's run.", metavar="COLUMN"),
    ] = None,
    shared: Annotated[
        list[str] | None, flag.option(KNOWN, "The parameters that are the same in all groups.")
    ] = None,
    varying: Annotated[
        list[str] | None, flag.option(KNOWN, "Those that differ. The data decide about the rest.")
    ] = None,
    loss: Annotated[
        str | None,
        flag.option(
            NOISE, "squared (the default), relative, robust, auto, poisson, gamma or a formula."
        ),
    ] = None,
    classify: Annotated[
        bool,
        flag.option(NOISE, "The target has two classes, and formulas give log odds.", "--classify"),
    ] = False,
    size: flag.Size = None,
    weights: flag.Weights = None,
    sigma: flag.Sigma = None,
    output: Annotated[Path | None, flag.option(RESULTS, "Save the most accurate one here.")] = None,
    as_json: flag.AsJson = False,
    *,
    reading: "Reading",
) -> None:
    """Compare how well your own formulas, or saved models, explain a column of a table."""
    from gpusr.api.resolving import check_options, given_with, loss_of
    from gpusr.cli.score_report import json_report, text_report
    from gpusr.model.conventions import column_lines
    from gpusr.model.model import with_training
    from gpusr.model.storage import read_record
    from gpusr.refine.user_formulas import FormulaScorer, most_accurate
    from gpusr.tables.matching import wants_units
    from gpusr.tables.rivals import RivalTable
    from gpusr.tables.source import opened
    from gpusr.tables.table import Selection

    flag.check_outputs({"the table": table}, {"--output": output})
    for text in (text for text in formulas if text.startswith("--")):
        raise InputError(f"there is no option {text}: see gpusr score --help")
    saved = {text: read_record(text, size) for text in formulas if text.lower().endswith(".json")}
    classify = _has_classes(formulas, saved, classify)
    options = Options(
        operators=["default", *split_operators(operators or [])],
        loss=loss or ("auto" if classify else "squared"),
        classify=classify,
        # Every formula is a template, which gives the mean itself under any loss.
        template="0",
        groups=groups,
        shared=parameter_names(shared),
        varying=parameter_names(varying),
        backend="cpu",
        random_state=0,
        **parameter_options(parameters, parameter_ranges),
    )
    _check(options, refit, sigma is not None)
    if any(map(wants_units, saved.values())):
        reading = replace(reading, units_from_header=True)
    with opened(table, reading) as source:
        column, *further = (source.names[index] for index in source.choose_targets(target))
        if further:
            raise InputError("formulas are scored against one target: run the command for each")
        labels = [] if groups is None else [source.names[source.choose(groups, "column of groups")]]
        options = replace(options, groups=next(iter(labels), None))
        entries = _entries(formulas, saved, source, column, options, refit)
        selection = Selection(
            [column], weights=weights, sigma=sigma, labels=labels, has_classes=classify
        )
        data = RivalTable(source, selection, entries)
    check_options(options, given_with(data.table), spelling=as_flag)
    flag.tell(dict.fromkeys(data.table.notices))
    if not (loss or classify):
        others = (path for path, record in saved.items() if record.mean_loss)
        flag.tell(
            f"{path} was fitted under another loss: to use it, give --loss" for path in others
        )
    scorer = FormulaScorer(data.common_rows(), loss_of(options), data.observations)
    rivals = [_refitted(entry, data, options) if refit else data.rival(entry) for entry in entries]
    name, width = data.table.y.name, data.table.unnamed_width
    scores = [
        scorer.score(replace(rival, record=with_training(rival.record, rival.rows, name, width)))
        for rival in rivals
    ]
    for text, each in zip(formulas, scores, strict=True):
        flag.tell(f"In {text}, {line}" for line in column_lines(each.record))
    print(json_report(scores, refit, name) if as_json else text_report(scores, refit))
    if output:
        if not (best := most_accurate(scores)):
            raise InputError("no formula has a finite error, so none is saved")
        _save(best.record, output, [*saved], source)
