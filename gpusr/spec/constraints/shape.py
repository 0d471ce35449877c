"""This constraint bounds a prediction, and demands its monotonicity in some features."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusr.evaluation.intervals import are_proved, is_defined
from gpusr.expression.algebra import (
    Atom,
    Sum,
    Term,
    apply,
    attempt,
    base_of,
    monomial,
    normal_form,
    number,
    power,
    product,
    times,
    total,
    variable,
)
from gpusr.expression.building import ProgramBuilder
from gpusr.expression.formula import Formula
from gpusr.expression.operators import BY_NAME
from gpusr.expression.program import Node, Program, definitions_in
from gpusr.expression.reference import Floats
from gpusr.expression.rewriting import with_atoms
from gpusr.spec.constraints.base import Constraint
from gpusr.spec.likelihoods.links import Link


class Claim(NamedTuple):
    """A `Claim` says that sign*(the slope by a column), or else sign*(value - limit), is >= 0."""

    column: int | None
    sign: int
    limit: float = 0.0


def _divide_out(form: Sum) -> Sum:
    """Write 1 - k/(k + u) for u/(k + u), at any depth. Intervals are exact where u occurs once."""

    def of_term(term: Term) -> Sum:
        for divisor, exponent in term.factors:
            if exponent != -1 or divisor.name != "group":
                continue
            whole = base_of(divisor)
            for part in whole.terms:
                if {*part.factors} <= {*term.factors}:
                    rest = {*term.factors} - {*part.factors, (divisor, exponent)}
                    others = total((Sum((part,)), times(whole, -1)))
                    share = total((number(1), product(others, power(whole, -1))))
                    return product(monomial(term.coefficient / part.coefficient, rest), share)
        return Sum((term,))

    def of_sum(form: Sum) -> Sum:
        return total((number(form.constant), *map(of_term, form.terms)))

    def of_atom(atom: Atom, base: Sum) -> Sum:
        if atom.name in ("variable", "group"):
            return of_sum(base)
        return apply(atom.name, *map(_divide_out, atom.arguments))

    return of_sum(with_atoms(form, of_atom))


def _holds_after_division(program: Program, claim: Claim, ranges: Floats) -> bool:
    """Try to prove a slope after `_divide_out`. That rounds differently, so it proves no bound."""
    uses = program.count(Node("variable", claim.column)) if claim.column is not None else 0
    if uses < 2 or not any(node.name in ("div", "inv") for node in program):
        return False
    form = normal_form(program, [variable(*pair) for pair in enumerate(ranges[:, 0] >= 0)])
    divided = _divide_out(form)
    if divided == form or not is_defined(program, ranges):
        return False
    builder = ProgramBuilder([*BY_NAME, *definitions_in(program)])
    return are_proved(builder.build(divided, 0, False)[0], ranges, [claim])[0]


@dataclass(frozen=True)
class Shape(Constraint):
    claims: tuple[Claim, ...] = ()
    columns: tuple[str, ...] = ()
    """The features' names."""
    link: Link = Link.IDENTITY
    """The link, which turns a predictor into the model's formula that the claims are about."""

    @property
    def is_set(self) -> bool:
        return bool(self.claims)

    @property
    def bounds(self) -> tuple[float, float]:
        limits = {sign: limit for column, sign, limit in self.claims if column is None}
        return limits.get(1, -math.inf), limits.get(-1, math.inf)

    def violation(self, formula: Formula, ranges: Floats) -> str | None:
        programs = [formula.program]
        if formula.varies.any():
            # One proof may cover the whole spread of the groups' values.
            spreads = np.column_stack([formula.values.min(axis=0), formula.values.max(axis=0)])
            if not self.unproved(self.link.applied(formula.program), np.vstack([ranges, spreads])):
                return None
            programs = [*map(formula.template.filled, formula.values)]
        texts = (self.unproved(self.link.applied(program), ranges) for program in programs)
        return next(filter(None, texts), None)

    def unproved(self, program: Program, ranges: Floats) -> str | None:
        """Put into words the first claim that cannot be proved of a model's formula."""
        proofs = are_proved(program, ranges, self.claims) if self.claims else []
        for claim, holds in zip(self.claims, proofs, strict=True):
            if not (holds or attempt(_holds_after_division, program, claim, ranges)):
                return self._text(claim)
        return None

    def _text(self, claim: Claim) -> str:
        column, sign, limit = claim
        if column is None:
            return f"prediction_range: it may be {'below' if sign > 0 else 'above'} {limit:g}"
        change = "fall" if sign > 0 else "rise"
        return f"monotone: it may {change} as {self.columns[column]!r} grows"
