"""This module decides from a table's numbers whether point or comma is the decimal mark."""

import re
from collections.abc import Sequence

from gpusr.errors import InputError
from gpusr.tables.cells import Notation, as_sequence, is_word
from gpusr.tables.reading import Block, Cell, Reading

_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")
_LAST_MARK = re.compile(r"([.,])\d+(?:[eEdD][-+]?\d+)?$")
_HUNDREDS = re.compile(r"[-+−]?[1-9]\d\d")
# A file with one of these delimiters is more likely to group thousands with the mark beside it.
_GROUPING = {",": ",", ";": "."}


def _texts(cells: Sequence[Cell]) -> set[str]:
    return {cell.strip() for cell in cells if isinstance(cell, str)}


def _decimal_marks(texts: set[str]) -> set[str]:
    matches = (
        (_LAST_MARK.search(text), text) for text in texts if not _EITHER_MARK.fullmatch(text)
    )
    return {last[1] for last, text in matches if last and text.count(last[1]) == 1}


class Marks:
    """`Marks` tracks each column's notation, which is open while it shows only whole numbers."""

    def __init__(self, reading: Reading, delimiter: str, names: Sequence[str]) -> None:
        self._delimiter, self._names = delimiter, names
        self._flag = reading.spelling("decimal")
        self.usual = Notation(reading.decimal or ".", bool(reading.decimal))
        self.open_columns = set() if reading.decimal else set(range(len(names)))
        self._exceptions: dict[int, Notation] = {}
        self._shown: set[str] = set()
        self._with_hundreds: set[int] = set()
        self._is_fixed = False

    def of_column(self, index: int) -> Notation:
        return self._exceptions.get(index, self.usual)

    def learn_from(self, block: Block) -> list[str]:
        """Update the notations from a block's cells, and return notices for the user."""
        columns = self._open_texts(block)
        shown = {index: _decimal_marks(texts) for index, texts in columns.items()}
        if not self._is_fixed:
            self._shown = set().union(*shown.values())
            self.usual = Notation("," if self._shown == {","} else ".")
        notices = []
        for index, texts in columns.items():
            if any(map(_HUNDREDS.fullmatch, texts)):
                self._with_hundreds.add(index)
            if shown[index] or any(map(_EITHER_MARK.fullmatch, texts)):
                self._is_fixed = True
                self.open_columns.remove(index)
                notices += [] if shown[index] else self._check_ambiguous_marks(index, texts)
        if not self._delimiter or (self._is_fixed and self._is_beyond_doubt()):
            self.open_columns.clear()
        return notices

    def _is_beyond_doubt(self) -> bool:
        return _GROUPING.get(self._delimiter) not in (None, self.usual.decimal)

    def _open_texts(self, block: Block) -> dict[int, set[str]]:
        """Return the distinct texts in each column whose notation is still open."""
        cells = {index: block.columns[index] for index in sorted(self.open_columns)}
        texts = (i for i in cells if getattr(cells[i], "type", "string") == "string")
        columns = {index: as_sequence(cells[index]) for index in texts}
        # In a comma-separated file, only the few columns with commas can change the decimal mark.
        if self._delimiter == "," and not self._is_fixed:
            with_commas = {
                i: column for i, column in columns.items() if "," in "".join(map(str, column))
            }
            if not self._without_words(with_commas):
                self.open_columns.clear()
                return {}
        return self._without_words(columns)

    def _without_words(self, columns: dict[int, Sequence[Cell]]) -> dict[int, set[str]]:
        """Return the texts of the columns without words, and stop examining the other columns."""
        by_column = {index: _texts(cells) for index, cells in columns.items()}
        for index in [index for index, texts in by_column.items() if any(map(is_word, texts))]:
            self.open_columns.discard(index)
            # An error will then name the stray word, and not a number with a decimal comma.
            if _decimal_marks(by_column.pop(index)) == {","}:
                self._exceptions[index] = Notation(",")
        return by_column

    def _check_ambiguous_marks(self, index: int, texts: set[str]) -> list[str]:
        """Return notices, or raise an error, for a column whose only marks are as in 1,200."""
        mark, other_mark = self.usual.decimal, self.usual.other_mark
        either = (_EITHER_MARK.fullmatch(text) for text in sorted(texts))
        example = next((match[0] for match in either if match and match[1] == mark), None)
        if example is None or self._is_beyond_doubt():
            return []
        if self._delimiter in _GROUPING and not self._shown:
            raise InputError(
                f"{example!r} may have a decimal point or a thousands separator: "
                f"give {self._flag} '.' or {self._flag} ','"
            )
        if self._delimiter in _GROUPING and index in self._with_hundreds:
            # The other mark refuses these cells, so only a column that is used needs the flag.
            self._exceptions[index] = Notation(other_mark)
            return []
        notice = (
            f"Read {example!r} in {self._names[index]!r} as {self.usual.number(example):g}. "
            f"If its mark groups thousands, give {self._flag} '{other_mark}'"
        )
        return [notice] if self._delimiter == "," or index in self._with_hundreds else []
