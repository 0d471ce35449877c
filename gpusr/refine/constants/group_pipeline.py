"""From the forms that a search proposes to one form with constants for each group.

A form is first fitted to each group apart, which is quick, and bounds its description length. The
most hopeful then get their sharing chosen, and the best of those their neighbours tried.
"""

import heapq
import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.dataset import LARGEST_TARGET, Dataset
from gpusr.data.variables import ShiftedProgram, UserProgram, VariableMap
from gpusr.evaluation.intervals import bounds_of_all, is_defined
from gpusr.expression.algebra import Sum, Term
from gpusr.expression.program import Node, Program, restored_programs, stored_programs
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.template import Template
from gpusr.expression.traversal import subtree
from gpusr.model.estimates import parameter_names
from gpusr.model.record import Record
from gpusr.refine.constants.group_fits import separate, thoroughly
from gpusr.refine.constants.group_forms import GroupForms, nudged
from gpusr.refine.constants.own_noise import NoiseFitter
from gpusr.refine.constants.records import doubts, record_of, rough_record, with_evidence
from gpusr.refine.constants.sharing import (
    Described,
    described,
    noise_deviation,
    on_more_groups,
    with_sharing,
)
from gpusr.refine.constants.solver import FULLY, ROUGHLY, Effort, Solution, Solver
from gpusr.refine.description import Evidence, formula_cost, origin_cost
from gpusr.refine.failures import dispensable
from gpusr.refine.knowledge import shape_breach
from gpusr.refine.pipeline import Results
from gpusr.refine.refinement import Proposal, RefiningPipeline
from gpusr.spec.noise import MATERIAL_DISTANCE, Noise
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

# A formula that is in doubt between the rows has its error counted so many times.
_DOUBT_FACTOR = 2.0
# What each parameter is expected to add for each group, before its sharing is known.
_COST_PER_GROUP = 0.4
# A form whose description is so much longer than the best has no neighbour that is worth a try.
_WITHIN_REACH = 8.0
_CURVE_ROWS, _PURSUED_SIZE = 64, 16
_NEAR_EXACT = 1e-9
# The forms that are finished: if the working rows are all, and if they are a sample.
_FINALISTS, _DECISIVE = (8, 3), 1.0
_PRECISELY = Effort(50, 1e-3)


class Member(NamedTuple):
    solution: Solution
    length: float
    deviation: float

    @property
    def size(self) -> int:
        return len(self.solution.template.program)

    @property
    def typical(self) -> ShiftedProgram:
        """The formula of one group."""
        values = self.solution.typical_values
        values = np.where(self.solution.varies, nudged(values), values)
        return ShiftedProgram(self.solution.template.filled(values))


def _is_aliased(program: Program, X: Floats) -> bool:
    """Whether a wave turns by half a period from one row to the next.

    Groups often share a few values of a column, and such a wave can learn those by heart.
    """
    waves = (place for place, node in enumerate(program) if node.name in ("sin", "cos"))
    steps = (np.diff(np.unique(evaluate(subtree(program, place)[:-1], X))) for place in waves)
    return any(len(each) and np.median(each) > math.pi for each in steps)


class GroupPipeline:
    def __init__(
        self, data: Dataset, working: Dataset, spec: SearchSpec, variables: VariableMap
    ) -> None:
        self._data, self._working, self._spec, self._variables = data, working, spec, variables
        self._fitter = NoiseFitter(replace(working, X=variables.shifted_values(working.X)), spec)
        self._columns = len(variables.shifted_ranges)
        self._forms = GroupForms(Objective(working), spec, variables)
        self._solver, self._members = self._fitter.even, dict[int, Member]()
        self._tried: set[Program] = set()
        self._queue: list[tuple[float, int, Template, Floats]] = []
        self._order = count()
        self._progress: tuple[Member, Record] | None = None
        self._try(Template((Node("variable", self._columns),), self._columns), working.y[:1])

    @property
    def noise(self) -> Noise:
        return self._solver.objective.noise

    def best(self) -> Member:
        return min(self._members.values(), key=lambda each: (each.length, each.size))

    def front(self) -> list[Member]:
        """By size, each with a shorter description than the one before."""
        front: list[Member] = []
        for _, member in sorted(self._members.items()):
            front += [member] * (not front or member.length < front[-1].length)
        return front

    def relative_loss(self) -> float:
        """The best form's noise over the targets' spread, or zero if it is exact."""
        deviation, objective = self.best().deviation, self._solver.objective
        return deviation / objective.baseline_loss if deviation > objective.exact_loss else 0.0

    def _formula_cost(self, template: Template, deviation: float, objective: Objective) -> float:
        gain, columns = objective.log_likelihood_gain(deviation), self._data.X.shape[1]
        evidence = Evidence(len(objective.data), columns, gain, objective.noise.is_relative)
        program = ShiftedProgram(template.filled(np.full(template.parameters, math.e)))
        cost = formula_cost(program, self._spec.constraints, evidence)
        return cost + origin_cost(program, self._variables)

    def _may_be_undefined(self, solution: Solution, solver: Solver) -> bool:
        """Within the ranges that the user gave, or else those of some group's own rows."""
        values = solution.values if solution.varies.any() else solution.values[:1]
        programs = [*map(solution.template.filled, values)]
        bounds = bounds_of_all(programs, self._variables.shifted_ranges)
        doubtful = np.flatnonzero(~np.isfinite(bounds).all(axis=1))
        if self._spec.constraints.interval_arithmetic is True or len(programs) == 1:
            return bool(len(doubtful))
        tables = (solver.rows.X[solver.grouping.rows[each]] for each in doubtful)
        spans = (np.column_stack([X.min(axis=0), X.max(axis=0)]) for X in tables)
        return not all(map(is_defined, (programs[each] for each in doubtful), spans))

    def _keeps_shape(self, solution: Solution) -> bool:
        template, ranges = self._in_columns(solution).template, self._variables.user_ranges
        programs = map(template.filled, solution.values[: None if solution.varies.any() else 1])
        return not any(shape_breach(each, self._spec.constraints, ranges) for each in programs)

    def _member(self, found: Described, solver: Solver, to_beat: float = math.inf) -> Member:
        solution, length, deviation = found
        if length < math.inf:
            length += self._formula_cost(solution.template, deviation, solver.objective)
        mode = self._spec.constraints.interval_arithmetic
        doubt = len(solver.rows) * math.log(_DOUBT_FACTOR)
        if mode and length < to_beat and self._may_be_undefined(solution, solver):
            length += math.inf if mode is True else doubt
        if length < to_beat and self._spec.constraints.shape and not self._keeps_shape(solution):
            length = math.inf
        if length < to_beat and deviation > solver.objective.exact_loss:
            length += doubt * _is_aliased(Member(*found).typical, solver.rows.X)
        return Member(solution, length, deviation)

    def _add(self, found: Described) -> Member:
        held = self._members.get(size := len(found.solution.template.program))
        member = self._member(found, self._solver, held.length if held else math.inf)
        if not self._members or member.length < (held.length if held else math.inf):
            self._members[size] = member
        return member

    def _apart(self, template: Template, values: Floats, to_beat: float = math.inf) -> Solution:
        groups, shared = len(self._solver.grouping), np.zeros(len(values), np.bool_)
        start = Solution(template, np.tile(values, (groups, 1)), shared)
        apart = separate(self._solver, start, values[None], to_beat)
        to_match = self.best().deviation if self._members else 0
        return thoroughly(self._solver, apart, values, to_match)

    def _try(self, template: Template, values: Floats) -> Member:
        self._tried.add(template.program)
        solver = self._solver
        found = with_sharing(solver, self._apart(template, values))
        if found.deviation < 1e-3 * solver.objective.baseline_loss:
            # An exact fit gains much from its last digits.
            found = described(solver, solver.solve(found.solution, _PRECISELY))
        return self._add(found)

    def _offer(self, form: Sum, is_exact: bool) -> None:
        """Queue its templates by what may be hoped of them."""
        templates = self._forms.templates(form, is_exact)
        templates = [each for each in templates if each[0].program not in self._tried]
        to_beat = 2 * self.best().deviation
        if not templates or (apart := self._apart(*templates[0], to_beat)).squares == math.inf:
            return
        solver, groups = self._solver, len(self._solver.grouping)
        deviation = noise_deviation(solver, apart.squares, len(apart.varies))
        # Groups that are too small to be fitted apart cannot speak against it.
        deviation = deviation if deviation < math.inf else self.best().deviation
        for template, values in templates:
            self._tried.add(template.program)
            hope = solver.objective.misfit(deviation) + _COST_PER_GROUP * groups * len(values)
            hope += self._formula_cost(template, deviation, solver.objective)
            heapq.heappush(self._queue, (hope, next(self._order), template, values))

    def add_guess(self, guess: UserProgram) -> None:
        self._offer_all(filter(None, [self._forms.of(guess)]))

    def add_proposals(self, proposals: Iterable[Proposal]) -> None:
        for proposal in proposals:
            with dispensable("fitting a formula"), suppress(ArithmeticError):
                self._offer_all([self._variables.search_to_shifted_form(proposal.formula)])

    def pursue(self, must_stop: Callable[[], bool]) -> None:
        """Look in the best form's own curve for waves, peaks and poles that it may only mimic."""
        rows = self._working[:: len(self._working) // _CURVE_ROWS + 1]
        curve = evaluate(self._variables.shifted_to_user(self.best().typical), rows.X)
        if self.relative_loss() and (np.abs(curve) < LARGEST_TARGET).all():
            table = Dataset(rows.X, curve, np.ones(len(curve)), None)
            alone = RefiningPipeline(table, table, self._spec, self._variables)
            alone.pursue(must_stop)
            short = (
                each.program
                for each in alone.archive.by_size.values()
                if each.size <= _PURSUED_SIZE
            )
            self._offer_all(filter(None, map(self._forms.of, short)))

    def _offer_all(self, forms: Iterable[Sum]) -> None:
        for terms, offset in forms:
            sizes = nudged(np.array([offset, *(term.coefficient for term in terms)])).tolist()
            self._offer(Sum(tuple(map(Term, (f for f, _ in terms), sizes[1:])), sizes[0]), False)

    def _expand(self, member: Member, must_stop: Callable[[], bool]) -> None:
        is_exact = member.deviation < _NEAR_EXACT * self._solver.objective.baseline_loss
        form = self._forms.of(member.typical)
        for neighbour in self._forms.neighbours(form, is_exact) if form else ():
            if must_stop():
                return
            self._offer(neighbour, is_exact)

    def improve(self, work: float, is_late: Callable[[], bool], *, from_best: bool = False) -> None:
        """Work through the queue, the most hopeful first. Forms that are left may come again."""
        limit = self._solver.work + work

        def must_stop() -> bool:
            return self._solver.work > limit or is_late()

        with np.errstate(all="ignore"):
            if from_best:
                self._expand(self.best(), must_stop)
            while self._queue and not must_stop():
                hope, _, template, values = heapq.heappop(self._queue)
                rivals = (m for size, m in self._members.items() if size <= len(template.program))
                if hope < min(each.length for each in rivals) + _WITHIN_REACH:
                    self._try_with_neighbours(template, values, must_stop)
        self._tried -= {template.program for _, _, template, _ in self._queue}
        self._queue = []

    @dispensable("fitting a formula")
    def _try_with_neighbours(
        self, template: Template, values: Floats, must_stop: Callable[[], bool]
    ) -> None:
        best, member = self.best(), self._try(template, values)
        if member.length < best.length + _WITHIN_REACH * (member.size <= best.size):
            self._expand(member, must_stop)

    def review_noise(self) -> bool:
        """Work out the best form's noise. If that is new, refit the front and return True."""
        if self._spec.loss.is_fixed or not self.relative_loss():
            return False
        solution, _, deviation = self.best()
        if self.noise.outliers.any():
            # They may be a peak that one group's fit has missed.
            solution = thoroughly(self._fitter.even, solution, solution.typical_values, deviation)
        fit = self._fitter.fitted(solution, ROUGHLY)
        if fit.solver.objective.noise.distance(self.noise) <= MATERIAL_DISTANCE:
            return False
        earlier, self._solver, self._members, self._tried = self.front(), fit.solver, {}, set()
        for solution, *_ in earlier:
            self._try(solution.template, solution.typical_values)
        return True

    def most_accurate(self) -> Record:
        best = self.best()
        if not (self._progress and self._progress[0] is best):
            self._progress = (
                best,
                rough_record(
                    best.solution, self._solver, self._variables.shifted_to_user(best.typical)
                ),
            )
        return self._progress[1]

    def front_programs(self) -> list[UserProgram]:
        return [self._variables.shifted_to_user(each.typical) for each in self.front()]

    def state(self) -> dict[str, Any]:
        def stored(member: Member) -> list[Any]:
            solution = member.solution
            programs = stored_programs([solution.template.program])
            return [programs, solution.values, solution.varies, solution.squares, *member[1:]]

        return {
            "noise": [self.noise.floor, self.noise.factors],
            "members": [*map(stored, self._members.values())],
            "tried": stored_programs(self._tried),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._solver, self._members = self._fitter.solver(Noise(*state["noise"])), {}
        self._tried = set(restored_programs(state["tried"]))
        for programs, values, varies, squares, *rest in state["members"]:
            template = Template(restored_programs(programs)[0], self._columns)
            member = Member(Solution(template, values, varies, None, squares), *rest)
            self._members[member.size] = member

    def _in_columns(self, solution: Solution) -> Solution:
        """Over the user's columns, with each shift written out."""
        return replace(solution, template=self._variables.template_in_columns(solution.template))

    def _on_all_rows(self, out_of_time: Callable[[], bool]) -> tuple[list[Member], Noise]:
        """The front's best members and its smallest, under the noise of the first finite one."""
        data, fitter, (smallest, *others) = self._data, self._fitter, self.front()
        if is_sampled := self._working is not data:
            shifted = replace(data, X=self._variables.shifted_values(data.X))
            fitter = NoiseFitter(shifted, self._spec, self.noise.floor)
        solver, members = fitter.even, list[Member]()
        finalists = others[::-1][: _FINALISTS[is_sampled]]
        for member in [*finalists, smallest]:
            if members and member is not smallest and out_of_time():
                continue
            with dispensable("finishing a formula"):
                solution = member.solution
                solution = on_more_groups(fitter, solution) if is_sampled else solution
                if members:
                    solution = solver.solve(solution, _PRECISELY)
                else:
                    effort = replace(FULLY, must_stop=out_of_time)
                    solution, solver, _ = fitter.fitted(solution, effort)
                finished = self._member(described(solver, self._forms.tidied(solution)), solver)
                if finished.length < math.inf or member is smallest:
                    members.append(finished)
        return members, solver.objective.noise

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        with np.errstate(all="ignore"):
            members, noise = self._on_all_rows(out_of_time)
        while True:
            limit = min(each.length for each in members) + _DECISIVE
            chosen = min((m for m in members if m.length <= limit), key=lambda each: each.size)
            members = [each for each in members if each is not chosen]
            with dispensable("finishing a formula") if members else nullcontext():
                return self._results_with(chosen, members, noise)

    def _results_with(self, chosen: Member, others: list[Member], noise: Noise) -> Results:
        solution = self._in_columns(chosen.solution)
        objective = with_evidence(solution, Objective(self._data, noise))
        records = []
        for member in others:
            with dispensable("finishing a formula"):
                records.append(self._record(member, objective))
        records.sort(key=lambda each: each.complexity)
        record = self._record(chosen, objective)
        rough = max(record.loss, objective.exact_loss)
        smaller = [r for r in records if r.complexity < record.complexity and r.loss > rough]
        front = objective.front(
            [*smaller, record, *(r for r in records if r.complexity > record.complexity)]
        )
        return Results(front, record, objective, doubts=doubts(solution, record, self._data))

    def _record(self, member: Member, objective: Objective) -> Record:
        solution = self._in_columns(member.solution)
        names = parameter_names(solution.template.parameters, self._data.variables)
        return record_of(solution, names, objective, self._spec)
