"""Rewrites a normal form so that it reads, and can be fitted, in its dimensionless groups."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from gpusr.expression.algebra import (
    Atom,
    Factors,
    Sum,
    monomial,
    multiplied_out,
    number,
    power,
    product,
    total,
)
from gpusr.expression.reference import Floats
from gpusr.expression.rewriting import with_atoms
from gpusr.expression.simple_numbers import simple_cost
from gpusr.spec.units.buckingham import length_of, powers_for, repeating_sets

_REMEMBERED = 256


def without_inner_divisors(form: Sum) -> Sum:
    """With (b - a)/a for (b/a - 1), at any depth. The divisors then often cancel."""

    def cleared(atom: Atom, base: Sum) -> Sum:
        divisors: dict[Atom, float] = {}
        for term in base.terms if atom.name == "group" else ():
            for each, own in term.factors:
                if each.name == "variable" and own < 0:
                    divisors[each] = min(own, divisors.get(each, 0))
        outside = monomial(1, divisors.items())
        return product(outside, multiplied_out(base, power(outside, -1))) if divisors else base

    return with_atoms(form, cleared)


class FittedPowers:
    """Gives each group one fitted exponent, as in (v*d/nu)**0.8, so that a fit keeps the units."""

    def __init__(self, dimensions: Floats) -> None:
        """They are those of the variables."""
        self._dimensions, self._bases = dimensions, lru_cache(_REMEMBERED)(self._new_bases)

    def _new_bases(self, variables: tuple[int, ...]) -> list[tuple[list[int], Floats]]:
        """For each set of repeating ones, the others, and the powers in those others' groups."""
        dimensions, found = self._dimensions[[*variables]], []
        for repeating in repeating_sets(dimensions):
            others = [each for each in range(len(variables)) if each not in repeating]
            groups = np.eye(len(variables))[others]
            groups[:, repeating] -= powers_for(dimensions[others], dimensions[[*repeating]])
            found.append((others, groups))
        return sorted(found, key=lambda basis: length_of(basis[1]))

    def _is_fitted(self, atom: Atom, exponent: float) -> bool:
        is_column = atom.name == "variable" and self._dimensions[atom.column].any()
        return bool(is_column and simple_cost(exponent) is None)

    def _grouped(self, factors: Factors) -> Iterator[tuple[Atom, float]]:
        atoms, exponents = [atom for atom, _ in factors], np.array([each for _, each in factors])
        others, groups = self._bases(tuple(atom.column for atom in atoms))[0]
        rest = exponents - exponents[others] @ groups
        if not (others and np.allclose(rest * 12, np.round(rest * 12), 0, 1e-8)):
            yield from factors
            return
        yield from zip(atoms, (np.round(rest * 12) / 12).tolist(), strict=True)
        for group, exponent in zip(groups.tolist(), exponents[others].tolist(), strict=True):
            inner = monomial(1, zip(atoms, group, strict=True))
            yield Atom("group", 0, (inner,), all(atom.positive for atom in atoms)), exponent

    def grouped(self, form: Sum) -> Sum:
        def term(factors: Factors, coefficient: float) -> Sum:
            fitted = tuple(each for each in factors if self._is_fitted(*each))
            others = [
                (atom._replace(arguments=tuple(map(self.grouped, atom.arguments))), exponent)
                for atom, exponent in factors
                if (atom, exponent) not in fitted
            ]
            return monomial(coefficient, [*others, *(self._grouped(fitted) if fitted else ())])

        return total((number(form.constant), *(term(*each) for each in form.terms)))
