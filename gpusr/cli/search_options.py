"""Make a command-line flag for each field of `Options`, and parse their values."""

import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import Field, fields
from itertools import accumulate
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from gpusr.api.options import Options, validated
from gpusr.errors import InputError, as_flag

_ALIASES = {"random_state": ["--seed", "--random-state"], "guesses": ["--guess", "--guesses"]}
# The two flags for intervals take no value, so giving neither stands for auto.
_DEFAULTS = {"verbose": 1, "interval_arithmetic": None}
# These flags may be given many times. Each text says what its flag takes.
_REPEATED = {
    "operators": "Separate them with commas.",
    "guesses": "Give the flag once for each.",
    "feature_ranges": "Give NAME=LOW:HIGH once for each feature.",
    "parameters": "Give NAME=VALUE, or just NAME, with commas between them or a flag for each.",
    "parameter_ranges": "Give NAME=LOW:HIGH once for each, as in b2=0: for one above zero.",
    "shared": "Separate them with commas.",
    "varying": "Separate them with commas.",
    "categorical": "Separate them with commas.",
    "class_weight": "Give balanced, or LABEL=WEIGHT once for each class.",
    "operator_costs": "Give NAME=COST once for each operator, as in exp=3.",
    "units": "Give NAME=UNIT for each, as in rho=kg/m**3,v=m/s.",
    "monotone": "Give NAME=1 or NAME=-1 for each.",
    "max_nesting": "Give OUTER:INNER=DEPTH once for each pair, as in sin:sin=0.",
}
_RANGE = "Give LOW:HIGH, as in 0: for one that is never negative."


def _plain_type(annotation: Any) -> Any:
    """Return the type without None or bounds, which `validated` checks."""
    if get_origin(annotation) is Literal or not get_args(annotation):
        return annotation
    return _plain_type(get_args(annotation)[0])


def _parameter(option: Field[Any], is_hidden: bool) -> inspect.Parameter:
    default = _DEFAULTS.get(option.name, option.default)
    help_text = option.metadata["help"]
    kind = _plain_type(option.type)
    if option.name in _REPEATED:
        kind, help_text = list[str], f"{help_text} {_REPEATED[option.name]}"
    if option.name == "prediction_range":
        kind, help_text = str, f"{help_text} {_RANGE}"
    names, group = _ALIASES.get(option.name, []), option.metadata["group"]
    flag = typer.Option(*names, help=help_text, rich_help_panel=group, hidden=is_hidden)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[kind, flag],
    )


def with_search_options(
    command: Callable[..., None], hidden: Collection[str] = ()
) -> Callable[..., None]:
    """Show Typer the search's options in place of the command's **flags."""
    signature = inspect.signature(command)
    declared = list(signature.parameters.values())[:-1]
    parameters = [*declared, *(_parameter(o, o.name in hidden) for o in fields(Options))]
    vars(command)["__signature__"] = signature.replace(parameters=parameters)
    return command


def split_operators(texts: list[str]) -> list[str]:
    """Split lists of operators at commas and spaces, but not within a definition."""
    text = ",".join(texts)
    depths = accumulate((c == "(") - (c == ")") for c in text)
    marked = ("\0" if (c, depth) == (",", 0) else c for c, depth in zip(text, depths, strict=True))
    parts = "".join(marked).split("\0")
    return [name for part in parts for name in ([part.strip()] if "(" in part else part.split())]


def _pairs(option: str, texts: list[str], read: Callable[[str, str], Any]) -> dict[Any, Any]:
    """Read KEY=VALUE texts into a dict. `read` converts the two sides."""
    pairs: dict[Any, Any] = {}
    for text in texts:
        name, _, given = text.rpartition("=")
        try:
            key, value = read(name.strip(), given)
        except ValueError:
            key = None
        if not key or key in pairs:
            raise InputError(f"{as_flag(option)} cannot be {text!r}. {_REPEATED[option]}")
        pairs[key] = value
    return pairs


def _read_range(name: str, ends: str) -> Any:
    low, high = map(float, ends.split(":"))
    return name, (low, high)


def _read_weight(label: str, weight: str) -> Any:
    return label, float(weight)


def _read_integer(name: str, number: str) -> Any:
    return name, int(number)


def split_entries(texts: list[str]) -> list[str]:
    """Split NAME=VALUE entries at each comma after a value, since a name may hold a comma."""
    return [part for text in texts for part in re.findall(r"(.+?=[^,=]*|.+)(?:,|$)", text)]


def _read_nesting(names: str, depth: str) -> Any:
    outer, inner = map(str.strip, names.split(":"))
    return (outer, inner), int(depth)


def _read_bounds(name: str, ends: str) -> Any:
    low, high = (float(end) if end.strip() else None for end in ends.split(":"))
    return name, (low, high)


def _read_prediction_range(ends: str | None) -> Any:
    try:
        return None if ends is None else _read_bounds("", ends)[1]
    except ValueError:
        raise InputError(f"--prediction-range cannot be {ends!r}. {_RANGE}") from None


def _read_start(name: str, value: str) -> Any:
    """Read NAME=VALUE or just NAME. Without an equals sign, the name arrives as `value`."""
    if name or not value.strip().isidentifier():
        return name, float(value)
    return value.strip(), None


def _comma_parts(texts: list[str] | None) -> list[str]:
    return [part for text in texts or () for part in text.split(",")]


def parameter_options(starts: list[str] | None, ranges: list[str] | None) -> dict[str, Any]:
    return {
        "parameters": _pairs("parameters", _comma_parts(starts), _read_start) or None,
        "parameter_ranges": _pairs("parameter_ranges", _comma_parts(ranges), _read_bounds) or None,
    }


def feature_errors(texts: list[str] | None) -> dict[str, float | str]:
    """Read each NAME=SIGMA, whose right side is a number or a column's name."""
    from gpusr.data.labels import number_in

    errors: dict[str, float | str] = {}
    for text in split_entries(texts or []):
        name, _, given = map(str.strip, text.rpartition("="))
        if not (name and given) or name in errors:
            raise InputError(f"--feature-sigma cannot be {text!r}. Give NAME=SIGMA for each.")
        errors[name] = given if (number := number_in(given)) is None else number
    return errors


def parameter_names(texts: list[str] | None) -> list[str] | None:
    return [name.strip() for name in _comma_parts(texts)] or None


def read_options(flags: dict[str, Any]) -> Options:
    nesting: dict[str, dict[str, int]] = {}
    depths = _pairs("max_nesting", _comma_parts(flags["max_nesting"]), _read_nesting)
    for (outer, inner), depth in depths.items():
        nesting.setdefault(outer, {})[inner] = depth
    costs = _pairs("operator_costs", _comma_parts(flags["operator_costs"]), _read_integer)
    intervals = flags["interval_arithmetic"]
    classes = flags["class_weight"] or []
    weights = (
        "balanced"
        if classes == ["balanced"]
        else _pairs("class_weight", split_entries(classes), _read_weight)
    )
    return validated(
        Options(**flags),
        as_flag,
        operators=split_operators(flags["operators"]) if flags["operators"] else None,
        interval_arithmetic="auto" if intervals is None else intervals,
        guesses=flags["guesses"] or None,
        feature_ranges=_pairs("feature_ranges", flags["feature_ranges"] or [], _read_range) or None,
        operator_costs=costs or None,
        class_weight=weights or None,
        max_nesting=nesting or None,
        shared=parameter_names(flags["shared"]),
        varying=parameter_names(flags["varying"]),
        categorical=_comma_parts(flags["categorical"]) or None,
        units=_pairs("units", split_entries(flags["units"] or []), lambda name, unit: (name, unit))
        or None,
        monotone=_pairs("monotone", split_entries(flags["monotone"] or []), _read_integer) or None,
        prediction_range=_read_prediction_range(flags["prediction_range"]),
        **parameter_options(flags["parameters"], flags["parameter_ranges"]),
    )
