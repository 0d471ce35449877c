"""The user's own formulas on a table: their errors in float64, and their constants fitted."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from gpusr.backends.cpu import CpuBackend
from gpusr.backends.signatures import MAX_FITTED
from gpusr.data.dataset import Dataset
from gpusr.data.sampling import representative
from gpusr.data.variables import UserProgram
from gpusr.errors import InputError
from gpusr.evaluation.fitter import Fitter
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.printing import to_text
from gpusr.expression.program import (
    Program,
    constant,
    constants_in,
    definitions_in,
    round_constants,
)
from gpusr.expression.reference import evaluate
from gpusr.model.record import Record
from gpusr.refine.fitting.solver import FULLY, Solver
from gpusr.refine.verification import Verifier
from gpusr.spec.form import Form
from gpusr.spec.likelihoods.gaussian import Gaussian

# The formula as it was typed is one start. The others have each constant times a random factor.
_STARTS, _SPREADS = 96, (0.3, 1.0, 4.0)
_ITERATIONS, _TOLERANCE = 100, 1e-14
_SAMPLE_ROWS = 2048
_SHOWN_DIGITS = 4
# Another start must be this much better, so that the constants keep the roles that they were given.
_CLEARLY_BETTER = math.sqrt(0.999)


@dataclass(frozen=True)
class FormulaScore:
    record: Record
    """Its errors are infinite if it is not finite on some row."""
    undefined_rows: int
    scaled: Record | None
    """The formula with its least-squares slope and intercept."""


class FormulaScorer:
    def __init__(self, data: Dataset) -> None:
        self._data = data.weighted_rows()
        self._verifier = Verifier(Gaussian(self._data))

    def score(self, program: UserProgram) -> FormulaScore:
        verifier, outputs = self._verifier, evaluate(program, self._data.X)
        undefined = int((~np.isfinite(outputs)).sum())
        rmse, r2 = self._data.errors_of(outputs)
        record = replace(verifier.record(program), rmse=rmse, r2=r2)
        if undefined or not math.isfinite(rmse):
            return FormulaScore(record, undefined, None)
        scaled = verifier.scale_and_score(program, Form()) or verifier.constant_model()
        return FormulaScore(
            verifier.with_display_digits(record), 0, verifier.record(scaled.program)
        )

    def refitted(self, program: Program) -> Program:
        """With its constants fitted from many starts on a sample, and then on all rows."""
        count = len(constants_in(program))
        if count > MAX_FITTED:
            raise InputError(f"a formula has {count} constants, and {MAX_FITTED} can be fitted")
        if not count:
            return program
        rng = np.random.default_rng(0)

        def perturbed(spread: float) -> Program:
            sizes = np.exp(rng.normal(0, spread, len(program)))
            factors = sizes * np.where(rng.random(len(program)) < spread / 10, -1, 1)
            return tuple(
                constant(min(max((node.operand or 1) * factor, -1e300), 1e300))
                if node.name == "constant"
                else node
                for node, factor in zip(program, factors.tolist(), strict=True)
            )

        starts = [program, *(perturbed(_SPREADS[i % len(_SPREADS)]) for i in range(_STARTS - 1))]
        sample = representative(self._data, _SAMPLE_ROWS, rng)
        found = self._best(starts, sample)
        return self._converged(self._best([program, found], self._data))

    def _converged(self, program: Program) -> Program:
        """Go on where the kernel's steps ran out, as they do along a narrow valley."""
        with_marks = tuple(
            constant(Fitted(n.operand)) if n.name == "constant" else n for n in program
        )
        formula = Formula.of(with_marks, self._data.X.shape[1])
        solution = Solver(self._verifier.likelihood).solve(formula, replace(FULLY, tolerance=0.001))
        fitted = solution.formula.typical
        if solution.excess < math.inf and not solution.has_converged:
            text = to_text(round_constants(fitted, _SHOWN_DIGITS), self._data.variables)
            advice = "name its constants, so that many starts are tried"
            warnings.warn(f"the fit of {text} has not converged: {advice}", stacklevel=1)
        return fitted

    def _best(self, programs: list[Program], data: Dataset) -> Program:
        """The first of the fitted programs that no other clearly beats."""
        alphabet = Alphabet(definitions_in(programs[0]))
        fitter = Fitter(CpuBackend(), data.X, data.y, data.weights, alphabet=alphabet)
        results = fitter.results(programs, iterations=_ITERATIONS, tolerance=_TOLERANCE)
        least = max(min(each.error for each in results), self._verifier.likelihood.rounding_loss)
        return next(each.program for each in results if each.error * _CLEARLY_BETTER <= least)
