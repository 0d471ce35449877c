"""This module shortens a candidate's description by hill climbing, with the steps in `rules`."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice

from gpusr.expression.algebra import Sum, attempt
from gpusr.expression.fitted import is_per_group
from gpusr.expression.formula import Formula
from gpusr.expression.program import Node, Program, constant, constants_in, round_constants
from gpusr.expression.rewriting import Rule, everywhere
from gpusr.expression.simple_numbers import simple_cost
from gpusr.refine.archive import Archive, Candidate
from gpusr.refine.failures import skip_on_failure
from gpusr.refine.fitting.fitter import FormulaFitter
from gpusr.refine.rules.branches import step_rewritings
from gpusr.refine.rules.groups import proportions, releases
from gpusr.refine.rules.lines import straightenings
from gpusr.refine.rules.neighbours import prunings, rewritings, saturations, snap_all, snaps

# Simple numbers are looked for at these distances, in units of the candidate's relative error.
_REACHES = (0.1, 3, 100, 1e5)
_LEAST_ERROR, _WIDEST_TOLERANCE, _WIDEST_TIE = 1e-9, 0.25, 1e-4
# Fixing numbers may cost three standard errors for the first, and a little for each further one.
_SNAP_LOSS, _LOSS_PER_NUMBER = 3.5, 1.0
# No step lowers a row's log likelihood by more than this.
_MOST_NATS = 40
# In a fit rougher than this, π or a root could only be a coincidence.
_ROUGH_ERROR = 0.2
_BATCH, _USUAL_SIZE, _LINE_ROWS = 16, 20, 128
_LEAST_GAIN = 1e-3

_Neighbours = Iterator[list[Sum]]


def _visit_key(candidate: Candidate) -> Program:
    return round_constants(candidate.formula.typical, 2)


def _tie_numbers(tree: Program, tolerance: float) -> Program:
    """Make nearly equal magnitudes equal, so that the algebra sees a part that occurs twice."""
    shared = (abs(value) for value in constants_in(tree) if not is_per_group(value))
    sizes = sorted(shared, key=lambda size: simple_cost(size) is None)

    def tie(node: Node) -> Node:
        name, value = node
        if name != "constant" or is_per_group(value):
            return node
        size = next(size for size in sizes if math.isclose(size, abs(value), rel_tol=tolerance))
        return constant(math.copysign(size, value))

    return tuple(map(tie, tree))


def _snap_all_trees(forms: list[Sum], tolerances: list[float], rational: bool) -> _Neighbours:
    yield forms
    for tolerance in tolerances:
        yield [attempt(snap_all, form, tolerance, rational) or form for form in forms]


def _in_one_tree(forms: list[Sum], rules: list[Rule]) -> _Neighbours:
    for tree, (form, rule) in enumerate(zip(forms, rules, strict=True)):
        for changed in everywhere(rule, form):
            yield [*forms[:tree], changed, *forms[tree + 1 :]]


class Simplifier:
    def __init__(self, archive: Archive, fitter: FormulaFitter) -> None:
        self._archive, self._fitter, self._structure = archive, fitter, archive.structure
        self.visited: set[Program] = set()
        """The formulas whose neighbours have been tried, with their constants rounded."""
        self.trials = 0.0
        """The number of formulas tried, in which a long one counts for more, as it takes longer."""

    def has_visited(self, candidate: Candidate) -> bool:
        is_fixed = not candidate.formula.trees or candidate.loss == math.inf
        return is_fixed or _visit_key(candidate) in self.visited

    def simplify(self, candidate: Candidate, must_stop: Callable[[], bool]) -> None:
        """Step to better neighbours while there are any, and offer each fit to the archive."""
        while not self.has_visited(candidate):
            better = candidate
            with skip_on_failure("simplifying a formula"):
                better = self._step(candidate, must_stop)
            if must_stop() and better is candidate:
                return
            if better is candidate or _visit_key(better) != _visit_key(candidate):
                self.visited.add(_visit_key(candidate))
            candidate = better

    def _straightenings(self, formula: Formula) -> list[Rule]:
        """Return a rule for each tree, since each has variables of its own."""
        structure, data = self._structure, self._archive.likelihood.data
        views = structure.views(formula, data[:: len(data) // _LINE_ROWS + 1])
        pairs, builder = (
            zip(views, structure.tree_variables, strict=True),
            structure.builder.builders[0],
        )
        return [partial(straightenings, view.X, variables, builder) for view, variables in pairs]

    def _kinds_of_step(self, candidate: Candidate) -> Iterator[tuple[_Neighbours, str]]:
        structure = self._structure
        formula = candidate.formula
        likelihood = self._archive.likelihood
        error = max(candidate.loss / likelihood.baseline_loss, _LEAST_ERROR)
        trees = [_tie_numbers(tree, min(100 * error, _WIDEST_TIE)) for tree in formula.bodies]
        if not (forms := attempt(structure.normal_forms, trees)):
            return
        reaches = _REACHES if structure.spec.form.snap else ()
        tolerances = sorted({min(reach * error, _WIDEST_TOLERANCE) for reach in reaches})
        rational = error > _ROUGH_ERROR

        def by(rule: Rule) -> _Neighbours:
            return _in_one_tree(forms, [rule] * len(forms))

        yield _snap_all_trees(forms, tolerances, rational), "snap"
        yield chain(structure.neighbours(formula, forms), by(rewritings)), "saving"
        yield by(prunings), "saving"
        if "step" in structure.spec.syntax.operators:
            yield by(step_rewritings), "saving"
        yield _in_one_tree(forms, self._straightenings(formula)), "saving"
        yield by(saturations), "saving"
        if structure.has_groups:
            yield by(proportions), "release"
        yield by(partial(snaps, tolerances, rational)), "snap"
        if structure.has_groups and candidate.loss > likelihood.exact_loss:
            yield by(releases), "release"

    def _step(self, candidate: Candidate, must_stop: Callable[[], bool]) -> Candidate:
        """Return the best neighbour from the first kind of step that helps, or the candidate."""
        best, seen = candidate, {candidate.formula}
        for neighbours, kind in self._kinds_of_step(candidate):
            while not must_stop() and (batch := list(islice(neighbours, _BATCH))):
                built = (self._structure.formula_of(forms, candidate.formula) for forms in batch)
                formulas = [f for f in dict.fromkeys(built) if f and f not in seen]
                seen.update(formulas)
                for neighbour in self._fit_promising(formulas, candidate, kind, must_stop):
                    best = min(best, neighbour, key=lambda c: c.description_length)
            if best.description_length < candidate.description_length - _LEAST_GAIN:
                return best
        return candidate

    def _fit_promising(
        self, formulas: list[Formula], parent: Candidate, kind: str, must_stop: Callable[[], bool]
    ) -> Iterator[Candidate]:
        """Fit the formulas that may be shorter to describe than their parent."""
        archive, likelihood = self._archive, self._archive.likelihood
        self.trials += len(formulas) * max(len(parent.formula) / _USUAL_SIZE, 1)
        reference = max(parent.loss, likelihood.exact_loss)
        # A fitted number takes up a row's worth of evidence, which matters in a small table.
        free_rows = max(likelihood.effective_rows - parent.formula.template.parameters, 1)
        cost_of_varying = parent.group_cost / max(parent.formula.varies.sum(), 1)
        cutoffs = {}
        for formula in formulas:
            group_cost = cost_of_varying * formula.varies.sum()
            length = archive.lengths.of(formula, parent.loss) + group_cost - parent.credit
            saving = parent.description_length - length
            if saving > 0 or kind == "release":
                nats = min(saving / free_rows, _MOST_NATS)
                cutoffs[formula] = likelihood.loosened(reference, nats)
        for fit in filter(None, self._fitter.fit([*cutoffs], [*cutoffs.values()], must_stop)):
            fixed = parent.formula.template.parameters - fit.formula.template.parameters
            nats = min((_SNAP_LOSS + _LOSS_PER_NUMBER * fixed) / free_rows, _MOST_NATS)
            if kind != "snap" or (nats >= 0 and fit.loss <= likelihood.loosened(reference, nats)):
                yield archive.add(fit)
