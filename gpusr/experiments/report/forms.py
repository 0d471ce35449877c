"""How often each form came back over a setting's seeds and folds."""

from collections.abc import Hashable
from contextlib import suppress
from xml.etree.ElementTree import Element

from gpusr.errors import InputError
from gpusr.experiments.folder import Stored
from gpusr.experiments.report.cells import Cell
from gpusr.experiments.report.markup import Content, table, tag
from gpusr.expression.algebra import AlgebraError, Atom, Sum, normal_form, variable

_LISTED = 5


def _of_atom(atom: Atom, names: tuple[str, ...]) -> Hashable:
    if atom.name == "variable":
        return names[atom.column]
    return atom.name, tuple(_of_sum(each, names) for each in atom.arguments)


def _of_sum(form: Sum, names: tuple[str, ...]) -> Hashable:
    """Its terms in any order, without coefficients. A multiple of a half as a power is kept."""
    terms = (
        sorted(repr((_of_atom(a, names), None if 2 * power % 1 else power)) for a, power in factors)
        for factors, _ in form.terms
    )
    return tuple(sorted(map(tuple, terms))), bool(form.constant)


def form_of(entry: Stored) -> Hashable:
    """What formulas have in common that differ only in their constants and in their order."""
    assert entry.record.result
    with suppress(InputError, AlgebraError):
        record = entry.model()
        variables = [variable(index, False) for index in range(len(record.symbols))]
        return tuple(_of_sum(normal_form(p, variables), record.symbols) for p in record.programs)
    return entry.record.result.chosen.formula


def recurring_forms(cells: list[Cell]) -> Element:
    rows: list[list[Content]] = []
    for cell in cells:
        by_form: dict[Hashable, list[str]] = {}
        for entry, result in zip(cell.stored, cell.results.values(), strict=True):
            by_form.setdefault(form_of(entry), []).append(result.chosen.display)
        ranked, total = sorted(by_form.values(), key=len, reverse=True), len(cell.stored)
        for formulas in ranked[:_LISTED]:
            example = tag("code", min(formulas, key=len))
            rows.append([cell.label, f"{len(formulas):,} of {total:,}", example])
        if rest := ranked[_LISTED:]:
            runs = f"{sum(map(len, rest)):,} of {total:,}"
            rows.append([cell.label, runs, f"{len(rest):,} other form(s)"])
    return table(["Setting", "Runs with this form", "Example"], rows)
