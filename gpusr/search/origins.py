"""Where a law seems to count a column from, if the column is far from zero.

A law that uses x - c several times needs the same c in each place. As a variable it needs none.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.expression.algebra import Sum, Term
from gpusr.expression.program import Node, scaled

# Offsets that agree to this share of the column's range are one.
_TOLERANCE = 0.01


def _offsets(form: Sum) -> Iterator[tuple[int, float]]:
    """The variable u and the number c of each bracket or logarithm that holds just u + c."""
    for term in form.terms:
        for atom, _ in term.factors:
            for inner in atom.arguments:
                yield from _offsets(inner)
                match inner.terms:
                    case (Term(((base, 1),), slope),) if base.name == "variable":
                        if inner.constant and atom.name in ("group", "log"):
                            yield base.column, inner.constant / slope


def common_origins(front: Sequence[ShiftedProgram], variables: VariableMap) -> list[ShiftedProgram]:
    """For each shifted copy, the copy plus its commonest offset. Later formulas win a tie."""
    found = defaultdict(list)
    for program in reversed(front):
        with suppress(ArithmeticError):
            for index, offset in _offsets(variables.shifted_form(program)):
                found[index].append(offset)
    origins = []
    for index in sorted(filter(variables.is_shifted, found)):
        offsets, (low, high) = found[index], variables.shifted_ranges[index]
        agreeing = [sum(abs(a - b) < _TOLERANCE * (high - low) for b in offsets) for a in offsets]
        offset = offsets[agreeing.index(max(agreeing))]
        origins.append(ShiftedProgram(scaled((Node("variable", index),), 1, offset)))
    return origins
