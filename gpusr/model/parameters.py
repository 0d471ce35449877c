"""A model's fitted constants with their errors, and their table as text and as LaTeX."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpusr.errors import unknown_name
from gpusr.expression.latex import as_text, symbol_latex, to_latex
from gpusr.expression.printing import quote_name, to_text
from gpusr.expression.reference import Floats, folded
from gpusr.expression.template import Template
from gpusr.expression.traversal import expanded
from gpusr.model.alignment import aligned
from gpusr.model.estimates import Estimates
from gpusr.model.record import Record

_ERROR_DIGITS, _DIGITS_WITHOUT_ERROR, _MOST_DIGITS = 2, 6, 12
_PLAIN_EXPONENTS = range(-3, 6)
_UNDETERMINED = "not determined"


@dataclass(frozen=True)
class Parameter:
    name: str
    value: float
    error: float
    """The standard error. It is infinite if the data do not determine the value."""
    unit: str = ""
    """It is empty for a pure number, or if the fit had no units."""


def _exponent(value: float) -> int:
    return int(f"{value:.{_ERROR_DIGITS - 1}e}".partition("e")[2])


def _rounded(value: float, error: float) -> tuple[str, str, int]:
    """The value and its error, to the error's second digit, and the power of ten that they share.

    An error that is unknown, or only rounding, is empty.
    """
    if not abs(value) / 10**_MOST_DIGITS < error < math.inf:
        digits = _MOST_DIGITS if error < math.inf else _DIGITS_WITHOUT_ERROR
        mantissa, _, power = f"{value:.{digits}g}".partition("e")
        return mantissa, "", int(power or 0)
    leading, last = _exponent(max(abs(value), error)), _exponent(error) - _ERROR_DIGITS + 1
    shared = 0 if leading in _PLAIN_EXPONENTS and last <= 0 else leading
    first, second = (f"{each / 10.0**shared:z.{shared - last}f}" for each in (value, error))
    return first, second, shared


def _as_text(value: float, error: float) -> str:
    first, second, power = _rounded(value, error)
    text = f"{first} ± {second}" if second else first
    if power:
        text = f"({text})e{power:+03}" if second else f"{text}e{power:+03}"
    return f"{text}, {_UNDETERMINED}" if error == math.inf else text


def _as_latex(value: float, error: float) -> str:
    first, second, power = _rounded(value, error)
    text = rf"{first} \pm {second}" if second else first
    if power:
        text = (f"({text})" if second else text) + rf" \times 10^{{{power}}}"
    return f"${text}$, {_UNDETERMINED}" if error == math.inf else f"${text}$"


def _name_as_text(name: str, unit: str) -> str:
    return f"{quote_name(name)} [{unit}]".removesuffix(" []")


def _name_as_latex(name: str, unit: str) -> str:
    factors = (_unit_part(each) for each in re.split(r"(\*\*[-+.e\d]+|[*/()])", unit) if each)
    return f"${symbol_latex(name)}$" + (f" in ${''.join(factors)}$" if unit else "")


def _unit_part(text: str) -> str:
    if text.startswith("**"):
        return f"^{{{text[2:]}}}"
    return {"*": r"\,", "/": "/", "(": "(", ")": ")"}.get(text) or as_text(text)


class Parameters(Mapping[str, Parameter]):
    """The fitted constants by name. One that differs between groups is `b1[label]` for each."""

    def __init__(self, record: Record, estimates: Estimates) -> None:
        self._record, self._estimates = record, estimates
        self._labels = record.encoding.group_labels
        self._symbols = record.variables + estimates.names
        self._program = Template.of(record.program, len(record.variables), estimates.places).program
        units = dict(record.units.constants if record.units else ())
        self._units = [units.get(places[0], "") for places in estimates.places]

    @cached_property
    def _cells(self) -> dict[str, tuple[int, int]]:
        """The group and the parameter of each."""
        cells: dict[str, tuple[int, int]] = {}
        for index, name in enumerate(self._estimates.names):
            own = [f"{name}[{each}]" for each in self._labels if self._estimates.varies[index]]
            cells |= {key: (group, index) for group, key in enumerate(own or [name])}
        return cells

    def __getitem__(self, name: str) -> Parameter:
        if name not in self._cells:
            raise KeyError(str(unknown_name("parameter", name, self._cells)))
        cell, estimates = self._cells[name], self._estimates
        return Parameter(
            name, float(estimates.values[cell]), float(estimates.errors[cell]), self._units[cell[1]]
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def formula(self) -> str:
        """The model's formula with the names in place of the numbers."""
        return to_text(self._program, self._symbols)

    @property
    def covariance(self) -> Floats:
        """In the order of the names. One that is not determined has NaN, and infinite variance."""
        estimates = self._estimates
        groups, indices = np.array([*self._cells.values()], np.intp).reshape(-1, 2).T
        shared = int((~estimates.varies).sum())
        common, own = np.hsplit(estimates.factors[groups, indices], [shared])
        with np.errstate(all="ignore"):
            matrix = common @ common.T + (groups[:, None] == groups) * (own @ own.T)
        unknown = np.flatnonzero(~estimates.are_determined[groups, indices])
        matrix[unknown] = matrix[:, unknown] = np.nan
        matrix[unknown, unknown] = np.square(estimates.errors[groups, indices][unknown])
        return np.asarray(matrix)

    def to_frame(self) -> Any:
        """A DataFrame with `name`, `value` and `error`, and any `group` and `unit`."""
        import pandas as pd

        names, varies, rows = self._estimates.names, self._estimates.varies, []
        for key, (group, index) in self._cells.items():
            label = self._labels[group] if varies[index] else None
            rows.append((names[index], label, self[key].value, self[key].error))
        frame = pd.DataFrame(rows, columns=["name", "group", "value", "error"])
        if self._record.units:
            frame["unit"] = [each.unit for each in self.values()]
        return frame if self._labels else frame.drop(columns="group")

    def _tables(
        self, cell: Callable[[float, float], str], name: Callable[[str, str], str], groups: int
    ) -> tuple[list[list[str]], list[list[str]]]:
        """A row for each shared constant. For the others, a header and a row for each group."""
        names, varies = self._estimates.names, self._estimates.varies
        values, errors = self._estimates.values, self._estimates.errors
        shared = [
            [name(names[i], self._units[i]), cell(values[0, i], errors[0, i])]
            for i in np.flatnonzero(~varies)
        ]
        own = np.flatnonzero(varies)
        rows = [[cell(values[group, i], errors[group, i]) for i in own] for group in range(groups)]
        return shared, [[name(names[i], self._units[i]) for i in own], *rows] if len(own) else []

    def _first_column(self) -> Sequence[str]:
        return [self._record.encoding.groups or "", *self._labels]

    def _lines(self, most_groups: float = math.inf) -> list[str]:
        shown = int(min(len(self._labels), most_groups))
        shared, own = self._tables(_as_text, _name_as_text, shown)
        tables = [shared, [[a, *b] for a, b in zip(self._first_column(), own, strict=False)]]
        lines = [line for table in tables if table for line in aligned(table).split("\n")]
        rest = len(self._labels) - shown if own else 0
        return lines + [f"and {rest:,} more"] * (rest > 0)

    def latex(self) -> str:
        """The formula with the names, and below it their table. It needs only amsmath."""
        shared, own = self._tables(_as_latex, _name_as_latex, len(self._labels))
        width, target = len(own[0]) if own else 1, self._record.target
        formula = to_latex(folded(expanded(self._program)), self._symbols, self._record.digits)
        formula = f"{symbol_latex(target)} = {formula}" if target else formula

        def spanning(columns: int, text: str) -> str:
            return rf"\multicolumn{{{columns}}}{{l}}{{{text}}}" if columns > 1 else text

        labels = (f"${as_text(label)}$" for label in self._first_column())
        parts = [
            [spanning(width + 1, f"${formula}$")],
            [f"{name} & {spanning(width, text)}" for name, text in shared],
            [" & ".join([label, *row]) for label, row in zip(labels, own, strict=False)],
        ]
        body = "".join("".join(f"{row} \\\\\n" for row in p) + "\\hline\n" for p in parts if p)
        return f"\\begin{{tabular}}{{l{'l' * width}}}\n\\hline\n{body}\\end{{tabular}}"

    def __repr__(self) -> str:
        return "\n".join(self._lines()) or "no fitted constants"
