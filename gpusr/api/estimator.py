"""`SymbolicRegressor` and `SymbolicClassifier` are the scikit-learn interface."""

import html
import math
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from gpusr.api.evaluator import checked_dtype
from gpusr.api.fitting import Control, Outcome, fit
from gpusr.api.notes import warn_if_far_worse
from gpusr.api.options import Options, validated
from gpusr.api.outputs import Outcomes, errors_of_outputs, fit_outputs, has_several
from gpusr.api.past_defaults import defaults_of, filled_in
from gpusr.api.plotting import Picture, Pictures, kept_for_plots, parts_from
from gpusr.data.classes import class_codes
from gpusr.data.dataset import Dataset
from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.io.streams import notify
from gpusr.model.class_measures import accuracy, log_probabilities
from gpusr.model.classifier import class_scores, most_probable_codes
from gpusr.model.front import alternatives_as_html, as_html
from gpusr.model.model import predictions
from gpusr.model.system import SystemModel
from gpusr.search.snapshot import Snapshot

# A population up to this size is kept, in case warm_start is set after the fit.
_KEPT_POPULATION = 20_000


def _warn_of_column_vector(y: Any) -> None:
    if tuple(getattr(y, "shape", ())[1:]) == (1,):
        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=3)


def checked_options(estimator: Options) -> Options:
    seed: Any = estimator.random_state
    if isinstance(seed, np.random.RandomState | np.random.Generator):
        seed = int.from_bytes(seed.bytes(7))
    # pydantic takes no set or array for a sequence, and would hide the better message.
    options = validated(
        estimator, random_state=seed, operators=None, dtype=checked_dtype(estimator.dtype).name
    )
    given = estimator.operators
    is_listed = isinstance(given, Iterable) and not isinstance(given, str)
    return replace(options, operators=list(cast(Any, given)) if is_listed else given)


@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(Options, BaseEstimator):
    """This base class holds what the regressor and the classifier share."""

    warm_start: bool = False
    callback: Callable[[dict[str, Any]], Any] | None = None
    checkpoint: str | os.PathLike[str] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        fitted = {"alternatives_": state["model_"].alternatives} if "model_" in state else {}
        super().__setstate__(fitted | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "fill"
        tags.target_tags.multi_output = not self.classify
        return tags

    def _conclude(self, outcome: Outcome) -> Self:
        self._adopt(outcome)
        return self._report(outcome.interrupted)

    def _report(self, is_interrupted: bool) -> Self:
        if self.verbose:
            for line in self.notes_:
                notify(line)
        if is_interrupted:
            warnings.warn("the search was interrupted; model_ is the best so far", stacklevel=4)
        return self

    def _control(self) -> Control:
        if not isinstance(self.warm_start, bool | np.bool_):
            raise InputError(f"warm_start must be True or False, not {self.warm_start!r}")
        if not (self.callback is None or callable(self.callback)):
            raise InputError(f"callback must be a function or None, not {self.callback!r}")
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise InputError(f"checkpoint must be a path or None, not {self.checkpoint!r}")
        kept = getattr(self, "_snapshot", None) if self.warm_start else None
        return Control(
            callback=self.callback,
            checkpoint=self.checkpoint,
            earlier=kept and Snapshot(**kept),
            max_kept_population=math.inf if self.warm_start else _KEPT_POPULATION,
            on_failure=self._adopt,
        )

    def _adopt(self, outcome: Outcome) -> None:
        self.model_: Any = outcome.model
        self.front_: Any = outcome.front
        self.alternatives_ = outcome.model.alternatives
        models = [*self.front_, *self.alternatives_]
        self._plotted: Any = kept_for_plots(outcome.rows, outcome.notes.outliers, models)
        self.history_ = outcome.history
        self.backend_ = outcome.backend.name
        self.outliers_ = outcome.notes.outliers
        self.notes_ = outcome.notes.lines(outcome.model)
        self.reduced_chi2_ = outcome.notes.reduced_chi2(outcome.model)
        self._snapshot = outcome.snapshot and vars(outcome.snapshot)
        self.n_features_in_ = len(outcome.model.variables)
        self.__dict__.pop("feature_names_in_", None)
        if outcome.names:
            self.feature_names_in_ = np.array(outcome.names, object)

    def sympy(self) -> Any:
        """Return the chosen formula as a SymPy expression."""
        check_is_fitted(self)
        return self.model_.sympy()

    def latex(self) -> str:
        check_is_fitted(self)
        return self.model_.latex()

    def plot(self) -> Any:
        """Return a Matplotlib figure of the front, of `model_` with its bands, and of residuals.

        With several outputs, each has a row of panels.
        """
        from matplotlib import pyplot

        check_is_fitted(self)
        if not hasattr(self, "_plotted"):
            raise InputError("an older gpusr fitted this estimator, and kept no rows: fit it again")
        if isinstance(self.model_, SystemModel):
            outputs = self.model_.outputs.items()
            pictures = [Picture((), m, parts_from(self._plotted[name], m)) for name, m in outputs]
            return Pictures(pictures).figure(pyplot.figure)
        front = self.front_ if len(self.front_) > 1 else ()
        parts = parts_from(self._plotted, self.model_)
        return Picture(front, self.model_, parts).figure(pyplot.figure)

    def _html_repr(self) -> str:
        """Return scikit-learn's diagram for a notebook, followed by the front and the notes."""
        from sklearn.utils import estimator_html_repr

        is_single = hasattr(self, "front_") and not isinstance(self.model_, SystemModel)
        front = as_html(self.front_, self.model_) if is_single else ""
        notes = (f"<p>{html.escape(line)}</p>" for line in getattr(self, "notes_", ()))
        forms = alternatives_as_html(getattr(self, "alternatives_", ()))
        return str(estimator_html_repr(self)) + front + forms + "".join(notes)


@dataclass(kw_only=True, eq=False, repr=False)
class SymbolicRegressor(RegressorMixin, _Estimator):
    """A `SymbolicRegressor` finds a short formula that fits a table.

    The options are keyword-only; docs/reference.md and `gpusr fit --help` describe them. With no
    limit given, a fit does a fixed amount of work, about five seconds on a small table.

    After `fit`: `model_` is the chosen `Model`, `alternatives_` lists the forms that fit with their
    probabilities, `front_` lists the models that trade size against error, `history_` has a row
    for each generation, and `backend_` is "cpu" or "cuda".
    `notes_` says what was assumed, `outliers_` has the positions of the rows that were set aside,
    and `reduced_chi2_` is χ² per degree of freedom, or None without `sigma`.

    A `y` with several columns gives one model with a formula for each, which `template` may map.
    """

    classify: bool = field(default=False, init=False)
    class_weight: None = field(default=None, init=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        fitted: dict[str, Any] = {
            "outliers_": np.empty(0, np.intp),
            "notes_": [],
            "reduced_chi2_": None,
        }
        state = filled_in(state, defaults_of(state))
        super().__setstate__(fitted | state if "model_" in state else state)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sigma: Any = None,
        *,
        feature_sigma: Any = None,
        censored: Any = None,
    ) -> Self:
        """Search for a formula. Ctrl-C stops early, and keeps the best models so far.

        The models are also kept if another exception, such as a timer's, ends the search. `sigma`
        is the standard error of each target, or one for all, and `feature_sigma` maps features'
        names to theirs. `censored` is -1 where y is only an upper limit, 1 where it is a lower one,
        and otherwise 0.
        """
        _warn_of_column_vector(y)
        options, control, details = (
            checked_options(self),
            self._control(),
            (sigma, censored, feature_sigma),
        )
        if not has_several(y):
            return self._conclude(fit(X, y, sample_weight, options, control, *details))
        kept = getattr(self, "_snapshots", {}) if self.warm_start else {}
        earlier = {name: Snapshot(**fields) for name, fields in kept.items()}
        outcomes = fit_outputs(X, y, sample_weight, options, control, *details, earlier)
        self._adopt_all(outcomes)
        return self._report(outcomes.interrupted)

    def _adopt_all(self, outcomes: Outcomes) -> None:
        """Take several outputs. What belongs to a single search becomes a dict by output."""
        names = "front_", "history_", "outliers_", "reduced_chi2_", "_plotted", "_snapshot"
        by_name: dict[str, dict[str, Any]] = {name: {} for name in names}
        for output, outcome in outcomes.by_output.items():
            self._adopt(outcome)
            for name in names:
                by_name[name][output] = getattr(self, name)
        snapshots = {output: kept for output, kept in by_name["_snapshot"].items() if kept}
        whole = {"model_": outcomes.model, "alternatives_": outcomes.model.alternatives}
        self.__dict__.update(
            by_name, **whole, notes_=outcomes.notes_with(), _snapshot=None, _snapshots=snapshots
        )

    def predict(self, X: Any) -> Floats:
        """Return the predictions, which for several outputs are [rows, outputs]."""
        check_is_fitted(self)
        if isinstance(self.model_, SystemModel):
            records = self.model_._record.outputs
            return np.column_stack([predictions(r, X, type(self).__name__) for r in records])
        return predictions(self.model_._record, X, type(self).__name__)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², or its mean over several outputs, or -inf if a prediction is not finite."""
        predicted = self.predict(X)
        if isinstance(self.model_, SystemModel):
            return errors_of_outputs(self.model_, predicted, y, sample_weight)[1]
        targets = Dataset.read(np.zeros((len(predicted), 1)), y, sample_weight)
        rmse, r2 = targets.errors_of(predicted)
        warn_if_far_worse(self.model_, rmse, r2)
        return r2


@dataclass(kw_only=True, eq=False, repr=False)
class SymbolicClassifier(ClassifierMixin, _Estimator):
    """A `SymbolicClassifier` finds short formulas for the probabilities of two or more classes.

    The labels may have any type. With two classes, one formula gives the log odds of the second.
    With more, each class has a formula, and the probabilities are their softmax. The options are
    those of `SymbolicRegressor`, and `class_weight`. After `fit`, `classes_` has the labels in
    order.
    """

    classify: bool = field(default=True, init=False)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for formulas. Ctrl-C stops early, and keeps the best models so far."""
        _warn_of_column_vector(y)
        return self._conclude(fit(X, y, sample_weight, checked_options(self), self._control()))

    def _adopt(self, outcome: Outcome) -> None:
        super()._adopt(outcome)
        self.classes_ = outcome.classes

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        return class_scores(self.model_._record, X, type(self).__name__)

    def decision_function(self, X: Any) -> Floats:
        """Return the log odds [rows], or with more than two classes the scores [rows, classes]."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    def predict_log_proba(self, X: Any) -> Floats:
        return log_probabilities(self._scores(X))

    def predict_proba(self, X: Any) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        codes = most_probable_codes(self._scores(X))
        return self.classes_[codes]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        logs = self.predict_log_proba(X)
        classes = self.model_._record.classes
        assert classes
        rows = Dataset.read(np.zeros((len(logs), 1)), class_codes(classes.labels, y), sample_weight)
        return accuracy(logs, rows.y.astype(np.intp), rows.weights)
