"""`gpusr score`."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.cli.fit import finite, summary_of
from gpusr.cli.search_options import split_operators
from gpusr.errors import InputError
from gpusr.options import FORMULAS

if TYPE_CHECKING:
    from gpusr.expression.program import Program
    from gpusr.model.model import Model
    from gpusr.model.storage import Record
    from gpusr.scoring import Verdict
    from gpusr.tables.reading import Reading
    from gpusr.tables.source import Source

_Scored = list[tuple["Model", "Verdict"]]


def _is_model(text: str) -> bool:
    return text.lower().endswith(".json")


def _program(
    text: str, source: "Source", operators: tuple[str, ...], size: int | None
) -> "Program":
    """Over all of the table's columns."""
    from gpusr.expression.parsing import parse
    from gpusr.expression.program import renumbered
    from gpusr.model.model import load
    from gpusr.tables.predicting import columns_for

    if text.startswith("--"):
        raise InputError(f"there is no option {text}: see gpusr score --help")
    if not _is_model(text):
        try:
            return parse(text, source.names, operators=operators)
        except InputError as error:
            hint = " (for a constant, write a number to start from)" * ("variable" in str(error))
            raise InputError(f"{error}{hint}") from None
    record = load(text, size=size)._record
    return renumbered(record.program, columns_for(record, source))


def _in_place_of(stored: "Record", new: "Record", source: "Source", path: Path) -> "Record":
    """The new model over the stored one's variables, which the file's front shares."""
    from gpusr.expression.program import renumbered
    from gpusr.tables.predicting import columns_for

    places = {name: place for place, name in enumerate(stored.variables)}
    with suppress(InputError):
        places |= {source.names[column]: v for v, column in columns_for(stored, source).items()}
    used = {column: new.variables[column] for column in new.used_columns}
    is_same_target = stored.target in (None, new.target) or not source.has_header
    if not (is_same_target and places.keys() >= set(used.values())):
        raise InputError(
            f"--output {path} holds a front for another target or other columns, which would be "
            "lost: name another file"
        )
    return replace(
        new,
        program=renumbered(new.program, {column: places[name] for column, name in used.items()}),
        ranges=tuple((stored.variables[places[name]], low, high) for name, low, high in new.ranges),
        variables=stored.variables,
        named=stored.named,
        target=stored.target,
        unnamed_width=stored.unnamed_width,
    )


def _save(best: "Record", output: Path, formulas: list[str], source: "Source") -> None:
    """A file that was scored keeps its front."""
    from gpusr.model.storage import read_records, write_record

    if output.is_file() and any(map(output.samefile, filter(_is_model, formulas))):
        stored, front = read_records(output)
        if front != [stored]:
            write_record(_in_place_of(stored, best, source, output), output, front)
            flag.tell([f"Kept the front in {output} as it was, with the errors of its own fit"])
            return
    write_record(best, output)


def _as_text(scored: _Scored, refit: bool) -> str:
    from gpusr.model.front import aligned, definitions_of, r2_text

    rows = [["size", "MSE", "R²", "scaled R²", "formula"]]
    for model, verdict in scored:
        errors = [f"{model.mse:.4g}", r2_text(model.r2)] if verdict.scaled else ["inf", "-inf"]
        scaled = r2_text(verdict.scaled.r2) if verdict.scaled else "-inf"
        note = f"  (not finite on {verdict.undefined_rows:,} row(s))" * bool(verdict.undefined_rows)
        rows.append(
            [str(model.size), *errors, scaled, f"{model if refit else model.formula}{note}"]
        )
    return "\n".join([aligned(rows), *definitions_of([model for model, _ in scored])])


def _as_json(scored: _Scored, target: str) -> str:
    entries = [
        {
            **summary_of(model),
            "scaled_r2": verdict.scaled and verdict.scaled.r2,
            "scaled_mse": verdict.scaled and finite(verdict.scaled.rmse * verdict.scaled.rmse),
            "undefined_rows": verdict.undefined_rows,
        }
        for model, verdict in scored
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
    from gpusr.evaluation.dataset import Dataset
    from gpusr.expression.definitions import checked_operators
    from gpusr.expression.program import renumbered
    from gpusr.expression.tidying import tidy
    from gpusr.model.model import described
    from gpusr.scoring import Judge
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
    judge, places = Judge(rows), {column: place for place, column in enumerate(used)}
    programs = [renumbered(program, places) for program in programs]
    if refit:
        # A constant that has changed its sign would read as a + -2.
        programs = [tidy(judge.refitted(each), ("add", "sub")) for each in programs]
    verdicts = list(map(judge.verdict, programs))
    models = described([verdict.record for verdict in verdicts], rows, data.y.name)
    scored = list(zip(models, verdicts, strict=True))
    print(_as_json(scored, data.y.name) if as_json else _as_text(scored, refit))
    if output:
        best = min(models, key=lambda model: model._record.rmse)._record
        if finite(best.rmse + best.r2) is None:
            raise InputError("no formula has a finite error, so none is saved")
        _save(replace(best, unnamed_width=data.unnamed_width), output, formulas, source)
