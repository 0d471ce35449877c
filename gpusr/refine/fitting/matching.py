"""This module finds the values at which a template is the same function as a formula."""

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.cpu import CpuBackend
from gpusr.evaluation.start_fitter import StartFitter
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.formula import Formula, Mask
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template

# A start that is near already may have a long, narrow valley to follow.
_ITERATIONS, _NEAR_ITERATIONS, _LINEAR_ITERATIONS, _TOLERANCE = 40, 300, 2, 1e-6
# Two functions are the same within this relative error, and two groups' values within this.
_SAME_OUTPUTS, _SAME_VALUES = 1e-11, 1e-7


def outputs_by_group(formula: Formula, X: Floats) -> Floats:
    """Return the outputs [groups, rows], with one group if all share the parameters."""
    if not formula.varies.any():
        return formula.outputs(X)[None]
    values = formula.values.repeat(len(X), axis=0)
    return formula.template.outputs(np.tile(X, (len(formula.values), 1)), values).reshape(
        -1, len(X)
    )


def which_vary(values: Floats) -> Mask:
    """Mark the parameters whose matched values [groups, parameters] differ between groups."""
    return np.asarray(np.ptp(values, axis=0) > _SAME_VALUES * np.abs(values).max(axis=0))


class Matcher:
    """A `Matcher` holds tables of points and exact outputs, in which small outputs count too."""

    def __init__(self, X: Floats, outputs: Floats, alphabet: Alphabet, threads: int) -> None:
        """Take the points [tables, rows, columns], and their finite outputs [tables, rows]."""
        sizes = np.abs(outputs)
        largest = sizes.max(axis=1, keepdims=True).clip(1e-300)
        floors = (np.median(sizes, axis=1, keepdims=True) / largest).clip(1e-6)
        weights = np.square(floors / np.hypot(sizes / largest, floors))
        self.sizes = largest[:, 0] * np.sqrt(np.average((sizes / largest) ** 2, 1, weights))
        """The weighted RMS of each table's outputs."""
        rows = X.reshape(-1, X.shape[2]), outputs.ravel(), weights.ravel()
        backend = CpuBackend(threads).narrowed(X.shape[1], X.dtype)
        self.kernel = StartFitter(backend, rows, np.full(len(X), X.shape[1]), alphabet)

    def matched(
        self, template: Template, starts: Floats, tables: NDArray[np.intp], is_near: bool = False
    ) -> tuple[Floats, Mask]:
        """Fit each start to its table, and return the values and whether they match it."""
        are_linear = np.array(template.are_linear)
        if are_linear.any() and not is_near:
            effort = _LINEAR_ITERATIONS, _TOLERANCE
            starts = np.where(are_linear, 0, starts)
            starts, _ = self.kernel.fit(template, starts, tables, are_linear, None, *effort)
        everything = np.ones_like(are_linear)
        effort = _NEAR_ITERATIONS if is_near else _ITERATIONS, _TOLERANCE
        values, errors = self.kernel.fit(template, starts, tables, everything, None, *effort)
        return values, errors <= _SAME_OUTPUTS * self.sizes[tables]
