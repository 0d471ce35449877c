"""This module words the notices on the columns and the rows of a table that are left out."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.expression.reference import Floats
from gpusr.tables.gathering import Gathered
from gpusr.tables.reading import listing
from gpusr.tables.source import Source

# Rows that are left out at random get a notice with this probability.
_LEVEL = 0.01


def columns_left_out(
    source: Source, gathered: Mapping[int, Gathered], used: Collection[int]
) -> list[str]:
    kinds: dict[tuple[str, str], list[Any]] = {}
    way_in = f". To use one, name it in {source.spelling('features')}"
    for index in sorted(gathered.keys() - set(used)):
        name, column = source.names[index], gathered[index].counts
        if not name:
            kind = "without a name", ""
        elif column.is_numeric:
            kind = "that pandas named, which usually hold row numbers", way_in
        elif column.is_usable:
            kind = "of TRUE and FALSE", f"{way_in}, which reads it as 1 and 0"
        elif source.holds_times(index):
            kind = "of dates or times", way_in
        elif column.words:
            options = " or ".join(map(source.spelling, ("categorical", "groups")))
            kind = "of text", f". To use one, name it in {options}"
        else:
            kind = "without values", ""
        if name or column.has_values or column.words:
            kinds.setdefault(kind, []).append(name or index + 1)
    return [
        f"Left out {len(items):,} column(s) {kind}: {listing(items)}{advice}"
        for (kind, advice), items in kinds.items()
    ]


def _among_classes(omitted: Floats, kept: Floats, name: str, classes: Sequence[str]) -> str:
    """Compare each class's share by Fisher's exact test, with Bonferroni's correction."""
    from scipy.stats import fisher_exact

    counts = np.array([np.bincount(y.astype(int), None, len(classes)) for y in (omitted, kept)])
    totals = counts.sum(axis=1)
    levels = [fisher_exact(np.c_[count, totals - count]).pvalue for count in counts.T]
    shares = counts / totals[:, None]
    if min(levels) * max(len(classes) - 1, 1) >= _LEVEL:
        return ""
    best = int((shares[0] - shares[1]).argmax())
    return "{!r} is {!r} in {:.0%} of them, against {:.0%}".format(
        name, classes[best], *shares[:, best]
    )


def _among_numbers(omitted: Floats, kept: Floats, name: str) -> str:
    from scipy.stats import mannwhitneyu

    if not mannwhitneyu(omitted, kept, method="asymptotic").pvalue < _LEVEL:
        return ""
    return f"{name!r} has the mean {omitted.mean():.4g} in them, against {kept.mean():.4g}"


def difference_of_rows(
    target: Floats, complete: NDArray[np.bool_], name: str, classes: Sequence[str] | None
) -> str:
    """Say how the targets of the incomplete rows differ from the others', if they clearly do."""
    omitted, kept = target[~complete & ~np.isnan(target)], target[complete]
    if not len(omitted):
        return ""
    return (
        _among_numbers(omitted, kept, name)
        if classes is None
        else _among_classes(omitted, kept, name, classes)
    )
