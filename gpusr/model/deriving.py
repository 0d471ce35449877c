"""This module derives a quantity from a model's parameters, such as a half-life."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from gpusr.errors import InputError, unknown_name
from gpusr.expression.parsing import parse, variables_named_in
from gpusr.expression.printing import quote_name
from gpusr.expression.program import definitions_in
from gpusr.expression.reference import Floats
from gpusr.expression.syntax import QUOTED_NAME
from gpusr.expression.template import Template
from gpusr.model.bands import checked_estimates
from gpusr.model.profile import Profile
from gpusr.model.quantities import Opinion, Quantity, checked_at, quantity
from gpusr.model.record import Record

_IN_GROUP = re.compile(rf"{QUOTED_NAME.pattern}|(\w+)\s*\[\s*(['\"]?)(.*?)\3\s*\]")
# A quantity that rests on an undetermined parameter is so too if its relative error is this large.
_UNDETERMINED = 1e4
_ROUNDING = 1e-14


def _with_quoted_names(text: str) -> str:
    """Put each name such as k[warm] in backticks, so that the parser reads it as one."""
    return _IN_GROUP.sub(lambda m: quote_name(f"{m[2]}[{m[4]}]") if m[2] else m[0], text)


def _cell(record: Record, symbol: str, at: Mapping[str, Any]) -> tuple[int, int] | float:
    """Return a symbol's group and parameter, or the number at which the form has fixed it."""
    estimates = record.estimates
    assert estimates
    name, _, label = symbol.removesuffix("]").partition("[")
    fixed, encoding = dict(record.fixed), record.encoding
    if name not in (*estimates.names, *fixed):
        error = unknown_name("parameter", name, [*estimates.names, *fixed])
        for place, form in enumerate(record.alternatives):
            if form.name and form.estimates and name in form.estimates.names:
                raise InputError(f"{error} (alternatives[{place}], {form.name}, has it)")
        raise error
    if label and encoding.groups is None:
        raise InputError(f"{symbol} names a group, but the model has none")
    given = label or at.get(encoding.groups or "")
    group = None if given is None else int(encoding.codes(encoding.groups or "", [given])[0])
    if name in fixed:
        return fixed[name]
    index = estimates.names.index(name)
    if estimates.varies[index] and (group is None or group < 0):
        example = f"{name}[{encoding.group_labels[0]}]"
        raise InputError(f"{name} differs between groups: name one, as in {example}")
    return group or 0, index


def _opinion(record: Record, text: str, at: Mapping[str, Any], probability: float) -> Opinion:
    estimates = record.estimates
    assert estimates
    symbols = [s for s in variables_named_in(text) if s != "pi" or s in estimates.names]
    template = Template(parse(text, symbols, operators=definitions_in(record.program)), 0)
    cells = [_cell(record, symbol, at) for symbol in symbols]

    def miss(values: Floats, trial: float) -> tuple[float, Floats]:
        numbers = [values[cell] if isinstance(cell, tuple) else cell for cell in cells]
        outputs, by_symbol = template.jacobian(np.empty((1, 0)), np.array(numbers, np.float64))
        slopes = np.zeros(values.shape)
        for cell, slope in zip(cells, by_symbol[0], strict=True):
            if isinstance(cell, tuple):
                slopes[cell] += slope
        return float(outputs[0]) - trial, slopes

    value, slopes = miss(estimates.values, 0.0)
    if not math.isfinite(value):
        raise InputError(f"{text} is not finite at the model's parameters")
    profile = Profile(record, miss, value)
    error = profile.error(value)
    if slopes[~estimates.are_determined].any() and not 0 < error < _UNDETERMINED * abs(value):
        error = math.inf
    # Shared parameters may cancel, but for rounding.
    parts = np.abs(slopes * np.where(estimates.are_determined, estimates.errors, 0))
    error = error if error > _ROUNDING * parts.sum() else 0.0
    return Opinion(probability, value, error, profile, -1, estimates.scatter.degrees_of_freedom)


def _compared_but_shared(record: Record, text: str) -> str | None:
    """Return a fitted parameter that the formula takes from several groups, which all share it."""
    estimates = record.estimates
    assert estimates
    names = Counter(symbol.partition("[")[0] for symbol in variables_named_in(text))
    shared = compress(estimates.names, ~estimates.varies & (estimates.errors[0] > 0))
    return next((name for name in shared if names[name] > 1), None)


def derived(
    record: Record, formula: Any, level: Any, at: Mapping[str, Any] | None, forms: Any
) -> Quantity:
    """Allow for the alternatives whose parameters mean the same: other cases of the same form."""
    checked_estimates(record, level, "curve", forms)
    if not isinstance(formula, str):
        raise InputError(f"a formula must be text, such as log(2)/k, not {formula!r}")
    text, at = _with_quoted_names(formula), checked_at(at)
    for name in {*at} - {record.encoding.groups}:
        raise InputError(f"at takes only the column of groups here, which {name!r} is not")
    own = _opinion(record, text, at, 1.0)
    if forms == "given":
        return quantity(own.value, [own], float(level))
    opinions = []
    for case in record.cases_of_its_form():
        # A case drops out if the formula names no group for a parameter that differs in it.
        with suppress(InputError):
            opinions.append(_opinion(case, text, at, case.probability))
    # To ask for a quantity is to doubt a case that fixes it, as by sharing both sides of a ratio.
    opinions = [opinion for opinion in opinions if opinion.error] or [own]
    if not opinions[0].error and (shared := _compared_but_shared(record, text)):
        raise InputError(
            f"{shared} is shared, so its groups' values are one. To compare them all the "
            f"same, fit a template with {shared} in varying"
        )
    return quantity((own if own.error else opinions[0]).value, opinions, float(level))
