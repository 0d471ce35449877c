"""Declare the options of a search once, for the estimators, the command line and YAML files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Interval, Lt

from gpusr.errors import InputError
from gpusr.expression.operators import DEFAULT_OPERATORS, MAX_SIZE, RARE_OPERATORS
from gpusr.spec.form import SCALING_NODES

MAX_POPULATION = 500_000_000
_SIZES = {"auto": 63, "gp": 31}
# This size has room for a linear model of 63 features: classes often rest on many weak ones.
_CLASSIFIER_SIZE = MAX_SIZE - SCALING_NODES
_OPERATORS = {"auto": (*DEFAULT_OPERATORS, "pow", *RARE_OPERATORS), "gp": DEFAULT_OPERATORS}
PLACEMENT = ("workers", "scheduler")
"""The options that spread one search over several processes. A study has no use for them."""
# These are the titles of the groups of options in the help.
EFFORT, FORMULAS = "How long to search", "What a formula may be"
METHOD, MACHINE = "How to search", "Where to run"
NOISE, KNOWN = "How errors count", "Your own form, and columns of labels"
LAWS = "Units, monotonicity and bounds"


def _option(group: str, default: Any, help_text: str) -> Any:
    return field(default=default, metadata={"group": group, "help": help_text})


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    strategy: Literal["auto", "gp"] = _option(
        METHOD, "auto", "gp is plain genetic programming. auto is the best search available."
    )
    loss: str = _option(
        NOISE,
        "auto",
        "squared takes the noise to be even, relative to grow with the value, and robust to have "
        "outliers. auto works that out along with the formula, and is squared for plain GP. "
        "poisson is for counts, and gamma for positive amounts whose standard deviation is in "
        "proportion to their mean. Both have a log link. A formula such as "
        "abs(target - prediction) is your own loss.",
    )
    classify: bool = _option(
        NOISE, False, "The target holds the labels of classes. The formulas give their log odds."
    )
    class_weight: (
        Literal["balanced"] | Mapping[Any, Annotated[float, Gt(0), Lt(float("inf"))]] | None
    ) = _option(NOISE, None, "How much each class counts. balanced makes all count alike.")
    tolerance: str | Annotated[float, Gt(0), Lt(float("inf"))] | None = _option(
        NOISE,
        None,
        "Find the simplest formula whose error is within this on every row: a percentage such as "
        "0.1%, or a number in the target's unit.",
    )
    missing: Literal["fill"] | None = _option(
        KNOWN,
        None,
        "fill keeps the rows whose features have gaps. A gap counts as its column's median or "
        "commonest label, and may be a feature itself.",
    )
    operators: Sequence[str] | None = _option(
        FORMULAS,
        None,
        f"The operators that formulas may use: by default {' '.join(DEFAULT_OPERATORS)}, "
        f"and unless strategy is gp also pow {' '.join(RARE_OPERATORS)}. The word default stands "
        "for those, and a definition such as gauss(u) = exp(-u**2) adds one of your own.",
    )
    max_size: Annotated[int, Interval(ge=1, le=MAX_SIZE - SCALING_NODES)] | None = _option(
        FORMULAS,
        None,
        f"The most nodes in a formula, scaling aside: by default {_SIZES['auto']}, "
        f"{_CLASSIFIER_SIZE} for classes, or {_SIZES['gp']} if strategy is gp.",
    )
    operator_costs: Mapping[str, Annotated[int, Interval(ge=1, le=MAX_SIZE)]] | None = _option(
        FORMULAS, None, "What operators count for in max_size and on the front, in place of 1."
    )
    max_nesting: Mapping[str, Mapping[str, Annotated[int, Interval(ge=0, le=MAX_SIZE)]]] | None = (
        _option(
            FORMULAS,
            None,
            "For an outer operator, how deep each inner one may nest within it. 0 forbids it.",
        )
    )
    constant_exponents: bool = _option(
        FORMULAS, False, "Allow only a number as the exponent of pow."
    )
    snap: bool = _option(
        FORMULAS, True, "Move a constant to a simple number, such as 2 or pi, if the data agree."
    )
    guesses: Sequence[str] | None = _option(FORMULAS, None, "Formulas to start from.")
    template: str | None = _option(
        KNOWN,
        None,
        "Your own form, such as b1*(1 - exp(-b2*x)) or sin(f(a, b)) + g(c). Names that are no "
        "columns are fitted, and numbers stay as they are. Calls of f, g, h, f1 and so on are "
        "holes, which a search fills. For several outputs or states, write a = ...; b = ...",
    )
    parameters: Mapping[str, float | None] | None = _option(
        KNOWN, None, "Values for the template's parameters to start from. They are optional."
    )
    parameter_ranges: Mapping[str, tuple[float | None, float | None]] | None = _option(
        KNOWN,
        None,
        "The least and the greatest value of a template's parameter. Either may be open.",
    )
    groups: str | None = _option(
        KNOWN, None, "The column that names each row's run: one form, with constants for each."
    )
    shared: Sequence[str] | None = _option(
        KNOWN, None, "The template's parameters that are the same in all groups."
    )
    varying: Sequence[str] | None = _option(
        KNOWN, None, "Those that differ between groups. The data decide about any others."
    )
    categorical: Sequence[str] | None = _option(
        KNOWN,
        None,
        "Columns of labels. Each value gets a 0-or-1 feature or, among many, an effect.",
    )
    units: Mapping[str, str | Literal[1]] | None = _option(
        LAWS, None, "The features' units. Every formula is then dimensionally sound."
    )
    target_unit: str | Literal[1] | None = _option(
        LAWS, None, "The target's unit, such as Pa or m/s."
    )
    dimensionless_constants: bool = _option(
        LAWS, False, "Every constant is a pure number, so only dimensionless groups are searched."
    )
    monotone: Mapping[str, Literal[1, 0, -1]] | None = _option(
        LAWS, None, "1 for a feature with which the prediction never falls, -1 if it never rises."
    )
    prediction_range: tuple[float | None, float | None] | None = _option(
        LAWS, None, "The least and the greatest prediction within the features' ranges."
    )
    population_size: Annotated[int, Interval(ge=2, le=MAX_POPULATION)] | None = _option(
        METHOD,
        None,
        "Programs in a generation. By default it follows the back end, table and time.",
    )
    generations: Annotated[int, Ge(1)] | None = _option(
        EFFORT, None, "Stop after this many generations, the random first one included."
    )
    max_evaluations: Annotated[int, Ge(1)] | None = _option(
        EFFORT, None, "Stop after scoring this many programs."
    )
    max_time: Annotated[float, Gt(0), Lt(float("inf"))] | None = _option(
        EFFORT, None, "Stop after this many seconds."
    )
    scaling: Literal["linear", "multiple", "none"] = _option(
        FORMULAS,
        "linear",
        "linear gives each program its best slope and intercept, and multiple each of its terms.",
    )
    fit_intercept: bool = _option(FORMULAS, True, "Whether linear scaling adds an intercept.")
    feature_scaling: Literal["auto", "none", "scale", "standard", "minmax"] = _option(
        METHOD,
        "auto",
        "How the search sees features. auto changes only extreme scales and offsets.",
    )
    interval_arithmetic: bool | Literal["auto"] = _option(
        FORMULAS,
        "auto",
        "Reject formulas that may be undefined within the features' ranges. By default, a pole "
        "is admitted if the data clearly show one, unless strategy is gp or ranges are given.",
    )
    feature_ranges: Mapping[str, tuple[float, float]] | None = _option(
        FORMULAS,
        None,
        "Ranges beyond the data's, for interval arithmetic, monotonicity and bounds.",
    )
    recipe: Literal["adaptive", "keijzer"] = _option(
        METHOD, "adaptive", "How errors are summed. keijzer follows his paper, with its guard."
    )
    backend: Literal["auto", "cpu", "cuda"] = _option(
        MACHINE, "auto", "auto takes a GPU when one works."
    )
    dtype: Literal["float32", "float64"] = _option(
        METHOD, "float32", "The precision of the search. Results are always checked in float64."
    )
    n_jobs: int | None = _option(
        MACHINE, None, "CPU threads, for each worker. By default, every allowed core."
    )
    workers: Annotated[int, Ge(1)] | None = _option(
        MACHINE, None, "Share the search among so many processes here, each with a GPU if any."
    )
    scheduler: str | None = _option(
        MACHINE, None, "Share the search among the workers of the Dask scheduler at this address."
    )
    random_state: int | None = _option(
        METHOD, None, "The seed. With a work budget, it fixes the result."
    )
    verbose: int = _option(MACHINE, 0, "1 shows progress on stderr, and 0 is silent.")


def has_shape(options: Options) -> bool:
    ends = options.prediction_range or ()
    return any((options.monotone or {}).values()) or any(end is not None for end in ends)


def size_limit(options: Options) -> int:
    return options.max_size or (_CLASSIFIER_SIZE if options.classify else _SIZES[options.strategy])


def operators_of(options: Options) -> tuple[str, ...]:
    from gpusr.expression.definitions import checked_operators

    default = _OPERATORS[options.strategy]
    if has_shape(options):
        # Without min and max, no provably monotonic or bounded formula could have a flat part.
        default += ("min", "max")
    return checked_operators(default if options.operators is None else options.operators, default)


def by_output(given: Any) -> Any:
    """Write a mapping from outputs to texts as one text, such as "a = k*x; b = k*z"."""
    from gpusr.expression.printing import quote_name

    if not isinstance(given, Mapping):
        return given
    return "; ".join(f"{quote_name(str(name))} = {text}" for name, text in given.items())


def validated(options: Options, spelling: Callable[[str], str] = str, **overrides: Any) -> Options:
    """Return a checked copy of the options. Errors name an option as `spelling` writes it."""
    from pydantic import TypeAdapter, ValidationError

    values = {option.name: getattr(options, option.name) for option in fields(Options)}
    values |= {name: by_output(values[name]) for name in ("template", "target_unit")}
    if isinstance(guesses := values["guesses"], Mapping):
        lists = {name: [g] if isinstance(g, str) else g for name, g in guesses.items()}
        values["guesses"] = [by_output({name: g}) for name, each in lists.items() for g in each]
    try:
        return TypeAdapter(Options).validate_python(values | overrides)
    except ValidationError as error:
        first, *others = error.errors()
        # A union gives an error for each member. For a mapping, report the one about its entry.
        is_mapping = first["type"] == "literal_error" and isinstance(first["input"], Mapping)
        first = others[0] if is_mapping and others else first
        name = spelling(str(first["loc"][0]))
        is_lone = first["type"] == "sequence_str"
        advice = f"Give a list, as in [{first['input']!r}]" if is_lone else first["msg"]
        raise InputError(f"{name} cannot be {first['input']!r}. {advice}") from None
