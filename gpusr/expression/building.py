"""This module writes a normal form as a short program, with the operators that are allowed."""

import math
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import groupby

from gpusr.expression.algebra import AlgebraError, Atom, Factors, Sum, Term, number, times, total
from gpusr.expression.program import Node, Program, constant

_MAX_REPEATED_POWER = 16
_CACHED_ATOMS = 20_000


class ProgramBuilder:
    def __init__(self, operators: Collection[str], *, for_search: bool = False) -> None:
        """Set up a builder. If `for_search`, x**3 becomes a product where x may be negative.

        The search fits every exponent, which fails on a negative base.
        """
        self._allowed = frozenset(operators)
        self._prefers_products = for_search and {"mul", "square"} <= self._allowed
        self._atoms: dict[Atom, Program] = {}

    def build(
        self, form: Sum, free_coefficients: float, free_intercept: bool
    ) -> tuple[Program, int]:
        """Return the program, and its size without the coefficients that scaling gives for free."""
        exempt = 2 if free_intercept and form.constant and form.terms else 0
        parts = []
        for size, sign, terms in self._group_by_coefficient(form.terms):
            is_free = size != 1 and free_coefficients > 0
            if is_free:
                free_coefficients -= 1
                exempt += 2
            parts.append((sign * size, terms, is_free))
        if free_coefficients and not form.constant > 0 and parts and parts[0][0] == -1:
            exempt += 1 if "neg" in self._allowed else 2
            parts[0] = (-1, parts[0][1], True)
        program = self._join_parts(parts, form.constant, free_intercept)
        return program, len(program) - exempt

    def _node(self, name: str, *arguments: Program) -> Program:
        if name not in self._allowed:
            raise AlgebraError
        return (
            (*arguments[0], *arguments[1], Node(name))
            if arguments[1:]
            else (*arguments[0], Node(name))
        )

    @staticmethod
    def _group_by_coefficient(terms: Sequence[Term]) -> list[tuple[float, float, list[Term]]]:
        """Group the terms that can share a coefficient's size, with the positive groups first."""
        by_size: dict[float, list[Term]] = {}
        for term in terms:
            by_size.setdefault(abs(term.coefficient), []).append(term)
        groups = []
        for size, members in by_size.items():
            for group in [[term] for term in members] if size == 1 else [members]:
                sign = 1.0 if any(term.coefficient > 0 for term in group) else -1.0
                groups.append((size, sign, [Term(f, sign * math.copysign(1, c)) for f, c in group]))
        return sorted(groups, key=lambda group: -group[1])

    def _sum(self, form: Sum) -> Program:
        parts = [
            (sign * size, terms, False)
            for size, sign, terms in self._group_by_coefficient(form.terms)
        ]
        return self._join_parts(parts, form.constant, False)

    def _join_parts(
        self, parts: list[tuple[float, list[Term], bool]], offset: float, free_offset: bool
    ) -> Program:
        can_subtract = "sub" in self._allowed
        program: Program = ()
        first, _, is_first_free = parts[0] if parts else (0.0, [], False)
        # In a - a*u, unlike -a*u + a, the two numbers are equal, and so stay one parameter.
        if (
            offset
            and can_subtract
            and ((first == -1 and not is_first_free) or first == -offset < 0)
        ):
            program, offset = (constant(offset),), 0.0
        for coefficient, terms, is_free in parts:
            subtracted = bool(program) and coefficient < 0 and can_subtract
            part = self._scale_terms(-coefficient if subtracted else coefficient, terms, is_free)
            program = self._node("sub" if subtracted else "add", program, part) if program else part
        if not program:
            return (constant(offset),)
        if not offset:
            return program
        name = "add" if offset > 0 else "sub"
        if free_offset or name in self._allowed:
            return (*program, constant(abs(offset)), Node(name))
        return self._node("sub" if offset > 0 else "add", program, (constant(-abs(offset)),))

    def _scale_terms(self, coefficient: float, terms: list[Term], is_free: bool) -> Program:
        below: list[Program]
        if len(terms) > 1:
            above, below = [self._sum(Sum(tuple(terms)))], []
        else:
            factors = terms[0].factors
            if coefficient < 0 and (flipped := _with_a_flipped_group(factors)):
                coefficient, factors = -coefficient, flipped
            above, below = self._fraction(factors)
        if coefficient == -1 and above and "neg" in self._allowed:
            above[0], coefficient = self._node("neg", above[0]), 1
        if coefficient == 1 or not above:
            return self._ratio(above or [(constant(coefficient),)], below, is_free)
        if "mul" in self._allowed:
            return self._ratio([(constant(coefficient),), *above], below)
        if is_free:
            return (constant(coefficient), *self._ratio(above, below), Node("mul"))
        return self._node("div", self._ratio(above, below), (constant(1 / coefficient),))

    def _ratio(self, above: list[Program], below: list[Program], is_free: bool = False) -> Program:
        top = reduce(lambda a, b: self._node("mul", a, b), above)
        if not below:
            return top
        if "mul" not in self._allowed:
            return reduce(lambda a, b: self._node("div", a, b), below, top)
        bottom = self._ratio(below, [])
        if top == (constant(1),) and "inv" in self._allowed:
            return self._node("inv", bottom)
        if "div" in self._allowed:
            return self._node("div", top, bottom)
        return self._node("mul", top, self._power(bottom, -1, False))

    def _fraction(self, factors: Factors) -> tuple[list[Program], list[Program]]:
        """Return the numerator's and the denominator's factors, sharing powers as in (x/y)**2."""
        above: list[Program] = []
        below: list[Program] = []
        ordered = sorted(factors, key=lambda factor: (abs(factor[1]), factor[0].name != "variable"))
        for size, members in groupby(ordered, lambda factor: abs(factor[1])):
            group = list(members)
            tops = [self._atom(atom) for atom, exponent in group if exponent > 0]
            bottoms = [self._atom(atom) for atom, exponent in group if exponent < 0]
            positive = all(atom.positive for atom, _ in group)
            if size == 1:
                above, below = above + tops, below + bottoms
            elif tops:
                above.append(self._power(self._ratio(tops, bottoms), size, positive))
            else:
                below.append(self._power(self._ratio(bottoms, []), size, positive))
        # Variables read best before brackets and functions.
        return sorted(above, key=len), sorted(below, key=len)

    def _power(self, base: Program, exponent: float, positive: bool) -> Program:
        allowed = self._allowed
        if exponent == 1:
            return base
        for name, degree in (("inv", -1), ("square", 2), ("cube", 3), ("sqrt", 0.5)):
            if exponent == degree and name in allowed:
                return self._node(name, base)
        is_small = 0 < exponent <= _MAX_REPEATED_POWER
        by_product = self._prefers_products and not positive and len(base) == 1
        if "pow" in allowed and not (by_product and exponent in (3, 4)):
            return self._node("pow", base, (constant(exponent),))
        if is_small and exponent % 2 == 0 and "square" in allowed:
            return self._node("square", self._power(base, exponent / 2, positive))
        step = 0.5 if "sqrt" in allowed else 1
        if is_small and exponent > 1 and exponent % step == 0 and "mul" in allowed:
            return self._node("mul", base, self._power(base, exponent - 1, positive))
        if exponent in (0.25, 0.125) and "sqrt" in allowed:
            return self._node("sqrt", self._power(base, 2 * exponent, positive))
        logarithm = self._node("log", base)
        return self._node("exp", self._node("mul", (constant(exponent),), logarithm))

    def _atom(self, atom: Atom) -> Program:
        if atom.name == "variable":
            return (Node("variable", atom.column),)
        if (known := self._atoms.get(atom)) is None:
            if len(self._atoms) > _CACHED_ATOMS:
                self._atoms.clear()
            known = self._atoms[atom] = self._compound(atom.name, *atom.arguments)
        return known

    def _compound(self, name: str, *arguments: Sum) -> Program:
        if name == "group":
            return self._sum(arguments[0])
        if name in ("sin", "cos") and name not in self._allowed:
            phase = number(math.pi / 2 if name == "cos" else -math.pi / 2)
            name = "sin" if name == "cos" else "cos"
            arguments = (total((*arguments, phase)),)
        return self._node(name, *map(self._sum, arguments))


def _with_a_flipped_group(factors: Factors) -> Factors | None:
    """Return the product's negative if a bracketed difference in it can take the sign, or None."""
    for index, (atom, exponent) in enumerate(factors):
        if atom.name == "group" and exponent % 2 == 1:
            inner = atom.arguments[0]
            if inner.constant < 0 or any(term.coefficient < 0 for term in inner.terms):
                flipped = Atom("group", 0, (times(inner, -1),), False)
                return (*factors[:index], (flipped, exponent), *factors[index + 1 :])
    return None
