"""Fit many different templates in three launches, each from many starts and on several tables.

Each top-level term of a template must have one linear parameter, which starts at 1. Variable
projection then fits the others, which converges from much farther than a fit of all together.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.signatures import FROZEN
from gpusr.evaluation.linear import Terms
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.expression.alphabet import BUILT_IN
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template

# Each round keeps so many of a fit's starts, after so many iterations.
_ROUNDS, _TOLERANCE = ((2, 3), (1, 20)), 1e-4
_LINEAR_STEPS = 3
_SUM = Terms("sum_of_terms")


class CurveFitter:
    def __init__(self, templates: Sequence[Template], ranges: Floats) -> None:
        """Take the `ranges` of the parameters, [templates, parameters, 2], with any padding."""
        self._packed = BUILT_IN.pack([t.filled(np.zeros(t.parameters)) for t in templates])
        shape = len(templates), self._packed.width
        self._parameters = np.full(shape, -1)
        """The parameter that each node holds, if any."""
        self._firsts = np.zeros(ranges.shape[:2], np.intp)
        """The first node of each parameter."""
        self._nonlinear_ties, self._linear_ties = np.full((2, *shape), FROZEN, np.uint8)
        for row, template in enumerate(templates):
            for parameter, places in enumerate(template.places):
                self._parameters[row, places] = parameter
                ties = self._linear_ties if template.are_linear[parameter] else self._nonlinear_ties
                ties[row, places] = self._firsts[row, parameter] = places[0]
        self._ranges = np.take_along_axis(ranges, self._parameters[..., None], 1)

    def fit(
        self, fitter: StartFitter, templates: NDArray[Any], tables: NDArray[Any], starts: Floats
    ) -> tuple[Floats, Floats]:
        """Fit each of the `templates` to its table, from starts [fits, starts, parameters].

        Return the best values [fits, parameters], and their weighted RMS errors.
        """
        fits, count, _ = starts.shape
        indices, tables = templates.repeat(count), tables.repeat(count)
        programs, parameters = self._packed[indices], self._parameters[indices]
        values = np.take_along_axis(starts.reshape(fits * count, -1), parameters, 1)
        np.copyto(programs.operands, values, where=parameters >= 0)
        for kept, iterations in _ROUNDS:
            rules = self._nonlinear_ties[indices], self._ranges[indices], iterations, _TOLERANCE
            programs.operands[:], errors = fitter.fit_programs(programs, tables, *rules, _SUM)
            best = _best(errors, fits, kept)
            programs, indices, tables = programs[best], indices[best], tables[best]
        # Steps from zero solve the linear parameters, whatever their scale.
        ties = self._linear_ties[indices]
        programs.operands[ties != FROZEN] = 0
        operands, errors = fitter.fit_programs(programs, tables, ties, None, _LINEAR_STEPS, 0.0)
        return np.take_along_axis(operands, self._firsts[templates], 1), errors


def _best(errors: Floats, fits: int, count: int) -> NDArray[np.intp]:
    """Return the indices of the least errors of each fit, whose errors follow each other."""
    table = errors.reshape(fits, -1)
    order = np.argsort(table, axis=1, kind="stable")[:, :count]
    return np.asarray(order + table.shape[1] * np.arange(fits)[:, None]).ravel()
