"""This module makes one model for several classes, from a search for each class against the rest.

A class may do without a formula once the others have theirs. So members of the searches' fronts
are combined, with their terms' coefficients fitted jointly, and a linear model competes too.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import ShiftedProgram, UserProgram
from gpusr.expression.algebra import Sum, all_or_none, attempt, number, times, total
from gpusr.expression.formula import Formula
from gpusr.expression.program import round_constants, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.traversal import top_level_parts
from gpusr.model.class_measures import log_probabilities
from gpusr.model.record import ALL_DIGITS, Record, as_classifier
from gpusr.refine.archive import RIVAL_REACH, are_supported
from gpusr.refine.finishing.alternatives import with_probabilities
from gpusr.refine.fitting.generalised_linear import head_start, screened_columns
from gpusr.refine.fitting.linear_model import from_reference_levels
from gpusr.refine.fitting.ridge import Quadratic, Ridge, RidgeFit
from gpusr.refine.guards.poles import PoleDetector, Singularity
from gpusr.refine.pipeline import Pipeline
from gpusr.refine.priors.forms import linear_cost
from gpusr.refine.priors.numbers import fitted_cost
from gpusr.refine.results import Results, among_alternatives, front_through
from gpusr.refine.verification import DISPLAY_TOLERANCE, MIN_DIGITS
from gpusr.spec.likelihoods.bernoulli import PSEUDO_ROWS
from gpusr.spec.likelihoods.gaussian import Gaussian

# Of each class's front, this many of the smallest members and of the best described are tried.
_SMALLEST, _BEST = 3, 2
_PASSES, _ROUNDING = 2, 1e-9


class _Score(NamedTuple):
    terms: tuple[ShiftedProgram, ...]
    cost: float


class _Joint(NamedTuple):
    length: float
    programs: tuple[UserProgram, ...]


class JointChoice:
    def __init__(
        self,
        data: Dataset,
        working: Dataset,
        searches: Sequence[Pipeline],
        is_late: Callable[[], bool],
    ) -> None:
        """Fit the linear models on the `working` rows now, so that they count in the time limit."""
        self._data, self._working, self._searches = data, working, searches
        self._structure = searches[0].structure
        self._spec = spec = self._structure.spec
        self._variables = variables = self._structure.variables
        self._X = variables.shifted_values(working.X)
        self._shares = working.weights / working.weights.sum()
        self._count = working.observations or len(working)
        self._constant = _Score((), fitted_cost(0, self._count))
        # The targets are indices of classes.
        self._indicators = 1.0 * (working.y[:, None] == np.arange(len(searches)))
        moved = PSEUDO_ROWS / self._count
        self._probabilities = (self._indicators + moved) / (1 + len(searches) * moved)
        self._intercepts = np.log(self._shares @ self._probabilities)
        self._ridge = Ridge(self._derivatives, self._shares, self._count, spec.form.fit_intercept)
        self._progress: tuple[tuple[UserProgram, ...], Record] | None = None
        with np.errstate(all="ignore"):
            models = all_or_none(self._linear_models(is_late)) if spec.form.has_slope else []
        self._linear = [model for model in models if model]
        self._linear_records = [self._record(best.programs) for best in sorted(self._linear)[:1]]

    def _derivatives(self, scores: Floats) -> Quadratic:
        logs, weights = log_probabilities(scores), self._count * self._shares[:, None]
        probabilities = np.exp(logs)
        nll = -float((weights * self._probabilities * logs).sum())
        gradient = weights * (probabilities - self._probabilities)
        return Quadratic(nll, gradient, weights * probabilities, np.sqrt(weights) * probabilities)

    def _joint(self, terms: Sequence[Sequence[Sum]], fit: RidgeFit, cost: float) -> _Joint | None:
        """Return the fit as a formula for each class, or None if the constraints forbid one."""
        programs = []
        # Only the differences of the intercepts matter.
        offsets = fit.intercepts - fit.intercepts[np.argmin([*map(len, terms)])]
        offsets[np.abs(offsets) < _ROUNDING] = 0
        for parts, slopes, offset in zip(terms, fit.slopes, offsets.tolist(), strict=True):
            form = total((*map(times, parts, slopes.tolist()), number(offset)))
            if not (formula := self._structure.formula_of([form])):
                return None
            tidied = self._structure.tidied(formula).typical
            programs.append(self._variables.shifted_to_user(ShiftedProgram(tidied)))
        return _Joint(fit.nll + cost, tuple(programs))

    def _linear_models(self, is_late: Callable[[], bool]) -> Iterator[_Joint | None]:
        has_intercept, count = self._spec.form.fit_intercept, len(self._searches)
        columns, forms = self._variables.linear_columns(self._working.X, has_intercept)
        size_limit = self._spec.syntax.size_limit
        usable = screened_columns(columns, self._indicators, self._shares, size_limit)
        alone = self._ridge.fit([columns[:, :0]] * count, self._intercepts)
        for kept, fit in self._ridge.path(columns[:, usable], self._intercepts, is_late):
            cost = fit.cost - alone.cost + linear_cost(len(kept), columns.shape[1])
            cost += (count - 1) * self._constant.cost
            chosen = [usable[i] for i in kept]
            encoding = self._working.encoding if has_intercept else None
            cost -= head_start(fit, alone) if len(kept) == len(usable) else 0
            fit = self._ridge.pruned(columns[:, chosen], fit, is_late)
            slopes, offsets = from_reference_levels(
                np.array(fit.slopes), fit.intercepts, chosen, encoding
            )
            fit = fit._replace(slopes=[*slopes], intercepts=offsets)
            yield self._joint([[forms[i] for i in chosen]] * count, fit, cost)

    def _scores(self, search: Pipeline) -> list[_Score]:
        """Return the scores to try for a class, with that of its search's choice first."""
        archive, front = search.archive, search.archive.front()
        best = sorted(front, key=lambda member: member.description_length)[:_BEST]
        mean = self._constant

        def score(program: ShiftedProgram, cost: float) -> _Score:
            # Without intercepts, a formula stays whole, and so keeps any constant that evolved.
            signs = ("add", "sub") if self._spec.form.fit_intercept else ()
            parts = top_level_parts(self._variables.shifted_to_user(program), signs)
            terms = tuple(ShiftedProgram(part) for part in parts if variables_in(part))
            # The joint fit gives a slope and an intercept to a formula that had none.
            return _Score(terms, max(cost, (len(terms) + 1) * mean.cost)) if terms else mean

        members = [archive.best(), *front[:_SMALLEST], *best]
        scores = (score(ShiftedProgram(c.formula.typical), archive.cost_of(c)) for c in members)
        return [*dict.fromkeys([*scores, mean])]

    @np.errstate(all="ignore")
    def _fit_jointly(self, scores: Sequence[_Score]) -> _Joint | None:
        def fitted() -> _Joint | None:
            values = ([evaluate(term, self._X) for term in score.terms] for score in scores)
            columns = [np.reshape(outputs, (-1, len(self._X))).T for outputs in values]
            terms = [self._structure.normal_forms(score.terms) for score in scores]
            cost = sum(score.cost for score in scores) - self._constant.cost
            return self._joint(terms, self._ridge.fit(columns, self._intercepts), cost)

        return attempt(fitted)

    def _combinations(self, is_late: Callable[[], bool]) -> Iterator[_Joint | None]:
        """Yield the models tried by changing one class's formula at a time in the best so far."""
        options = [*map(self._scores, self._searches)]
        chosen, mean = tuple(scores[0] for scores in options), self._constant
        tried = {chosen: self._fit_jointly(chosen)}

        def length(scores: tuple[_Score, ...]) -> float:
            return joint.length if (joint := tried[scores]) else math.inf

        def change(scores: tuple[_Score, ...], place: int, option: _Score) -> None:
            changed = (*scores[:place], option, *scores[place + 1 :])
            if changed not in tried and not is_late():
                tried[changed] = self._fit_jointly(changed)

        # One class needs no formula, and the best choice is the class whose formula helps least.
        for place in range(len(options)):
            change(chosen, place, mean)
        for place in [*range(len(options))] * _PASSES:
            current = min(tried, key=length)
            for option in options[place]:
                change(current, place, option)
        yield from tried.values()
        yield self._fit_jointly([mean] * len(options))

    def _record(self, programs: tuple[UserProgram, ...]) -> Record:
        rows = self._working
        surcharge = sum(map(self._spec.syntax.surcharge, programs))
        record = Record(programs[0], rows.variables, rows.names is not None, 0, 0)
        record = replace(record, surcharge=surcharge)
        return as_classifier(record, rows, programs[1:], is_final=False)

    def _with_digits(self, record: Record) -> Record:
        def nll(digits: int) -> float:
            rounded = (round_constants(program, digits) for program in record.programs)
            scores = np.column_stack([evaluate(program, self._working.X) for program in rounded])
            return self._derivatives(scores)[0]

        exact, tried = nll(ALL_DIGITS), range(MIN_DIGITS, ALL_DIGITS)
        enough = (n for n in tried if abs(nll(n) - exact) <= DISPLAY_TOLERANCE * exact)
        return replace(record, digits=next(enough, ALL_DIGITS))

    def most_accurate(self) -> Record:
        """Return a record that shows progress. Only the linear model is fitted jointly for it."""
        programs = tuple(search.most_accurate().program for search in self._searches)
        if not (self._progress and self._progress[0] == programs):
            self._progress = programs, self._record(programs)
        return min([self._progress[1], *self._linear_records], key=lambda record: record.loss)

    def front_programs(self) -> list[UserProgram]:
        return [program for search in self._searches for program in search.front_programs()]

    def results(self, is_late: Callable[[], bool]) -> Results:
        joints = sorted([*filter(None, self._combinations(is_late)), *self._linear])
        lengths = {self._record(joint.programs): joint.length for joint in reversed(joints)}
        records = sorted(lengths, key=lengths.__getitem__)
        if self._working is not self._data and not self._spec.domain.mode:
            records = [record for record in records if record.is_defined_on(self._data)]
        front = front_through(records, records[0])
        front = [*compress(front, are_supported([lengths[record] for record in front]))]
        with np.errstate(all="ignore"):
            shown = {record: self._with_digits(record) for record in front}
        likelihood, chosen = Gaussian(self._data), shown[records[0]]
        poles = self._singularities(chosen)
        limit = lengths[records[0]] + RIVAL_REACH
        likely = {shown[r]: lengths[r] for r in records if r in shown and lengths[r] < limit}
        alternatives = with_probabilities(likely)
        front, chosen = among_alternatives(shown.values(), chosen, alternatives)
        return Results(front, chosen, likelihood, [], alternatives, poles)

    def _singularities(self, record: Record) -> list[Singularity] | None:
        if self._spec.domain.mode != "auto":
            return None
        detector = PoleDetector(Gaussian(self._working), self._variables.user_ranges)
        formulas = (Formula.of(program, len(record.variables)) for program in record.programs)
        by_class = [detector.singularities(formula, record.loss) for formula in formulas]
        if all(poles is None for poles in by_class):
            return None
        return [pole for poles in by_class for pole in poles or ()]
