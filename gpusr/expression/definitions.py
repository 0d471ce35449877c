"""This module reads the user's own operators, each written as a formula: gauss(u) = exp(-u**2)."""

import keyword
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from gpusr.errors import InputError, unknown_name
from gpusr.expression.operators import (
    BY_NAME,
    DEFAULT_OPERATORS,
    MAX_BODY,
    MAX_DEFINED,
    OPCODES,
    SPELLINGS,
    Operator,
)
from gpusr.expression.parsing import parse
from gpusr.expression.printing import to_text
from gpusr.expression.program import Node
from gpusr.expression.syntax import split_definition
from gpusr.expression.traversal import expanded, expanded_size, operator_named

SIGNS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow", "^": "pow"}
# Stored work may have its own definitions of these, which then take the built-in ones' place.
_DEFINABLE = {"step", "log10", "sinh", "cosh", "erf"}
_RESERVED = {*OPCODES, "default", "pi"} - _DEFINABLE


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _standard_text(text: str, earlier: tuple[str, ...]) -> str:
    """Return the definition, checked and rewritten to call only built-in operators."""
    name, parameters, formula = split_definition(unicodedata.normalize("NFKC", text))
    if not _is_name(name) or name in _RESERVED:
        raise InputError(f"{name!r} cannot be its name")
    if not all(map(_is_name, parameters)) or not len(set(parameters)) == len(parameters) <= 2:
        raise InputError("it must have one or two arguments, each with a name of its own")
    typed = parse(formula, parameters, MAX_BODY, earlier)
    if not 1 < (size := expanded_size(typed)) <= MAX_BODY:
        raise InputError(f"it must have 2 to {MAX_BODY} nodes, not {size:,}")
    body = expanded(typed)
    for index, parameter in enumerate(parameters):
        if Node("variable", index) not in body:
            raise InputError(f"it does not use {parameter!r}")
    return f"{name}({', '.join(parameters)}) = {to_text(body, parameters)}"


@lru_cache(maxsize=256)
def definition(text: str, earlier: tuple[str, ...] = ()) -> Operator:
    """Return the operator that a user's text defines. The text may call the `earlier` ones."""
    try:
        return operator_named(_standard_text(text, earlier))
    except InputError as error:
        raise InputError(f"in the operator {text!r}: {error}") from None


def _check_one_meaning(defined: dict[str, Operator]) -> None:
    """Refuse a call of a built-in operator that has a definition, as sorting may swap the two.

    A step is let through, because stored work may call it so.
    """
    for symbol, operator in defined.items():
        for name in sorted({name for name, _ in operator.body} & defined.keys() - {symbol, "step"}):
            raise InputError(
                f"the operator {symbol!r} calls the built-in {name}, which is also defined: "
                f"put that definition first, or give it another name"
            )


def checked_operators(
    names: Iterable[str], default: Sequence[str] = DEFAULT_OPERATORS
) -> tuple[str, ...]:
    """Return the operators' names, checked and sorted so that their order changes no result."""
    iterable = isinstance(names, Iterable) and not isinstance(names, str)
    chosen = list(names) if iterable else []
    if not chosen:
        raise InputError(f"operators must be a list of one or more names, not {names!r}")
    built_in: set[str] = set()
    defined: dict[str, Operator] = {}
    for name in chosen:
        if isinstance(name, str) and "(" in name:
            operator = definition(name, tuple(earlier.name for earlier in defined.values()))
            if defined.setdefault(operator.symbol, operator).name != operator.name:
                raise InputError(f"the operator {operator.symbol!r} has two definitions")
        elif not isinstance(name, str) or name not in (*BY_NAME, *SIGNS, *SPELLINGS, "default"):
            raise unknown_name("operator", name, BY_NAME)
        else:
            built_in.update(default if name == "default" else [SIGNS.get(name, name)])
    for arity, count in Counter(operator.arity for operator in defined.values()).items():
        if count > MAX_DEFINED:
            raise InputError(
                f"at most {MAX_DEFINED} operators of {arity} argument(s) may be defined"
            )
    _check_one_meaning(defined)
    built_in = {SPELLINGS.get(name, name) for name in built_in - defined.keys()}
    definitions = sorted(operator.name for operator in defined.values())
    return (*(name for name in OPCODES if name in built_in), *definitions)
