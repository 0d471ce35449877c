"""`SymbolicDynamics` finds differential equations in measured series."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from gpusr.api.dynamics import fit_dynamics
from gpusr.api.dynamics_options import Initial
from gpusr.api.dynamics_plotting import kept_for_plots, plot_trajectories
from gpusr.api.estimator import checked_options
from gpusr.api.options import Options
from gpusr.data.series import read_series
from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.io.streams import notify
from gpusr.model.dynamics import DynamicsModel


@dataclass(kw_only=True, eq=False, repr=False)
class SymbolicDynamics(Options, BaseEstimator):
    """A `SymbolicDynamics` finds a formula for the derivative of each state of a series.

    `order` is 1 or 2, and `initial` fixes some states at the start of each run. The other options
    are those of `SymbolicRegressor`, and `template` and `guesses` may map states to formulas.

    After `fit`: `model_` is the chosen system, `alternatives_` lists the likely systems with their
    probabilities, `notes_` says what was assumed, and `backend_` is "cpu" or "cuda".
    """

    order: int = 1
    initial: Initial | None = None
    classify: bool = field(default=False, init=False)
    class_weight: None = field(default=None, init=False)

    def fit(self, X: Any, t: Any, runs: Any = None, inputs: Any = None) -> Self:
        """Fit the states X [rows, states], which may have gaps, at the times `t`.

        `runs` labels each row's run, and `inputs` has the columns that drive the system.
        """
        if isinstance(self.order, bool) or self.order not in (1, 2):
            raise InputError(f"order must be 1 or 2, not {self.order!r}")
        if not (self.initial is None or hasattr(self.initial, "items")):
            raise InputError(f"initial must map states to numbers, not {self.initial!r}")
        series = read_series(X, t, runs, inputs, int(self.order))
        outcome = fit_dynamics(series, checked_options(self), self.initial)
        self.model_, self.notes_, self.backend_ = outcome.model, outcome.notes, outcome.backend.name
        self.alternatives_ = outcome.model.alternatives
        self._plotted = kept_for_plots(outcome.series)
        for line in self.notes_ if self.verbose else ():
            notify(line)
        if outcome.interrupted:
            warnings.warn("the search was interrupted; model_ is the best so far", stacklevel=2)
        return self

    @property
    def _model(self) -> DynamicsModel:
        if not hasattr(self, "model_"):
            raise NotFittedError("this SymbolicDynamics is not fitted yet: call fit first")
        return self.model_

    def predict(self, X: Any) -> Floats:
        """Return each state's highest derivative, [rows, states].

        X has the states, with order 2 then their rates such as x', and then any inputs.
        """
        return self._model.predict(X)

    def simulate(self, start: Any, t: Any, inputs: Any = None, *, run: Any = None) -> Floats:
        return self._model.simulate(start, t, inputs, run=run)

    def sympy(self) -> list[Any]:
        """Return the highest derivative of each state, as SymPy expressions."""
        return self._model.sympy()

    def latex(self) -> str:
        return self._model.latex()

    def plot(self) -> Any:
        """Return a Matplotlib figure of the simulations and their bands, over the measurements."""
        from matplotlib import pyplot

        return plot_trajectories(self._model, self._plotted, pyplot.figure)
