"""Fit scikit-learn's models to a run's rows, so that its search has something to beat."""

from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gpusr.data.classes import read_classes
from gpusr.experiments.problems import Rows
from gpusr.expression.reference import Floats

# scikit-learn's 20 rows in a leaf would leave a small table without any split.
_MOST_LEAF_ROWS, _LEAST_LEAVES = 20, 20
_ITERATIONS = 1000


def _estimator(name: str, kind: str, rows: int, seed: int) -> Any:
    from sklearn import ensemble, linear_model

    if name == "linear":
        return {
            "classes": linear_model.LogisticRegression(max_iter=_ITERATIONS),
            "poisson": linear_model.PoissonRegressor(alpha=0, max_iter=_ITERATIONS),
            "gamma": linear_model.GammaRegressor(alpha=0, max_iter=_ITERATIONS),
        }.get(kind) or linear_model.LinearRegression()
    leaf_rows = min(max(rows // _LEAST_LEAVES, 1), _MOST_LEAF_ROWS)
    options = {"min_samples_leaf": leaf_rows, "random_state": seed % 2**32}
    if kind == "classes":
        return ensemble.HistGradientBoostingClassifier(**options)
    loss = kind if kind in ("poisson", "gamma") else "squared_error"
    return ensemble.HistGradientBoostingRegressor(loss=loss, **options)


def _encoder(train: Any, labelled: list[str]) -> Callable[[Any], Floats]:
    """Return a function that standardises numbers and times, and makes indicators for labels.

    A gap gets its column's median, and an indicator.
    """
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

    origins = {name: train[name].min() for name in train if train[name].dtype.kind in "mM"}

    def counted(X: Any) -> Any:
        return X.assign(**{n: (X[n] - origin).dt.total_seconds() for n, origin in origins.items()})

    # The first scaler keeps the second's squares from overflowing.
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    numbers = make_pipeline(imputer, MaxAbsScaler(), StandardScaler())
    indicators = OneHotEncoder(sparse_output=False, handle_unknown="ignore")
    encoder = make_column_transformer((indicators, labelled), remainder=numbers).fit(counted(train))
    return lambda X: np.asarray(encoder.transform(counted(X)), np.float64)


def fit_baseline(
    name: str, kind: str, train: Rows, labelled: list[str], seed: int, threads: int
) -> tuple[Callable[[Any], Floats], Any]:
    """Fit a baseline, and return its function from features to predictions, and its classes.

    If `kind` is "classes", the function predicts log probabilities. Otherwise the classes are None.
    """
    weights = np.ones(len(train.y)) if train.weights is None else train.weights
    weights = weights if train.sigma is None else weights * (train.sigma.min() / train.sigma) ** 2
    X, y, weights = train.X[weights > 0], train.y[weights > 0], weights[weights > 0]
    encode = _encoder(X, labelled)
    model = _estimator(name, kind, len(y), seed)
    classes, y = read_classes(y) if kind == "classes" else (None, y)
    # Boosting holds targets in float32.
    offset = 0 if kind in ("classes", "poisson", "gamma") else float(np.median(y))
    unit = 1 if kind == "classes" else float(np.abs(y - offset).max()) or 1
    with threadpool_limits(threads):
        model.fit(encode(X), (y - offset) / unit, sample_weight=weights / weights.mean())

    def predict(features: Any) -> Floats:
        with threadpool_limits(threads), np.errstate(all="ignore"):
            if classes is None:
                return np.asarray(offset + unit * model.predict(encode(features)))
            return np.log(model.predict_proba(encode(features)))

    return predict, classes
