"""The verdicts on one answer. Both tools' formulas take the same path, through SymPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
from scipy.optimize import least_squares
from sympy.core.parameters import global_parameters

from gpusr.experiments.problems import Formula, Problem
from gpusr.experiments.schema import FormulaProblem

_EXACT, _ACCURATE = 1e-9, 0.999
# SRBench rounds constants before it asks whether a difference or a ratio is constant.
_DECIMALS = 3
_CONSTANT = 1e-9
# An error counts against its target, or against this quantile of the targets' sizes if larger.
_LEAST_SIZE = 0.1
_MOST_SIZE_RATIO = 2
# SymPy's own odd and even functions can recurse without end on brackets that it may not expand.
_OPAQUE = {name: sympy.Function(name) for name in ("sin", "cos", "tanh", "asin", "abs")}


def read(text: str, names: Sequence[str]) -> Any:
    """The formula over the symbols x0, x1, ..."""
    symbols = {name: sympy.Symbol(f"x{i}") for i, name in enumerate(names)}
    return sympy.parse_expr(text, symbols if global_parameters.distribute else _OPAQUE | symbols)


def size(expression: Any) -> int:
    return sum(1 for _ in sympy.preorder_traversal(expression))


def outputs(expression: Any, X: Any) -> Any:
    if expression.has(sympy.zoo, sympy.nan, sympy.I):
        return np.full(len(X), np.nan)
    # Compiling a Float prints only 15 digits, unless it carries more.
    precise = expression.xreplace({c: sympy.Float(c, 20) for c in expression.atoms(sympy.Float)})
    function = sympy.lambdify(sympy.symbols(f"x:{X.shape[1]}"), precise, "numpy")
    return function(*X.T) + np.zeros(len(X))


def _wider_rows(problem: Problem, seed: int) -> tuple[Any, Any]:
    """Fresh points where the truth is finite. Uniform ranges reach half their width further up."""
    wider = {
        name: (kind[0], kind[1] + (kind[1] - kind[0]) / 2) if isinstance(kind, list) else kind
        for name, kind in problem.definition["variables"]
    }
    given = FormulaProblem(formula=problem.definition["formula"], variables=wider)
    rows = Formula(given).test(seed)
    return rows.X.to_numpy(), rows.y


def _has_the_structure(expression: Any, X: Any, y: Any) -> bool:
    values = outputs(expression, X)
    ratio = values[y != 0] / y[y != 0]
    same_ratio = np.ptp(np.quantile(ratio, [0.01, 0.99])) < _CONSTANT * abs(np.median(ratio))
    return bool(same_ratio or np.std(values - y) < _CONSTANT * np.std(y))


def _is_exact_when_refitted(expression: Any, X: Any, y: Any) -> bool:
    """Errors are relative, so that the largest rows of a wide target do not decide alone."""
    numbers: list[float] = []

    def freed(part: Any) -> Any:
        if part.is_Float:
            numbers.append(float(part))
            return sympy.Symbol(f"c{len(numbers) - 1}")
        # A negative base has only whole powers.
        if part.is_Pow and part.exp.is_number and float(part.exp).is_integer():
            return freed(part.base) ** int(part.exp)
        return part.func(*map(freed, part.args)) if part.args else part

    if expression.has(sympy.zoo, sympy.nan, sympy.I):
        return False
    form, starts = freed(expression), np.array(numbers)
    function = sympy.lambdify(sympy.symbols(f"x:{X.shape[1]} c:{len(starts)}"), form, "numpy")
    sizes = np.maximum(np.abs(y), np.quantile(np.abs(y[y != 0]), _LEAST_SIZE))

    def errors(factors: Any) -> Any:
        values = factors[0] * function(*X.T, *(starts * factors[1:]))
        return np.nan_to_num((values - y) / sizes, nan=1e3).clip(-1e3, 1e3)

    fitted = least_squares(errors, np.ones(len(starts) + 1), max_nfev=200, gtol=1e-14)
    return bool(np.mean(fitted.fun**2) < _EXACT)


@np.errstate(all="ignore")
def is_found(expression: Any, truth: Any, X: Any, y: Any) -> bool:
    is_short = size(expression) <= _MOST_SIZE_RATIO * size(truth)
    return is_short and _is_exact_when_refitted(expression, X, y)


def of(problem: Problem, seed: int, expression: Any, test_r2: float) -> dict[str, Any]:
    found = {"size": size(expression), "accurate": test_r2 > _ACCURATE}
    if not isinstance(problem, Formula):
        return found
    X, y = _wider_rows(problem, seed)
    rounded = {c: sympy.Float(round(float(c), _DECIMALS)) for c in expression.atoms(sympy.Float)}
    truth = read(problem.definition["formula"], problem.variables)
    clean = problem.test(seed)
    with np.errstate(all="ignore"):
        return found | {
            "found": is_found(expression, truth, clean.X.to_numpy(), clean.y),
            "exact": bool(np.mean((outputs(expression, X) - y) ** 2) < _EXACT * np.var(y)),
            "structure": any(
                _has_the_structure(form, X, y)
                for form in (expression, expression.xreplace(rounded))
            ),
            "true_size": size(truth),
        }
