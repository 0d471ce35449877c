"""Read the formulas that a search starts from: the user's guesses, and an earlier fit's."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from gpusr.data.variables import SearchProgram, UserProgram, VariableMap
from gpusr.errors import InputError
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.algebra import Sum, Term, attempt, times
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse
from gpusr.expression.template import Template
from gpusr.refine.structures.base import Structure
from gpusr.refine.structures.building import TreeBuilder
from gpusr.spec.constraints.dimensions import unit_violation
from gpusr.spec.search_spec import SearchSpec

# These operators are written with products and quotients, if they are not allowed themselves.
_DERIVED = ("neg", "inv", "square", "cube")


class Guess(NamedTuple):
    formula: UserProgram
    """The predictor, which is the formula without its link."""
    seed: SearchProgram
    """The predictor without the coefficients that scaling will find. A template has none."""
    is_defined: bool
    """Whether the formula is defined throughout the ranges, if it must be."""


def _seed(formula: UserProgram, spec: SearchSpec, variables: VariableMap) -> SearchProgram:
    form = variables.shifted_to_search_form(formula)
    if form.terms and spec.form.has_slope:
        form = Sum(form.terms, 0.0 if spec.form.fit_intercept else form.constant)
        form = times(form, 1 / form.terms[0].coefficient)
        if not spec.tuning.is_plain or spec.form.scaling == "multiple":
            form = Sum(tuple(Term(term.factors, 1.0) for term in form.terms), form.constant)
    return SearchProgram(TreeBuilder(spec.syntax, for_search=True).build(form)[0])


def _valid_seed(formula: UserProgram, spec: SearchSpec, variables: VariableMap) -> SearchProgram:
    """Return the best way to write a formula for the search, or raise what stands in its way."""
    syntax, limit = spec.syntax, spec.syntax.size_limit
    lacking = sorted({name for name, _ in formula if name in BY_NAME} - {*syntax.operators})
    needed = [name for name in lacking if name not in _DERIVED] or lacking
    problem = f"needs {', '.join(needed)} among the operators" if needed else "is undefined"
    as_typed = None if lacking else variables.user_to_search(formula)
    for seed in filter(None, [attempt(_seed, formula, spec, variables), as_typed]):
        if option := syntax.violation_in(seed):
            problem = f"goes against {option}"
        elif (size := syntax.complexity(seed)) > limit:
            problem = f"has size {size}, and max_size is {limit}"
        else:
            return seed
    raise InputError(problem)


def read_guesses(
    spec: SearchSpec,
    columns: Sequence[str],
    variables: VariableMap,
    earlier: Sequence[str],
    structure: Structure | None = None,
) -> Iterator[Guess]:
    """Yield the user's guesses, which must be usable, and the `earlier` formulas that are."""
    ranges = variables.user_ranges

    def read(text: str) -> Guess:
        typed = parse(text, columns, operators=spec.syntax.operators)
        formula = cast(UserProgram, spec.loss.link.removed(typed))
        seed = SearchProgram(())
        try:
            if not spec.form.template:
                seed = _valid_seed(formula, spec, variables)
            elif structure and not structure.from_user(formula):
                raise InputError(
                    "must be written as the template is, with numbers and the holes filled in"
                )
        except InputError as error:
            raise InputError(f"{text!r} {error}") from None
        return Guess(formula, seed, is_defined(formula, spec.domain.required(ranges)))

    for text in spec.form.guesses:
        try:
            guess = read(text)
        except InputError as error:
            raise InputError(f"guesses: {error}") from None
        typed = parse(text, columns, operators=spec.syntax.operators)
        by_units = spec.units and unit_violation(Template(typed, len(columns)), spec.units)
        if violation := by_units or spec.shape.unproved(typed, ranges):
            raise InputError(f"guesses: {text!r} goes against {violation}")
        if not guess.is_defined:
            warnings.warn(
                f"the guess {text!r} may be undefined within the features' ranges, so it "
                "cannot be an answer: turn interval_arithmetic off to allow it",
                stacklevel=1,
            )
        yield guess
    for text in earlier:
        with suppress(InputError):
            yield read(text)
