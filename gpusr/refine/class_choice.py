"""One model for several classes, from a search for each class against the rest.

A class may do without a formula once the others have theirs. So members of the searches' fronts
are combined, with their terms' coefficients fitted jointly, and a linear model competes too.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import ShiftedProgram, UserProgram, VariableMap
from gpusr.expression.algebra import Sum, number, times, total
from gpusr.expression.program import constant, round_constants, variables_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.traversal import top_level_parts
from gpusr.model.class_measures import log_chances
from gpusr.model.record import ALL_DIGITS, Record, as_classifier
from gpusr.refine.description import fitted_cost
from gpusr.refine.linear_model import choice_cost
from gpusr.refine.loss_linear_model import (
    LEAD_OVER_MEAN,
    from_reference_levels,
    head_start,
    screened_columns,
)
from gpusr.refine.loss_pipeline import LossPipeline
from gpusr.refine.pipeline import Results, front_through
from gpusr.refine.presentation import Presenter
from gpusr.refine.refitting import Refitter
from gpusr.refine.ridge import Quadratic, Ridge, RidgeFit
from gpusr.refine.verification import DISPLAY_TOLERANCE, MIN_DIGITS
from gpusr.spec.objective import Objective
from gpusr.spec.row_losses import PSEUDO_ROWS
from gpusr.spec.search_spec import SearchSpec

# The members of each class's front that are tried: the smallest, and those described best.
_SMALLEST, _BEST, _PASSES = 3, 2, 2
_ROUNDING = 1e-9


class _Score(NamedTuple):
    terms: tuple[ShiftedProgram, ...]
    cost: float


class _Joint(NamedTuple):
    length: float
    programs: tuple[UserProgram, ...]


class ClassChoice:
    def __init__(
        self,
        data: Dataset,
        working: Dataset,
        spec: SearchSpec,
        variables: VariableMap,
        searches: Sequence[LossPipeline],
        is_late: Callable[[], bool],
    ) -> None:
        """The targets are positions among the classes. Models are fitted on the `working` rows.

        The linear models are fitted at once, so that they count within the time limit.
        """
        self._data, self._working, self._spec = data, working, spec
        self._variables, self._searches = variables, searches
        self._X, self._objective = variables.shifted_values(working.X), Objective(working)
        self._refitter = Refitter(self._objective, spec, variables)
        self._presenter = Presenter(self._objective, spec.constraints, self._refitter)
        self._count, shares = working.observations or len(working), self._objective.shares
        self._constant = _Score((), fitted_cost(0, self._count))
        self._indicators = 1.0 * (working.y[:, None] == np.arange(len(searches)))
        moved = PSEUDO_ROWS / self._count
        self._chances = (self._indicators + moved) / (1 + len(searches) * moved)
        self._intercepts = np.log(shares @ self._chances)
        self._ridge = Ridge(self._derivatives, shares, self._count, spec.structure.fit_intercept)
        self._progress: tuple[tuple[UserProgram, ...], Record] | None = None
        self._linear = self._linear_models(is_late)
        self._linear_records = [self._record(each.programs) for each in sorted(self._linear)[:1]]

    def _derivatives(self, scores: Floats) -> Quadratic:
        logs, weights = log_chances(scores), self._count * self._objective.shares[:, None]
        chances = np.exp(logs)
        misfit = -float((weights * self._chances * logs).sum())
        gradient = weights * (chances - self._chances)
        return Quadratic(misfit, gradient, weights * chances, np.sqrt(weights) * chances)

    def _joint(self, terms: Sequence[Sequence[Sum]], fit: RidgeFit, cost: float) -> _Joint | None:
        """None if a formula cannot be written within the constraints."""
        programs = []
        # Only the differences of the intercepts matter.
        offsets = fit.intercepts - fit.intercepts[np.argmin([*map(len, terms)])]
        offsets[np.abs(offsets) < _ROUNDING] = 0
        for own, slopes, offset in zip(terms, fit.slopes, offsets.tolist(), strict=True):
            form = total((*map(times, own, slopes.tolist()), number(offset)))
            program = self._refitter.program_of(form) if form.terms else (constant(offset),)
            if not program:
                return None
            tidied = self._presenter.tidied(ShiftedProgram(program))
            programs.append(self._variables.shifted_to_user(tidied))
        return _Joint(fit.misfit + cost, tuple(programs))

    def _linear_models(self, is_late: Callable[[], bool]) -> list[_Joint]:
        structure, count = self._spec.structure, len(self._searches)
        if not structure.has_slope:
            return []
        columns, forms = self._variables.linear_columns(self._working.X, structure.fit_intercept)
        size_limit, shares = self._spec.constraints.size_limit, self._objective.shares
        found = []
        with suppress(ArithmeticError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            usable = screened_columns(columns, self._indicators, shares, size_limit)
            alone = self._ridge.fit([columns[:, :0]] * count, self._intercepts)
            for kept, fit in self._ridge.path(columns[:, usable], self._intercepts, is_late):
                cost = fit.cost - alone.cost + choice_cost(len(kept), columns.shape[1])
                if fit.misfit + cost > alone.misfit - LEAD_OVER_MEAN:
                    continue
                cost += (count - 1) * self._constant.cost
                cost -= head_start(fit, alone) * (len(kept) == len(usable))
                chosen = [usable[i] for i in kept]
                fit = from_reference_levels(
                    fit, chosen, self._working.encoding if structure.fit_intercept else None
                )
                found.append(self._joint([[forms[i] for i in chosen]] * count, fit, cost))
        return [*filter(None, found)]

    def _scores(self, search: LossPipeline) -> list[_Score]:
        """That of its choice first."""
        front, misfit = search.archive.front(), search.objective.misfit
        best = sorted(front, key=lambda each: each.description_length)[:_BEST]
        mean = self._constant

        def score(program: ShiftedProgram, cost: float) -> _Score:
            parts = top_level_parts(self._variables.shifted_to_user(program), ("add", "sub"))
            terms = tuple(ShiftedProgram(each) for each in parts if variables_in(each))
            # The joint fit gives a slope and an intercept to a formula that had none.
            return _Score(terms, max(cost, (len(terms) + 1) * mean.cost)) if terms else mean

        members = [search.archive.choice(), *front[:_SMALLEST], *best]
        scores = (score(c.program, c.description_length - misfit(c.loss)) for c in members)
        return [*dict.fromkeys([*scores, mean])]

    def _combined(self, scores: Sequence[_Score]) -> _Joint | None:
        with suppress(ArithmeticError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            values = ([evaluate(term, self._X) for term in each.terms] for each in scores)
            columns = [np.reshape(each, (-1, len(self._X))).T for each in values]
            terms = [[*map(self._refitter.form_of, each.terms)] for each in scores]
            cost = sum(each.cost for each in scores) - self._constant.cost
            return self._joint(terms, self._ridge.fit(columns, self._intercepts), cost)
        return None

    def _combinations(self, out_of_time: Callable[[], bool]) -> Iterator[_Joint | None]:
        """It changes one class's formula at a time, while that shortens the description."""
        options = [*map(self._scores, self._searches)]
        chosen, mean = tuple(each[0] for each in options), self._constant
        tried = {chosen: self._combined(chosen)}

        def length(scores: tuple[_Score, ...]) -> float:
            return joint.length if (joint := tried[scores]) else math.inf

        def change(scores: tuple[_Score, ...], place: int, option: _Score) -> None:
            changed = (*scores[:place], option, *scores[place + 1 :])
            if changed not in tried and not out_of_time():
                tried[changed] = self._combined(changed)

        # One class needs no formula. That should be the one whose formula helps least.
        for place in range(len(options)):
            change(chosen, place, mean)
        for place in [*range(len(options))] * _PASSES:
            current = min(tried, key=length)
            for option in options[place]:
                change(current, place, option)
        yield from tried.values()
        yield self._combined([mean] * len(options))

    def _record(self, programs: tuple[UserProgram, ...]) -> Record:
        rows = self._working
        surcharge = sum(map(self._spec.constraints.surcharge, programs))
        record = Record(programs[0], rows.variables, rows.names is not None, 0, 0)
        return as_classifier(
            replace(record, surcharge=surcharge), rows, programs[1:], is_final=False
        )

    def _with_digits(self, record: Record) -> Record:
        def misfit(digits: int) -> float:
            rounded = (round_constants(each, digits) for each in record.programs)
            scores = np.column_stack([evaluate(each, self._working.X) for each in rounded])
            return self._derivatives(scores)[0]

        exact, tried = misfit(ALL_DIGITS), range(MIN_DIGITS, ALL_DIGITS)
        enough = (n for n in tried if abs(misfit(n) - exact) <= DISPLAY_TOLERANCE * exact)
        return replace(record, digits=next(enough, ALL_DIGITS))

    def most_accurate(self) -> Record:
        """As a sign of progress, with no joint fit but the linear model's."""
        programs = tuple(search.most_accurate().program for search in self._searches)
        if not (self._progress and self._progress[0] == programs):
            self._progress = programs, self._record(programs)
        return min([self._progress[1], *self._linear_records], key=lambda each: each.loss)

    def front_programs(self) -> list[UserProgram]:
        return [program for search in self._searches for program in search.front_programs()]

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        joints = sorted([*filter(None, self._combinations(out_of_time)), *self._linear])
        records = [self._record(each.programs) for each in joints]
        if self._working is not self._data and not self._spec.constraints.interval_arithmetic:
            records = [each for each in records if each.is_defined_on(self._data)]
        front = front_through(records, records[0])
        with np.errstate(all="ignore"):
            shown = {each: self._with_digits(each) for each in front}
        return Results([*shown.values()], shown[records[0]], Objective(self._data))
