"""This module reads the chosen columns to the end of a file, and checks their rows."""

import re
from collections import Counter, deque
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusr.data.arrays import rounding_warning
from gpusr.errors import InputError
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import checked_names
from gpusr.spec.units.table import are_equal
from gpusr.tables.gathering import Gathered, refuse_totals
from gpusr.tables.omitted import columns_left_out, difference_of_rows
from gpusr.tables.reading import LISTED, Block, listing
from gpusr.tables.source import Source
from gpusr.tables.table import Selection, Table


def _classes(codes: Floats, labels: list[str]) -> Any:
    """Return the classes as a Categorical, of integers if every label is written as one."""
    are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in labels)
    return pd.Categorical.from_codes(
        codes.astype(int), [*map(int, labels)] if are_whole else labels
    )


def _by_target(columns: list[Floats]) -> Floats | None:
    return np.column_stack(columns) if columns[1:] else next(iter(columns), None)


class Columns:
    """A `Columns` holds the columns that may be used, read to the end of the file."""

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
        numbers, last = [np.empty(0, np.intp)], deque[Block](maxlen=2)
        for block in source.blocks:
            rows = block.rows
            numbers.append(
                np.arange(rows.start, rows.stop) if type(rows) is range else np.array(rows, np.intp)
            )
            last.append(block)
            for index, column in self.gathered.items():
                column.take(source, block, index)
        self._row_numbers = np.concatenate(numbers)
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
        return [*map(int, self._row_numbers[marked][:LISTED])]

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
        values = np.empty((len(used), len(self._row_numbers)))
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
            self._row_numbers[complete],
            {given: names[index] for given, index in self._labels.items()},
            self._units([index for index in features if index not in times]),
            flags,
            self._feature_errors(roles, X.columns),
        )
