"""The classifier's log loss on held-out rows, beside logistic regression's and gplearn's."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusr import SymbolicClassifier

Tables = dict[str, tuple[Any, Any]]


def tables(folder: Path, seed: int) -> Tables:
    pima = pd.concat(pd.read_csv(folder / f"Pima.{part}.csv") for part in ("tr", "te"))
    return {
        "Pima": (pima.drop(columns="type").to_numpy(), 1 * (pima["type"] == "Yes").to_numpy()),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "iris": datasets.load_iris(return_X_y=True),
        "wine": datasets.load_wine(return_X_y=True),
        "ring in a ring": datasets.make_circles(400, noise=0.06, factor=0.5, random_state=seed),
    }


def tuning_tables(seed: int) -> Tables:
    """Those on which the classifier's settings were chosen."""
    rng = np.random.default_rng(seed)
    X, y = datasets.load_diabetes(return_X_y=True)
    digits, labels = datasets.load_digits(return_X_y=True)
    digits = digits.reshape(-1, 4, 2, 4, 2).sum(axis=(2, 4)).reshape(-1, 16)
    points, made = rng.normal(size=(400, 4)), {"n_clusters_per_class": 1, "random_state": seed}
    odds = np.exp(2 * points[:, 0] * points[:, 1] + points[:, 2])
    subsets = [3, 8], [4, 9], [1, 7, 9], [0, 5, 6]
    pair, other, triple, easy = (np.flatnonzero(np.isin(labels, each))[:300] for each in subsets)
    return {
        "diabetes, halves": (X, 1 * (y > np.median(y))),
        "diabetes, thirds": (X, np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))),
        "digits 3 and 8": (digits[pair], labels[pair] // 8),
        "digits 1, 7 and 9": (digits[triple], labels[triple] // 4),
        "digits 4 and 9": (digits[other], labels[other] // 9),
        "digits 0, 5 and 6": (digits[easy[:180]], np.searchsorted([0, 5, 6], labels[easy[:180]])),
        "blobs": datasets.make_blobs(150, 4, centers=3, cluster_std=3, random_state=seed),
        "made": datasets.make_classification(200, 12, n_informative=6, n_classes=3, **made),
        "moons": datasets.make_moons(300, noise=0.25, random_state=seed),
        "a product": (points, 1 * (rng.random(400) < odds / (1 + odds))),
        "three rings": (points[:, :3], np.digitize(np.hypot(*points.T[:2]), [0.8, 1.5])),
    }


def _gplearn(X: Any, y: Any, test: Any, seconds: float, seed: int) -> Any:
    """One class against the rest, on standardised features. The classes share the time."""
    from gplearn.genetic import SymbolicClassifier as Peer

    scaler, codes = StandardScaler().fit(X), [1] if y.max() == 1 else range(y.max() + 1)
    columns = []
    for code in codes:
        peer = Peer(generations=0, warm_start=True, random_state=seed)
        deadline = time.monotonic() + seconds / len(codes)
        while time.monotonic() < deadline:
            peer.set_params(generations=peer.generations + 1).fit(scaler.transform(X), y == code)
        columns.append(peer.predict_proba(scaler.transform(test))[:, 1])
    probabilities = (
        np.column_stack(columns if len(codes) > 1 else [1 - columns[0], columns[0]]) + 1e-300
    )
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def _fold(X: Any, y: Any, rows: Any, seconds: float, seed: int, with_gplearn: bool) -> Any:
    warnings.simplefilter("ignore")
    (train, test), own = rows, SymbolicClassifier(max_time=seconds, n_jobs=1, random_state=seed)
    plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    grid = {"logisticregression__C": np.logspace(-2, 3, 11)}
    models = {
        "gpusr": own,
        "C=1": plain,
        "C tuned": GridSearchCV(plain, grid, scoring="neg_log_loss"),
    }
    probabilities = {k: v.fit(X[train], y[train]).predict_proba(X[test]) for k, v in models.items()}
    if with_gplearn:
        probabilities["gplearn"] = _gplearn(X[train], y[train], X[test], seconds, seed)
    met = {k: np.nan_to_num(v[np.arange(len(test)), y[test]]) for k, v in probabilities.items()}
    losses = {name: -np.log(each.clip(2.0**-52)).mean() for name, each in met.items()}
    return losses | {"accuracy": own.score(X[test], y[test]), "size": own.model_.size}, own.model_


def report(tables: Tables, seed: int, seconds: float, repeats: int, with_gplearn: bool) -> None:
    """Means over the folds, and the model of median size."""
    for name, (X, y) in tables.items():
        folds = RepeatedStratifiedKFold(n_repeats=repeats, random_state=seed).split(X, y)
        tasks = (
            delayed(_fold)(X, y, rows, seconds, 100 * seed + index, with_gplearn)
            for index, rows in enumerate(folds)
        )
        figures, models = zip(*Parallel(-1)(tasks), strict=True)
        means = ", ".join(f"{k} {v:.4g}" for k, v in pd.DataFrame(figures).mean().items())
        typical = sorted(models, key=lambda each: each.size)[len(models) // 2]
        print(f"{name}: {means}\n    {str(typical)[:120]}", flush=True)
