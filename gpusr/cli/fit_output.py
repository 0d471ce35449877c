"""This module writes the result of a fit as text or as JSON."""

import json
import math
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpusr.api.fitting import Outcome
    from gpusr.model.model import Model

# So many alternatives are printed, if they have this probability.
_SHOWN_FORMS, _SHOWN_PROBABILITY = 5, 0.03
_SHOWN_GROUPS = 12

Tests = Sequence[dict[str, float]]
"""The measures of each member of the front on the held-out rows."""


def finite(value: float) -> float | None:
    """Return the value, or None if it is not finite, which JSON cannot hold."""
    return value if math.isfinite(value) else None


def summary_of(model: "Model") -> dict[str, Any]:
    from gpusr.model.front import measures_of

    errors = {key: finite(value) for key, value in measures_of(model._record).items()}
    sizes = {"size": model.size, "complexity": model.complexity}
    form = {"name": model.name, "probability": model.probability}
    return {
        "formula": model.formula,
        **errors,
        **sizes,
        "definitions": [*model.definitions],
        **form,
    }


def constants_of(model: "Model") -> dict[str, Any]:
    if (classes := model._record.classes) and classes.further:
        return {}
    entries: dict[str, Any] = {}
    for parameter in model.parameters.values():
        entries[parameter.name] = {"value": parameter.value, "error": finite(parameter.error)}
        if model._record.units:
            entries[parameter.name]["unit"] = parameter.unit
    effects = {
        name: {label: {"value": p.value, "error": p.error} for label, p in by_label.items()}
        for name, by_label in model.effects.items()
    }
    found = {"form": model.parameters.formula, "parameters": entries}
    return found | {"effects": effects} if effects else found


def _effects_text(model: "Model", show_all: bool) -> list[str]:
    from gpusr.model.alignment import aligned
    from gpusr.model.parameters import with_error

    lines = []
    for name, by_label in model.effects.items():
        shown = [*by_label.items()][: None if show_all else _SHOWN_GROUPS]
        rows = aligned([[label, with_error(p.value, p.error)] for label, p in shown]).split("\n")
        if rest := len(by_label) - len(shown):
            rows.append(f"and {rest:,} more")
        lines += [f"The values of {name}:", *(f"  {row}" for row in rows)]
    return lines


def constants_text(model: "Model", show_all: bool = False) -> list[str]:
    rows = model.parameters._lines(math.inf if show_all else _SHOWN_GROUPS)
    has_errors = model._record.estimates and model._record.estimates.has_errors
    suffix = ", with standard errors" if has_errors else ""
    heading = f"The constants of {model.parameters.formula}{suffix}:"
    return [heading, *(f"  {row}" for row in rows)] if rows else []


def _front_text(outcome: "Outcome", tests: Tests, show_all: bool) -> str:
    from gpusr.model.front import as_text as table_of
    from gpusr.model.front import knees

    front, chosen = outcome.front, outcome.model
    whole = table_of(front, chosen, tests)
    if show_all:
        return whole
    kept = knees(front, chosen)
    kept_tests = [tests[index] for index in kept] if tests else []
    width = shutil.get_terminal_size().columns
    brief = table_of([front[index] for index in kept], chosen, kept_tests, width)
    if brief == whole:
        return whole
    return f"{brief}\nShortened. --all shows all {len(front)} models, each in full."


def shown_alternatives(forms: Sequence[tuple[float, str]], show_all: bool) -> list[str]:
    """Return the lines on the likely ones among the forms, each a probability and a text."""
    from gpusr.model.alignment import aligned
    from gpusr.model.front import probability_text

    likely = [form for form in forms[:_SHOWN_FORMS] if form[0] >= _SHOWN_PROBABILITY]
    if len(shown := forms if show_all else likely) < 2:
        return []
    rows = [[probability_text(probability), text] for probability, text in shown]
    if rest := sum(probability for probability, _ in forms[len(shown) :]):
        rows.append([probability_text(rest), f"{len(forms) - len(shown)} more, which --all shows"])
    width = math.inf if show_all else shutil.get_terminal_size().columns - 2
    lines = (f"  {line}" for line in aligned(rows, width).split("\n"))
    return ["The forms that fit, with their probabilities:", *lines, ""]


def as_text(
    outcome: "Outcome",
    tests: Tests,
    notes: list[str],
    show_all: bool,
    is_searched: bool,
) -> str:
    from gpusr.model.front import HEADINGS, measures_of, r2_text

    chosen = outcome.model
    summary = f"R² = {r2_text(chosen.r2)} on the training rows"
    if len(outcome.notes.outliers):
        summary += f" ({r2_text(outcome.notes.kept_r2(chosen))} without those set aside)"
    test = tests[outcome.front.index(chosen)] if tests else {}
    if "r2" in test:
        summary += f" and {r2_text(test['r2'])} on the test rows"
    if (tolerance := chosen._record.tolerance) and test:
        summary += f", whose greatest error is {tolerance.text(test['max_error'])}"
    if chosen._record.classes:
        parts = {"training": measures_of(chosen._record), "test": test}
        summary = ", and ".join(
            ", ".join(f"{HEADINGS[key]} = {value:.4g}" for key, value in measures.items())
            + f" on the {part} rows"
            for part, measures in parts.items()
            if measures
        )
    front = [_front_text(outcome, tests, show_all), ""] if is_searched else []
    # An exact formula shows its constants well enough.
    has_table = chosen._record.estimates and (
        not (is_searched and outcome.notes.is_exact(chosen)) or chosen._record.encoding.groups
    )
    constants = constants_text(chosen, show_all) if has_table else []
    name = [f"form: {chosen.name}"] if chosen.name else []
    # A template's alternatives differ only in their sharing, whose odds are among the notes.
    listed = [
        (m.probability, f"{m}  ({m.name})" if m.name else str(m)) for m in chosen.alternatives
    ]
    forms = shown_alternatives(listed, show_all) if is_searched or show_all else []
    constants += _effects_text(chosen, show_all)
    lines = [*front, *forms, *constants, *name, *notes, *chosen._lines()]
    return "\n".join([*lines, f"{summary}, size {chosen.size}"])


def as_json(
    outcome: "Outcome", target: str, tests: Tests, notes: list[str], outliers: list[int]
) -> str:
    front = list(map(summary_of, outcome.front))
    for entry, test in zip(front, tests, strict=False):
        entry.update({f"test_{key}": finite(value) for key, value in test.items()})
    classes = outcome.model._record.classes
    last = outcome.history[-1] if outcome.history else {}
    chi2 = outcome.notes.reduced_chi2(outcome.model)
    return json.dumps(
        {
            **front[outcome.front.index(outcome.model)],
            **constants_of(outcome.model),
            "target": target,
            **({"classes": classes.labels} if classes else {}),
            "notes": notes,
            "outliers": outliers,
            "reduced_chi2": chi2 and finite(chi2),
            "backend": outcome.backend.name,
            "generations": last.get("generation", 0),
            "evaluations": last.get("evaluations", 0),
            "seconds": last.get("seconds", 0),
            "alternatives": [summary_of(m) | constants_of(m) for m in outcome.model.alternatives],
            "front": front,
        }
    )
