"""A problem supplies a run's training and test rows.

The rows depend on the problem and the seed alone, so every setting sees the same ones.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from gpusr.api.resolving import given_with
from gpusr.data.dataset import LARGEST_TARGET
from gpusr.data.statistics import root_mean_square
from gpusr.errors import InputError, unknown_name
from gpusr.experiments.schema import (
    MAX_ROWS,
    Errors,
    FormulaProblem,
    Integers,
    LogUniform,
    Normal,
    Steps,
    TableProblem,
)
from gpusr.expression.parsing import parse
from gpusr.expression.reference import Floats, evaluate
from gpusr.tables.choosing import read_table
from gpusr.tables.reading import Reading
from gpusr.tables.source import UNNAMED
from gpusr.tables.splitting import Split
from gpusr.tables.table import Selection

_DEFAULT_ROWS = 1000
_TRAIN, _TEST, _NOISE, _RELATIVE_NOISE, _OUTLIERS = range(5)
_GROSS_FACTORS = (0.1, 10)
_MOST_DRAWS = 100


@dataclass(frozen=True)
class Rows:
    X: Any
    """The features, as a DataFrame."""
    y: Any
    """The targets, which are numbers or the labels of classes."""
    weights: Floats | None = None
    sigma: Floats | None = None
    positions: Any = None
    """The position of each row among a table's rows of data."""
    row_numbers: Any = None
    """The number of each row in a table's file."""
    censored: Floats | None = None
    feature_sigma: Any = None

    def __getitem__(self, kept: Any) -> "Rows":
        return Rows(*(None if column is None else column[kept] for column in vars(self).values()))


class Problem(ABC):
    variables: tuple[str, ...]
    label_names: Mapping[str, str] = MappingProxyType({})
    """The name of each column that was read as labels, keyed by how the study refers to it."""
    labelled: Sequence[str] = ()
    """The columns of labels that some setting uses."""
    notices: Sequence[str] = ()
    """The notices from reading a table, such as of the rows that were left out."""
    definition: dict[str, Any]
    """Everything that decides the problem's rows, as JSON. Stored results are matched by it."""

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @abstractmethod
    def _clean_training_rows(self, seed: int, fold: int | None) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def _test_rows(self, seed: int, fold: int | None) -> tuple[Floats, Floats]: ...

    def _row_details(self, seed: int, fold: int | None, held_out: bool) -> list[Any]:
        """Return the fields of `Rows` after X and y."""
        return []

    def train(self, seed: int, fold: int | None = None) -> Rows:
        X, clean = self._clean_training_rows(seed, fold)
        y, rows = clean.copy(), len(clean)
        if noise := self.definition["noise"]:
            standard_deviation = noise * root_mean_square(clean, np.full(rows, 1 / rows))
            y += np.random.default_rng([seed, _NOISE]).normal(0, standard_deviation, rows)
        if noise := self.definition.get("relative_noise"):
            y += clean * np.random.default_rng([seed, _RELATIVE_NOISE]).normal(0, noise, rows)
        if count := round(self.definition.get("outliers", 0) * rows):
            rng = np.random.default_rng([seed, _OUTLIERS])
            y[rng.choice(rows, count, replace=False)] *= rng.choice(_GROSS_FACTORS, count)
        return Rows(
            pd.DataFrame(X, columns=self.variables), y, *self._row_details(seed, fold, False)
        )

    def test(self, seed: int, fold: int | None = None) -> Rows:
        X, y = self._test_rows(seed, fold)
        return Rows(
            pd.DataFrame(X, columns=self.variables), y, *self._row_details(seed, fold, True)
        )


def _errors(given: Errors) -> dict[str, float]:
    """Return the noise and outliers for a definition.

    Keys other than "noise" appear only if they are set, so that older stored results still match.
    """
    errors = {key: float(getattr(given, key)) for key in Errors.model_fields}
    return {key: value for key, value in errors.items() if value or key == "noise"}


def _step_count(steps: Steps) -> int:
    # The margin keeps the last step, which rounding may put just past the end.
    return math.floor((steps.stop - steps.start) / steps.step * (1 + 1e-12)) + 1


def _row_count(name: str, samplings: dict[str, Any], rows: int | None, key: str) -> int:
    stepped = [sampling for sampling in samplings.values() if isinstance(sampling, Steps)]
    if not stepped:
        return rows or _DEFAULT_ROWS
    if len(stepped) < len(samplings):
        raise InputError("give every variable a step, or none")
    if rows:
        raise InputError(f"the steps of {name!r} fix its rows: remove {key!r}")
    if (count := math.prod(map(_step_count, stepped))) > MAX_ROWS:
        raise InputError(f"its steps make {count:,} rows, and the limit is {MAX_ROWS:,}")
    return count


def _draw_column(kind: Any, rows: int, rng: np.random.Generator) -> Floats:
    if isinstance(kind, Normal):
        return rng.normal(kind.mean, kind.deviation, rows)
    if isinstance(kind, LogUniform):
        low, high = np.sort(np.log(np.abs(kind.log)))
        sizes = np.exp(rng.uniform(low, high, rows))
        values = np.copysign(sizes, kind.log[0])
    elif isinstance(kind, Integers):
        values = rng.integers(*kind.integers, rows, endpoint=True).astype(np.float64)
    else:
        return rng.uniform(kind[0], kind[1], rows)
    return values * rng.choice([-1, 1], rows) if kind.signed else values


def _sample(samplings: dict[str, Any], rows: int, seed: list[int]) -> Floats:
    kinds = list(samplings.values())
    if not isinstance(kinds[0], Steps):
        rng = np.random.default_rng(seed)
        return np.column_stack([_draw_column(kind, rows, rng) for kind in kinds])
    axes = [np.minimum(s.start + s.step * np.arange(_step_count(s)), s.stop) for s in kinds]
    return np.column_stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])


def _as_json(samplings: dict[str, Any]) -> list[Any]:
    return [
        [
            name,
            list(kind) if isinstance(kind, tuple) else kind.model_dump(mode="json", by_alias=True),
        ]
        for name, kind in samplings.items()
    ]


class Formula(Problem):
    def __init__(
        self, given: FormulaProblem, law: Callable[[Floats], Floats] | None = None
    ) -> None:
        """`law` computes a formula that the operators cannot express."""
        self.variables = tuple(given.variables)
        for name in given.test_variables.keys() - given.variables.keys():
            raise unknown_name("test variable", name, self.variables)
        self._law = law or partial(evaluate, parse(given.formula, self.variables))
        self._train, self._test = given.variables, given.variables | given.test_variables
        name = given.name or given.formula
        self.definition = {
            "name": name,
            "formula": given.formula,
            "variables": _as_json(self._train),
            "rows": _row_count(name, self._train, given.rows, "rows"),
            "test_variables": _as_json(self._test),
            "test_rows": _row_count(name, self._test, given.test_rows, "test_rows"),
            **_errors(given),
            **({"redraw": True} if given.redraw else {}),
        }

    def _rows(self, samplings: dict[str, Any], rows: int, seed: list[int]) -> tuple[Floats, Floats]:
        X = _sample(samplings, rows, seed)
        y = self._law(X)
        for draw in range(1, _MOST_DRAWS if "redraw" in self.definition else 0):
            if not (undefined := ~(np.abs(y) <= LARGEST_TARGET)).any():
                break
            X[undefined] = _sample(samplings, rows, [*seed, draw])[undefined]
            y = self._law(X)
        return X, y

    def _clean_training_rows(self, seed: int, fold: int | None) -> tuple[Floats, Floats]:
        X, y = self._rows(self._train, self.definition["rows"], [seed, _TRAIN])
        for row in X[~np.isfinite(y)][:1]:
            point = ", ".join(f"{n} = {v:g}" for n, v in zip(self.variables, row, strict=True))
            raise InputError(f"its formula is not finite at {point}")
        return X, y

    def _test_rows(self, seed: int, fold: int | None) -> tuple[Floats, Floats]:
        X, y = self._rows(self._test, self.definition["test_rows"], [seed, _TEST])
        finite = np.abs(y) <= LARGEST_TARGET
        if not finite.any():
            raise InputError("its formula is not finite on any test row")
        return X[finite], y[finite]


def as_key(setting: str) -> str:
    return f"the key {setting}"


def _digest(table: Any) -> str:
    details = table.weights, table.sigma, table.censored, table.feature_sigma
    given = [column for column in details if column is not None]
    digest = hashlib.sha256(
        np.column_stack([table.numbers(), table.targets(), *given]).astype("<f8").tobytes()
    )
    for name in sorted({*table.label_names.values()}):
        digest.update(ascii([*table.X[name].cat.categories]).encode())
    if table.has_classes:
        digest.update(ascii([*table.y.cat.categories]).encode())
    return digest.hexdigest()


class Table(Problem):
    def __init__(
        self,
        given: TableProblem,
        folder: Path,
        mentioned: Collection[str] = (),
        stored_features: Mapping[str, Sequence[str]] | None = None,
        labels: Sequence[str] = (),
        groups: Sequence[str] = (),
        keeps_gaps: bool = False,
    ) -> None:
        """Read the table.

        `mentioned` holds the names that the study's settings use. `stored_features` lets results
        that are already stored keep their columns. The `groups` are among the `labels`.
        """
        path = folder / Path(given.table).expanduser()
        stored = (stored_features or {}).get(given.name or path.stem, ())
        selection = Selection(
            [given.target] if isinstance(given.target, str) else given.target,
            given.features,
            given.exclude,
            given.weights,
            mentioned,
            lambda: any(map(UNNAMED.fullmatch, stored)),
            given.sigma,
            [*labels, *filter(None, [given.fold_by])],
            has_classes=bool(given.classify),
            feature_sigma=given.feature_sigma,
            keeps_gaps=keeps_gaps,
            groups=[*groups, *filter(None, [given.fold_by])],
        )
        if given.classify and any(_errors(given).values()):
            raise InputError("noise and outliers are for numbers, and cannot be added to classes")
        settings = given.model_dump(include={field.name for field in fields(Reading)})
        try:
            table = read_table(path, selection, Reading(**settings, spelling=as_key))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        self.variables, self.notices = tuple(table.X.columns), table.notices
        self.label_names = table.label_names
        has_several = bool(table.target_names[1:])
        if has_several and any(_errors(given).values()):
            raise InputError("noise and outliers can be added to one target, not to several")
        self._X, self._y = table.X, table.y if has_several else table.y.to_numpy()
        self._details = [getattr(table, field.name) for field in fields(Rows)[2:]]
        by = given.fold_by and table.label_names[given.fold_by]
        self.labelled = sorted({table.label_names[label] for label in labels})
        if by and (by in self.labelled or given.fold_by in given.features):
            raise InputError(
                f"fold_by: no test row has a value of {by!r} that the fit has seen, so it cannot "
                "also be among the features, the groups or the categorical columns"
            )
        self._split = Split(table, given.test_fraction, "test_fraction", given.folds or 0, by)
        optional: dict[str, Any] = {"folds": given.folds, "fold_by": by, "classify": given.classify}
        if given.units_from_header and not table.units:
            raise InputError("units_from_header: the table gives no units")
        optional |= {"units": table.units, "outputs": has_several and table.target_names}
        optional["has_fixed_folds"] = self._split.ignores_seed
        self.definition = {
            "name": given.name or path.stem,
            "target": ", ".join(table.target_names),
            "features": list(self.variables),
            "data": _digest(table),
            "test_fraction": float(given.test_fraction),
            **_errors(given),
            **{f"has_{name}": True for name in given_with(table)},
            **{key: value for key, value in optional.items() if value},
        }

    def _clean_training_rows(self, seed: int, fold: int | None) -> tuple[Floats, Floats]:
        kept, _ = self._split.parts(seed, fold)
        return self._X[kept].reset_index(drop=True), self._y[kept]

    def _test_rows(self, seed: int, fold: int | None) -> tuple[Floats, Floats]:
        _, kept = self._split.parts(seed, fold)
        return self._X[kept].reset_index(drop=True), self._y[kept]

    def _row_details(self, seed: int, fold: int | None, held_out: bool) -> list[Any]:
        kept = self._split.parts(seed, fold)[held_out]
        return [None if column is None else column[kept] for column in self._details]
