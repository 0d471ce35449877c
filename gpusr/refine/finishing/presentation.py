"""This module writes a candidate in its familiar form, with short decimals where they fit."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain

from gpusr.expression.fitted import is_per_group
from gpusr.expression.formula import Formula, with_parameters
from gpusr.expression.program import Node, constant
from gpusr.expression.rewriting import at_the_top, everywhere
from gpusr.expression.simple_numbers import is_short, simple_cost
from gpusr.refine.archive import Candidate
from gpusr.refine.description import DescriptionLength
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.rules.branches import familiar_branches
from gpusr.refine.rules.familiar import familiar_forms
from gpusr.refine.structures.base import Structure

# An exact fit's constant is a short decimal if it reads as one to more digits, at no loss.
_SHORT_AND_TRUSTED_DIGITS = ((4, 7), (9, 13), (9, 11))
_ROUNDING = 1 + 1e-9


def _as_short_decimal(digits: int, trusted: int, node: Node) -> Node:
    """Return a fixed number in place of a parameter that reads as a short decimal."""
    if node.name != "constant" or is_per_group(node.operand) or simple_cost(float(node.operand)):
        return node
    rounded = float(f"{node.operand:.{trusted}g}")
    return constant(rounded) if is_short(digits, rounded) else node


class Presenter:
    def __init__(self, structure: Structure, fitter: FormulaFitter) -> None:
        self._structure, self._fitter, self._likelihood = structure, fitter, fitter.likelihood
        self._lengths = DescriptionLength(fitter.likelihood, structure)

    def forms(self, candidate: Candidate) -> list[Formula]:
        """Return the candidate's familiar form if it has one, and then its shortest."""
        if not candidate.formula.trees or len(candidate.formula) == 1:
            return [candidate.formula]
        formula = shortest = self._with_short_decimals(self._rebuild(candidate), candidate)
        # At most one step is taken for each node, so that two forms cannot alternate for ever.
        for _ in range(len(shortest)):
            if not (better := next(self._more_familiar(formula, candidate), None)):
                break
            formula = better
        if formula is shortest:
            return [shortest]
        return [self._with_short_decimals(formula, candidate), shortest]

    def _loss(self, formula: Formula) -> float:
        fit = self._fitter.scored(formula)
        return fit.loss if fit else math.inf

    def _rebuild(self, candidate: Candidate) -> Formula:
        """Build the formula again from its normal form, because a fit may have changed signs."""
        formula, forms = candidate.formula, self._structure.forms_of(candidate.formula)
        rebuilt = self._structure.formula_of(forms, formula) if forms else None
        if not rebuilt or rebuilt == formula or len(rebuilt) > len(formula):
            return formula
        limit = max(_ROUNDING * candidate.loss, self._likelihood.rounding_loss)
        is_equal = self._loss(rebuilt) <= limit and rebuilt.varies.sum() <= formula.varies.sum()
        return rebuilt if is_equal else formula

    def _more_familiar(self, formula: Formula, candidate: Candidate) -> Iterator[Formula]:
        structure, exact_loss = self._structure, self._likelihood.exact_loss
        limit = max(_ROUNDING * candidate.loss, exact_loss)
        surcharge = structure.spec.syntax.surcharge
        columns = self._likelihood.data.X.shape[1]
        rule = partial(familiar_forms, candidate.loss <= exact_loss, columns)
        forms = structure.forms_of(formula) or []
        for tree, form in enumerate(forms):
            for changed in chain(at_the_top(familiar_branches, form), everywhere(rule, form)):
                new = structure.with_tree(formula, forms, tree, changed)
                if not new or new == formula or surcharge(new.typical) > surcharge(formula.typical):
                    continue
                if new.varies.sum() > formula.varies.sum() or self._loss(new) > limit:
                    continue
                if candidate.has_pole or not self._lengths.pole_cost(new, candidate.loss):
                    yield new

    def _with_short_decimals(self, formula: Formula, candidate: Candidate) -> Formula:
        structure, limit = self._structure, max(candidate.loss, self._likelihood.rounding_loss)
        if candidate.loss > self._likelihood.exact_loss:
            return formula
        for digits, trusted in _SHORT_AND_TRUSTED_DIGITS:
            shorten = partial(_as_short_decimal, digits, trusted)
            trees = [tuple(map(shorten, tree)) for tree in formula.marked_bodies]
            rounded = structure.assembled(trees, formula)
            fit = rounded.typical != formula.typical and self._fitter.fit_each([rounded])[0]
            if fit and fit.loss <= limit:
                # The decimals were fixed only for that fit, and become parameters again.
                trees = [with_parameters(tree) for tree in fit.formula.bodies]
                formula = structure.assembled(trees, fit.formula)
        return formula
