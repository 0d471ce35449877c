"""This module writes a model of several formulas as text or as JSON."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gpusr.cli.fit_output import finite, shown_alternatives

if TYPE_CHECKING:
    from gpusr.model.parameters import Parameter
    from gpusr.model.system import SystemModel

_SHOWN_NUMBERS = 24


def numbers_text(heading: str, numbers: Mapping[str, "Parameter"], show_all: bool) -> list[str]:
    rows = repr(numbers).split("\n") if numbers else []
    if not show_all and (rest := len(rows[_SHOWN_NUMBERS:])):
        rows[_SHOWN_NUMBERS:] = [f"and {rest:,} more"]
    return [heading, *(f"  {row}" for row in rows)] if rows else []


def system_lines(model: "SystemModel", show_all: bool) -> list[str]:
    """Return the lines on the alternatives and on the constants."""
    forms = [(form.probability, "; ".join(form._lines())) for form in model.alternatives]
    named = "; ".join(f"{name} = {m.parameters.formula}" for name, m in model.outputs.items())
    heading = f"The constants of {named}, with standard errors:"
    return [
        *shown_alternatives(forms, show_all),
        *numbers_text(heading, model.parameters, show_all),
    ]


def numbers_as_json(numbers: Mapping[str, "Parameter"]) -> dict[str, Any]:
    return {
        name: {"value": p.value, "error": finite(p.error)} | ({"unit": p.unit} if p.unit else {})
        for name, p in numbers.items()
    }


def system_summary(model: "SystemModel") -> dict[str, Any]:
    def summary(form: "SystemModel") -> dict[str, Any]:
        return {
            "formulas": dict(zip(form.outputs, form.formulas, strict=True)),
            "r2": finite(form.r2),
            "size": form.size,
            "probability": form.probability,
            "parameters": numbers_as_json(form.parameters),
        }

    return summary(model) | {"alternatives": [*map(summary, model.alternatives)]}
