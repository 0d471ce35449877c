"""This module detects a text table's delimiter and comments from its first lines."""

import csv
import re
from dataclasses import dataclass
from statistics import mode

from gpusr.errors import InputError
from gpusr.tables.reading import Reading

_SAMPLE_CHARACTERS = 4000
# If several delimiters split a table equally well, the first of them here is taken.
_DELIMITERS = "\t;|, "
_DELIMITER_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
_NUMBER = r"[-+−]?(?:\d+(?:\.\d*|,\d+)?|\.\d+)(?:[eEdD][-+]?\d+)?"
_NUMBER_APART = re.compile(rf'(?<![^\s,;|"]){_NUMBER}(?![^\s,;|"])')
_BESIDE_A_DELIMITER = re.compile(r"[\t,;|] *[-+]?\d|\d *[\t,;|]")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    comment: re.Pattern[str]

    def prepared(self, line: str) -> str:
        """Return the line for a parser. If spaces delimit, strip it and turn tabs into spaces."""
        return line.strip().replace("\t", " ") + "\n" if self.delimiter == " " else line

    def cells(self, line: str) -> list[str]:
        lines = [self.prepared(line)]
        return next(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True), [])


def _cell_pattern(cell: str) -> str:
    """Return a pattern for the cell with any digits, or for any number if the cell is a number."""
    with_any_digits = re.sub(r"\d+", r"\\d+", re.escape(cell))
    return r"\d" if _NUMBER_APART.fullmatch(cell) else rf"{with_any_digits}(?![^\s,;|])"


def _comment_pattern(lines: list[str]) -> re.Pattern[str]:
    """Return the pattern of a comment: a line that starts with a # that is not part of a cell.

    The # is part of a cell in a spreadsheet's error such as #N/A, and in a label such as #12,
    unless the text behind the # looks like another row's first cell.
    """
    rows = [line for line in lines if _NUMBER_APART.search(line) and not re.match(r"\s*#\W", line)]
    firsts = {re.split(r'[\s,;|"]', row.lstrip(' \t"'))[0] for row in rows[len(rows) // 2 :]}
    shapes = {_cell_pattern(first) for first in firsts if not first.startswith("#")}
    label = rf"(?!{'|'.join(shapes)})\w*\d" if shapes else r"\w"
    return re.compile(rf"[^\S\n]*#(?!N/A|[A-Z/0]+[!?]|{label})")


def _count_unsplit_numbers(cell: str, delimiter: str) -> int:
    """Return how many numbers another delimiter would split off from the cell."""
    numbers, words = _NUMBER_APART.findall(cell), _NUMBER_APART.sub("", cell).strip()
    # In aligned text, decimal commas would cut `1,5 name 2,5` through its numbers.
    is_cut = delimiter == "," and cell[:1].isdigit() and cell[-1:].isdigit()
    is_aligned = len(numbers) > 1 and (is_cut or not words)
    return len(numbers) if is_aligned or (words and _BESIDE_A_DELIMITER.search(cell)) else 0


def _dialect_score(dialect: Dialect, names: list[str], lines: list[str]) -> tuple[int, ...]:
    """Return a key by which a better dialect sorts higher.

    The key says whether the dialect splits off numbers, splits the rows at all, and splits the
    names into as many cells as the rows. Its last item is minus the number of faults.
    """
    try:
        rows = [dialect.cells(line) for line in (*names, *lines)]
    except csv.Error:
        return ()
    width = mode(map(len, rows[len(names) :] or rows or [[]]))
    faults = sum(len(row) != width for row in rows)
    faults += sum(_count_unsplit_numbers(cell, dialect.delimiter) for row in rows for cell in row)
    # Spaces split any title, so a title of the right width is weak evidence for them.
    fits_names = bool(names) and len(rows[0]) == width and dialect.delimiter != " "
    has_numbers = any(_NUMBER_APART.fullmatch(cell.strip()) for row in rows for cell in row)
    return width > 1 and has_numbers, width > 1, fits_names, -faults


def dialect_of(lines: list[str], reading: Reading) -> Dialect:
    comment = _comment_pattern(lines)
    if given := reading.delimiter:
        if len(given := _DELIMITER_NAMES.get(given, given)) != 1 or given in '"\r\n':
            raise InputError(f"{reading.spelling('delimiter')} must be one character, tab or space")
        return Dialect(given, comment)
    lines = [line.replace("\0", "") for line in lines if line.strip() and not comment.match(line)]
    numbered = [index for index, line in enumerate(lines) if _NUMBER_APART.search(line)]
    # The later half of the numbers lies below any title. The words next above them may be names.
    later = numbered[len(numbered) // 2 :]
    names = [lines[i] for i in range(min(later, default=len(lines))) if i not in numbered][-1:]
    count = _SAMPLE_CHARACTERS // max(map(len, lines), default=1) + 1
    sample = [lines[index] for index in later[-count:]]
    # Without quotes, a comma cannot be both the decimal mark and the delimiter.
    ruled_out = "," if reading.decimal == "," and not any('"' in line for line in sample) else ""
    dialects = (Dialect(delimiter, comment) for delimiter in _DELIMITERS.replace(ruled_out, ""))
    return max(dialects, key=lambda dialect: _dialect_score(dialect, names, sample))
