"""`SymbolicRegressor`: the scikit-learn interface."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gpusr.evaluation.dataset import Dataset
from gpusr.evaluation.evaluator import checked_dtype
from gpusr.expression.reference import Floats
from gpusr.fitting import fit
from gpusr.grammar import checked_operators
from gpusr.options import Options, validated


class SymbolicRegressor(Options, RegressorMixin, BaseEstimator):
    """Finds a short formula that fits a table.

    The options are keyword-only; docs/reference.md and `gpusr fit --help` describe them. With no
    limit given, a fit does a fixed amount of work, about ten seconds on a small table.

    After `fit`: `model_` is the chosen `Model`, `front_` lists the models that trade size against
    error, `history_` has a row for each generation, and `backend_` is "cpu" or "cuda".
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for a formula. Ctrl-C stops early, and keeps the best models so far."""
        seed: Any = self.random_state
        if isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = int.from_bytes(seed.bytes(7))
        options = validated(
            self,
            random_state=seed,
            operators=None if self.operators is None else checked_operators(self.operators),
            dtype=checked_dtype(self.dtype).name,
        )
        outcome = fit(X, y, sample_weight, options)
        self.model_, self.front_ = outcome.model, outcome.front
        self.history_, self.backend_ = outcome.history, outcome.backend.name
        self.n_features_in_ = len(outcome.model.variables)
        self.__dict__.pop("feature_names_in_", None)
        if outcome.names:
            self.feature_names_in_ = np.array(outcome.names, object)
        if outcome.interrupted:
            warnings.warn("the search was interrupted; model_ is the best so far", stacklevel=2)
        return self

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self.model_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², for targets of any scale. It is -inf if a prediction is not finite."""
        predictions = self.predict(X)
        targets = Dataset.read(np.zeros((len(predictions), 1)), y, sample_weight)
        return targets.errors_of(predictions)[1]

    def sympy(self) -> Any:
        """The chosen formula as a SymPy expression."""
        check_is_fitted(self)
        return self.model_.sympy()

    def latex(self) -> str:
        check_is_fitted(self)
        return self.model_.latex()
