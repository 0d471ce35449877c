"""This module defines what a study's YAML file may hold. docs/batches.md describes it.

The docstrings of the sections and of their fields are the descriptions in configs/schema.json.
"""

from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, create_model, model_validator

from gpusr.api.options import PLACEMENT, Options, by_output
from gpusr.errors import InputError, unknown_name
from gpusr.experiments.validation import ALLOW_EXPONENT, ALLOW_INFINITE_ENDS, Section, fault, one_of
from gpusr.expression.definitions import SIGNS, checked_operators
from gpusr.expression.operators import BY_NAME, MAX_SIZE, SPELLINGS

MAX_RUNS = 100_000
MAX_ROWS = 100_000_000

Name = Annotated[str, Field(min_length=1)]
Rows = Annotated[int, Field(ge=2, le=MAX_ROWS), ALLOW_EXPONENT]
Programs = Annotated[int, Field(ge=1, le=10_000_000), ALLOW_EXPONENT]
Noise = Annotated[float, Field(ge=0)]
OperatorName: Any = Literal[tuple(BY_NAME)]
Operators = Annotated[list[OperatorName], Field(min_length=1)]


def _check_operators(operators: list[str]) -> list[str]:
    try:
        checked_operators(operators)
    except InputError as error:
        raise fault(error) from None
    return operators


_SearchOperator: Any = one_of(
    {
        "name": Literal[(*BY_NAME, "default", *SIGNS, *SPELLINGS)],
        "definition": Annotated[str, Field(pattern="=")],
    },
    lambda given: "definition" if isinstance(given, str) and "=" in given else "name",
)
SearchOperators = Annotated[
    list[_SearchOperator], Field(min_length=1), AfterValidator(_check_operators)
]


def _check_order(ends: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= ends[1] - ends[0] < float("inf"):
        raise fault(f"expected [low, high], not {list(ends)}")
    return ends


class Steps(Section):
    """Even steps. Several such variables form a grid."""

    start: float = Field(alias="from")
    stop: float = Field(alias="to")
    step: float = Field(gt=0)

    @model_validator(mode="after")
    def _has_a_sane_length(self) -> Self:
        if not 0 <= (self.stop - self.start) / self.step < MAX_ROWS:
            raise fault(f"expected 'from' up to 'to', in fewer than {MAX_ROWS:,} steps")
        return self


class Normal(Section):
    """Rows from a normal distribution."""

    mean: float
    deviation: float = Field(gt=0)


Uniform = Annotated[tuple[float, float], AfterValidator(_check_order)]
_Whole = Annotated[int, Field(ge=-(2**53), le=2**53)]


class LogUniform(Section):
    """Rows that are spread evenly over the decades."""

    log: Uniform
    signed: bool = False
    """Whether each value gets a random sign."""

    @model_validator(mode="after")
    def _avoids_zero(self) -> Self:
        if self.log[0] <= 0 <= self.log[1]:
            raise fault(f"expected a range without zero, not {list(self.log)}", "log")
        return self


class Integers(Section):
    """Whole numbers, with both ends included."""

    integers: Annotated[tuple[_Whole, _Whole], AfterValidator(_check_order)]
    signed: bool = False
    """Whether each value gets a random sign."""


_SAMPLINGS: dict[str, type[Section]] = {
    "steps": Steps,
    "normal": Normal,
    "decades": LogUniform,
    "whole": Integers,
}


def _sampling_kind(given: Any) -> str:
    if not isinstance(given, dict):
        return "uniform"
    return max(_SAMPLINGS, key=lambda kind: len(given.keys() & _SAMPLINGS[kind].known_keys()))


Sampling: Any = one_of({"uniform": Uniform, **_SAMPLINGS}, _sampling_kind)


class Errors(Section):
    """What is done to the targets of a problem's training rows."""

    noise: Noise = 0
    """Gaussian, as a share of the target's RMS."""
    relative_noise: Noise = 0
    """Gaussian, as a share of each target."""
    outliers: float = Field(default=0, ge=0, le=1)
    """The share of targets that are made ten times too large or too small."""


class FormulaProblem(Errors):
    """Rows drawn from a known formula."""

    name: Name | None = None
    """By default, the formula."""
    formula: Name
    variables: dict[Name, Sampling] = Field(min_length=1)
    """For each variable, [low, high] for uniform rows, {mean, deviation}, {from, to, step},
    {log: [low, high]} or {integers: [low, high]}."""
    test_variables: dict[Name, Sampling] = Field({})
    """Those that are sampled differently for the test rows."""
    rows: Rows | None = None
    """Random training rows, 1,000 by default."""
    test_rows: Rows | None = None
    """Random test rows, 1,000 by default."""
    redraw: bool = False
    """Whether to draw a random row again if the formula is not finite there."""


_ErrorOfFeature: Any = one_of(
    {"number": Noise, "column": Name},
    lambda given: "column" if isinstance(given, str) else "number",
)


class _File(Section):
    """How a file is read, where it is ambiguous."""

    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 03/04/2021 has the day or the month first."""
    delimiter: Name | None = None
    encoding: Name | None = None
    header_row: int | None = Field(None, ge=0)
    """The row of names, from 1, or 0 if there is none."""
    sheet: Name | None = None
    units_from_header: bool | None = None
    """Whether to take units from names such as v [m/s], or from a row below the names."""


_Targets: Any = one_of(
    {"name": Name, "list": Annotated[list[Name], Field(min_length=1)]},
    lambda given: "list" if isinstance(given, list) else "name",
)


class TableProblem(_File, Errors):
    """A table, split at random for each seed."""

    name: Name | None = None
    """By default, the file's name without its ending."""
    table: Name
    """A path, relative to this file."""
    target: _Targets
    """A column's name, or its position from 1, or a list of those."""
    features: list[Name] = Field([])
    """By default, every other column of numbers."""
    exclude: list[Name] = Field([])
    weights: Name | None = None
    """The column that holds each row's weight."""
    sigma: Name | None = None
    """The column that holds each target's standard error."""
    feature_sigma: dict[Name, _ErrorOfFeature] = Field({})
    """The standard errors of some features: a number, or the column that holds each row's."""
    test_fraction: float = Field(0.25, ge=0, lt=1)
    folds: int | None = Field(None, ge=2, le=MAX_RUNS)
    """Hold out each of so many parts in turn, in place of test_fraction."""
    fold_by: Name | None = None
    """A column whose rows with one label stay on one side of a split."""
    classify: bool | None = None
    """Whether the target holds the labels of classes."""

    @model_validator(mode="after")
    def _splits_one_way(self) -> Self:
        if self.folds and "test_fraction" in self.model_fields_set:
            raise fault("give folds or test_fraction, not both", "folds")
        return self


class SeriesProblem(_File):
    """Measured series, for differential equations. The test is a forecast of each run's end."""

    name: Name | None = None
    """By default, the file's name without its ending."""
    series: Name
    """A path, relative to this file."""
    time: Name
    states: list[Name] = Field([])
    """By default, every other column of numbers."""
    inputs: list[Name] = Field([])
    runs: Name | None = None
    """The column that names each row's run."""
    exclude: list[Name] = Field([])
    order: int = Field(1, ge=1, le=2)
    initial: dict[Name, float] = Field({})
    """The states that are fixed at the start of each run."""
    test_fraction: float = Field(0.25, ge=0, lt=1)


class BuiltinProblem(Errors):
    """A built-in problem or suite, with changes."""

    builtin: Name
    name: Name | None = None
    """Replaces the problem's name, or the suite's name in each of its problems."""
    rows: Rows | None = None
    test_rows: Rows | None = None


_PROBLEMS: dict[str, type[Section]] = {
    "formula": FormulaProblem,
    "table": TableProblem,
    "builtin": BuiltinProblem,
    "series": SeriesProblem,
}


def _problem_kind(given: Any) -> str:
    if not isinstance(given, dict):
        return "name"
    return max(_PROBLEMS, key=lambda k: (k in given, len(given.keys() & _PROBLEMS[k].known_keys())))


ProblemEntry: Any = one_of({"name": Name, **_PROBLEMS}, _problem_kind)


class ListedFormulas(Section):
    """The scaled and unscaled errors of given formulas."""

    kind: Literal["formulas"]
    formulas: list[Name] = Field(min_length=1)


class RandomPrograms(Section):
    """The probability that a random program meets an error level, with and without scaling."""

    kind: Literal["random_programs"]
    programs: Programs = 100_000
    operators: Operators = Field(["add", "sub", "mul", "div"])
    max_size: int = Field(15, ge=1, le=MAX_SIZE)


class ScalingCost(Section):
    """What linear scaling adds to the time of scoring, in nodes."""

    kind: Literal["scaling_cost"]
    programs: Programs = 2000
    rows: Rows = 4096
    repeats: int = Field(15, ge=1)


class RoundingError(Section):
    """The float32 error of three ways to sum, as the outputs' offset grows."""

    kind: Literal["rounding_error"]
    offsets: list[Annotated[float, Field(gt=0, le=1e30)]] = Field(min_length=1)
    rows: Rows = 1000


class AffineTransforms(Section):
    """Regression on a shifted and rescaled feature, with and without an intercept."""

    kind: Literal["affine_transforms"]
    shift: float
    scale: float = Field(gt=0)


_ANALYSES: dict[str, type[Section]] = {
    "formulas": ListedFormulas,
    "random_programs": RandomPrograms,
    "scaling_cost": ScalingCost,
    "rounding_error": RoundingError,
    "affine_transforms": AffineTransforms,
}
Analysis: Any = one_of(_ANALYSES, lambda given: given["kind"])


def _option_fields(as_lists: bool) -> dict[str, Any]:
    declared: dict[str, Any] = {}
    for option in fields(Options):
        kind: Any = (
            SearchOperators | None
            if option.name == "operators"
            else Annotated[option.type, ALLOW_EXPONENT]
        )
        if option.name in ("template", "target_unit"):
            branches = {
                "one": kind,
                "several": Annotated[
                    dict[Name, Any], AfterValidator(by_output), PlainSerializer(str)
                ],
            }
            kind = one_of(branches, lambda given: "several" if isinstance(given, dict) else "one")
        if option.name == "monotone":
            kind = dict[str, Annotated[int, Field(ge=-1, le=1)]] | None
        if option.name in ("prediction_range", "parameter_ranges"):
            kind = Annotated[kind, ALLOW_INFINITE_ENDS]
        about = option.metadata["help"]
        declared[option.name] = (
            (list[kind], Field(default_factory=list, min_length=1, description=about))
            if as_lists
            else (kind, Field(option.default, description=about, validate_default=True))
        )
    for name in ("random_state", *PLACEMENT):
        del declared[name]
    if as_lists:
        del declared["classify"]
    return declared


Search: Any = create_model("Search", __base__=Section, **_option_fields(as_lists=False))
Grid: Any = create_model("Grid", __base__=Section, **_option_fields(as_lists=True))
Seeds: Any = one_of(
    {
        "count": Annotated[int, Field(ge=1, le=MAX_RUNS), ALLOW_EXPONENT],
        "list": Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(min_length=1)],
    },
    lambda given: "list" if isinstance(given, list) else "count",
)


class Study(Section):
    """A gpusr study: every problem is searched with every setting and every seed."""

    name: Name | None = None
    """By default, this file's name without its ending."""
    description: str = ""
    problems: list[ProblemEntry] = Field([])
    """Built-in names such as keijzer, keijzer-1 or feynman-I.6.2, tables, and formulas."""
    search: Search = Field(default_factory=Search)
    """Options for every run."""
    grid: Grid = Field(default_factory=Grid)
    """Lists of values for options. Every combination is one setting."""
    seeds: Seeds = 1
    """How many, counting from 0, or a list."""
    classify: bool = False
    """Whether each table's target holds the labels of classes, unless its own key says not."""
    baselines: list[Literal["linear", "gradient_boosting"]] = Field([])
    """scikit-learn's models to fit on the same rows."""
    analysis: Analysis = None
    """A measurement to make in place of searches."""

    @model_validator(mode="before")
    @classmethod
    def _check_kind_and_drop_empty(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if (analysis := given.get("analysis")) is not None:
            kind = analysis.get("kind") if isinstance(analysis, dict) else None
            if not isinstance(kind, str) or kind not in _ANALYSES:
                raise fault(unknown_name("kind", kind, _ANALYSES), "analysis")
        # Commenting out a section's lines leaves its key without a value.
        may_be_empty = ("description", "problems", "search", "grid", "baselines")
        return {k: v for k, v in given.items() if v is not None or k not in may_be_empty}
