"""Which of point and comma is the decimal mark, by the evidence of a table's numbers."""

import re
from collections.abc import Sequence

from gpusr.errors import InputError
from gpusr.tables.cells import Notation, as_sequence, is_word
from gpusr.tables.reading import Block, Cell, Reading

_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")
_LAST_MARK = re.compile(r"([.,])\d+(?:[eEdD][-+]?\d+)?$")
_HUNDREDS = re.compile(r"[-+−]?[1-9]\d\d")
# The mark that a file with this delimiter is more likely to group thousands with.
_GROUPING = {",": ",", ";": "."}


def _texts(cells: Sequence[Cell]) -> set[str]:
    return {cell.strip() for cell in cells if isinstance(cell, str)}


def _decimal_marks(texts: set[str]) -> set[str]:
    found = ((_LAST_MARK.search(text), text) for text in texts if not _EITHER_MARK.fullmatch(text))
    return {last[1] for last, text in found if last and text.count(last[1]) == 1}


class Marks:
    """The notation of each column. It stays open while the column shows only whole numbers."""

    def __init__(self, reading: Reading, delimiter: str, names: Sequence[str]) -> None:
        self._delimiter, self._names, self._flag = delimiter, names, reading.spelling("decimal")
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
        columns = self._evidence(block)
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
                notices += [] if shown[index] else self._doubt(index, texts)
        if not self._delimiter or (self._is_fixed and self._is_beyond_doubt()):
            self.open_columns.clear()
        return notices

    def _is_beyond_doubt(self) -> bool:
        return _GROUPING.get(self._delimiter) not in (None, self.usual.decimal)

    def _evidence(self, block: Block) -> dict[int, set[str]]:
        """The distinct texts in each column whose notation is still open."""
        cells = {index: block.columns[index] for index in sorted(self.open_columns)}
        texts = (i for i, each in cells.items() if getattr(each, "type", "string") == "string")
        columns = {index: as_sequence(cells[index]) for index in texts}
        # The usual file is decided by the few columns that have a comma.
        if self._delimiter == "," and not self._is_fixed:
            with_commas = {i: each for i, each in columns.items() if "," in "".join(map(str, each))}
            if not self._without_words(with_commas):
                self.open_columns.clear()
                return {}
        return self._without_words(columns)

    def _without_words(self, columns: dict[int, Sequence[Cell]]) -> dict[int, set[str]]:
        """The texts of the columns that hold no word. The others are no evidence, and close."""
        found = {index: _texts(cells) for index, cells in columns.items()}
        for index in [index for index, texts in found.items() if any(map(is_word, texts))]:
            self.open_columns.discard(index)
            # Then the stray word gets the blame, and not a decimal comma.
            if _decimal_marks(found.pop(index)) == {","}:
                self._exceptions[index] = Notation(",")
        return found

    def _doubt(self, index: int, texts: set[str]) -> list[str]:
        """Notices or an error for a column whose only marks are in numbers such as 1,200."""
        mark, other = self.usual.decimal, self.usual.other_mark
        either = (_EITHER_MARK.fullmatch(text) for text in sorted(texts))
        example = next((each[0] for each in either if each and each[1] == mark), None)
        if example is None or self._is_beyond_doubt():
            return []
        if self._delimiter in _GROUPING and not self._shown:
            raise InputError(
                f"{example!r} may have a decimal point or a thousands separator: "
                f"give {self._flag} '.' or {self._flag} ','"
            )
        if self._delimiter in _GROUPING and index in self._with_hundreds:
            # The other mark refuses these cells, so only a column that is used needs the flag.
            self._exceptions[index] = Notation(other)
            return []
        notice = (
            f"Read {example!r} in {self._names[index]!r} as {self.usual.number(example):g}. "
            f"If its mark groups thousands, give {self._flag} '{other}'"
        )
        return [notice] if self._delimiter == "," or index in self._with_hundreds else []
