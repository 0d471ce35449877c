"""This module implements `gpusr score`."""

import json
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from gpusr.api.options import FORMULAS, Options
from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.cli.fit import constants_of, constants_text, finite, summary_of
from gpusr.cli.search_options import parameter_options, split_operators
from gpusr.errors import InputError

if TYPE_CHECKING:
    from gpusr.expression.program import Program
    from gpusr.model.model import Model
    from gpusr.model.record import Record
    from gpusr.refine.user_formulas import FormulaScore
    from gpusr.spec.known_form import KnownForm
    from gpusr.tables.reading import Reading
    from gpusr.tables.source import Source
    from gpusr.tables.table import Table

_ScoredModels = list[tuple["Model", "FormulaScore"]]


def _is_model(text: str) -> bool:
    return text.lower().endswith(".json")


def _program(
    text: str, source: "Source", operators: tuple[str, ...], size: int | None, target: str
) -> "Program":
    """Parse a formula or load a model, as a program over all of the table's columns."""
    from gpusr.expression.parsing import parse
    from gpusr.expression.program import renumbered
    from gpusr.model.storage import read_record
    from gpusr.tables.matching import check_units, columns_for

    if text.startswith("--"):
        raise InputError(f"there is no option {text}: see gpusr score --help")
    if not _is_model(text):
        try:
            return parse(text, source.names, operators=operators)
        except InputError as error:
            if "variable" not in str(error):
                raise
            raise InputError(f"{error} (for a constant, write a number, or give --refit)") from None
    if (record := read_record(text, size)).labelled:
        raise InputError(f"{text} has groups or categories, which score does not read: use predict")
    if record.classes:
        raise InputError(f"{text} is a classifier, which score does not read: use predict")
    columns = columns_for(record, source)
    check_units(record, source, columns, target)
    return renumbered(record.program, columns)


def _templates(
    formulas: list[str], given: dict[str, Any], source: "Source"
) -> dict[str, "KnownForm"]:
    """Return the formulas that name parameters, each with the starts and ranges that it uses."""
    from gpusr.spec.known_form import KnownForm

    columns = [*filter(None, source.names)]
    forms = {}
    starts, ranges = (given[option] or {} for option in ("parameters", "parameter_ranges"))
    texts = [text for text in formulas if not (_is_model(text) or text.startswith("--"))]
    # This call refuses a start or a range that no formula has a parameter for.
    KnownForm(" + ".join(texts), starts, ranges).parameter_names(columns)
    for text in texts:
        if names := KnownForm(text).parameter_names(columns):
            used_starts = {name: start for name, start in starts.items() if name in names}
            used_ranges = {name: ends for name, ends in ranges.items() if name in names}
            forms[text] = KnownForm(text, used_starts, used_ranges)
            forms[text].check_spelling(columns, None)
    return forms


def _fit_template(form: "KnownForm", data: "Table", operators: tuple[str, ...]) -> "Record":
    """Fit a template's parameters by plain least squares, as for the other formulas."""
    from gpusr.api.fitting import fit

    options = Options(
        operators=["default", *operators],
        loss="squared",
        backend="cpu",
        random_state=0,
        template=form.text,
        parameters=form.starts,
        parameter_ranges=form.ranges,
    )
    return fit(data.X, data.y, data.weights, options).model._record


def _fit_numbers(program: "Program", data: "Table") -> "Program":
    """Fit the numbers of a formula, as a template that starts from them."""
    from gpusr.backends.signatures import MAX_FITTED
    from gpusr.expression.printing import to_text
    from gpusr.expression.program import definitions_in
    from gpusr.expression.template import Template
    from gpusr.expression.tidying import tidy
    from gpusr.model.estimates import parameter_names
    from gpusr.spec.known_form import KnownForm

    columns, places = [*data.X.columns], _free_numbers(program, data.X.to_numpy(float))
    if len(places) > MAX_FITTED:
        raise InputError(f"a formula has {len(places)} constants, and {MAX_FITTED} can be fitted")
    names = parameter_names(len(places), columns)
    starts = {name: program[place].operand for name, place in zip(names, places, strict=True)}
    template = Template.of(program, len(columns), [[place] for place in places])
    form, typed = KnownForm(to_text(template.program, [*columns, *starts]), starts), program
    # A formula without numbers, or one that no numbers make finite, is scored as it is.
    with warnings.catch_warnings(record=True) as doubts, suppress(InputError):
        warnings.simplefilter("always")
        program = _fit_template(form, data, definitions_in(program)).program
    if any("not converged" in str(doubt.message) for doubt in doubts):
        warnings.warn(f"the fit of {to_text(typed, columns)} has not converged", stacklevel=1)
    # A constant that has changed its sign would read as a + -2.
    return tidy(program, ("add", "sub"))


def _free_numbers(program: "Program", X: Any) -> list[int]:
    """Return the places of all numbers but the exponents of negative bases, which must be whole."""
    from gpusr.expression.reference import evaluate
    from gpusr.expression.traversal import subtree

    def is_free(place: int) -> bool:
        is_exponent = [node.name for node in program[place + 1 : place + 2]] == ["pow"]
        return not (is_exponent and (evaluate(subtree(program, place - 1), X) < 0).any())

    return [p for p, node in enumerate(program) if node.name == "constant" and is_free(p)]


def _save(best: "Record", output: Path, formulas: list[str], source: "Source") -> None:
    """Write the best formula. If the file is a model that was scored, it keeps its front."""
    from gpusr.model.storage import read_records, write_record
    from gpusr.tables.matching import in_place_of

    if output.is_file() and any(map(output.samefile, filter(_is_model, formulas))):
        stored, front = read_records(output)
        if front != [stored]:
            write_record(in_place_of(stored, best, source, output), output, front)
            flag.tell([f"Kept the front in {output} as it was, with the errors of its own fit"])
            return
    write_record(best, output)


def _as_text(scored: _ScoredModels, refit: bool) -> str:
    from gpusr.model.alignment import aligned
    from gpusr.model.front import definitions_of, r2_text

    rows = [["size", "MSE", "R²", "scaled R²", "formula"]]
    for model, result in scored:
        errors = [f"{model.mse:.4g}", r2_text(model.r2)] if result.scaled else ["inf", "-inf"]
        scaled = r2_text(result.scaled.r2) if result.scaled else "-inf"
        note = (
            f"  (not finite on {result.undefined_rows:,} row(s))" if result.undefined_rows else ""
        )
        rows.append(
            [str(model.size), *errors, scaled, f"{model if refit else model.formula}{note}"]
        )
    models = [model for model, _ in scored]
    tables = (line for model in models if model._record.estimates for line in constants_text(model))
    return "\n".join([aligned(rows), *definitions_of(models), *tables])


def _as_json(scored: _ScoredModels, target: str) -> str:
    entries = [
        {
            **summary_of(model),
            "scaled_r2": result.scaled and result.scaled.r2,
            "scaled_mse": result.scaled and finite(result.scaled.rmse * result.scaled.rmse),
            "undefined_rows": result.undefined_rows,
            **(constants_of(model) if model._record.estimates else {}),
        }
        for model, result in scored
    ]
    return json.dumps({"target": target, "formulas": entries})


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
    size: flag.Size = None,
    weights: flag.Weights = None,
    output: Annotated[Path | None, flag.option(RESULTS, "Save the most accurate one here.")] = None,
    as_json: flag.AsJson = False,
    *,
    reading: "Reading",
) -> None:
    """Show how well your own formulas, or saved models, explain a column of a table."""
    from gpusr.data.dataset import Dataset
    from gpusr.data.variables import UserProgram
    from gpusr.expression.definitions import checked_operators
    from gpusr.expression.program import on_columns, variables_in
    from gpusr.model.model import Model, with_training
    from gpusr.model.storage import read_record
    from gpusr.refine.user_formulas import FormulaScorer
    from gpusr.tables.matching import wants_units
    from gpusr.tables.source import opened
    from gpusr.tables.table import Selection, table_of

    flag.check_outputs({"the table": table}, {"--output": output})
    defined = checked_operators(split_operators(operators)) if operators else ()
    given = parameter_options(parameters, parameter_ranges)
    if any(given.values()) and not refit:
        raise InputError("--parameters and --parameter-ranges are for --refit")
    if any(wants_units(read_record(text, size)) for text in filter(_is_model, formulas)):
        reading = replace(reading, units_from_header=True)
    with opened(table, reading) as source:
        forms = _templates(formulas, given, source) if refit else {}
        programs = {
            t: _program(t, source, defined, size, flag.one_target(target))
            for t in formulas
            if t not in forms
        }
        named = {
            source.find(n) for form in forms.values() for n in form.columns_among(source.names)
        }
        used = sorted({*named, *(index for p in programs.values() for index in variables_in(p))})
        features = [source.names[column] for column in used]
        data = table_of(source, Selection(flag.one_target(target), features, weights=weights))
    flag.tell(data.notices)
    rows = Dataset.read(data.X, data.y, data.weights)
    scorer = FormulaScorer(rows)

    def score_formula(text: str) -> "FormulaScore":
        if text in forms:
            record = _fit_template(forms[text], data, defined)
            result = scorer.score(record.program)
            return replace(result, record=replace(result.record, estimates=record.estimates))
        program = on_columns(programs[text], used)
        return scorer.score(cast(UserProgram, _fit_numbers(program, data) if refit else program))

    scores = [*map(score_formula, formulas)]
    training = rows.weighted_rows(), data.y.name, data.unnamed_width
    records = [with_training(result.record, *training) for result in scores]
    scored = list(zip(map(Model, records), scores, strict=True))
    print(_as_json(scored, data.y.name) if as_json else _as_text(scored, refit))
    if output:
        best = min(records, key=lambda record: record.loss)
        if finite(best.rmse + best.r2) is None:
            raise InputError("no formula has a finite error, so none is saved")
        _save(best, output, formulas, source)
