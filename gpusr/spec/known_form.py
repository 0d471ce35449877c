"""A `KnownForm` is the user's template, with the starts and the ranges of its parameters."""

import difflib
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpusr.backends.signatures import MAX_FITTED
from gpusr.errors import InputError, unknown_name
from gpusr.expression.holes import Holes
from gpusr.expression.parsing import parse, variables_named_in
from gpusr.expression.program import joined, variables_in
from gpusr.expression.reference import Floats
from gpusr.expression.syntax import QUOTED_NAME
from gpusr.expression.template import Template

# A name of this length and similarity is a misspelt column. A shorter one may be a coincidence.
_LEAST_MISSPELT, _SIMILAR = 3, 0.8
MAX_HOLES = 8


class BoundForm(NamedTuple):
    template: Template
    names: tuple[str, ...]
    starts: Floats
    """The start of each parameter, or NaN where the user gave none."""
    ranges: Floats | None
    """The range of each parameter, as [parameters, 2]."""
    holes: Holes
    """The template with its holes, each of which is the sum of its arguments in `template`."""

    @np.errstate(all="ignore")
    def distance_from_starts(self, values: Floats) -> Floats:
        """Return how far each fit is from the user's starts, or else from small positive values.

        The distances are squared, so that parameters also keep the order of their starts.
        """
        given = self.starts
        distances = np.log(np.abs(values / given)).clip(-50, 50) ** 2 + 10 * (values * given < 0)
        plain = (values < 0) + np.log1p(np.abs(values)) / 100
        return np.asarray(np.where(np.abs(given) > 0, distances, plain).sum(axis=1))


def _normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name)


@dataclass(frozen=True)
class KnownForm:
    text: str
    starts: Mapping[str, float | None] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    has_holes: bool = False
    varies: Mapping[str, bool] = field(default_factory=dict)
    """Whether a parameter differs between groups, for those that the user has decided."""

    def parameter_names(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Return every name that is not a column. The names that have starts come first."""
        known = {*map(_normal, columns)}
        named = {_normal(name): name for name in variables_named_in(self.text)}
        if "pi" not in self.starts:
            named.pop("pi", None)
        names = [name for normal, name in named.items() if normal not in known]
        mentioned = {
            "parameters": [*self.starts],
            "parameter_ranges": [*self.ranges],
            "shared": [name for name, varies in self.varies.items() if not varies],
            "varying": [name for name, varies in self.varies.items() if varies],
        }
        for option, given in mentioned.items():
            for name in given:
                if _normal(name) in known:
                    raise InputError(f"{option}: {name!r} is a column: give it another name")
                if name not in names:
                    raise InputError(f"{option}: {unknown_name('parameter', name, names)}")
        return tuple(dict.fromkeys([*self.starts, *names]))

    def columns_among(self, columns: Sequence[str]) -> list[str]:
        named = {*map(_normal, variables_named_in(self.text))}
        return [name for name in columns if _normal(name) in named]

    def check_no_labels(self, labelled: Iterable[str]) -> None:
        for name in self.columns_among([*labelled]):
            raise InputError(
                f"template: column {name!r} holds labels. Groups need no place in a template, "
                f"and a category is written as in `{name}=label`"
            )

    def check_spelling(
        self, columns: Sequence[str], target: str | None, *, may_have_indicators: bool = False
    ) -> None:
        """Refuse or warn of a name that may be a misspelt column, and not a parameter."""
        if "=" in QUOTED_NAME.sub("", self.text):
            raise InputError("template: give only the formula to the right of the equals sign")
        folded = {name.casefold(): name for name in columns}
        for name in self.parameter_names(columns):
            if name in self.starts or name in self.ranges or (may_have_indicators and "=" in name):
                continue
            remedy = "If it is meant as a parameter, list it in parameters"
            if name == target:
                raise InputError(f"template: {name!r} is the target. {remedy}")
            alike = difflib.get_close_matches(name.casefold(), folded, 1, _SIMILAR)
            if (alike and len(name) >= _LEAST_MISSPELT) or not name.isidentifier():
                raise InputError(
                    f"template: {unknown_name('column', name, columns)} ({remedy.lower()})"
                )
            if alike or (name == "e" and re.search(r"e\s*(\*\*|\^)", self.text)):
                meant = f"the column {folded[alike[0]]!r}" if alike else "Euler's number, as in exp"
                warnings.warn(f"the template's {name!r} is a parameter, not {meant}", stacklevel=1)

    def range_of(self, name: str) -> tuple[float, float]:
        given, start = self.ranges.get(name, (None, None)), self.starts.get(name)
        low, high = given
        low = -math.inf if low is None else low
        high = math.inf if high is None else high
        if not low < high:
            raise InputError(
                f"parameter_ranges: {name!r} needs a low end below its high one, not {given}. "
                "To fix a number, write it in the template"
            )
        if start is not None and not (low <= start <= high and math.isfinite(start)):
            raise InputError(f"parameters: {name!r} starts at {start}, outside {low} to {high}")
        return low, high

    def bound(self, columns: Sequence[str], operators: Sequence[str]) -> BoundForm:
        names = self.parameter_names(columns)
        arities = dict[str, int]()
        program = parse(self.text, [*columns, *names], operators=operators, holes=arities)
        if len(arities) > MAX_HOLES:
            raise InputError(f"the template has {len(arities)} holes, and the limit is {MAX_HOLES}")
        holes = Holes(program, len(columns), dict(sorted(arities.items())))
        program = holes.rewritten(lambda _, arguments: joined(arguments, "add"))
        if not (arities or names):
            raise InputError(
                "the template has no parameter to fit: name one, as b1 in b1*x. "
                "To see how well a fixed formula fits, use gpusr score"
            )
        most = MAX_FITTED - 2 * len(arities)
        if len(names) > most:
            raise InputError(f"the template has {len(names)} parameters, and the limit is {most}")
        has_column = any(index < len(columns) for index in variables_in(program))
        suspects_typo = len(self.starts) < len(names) and (len(names) > 1 or bool(arities))
        if suspects_typo and not has_column:
            raise InputError(
                f"the template uses no column: {unknown_name('column', names[-1], columns)}"
            )
        starts = np.array([self.starts.get(name) for name in names], np.float64)
        ranges = np.array([*map(self.range_of, names)], np.float64)
        template = Template(program, len(columns))
        return BoundForm(template, names, starts, ranges if self.ranges else None, holes)
