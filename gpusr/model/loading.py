"""Load a model file, and wrap a record in the model class that suits it."""

import os
from typing import Any

from gpusr.errors import InputError
from gpusr.model.classifier import ClassifierModel
from gpusr.model.dynamics import DynamicsModel
from gpusr.model.model import Model
from gpusr.model.record import Record
from gpusr.model.storage import SYSTEM_FORMAT, best_within, records_in, stored_document
from gpusr.model.stored_system import from_system_document
from gpusr.model.system import SystemModel


def model_of(record: Record) -> Model:
    return ClassifierModel(record) if record.classes else Model(record)


def load(path: str | os.PathLike[str], *, size: int | None = None) -> Any:
    """Read a saved model, of one formula or of several. Nothing in the file is executed.

    `size` takes the most accurate model up to that size, from the front that `gpusr fit` saves.
    """
    with stored_document(path) as document:
        if isinstance(document, dict) and document.get("format") == SYSTEM_FORMAT:
            if size is not None:
                raise InputError("a model of several formulas has no front to take a size from")
            system = from_system_document(document)
            return DynamicsModel(system) if system.dynamics else SystemModel(system)
        record, front = records_in(document)
    return model_of(record if size is None else best_within(front, size))
