"""gpusr as a method of SRBench. docs/switching.md says where this folder goes."""

from typing import Any

import sympy

from gpusr import SymbolicRegressor

# SRBench sets random_state and max_time on this object, and fit reads them.
est = SymbolicRegressor(max_time=3600)
hyper_params: list[dict[str, Any]] = [{}]
# Laws are simplest in their own units, and gpusr conditions the features itself.
eval_kwargs = {"scale_x": False, "scale_y": False}


def model(est: SymbolicRegressor, X: Any = None) -> str:
    """The formula in SymPy's syntax, with the names of X's columns if it has any."""
    fitted = map(sympy.Symbol, est.model_.variables)
    given = (sympy.Symbol(str(name)) for name in getattr(X, "columns", ()))
    renamed = est.sympy().xreplace(dict(zip(fitted, given, strict=False)))
    return str(sympy.sstr(renamed, full_prec=False))


def complexity(est: SymbolicRegressor) -> int:
    return est.model_.size
