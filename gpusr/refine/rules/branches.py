"""This module rewrites formulas with steps as one law, plus what changes beyond a threshold."""

from collections.abc import Iterator
from functools import partial

from gpusr.expression.algebra import Atom, Sum, apply, number, product, times, total
from gpusr.expression.rewriting import Rewritings, factors_in, replace_factor, with_atoms


def _steps(form: Sum, is_nested: bool = False) -> Iterator[tuple[Atom, bool]]:
    """Yield each step, and whether it lies within a function, a power or a divisor."""
    for term in form.terms:
        for atom, exponent in term.factors:
            if atom.name == "step":
                yield atom, is_nested
            else:
                is_plain = atom.name == "group" and exponent == 1
                for inner in atom.arguments:
                    yield from _steps(inner, is_nested or not is_plain)


def _branch(form: Sum, step: Atom, value: float) -> Sum:
    return with_atoms(form, lambda atom, base: number(value) if atom == step else base)


def _in_branches(form: Sum, step: Atom, is_reversed: bool) -> Sum:
    """Return one branch plus a step times the change. Reversed, it differs at the threshold."""
    first, second, argument = _branch(form, step, 0), _branch(form, step, 1), step.arguments[0]
    if is_reversed:
        first, second, argument = second, first, times(argument, -1)
    return total((first, product(total((second, times(first, -1))), apply("step", argument))))


def step_rewritings(form: Sum) -> Rewritings:
    """Yield the form with either branch as the main one, or with a step in place of a tanh."""
    for step in dict(_steps(form)):
        for is_reversed in (False, True):
            yield partial(_in_branches, form, step, is_reversed)
    for term, index, atom, exponent in factors_in(form):
        if atom.name == "tanh":
            jump = total((times(apply("step", atom.arguments[0]), 2), number(-1)))
            yield partial(replace_factor, form, term, index, jump, exponent)


def familiar_branches(form: Sum) -> Rewritings:
    """Yield the form with a step as an outer factor that switches on as its column grows."""
    for step, is_nested in _steps(form):
        if all(term.coefficient < 0 for term in step.arguments[0].terms):
            yield partial(_in_branches, form, step, is_reversed=True)
        if is_nested:
            yield partial(_in_branches, form, step, is_reversed=False)
