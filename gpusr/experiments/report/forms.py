"""Count how often each form of formula recurs over a setting's seeds and folds."""

from collections.abc import Hashable
from contextlib import suppress
from xml.etree.ElementTree import Element

from gpusr.errors import InputError
from gpusr.experiments.folder import Stored
from gpusr.experiments.report.cells import Cell
from gpusr.experiments.report.markup import Content, table, tag
from gpusr.expression.algebra import AlgebraError, Atom, Sum, normal_form, variable

_LISTED = 5


def _atom_key(atom: Atom, names: tuple[str, ...]) -> Hashable:
    if atom.name == "variable":
        return names[atom.column]
    return atom.name, tuple(_sum_key(argument, names) for argument in atom.arguments)


def _sum_key(form: Sum, names: tuple[str, ...]) -> Hashable:
    """Return a key that ignores the order of the sum's terms and their coefficients.

    A power is part of the key only if it is a multiple of a half.
    """
    terms = (
        sorted(
            repr((_atom_key(a, names), None if 2 * power % 1 else power)) for a, power in factors
        )
        for factors, _ in form.terms
    )
    return tuple(sorted(map(tuple, terms))), bool(form.constant)


def form_of(entry: Stored) -> Hashable:
    """Return a key that is equal for formulas that differ only in their constants and order."""
    assert entry.record.result
    with suppress(InputError, AlgebraError):
        keys: list[Hashable] = []
        for record in entry.formulas():
            variables = [variable(index, False) for index in range(len(record.symbols))]
            keys += (_sum_key(normal_form(p, variables), record.symbols) for p in record.programs)
        return tuple(keys)
    return entry.record.result.chosen.formula


def recurring_forms(cells: list[Cell]) -> Element:
    rows: list[list[Content]] = []
    for cell in cells:
        by_form: dict[Hashable, list[str]] = {}
        for entry, result in zip(cell.stored, cell.results.values(), strict=True):
            by_form.setdefault(form_of(entry), []).append(result.chosen.display)
        ranked = sorted(by_form.values(), key=len, reverse=True)
        total = len(cell.stored)
        for formulas in ranked[:_LISTED]:
            example = tag("code", min(formulas, key=len))
            rows.append([cell.label, f"{len(formulas):,} of {total:,}", example])
        if rest := ranked[_LISTED:]:
            runs = f"{sum(map(len, rest)):,} of {total:,}"
            rows.append([cell.label, runs, f"{len(rest):,} other form(s)"])
    return table(["Setting", "Runs with this form", "Example"], rows)
