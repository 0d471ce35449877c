"""What the islands take as variables: the columns that seem to matter, and some subexpressions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpusr.data.variables import SearchProgram
from gpusr.expression.program import Node, variables_in
from gpusr.expression.reference import Floats
from gpusr.search.screening import Screen

Variables = tuple[SearchProgram, ...]
"""Each is one of the search's variables, or a subexpression of them."""

NO_FACTOR = SearchProgram(())

# A table is wide above the first number of columns. Its search begins with the second number.
WIDE, _FIRST_COLUMNS = 32, 16
# Screening is blind to some laws. So the columns of a search that is stuck double, up to this.
_MOST_COLUMNS = 256
_CLEAR_EVIDENCE = 3.0


def as_variables(columns: Sequence[int]) -> Variables:
    return tuple(SearchProgram((Node("variable", column),)) for column in columns)


class ColumnChoice:
    def __init__(self, X: Floats) -> None:
        """X holds the search's variables."""
        self._X = X

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self._X)

    def next_columns(
        self, columns: list[int], residuals: Floats, in_use: Sequence[SearchProgram], is_stuck: bool
    ) -> list[int]:
        """Those to search next, given those so far and the programs that must stay."""
        evidence = self._screen.evidence(residuals)
        clear = np.flatnonzero(evidence > _CLEAR_EVIDENCE).tolist()
        used = variables_in(sum(in_use, ()))
        has_news = bool({*clear} - {*columns})
        if columns and not (has_news or is_stuck):
            return columns
        count = max(len(columns) * (1 if has_news else 2), _FIRST_COLUMNS, len({*used, *clear}))
        evidence[columns] = evidence[columns].clip(min=0)
        evidence[used] = np.inf
        count = max(min(count, _MOST_COLUMNS), len(used))
        return sorted(np.argsort(-evidence, kind="stable")[:count].tolist())
