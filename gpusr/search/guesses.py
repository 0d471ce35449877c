"""Formulas to start from: the user's guesses, and the finds of an earlier fit."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpusr.errors import InputError
from gpusr.expression.algebra import Sum, Term, normal_form, times
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse
from gpusr.expression.program import Program
from gpusr.options import Options, is_plain, size_limit
from gpusr.rules import RuledSpeller, Rules
from gpusr.search.variables import Variables

# These are written with products and quotients, if they are not allowed themselves.
_DERIVED = ("neg", "inv", "square", "cube")


@dataclass(frozen=True)
class Guess:
    formula: Program
    """Over the user's columns."""
    seed: Program
    """Over the search's variables, without the coefficients that scaling will find."""


class Guesses:
    def __init__(self, options: Options, columns: Sequence[str], variables: Variables) -> None:
        self._options, self._columns, self._variables = options, columns, variables
        self._rules = Rules.of(options)
        self._speller = RuledSpeller(self._rules, for_search=True)

    def read(self, earlier: Sequence[str]) -> list[Guess]:
        """The user's must all be usable. Earlier finds that no longer are, are dropped."""
        found = []
        for text in self._options.guesses or ():
            try:
                found.append(guess := self._guess(text))
            except InputError as error:
                raise InputError(f"guesses: {error}") from None
            if not self._variables.is_defined(guess.formula):
                warnings.warn(
                    f"the guess {text!r} may be undefined within the features' ranges, so it "
                    "cannot be an answer: turn interval_arithmetic off to allow it",
                    stacklevel=1,
                )
        for text in earlier:
            with suppress(InputError):
                found.append(self._guess(text))
        return found

    def _guess(self, text: str) -> Guess:
        rules, limit = self._rules, size_limit(self._options)
        formula = parse(text, self._columns, operators=rules.operators)
        lacking = sorted({name for name, _ in formula if name in BY_NAME} - {*rules.operators})
        needed = [name for name in lacking if name not in _DERIVED] or lacking
        problem = f"needs {', '.join(needed)} among the operators" if needed else "is undefined"
        for seed in self._seeds(formula, as_typed=not lacking):
            if breach := rules.breach(seed):
                problem = f"goes against {breach}"
            elif rules.complexity(seed) > limit:
                problem = f"has size {rules.complexity(seed)}, and max_size is {limit}"
            else:
                return Guess(formula, seed)
        raise InputError(f"{text!r} {problem}")

    def _seeds(self, formula: Program, as_typed: bool) -> Iterator[Program]:
        """Ways to write it, the best first."""
        options, variables = self._options, self._variables
        with suppress(ArithmeticError):
            form = normal_form(formula, variables.from_finished)
            if form.terms and options.scaling != "none":
                form = Sum(form.terms, form.constant * (not options.fit_intercept))
                form = times(form, 1 / form.terms[0].coefficient)
                if not is_plain(options) or options.scaling == "multiple":
                    form = Sum(tuple(Term(term.factors, 1.0) for term in form.terms), form.constant)
            yield self._speller.spell(form, 0, False)[0]
        if as_typed and variables.are_columns:
            yield formula
