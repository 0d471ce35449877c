"""This module solves a small least-squares problem, some of whose unknowns are linear.

Those are solved again after each step of the others. Plain Levenberg-Marquardt would crawl along
the curved valleys in which profiles lie.
"""

from collections.abc import Callable

import numpy as np

from gpusr.expression.formula import Mask
from gpusr.expression.reference import Floats
from gpusr.model.estimates import lengths

_MOST_STEPS, _LEAST_GAIN = 50, 1e-6
_DAMPINGS = (0.0, *np.geomspace(1e-5, 1e3, 9).tolist())


def _step(residuals: Floats, slopes: Floats, are_free: Mask, dampings: Floats) -> Floats:
    sizes = lengths(slopes.T)
    scales = are_free / np.where(sizes > 0, sizes, 1)
    table = np.vstack([np.nan_to_num(slopes * scales), np.diag(dampings)])
    return np.asarray(scales * np.linalg.lstsq(table, np.append(residuals, 0 * dampings))[0])


def least_squares(
    linearised: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    are_linear: Mask,
    bounds: Floats,
) -> tuple[Floats, bool]:
    """Return the best values within the bounds [2, unknowns], and whether the fit converged.

    `linearised` gives the residuals, which are in standard deviations, and the outputs' slopes.
    """

    def tried(values: Floats) -> tuple[float, Floats, Floats, Floats]:
        residuals, slopes = linearised(values := values.clip(*bounds))
        return (
            float(np.nan_to_num(residuals @ residuals, nan=np.inf, posinf=np.inf)),
            values,
            residuals,
            slopes,
        )

    def free_at(values: Floats, residuals: Floats, slopes: Floats) -> Mask:
        return np.asarray(np.where(residuals @ slopes < 0, values > bounds[0], values < bounds[1]))

    best, first = tried(start), 0
    for _ in range(_MOST_STEPS if best[0] < np.inf else 0):
        squares, values, residuals, slopes = best
        for place in range(first, len(_DAMPINGS)):
            dampings = _DAMPINGS[place] * (~are_linear | (_DAMPINGS[place] > 1))
            trial = tried(values + _step(residuals, slopes, free_at(*best[1:]), dampings))
            if trial[0] < np.inf and are_linear.any() and not are_linear.all():
                moves = _step(*trial[2:], are_linear & free_at(*trial[1:]), 0 * dampings)
                trial = min(trial, tried(trial[1] + moves), key=lambda each: each[0])
            if trial[0] < squares + _LEAST_GAIN / 2:
                best, first = trial, max(place - 1, 0)
                break
        if not best[0] < squares - _LEAST_GAIN:
            return best[1], True
    return best[1], False
