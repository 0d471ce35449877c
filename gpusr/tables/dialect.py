"""The delimiter and the comments of a text table, decided on its first lines."""

import csv
import re
from dataclasses import dataclass
from itertools import compress

from gpusr.errors import InputError
from gpusr.tables.cells import SEVERAL, is_word, looks_numeric
from gpusr.tables.reading import Reading

_SAMPLE_CHARACTERS = 4000
_DELIMITERS = ",;\t| "
_DELIMITER_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
_PADDED = re.compile(r"\S {2,}\S")
_STRADDLING = re.compile(r"\d+(?:[eE][-+]?\d+)?\s(?:.*\s)?[-+]?\d+")
_SEVERAL_ALIGNED = re.compile(r"\d(?:\s{2,}|[\t;|])[-+]?\d")
# A row may start with a label such as #12, a spreadsheet's error, or a colour and then numbers.
_LABELS = r"\d|N/A|[A-Z/0]+[!?]"
_LONG_CODE = r"(?i:[\da-f]{6}|[\da-f]{8})[\s,;|].*\d"
_SHORT_CODE = r"(?i:[\da-f]{3,4})[\s,;|].*\d"
_COMMENT = re.compile(rf"[^\S\n]*#(?!{_LABELS}|{_LONG_CODE})")
_COMMENT_AMONG_CODES = re.compile(rf"[^\S\n]*#(?!{_LABELS})")
_COMMENT_AMONG_COLOURS = re.compile(rf"[^\S\n]*#(?!{_LABELS}|{_LONG_CODE}|{_SHORT_CODE})")
_COMMENT_AMONG_TAGS = re.compile(r"[^\S\n]*#(?!\w)")
_COLOUR = re.compile(rf"#(?:{_LONG_CODE}|{_SHORT_CODE})")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    comment: re.Pattern[str]

    def cells(self, line: str) -> list[str]:
        return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])


def _comment(lines: list[str]) -> re.Pattern[str]:
    """The pattern of a comment line.

    #fa0 and #python start rows of data only in a table whose rows all start that way.
    """
    if not any("#" in line for line in lines):
        return _COMMENT
    lines = [line.strip() for line in lines if line.strip() and not _COMMENT_AMONG_TAGS.match(line)]
    # Among labels such as A00122, #A00123 is a row that was commented out.
    if any(line[0].isalpha() and re.match(_LONG_CODE, line) for line in lines):
        return _COMMENT_AMONG_CODES
    numbered = [any(map(looks_numeric, re.split(r"[\s,;|]", line))) for line in lines]
    first = next((i for i, line in enumerate(lines) if numbered[i] and line[0] == "#"), None)
    if first is None or (first and numbered[first - 1]):
        return _COMMENT
    rows = list(compress(lines[first:], numbered[first:]))
    if all(map(_COLOUR.match, rows)):
        return _COMMENT_AMONG_COLOURS
    is_mostly_words = 2 * len([*filter(_COMMENT.match, rows)]) > len(rows)
    return _COMMENT_AMONG_TAGS if is_mostly_words and all(r[0] == "#" for r in rows) else _COMMENT


def _explains(delimiter: str, sample: list[str]) -> bool:
    """Whether the delimiter splits the rows alike, and leaves whole numbers in the cells."""
    try:
        rows = [Dialect(delimiter, _COMMENT).cells(line) for line in sample]
    except csv.Error:
        return False
    split = [row for row in rows if len(row) > 1]
    # The later half lies below any title. A comma in only some lines may be a decimal one.
    data = split[len(split) // 2 :]
    is_common = len(split) == len(rows) if delimiter == "," else 2 * len(split) >= len(rows)
    if not is_common or len(set(map(len, data))) != 1:
        return False
    several = SEVERAL if delimiter == "," else _SEVERAL_ALIGNED
    columns = list(zip(*data, strict=True))
    # In aligned text, decimal commas would cut `1,5 name 2,5` through its numbers.
    if delimiter == "," and any(all(map(_STRADDLING.fullmatch, cells)) for cells in columns):
        return False
    numbers = [cells for cells in columns if not any(map(is_word, cells))]
    has_numbers = any(looks_numeric(cell) for cells in numbers for cell in cells)
    return has_numbers and not any(all(map(several.search, cells)) for cells in numbers)


def _sniffed(sample: list[str], reading: Reading) -> str:
    import clevercsv

    # Between unquoted numbers, a comma cannot be both marks.
    ruled_out = "," if reading.decimal == "," and not any('"' in line for line in sample) else ""
    choices = list(_DELIMITERS.strip(ruled_out))
    explaining = [each for each in choices if each != " " and _explains(each, sample)]
    if len(explaining) == 1:
        return explaining[0]
    if not explaining:
        sample = [" ".join(line.split()) if _PADDED.search(line) else line for line in sample]
    text = "\n".join(line[:_SAMPLE_CHARACTERS] for line in sample)
    dialect = clevercsv.Sniffer().sniff(text, delimiters=explaining or choices)
    if dialect is None:
        raise InputError(f"its columns cannot be told apart: give {reading.spelling('delimiter')}")
    # A single column has no delimiter.
    return str(dialect.delimiter or "\t")


def dialect_of(lines: list[str], reading: Reading) -> Dialect:
    """Decide the delimiter and the comments from the last of the lines, below any title."""
    comment = _comment(lines)
    if given := reading.delimiter:
        if len(given := _DELIMITER_NAMES.get(given, given)) != 1 or given in '"\r\n':
            raise InputError(f"{reading.spelling('delimiter')} must be one character, tab or space")
        return Dialect(given, comment)
    sample: list[str] = []
    for line in reversed(lines):
        if sum(map(len, sample)) >= _SAMPLE_CHARACTERS:
            break
        if line.strip() and not comment.match(line):
            sample.append(line.strip(" \n").replace("\0", ""))
    return Dialect(_sniffed(sample[::-1], reading), comment)
