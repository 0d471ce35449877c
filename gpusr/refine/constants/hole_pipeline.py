"""From the fillings that a search proposes to a front of filled templates.

Fillings are refitted, simplified and compared by description length. Those of the front then go
through the pipeline of a plain template, which gives them their noise, sharing and errors.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.holes import Filling
from gpusr.expression.program import (
    Program,
    constant,
    restored_programs,
    round_constants,
    stored_programs,
)
from gpusr.expression.reference import Floats
from gpusr.model.estimates import parameter_names
from gpusr.model.record import Record
from gpusr.refine.constants.hole_forms import HoleForms
from gpusr.refine.constants.loss_solver import BRIEFLY, LossSolver
from gpusr.refine.constants.loss_template_pipeline import LossTemplatePipeline
from gpusr.refine.constants.own_noise import NoiseFitter
from gpusr.refine.constants.shaped_fit import within_shape
from gpusr.refine.constants.solver import ROUGHLY, Solution, Solver
from gpusr.refine.constants.template_pipeline import NOT_FINITE, TemplatePipeline
from gpusr.refine.description import Evidence, fitted_cost, formula_cost
from gpusr.refine.failures import dispensable
from gpusr.refine.knowledge import shape_breach
from gpusr.refine.pipeline import Results, front_through
from gpusr.spec.known_form import BoundForm
from gpusr.spec.loss_objective import LossObjective
from gpusr.spec.noise import MATERIAL_DISTANCE, Noise
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

_ITERATIONS = 20
# A formula that may be undefined within the ranges has its error counted so many times.
_DOUBT_FACTOR = 2.0
# What a constant costs for each further group, before its sharing is known.
_COST_PER_GROUP = 1.0
# A longer filling must win by this much, and one that is further behind is not simplified.
_DECISIVE, _WITHIN_REACH = 1.0, 30.0
_FINALISTS, _LEAST_GAIN = 6, 1e-3


class Member(NamedTuple):
    filling: Filling
    size: int
    loss: float
    length: float


class HolePipeline:
    def __init__(
        self, data: Dataset, working: Dataset, form: BoundForm, spec: SearchSpec, ranges: Floats
    ) -> None:
        assert form.holes
        self._data, self._working, self._spec, self._ranges = data, working, spec, ranges
        self._form, self._holes = form, form.holes
        self.forms = HoleForms(form.holes, spec, ranges)
        self._row_loss = spec.loss.by_row and spec.loss.by_row(working).for_templates(working)
        self._progress: tuple[Member, Record] | None = None
        self.trials = 0
        """How many neighbours have been fitted."""
        self._start(None)
        self.squared_rows = (
            replace(working, y=self._objective.data.y) if self._row_loss else working
        )

    def _start(self, reference: Noise | Floats | None) -> None:
        """Under a noise, or the working targets at these outputs."""
        self._reference, spec = reference, self._spec
        if self._row_loss:
            self._objective: Objective = LossObjective(
                self._working, self._row_loss, cast(Any, reference)
            )
            squared = Objective(self._objective.data)
        else:
            self._objective = squared = Objective(self._working, cast(Any, reference))
        self._solver = Solver(squared, spec.constraints.alphabet, spec.tuning.threads)
        self._members: dict[int, Member] = {}
        self._visited: set[tuple[Program, ...]] = set()
        self._refused: dict[int, Member] = {}
        """By size, the best fillings whose free fit breaks the shape."""

    @property
    def noise(self) -> Noise:
        return self._objective.noise

    def least_length(self) -> float:
        return min((each.length for each in self._members.values()), default=math.inf)

    def _best(self) -> Member:
        return min(self._members.values(), key=lambda each: (each.length, each.size))

    def relative_loss(self) -> float:
        """The best filling's loss over that of the mean, or zero if it is exact."""
        loss, objective = self._best().loss if self._members else math.inf, self._objective
        return loss / objective.baseline_loss if loss > objective.exact_loss else 0.0

    def front(self) -> list[Member]:
        """By size, each with a shorter description than the one before."""
        front: list[Member] = []
        for _, member in sorted(self._members.items()):
            front += [member] * (not front or member.length < front[-1].length)
        return front

    def _ranges_of(self, indices: list[int]) -> Floats | None:
        if (named := self._form.ranges) is None:
            return None
        own = [named[i] if i < len(named) else (-math.inf, math.inf) for i in indices]
        return np.reshape(own, (-1, 2))

    def _solution(self, filling: Filling) -> tuple[Solution, list[int]]:
        """With constants of its own for each group, as in the kernels."""
        template, values, indices = self._holes.filled(filling)
        solver, groups = self._solver, np.arange(len(self._solver.grouping))
        start = np.tile(values, (len(groups), 1))
        solution = Solution(
            template, start, np.ones(len(values), np.bool_), self._ranges_of(indices)
        )
        if len(values):
            found, _ = solver.by_group(solution, start[None], groups, _ITERATIONS)
            solution = solver.with_thresholds(replace(solution, values=found))
        if isinstance(objective := self._objective, LossObjective) and len(values):
            by_loss = LossSolver(self._working, objective.row_loss)
            solution = by_loss.solve(by_loss.scored(solution), BRIEFLY, objective.misfit_of)
        return solution, indices

    def _loss(self, solution: Solution) -> float:
        with np.errstate(all="ignore"):
            loss = self._objective.loss(self._solver.outputs(solution)[~self.noise.outliers])
        return loss if loss < math.inf else math.inf

    def _length(self, filling: Filling, parameters: int, loss: float) -> float:
        objective = self._objective
        rows, gain = objective.effective_rows, objective.log_likelihood_gain(loss)
        pairs = zip(filling.bodies, self._holes.arities.values(), strict=True)
        constraints, is_relative = self._spec.constraints, self.noise.is_relative
        cost = sum(
            formula_cost(b, constraints, Evidence(rows, n, gain, is_relative)) for b, n in pairs
        )
        cost += len(filling.values) * fitted_cost(gain, rows)
        cost += _COST_PER_GROUP * parameters * (len(self._solver.grouping) - 1)
        return cost + objective.misfit(loss)

    def _doubt(self, solution: Solution, loss: float) -> float:
        """What it costs that it may be undefined. It is infinite for one that is not admitted."""
        constraints, misfit = self._spec.constraints, self._objective.misfit
        programs = [*map(solution.template.filled, solution.values)]
        if any(shape_breach(each, constraints, self._ranges) for each in programs):
            return math.inf
        mode = constraints.interval_arithmetic
        if not mode or all(is_defined(each, self._ranges) for each in programs):
            return 0.0
        loss = max(loss, self._objective.exact_loss)
        return math.inf if mode is True else misfit(_DOUBT_FACTOR * loss) - misfit(loss)

    @dispensable("scoring a formula")
    def _try(self, filling: Filling) -> Member | None:
        solution, indices = self._solution(filling)
        if (loss := self._loss(solution)) == math.inf:
            return None
        filling = self._holes.refilled(filling, indices, solution.typical_values)
        size = self._spec.constraints.complexity(solution.template.program)
        length, held = self._length(filling, len(indices), loss), self._members.get(size)
        to_beat = held.length if held else math.inf
        if length < to_beat and (length := length + self._doubt(solution, loss)) < to_beat:
            self._members[size] = Member(filling, size, loss, length)
        elif length == math.inf and self._spec.constraints.shape:
            own = Member(filling, size, loss, self._length(filling, len(indices), loss))
            self._refused[size] = min(self._refused.get(size, own), own, key=lambda m: m.length)
        return Member(filling, size, loss, length)

    def add(self, fillings: Iterable[Filling]) -> None:
        for filling in dict.fromkeys(fillings):
            self._try(filling)

    def simplify(self, trials: float, is_late: Callable[[], bool]) -> None:
        """Step to the best neighbour of the first kind that helps, the best members first."""
        most = self.trials + trials
        while self.trials < most and not is_late():
            limit = self.least_length() + _WITHIN_REACH
            members = sorted(self._members.values(), key=lambda each: each.length)
            if not (
                member := next((m for m in members if self._is_new(m) and m.length < limit), None)
            ):
                return
            error, seen = member.loss / self._objective.baseline_loss, {member.filling.bodies}
            for kind in self.forms.neighbours(member.filling, error):
                found = list[Member | None]()
                for filling in kind:
                    if self.trials >= most or is_late():
                        return
                    is_shorter = self._length(filling, 0, member.loss) < self._length(
                        member.filling, 0, member.loss
                    )
                    if is_shorter and filling.bodies not in seen:
                        seen.add(filling.bodies)
                        self.trials += 1
                        found.append(self._try(filling))
                if any(each and each.length < member.length - _LEAST_GAIN for each in found):
                    break
            self._visited.add(self._key(member))

    @staticmethod
    def _key(member: Member) -> tuple[Program, ...]:
        return tuple(round_constants(each, 12) for each in member.filling.bodies)

    def _is_new(self, member: Member) -> bool:
        return self._key(member) not in self._visited

    def review_noise(self) -> bool:
        """Work out the best filling's noise. If that is new, refit the front and return True."""
        if not 0 < self.relative_loss() < math.inf or self._spec.loss.is_squared:
            return False
        solution = self._solution(self._best().filling)[0]
        reference: Noise | Floats = self._solver.outputs(solution)
        if self._row_loss:
            noise = LossObjective(self._working, self._row_loss, cast(Any, reference)).noise
        else:
            solution = replace(solution, varies=solution.varies & (len(solution.values) > 1))
            fit = NoiseFitter(self._working, self._spec).fitted(solution, ROUGHLY)
            reference = noise = fit.solver.objective.noise
        is_first = self._row_loss and self._reference is None
        if noise.distance(self.noise) <= MATERIAL_DISTANCE and not is_first:
            return False
        front = self.front()
        self._start(reference)
        self.add(each.filling for each in front)
        return True

    def _formula(self, member: Member) -> UserProgram:
        template, values, _ = self._holes.filled(member.filling)
        return cast(UserProgram, template.filled(values))

    def most_accurate(self) -> Record:
        rows = self._working
        if not self._members:
            program = cast(
                UserProgram, self._form.template.filled(np.nan_to_num(self._form.starts))
            )
            return Record(program, rows.variables, False, math.inf, -math.inf)
        if not (self._progress and self._progress[0] is (best := self._best())):
            best = self._best()
            outputs = self._solver.outputs(self._solution(best.filling)[0])
            loss = self._row_loss
            errors = rows.errors_of(loss.predictions(outputs) if loss else outputs)
            record = Record(self._formula(best), rows.variables, False, *errors)
            self._progress = (
                best,
                replace(record, mean_loss=(loss.name, loss.reported(outputs)) if loss else None),
            )
        return self._progress[1]

    def front_programs(self) -> list[UserProgram]:
        return [*map(self._formula, self.front())]

    def state(self) -> dict[str, Any]:
        def stored(member: Member) -> list[Any]:
            bodies, values = member.filling
            return [stored_programs(bodies), [*values], *member[1:]]

        reference = self._reference
        return {
            "noise": [reference.floor, reference.factors] if isinstance(reference, Noise) else None,
            "outputs": None if isinstance(reference, Noise) else reference,
            "members": [*map(stored, self._members.values())],
            "refused": [*map(stored, self._refused.values())],
            "trials": self.trials,
            "visited": [*map(stored_programs, self._visited)],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._start(Noise(*state["noise"]) if state["noise"] else state["outputs"])
        self.trials = state["trials"]
        self._visited = {tuple(restored_programs(each)) for each in state["visited"]}
        for members, key in (self._members, "members"), (self._refused, "refused"):
            for bodies, values, size, *rest in state[key]:
                filling = Filling(tuple(restored_programs(bodies)), tuple(values))
                members[size] = Member(filling, size, *rest)

    def _finished(
        self, member: Member, spec: SearchSpec, out_of_time: Callable[[], bool]
    ) -> Results:
        filling = self.forms.tidied(member.filling)
        template, values, indices = self._holes.filled(filling)
        own = self._form.names
        named = [own[index] for index in indices if index < len(own)]
        names = (*named, *parameter_names(len(indices) - len(named), [*own, *self._data.variables]))
        form = BoundForm(template, names, values, self._ranges_of(indices))
        kind = LossTemplatePipeline if spec.loss.by_row else TemplatePipeline
        pipeline = kind(self._data, form, spec, np.random.default_rng(spec.tuning.seed))
        pipeline.champions = [values]
        results = pipeline.results(out_of_time)
        results = within_shape(results, spec.constraints, self._ranges, form.ranges)
        record = results.chosen
        assert record.estimates
        filling = self._holes.refilled(filling, indices, record.estimates.values[0])
        texts = self.forms.texts(filling, self._data.variables, record.digits)
        is_own = record.estimates.varies[len(named) :].any()
        return replace(
            results, holes=[f"{text} in the first group" if is_own else text for text in texts]
        )

    def _admit_refused(self, out_of_time: Callable[[], bool]) -> None:
        """Those that are still the best with constants that keep the shape."""
        members = sorted(self._refused.values(), key=lambda each: each.length)[:_FINALISTS]
        if members and not self._members:
            # Where the rows go against the shape, constants may be all that keeps to it.
            bodies = ((constant(math.e),),) * len(self._holes.arities)
            if last := self._try(members[0].filling._replace(bodies=bodies)):
                members.append(last._replace(length=self._length(last.filling, 0, last.loss)))
        for member in members:
            if self._members and (member.length > self.least_length() or out_of_time()):
                return
            with (
                suppress(InputError),
                dispensable("finishing a formula"),
                np.errstate(all="ignore"),
            ):
                record = self._finished(member, self._spec, out_of_time).chosen
                if not shape_breach(record.program, self._spec.constraints, self._ranges):
                    rows, misfit = self._objective.data, self._objective.misfit
                    loss = self._objective.loss(record.outputs(rows.X, rows.groups))
                    length = member.length + misfit(loss) - misfit(member.loss)
                    if length < self.least_length():
                        self._members[member.size] = member._replace(loss=loss, length=length)

    def _choice(
        self, front: list[Member], out_of_time: Callable[[], bool]
    ) -> tuple[Member, Results]:
        """The smallest member that none beats decisively, among those that can be finished."""
        while True:
            limit = min(each.length for each in front) + _DECISIVE
            chosen = next(each for each in front if each.length <= limit)
            front = [each for each in front if each is not chosen]
            with dispensable("finishing a formula") if front else nullcontext():
                return chosen, self._finished(chosen, self._spec, out_of_time)

    def results(self, out_of_time: Callable[[], bool]) -> Results:
        """The noise that the choice leaves also ranks the rest of the front."""
        if self._data.groups is None:
            self._admit_refused(out_of_time)
        if not (front := self.front()):
            cause = "none can be proved to keep to monotone and prediction_range"
            raise InputError(
                f"no way to fill the holes was found: {cause if self._refused else NOT_FINITE}"
            )
        chosen, results = self._choice(front, out_of_time)
        objective, records = results.objective, [results.chosen]
        others = [
            each
            for each in self._objective.front(m for _, m in sorted(self._members.items()))
            if each is not chosen
        ]
        for member in others[:: len(others) // _FINALISTS + 1]:
            if out_of_time():
                break
            with (
                suppress(InputError),
                dispensable("finishing a formula"),
                np.errstate(all="ignore"),
            ):
                record = self._finished(member, self._spec, lambda: True).chosen
                loss = objective.loss(record.outputs(objective.data.X, objective.data.groups))
                records.append(
                    replace(record, weighted_error=None if objective.is_squared_error else loss)
                )
        return replace(results, front=front_through(records, results.chosen))
