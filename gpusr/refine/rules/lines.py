"""This module replaces a function by the line, straight or kinked, that it is on the rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpusr.expression.algebra import Sum, apply, attempt, base_of, number, times, total
from gpusr.expression.building import ProgramBuilder
from gpusr.expression.program import variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.rewriting import Rewritings, factors_in, replace_factor

# A function counts as a line if the line leaves less than this share of its spread.
_STRAIGHT = 0.05


@np.errstate(all="ignore")
def _line_for(
    form: Sum, X: Floats, variables: Sequence[Sum], builder: ProgramBuilder
) -> Sum | None:
    """Return the line, with one kink at most, that a form in one variable is close to."""
    program = builder.build(form, 0, False)[0]
    if len(indices := variables_in(program)) != 1:
        return None
    x, values, variable = X[:, indices[0]], evaluate(program, X), variables[indices[0]]
    for kink in (None, *x[[values.argmin(), values.argmax()]].tolist()):
        column = x if kink is None else np.abs(x - kink)
        centred = column - column.mean()
        slope = float(centred @ values / (centred @ centred))
        if np.std(values - slope * centred) < _STRAIGHT * np.std(values):
            line = variable if kink is None else apply("abs", total((variable, number(-kink))))
            return total((times(line, slope), number(float(values.mean() - slope * column.mean()))))
    return None


def straightenings(
    X: Floats, variables: Sequence[Sum], builder: ProgramBuilder, form: Sum
) -> Rewritings:
    """Yield the form with a line for each function. X holds the `variables` on some rows."""
    for term, index, atom, exponent in factors_in(form):
        is_function = atom.name not in ("variable", "group")
        if is_function and (line := attempt(_line_for, base_of(atom), X, variables, builder)):
            yield partial(replace_factor, form, term, index, line, exponent)
