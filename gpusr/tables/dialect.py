"""The delimiter and the comments of a text table, decided on its first lines."""

import csv
import re
from dataclasses import dataclass

from gpusr.errors import InputError
from gpusr.tables.cells import is_word, looks_numeric
from gpusr.tables.reading import Reading

_SAMPLE_CHARACTERS = 4000
_DELIMITERS = ",;\t| "
_DELIMITER_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
_PADDED = re.compile(r"\S {2,}\S")
_SEVERAL = re.compile(r"\d[\s;|]+[-+]?\d")
_SEVERAL_ALIGNED = re.compile(r"\d(?:\s{2,}|[\t;|])[-+]?\d")
# A row may start with a label such as #12, a spreadsheet's error, or a colour and then numbers.
_COLOUR = (
    r"(?i:(?:[\da-f]{2}){3,4}[\s,;|].*\d|[\da-f]{3,4}(?: *[\t,;|].*\d| +[-+.]?\d[-+.,\de\s]*$))"
)
_COMMENT = re.compile(rf"[^\S\n]*#(?!\d|N/A|[A-Z/0]+[!?]|{_COLOUR})")
_SPACED_COMMENT = re.compile(r"[^\S\n]*#(?!\w)")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    comment: re.Pattern[str]

    def cells(self, line: str) -> list[str]:
        return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])


def _comment(lines: list[str]) -> re.Pattern[str]:
    """Where the rows of numbers all start with a tag such as #python, they are no comments."""
    numbered = [line for line in lines if any(map(looks_numeric, re.split(r"[\s,;|]", line)))]
    return _SPACED_COMMENT if all(map(_COMMENT.match, numbered)) else _COMMENT


def _explains(delimiter: str, sample: list[str]) -> bool:
    """Whether it splits the rows alike, and leaves some numbers whole and none run together."""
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
    several = _SEVERAL if delimiter == "," else _SEVERAL_ALIGNED
    numbers = [cells for cells in zip(*data, strict=True) if not any(map(is_word, cells))]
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
    """The sniffer sees the last lines, which lie below any title."""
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
