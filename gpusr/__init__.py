"""Symbolic regression on GPUs and CPU vector units.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusr.errors import BackendError, InputError
    from gpusr.estimator import SymbolicRegressor
    from gpusr.evaluation.evaluator import Evaluator, Scores
    from gpusr.model.model import Model, load
    from gpusr.population import Population

__all__ = [
    "BackendError",
    "Evaluator",
    "InputError",
    "Model",
    "Population",
    "Scores",
    "SymbolicRegressor",
    "load",
]

# Imported on first use, so that `import gpusr` does not wait for scikit-learn.
_HOMES = {
    "BackendError": "errors",
    "Evaluator": "evaluation.evaluator",
    "InputError": "errors",
    "Model": "model.model",
    "Population": "population",
    "Scores": "evaluation.evaluator",
    "SymbolicRegressor": "estimator",
    "load": "model.model",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("gpusr")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpusr' has no attribute {name!r}")
    return getattr(import_module(f"gpusr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
