"""Export a model as spreadsheet formulas."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from string import ascii_uppercase

from gpusr.data.times import SECONDS, Clock
from gpusr.errors import InputError
from gpusr.expression.operators import BY_NAME
from gpusr.expression.printing import WRITTEN_WITH_SIGNS, printed
from gpusr.expression.program import Node, Program, constant, joined
from gpusr.expression.traversal import nesting
from gpusr.model.exports.lookups import Source, label_numbers, labels_in, sources
from gpusr.model.record import Record

_MAX_CHARACTERS, _MAX_COLUMNS, _MAX_NESTING = 8192, 16_384, 64
_MAX_ARGUMENTS, _MAX_TEXT = 255, 255
_LEAST_NUMBER, _GREATEST_NUMBER = 2.2251e-308, 9.99999e307
_LARGEST_EXPONENT = 700
_DAY_ZERO = datetime(1899, 12, 30)
# Powers are written with POWER, because Excel reads -x^2 as (-x)^2.
_CALLS = {
    name: f"{name.upper()}({','.join(['{}'] * operator.arity)})"
    for name, operator in BY_NAME.items()
    if name not in WRITTEN_WITH_SIGNS
} | {"log": "LN({})", "square": "POWER({},2)", "cube": "POWER({},3)", "pow": "POWER({},{})"}
_CALLS["step"] = "IF({}>0,1,0)"


def _literal(value: float) -> str:
    if value and math.isfinite(value) and not _LEAST_NUMBER <= abs(value) <= _GREATEST_NUMBER:
        raise InputError(f"Excel has no number such as {value:g}")
    return repr(value).upper().removesuffix(".0") if math.isfinite(value) else "NA()"


def _text(label: str) -> str:
    if len(label) > _MAX_TEXT:
        raise InputError(f"a label is longer than the {_MAX_TEXT} characters of Excel's formulas")
    return '"' + label.replace('"', '""') + '"'


def _counted(cell: str, clock: Clock | None) -> str:
    """Return the count of a cell's time. A spreadsheet holds times in days, without a zone."""
    if not clock:
        return cell
    if start := clock.start:
        cell = f"({cell}-{_literal((start.replace(tzinfo=None) - _DAY_ZERO) / timedelta(1))})"
    return cell if clock.unit == "day" else f"({cell}*{SECONDS['day'] // SECONDS[clock.unit]})"


def with_comments(formulas: str, lines: Sequence[str]) -> str:
    """Add each line to each formula as an argument of N, which is zero for any text."""
    comments = "".join(f"+N({_text(line[:_MAX_TEXT])})" for line in lines)
    room = _MAX_CHARACTERS - len(comments)
    return "\n".join(text + comments * (len(text) <= room) for text in formulas.split("\n"))


def _only_with_numbers(formula: str, cells: Sequence[str]) -> str:
    """Wrap a formula so that it gives #N/A unless all of the cells hold numbers.

    Excel would take an empty cell for 0, and its MIN and MAX would skip empty cells and text.
    """
    starts = range(0, len(cells), _MAX_ARGUMENTS)
    count = "+".join(f"COUNT({','.join(cells[i : i + _MAX_ARGUMENTS])})" for i in starts)
    return f"IF({count}={len(cells)},{formula},NA())" if cells else formula


def _formula(record: Record, program: Program, reference: Callable[[int], str]) -> str:
    used = sources(record, program)

    def is_numeric(column: int) -> bool:
        is_label = record.encoding.inputs[column] in record.encoding.labels
        return not is_label or bool(label_numbers(record, column))

    def variable(index: int) -> str:
        source, cell = used[index], reference(used[index].column)
        value = "0" if source.marks_gaps else present(source)
        if source.gap is None:
            return value
        is_present = f"ISNUMBER({cell})" if is_numeric(source.column) else f'{cell}<>""'
        return f"IF({is_present},{value},{_literal(source.gap)})"

    def present(source: Source) -> str:
        column, values = source[:2]
        if values is None:
            return _counted(reference(column), source.clock)
        if numbers := label_numbers(record, column):
            match = f"{reference(column)},{{{','.join(map(_literal, numbers))}}}"
        else:
            # MATCH alone would ignore case, and take * and ? for wildcards.
            texts = map(_text, labels_in(record, column))
            match = f"TRUE,EXACT({reference(column)},{{{','.join(texts)}}})"
        return f"INDEX({{{','.join(map(_literal, values))}}},1,MATCH({match},0))"

    numeric = {s.column for s in used.values() if s.gap is None and is_numeric(s.column)}
    cells = [*map(reference, sorted(numeric))]
    text = "=" + _only_with_numbers(printed(program, _literal, variable, _CALLS), cells)
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"the formula is longer than Excel's {_MAX_CHARACTERS:,} characters")
    # The test for numbers adds one level, filling a gap two, and looking up a label three.
    levels = nesting(program, BY_NAME.keys() - _CALLS.keys()) + 1 + 2 * bool(record.encoding.fills)
    if levels + (3 if any(source.values for source in used.values()) else 0) > _MAX_NESTING:
        raise InputError(f"the formula nests more than Excel's {_MAX_NESTING} levels of functions")
    return text


def _probability(score: Program, rivals: Sequence[Program]) -> Program:
    """Return a class's probability as 1/(1 + exp(rival - score) + ...).

    Each exponent is capped, because Excel's EXP fails where it would overflow.
    """
    one = (constant(1),)
    limit = (constant(_LARGEST_EXPONENT), Node("min"), Node("exp"))
    odds = ((*rival, *score, Node("sub"), *limit) for rival in rivals)
    return joined([one, joined([one, *odds], "add")], "div")


def _formulas(record: Record, programs: Sequence[Program], reference: Callable[[int], str]) -> str:
    """Return the spreadsheet formulas, one on each line.

    A classifier gets the probability of the second of two classes, or of each of several.
    """
    if record.classes and record.classes.further:
        programs = [
            _probability(p, [*programs[:k], *programs[k + 1 :]]) for k, p in enumerate(programs)
        ]
    elif record.classes:
        programs = [_probability(programs[0], [(constant(0),)])]
    return "\n".join(_formula(record, program, reference) for program in programs)


def _letters(column: int) -> str:
    before, last = divmod(column, len(ascii_uppercase))
    return (_letters(before - 1) if before else "") + ascii_uppercase[last]


def to_cells(record: Record, *programs: Program) -> str:
    """Return a formula for row 2, with the variables in order from column A."""
    if max(record.used_inputs, default=0) >= _MAX_COLUMNS:
        raise InputError(f"the formula reads beyond Excel's {_MAX_COLUMNS:,} columns")
    return _formulas(record, programs, lambda column: f"{_letters(column)}2")


def to_excel(record: Record, *programs: Program) -> str:
    """Return a formula for a column of an Excel table, which reads the other columns by name."""
    uses = Counter(name.casefold() for name in record.encoding.inputs)

    def reference(column: int) -> str:
        name = record.encoding.inputs[column]
        if uses[name.casefold()] > 1:
            raise InputError(
                f"Excel cannot tell {name!r} from a name in another case: export to excel-cells"
            )
        return "[@[" + re.sub(r"([\[\]#'@])", r"'\1", name) + "]]"

    return _formulas(record, programs, reference)
