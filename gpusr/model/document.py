"""Declare the fields of a model file and their types. docs/reference.md says what they mean."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from gpusr.model.record import ALL_DIGITS

First = TypeVar("First")
Second = TypeVar("Second")
Pair = Annotated[tuple[First, Second], Field(strict=False)]
Labels = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)]


class _Part(BaseModel):
    model_config = ConfigDict(strict=True)


class StoredParameter(_Part):
    name: str
    nodes: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]
    values: list[FiniteFloat]
    errors: list[float | None] = []
    factors: list[list[FiniteFloat]] = []


class StoredScatter(_Part):
    """A `StoredScatter` is a `Scatter` in which None stands for infinity."""

    deviation: Annotated[float, Field(ge=0)] | None
    floor: Annotated[float, Field(gt=0)] | None
    degrees_of_freedom: Annotated[float, Field(ge=1)] | None
    counts: bool = False
    levels: list[Annotated[float, Field(gt=0)]] | None = None
    gap_level: Annotated[FiniteFloat, Field(ge=1)] = 1.0


class StoredUnits(_Part):
    target: str
    features: dict[str, str]
    constants: list[Pair[int, str]]


class StoredMeasures(_Part):
    log_loss: float
    accuracy: float
    auc: float


class StoredRows(_Part):
    features: dict[str, list[FiniteFloat]]
    weights: Annotated[list[Annotated[FiniteFloat, Field(ge=0)]], Field(min_length=1)]
    groups: list[Annotated[int, Field(ge=0)]] | None = None
    targets: list[FiniteFloat] | None = None
    bounds: dict[str, Pair[float | None, float | None]] = {}


class StoredEffects(_Part):
    values: list[FiniteFloat]
    errors: list[Annotated[FiniteFloat, Field(ge=0)]]


class StoredClock(_Part):
    unit: Literal["day", "hour", "minute", "second"]
    origin: str | None


class StoredTolerance(_Part):
    size: Annotated[FiniteFloat, Field(gt=0)]
    is_relative: bool


class Document(_Part):
    version: Literal[1, 2, 3, 4, 5]
    variables: list[str]
    named: bool
    rmse: float
    r2: float
    digits: Annotated[int, Field(ge=1, le=ALL_DIGITS)]
    nodes: list[Any]
    formula: str | None = None
    loss: float | None = None
    mean_loss: dict[str, float] = {}
    target: str | None = None
    ranges: dict[str, Pair[float, float]] = {}
    units: StoredUnits | None = None
    surcharge: int = 0
    unnamed_width: int | None = None
    labels: dict[str, Labels] = {}
    groups: str | None = None
    effects: dict[str, StoredEffects] = {}
    clocks: dict[str, StoredClock] = {}
    fills: dict[str, FiniteFloat] = {}
    gaps: list[str] = []
    tolerance: StoredTolerance | None = None
    classes: list[str | bool | int | float] | None = None
    further_nodes: list[list[Any]] = []
    measures: StoredMeasures | None = None
    parameters: list[StoredParameter] | None = None
    scatter: StoredScatter | None = None
    name: str | None = None
    fixed: dict[str, FiniteFloat] = {}
    probability: Annotated[float, Field(ge=0, le=1)] = 1.0
    alternatives: list[dict[str, Any]] = []
    rows: StoredRows | None = None
    front: list[dict[str, Any]] = []


_Table = list[list[FiniteFloat]]
_Texts = Annotated[tuple[str, ...], Field(strict=False)]


class StoredDynamics(_Part):
    states: _Texts
    inputs: _Texts
    time: str
    order: Literal[1, 2]
    uses_time: bool
    clock: StoredClock | None
    run_labels: _Texts
    is_disturbed: bool
    spans: _Table
    starts: _Table
    start_factors: list[_Table]
    deviations: _Table
    scales: list[Annotated[FiniteFloat, Field(gt=0)]]


class StoredSystem(_Part):
    rmse: float
    r2: float
    probability: Annotated[float, Field(ge=0, le=1)]
    outputs: Annotated[list[dict[str, Any]], Field(min_length=1)]
    joint: dict[str, Any] | None = None
    dynamics: StoredDynamics | None = None


class SystemDocument(StoredSystem):
    version: Literal[1]
    alternatives: list[StoredSystem] = []
