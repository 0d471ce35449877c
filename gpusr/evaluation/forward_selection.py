"""Chooses the few of many columns that explain a target, by Chen and Chen's extended BIC."""

import math

import numpy as np

from gpusr.expression.reference import Floats

# What is left of a column or of the target within this share of its squared length is rounding.
_SPENT = 1e-12


def forward_path(columns: Floats, residuals: Floats, most: int) -> tuple[list[int], list[float]]:
    """Up to `most` columns, each the best to add, and the squared error from none of them on."""
    least_squares, floor = _SPENT * np.square(columns).sum(axis=0), _SPENT * residuals @ residuals
    chosen: list[int] = []
    errors = [float(residuals @ residuals)]
    while len(chosen) < most and errors[-1] > floor:
        squares = np.square(columns).sum(axis=0)
        gains = np.square(residuals @ columns) / np.where(squares > least_squares, squares, np.inf)
        if not gains[best := int(gains.argmax())] > 0:
            break
        direction = columns[:, best] / math.sqrt(squares[best])
        residuals = residuals - direction * (direction @ residuals)
        columns = columns - np.outer(direction, direction @ columns)
        chosen.append(best)
        errors.append(float(max(residuals @ residuals, floor)))
    return chosen, errors


def forward_selection(columns: Floats, target: Floats, most: int) -> list[int]:
    """Up to `most` columns that, with an intercept, give the least extended BIC."""
    rows, count = columns.shape
    if not rows or not (residuals := target - target.mean()).any():
        return []
    chosen, errors = forward_path(columns - columns.mean(axis=0), residuals, most)
    penalties = np.arange(len(errors)) * math.log(rows * count * count)
    return sorted(chosen[: (rows * np.log(errors) + penalties).argmin()])
