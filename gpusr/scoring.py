"""The user's own formulas on a table: their errors in float64, and their constants fitted."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpusr.backends.cpu import CpuBackend
from gpusr.backends.signatures import MAX_FITTED
from gpusr.errors import InputError
from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.regression import WHOLE, Regression
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.program import Program, constant, definitions_in
from gpusr.expression.reference import evaluate
from gpusr.model.storage import Record
from gpusr.options import Options
from gpusr.search.sampling import representative
from gpusr.search.verification import Verifier

# The formula as it was typed is one start. The others have each constant times a random factor.
_STARTS, _SPREADS = 96, (0.3, 1.0, 4.0)
_ITERATIONS, _TOLERANCE = 100, 1e-14
_SAMPLE_ROWS = 2048
# Another start must be this much better, so that the constants keep the roles that they were given.
_CLEARLY_BETTER = 0.999


@dataclass(frozen=True)
class Verdict:
    record: Record
    """Its errors are infinite if it is not finite on some row."""
    undefined_rows: int
    scaled: Record | None
    """With its least-squares slope and intercept."""


class Judge:
    def __init__(self, data: Dataset) -> None:
        self._data = data.weighted_rows()
        self._verifier = Verifier(self._data, Options())

    def verdict(self, program: Program) -> Verdict:
        outputs = evaluate(program, self._data.X)
        undefined = int((~np.isfinite(outputs)).sum())
        rmse, r2 = self._data.errors_of(outputs)
        record = replace(self._verifier.record(program, rmse), r2=r2)
        if undefined or not math.isfinite(rmse):
            return Verdict(record, undefined, None)
        scaled = self._verifier.verify(program) or self._verifier.constant_model()
        return Verdict(self._verifier.with_display_digits(record), 0, scaled)

    def refitted(self, program: Program) -> Program:
        """By Levenberg-Marquardt from many starts on a sample, and then on all rows."""
        count = sum(node.name == "constant" for node in program)
        if count > MAX_FITTED:
            raise InputError(f"a formula has {count} constants, and {MAX_FITTED} can be fitted")
        if not count:
            return program
        rng = np.random.default_rng(0)

        def shaken(spread: float) -> Program:
            sizes = np.exp(rng.normal(0, spread, len(program)))
            factors = sizes * np.where(rng.random(len(program)) < spread / 10, -1, 1)
            return tuple(
                constant(min(max((node.operand or 1) * factor, -1e300), 1e300))
                if node.name == "constant"
                else node
                for node, factor in zip(program, factors.tolist(), strict=True)
            )

        starts = [program, *(shaken(_SPREADS[i % len(_SPREADS)]) for i in range(_STARTS - 1))]
        sample = representative(self._data, _SAMPLE_ROWS, rng)
        found = self._best(starts, sample)
        return self._best([program, found], self._data)

    def _best(self, programs: list[Program], data: Dataset) -> Program:
        alphabet, losses = Alphabet(definitions_in(programs[0])), np.empty(len(programs))
        tensors, fingerprints = alphabet.pack(programs), np.empty(len(programs), np.uint64)
        regression = Regression(CpuBackend(), data.X, data.y, data.weights, alphabet=alphabet)
        regression.fit(
            tensors, WHOLE, losses, fingerprints, iterations=_ITERATIONS, tolerance=_TOLERANCE
        )
        exact = (self._verifier.exact_rmse / regression.unit) ** 2
        is_close = losses * _CLEARLY_BETTER <= max(losses.min(), exact)
        return alphabet.programs(tensors)[int(is_close.argmax())]
