"""Build the page of one fit, for a reader who has neither gpusr nor the table."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from gpusr.api.fitting import Outcome
from gpusr.api.plotting import Picture
from gpusr.api.typesetting import typeset
from gpusr.experiments.machine import hardware, summary, versions
from gpusr.experiments.report.drawing import as_element
from gpusr.experiments.report.markup import Content, page, table, tag
from gpusr.expression.printing import quote_name
from gpusr.io.files import write_atomically
from gpusr.model.front import (
    HEADINGS,
    Measures,
    definitions_of,
    front_cells,
    measure_text,
    measures_of,
    probability_text,
)
from gpusr.model.model import Model
from gpusr.model.parameters import with_error

# A table lists so many constants or rows, and so many constants get a profile interval.
_MOST_LISTED, _MOST_PROFILED = 200, 24
_EQUATION_WIDTH = 120
_STYLE = {"svg.hashsalt": "gpusr", "mathtext.fontset": "cm"}


def _equation(model: Model) -> Iterator[Element]:
    from matplotlib.figure import Figure

    text, is_typeset = typeset(model, _EQUATION_WIDTH, has_name=False)
    if is_typeset:
        figure = Figure()
        box = figure.text(0.01, 0.5, text, fontsize=17, va="center").get_window_extent()
        figure.set_size_inches(box.width / figure.dpi * 1.03 + 0.2, box.height / figure.dpi + 0.2)
        yield as_element(figure, "; ".join(model._lines()))
    yield tag("p", tag("code", "\n".join([*model._lines(), *definitions_of([model])])))


def _measures_text(model: Model, measures: Measures) -> str:
    texts = {key: measure_text(model._record, key, value, 4) for key, value in measures.items()}
    return ", ".join(f"{HEADINGS.get(key, key)} = {text}" for key, text in texts.items())


def _constants(model: Model) -> Iterator[Element]:
    record = model._record
    if (record.classes and record.classes.further) or not model.parameters:
        return
    parameters, rows = model.parameters, list[list[Content]]()
    has_errors = bool(record.estimates and record.estimates.has_errors)
    is_profiled = has_errors and len(parameters) <= _MOST_PROFILED
    for name, parameter in [*parameters.items()][:_MOST_LISTED]:
        rows.append([name, with_error(parameter.value, parameter.error)])
        rows[-1] += [model.derive(quote_name(name), forms="given")._range()] if is_profiled else []
        rows[-1] += [parameter.unit] if record.units else []
    headings = ["Constant", "Value and standard error" if has_errors else "Value"]
    headings += ["95% interval"] * is_profiled + ["Unit"] * bool(record.units)
    yield tag("h2", "Constants")
    yield tag(
        "p", "The form is ", tag("code", parameters.formula), ", which is taken as given here."
    )
    yield table(headings, rows)
    if (rest := len(parameters) - len(rows)) > 0:
        yield tag("p", f"There are {rest:,} more.")


def _effects(model: Model) -> Iterator[Element]:
    for name, by_label in model.effects.items():
        listed = [*by_label.items()][:_MOST_LISTED]
        yield tag("h2", f"The values of {name}")
        rows = ([label, with_error(each.value, each.error)] for label, each in listed)
        yield table([name, "Value and standard error"], rows)
        if rest := len(by_label) - len(listed):
            yield tag("p", f"There are {rest:,} more.")


def _alternatives(model: Model) -> Iterator[Element]:
    if len(forms := model.alternatives) < 2:
        return
    yield tag("h2", "Alternatives")
    yield tag(
        "p",
        "These forms fit the rows too. Their probabilities compare them with each other, by their "
        "fit and their simplicity, and the true law may be none of them. The bands allow for all.",
    )
    rows: Iterator[list[Content]] = (
        [
            probability_text(form.probability),
            form.name or "",
            str(form.size),
            tag("code", str(form)),
        ]
        for form in forms
    )
    yield table(["Probability", "Name", "Size", "Formula"], rows)


@dataclass(frozen=True)
class FitReport:
    outcome: Outcome
    picture: Picture
    notes: list[str]
    outliers: list[int]
    """The numbers in the file of the rows that were set aside."""
    tests: Sequence[Measures]
    table: Path
    command: str
    repeats: bool
    """Whether the same command gives the very same result."""
    notices: list[str]
    """The notices from reading the table, such as of the rows and columns that were left out."""

    def _result(self) -> Iterator[Element]:
        model, rows = self.outcome.model, len(self.outcome.rows.weighted_rows())
        yield from _equation(model)
        facts = [f"The form is known as “{model.name}”."] if model.name else []
        if model.alternatives[1:]:
            odds = probability_text(model.probability)
            facts.append(f"Among the alternatives below, its probability is {odds}.")
        measures = _measures_text(model, measures_of(model._record))
        facts.append(f"On {rows:,} training rows, {measures}.")
        if self.tests:
            test = self.tests[self.outcome.front.index(model)]
            facts.append(f"On the held-out rows, {_measures_text(model, test)}.")
        yield tag("p", " ".join(facts))
        yield as_element(self.picture.figure(has_title=False), "The fit and its residuals")
        if self.notes:
            yield tag("h2", "Notes")
            yield tag("ul", *(tag("li", note) for note in self.notes))

    def _rows(self) -> Iterator[Element]:
        yield tag("h2", "Rows set aside or left out")
        if self.notices:
            yield tag("ul", *(tag("li", notice) for notice in self.notices))
        if not self.outliers:
            yield tag("p", "No row was set aside as an outlier.")
            return
        rows = self.outcome.rows[self.outcome.notes.outliers[:_MOST_LISTED]]
        record = self.outcome.model._record
        used = record.used_columns[:6]
        cells = zip(
            self.outliers,
            rows.X[:, used],
            rows.y,
            record.outputs(rows.X, rows.groups),
            strict=False,
        )
        yield tag(
            "p",
            f"{len(self.outliers):,} row(s) stand apart, and play no part in the fit. They are "
            "numbered as in an editor or a spreadsheet.",
        )
        yield table(
            ["Row", *(record.variables[column] for column in used), "Observed", "Predicted"],
            ([str(row), *(f"{v:.6g}" for v in (*x, y, z))] for row, x, y, z in cells),
        )

    def _front(self) -> Iterator[Element]:
        if len(front := self.outcome.front) > 1:
            header, *rows = front_cells(front, self.outcome.model, self.tests)
            yield tag("h2", "Shorter and longer formulas")
            yield tag(
                "p", "Each is the best that was found of its size. A star marks the one above."
            )
            yield table(header, ([*row[:-1], tag("code", row[-1])] for row in rows))

    def _method(self) -> Iterator[Element]:
        backend = self.outcome.backend
        yield tag("h2", "How to repeat the fit")
        yield tag("p", tag("code", self.command))
        caveat = "" if self.repeats else " A clock ended this search, so a new one may differ."
        yield tag("p", f"It ran with {summary(versions(backend), hardware(backend))}.{caveat}")

    def write(self, path: Path) -> None:
        import matplotlib.style

        model = self.outcome.model
        # Matplotlib warns of glyphs that its fonts lack.
        with (
            matplotlib.style.context(["default", _STYLE]),
            warnings.catch_warnings(action="ignore"),
        ):
            body = [*self._result(), *_constants(model), *_effects(model), *_alternatives(model)]
        body += [*self._rows(), *self._front(), *self._method()]
        title = f"A formula for {model._record.target or 'y'} in {self.table.name}"
        write_atomically(path, page(title, "", body))
