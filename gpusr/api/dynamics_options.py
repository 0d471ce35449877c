"""Bind the options of a fit of differential equations to its series, state by state."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpusr.api.by_output import named_parts, options_by_output
from gpusr.api.knowledge import has_units
from gpusr.api.options import Options
from gpusr.api.support import check_support
from gpusr.data.arrays import checked_seed
from gpusr.data.series import Names, Series, with_initial, with_variables
from gpusr.errors import InputError
from gpusr.expression.parsing import names_in
from gpusr.expression.printing import quote_name
from gpusr.expression.syntax import QUOTED_NAME

Initial = Mapping[str, float | Sequence[float]]

_PRIMED = re.compile(rf"{QUOTED_NAME.pattern}('?)|([^\W\d]\w*)'")
_LEFT_SIDE = re.compile(r"d(2?)(\w+)\s*/\s*d\w+|(.+?)('*)")


def _state_in(side: str, names: Names) -> str:
    """Return the state of a left side, which is written as x, as x' or as dx/dt."""
    if side in names.states or not (parts := _LEFT_SIDE.fullmatch(side)):
        return side
    order = int(parts[1] or 1) if parts[2] else len(parts[4])
    if order not in (0, names.order):
        raise InputError(f"{side} is a derivative of order {order}, but order is {names.order}")
    return parts[2] or parts[3]


def _in_plain_names(text: str, names: Names) -> str:
    """Write each left side as its state alone, and put each rate such as x' in backticks."""

    def quoted(match: re.Match[str]) -> str:
        return quote_name(f"{match[3]}'") if match[3] else f"`{match[1]}{match[2]}`"

    return "; ".join(
        (f"{quote_name(_state_in(side, names))} = " if side else "") + _PRIMED.sub(quoted, formula)
        for side, formula in named_parts(text)
    )


def _with_units(split: dict[str, Options], given: Mapping[str, object], names: Names) -> None:
    """Give each equation the units of the variables, and that of its derivative."""
    if not (per := given.get(names.time, names.clock and names.clock.unit)):
        raise InputError(f"units: give the unit of the time too, as {names.time!r}")
    units = {name: str(unit) for name, unit in given.items() if name != names.time}
    if names.order > 1:
        units |= {f"{name}'": f"({given.get(name, 1)})/({per})" for name in names.states}
    if names.time in names.variables:
        units[names.time] = str(per)
    for name, options in split.items():
        options.units, options.target_unit = units, f"({given.get(name, 1)})/({per})**{names.order}"


def prepared(
    series: Series, options: Options, initial: Initial | None
) -> tuple[Series, dict[str, Options]]:
    """Return the series with the template's states, and the options for each state's equation."""
    check_support(replace(options, template=None), ["dynamics"])
    names = series.names
    template = options.template and _in_plain_names(options.template, names)
    guesses = [_in_plain_names(text, names) for text in options.guesses or ()]
    states = [*dict.fromkeys([*(name for name, _ in named_parts(template) if name), *names.states])]
    # Only a template with states that were not observed sets their order.
    states = [*names.states] if len(states) == len(names.states) else states
    formulas = [formula for text in (template, *guesses) for _, formula in named_parts(text)]
    if (hidden := {*states} - {*names.states}) and {*names.states}.isdisjoint(
        {*names_in(formulas), *(name for name, _ in named_parts(template))}
    ):
        raise InputError(
            f"template: none of its states, {', '.join(sorted(hidden))}, is among the columns, "
            f"{', '.join(names.states)}: give them the same names"
        )
    is_free = names.time not in (*states, *names.inputs, *(options.parameters or ()))
    series = with_variables(series, states, is_free and names.time in names_in(formulas))
    seed = checked_seed(options.random_state)
    common = replace(options, template=template, guesses=guesses, random_state=seed)
    split = options_by_output(common, states)
    if has_units(options):
        _with_units(split, options.units or {}, series.names)
    return with_initial(series, initial or {}), split
