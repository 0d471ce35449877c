"""This module prints the results of `gpusr score`, as a table or as JSON."""

import json
import math
from collections.abc import Sequence
from decimal import Decimal

from gpusr.cli.fit_output import constants_of, constants_text, finite, summary_of
from gpusr.model.alignment import aligned
from gpusr.model.front import HEADINGS, definitions_of, measures_of, r2_text
from gpusr.model.loading import model_of
from gpusr.refine.user_formulas import FormulaScore, probabilities


def _shows_constants(score: FormulaScore, refit: bool) -> bool:
    """Return whether the formula has named constants that are new, or that its text omits."""
    estimates = score.record.estimates
    return bool(estimates and (refit or estimates.varies.any()))


def _square_text(root: float) -> str:
    is_beyond_floats = 0 < root < math.inf and not 0 < root * root < math.inf
    return f"{Decimal(root) ** 2 if is_beyond_floats else root * root:.4g}"


def _cells(score: FormulaScore, probability: float | None, refit: bool) -> dict[str, str]:
    record, model, aicc = score.record, model_of(score.record), score.aicc
    cells = {"size": str(record.size), "fitted": str(score.constants)}
    cells |= {HEADINGS.get(key, key): f"{value:.4g}" for key, value in measures_of(record).items()}
    if not record.classes:
        cells |= {HEADINGS["mse"]: _square_text(record.rmse), HEADINGS["r2"]: r2_text(record.r2)}
        cells["scaled R²"] = r2_text(score.scaled.r2) if score.scaled else "-inf"
    if probability is not None:
        cells["AICc"] = "-" if aicc is None else f"{aicc:{'.2f' if abs(aicc) < 1e9 else '.4g'}}"
        cells["probability"] = f"{probability:.3g}"
    note = f"  (not finite on {score.undefined_rows:,} row(s))" if score.undefined_rows else ""
    return cells | {"formula": f"{model if refit else model.formula}{note}"}


def text_report(scores: Sequence[FormulaScore], refit: bool) -> str:
    rows = [_cells(s, p, refit) for s, p in zip(scores, probabilities(scores), strict=True)]
    lines = [aligned([[*rows[0]], *([*row.values()] for row in rows)])]
    lines += definitions_of([model_of(score.record) for score in scores])
    for score in scores:
        lines += constants_text(model_of(score.record)) if _shows_constants(score, refit) else []
    return "\n".join(lines)


def json_report(scores: Sequence[FormulaScore], refit: bool, target: str) -> str:
    entries = [
        {
            **summary_of(model := model_of(score.record)),
            "scaled_r2": score.scaled and score.scaled.r2,
            "scaled_mse": score.scaled and finite(score.scaled.rmse * score.scaled.rmse),
            "undefined_rows": score.undefined_rows,
            "fitted": score.constants,
            "aicc": score.aicc,
            "probability": probability,
            **(constants_of(model) if _shows_constants(score, refit) else {}),
        }
        for score, probability in zip(scores, probabilities(scores), strict=True)
    ]
    return json.dumps({"target": target, "formulas": entries})
