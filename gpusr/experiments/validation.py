"""This module holds the schema's building blocks, and puts pydantic's errors in plain words."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar, Union

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Tag,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from gpusr.api.options import PLACEMENT
from gpusr.errors import InputError, unknown_name
from gpusr.experiments.yaml_file import YamlFile

_MAX_ERRORS_SHOWN = 8
_BRANCH = "\0"
_HINTS = {
    "random_state": "random_state is set for each run by the top-level key 'seeds'",
    **{
        name: f"a study runs each search on one worker, so it has no {name!r}: "
        f"spread its runs with `gpusr run --{name}`"
        for name in PLACEMENT
    },
    "baseline": "unknown key 'baseline'; did you mean the top-level key 'baselines'?",
    "folds": "folds is a key of a table, as in {table: data.csv, target: y, folds: 5}",
    "seed": "unknown key 'seed'; did you mean the top-level key 'seeds'?",
}
_MESSAGES = {
    "missing": "this key is required",
    "model_type": "expected keys and values, such as {key: value}",
    "dict_type": "expected keys and values, such as {key: value}",
    "list_type": "expected a list, such as [a, b]",
    "sequence_str": "expected a list, such as [a, b]",
    "tuple_type": "expected [low, high]",
}


def fault(message: object, key: str | None = None) -> PydanticCustomError:
    """Return an error for a validator to raise. `key` is its place below the validated value."""
    return PydanticCustomError("gpusr", "{message}", {"key": key, "message": str(message)})


def _exponent(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[-+\d.]+[eE][-+]?\d+", value):
        with suppress(ValueError):
            return float(value)
    return value


ALLOW_EXPONENT = BeforeValidator(_exponent)
"""This validator lets a whole number be written as 1e6."""


def _open_ends(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _open_ends(ends) for name, ends in value.items()}
    if isinstance(value, list) and len(value) == 2:
        low, high = (str(end).lstrip("+").lower() for end in value)
        return [None if low == "-inf" else value[0], None if high == "inf" else value[1]]
    return value


ALLOW_INFINITE_ENDS = BeforeValidator(_open_ends)
"""This validator lets an open end of a range be written as an infinity."""


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True
    )

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.known_keys():
                message = _HINTS.get(key) or str(unknown_name("key", key, cls.known_keys()))
                hint = " Put a space after the colon." if ":" in str(key) else ""
                raise fault(message + hint, str(key))
        return given


def one_of(branches: Mapping[str, Any], choose: Callable[[Any], str]) -> Any:
    """Return a union that tries only the branch that the user meant, so errors are about it."""
    tagged = tuple(Annotated[kind, Tag(_BRANCH + name)] for name, kind in branches.items())
    return Annotated[Union[tagged], Discriminator(lambda given: _BRANCH + choose(given))]  # noqa: UP007


def _explain(file: YamlFile, error: ErrorDetails) -> str:
    place = [step for step in error["loc"] if not str(step).startswith(_BRANCH)]
    kind, given, context = error["type"], error["input"], error.get("ctx", {})
    if kind == "gpusr":
        return str(file.error([*place, *filter(None, [context["key"]])], context["message"]))
    problem = _MESSAGES.get(kind) or error["msg"].replace(" after validation", "")
    if kind == "literal_error" and given is not None:
        problem = str(unknown_name("value", given, re.findall("'(.*?)'", context["expected"])))
    elif given is None:
        problem = f"it has no value. {problem}"
    elif kind != "missing" and not isinstance(given, dict | list):
        problem = f"it cannot be {given!r:.60}. {problem}"
    return str(file.error(place, problem))


S = TypeVar("S", bound=Section)


def validated_file(file: YamlFile, schema: type[S]) -> S:
    try:
        return schema.model_validate(file.content)
    except ValidationError as invalid:
        lines = [_explain(file, error) for error in invalid.errors()[:_MAX_ERRORS_SHOWN]]
        raise InputError("\n".join(lines)) from None
