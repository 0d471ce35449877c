"""The verdicts on one answer. Both tools' formulas take the same path, through SymPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from gpusr.experiments.problems import Formula, Problem
from gpusr.experiments.schema import FormulaProblem

_EXACT, _ACCURATE = 1e-9, 0.999
# SRBench rounds constants before it asks whether a difference or a ratio is constant.
_DECIMALS = 3
_CONSTANT = 1e-9


def read(text: str, names: Sequence[str]) -> Any:
    """The formula over the symbols x0, x1, ..."""
    return sympy.parse_expr(text, {name: sympy.Symbol(f"x{i}") for i, name in enumerate(names)})


def size(expression: Any) -> int:
    return sum(1 for _ in sympy.preorder_traversal(expression))


def _outputs(expression: Any, X: Any) -> Any:
    if expression.has(sympy.zoo, sympy.nan, sympy.I):
        return np.full(len(X), np.nan)
    # Compiling a Float prints only 15 digits, unless it carries more.
    precise = expression.xreplace({c: sympy.Float(c, 20) for c in expression.atoms(sympy.Float)})
    function = sympy.lambdify(sympy.symbols(f"x:{X.shape[1]}"), precise, "numpy")
    return function(*X.T) + np.zeros(len(X))


def _wider_rows(problem: Problem, seed: int) -> tuple[Any, Any]:
    """Fresh points whose ranges reach half their width further up, where the truth is finite."""
    spans = problem.definition["variables"]
    wider = {name: (low, high + (high - low) / 2) for name, (low, high) in spans}
    given = FormulaProblem(formula=problem.definition["formula"], variables=wider)
    rows = Formula(given).test(seed)
    return rows.X.to_numpy(), rows.y


def _has_the_structure(expression: Any, X: Any, y: Any) -> bool:
    outputs = _outputs(expression, X)
    ratio = outputs[y != 0] / y[y != 0]
    same_ratio = np.ptp(np.quantile(ratio, [0.01, 0.99])) < _CONSTANT * abs(np.median(ratio))
    return bool(same_ratio or np.std(outputs - y) < _CONSTANT * np.std(y))


def of(problem: Problem, seed: int, expression: Any, test_r2: float) -> dict[str, Any]:
    found = {"size": size(expression), "accurate": test_r2 > _ACCURATE}
    if not isinstance(problem, Formula):
        return found
    X, y = _wider_rows(problem, seed)
    rounded = {c: sympy.Float(round(float(c), _DECIMALS)) for c in expression.atoms(sympy.Float)}
    with np.errstate(all="ignore"):
        return found | {
            "exact": bool(np.mean((_outputs(expression, X) - y) ** 2) < _EXACT * np.var(y)),
            "structure": any(
                _has_the_structure(form, X, y)
                for form in (expression, expression.xreplace(rounded))
            ),
            "true_size": size(read(problem.definition["formula"], problem.variables)),
        }
