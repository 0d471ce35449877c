"""Split the options of a fit with several formulas, and share its budget among their searches.

`template`, `guesses` and `target_unit` may name their outputs, as in "a = A*exp(-k*t); b = B*t".
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpusr.api.fitting import Outcome
from gpusr.api.options import Options, operators_of
from gpusr.api.support import FOR_SEARCHES
from gpusr.errors import InputError, unknown_name
from gpusr.expression.parsing import holes_named_in, variables_named_in
from gpusr.expression.syntax import QUOTED_NAME

_PART = re.compile(rf"(?:{QUOTED_NAME.pattern}|[^;\n])+")
_NAMED = re.compile(rf"\s*(?:{QUOTED_NAME.pattern}|([^=`]+?))\s*=(.*)", re.DOTALL)
_BY_PARAMETER = ("parameters", "parameter_ranges", "shared", "varying")
# However little time is left, a search gets this much, so that each output has a formula.
_LEAST_SECONDS = 0.01


def named_parts(text: str | None) -> Iterator[tuple[str | None, str]]:
    """Yield each formula in the text with its output's name, which is None if it has none."""
    for part in (match[0].strip() for match in _PART.finditer(text or "")):
        if named := _NAMED.fullmatch(part):
            yield named[2] or named[1].replace("``", "`"), named[3].strip()
        elif part:
            yield None, part


def _texts_for(option: str, texts: Sequence[str], name: str, names: Sequence[str]) -> list[str]:
    parts = [part for text in texts for part in named_parts(text)]
    for given in (given for given, _ in parts if given not in (None, *names)):
        raise InputError(f"{option}: {unknown_name('output', given, names)}")
    return [formula for given, formula in parts if given in (None, name)]


def options_by_output(options: Options, names: Sequence[str]) -> dict[str, Options]:
    """Return each output's options. An output that the template leaves out is searched for."""
    split = {}
    for name in names:
        own: dict[str, Any] = {}
        for option in ("template", "target_unit"):
            given = getattr(options, option)
            texts = _texts_for(option, [] if given is None else [str(given)], name, names)
            if texts[1:]:
                raise InputError(f"{option}: {name!r} is given {len(texts)} times")
            own[option] = next(iter(texts), None)
        guesses = _texts_for("guesses", options.guesses or (), name, names) or None
        split[name] = _with_own_parameters(replace(options, guesses=guesses, **own))
    for option in _BY_PARAMETER:
        used = {key for each in split.values() for key in getattr(each, option) or ()}
        for key in (key for key in getattr(options, option) or () if key not in used):
            known = variables_named_in(" ".join(f for _, f in named_parts(options.template)))
            raise InputError(f"{option}: {unknown_name('parameter', key, known)}")
    if (
        options.template
        and any(named is None for named, _ in named_parts(options.template))
        and names[1:]
    ):
        raise InputError(
            f"template: name each formula's output, as in {names[0]} = ...; {names[1]} = ..."
        )
    if not any(map(is_searched, split.values())):
        return split
    # What steers a search is not meant for an output whose template needs none.
    defaults = {name: getattr(Options, name) for name in FOR_SEARCHES}
    return {name: o if is_searched(o) else replace(o, **defaults) for name, o in split.items()}


def _with_own_parameters(options: Options) -> Options:
    used = variables_named_in(options.template or "")
    kept: dict[str, Any] = {}
    for option in _BY_PARAMETER:
        given = getattr(options, option) or ()
        keys = [key for key in given if key in used]
        kept[option] = (
            {key: given[key] for key in keys} if isinstance(given, Mapping) else keys
        ) or None
    return replace(options, **kept)


def without_named_parts(options: Options) -> Options:
    """Return the options without a template that names its outputs, nor what rests on that."""
    if not any(name for name, _ in named_parts(options.template)):
        return options
    return _with_own_parameters(replace(options, template=None))


def is_searched(options: Options) -> bool:
    return options.template is None or bool(holes_named_in(options.template, operators_of(options)))


def fit_in_turn(
    split: Mapping[str, Options], seconds: float | None, fit: Callable[[str, Options], Outcome]
) -> dict[str, Outcome]:
    """Fit each output with its share of the budget. Time that one leaves goes to the others.

    After an interruption, each remaining output gets one generation.
    """
    outcomes, deadline = dict[str, Outcome](), time.monotonic() + (seconds or 0)
    # A template ends by itself, and soon.
    order = sorted(split, key=lambda name: is_searched(split[name]))
    for done, name in enumerate(order):
        options = split[name]
        if seconds:
            share = (deadline - time.monotonic()) / (len(order) - done)
            options = replace(options, max_time=max(share, _LEAST_SECONDS))
        if options.max_evaluations:
            options = replace(options, max_evaluations=-(-options.max_evaluations // len(order)))
        if any(outcome.interrupted for outcome in outcomes.values()):
            options = replace(options, generations=1, max_time=_LEAST_SECONDS)
        outcomes[name] = fit(name, options)
        deadline += outcomes[name].compile_seconds
    return {name: outcomes[name] for name in split}
