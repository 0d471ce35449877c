"""The defaults of earlier releases, which the work that they stored keeps when it is loaded."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from gpusr.api.options import Options

Settings = Mapping[str, Any]

# Work that records no value for the option on the left was made with the defaults on the right.
_PAST_DEFAULTS: dict[str, Settings] = {
    "loss": {
        "loss": "squared",
        "interval_arithmetic": True,
        "operators": [
            "add",
            "sub",
            "mul",
            "div",
            "square",
            "sqrt",
            "exp",
            "log",
            "sin",
            "cos",
            "pow",
        ],
        "keeps_row_numbers": True,
    },
}
_DEFAULTS: Settings = {option.name: option.default for option in fields(Options)}


def defaults_of(*stored: Settings) -> dict[str, Any]:
    """The defaults that have changed since the oldest of these settings was stored."""
    past: dict[str, Any] = {}
    for added, before in _PAST_DEFAULTS.items():
        if any(added not in settings for settings in stored):
            past = {**before} | past
    return past


def filled_in(given: Settings, past: Settings) -> dict[str, Any]:
    """The options that were given, and the past default for each that was not."""
    settings = {name: value for name, value in past.items() if name in _DEFAULTS} | {**given}
    operators = given.get("operators")
    if "operators" in past and given.get("strategy") == "gp":
        # The operators of plain genetic programming have never changed.
        settings["operators"] = operators
    elif "operators" in past and isinstance(operators, list | tuple | None):
        parts = (
            past["operators"] if each == "default" else [each] for each in operators or ["default"]
        )
        settings["operators"] = [each for part in parts for each in part]
    return settings


def with_past_defaults(options: Options, past: Settings) -> Options:
    """An option that has today's default takes the past one."""
    given = {name: value for name, value in vars(options).items() if value != _DEFAULTS[name]}
    return replace(options, **filled_in(given, past))


def completed(stored: Settings) -> dict[str, Any]:
    """The stored settings, with the value of their day for each option that they predate."""
    past = {name: value for name, value in defaults_of(stored).items() if name in _DEFAULTS}
    return {**_DEFAULTS, **past, **stored}
