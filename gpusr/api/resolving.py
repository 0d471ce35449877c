"""Turn the options and the environment into a `SearchSpec`. No layer below reads either."""

import os
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpusr.api.knowledge import check_bounds
from gpusr.api.options import Options, by_output, has_shape, operators_of, size_limit
from gpusr.api.support import DETAILS, CombinationError, check_support
from gpusr.backends.cpu import thread_count
from gpusr.data.arrays import checked_seed
from gpusr.data.labelled_tables import Columns
from gpusr.errors import InputError, unknown_name
from gpusr.expression.definitions import SIGNS
from gpusr.expression.operators import BY_NAME, SPELLINGS
from gpusr.expression.parsing import holes_named_in, names_in, parse, variables_named_in
from gpusr.expression.program import variables_in
from gpusr.expression.traversal import operator_named
from gpusr.spec.constraints.domain import Domain
from gpusr.spec.constraints.syntax import Syntax
from gpusr.spec.form import Form
from gpusr.spec.known_form import KnownForm
from gpusr.spec.likelihoods.base import Loss
from gpusr.spec.likelihoods.bernoulli import Bernoulli
from gpusr.spec.likelihoods.custom import VARIABLES, CustomLoss
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.names import LOSSES
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.tolerance import Tolerance
from gpusr.spec.tuning import INGREDIENTS, Limits, Placement, Tuning


def _is_plain(options: Options) -> bool:
    return options.strategy == "gp" or options.recipe == "keijzer"


def syntax_of(options: Options) -> Syntax:
    operators = operators_of(options)
    known = SPELLINGS | {operator_named(name).symbol: name for name in (*BY_NAME, *operators)}

    def operator_name(symbol: str, option: str) -> str:
        if SIGNS.get(symbol, symbol) not in known:
            raise InputError(f"{option}: {unknown_name('operator', symbol, known)}")
        return known[SIGNS.get(symbol, symbol)]

    given = options.operator_costs or {}
    costs = {operator_name(symbol, "operator_costs"): cost for symbol, cost in given.items()}
    nestings = (
        (operator_name(outer, "max_nesting"), operator_name(inner, "max_nesting"), depth)
        for outer, depths in (options.max_nesting or {}).items()
        for inner, depth in depths.items()
    )
    limit = size_limit(options)
    return Syntax(
        operators, limit, tuple(costs.items()), tuple(nestings), options.constant_exponents
    )


def _domain(options: Options) -> Domain:
    is_strict = _is_plain(options) or options.feature_ranges or has_shape(options)
    mode = True if is_strict and options.interval_arithmetic else options.interval_arithmetic
    return Domain(mode, tuple((options.feature_ranges or {}).items()))


def _disabled_ingredients() -> frozenset[str]:
    names = os.environ.get("GPUSR_WITHOUT", "").replace(",", " ").split()
    for name in names:
        if name not in INGREDIENTS:
            raise unknown_name("ingredient in GPUSR_WITHOUT", name, INGREDIENTS)
    return frozenset(names)


def loss_of(options: Options) -> Loss:
    text = options.loss
    if options.classify:
        return Loss(Bernoulli, Link.LOGIT)
    if text in LOSSES:
        loss = LOSSES["squared" if _is_plain(options) or options.tolerance is not None else text]
        # A template gives the mean itself.
        return loss if options.template is None else replace(loss, link=Link.IDENTITY)
    if not {*variables_named_in(text)} & {*VARIABLES} and not re.search(r"[-+*/^(]", text):
        advice = "your own is a formula, such as abs(target - prediction)"
        raise InputError(f"{unknown_name('loss', text, LOSSES)} ({advice})")
    try:
        program = parse(text, VARIABLES, operators=operators_of(options))
    except InputError as error:
        raise InputError(f"loss: {error}") from None
    for index in {*range(len(VARIABLES))} - {*variables_in(program)}:
        raise InputError(f"loss: {text!r} must depend on {VARIABLES[index]}")
    return Loss(CustomLoss, program=program)


def tolerance_of(options: Options) -> Tolerance | None:
    return None if options.tolerance is None else Tolerance.read(options.tolerance)


def given_with(rows: Any) -> list[str]:
    """Return which of the `DETAILS` a dataset or a table has."""
    return [name for name in DETAILS if getattr(rows, name) is not None]


def column_settings(options: Options, classes: int = 2) -> Columns:
    """Return how to read the columns. Only the default search can fit effects, for one formula."""
    indicators = (name for name in mentioned_names(options) if "=" in name)
    return Columns(
        options.groups,
        options.categorical or (),
        options.missing == "fill",
        not _is_plain(options) and classes <= 2,
        {*names_in([*(options.guesses or ()), options.template or ""]), *indicators},
    )


def check_options(
    options: Options,
    given: Collection[str] = (),
    classes: int = 2,
    spelling: Callable[[str], str] = str,
) -> None:
    """Refuse options that cannot work, whatever the table's numbers are."""
    loss_of(options)
    tolerance_of(options)
    check_support(options, given, classes, spelling)
    if options.class_weight and not options.classify:
        raise CombinationError(
            "class_weight is for a classifier: set classify too", ["class_weight"]
        )
    for name in ("parameters", "parameter_ranges", "shared", "varying"):
        if getattr(options, name) and options.template is None:
            raise CombinationError(
                f"{spelling(name)} needs a template, whose parameters it names", [name]
            )
    for name in ("shared", "varying"):
        if getattr(options, name) and options.groups is None:
            raise CombinationError(f"{spelling(name)} needs {spelling('groups')}", [name])
    for name in sorted({*(options.shared or ())} & {*(options.varying or ())}):
        raise CombinationError(f"{name!r} cannot be both shared and varying", ["shared", "varying"])
    if size_limit(options) < len({*holes_named_in(options.template or "0", operators_of(options))}):
        raise CombinationError(
            f"{spelling('max_size')} must leave a node for each hole", ["max_size"]
        )
    check_bounds(options, spelling)


def known_form(options: Options) -> KnownForm | None:
    if options.template is None:
        return None
    has_holes = bool(holes_named_in(options.template, operators_of(options)))
    varies = dict.fromkeys(options.shared or (), False) | dict.fromkeys(options.varying or (), True)
    starts, ranges = options.parameters or {}, options.parameter_ranges or {}
    return KnownForm(options.template, starts, ranges, has_holes, varies)


def _placement(options: Options) -> Placement | None:
    if options.workers and options.scheduler is not None:
        raise InputError("give workers or scheduler, not both: a scheduler has workers of its own")
    if options.scheduler is None and options.workers in (None, 1):
        return None
    return Placement(options.workers, options.scheduler, options.n_jobs)


def spec_of(options: Options) -> SearchSpec:
    check_options(options)
    tuning = Tuning(
        strategy=options.strategy,
        recipe=options.recipe,
        feature_scaling=options.feature_scaling,
        dtype=np.dtype(options.dtype),
        population_size=options.population_size,
        seed=checked_seed(options.random_state),
        backend=options.backend,
        threads=thread_count(options.n_jobs),
        placement=_placement(options),
    )
    if options.feature_ranges and not (options.interval_arithmetic or has_shape(options)):
        warnings.warn("feature_ranges has no effect while interval_arithmetic is off", stacklevel=5)
    guesses = tuple(options.guesses or ())
    template = known_form(options)
    return SearchSpec(
        loss_of(options),
        Form(options.scaling, options.fit_intercept, guesses, options.snap, template),
        syntax_of(options),
        _domain(options),
        tuning if tuning.is_plain else replace(tuning, left_out=_disabled_ingredients()),
        Limits(options.generations, options.max_evaluations, options.max_time),
        tolerance=tolerance_of(options),
    )


def mentioned_names(options: Options) -> set[str]:
    """Return the names that the options mention. A column of such a name is used as a feature."""
    formulas = [*(options.guesses or ()), options.template or ""]
    return {
        *names_in(formulas),
        *(options.feature_ranges or ()),
        *(options.monotone or ()),
        *(options.units or ()),
    }


def with_label_names(options: Options, names: Mapping[str, str]) -> Options:
    """Return the options with names for the columns of labels that were given by position."""
    categorical = options.categorical and [names.get(name, name) for name in options.categorical]
    groups = options.groups and names.get(options.groups, options.groups)
    return replace(options, groups=groups, categorical=categorical)


def with_header_units(
    options: Options, units: Mapping[str, str], targets: Sequence[str]
) -> Options:
    """Return the options with the units from a table's header, where they give none themselves."""
    if not (units or options.units or options.target_unit):
        raise InputError(
            "the table gives no units: write them as in v [m/s], or in a row below the names"
        )
    feature_units = {name: unit for name, unit in units.items() if name not in targets}
    merged = {**feature_units, **(options.units or {})}
    own = {name: units[name] for name in targets if name in units}
    unit = (by_output(own) or None) if targets[1:] else units.get(targets[0])
    return replace(options, units=merged, target_unit=options.target_unit or unit)


def label_columns(options: Options) -> list[str]:
    return [*filter(None, [options.groups]), *(options.categorical or ())]
