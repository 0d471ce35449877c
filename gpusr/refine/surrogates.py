"""`Surrogates` holds the formulas with minimax constants, and picks one within a tolerance.

A search minimises squares, of errors in units of the tolerance. No constants have a greatest error
below the least RMS error, so only the candidates whose RMS error is within it need a minimax fit.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from gpusr.data.dataset import Dataset
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
from gpusr.expression.fitted import Fitted, is_per_group
from gpusr.expression.formula import Formula
from gpusr.expression.program import constant, round_constants
from gpusr.expression.reference import evaluate
from gpusr.expression.tidying import tidy
from gpusr.model.record import ALL_DIGITS, Record
from gpusr.refine.archive import Candidate
from gpusr.refine.failures import skip_on_failure
from gpusr.refine.finishing.uncertainty import without_errors
from gpusr.refine.fitting.minimax import minimax
from gpusr.refine.pipeline import Pipeline
from gpusr.refine.results import Results, front_through
from gpusr.refine.verification import MIN_DIGITS
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.tolerance import Tolerance

# A search gets no credit for errors far below this share of the tolerance.
_SIGMA = 0.25
# Rounding for display may add this share to the greatest error.
_DISPLAYED = 0.01
# The front has so many members beyond the choice, since each takes a minimax fit.
_FURTHER = 3
# The search ends once the simplest formula within the tolerance has stood for this age.
_PATIENCE = 400


class Surrogate(NamedTuple):
    formula: Formula
    """The formula, in the user's columns."""
    complexity: int
    error: float


def with_tolerance(rows: Dataset, tolerance: Tolerance) -> Dataset:
    """Return the rows with error bars that follow the tolerance. Every row counts alike."""
    sigma = _SIGMA * tolerance.size * tolerance.units(rows.y)
    return replace(rows, sigma=sigma, weights=rows.weights**0)


def _with_free_numbers(formula: Formula, has_units: bool) -> Formula:
    """Give each number a parameter of its own, which adds no node.

    A whole exponent stays, since its base may be negative, and with units so does any exponent.
    """
    nodes = [*formula.marked]
    for place, (name, value) in enumerate(nodes):
        is_exponent = [node.name for node in nodes[place + 1 : place + 2]] == ["pow"]
        stays = is_per_group(value) or (is_exponent and (has_units or value % 1 == 0))
        if name == "constant" and not stays:
            nodes[place] = constant(Fitted(float(value)))
    return Formula.of((*nodes,), formula.template.columns, [(*nodes,)])


class Surrogates:
    def __init__(self, pipeline: Pipeline, tolerance: Tolerance) -> None:
        self._tolerance, self._pipeline = tolerance, pipeline
        self._by_complexity: dict[int, Surrogate] = {}
        self._tried: dict[int, float] = {}
        """The least loss that has been tried at each size."""
        self._waited = 0.0
        """The age of the simplest formula within the tolerance."""

    @property
    def simplest(self) -> Surrogate | None:
        """The least complex formula that is within the tolerance, if any is."""
        within = (s for s in self._by_complexity.values() if s.error <= self._tolerance.size)
        return min(within, key=lambda surrogate: surrogate.complexity, default=None)

    def _error(self, outputs: Any) -> float:
        return float(self._tolerance.errors(self._pipeline.data, outputs).max())

    def _keep(self, formula: Formula) -> None:
        rows, syntax = self._pipeline.data, self._pipeline.structure.spec.syntax
        error = self._error(formula.outputs(rows.X, rows.groups))
        held = self._by_complexity.get(complexity := syntax.complexity(formula.program))
        if error < (held.error if held else math.inf):
            self._by_complexity[complexity] = Surrogate(formula, complexity, error)

    def _is_allowed(self, formula: Formula, candidate: Candidate) -> bool:
        structure, lengths = self._pipeline.structure, self._pipeline.archive.lengths
        kinds = (each for each in structure.spec.constraints if each.depends_on_values)
        if any(each.violation(formula, structure.variables.user_ranges) for each in kinds):
            return False
        return candidate.has_pole or not lengths.pole_cost(formula, candidate.loss)

    def _fit(self, candidate: Candidate, cutoff: float, must_stop: Callable[[], bool]) -> None:
        pipeline, formula = self._pipeline, candidate.formula
        structure, rows = pipeline.structure, pipeline.data
        self._keep(formula := pipeline.on_all_rows(structure.tidied(formula), must_stop))
        if candidate.loss <= pipeline.likelihood.exact_loss:
            return
        is_searched, has_units = not structure.spec.form.template, bool(structure.spec.units)
        formula = _with_free_numbers(formula, has_units) if is_searched else formula
        formula = minimax(formula, rows, cutoff, must_stop)
        if is_searched and not formula.varies.any():
            program = tidy(formula.program, structure.spec.syntax.operators)
            formula = _with_free_numbers(Formula.of(program, formula.template.columns), has_units)
        if self._is_allowed(formula, candidate):
            self._keep(formula)

    def _fit_all(
        self, candidates: Iterable[Candidate], cutoff: float, must_stop: Callable[[], bool]
    ) -> None:
        for candidate in candidates:
            with skip_on_failure("fitting a formula for the least greatest error"):
                self._fit(candidate, cutoff, must_stop)

    def has_converged(self) -> bool:
        return bool(self.simplest) and self._waited >= _PATIENCE

    def review(self, must_stop: Callable[[], bool], elapsed: float = 0) -> None:
        """Fit each new candidate that may be within the tolerance, and simpler than any so far."""
        self._waited += elapsed
        archive, likelihood = self._pipeline.archive, self._pipeline.likelihood
        for size, candidate in sorted(archive.by_size.items()):
            if must_stop() or (self.simplest and size >= self.simplest.complexity):
                return
            is_new = candidate.loss < self._tried.get(size, math.inf)
            if is_new and candidate.loss <= likelihood.expected_loss / _SIGMA:
                self._tried[size] = candidate.loss
                simplest = self.simplest
                self._fit_all([candidate], 1 / _SIGMA, must_stop)
                self._waited *= self.simplest is simplest

    def _record(self, surrogate: Surrogate) -> Record:
        rows, (formula, complexity, error) = self._pipeline.data, surrogate
        table, program = formula.table(rows.X, rows.groups), formula.program
        limit = max((1 + _DISPLAYED) * error, 1e-15 * self._error(0 * rows.y))
        limit = min(limit, self._tolerance.size) if error <= self._tolerance.size else limit
        enough = (
            count
            for count in range(MIN_DIGITS, ALL_DIGITS)
            if self._error(evaluate(round_constants(program, count), table)) <= limit
        )
        return Record(
            UserProgram(program),  # type: ignore[arg-type]
            rows.variables,
            rows.names is not None,
            *rows.errors_of(evaluate(program, table)),
            digits=next(enough, ALL_DIGITS),
            surcharge=complexity - len(program),
            weighted_error=error,
            estimates=without_errors(formula, rows),
            tolerance=self._tolerance,
        )

    def most_accurate(self) -> Record:
        return self._pipeline.most_accurate()

    def front_programs(self) -> list[UserProgram]:
        simplest: Any = [self.simplest.formula.typical] if self.simplest else []
        return [*self._pipeline.front_programs(), *simplest]

    def results(self, is_late: Callable[[], bool]) -> Results:
        """Choose the simplest formula within the tolerance, or else the closest."""
        self.review(is_late)
        pipeline = self._pipeline
        front = [candidate for candidate in pipeline.archive.front() if candidate.loss < math.inf]
        needed = self.simplest.complexity if self.simplest else math.inf
        front = front[: sum(candidate.size <= needed for candidate in front) + _FURTHER][::-1]
        # If none is within the tolerance, the closest is the answer, however late it is.
        self._fit_all(front[:1], math.inf, is_late if self.simplest else bool)
        self._fit_all(front[1:], math.inf, is_late)
        if not self._by_complexity:
            raise InputError(
                "no formula was found that is finite on every row, and keeps the rules"
            )
        chosen = self.simplest or min(self._by_complexity.values(), key=lambda s: s.error)
        records = {each: self._record(each) for each in self._by_complexity.values()}
        front_records = front_through(records.values(), records[chosen])
        remarks = pipeline.structure.hole_texts(chosen.formula, records[chosen].digits)
        return Results(front_records, records[chosen], Gaussian(pipeline.data), remarks=remarks)

    def state(self) -> list[Any]:
        formulas = [each.formula.stored() for each in self._by_complexity.values()]
        return [formulas, [[*pair] for pair in self._tried.items()], self._waited]

    def restore(self, state: list[Any]) -> None:
        for stored in state[0]:
            self._keep(Formula.restored(stored))
        self._tried, self._waited = dict(state[1]), state[2]
