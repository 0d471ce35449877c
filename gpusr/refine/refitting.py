"""Turns normal forms into programs, and fits their constants in float64 on the CPU."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from gpusr.backends.cpu import CpuBackend
from gpusr.data.variables import ShiftedProgram, VariableMap
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.intervals import is_defined
from gpusr.expression.algebra import Sum, apply, number, times, total
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Node, variables_in
from gpusr.expression.reference import evaluate
from gpusr.expression.simple_numbers import simple_cost
from gpusr.refine import thresholds
from gpusr.refine.building import ConstrainedBuilder
from gpusr.refine.dimensional_forms import FittedPowers
from gpusr.refine.knowledge import is_pure
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

Fit = tuple[ShiftedProgram, float]

_ITERATIONS = 12
# A function counts as a line if that leaves this share of its spread, on so many rows.
_STRAIGHT, _SAMPLE_ROWS = 0.05, 128
# A fit ends once a step promises less than this gain in log likelihood.
_NEGLIGIBLE_GAIN = 1e-3


class Refitter:
    def __init__(self, objective: Objective, spec: SearchSpec, variables: VariableMap) -> None:
        self._structure, self._constraints = spec.structure, spec.constraints
        self._variables, self._builder = variables, ConstrainedBuilder(spec.constraints)
        self.has_steps = "step" in spec.constraints.operators
        self._iterations = _ITERATIONS if spec.tuning.uses("constants") else 0
        X = variables.shifted_values(objective.data.X)
        self._objective, self._X, self._powers = objective, X, None
        if units := spec.constraints.units:
            self._powers = FittedPowers(units.matrix[variables.shifted_columns])
        self._sample = X[:: len(X) // _SAMPLE_ROWS + 1].copy()
        self._fitter = Fitter(
            CpuBackend(spec.tuning.threads),
            X,
            objective.data.y,
            objective.weights,
            alphabet=spec.constraints.alphabet,
        )

    def form_of(self, program: ShiftedProgram) -> Sum:
        return self._grouped(self._variables.shifted_form(program))

    def _grouped(self, form: Sum) -> Sum:
        return self._powers.grouped(form) if self._powers else form

    def recentred(self, program: ShiftedProgram) -> Iterator[Sum]:
        """Its form over the shifted copies, if there are any."""
        if self._variables.log_offsets:
            with suppress(ArithmeticError):
                yield self._variables.recentred_form(program)

    def line_for(self, form: Sum) -> Sum | None:
        """The line, with one kink at most, that a form in one variable is close to on the rows."""
        with suppress(ArithmeticError), np.errstate(all="ignore"):
            program = self._builder.build(form)[0]
            if len(indices := variables_in(program)) != 1:
                return None
            x, values = self._sample[:, indices[0]], evaluate(program, self._sample)
            variable = self.form_of(ShiftedProgram((Node("variable", indices[0]),)))
            for kink in (None, *x[[values.argmin(), values.argmax()]].tolist()):
                column = x if kink is None else np.abs(x - kink)
                centred = column - column.mean()
                slope = float(centred @ values / (centred @ centred))
                if np.std(values - slope * centred) < _STRAIGHT * np.std(values):
                    line = (
                        variable if kink is None else apply("abs", total((variable, number(-kink))))
                    )
                    offset = number(float(values.mean() - slope * column.mean()))
                    return total((times(line, slope), offset))
        return None

    def is_defined(self, program: ShiftedProgram) -> bool:
        """Throughout the ranges, if intervals are checked at all."""
        is_checked = self._constraints.interval_arithmetic
        return is_defined(program, self._variables.shifted_ranges if is_checked else None)

    def program_of(self, form: Sum) -> ShiftedProgram | None:
        """The form as a program, or None if no way to write it meets the constraints."""
        structure, constraints = self._structure, self._constraints
        try:
            nodes, size = self._builder.build(
                self._grouped(form), structure.free_coefficients, structure.has_intercept
            )
        except ArithmeticError:
            return None
        program = ShiftedProgram(nodes)
        is_allowed = (
            size + constraints.surcharge(program) <= constraints.size_limit
            and len(self._variables.shifted_to_user(program)) <= MAX_SIZE
            and not constraints.violation(program)
            and is_pure(program, constraints, self._variables)
        )
        return program if is_allowed else None

    def fit_closely(self, program: ShiftedProgram) -> Fit | None:
        """For a likely answer. Least squares need no more effort for that."""
        return self.fit([program])[0]

    def fit(
        self,
        programs: Sequence[ShiftedProgram],
        cutoffs: Sequence[float] | None = None,
        is_fixed: Callable[[float], bool] = lambda _: False,
    ) -> list[Fit | None]:
        """Each program with its fitted constants and its loss, or None if it is undefined.

        Simple and fixed numbers stay. A fit ends early if its loss cannot reach its cutoff.
        """
        fits = self._fitted(programs, cutoffs, is_fixed)
        if not self.has_steps:
            return fits
        return [fit and self._with_thresholds(fit, is_fixed) for fit in fits]

    def fit_each(self, programs: Sequence[ShiftedProgram]) -> list[Fit | None]:
        """As `fit` would fit each alone."""
        return self.fit(programs)

    def _with_thresholds(self, fit: Fit, is_fixed: Callable[[float], bool]) -> Fit:
        y, shares = self._objective.data.y, self._objective.shares
        unit = self._objective.baseline_loss
        for _ in range(thresholds.ROUNDS * thresholds.has_step(fit[0])):
            template, values = thresholds.with_thresholds(fit[0], self._X.shape[1])
            found = thresholds.placed(
                template,
                self._X,
                values,
                [index for index, value in enumerate(values.tolist()) if not is_fixed(value)],
                lambda outputs: shares * np.square((y - outputs) / unit),
                may_snap=self._structure.snap,
            )
            if (found == values).all():
                break
            fit = self._fitted([ShiftedProgram(template.filled(found))], None, is_fixed)[0] or fit
        return fit

    def _fitted(
        self,
        programs: Sequence[ShiftedProgram],
        cutoffs: Sequence[float] | None,
        is_fixed: Callable[[float], bool],
    ) -> list[Fit | None]:
        if not programs:
            return []
        results = self._fitter.results(
            programs,
            iterations=self._iterations,
            tolerance=2 * _NEGLIGIBLE_GAIN / self._fitter.rows,
            cutoffs=cutoffs,
            is_frozen=lambda value: is_fixed(value) or simple_cost(value) is not None,
            ranges=self._constraints.domain(self._variables.shifted_ranges),
        )
        return [
            (ShiftedProgram(each.program), each.error) if math.isfinite(each.error) else None
            for each in results
        ]
