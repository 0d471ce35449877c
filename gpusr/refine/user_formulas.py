"""This module scores the user's own formulas on a table, as they are and with scaling."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.variables import UserProgram
from gpusr.expression.reference import evaluate
from gpusr.model.record import Record
from gpusr.refine.verification import Verifier
from gpusr.spec.form import Form
from gpusr.spec.likelihoods.gaussian import Gaussian


@dataclass(frozen=True)
class FormulaScore:
    record: Record
    """The formula's record, whose errors are infinite if the formula is not finite on some row."""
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
        record = verifier.with_display_digits(record)
        return FormulaScore(record, 0, verifier.record(scaled.program))
