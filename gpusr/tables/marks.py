"""Which of point and comma is the decimal mark, by the evidence of a table's numbers."""

import re
from collections.abc import Sequence

from gpusr.errors import InputError
from gpusr.tables.cells import Notation, is_word
from gpusr.tables.reading import Block, Cell, Reading

_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")
_LAST_MARK = re.compile(r"([.,])\d+(?:[eEdD][-+]?\d+)?$")
_HUNDREDS = re.compile(r"[-+−]?[1-9]\d\d")
# The mark that a file with this delimiter is more likely to group thousands with.
_GROUPING = {",": ",", ";": "."}


def _numbers(cells: Sequence[Cell]) -> set[str]:
    """Those written as text. A column with words is no evidence about numbers."""
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    return set() if any(map(is_word, texts)) else texts


def _decimal_marks(texts: set[str]) -> set[str]:
    found = ((_LAST_MARK.search(text), text) for text in texts if not _EITHER_MARK.fullmatch(text))
    return {last[1] for last, text in found if last and text.count(last[1]) == 1}


class Marks:
    """The notation of each column. It is open until a block of rows has shown a decimal mark."""

    def __init__(self, reading: Reading, delimiter: str, names: Sequence[str]) -> None:
        self._grouping, self._names = _GROUPING.get(delimiter), names
        self._flag = reading.spelling("decimal")
        self.usual = Notation(reading.decimal or ".", bool(reading.decimal))
        self._exceptions: dict[int, Notation] = {}
        self.is_open = not reading.decimal

    def of_column(self, index: int) -> Notation:
        return self._exceptions.get(index, self.usual)

    def learn_from(self, block: Block) -> list[str]:
        """Returns notices."""
        written = {i: cells for i, cells in enumerate(block.columns) if isinstance(cells, Sequence)}
        has_commas = ("," in "".join(map(str, c)) and _numbers(c) for c in written.values())
        if self._grouping != "." and not any(has_commas):
            self.is_open = False
            return []
        columns = {index: _numbers(cells) for index, cells in written.items()}
        shown = {index: _decimal_marks(texts) for index, texts in columns.items()}
        marks = set().union(*shown.values())
        # With a point, a later comma is refused. The reverse would pass unseen.
        self.is_open = not marks and self._grouping == "."
        self.usual = Notation("," if marks == {","} else ".")
        if self.usual.decimal != self._grouping:
            return []
        unproven = (index for index in columns if not shown[index])
        return [text for index in unproven for text in self._doubt(index, columns[index], marks)]

    def _doubt(self, index: int, texts: set[str], marks: set[str]) -> list[str]:
        """About numbers such as 1,200, where the file's decimal mark may group thousands."""
        either = (_EITHER_MARK.fullmatch(text) for text in sorted(texts))
        example = next((each[0] for each in either if each and each[1] == self._grouping), None)
        if example is None:
            return []
        if not marks:
            raise InputError(
                f"{example!r} may have a decimal point or a thousands separator: "
                f"give {self._flag} '.' or {self._flag} ','"
            )
        other = ",."[self._grouping == ","]
        if any(map(_HUNDREDS.fullmatch, texts)):
            # The other mark refuses these cells, so only a column that is used needs the flag.
            self._exceptions[index] = Notation(other)
            return []
        notice = (
            f"Read {example!r} in {self._names[index]!r} as {self.usual.number(example):g}, as "
            f"other columns have decimal commas. If it groups thousands, give {self._flag} '.'"
        )
        return [notice] * (self._grouping == ",")
