"""Turns the options and the environment into a `SearchSpec`. No layer below reads either."""

import os
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gpusr.api.knowledge import check_knowledge
from gpusr.api.options import PLACEMENT, Options, has_shape, operators_of, size_limit
from gpusr.backends.cpu import thread_count
from gpusr.data.arrays import checked_seed
from gpusr.errors import InputError, unknown_name
from gpusr.expression.definitions import SIGNS
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import holes_named_in, names_in, parse, variables_named_in
from gpusr.expression.program import variables_in
from gpusr.expression.traversal import operator_named
from gpusr.spec.constraints import Constraints
from gpusr.spec.formula_loss import VARIABLES, FormulaLoss, loss_values
from gpusr.spec.known_form import KnownForm
from gpusr.spec.noise import LOSSES, Loss
from gpusr.spec.row_losses import Bernoulli
from gpusr.spec.search_spec import SearchSpec
from gpusr.spec.structure import Structure
from gpusr.spec.tuning import INGREDIENTS, Limits, Placement, Tuning

_WITHOUT_TEMPLATE = ("strategy", "recipe", "guesses", "feature_scaling")
_SEARCH_ONLY = (
    *("scaling", "fit_intercept", "max_size", "operator_costs", "max_nesting"),
    *("constant_exponents", "interval_arithmetic", *PLACEMENT),
)


def _is_plain(options: Options) -> bool:
    return options.strategy == "gp" or options.recipe == "keijzer"


def constraints_of(options: Options) -> Constraints:
    operators = operators_of(options)
    known = {operator_named(name).symbol: name for name in (*BY_NAME, *operators)}

    def named(symbol: str, option: str) -> str:
        if SIGNS.get(symbol, symbol) not in known:
            raise InputError(f"{option}: {unknown_name('operator', symbol, known)}")
        return known[SIGNS.get(symbol, symbol)]

    given = options.operator_costs or {}
    costs = {named(symbol, "operator_costs"): cost for symbol, cost in given.items()}
    nestings = (
        (named(outer, "max_nesting"), named(inner, "max_nesting"), depth)
        for outer, depths in (options.max_nesting or {}).items()
        for inner, depth in depths.items()
    )
    is_strict = _is_plain(options) or options.feature_ranges or has_shape(options)
    return Constraints(
        operators,
        size_limit(options),
        tuple(costs.items()),
        tuple(nestings),
        options.constant_exponents,
        True if is_strict and options.interval_arithmetic else options.interval_arithmetic,
        tuple((options.feature_ranges or {}).items()),
    )


def _left_out() -> frozenset[str]:
    names = os.environ.get("GPUSR_WITHOUT", "").replace(",", " ").split()
    for name in names:
        if name not in INGREDIENTS:
            raise unknown_name("ingredient in GPUSR_WITHOUT", name, INGREDIENTS)
    return frozenset(names)


def loss_of(options: Options) -> Loss:
    text = options.loss
    if options.classify:
        return Loss(by_row=Bernoulli)
    if text in LOSSES:
        return LOSSES["squared" if _is_plain(options) else text]
    if not {*variables_named_in(text)} & {*VARIABLES} and not re.search(r"[-+*/(]", text):
        advice = "your own is a formula, such as abs(target - prediction)"
        raise InputError(f"{unknown_name('loss', text, LOSSES)} ({advice})")
    try:
        program = parse(text, VARIABLES, operators=operators_of(options))
    except InputError as error:
        raise InputError(f"loss: {error}") from None
    for index in {*range(len(VARIABLES))} - {*variables_in(program)}:
        raise InputError(f"loss: {text!r} must depend on {VARIABLES[index]}")
    return Loss(by_row=partial(FormulaLoss, program), values=partial(loss_values, program))


def check_loss(options: Options, has_sigma: bool) -> None:
    if options.classify and (options.loss != "auto" or _is_plain(options)):
        raise InputError(
            "a classifier has the log loss and the default search: "
            "leave loss, strategy and recipe unset"
        )
    if options.class_weight and not options.classify:
        raise InputError("class_weight is for a classifier: set classify too")
    name = "classes" if options.classify else f"the loss {options.loss}"
    by_row = loss_of(replace(options, strategy="auto", recipe="adaptive")).by_row
    if by_row and has_sigma:
        raise InputError(
            f"sigma is for squared errors, so it cannot go with {name}: to weigh rows, give weights"
        )
    if by_row and options.groups is not None and options.template is None:
        raise InputError(
            f"with {name}, groups needs a template. For a search, name the column in categorical"
        )
    if _is_plain(options) and options.loss not in ("auto", "squared"):
        raise InputError(
            f"loss {options.loss} needs the default search: with strategy gp or recipe keijzer, "
            "the loss is squared"
        )
    if has_sigma and options.loss == "relative":
        raise InputError("sigma gives the noise of each row, so the loss cannot be relative")


def _is_set(options: Options, name: str) -> bool:
    """Whether the option asks for more than its default, which may be spelled out."""
    value, default = getattr(options, name), getattr(Options, name)
    size = size_limit(replace(options, max_size=None))
    spelled_out = {"workers": 1, "interval_arithmetic": False, "max_size": size}
    return (value or default is not None) and value not in (default, spelled_out.get(name))


def check_form(options: Options, spelling: Callable[[str], str] = str) -> None:
    """Refuse what a template or groups cannot honour."""
    for name in ("parameters", "parameter_ranges"):
        if getattr(options, name) and options.template is None:
            raise InputError(f"{spelling(name)} needs a template, whose parameters it names")
    form, refused = known_form(options), [*_WITHOUT_TEMPLATE]
    if form and not form.has_holes:
        refused += [*_SEARCH_ONLY, *["feature_ranges"] * (not has_shape(options))]
    for name in refused if form else ():
        if _is_set(options, name):
            if form and form.has_holes:
                raise InputError(f"{spelling(name)} cannot go with the holes of a template")
            raise InputError(f"{spelling(name)} is for a search, and a template is fitted as it is")
    if form and size_limit(options) < len({*holes_named_in(form.text, operators_of(options))}):
        raise InputError(f"{spelling('max_size')} must leave a node for each hole")
    check_knowledge(options, spelling)
    if options.groups is not None and _is_plain(options):
        raise InputError(
            "groups needs the default search: with strategy gp or recipe keijzer, "
            "all rows have the same constants"
        )


def known_form(options: Options) -> KnownForm | None:
    if options.template is None:
        return None
    has_holes = bool(holes_named_in(options.template, operators_of(options)))
    return KnownForm(
        options.template, options.parameters or {}, options.parameter_ranges or {}, has_holes
    )


def _placement(options: Options) -> Placement | None:
    if options.workers and options.scheduler is not None:
        raise InputError("give workers or scheduler, not both: a scheduler has workers of its own")
    if options.scheduler is None and options.workers in (None, 1):
        return None
    if _is_plain(options):
        raise InputError(
            f"{'workers' if options.workers else 'scheduler'} needs the default search: "
            "with strategy gp or recipe keijzer, there is one population"
        )
    return Placement(options.workers, options.scheduler, options.n_jobs)


def spec_of(options: Options) -> SearchSpec:
    check_form(options)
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
    return SearchSpec(
        loss_of(options),
        Structure(
            options.scaling, options.fit_intercept, guesses, options.snap, known_form(options)
        ),
        constraints_of(options),
        tuning if tuning.is_plain else replace(tuning, left_out=_left_out()),
        Limits(options.generations, options.max_evaluations, options.max_time),
    )


def mentioned_names(options: Options) -> set[str]:
    """The names in the formulas and other options. A column that they name is used as a feature."""
    formulas = [*(options.guesses or ()), options.template or ""]
    return {
        *names_in(formulas),
        *(options.feature_ranges or ()),
        *(options.monotone or ()),
        *(options.units or ()),
    }


def with_label_names(options: Options, names: Mapping[str, str]) -> Options:
    """With the table's own names for the columns of labels, which may be given by position."""
    categorical = options.categorical and [names.get(each, each) for each in options.categorical]
    groups = options.groups and names.get(options.groups, options.groups)
    return replace(options, groups=groups, categorical=categorical)


def with_header_units(options: Options, units: Mapping[str, str], target: str) -> Options:
    """With the units that a table gives its columns, unless the options give others."""
    if not (units or options.units or options.target_unit):
        raise InputError(
            "the table gives no units: write them as in v [m/s], or in a row below the names"
        )
    own = {name: unit for name, unit in units.items() if name != target} | {**(options.units or {})}
    return replace(options, units=own, target_unit=options.target_unit or units.get(target))


def label_columns(options: Options) -> list[str]:
    return [*filter(None, [options.groups]), *(options.categorical or ())]
