"""This module reads a whole table into memory, as features, a target and weights."""

import re
from array import array
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusr.data.arrays import rounding_warning
from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import checked_names
from gpusr.spec.known_form import KnownForm
from gpusr.spec.units.table import are_equal
from gpusr.tables.gathering import Gathered, refuse_totals
from gpusr.tables.omitted import columns_left_out, difference_of_rows
from gpusr.tables.reading import LISTED, Block, Reading, listing
from gpusr.tables.source import UNNAMED, Source, opened


@dataclass(frozen=True)
class Selection:
    """A `Selection` says which columns to use and for what, by name or by position."""

    targets: Sequence[str]
    features: Sequence[str] = ()
    """The feature columns. By default, every other column of numbers is one."""
    exclude: Sequence[str] = ()
    weights: str | None = None
    mentioned: Collection[str] = ()
    """The names that other options use, which are features even if the default omits them."""
    keeps_row_numbers: Callable[[], bool] = bool
    """A test of whether a column such as `Unnamed: 0` is a feature, as in some stored work."""
    sigma: str | None = None
    """The column of standard errors, or with commas between them one for each target."""
    labels: Sequence[str] = ()
    """The columns of groups and categories, which join the features as text."""
    template: KnownForm | None = None
    """The user's template. If there is one, the default features are the columns that it names."""
    has_classes: bool = False
    """Whether the target holds labels."""
    feature_sigma: Mapping[str, float | str] = field(default_factory=dict)
    """The standard error of some features: a number, or the column that holds it."""
    keeps_gaps: bool = False
    """Whether a row is kept if it lacks only features."""
    groups: Sequence[str] = ()
    """Those of the `labels` that are no features, and so must have no gaps."""
    needs_target: bool = True
    """Whether a row is left out if it has a value for no target."""


@dataclass(frozen=True)
class Table:
    X: Any
    """The features, as a DataFrame."""
    y: Any
    """The target as a Series with its name, or several as a DataFrame."""
    weights: Floats | None
    notices: list[str]
    """The notices for the user about how the file was read."""
    unnamed_width: int | None
    """The number of columns, if the file does not name them."""
    sigma: Floats | None
    positions: NDArray[np.intp]
    """Each row's position among the file's rows of data, from 0."""
    label_names: dict[str, str] = field(default_factory=dict)
    """The name of each column of labels, keyed by the name or position that the user gave."""
    units: dict[str, str] = field(default_factory=dict)
    """The units that the header gives the features and the target, by name."""
    censored: Floats | None = None
    feature_sigma: Any = None
    """The standard errors of some features, as a DataFrame."""

    @property
    def has_classes(self) -> bool:
        return self.y.ndim == 1 and isinstance(self.y.dtype, pd.CategoricalDtype)

    @property
    def target_names(self) -> list[str]:
        return [*self.y.columns] if self.y.ndim > 1 else [self.y.name]

    def targets(self) -> Floats:
        """Return y, with each class as its index among the labels."""
        return np.asarray(self.y.cat.codes if self.has_classes else self.y, np.float64)

    def numbers(self) -> Floats:
        """Return X, with each label as its index among its column's, and times as seconds."""
        codes = {name: self.X[name].cat.codes for name in self.label_names.values()}
        times = (name for name, dtype in self.X.dtypes.items() if dtype.kind in "mM")
        codes |= {name: (self.X[name] - self.X[name].min()).dt.total_seconds() for name in times}
        return np.asarray(self.X.assign(**codes) if codes else self.X, np.float64)

    def __getitem__(self, rows: Any) -> "Table":
        names = "X", "y", "weights", "sigma", "positions", "censored", "feature_sigma"
        columns = {name: getattr(self, name) for name in names}
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})


def _classes(codes: Floats, labels: list[str]) -> Any:
    """Return the classes as a Categorical, of integers if every label is written as one."""
    are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in labels)
    return pd.Categorical.from_codes(
        codes.astype(int), [*map(int, labels)] if are_whole else labels
    )


def _by_target(columns: list[Floats]) -> Floats | None:
    return np.column_stack(columns) if columns[1:] else next(iter(columns), None)


def _roles(role: str, columns: list[int]) -> dict[str, int]:
    return {f"{role} {place}".removesuffix(" 0"): index for place, index in enumerate(columns)}


class _Columns:
    """A `_Columns` holds the columns that may be used, read to the end of the file."""

    def __init__(
        self,
        source: Source,
        special: dict[str, int],
        offered: list[int],
        labels: dict[str, int],
        timed: list[int],
        selection: Selection,
    ) -> None:
        """Read the columns, of which those that are `timed` hold times.

        `special` has the columns of the targets, which come first, and of any weights and errors.
        """
        self._source, self._special, self._labels = source, special, labels
        self._selection = selection
        self._of_features = {
            f"sigma of {given!r}": source.choose(given, "feature")
            for given in selection.feature_sigma
        }
        """The feature behind each role that holds standard errors."""
        self.gathered = {index: Gathered() for index in (*special.values(), *offered)}
        self.gathered |= {index: Gathered(blocks=[]) for index in timed}
        self._targets = [index for role, index in special.items() if role.startswith("target")]
        self.gathered |= {index: Gathered(limits=[]) for index in self._targets}
        texts = [*labels.values()]
        if selection.has_classes:
            texts.append(special["target"])
        self.gathered |= {index: Gathered(codes={}) for index in texts}
        source.keep_as_text(texts)
        self._row_numbers: list[Sequence[int]] = []
        last = deque[Block](maxlen=2)
        for block in source.blocks:
            self._row_numbers.append(
                block.rows if type(block.rows) is range else array("q", block.rows)
            )
            last.append(block)
            for index, column in self.gathered.items():
                column.take(source, block, index)
        refuse_totals(last, self.gathered)

    def _check(self, used: list[int]) -> list[str]:
        """Refuse a used column that cannot be read, and return warnings about the others."""
        names, warnings = self._source.names, []
        for index in used:
            name, column = names[index], self.gathered[index]
            if not name:
                raise InputError(f"column {index + 1} has no name in the header")
            if column.codes is not None or column.blocks:
                continue
            if column.counts.words and not column.counts.has_values:
                problem = f"column {name!r} holds text, not numbers"
                if self._source.holds_times(index):
                    problem = f"column {name!r} holds dates or times, which can only be a feature"
                elif index == self._special["target"]:
                    problem += f". For classes, set {self._source.spelling('classify')}"
                raise InputError(problem)
            if column.refusal:
                raise column.refusal
            if column.integers:
                warnings.append(
                    rounding_warning(np.concatenate(column.integers), f"column {name!r}")
                )
        checked_names([names[index] for index in dict.fromkeys(used)])
        return [f"warning: {text}" for text in warnings if text]

    def _rows(self, marked: NDArray[np.bool_]) -> list[int]:
        """Return the row numbers in the file of the first few marked rows."""
        places = np.flatnonzero(marked)[:LISTED].tolist()
        rows = []
        for numbers in self._row_numbers:
            rows += [numbers[place] for place in places if 0 <= place < len(numbers)]
            places = [place - len(numbers) for place in places]
        return rows

    def _units(self, features: list[int]) -> dict[str, str]:
        source = self._source
        target, sigma = self._special["target"], self._special.get("sigma")
        unit = source.units.get(target, "1")
        if sigma in source.units and not are_equal(source.units[sigma], unit):
            raise InputError(
                f"sigma is in {source.units[sigma]}, but the target in {unit}: convert one"
            )
        numbers = (i for i in (*features, *self._targets) if self.gathered[i].codes is None)
        return {source.names[i]: source.units[i] for i in numbers if i in source.units}

    def _complete_rows(self, used: list[int], values: Floats, notices: list[str]) -> Any:
        """Mark the rows to keep, and add the notices on the others."""
        source, selection, gaps = self._source, self._selection, np.isnan(values)
        needed = {*self._special.values(), *(self._labels[given] for given in selection.groups)}
        are_needed = np.array([index in needed for index in used])
        targets = len(self._targets)
        for place, role in enumerate(self._special):
            if role.partition(" ")[0] == "sigma" and role not in self._of_features and targets > 1:
                gaps[place] &= ~gaps[int(role.partition(" ")[2] or 0)]
        gaps[:targets] = gaps[:targets].all(axis=0) & selection.needs_target
        if selection.keeps_gaps:
            for place, role in enumerate(self._special):
                if (feature := self._of_features.get(role)) in used:
                    gaps[place] &= ~gaps[used.index(feature)]
            gaps[~are_needed] = False
        if (complete := ~np.asarray(gaps.any(axis=0))).all():
            return complete
        names = source.names
        counts = Counter(
            {names[i]: np.count_nonzero(row) for i, row in zip(used, gaps, strict=True)}
        )
        where = ", ".join(f"{n:,} in {name!r}" for name, n in counts.most_common(8) if n)
        advice = f"set {source.spelling('missing')} to fill"
        if not complete.any():
            flag = source.spelling("exclude")
            advice = "" if gaps[are_needed].any(axis=0).all() else f", or {advice}"
            raise InputError(
                f"every row has a gap ({where}): leave columns out with {flag}{advice}"
            )
        if any(counts[names[i]] and self.gathered[i].codes is not None for i in used):
            where += "; a label such as NA is a gap too"
        notices.append(
            f"Left out {np.count_nonzero(~complete):,} incomplete row(s) of {len(complete):,} "
            f"(gaps: {where}): row {listing(self._rows(~complete))}"
        )
        classes = self.gathered[target := used[0]].codes
        if how := difference_of_rows(
            values[0], complete, names[target], [*classes] if classes else None
        ):
            advice = f". To keep them, {advice}" if gaps[~are_needed].any() else ""
            notices.append(f"warning: the rows left out differ from the rest: {how}{advice}")
        return complete

    def _feature_errors(self, roles: dict[str, Floats], features: Collection[str]) -> Any:
        errors = {}
        given = self._selection.feature_sigma.values()
        for (role, index), sigma in zip(self._of_features.items(), given, strict=True):
            if (name := self._source.names[index]) not in features:
                raise InputError(
                    f"{self._source.spelling('feature_sigma')}: {name!r} is no feature"
                )
            errors[name] = roles.get(role, sigma)
        return pd.DataFrame(errors, range(len(roles["target"]))) if errors else None

    def table(self, features: list[int]) -> Table:
        source, special = self._source, self._special
        features = sorted([*features, *{*self._labels.values()}]) if self._labels else features
        names, used = source.names, [*special.values(), *features]
        left_out = columns_left_out(source, self.gathered, used)
        notices = source.notices + left_out + self._check(used)
        if not features:
            rest = "".join(f". {notice}" for notice in left_out)
            raise InputError(f"it has no column of numbers besides the target{rest}")
        values = np.empty((len(used), sum(map(len, self._row_numbers))))
        times = {i: source.times(b, i) for i in features if (b := self.gathered[i].blocks)}
        for index, row in zip(used, values, strict=True):
            np.concatenate(self.gathered[index].parts, out=row)
            if index in times:
                row[:] = np.where(times[index].isna(), np.nan, 0)
        complete = self._complete_rows(used, values, notices)
        roles = dict(zip(special, values, strict=False))
        if "weights" in roles and (negative := self._rows((roles["weights"] < 0) & complete)):
            raise InputError(f"the weight in row {negative[0]} is negative")
        sigmas = [r for r in roles if r.startswith("sigma") and r not in self._of_features]
        for role in sigmas:
            if unusable := self._rows((roles[role] <= 0) & complete):
                raise InputError(f"the sigma in row {unusable[0]} is not above zero")
        if not complete.all():
            kept = np.count_nonzero(complete)
            for row in values:
                row[:kept] = row[complete]
            values = values[:, :kept]
            roles = dict(zip(special, values, strict=False))
        X = pd.DataFrame(values[len(special) :].T, columns=[names[i] for i in features], copy=False)
        for index in {*self._labels.values()}:
            codes = X[names[index]].fillna(-1).to_numpy(int)
            texts = list(self.gathered[index].codes or ())
            X[names[index]] = pd.Categorical.from_codes(codes, texts)
        for index, column in times.items():
            X[names[index]] = column[complete]
        limits = [self.gathered[index].limits or [] for index in self._targets]
        has_limits = any(block.any() for blocks in limits for block in blocks)
        flags = _by_target([np.concatenate(blocks)[complete] for blocks in limits if has_limits])
        classes, titles = self.gathered[special["target"]].codes, [names[i] for i in self._targets]
        if titles[1:]:
            y = pd.DataFrame(values[: len(titles)].T, columns=titles)
        else:
            cells = values[0] if classes is None else _classes(values[0], [*classes])
            y = pd.Series(cells, name=titles[0], copy=False)
        return Table(
            X,
            y,
            roles.get("weights"),
            notices,
            None if source.has_header else len(names),
            _by_target([np.nan_to_num(roles[role], nan=1) for role in sigmas]),
            np.flatnonzero(complete),
            {given: names[index] for given, index in self._labels.items()},
            self._units([index for index in features if index not in times]),
            flags,
            self._feature_errors(roles, X.columns),
        )


def table_of(source: Source, selection: Selection) -> Table:
    names = source.names
    target, *_ = targets = source.choose_targets(selection.targets)
    if targets[1:] and selection.has_classes:
        raise InputError("a classifier has one target")
    sigmas = source.choose_targets(filter(None, [selection.sigma]), "column of sigma")
    if sigmas and len(sigmas) != len(targets):
        raise InputError(f"{source.spelling('sigma')} needs a column for each target")
    weights = (
        [source.choose(selection.weights, "column of weights")]
        if selection.weights is not None
        else []
    )
    others = _roles("weights", weights) | _roles("sigma", sigmas)
    if len(set(others.values())) < len(others):
        raise InputError("one column cannot hold both the weights and sigma")
    for feature, sigma in selection.feature_sigma.items():
        if isinstance(sigma, str):
            others[f"sigma of {feature!r}"] = source.choose(sigma, "column of standard errors")
    special = _roles("target", targets) | others
    listed = source.choose_all(selection.features)
    excluded = set(source.choose_all(selection.exclude))
    labels = {given: source.choose(given, "column of labels") for given in selection.labels}
    if (form := selection.template) and not targets[1:]:
        unlisted = {role: index for role, index in others.items() if index not in listed}
        unused = {target, *unlisted.values()}
        columns_named = [name for index, name in enumerate(names) if name and index not in unused]
        form.check_spelling(columns_named, names[target], may_have_indicators=True)
        for role, index in unlisted.items():
            if form.columns_among([names[index]]) and names[index] not in form.starts:
                raise InputError(
                    f"template: {names[index]!r} is the column of the {role}. List it in "
                    f"{source.spelling('parameters')} or {source.spelling('features')} to say "
                    "which it is there"
                )
        named = [source.find(name) for name in form.columns_among(columns_named)]
        listed = [*dict.fromkeys([*listed, *named])]
        excluded -= {*named}
    for index in {*labels.values()} & {*special.values()}:
        raise InputError(
            f"{names[index]!r} is the target, a weight or sigma, so it holds no labels"
        )
    for index in {*others.values(), *listed} & {*targets}:
        raise InputError(
            f"{names[index]!r} is the target, so it can be no feature, weight or sigma"
        )
    offered = listed or [index for index in range(len(names)) if index not in special.values()]
    excluded.update(labels.values())
    offered = [index for index in offered if index not in excluded]
    timed = [index for index in offered if names[index] and source.holds_times(index)]
    if timed and not listed:
        # Unless they are named, times are features only where there is no other.
        others_exist = {*source.usable_columns()[0]} & {*offered} or {*labels} - {*selection.groups}
        timed = [i for i in timed if names[i] in selection.mentioned or not others_exist]
    columns = _Columns(source, special, offered, labels, timed, selection)
    if listed:
        return columns.table(offered)

    usable = [
        index for index in offered if names[index] and columns.gathered[index].counts.is_usable
    ]
    mentioned = {index for index in usable if names[index] in selection.mentioned}
    numeric = [
        index for index in usable if index in mentioned or columns.gathered[index].counts.is_numeric
    ]
    features = [i for i in numeric if i in mentioned or not UNNAMED.fullmatch(names[i])]
    keeps_all = features != numeric and selection.keeps_row_numbers()
    return columns.table(sorted({*(numeric if keeps_all else features), *timed}))


def read_table(path: Path, selection: Selection, reading: Reading) -> Table:
    with opened(path, reading) as source:
        return table_of(source, selection)
