"""Measure the errors of a run's models, for the run's record."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.api.options import Options
from gpusr.api.resolving import loss_of, tolerance_of
from gpusr.data.classes import class_codes
from gpusr.data.dataset import Dataset
from gpusr.data.labels import Label
from gpusr.experiments.problems import Rows
from gpusr.experiments.records import Member
from gpusr.expression.reference import Floats
from gpusr.model.class_measures import brier_errors, class_measures, log_probabilities
from gpusr.model.classifier import class_scores
from gpusr.model.model import Model

_PARTS, _ERRORS = ("train", "test"), ("r2", "rmse")


class Measurer:
    """A `Measurer` scores predictions on a run's rows. For classes, they are log probabilities."""

    def __init__(self, options: Options, labels: tuple[Label, ...] | None) -> None:
        self._loss, self._labels = loss_of(options), labels
        self._tolerance = tolerance_of(options)

    def measures(self, part: str, rows: Rows, predict: Callable[[Any], Floats]) -> dict[str, float]:
        if not len(rows.y):
            return {}
        y = class_codes(self._labels, rows.y) if self._labels else rows.y
        data = Dataset.read(np.zeros((len(y), 1)), y, rows.weights)
        data = replace(data, censored=rows.censored)
        predictions = predict(rows.X)
        if self._labels:
            errors = brier_errors(predictions, y, data.weights)
            values = class_measures(predictions, y, data.weights)._asdict()
        else:
            errors = data.errors_of(predictions)
            values = {"loss": self._loss.mean(data, predictions)} if self._loss.family.name else {}
        if self._tolerance:
            values["max_error"] = float(self._tolerance.errors(data, predictions).max())
        values = values | {"rmse": errors[0], "r2": errors[1]}
        return {f"{part}_{name}": value for name, value in values.items()}


def member_of(measures: dict[str, float], model: Model | None = None) -> Member:
    errors = {f"{p}_{name}": measures.pop(f"{p}_{name}", None) for p in _PARTS for name in _ERRORS}
    texts = {"formula": model.formula if model else "", "display": str(model or "")}
    rest = {"size": model.size if model else 0, "measures": measures}
    form = {"name": model.name, "probability": model.probability} if model else {}
    return Member.model_validate({**texts, **errors, **rest, **form})


def members_of(models: list[Model], options: Options, test: Rows) -> list[Member]:
    """Return a `Member` for each model. The models are one front, so they share their classes."""
    classes = models[0]._record.classes
    measurer = Measurer(options, classes and classes.labels)

    def member(model: Model) -> Member:
        record = model._record
        values = record.classes.measures._asdict() if record.classes else {}
        values |= {"loss": record.mean_loss[1]} if record.mean_loss and not values else {}
        values |= {"max_error": record.loss} if record.tolerance else {}
        values |= {"rmse": record.rmse, "r2": record.r2}

        def predict(X: Any) -> Floats:
            is_classifier = bool(record.classes)
            return (
                log_probabilities(class_scores(record, X, "it"))
                if is_classifier
                else model.predict(X)
            )

        trained = {f"train_{name}": value for name, value in values.items()}
        return member_of(trained | measurer.measures("test", test, predict), model)

    return [member(model) for model in models]
