"""A `Link` turns the formula that a search sees, which is the predictor, into the prediction."""

import math
from enum import Enum

from gpusr.expression.program import Node, Program, constant
from gpusr.expression.traversal import subtree

# This margin keeps the exponential of a bound's logarithm within the bound.
_ROUNDING = 1e-12


class Link(Enum):
    IDENTITY = "identity"
    LOG = "log"
    """The predictor is the logarithm of the mean, and the model holds its exponential."""
    LOGIT = "logit"
    """The predictor is the log odds, which the model holds as they are."""

    def applied(self, predictor: Program) -> Program:
        """Return the formula that a model holds."""
        return (*predictor, Node("exp")) if self is Link.LOG else predictor

    def removed(self, formula: Program) -> Program:
        """Return the predictor of a model's formula."""
        if self is not Link.LOG:
            return formula
        match formula:
            case (*predictor, Node("exp")):
                return tuple(predictor)
            case (Node("constant", factor), *predictor, Node("exp"), Node("mul")) if factor > 0:
                if len(subtree(formula, len(formula) - 2)) == len(predictor) + 1:
                    return (*predictor, constant(math.log(factor)), Node("add"))
        return (*formula, Node("log"))

    def predictor_bounds(self, low: float, high: float) -> tuple[float, float]:
        """Return the bounds on a predictor that keep a model's formula within these."""
        if self is not Link.LOG:
            return low, high
        return math.log(low) + _ROUNDING if low > 0 else -math.inf, math.log(high) - _ROUNDING
