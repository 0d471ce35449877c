"""gpusr as a method of SRBench. docs/switching.md says where this folder's files go."""

from copy import copy
from dataclasses import replace
from typing import Any

import sympy

from gpusr import Model, SymbolicRegressor

# SRBench sets random_state and max_time on this object, and fit reads them.
est = SymbolicRegressor(max_time=3600)
hyper_params: list[dict[str, Any]] = [{}]
# Laws are simplest in their own units, and gpusr conditions the features itself.
eval_kwargs = {"scale_x": False, "scale_y": False, "test_params": {"generations": 20}}


def model(est: SymbolicRegressor, X: Any = None) -> str:
    """The formula in SymPy's syntax, with the names of X's columns if it has any."""
    record = est.model_._record
    names = tuple(map(str, getattr(X, "columns", record.variables)))
    return Model(replace(record, variables=names)).export("sympy")


def complexity(est: Any) -> int:
    """The nodes of the estimator's formula, or of a SymPy expression."""
    if isinstance(est, sympy.Basic):
        return len([*sympy.preorder_traversal(est)])
    return est.model_.size


def get_best_solution(est: SymbolicRegressor) -> SymbolicRegressor:
    return est


def get_population(est: SymbolicRegressor) -> list[SymbolicRegressor]:
    """An estimator for each member of the front."""
    members = [copy(est) for _ in est.front_]
    for member, formula in zip(members, est.front_, strict=True):
        member.model_ = formula
    return members
