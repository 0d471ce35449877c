"""Supply the defaults of earlier releases, so that stored work keeps them when it is loaded."""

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
    "missing": {"keeps_indicators": True},
}
_DEFAULTS: Settings = {option.name: option.default for option in fields(Options)}


def defaults_of(*stored: Settings) -> dict[str, Any]:
    """Return the past values of the defaults that changed after any of these was stored."""
    past: dict[str, Any] = {}
    for added, before in _PAST_DEFAULTS.items():
        if any(added not in settings for settings in stored):
            past = {**before} | past
    return past


def filled_in(given: Settings, past: Settings) -> dict[str, Any]:
    """Return the options that were given, with the past default for each that was not."""
    settings = {name: value for name, value in past.items() if name in _DEFAULTS} | {**given}
    operators = given.get("operators")
    if "operators" in past and given.get("strategy") == "gp":
        # The operators of plain genetic programming have never changed.
        settings["operators"] = operators
    elif "operators" in past and isinstance(operators, list | tuple | None):
        parts = (
            past["operators"] if name == "default" else [name] for name in operators or ["default"]
        )
        settings["operators"] = [name for part in parts for name in part]
    return settings


def with_past_defaults(options: Options, past: Settings) -> Options:
    """Return the options with each current default replaced by the past one."""
    given = {name: value for name, value in vars(options).items() if value != _DEFAULTS[name]}
    return replace(options, **filled_in(given, past))


def completed(stored: Settings) -> dict[str, Any]:
    """Return the stored settings, with the default of that time for each newer option."""
    past = {name: value for name, value in defaults_of(stored).items() if name in _DEFAULTS}
    return {**_DEFAULTS, **past, **stored}
