"""Read and write the files of models with several formulas. docs/reference.md has the format."""

import copyreg
import sys
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from gpusr.data.series import Names
from gpusr.data.times import Clock
from gpusr.errors import InputError, too_new
from gpusr.model.storage import SYSTEM_FORMAT, from_document, refusing_damage, to_document
from gpusr.model.system_record import Dynamics, SystemRecord

VERSION = 1
_ARRAYS = ("spans", "starts", "start_factors", "deviations", "scales")


def _own_fields(record: SystemRecord) -> dict[str, Any]:
    fields: dict[str, Any] = {"rmse": record.rmse, "r2": max(record.r2, -sys.float_info.max)}
    fields |= {"probability": record.probability, "outputs": [*map(to_document, record.outputs)]}
    if record.joint:
        fields["joint"] = to_document(record.joint)
    if dynamics := record.dynamics:
        clock = dynamics.names.clock
        fields["dynamics"] = {
            **asdict(replace(dynamics.names, clock=None)),
            "clock": clock and clock._asdict(),
            "run_labels": dynamics.run_labels,
            "is_disturbed": dynamics.is_disturbed,
            **{name: getattr(dynamics, name).tolist() for name in _ARRAYS},
        }
    return fields


def to_system_document(record: SystemRecord) -> dict[str, Any]:
    alternatives = [*map(_own_fields, record.alternatives)]
    header = {"format": SYSTEM_FORMAT, "version": VERSION}
    return header | _own_fields(record) | {"alternatives": alternatives}


def _dynamics(stored: Any, record: SystemRecord) -> Dynamics:
    clock = stored.clock and Clock(**dict(stored.clock))
    names = Names(stored.states, stored.inputs, stored.time, stored.order, stored.uses_time, clock)
    arrays = [np.array(getattr(stored, name)) for name in _ARRAYS]
    runs, states = len(stored.run_labels) or 1, len(names.integrated)
    parameters = record.joint.fitted_numbers if record.joint and record.joint.estimates else -1
    shapes = [
        (runs, 2),
        (runs, states),
        (runs, states, parameters + states),
        (3, len(names.states)),
        (states,),
    ]
    are_alike = all(
        output.variables == names.variables and output.estimates for output in record.outputs
    )
    if (
        [a.shape for a in arrays] != shapes
        or len(record.outputs) != len(names.states)
        or not are_alike
    ):
        raise ValueError("the states do not match the formulas")
    spans, starts, factors, deviations, scales = arrays
    labels, is_disturbed = stored.run_labels, stored.is_disturbed
    return Dynamics(names, labels, spans, starts, factors, deviations, scales, is_disturbed)


def _record(stored: Any) -> SystemRecord:
    outputs = tuple(map(from_document, stored.outputs))
    if len({output.target for output in outputs} - {None}) < len(outputs):
        raise ValueError("each output needs a name of its own")
    joint = stored.joint and from_document(stored.joint)
    record = SystemRecord(outputs, stored.rmse, stored.r2, joint, None, stored.probability)
    return replace(record, dynamics=stored.dynamics and _dynamics(stored.dynamics, record))


def from_system_document(content: dict[str, Any]) -> SystemRecord:
    from gpusr.model.document import SystemDocument

    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise too_new(version, VERSION)
    with refusing_damage():
        document = SystemDocument.model_validate(content)
        if not all(form.probability for form in document.alternatives):
            raise InputError("it is damaged: an alternative has no probability")
        return _record(document).among([*map(_record, document.alternatives)])


copyreg.pickle(SystemRecord, lambda record: (from_system_document, (to_system_document(record),)))
