"""A command-line flag for each field of `Options`."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from gpusr.errors import InputError
from gpusr.options import Options, validated

_ALIASES = {"random_state": ["--seed", "--random-state"]}
_DEFAULTS = {"verbose": 1}


def _plain_type(annotation: Any) -> Any:
    """The type without None or bounds, which `validated` checks."""
    if get_origin(annotation) is Literal or not get_args(annotation):
        return annotation
    return _plain_type(get_args(annotation)[0])


def _parameter(option: Field[Any]) -> inspect.Parameter:
    default, help_text = _DEFAULTS.get(option.name, option.default), option.metadata["help"]
    kind = _plain_type(option.type)
    if option.name == "operators":
        help_text = f"{help_text} Separate them with commas."
    if option.name == "feature_ranges":
        kind, help_text = list[str], f"{help_text} Give NAME=LOW:HIGH once for each feature."
    flag = typer.Option(*_ALIASES.get(option.name, []), help=help_text)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[kind, flag],
    )


def with_search_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the search's options in place of the command's **flags."""
    signature = inspect.signature(command)
    own = list(signature.parameters.values())[:-1]
    parameters = [*own, *map(_parameter, fields(Options))]
    vars(command)["__signature__"] = signature.replace(parameters=parameters)
    return command


def _ranges(texts: list[str]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for text in texts:
        name, _, ends = text.rpartition("=")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            name = ""
        if not name or name.strip() in ranges:
            raise InputError(
                f"--feature-ranges cannot be {text!r}. Give NAME=LOW:HIGH once for each feature"
            )
        ranges[name.strip()] = low, high
    return ranges


def read_options(flags: dict[str, Any]) -> Options:
    operators = flags["operators"]
    return validated(
        Options(**flags),
        lambda name: "--" + name.replace("_", "-"),
        operators=None if operators is None else operators.replace(",", " ").split(),
        feature_ranges=_ranges(flags["feature_ranges"] or []) or None,
    )
