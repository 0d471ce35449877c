"""Read and write the part of a model file that says how columns become features."""

from typing import TYPE_CHECKING, Any

from gpusr.data.encoding import Effects, Encoding
from gpusr.data.times import Clock

if TYPE_CHECKING:
    from gpusr.model.document import Document


def encoding_as_fields(encoding: Encoding) -> dict[str, Any]:
    return {
        "labels": {name: list(labels) for name, labels in encoding.labels.items()},
        "groups": encoding.groups,
        "effects": {
            name: {"values": [*each.values], "errors": [*each.errors]}
            for name, each in encoding.effects.items()
        },
        "clocks": {name: clock._asdict() for name, clock in encoding.clocks.items()},
        "fills": {**encoding.fills},
        "gaps": [*encoding.gaps],
    }


def encoding_in(document: "Document", inputs: tuple[str, ...]) -> Encoding | None:
    """Return any encoding, or raise ValueError if the fields are damaged."""
    labels = {name: tuple(values) for name, values in document.labels.items()}
    if not (labels.keys() <= {*inputs} and document.groups in (None, *labels)):
        raise ValueError("the labels do not match the columns")
    if any(len({*values}) < len(values) for values in labels.values()):
        raise ValueError("a column's labels are not distinct")
    stored, fills = document.effects, document.fills
    counts = {name: len(labels[name]) for name in labels if name != document.groups}
    if any({len(e.values), len(e.errors)} != {counts.get(name)} for name, e in stored.items()):
        raise ValueError("the effects do not match the labels")
    effects = {
        n: Effects((*stored[n].values,), (*stored[n].errors,)) for n in inputs if n in stored
    }
    clocks = {name: Clock(**dict(clock)) for name, clock in document.clocks.items()}
    # A clock's text needs its origin, and so raises ValueError if that is no date.
    if not (clocks.keys() <= {*inputs} - {*labels} and all(map(str, clocks.values()))):
        raise ValueError("the clocks do not match the columns")
    are_labels = all(fills[name] in range(counts.get(name, 0)) for name in fills.keys() & labels)
    if not (are_labels and {*document.gaps} <= fills.keys() <= {*inputs}):
        raise ValueError("the fill values do not match the columns")
    encoding = Encoding(inputs, labels, document.groups, effects, clocks, fills, (*document.gaps,))
    return None if encoding.is_plain else encoding
