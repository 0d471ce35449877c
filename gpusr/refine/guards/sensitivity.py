"""This module measures how a formula's outputs depend on each of its constants."""

import numpy as np

from gpusr.expression.program import Program, constants_in
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template


@np.errstate(all="ignore")
def sensitivities(program: Program, X: Floats) -> Floats:
    """Return the derivative of each output by the logarithm of each constant, [constants, rows]."""
    places = [[place] for place, node in enumerate(program) if node.name == "constant"]
    values = np.array(constants_in(program), np.float64)
    changes = Template.of(program, X.shape[1], places).jacobian(X, values)[1].T * values[:, None]
    return np.where(np.isfinite(changes), changes, 0)
