"""This module defines the checked, versioned files of a result folder. See docs/batches.md."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from gpusr.api.options import PLACEMENT, Options
from gpusr.api.past_defaults import completed
from gpusr.errors import InputError, too_new
from gpusr.experiments.charts import Chart
from gpusr.io.files import write_atomically

VERSION = 1
Settings = dict[str, Any]
BY_FEATURE = ("feature_ranges", "units", "monotone")
"""The options that name features. A study's values for them serve all of its problems."""


class DamagedError(InputError):
    """A stored file cannot be read. A file that is merely too new raises a plain `InputError`."""


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError):
        state = "damaged" if path.exists() else "missing"
        raise DamagedError(f"cannot load {path}: it is {state}") from None


class Part(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class Document(Part):
    format: str
    version: int = VERSION

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json() + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_json(path)
        match content:
            case {"version": int(version)} if version > VERSION:
                raise InputError(f"cannot load {path}: {too_new(version, VERSION)}")
        try:
            return cls.model_validate(content)
        except ValidationError:
            raise DamagedError(f"cannot load {path}: it is damaged") from None


def comparable(settings: Settings) -> Settings:
    """Return the settings that can change a result, with the old default of any missing option."""
    complete = completed(settings)
    for name in ("random_state", "verbose", *PLACEMENT):
        del complete[name]
    complete["operators"] = complete["operators"] and sorted(complete["operators"])
    return dict(json.loads(json.dumps(complete)))


def options_for(problem: dict[str, Any], settings: Settings) -> Options:
    """Return a problem's options. Class weights apply only to a problem that has classes."""
    overrides: Settings = {"classify": True} if "classify" in problem else {"class_weight": None}
    return Options(**{k: v for k, v in (settings | overrides).items() if k != "baseline"})


def value_text(value: Any) -> str:
    """Return an option's value as text, much as YAML spells it."""
    if isinstance(value, list | tuple):
        return " ".join(map(value_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True, eq=False)
class Run:
    problem: dict[str, Any]
    settings: Settings
    """The run's options. A baseline has its name under the key `baseline`."""
    seed: int
    fold: int | None = None

    @property
    def is_baseline(self) -> bool:
        return "baseline" in self.settings

    @cached_property
    def key(self) -> str:
        """Return a text that is equal for two runs if one may stand for the other."""
        parts = [self.problem, comparable(self.settings), self.seed, self.fold]
        return json.dumps(parts, sort_keys=True)


class Manifest(Document):
    format: Literal["gpusr-batch"] = "gpusr-batch"
    name: str
    description: str
    problems: list[dict[str, Any]]
    grid: list[str]
    settings: list[Settings]
    seeds: list[int]
    baselines: list[Settings] = []
    notices: dict[str, list[str]] = {}
    """The notices from reading each table, by the problem's name."""

    @cached_property
    def runs(self) -> list[Run]:
        return [
            Run(problem, settings, seed, fold)
            for problem in self.problems
            for settings in (*self.settings, *self.baselines)
            for seed in self.seeds
            for fold in (range(problem["folds"]) if "folds" in problem else [None])
        ]

    def label(self, settings: Settings) -> str:
        if "baseline" in settings:
            return str(settings["baseline"])
        return ", ".join(f"{key}={value_text(settings[key])}" for key in self.grid)

    def title(self, run: Run) -> str:
        parts = [run.problem["name"], self.label(comparable(run.settings)), f"seed {run.seed}"]
        if run.fold is not None:
            parts.append(f"fold {run.fold}")
        return ", ".join(filter(None, parts))


class Member(Part):
    """A `Member` holds a model and its errors. The test errors are None if no row was held out.

    A baseline has no formula, and a size of 0.
    """

    formula: str
    display: str
    size: int
    train_r2: float
    train_rmse: float
    test_r2: float | None
    test_rmse: float | None
    measures: dict[str, float] = {}
    """Further measures, such as test_loss or test_log_loss. For classes, R² is of probabilities."""
    name: str | None = None
    probability: float | None = None

    def measure(self, part: str, name: str) -> float | None:
        """Return the named measure on the `part` "train" or "test", or None if there is none."""
        key = f"{part}_{name}"
        return getattr(self, key) if name in ("r2", "rmse") else self.measures.get(key)

    def error(self, part: str, name: str) -> float | None:
        """Return the named measure as an error, which for R² is 1 - R²."""
        value = self.measure(part, name)
        return 1 - value if name == "r2" and value is not None else value


class Result(Part):
    chosen: Member
    front: list[Member]
    seconds: float
    evaluations: int
    generations: int
    resolved: Settings
    """The values that the settings left open: the back end, threads and population."""
    versions: dict[str, str]
    hardware: dict[str, str]
    notes: list[str] = []
    """The notes on what the fit assumed."""
    outliers: list[int] = []
    """The rows set aside, indexed from 0 in a table's rows of data, or else the training rows."""
    reduced_chi2: float | None = None
    alternatives: list[Member] = []


class RunRecord(Document):
    format: Literal["gpusr-run"] = "gpusr-run"
    problem: dict[str, Any]
    settings: Settings
    seed: int
    fold: int | None = None
    status: Literal["ok", "failed", "crashed"]
    error: str = ""
    warnings: list[str] = []
    lost_workers: list[str] = []
    result: Result | None = None

    @property
    def remarks(self) -> list[str]:
        return [*self.warnings, *(f"worker {at} was lost on the way" for at in self.lost_workers)]

    @property
    def run(self) -> Run:
        return Run(self.problem, self.settings, self.seed, self.fold)


class History(Document):
    """A `History` holds, for each generation, the work so far and the most accurate model."""

    format: Literal["gpusr-history"] = "gpusr-history"
    generation: list[int]
    evaluations: list[int]
    seconds: list[float]
    mse: list[float]
    r2: list[float]
    size: list[int]
    log_loss: list[float] = []
    deviance: list[float] = []
    loss: list[float] = []

    def errors(self, measure: str) -> list[float]:
        losses = self.log_loss or self.deviance or self.loss
        return [1 - r2 for r2 in self.r2] if measure == "r2" else losses


class Findings(Part):
    method: str
    rows: list[dict[str, str | int | float]]
    charts: list[Chart]


class AnalysisRecord(Document):
    format: Literal["gpusr-analysis"] = "gpusr-analysis"
    name: str
    description: str
    definition: dict[str, Any]
    findings: Findings
    versions: dict[str, str]
    hardware: dict[str, str]
