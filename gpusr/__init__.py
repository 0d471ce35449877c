"""gpusr does symbolic regression on GPUs and CPU vector units.

The names in `__all__` are the public interface. Every submodule is private.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusr.api.dynamics_estimator import SymbolicDynamics
    from gpusr.api.estimator import SymbolicClassifier, SymbolicRegressor
    from gpusr.api.evaluator import Evaluator
    from gpusr.api.population import Population
    from gpusr.api.scores import Scores
    from gpusr.errors import BackendError, InputError
    from gpusr.model.loading import load
    from gpusr.model.model import Model

__all__ = [
    "BackendError",
    "Evaluator",
    "InputError",
    "Model",
    "Population",
    "Scores",
    "SymbolicClassifier",
    "SymbolicDynamics",
    "SymbolicRegressor",
    "load",
]

# These names are imported on first use, so that `import gpusr` does not wait for scikit-learn.
_MODULES = {
    "BackendError": "errors",
    "Evaluator": "api.evaluator",
    "InputError": "errors",
    "Model": "model.model",
    "Population": "api.population",
    "Scores": "api.scores",
    "SymbolicClassifier": "api.estimator",
    "SymbolicDynamics": "api.dynamics_estimator",
    "SymbolicRegressor": "api.estimator",
    "load": "model.loading",
}
# Older pickles look for public classes in these modules, and find them in this one.
for _old_module in ("estimator", "evaluation.evaluator", "population"):
    sys.modules[f"gpusr.{_old_module}"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("gpusr")
    if name not in _MODULES:
        raise AttributeError(f"module 'gpusr' has no attribute {name!r}")
    return getattr(import_module(f"gpusr.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
