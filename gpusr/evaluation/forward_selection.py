"""Choose the few of many columns that explain a target, by Chen and Chen's extended BIC."""

import math

import numpy as np

from gpusr.expression.reference import Floats

# A residual of a column or of the target is rounding error if it has at most this share of the
# original squared length.
_ROUNDING = 1e-12


def forward_path(columns: Floats, residuals: Floats, most: int) -> tuple[list[int], list[float]]:
    """Choose up to `most` columns greedily, and return them with the squared errors.

    The first error is that of no column, and each later one follows the addition of a column.
    """
    column_floors = _ROUNDING * np.square(columns).sum(axis=0)
    floor = _ROUNDING * residuals @ residuals
    chosen: list[int] = []
    errors = [float(residuals @ residuals)]
    while len(chosen) < most and errors[-1] > floor:
        squares = np.square(columns).sum(axis=0)
        gains = np.square(residuals @ columns) / np.where(squares > column_floors, squares, np.inf)
        if not gains[best := int(gains.argmax())] > 0:
            break
        direction = columns[:, best] / math.sqrt(squares[best])
        residuals = residuals - direction * (direction @ residuals)
        columns = columns - np.outer(direction, direction @ columns)
        chosen.append(best)
        errors.append(float(max(residuals @ residuals, floor)))
    return chosen, errors


def forward_selection(columns: Floats, target: Floats, most: int) -> list[int]:
    """Return up to `most` columns that, with an intercept, give the least extended BIC."""
    rows, count = columns.shape
    if not rows or not (residuals := target - target.mean()).any():
        return []
    chosen, errors = forward_path(columns - columns.mean(axis=0), residuals, most)
    penalties = np.arange(len(errors)) * math.log(rows * count * count)
    return sorted(chosen[: (rows * np.log(errors) + penalties).argmin()])
