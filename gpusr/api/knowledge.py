"""Check the options for units, monotonicity and bounds, and bind them to a table's columns."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gpusr.api.options import Options
from gpusr.api.support import CombinationError
from gpusr.data.dataset import Dataset
from gpusr.errors import InputError, unknown_name
from gpusr.expression.dimensions import unit_text
from gpusr.expression.program import Node, Program, constant, joined
from gpusr.expression.template import Template
from gpusr.io.streams import notify
from gpusr.spec.constraints.dimensions import unit_violation
from gpusr.spec.constraints.shape import Claim, Shape
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.names import LOSSES
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.units.reading import in_full
from gpusr.spec.units.table import Units, are_equal

_MAX_LISTED_COLUMNS = 8


def has_units(options: Options) -> bool:
    return options.units is not None or options.target_unit is not None


def _bounds(options: Options) -> tuple[float, float]:
    low, high = options.prediction_range or (None, None)
    return -math.inf if low is None else low, math.inf if high is None else high


def _has_log_link(options: Options) -> bool:
    return options.loss in LOSSES and LOSSES[options.loss].link is Link.LOG


def check_bounds(options: Options, spelling: Callable[[str], str] = str) -> None:
    low, high = _bounds(options)
    name = spelling("prediction_range")
    if not low < high:
        raise CombinationError(f"{name} needs a low end below its high one", ["prediction_range"])
    if _has_log_link(options) and high <= 0:
        problem = f"the mean under loss {options.loss} is above zero, which {name} forbids"
        raise CombinationError(problem, ["prediction_range"])


def _check_names(option: str, names: Sequence[str], data: Dataset) -> None:
    for name in names:
        if data.encoding and name in data.encoding.labels:
            raise InputError(f"{option}: column {name!r} holds labels")
        if name not in data.variables:
            raise InputError(f"{option}: {unknown_name('feature', name, data.variables)}")


def _shape(options: Options, data: Dataset) -> Shape:
    signs = {name: sign for name, sign in (options.monotone or {}).items() if sign}
    _check_names("monotone", [*(options.monotone or ())], data)
    claims = [Claim(data.variables.index(name), sign) for name, sign in signs.items()]
    ends = zip((1, -1), _bounds(options), strict=True)
    claims += [Claim(None, sign, limit) for sign, limit in ends if math.isfinite(limit)]
    return Shape(tuple(claims), data.variables)


def _warn_of_missing_units(options: Options, data: Dataset) -> None:
    known = {*(options.units or ())}
    if encoding := data.encoding:
        known |= {*encoding.clocks, *(f.name for f in encoding.features if f.code is not None)}
    missing = [repr(name) for name in data.variables if name not in known]
    missing = [*missing[:_MAX_LISTED_COLUMNS], "..."] if missing[_MAX_LISTED_COLUMNS:] else missing
    if options.target_unit is None and not options.classify and options.loss != "poisson":
        missing.append("the target")
    if missing:
        warnings.warn(
            f"without a unit, {', '.join(missing)} count(s) as a pure number. To say so, give 1",
            stacklevel=1,
        )


def _units(options: Options, data: Dataset) -> Units | None:
    if not has_units(options):
        if options.dimensionless_constants:
            raise InputError("dimensionless_constants needs the units of the columns")
        return None
    given = {**(options.units or {})}
    _check_names("units", [*given], data)
    for name, clock in data.encoding.clocks.items() if data.encoding else ():
        if not are_equal(str(given.setdefault(name, clock.unit)), clock.unit):
            raise InputError(f"units: {name!r} is counted in {clock}, and needs no unit")
    texts = {f"units: {name!r}": str(given.get(name, 1)) for name in data.variables}
    texts["target_unit"] = str(options.target_unit or 1)
    units = Units.read(texts, options.dimensionless_constants)
    if options.verbose and (notice := _units_as_read(texts.values())):
        notify(notice)
    _warn_of_missing_units(options, data)
    if options.classify and units.target:
        raise InputError("target_unit: the log odds of classes have no unit")
    if units.has_pure_constants and units.dimensions[-1]:
        _check_target_unit(options, units)
    return units


def _units_as_read(texts: Iterable[str]) -> str:
    """Return a notice that spells out each distinct unit, so that a misread symbol shows."""
    names = {text: in_full(text) for text in texts}
    readings = [f"{text} as {name}" for text, name in names.items() if name != text]
    return f"Read the units: {', '.join(readings)}" if readings else ""


def _check_target_unit(options: Options, units: Units) -> None:
    """Check that the features alone can give the target's unit, as pure constants require."""
    low, high = _bounds(options)
    unit = unit_text(units.target)
    if not units.can_form_target:
        raise InputError(
            f"no product of the features has the target's unit, {unit}: correct the units, add "
            "the missing quantity as a column, or turn dimensionless_constants off"
        )
    if not low <= 0 <= high:
        raise InputError(
            f"prediction_range leaves out zero, which takes a constant in {unit}: turn "
            "dimensionless_constants off"
        )
    if _has_log_link(options) and options.template is None:
        raise InputError(
            f"with loss {options.loss} and dimensionless_constants, the target must be a pure "
            "number, since the search is for its logarithm"
        )


def _check_template(spec: SearchSpec, units: Units, data: Dataset) -> None:
    assert spec.form.template
    form = spec.form.template.bound(data.variables, spec.syntax.operators)

    def stand_in(_: int, arguments: list[Program]) -> Program:
        """Return a program with the same rule for units as a hole.

        With pure constants, a hole takes and gives pure numbers. Otherwise any unit will do.
        """
        name = "sin" if units.has_pure_constants else "step"
        return joined([(constant(2),), *((*argument, Node(name)) for argument in arguments)], "mul")

    template = Template(form.holes.rewritten(stand_in), len(data.variables))
    if violation := unit_violation(template, units):
        is_for_holes = form.holes.arities and units.has_pure_constants
        advice = (
            ". A hole then takes and gives pure numbers, as in a*f(b/a)" if is_for_holes else ""
        )
        raise InputError(f"the template goes against {violation}{advice}")


def with_knowledge(spec: SearchSpec, options: Options, data: Dataset) -> SearchSpec:
    units = _units(options, data)
    if units and spec.form.template:
        _check_template(spec, units, data)
    return replace(spec, units=units, shape=replace(_shape(options, data), link=spec.loss.link))
