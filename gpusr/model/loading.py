"""Load a model file, and wrap a record in the model class that suits it."""

import os

from gpusr.model.classifier import ClassifierModel
from gpusr.model.model import Model
from gpusr.model.record import Record
from gpusr.model.storage import read_record


def model_of(record: Record) -> Model:
    return ClassifierModel(record) if record.classes else Model(record)


def load(path: str | os.PathLike[str], *, size: int | None = None) -> Model:
    """Read a saved model. Nothing in the file is executed.

    `size` takes the most accurate model up to that size, from the front that `gpusr fit` saves.
    """
    return model_of(read_record(path, size))
