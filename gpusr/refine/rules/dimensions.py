"""This module rewrites a normal form to read, and to be fitted, in its dimensionless groups."""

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

_CACHE_SIZE = 256


def without_inner_divisors(form: Sum) -> Sum:
    """Write (b - a)/a for (b/a - 1), at any depth. The divisors then often cancel."""

    def clear_divisors(atom: Atom, base: Sum) -> Sum:
        if atom.name != "group":
            return base
        divisors: dict[Atom, float] = {}
        for term in base.terms:
            for factor, exponent in term.factors:
                if factor.name == "variable" and exponent < 0:
                    divisors[factor] = min(exponent, divisors.get(factor, 0))
        outside = monomial(1, divisors.items())
        return product(outside, multiplied_out(base, power(outside, -1))) if divisors else base

    return with_atoms(form, clear_divisors)


class FittedPowers:
    """`FittedPowers` keeps the units in a fit by one exponent per group, as in (v*d/nu)**0.8."""

    def __init__(self, variable_dimensions: Floats) -> None:
        self._dimensions = variable_dimensions
        self._bases = lru_cache(_CACHE_SIZE)(self._new_bases)

    def _new_bases(self, variables: tuple[int, ...]) -> list[tuple[list[int], Floats]]:
        """Return, for each set of repeating variables, the others and their groups' powers."""
        dimensions, bases = self._dimensions[[*variables]], []
        for repeating in repeating_sets(dimensions):
            others = [index for index in range(len(variables)) if index not in repeating]
            groups = np.eye(len(variables))[others]
            groups[:, repeating] -= powers_for(dimensions[others], dimensions[[*repeating]])
            bases.append((others, groups))
        return sorted(bases, key=lambda basis: length_of(basis[1]))

    def _is_fitted(self, atom: Atom, exponent: float) -> bool:
        is_column = atom.name == "variable" and self._dimensions[atom.column].any()
        return bool(is_column and simple_cost(exponent) is None)

    def _group_factors(self, factors: Factors) -> Iterator[tuple[Atom, float]]:
        atoms = [atom for atom, _ in factors]
        exponents = np.array([exponent for _, exponent in factors])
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
        def regroup(factors: Factors, coefficient: float) -> Sum:
            fitted = tuple(factor for factor in factors if self._is_fitted(*factor))
            others = [
                (atom._replace(arguments=tuple(map(self.grouped, atom.arguments))), exponent)
                for atom, exponent in factors
                if (atom, exponent) not in fitted
            ]
            return monomial(
                coefficient, [*others, *(self._group_factors(fitted) if fitted else ())]
            )

        return total((number(form.constant), *(regroup(*term) for term in form.terms)))
