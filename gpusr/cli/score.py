"""`gpusr score`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from gpusr.api.options import FORMULAS
from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.cli.fit import finite, summary_of
from gpusr.cli.search_options import split_operators
from gpusr.errors import InputError

if TYPE_CHECKING:
    from gpusr.expression.program import Program
    from gpusr.model.model import Model
    from gpusr.model.storage import Record
    from gpusr.refine.user_formulas import FormulaScore
    from gpusr.tables.reading import Reading
    from gpusr.tables.source import Source

_Scored = list[tuple["Model", "FormulaScore"]]


def _is_model(text: str) -> bool:
    return text.lower().endswith(".json")


def _program(
    text: str, source: "Source", operators: tuple[str, ...], size: int | None
) -> "Program":
    """Parse a formula or load a model, as a program over all of the table's columns."""
    from gpusr.expression.parsing import parse
    from gpusr.expression.program import renumbered
    from gpusr.model.storage import read_record
    from gpusr.tables.matching import columns_for

    if text.startswith("--"):
        raise InputError(f"there is no option {text}: see gpusr score --help")
    if not _is_model(text):
        try:
            return parse(text, source.names, operators=operators)
        except InputError as error:
            if "variable" not in str(error):
                raise
            raise InputError(f"{error} (for a constant, write a number to start from)") from None
    record = read_record(text, size)
    return renumbered(record.program, columns_for(record, source))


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


def _as_text(scored: _Scored, refit: bool) -> str:
    from gpusr.model.front import aligned, definitions_of, r2_text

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
    return "\n".join([aligned(rows), *definitions_of([model for model, _ in scored])])


def _as_json(scored: _Scored, target: str) -> str:
    entries = [
        {
            **summary_of(model),
            "scaled_r2": result.scaled and result.scaled.r2,
            "scaled_mse": result.scaled and finite(result.scaled.rmse * result.scaled.rmse),
            "undefined_rows": result.undefined_rows,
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
    refit: Annotated[bool, flag.option(FORMULAS, "Fit every constant first.", "--refit")] = False,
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
    from gpusr.expression.program import renumbered
    from gpusr.expression.tidying import tidy
    from gpusr.model.model import Model, with_training
    from gpusr.refine.user_formulas import FormulaScorer
    from gpusr.tables.source import opened
    from gpusr.tables.table import Selection, table_of

    flag.check_outputs({"the table": table}, {"--output": output})
    defined = checked_operators(split_operators(operators)) if operators else ()
    with opened(table, reading) as source:
        programs = [_program(text, source, defined, size) for text in formulas]
        used = sorted({int(n.operand) for p in programs for n in p if n.name == "variable"})
        features = [source.names[column] for column in used]
        data = table_of(source, Selection(flag.one_target(target), features, weights=weights))
    flag.tell(data.notices)
    rows = Dataset.read(data.X, data.y, data.weights)
    scorer, places = FormulaScorer(rows), {column: place for place, column in enumerate(used)}
    programs = [renumbered(program, places) for program in programs]
    if refit:
        # A constant that has changed its sign would read as a + -2.
        programs = [tidy(scorer.refitted(each), ("add", "sub")) for each in programs]
    scores = [scorer.score(cast(UserProgram, program)) for program in programs]
    training = rows.weighted_rows(), data.y.name, data.unnamed_width
    records = [with_training(each.record, *training) for each in scores]
    scored = list(zip(map(Model, records), scores, strict=True))
    print(_as_json(scored, data.y.name) if as_json else _as_text(scored, refit))
    if output:
        best = min(records, key=lambda record: record.loss)
        if finite(best.rmse + best.r2) is None:
            raise InputError("no formula has a finite error, so none is saved")
        _save(best, output, formulas, source)
