"""List a model's fitted constants with their errors, and print them as text or LaTeX."""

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
    """The standard error, which is infinite if the data do not determine the value."""
    unit: str = ""
    """The unit, which is empty for a pure number or if the fit had no units."""


def _exponent(value: float) -> int:
    return int(f"{value:.{_ERROR_DIGITS - 1}e}".partition("e")[2])


def _round_to_error(value: float, error: float) -> tuple[str, str, int]:
    """Return the texts of the value and its error, and the power of ten that they share.

    Both are rounded to the error's second digit. The error's text is empty if the error is unknown,
    or is only rounding.
    """
    if not abs(value) / 10**_MOST_DIGITS < error < math.inf:
        digits = _MOST_DIGITS if error < math.inf else _DIGITS_WITHOUT_ERROR
        mantissa, _, power = f"{value:.{digits}g}".partition("e")
        return mantissa, "", int(power or 0)
    leading = _exponent(max(abs(value), error))
    last = _exponent(error) - _ERROR_DIGITS + 1
    shared = 0 if leading in _PLAIN_EXPONENTS and last <= 0 else leading
    first, second = (f"{number / 10.0**shared:z.{shared - last}f}" for number in (value, error))
    return first, second, shared


def with_error(value: float, error: float) -> str:
    """Return a value and its standard error, with only the digits that the error leaves."""
    first, second, power = _round_to_error(value, error)
    text = f"{first} ± {second}" if second else first
    if power:
        text = f"({text})e{power:+03}" if second else f"{text}e{power:+03}"
    return f"{text}, {_UNDETERMINED}" if error == math.inf else text


def _as_latex(value: float, error: float) -> str:
    first, second, power = _round_to_error(value, error)
    text = rf"{first} \pm {second}" if second else first
    if power:
        text = (f"({text})" if second else text) + rf" \times 10^{{{power}}}"
    return f"${text}$, {_UNDETERMINED}" if error == math.inf else f"${text}$"


def _name_as_text(name: str, unit: str) -> str:
    return f"{quote_name(name)} [{unit}]".removesuffix(" []")


def _name_as_latex(name: str, unit: str) -> str:
    factors = (_unit_part(part) for part in re.split(r"(\*\*[-+.e\d]+|[*/()])", unit) if part)
    return f"${symbol_latex(name)}$" + (f" in ${''.join(factors)}$" if unit else "")


def _unit_part(text: str) -> str:
    if text.startswith("**"):
        return f"^{{{text[2:]}}}"
    return {"*": r"\,", "/": "/", "(": "(", ")": ")"}.get(text) or as_text(text)


class Parameters(Mapping[str, Parameter]):
    """`Parameters` maps names to fitted constants.

    A constant that differs between groups has an entry such as `b1[label]` for each group.
    """

    def __init__(self, record: Record, estimates: Estimates) -> None:
        self._record, self._estimates = record, estimates
        self._labels = record.encoding.group_labels
        self._symbols = record.variables + estimates.names
        self._program = Template.of(record.program, len(record.variables), estimates.places).program
        units = dict(record.units.constants if record.units else ())
        self._units = [units.get(places[0], "") for places in estimates.places]

    @cached_property
    def _cells(self) -> dict[str, tuple[int, int]]:
        """The index of the group and of the parameter, for each name."""
        cells: dict[str, tuple[int, int]] = {}
        for index, name in enumerate(self._estimates.names):
            keys = [f"{name}[{label}]" for label in self._labels if self._estimates.varies[index]]
            cells |= {key: (group, index) for group, key in enumerate(keys or [name])}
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
        """The covariance matrix, in the order of the names.

        A parameter that is not determined has an infinite variance, and NaN for its covariances.
        """
        estimates = self._estimates
        groups, indices = np.array([*self._cells.values()], np.intp).reshape(-1, 2).T
        shared = int((~estimates.varies).sum())
        common, separate = np.hsplit(estimates.factors[groups, indices], [shared])
        with np.errstate(all="ignore"):
            matrix = common @ common.T + (groups[:, None] == groups) * (separate @ separate.T)
        unknown = np.flatnonzero(~estimates.are_determined[groups, indices])
        matrix[unknown] = matrix[:, unknown] = np.nan
        matrix[unknown, unknown] = np.square(estimates.errors[groups, indices][unknown])
        return np.asarray(matrix)

    def to_frame(self) -> Any:
        """Return a DataFrame with `name`, `value` and `error`, and any `group` and `unit`."""
        import pandas as pd

        names, varies = self._estimates.names, self._estimates.varies
        rows = []
        for key, (group, index) in self._cells.items():
            label = self._labels[group] if varies[index] else None
            rows.append((names[index], label, self[key].value, self[key].error))
        frame = pd.DataFrame(rows, columns=["name", "group", "value", "error"])
        if self._record.units:
            frame["unit"] = [parameter.unit for parameter in self.values()]
        return frame if self._labels else frame.drop(columns="group")

    def _tables(
        self, cell: Callable[[float, float], str], name: Callable[[str, str], str], groups: int
    ) -> tuple[list[list[str]], list[list[str]]]:
        """Return a table of the shared constants, and one of those that differ between groups.

        The first has a row for each constant. The second has a header and a row for each group.
        """
        names, varies = self._estimates.names, self._estimates.varies
        values, errors = self._estimates.values, self._estimates.errors
        shared = [
            [name(names[i], self._units[i]), cell(values[0, i], errors[0, i])]
            for i in np.flatnonzero(~varies)
        ]
        varying = np.flatnonzero(varies)
        header = [name(names[i], self._units[i]) for i in varying]
        rows = [[cell(values[g, i], errors[g, i]) for i in varying] for g in range(groups)]
        return shared, [header, *rows] if header else []

    def _first_column(self) -> Sequence[str]:
        return [self._record.encoding.groups or "", *self._labels]

    def _lines(self, most_groups: float = math.inf) -> list[str]:
        shown = int(min(len(self._labels), most_groups))
        shared, by_group = self._tables(with_error, _name_as_text, shown)
        tables = [shared, [[a, *b] for a, b in zip(self._first_column(), by_group, strict=False)]]
        lines = [line for table in tables if table for line in aligned(table).split("\n")]
        rest = len(self._labels) - shown if by_group else 0
        return [*lines, f"and {rest:,} more"] if rest > 0 else lines

    def latex(self) -> str:
        """Return a LaTeX table of the formula and its constants, which needs only amsmath."""
        shared, by_group = self._tables(_as_latex, _name_as_latex, len(self._labels))
        width = len(by_group[0]) if by_group else 1
        target = self._record.target
        formula = to_latex(folded(expanded(self._program)), self._symbols, self._record.digits)
        formula = f"{symbol_latex(target)} = {formula}" if target else formula

        def spanning(columns: int, text: str) -> str:
            return rf"\multicolumn{{{columns}}}{{l}}{{{text}}}" if columns > 1 else text

        labels = (f"${as_text(label)}$" for label in self._first_column())
        parts = [
            [spanning(width + 1, f"${formula}$")],
            [f"{name} & {spanning(width, text)}" for name, text in shared],
            [" & ".join([label, *row]) for label, row in zip(labels, by_group, strict=False)],
        ]
        body = "".join("".join(f"{row} \\\\\n" for row in p) + "\\hline\n" for p in parts if p)
        return f"\\begin{{tabular}}{{l{'l' * width}}}\n\\hline\n{body}\\end{{tabular}}"

    def __repr__(self) -> str:
        return "\n".join(self._lines()) or "no fitted constants"
