"""Fit the constants of the user's own formulas and saved models, each as a template."""

import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpusr.api.fitting import fit
from gpusr.api.options import Options, operators_of
from gpusr.backends.signatures import MAX_FITTED
from gpusr.data.dataset import Dataset
from gpusr.data.encoding import Effects, Encoding
from gpusr.data.labelled_tables import with_effects
from gpusr.errors import InputError, unknown_name
from gpusr.expression.printing import to_text
from gpusr.expression.program import Program, definitions_in
from gpusr.expression.reference import Floats, evaluate
from gpusr.expression.template import Template
from gpusr.expression.tidying import tidy
from gpusr.expression.traversal import operator_named, subtree
from gpusr.model.estimates import parameter_names
from gpusr.model.parameters import Parameter
from gpusr.model.record import Record
from gpusr.refine.user_formulas import Rival, fitted_values
from gpusr.spec.known_form import KnownForm


def check_names(
    options: Options, templates: Sequence[str], columns: Sequence[str], saved: Collection[str]
) -> None:
    """Refuse a name in the options that is no parameter. `saved` has those of the saved models."""
    starts, ranges = options.parameters or {}, options.parameter_ranges or {}
    names = [*KnownForm(" + ".join(templates), starts, ranges).parameter_names(columns), *saved]
    for option in ("shared", "varying"):
        for name in sorted({*(getattr(options, option) or ())} - {*names}):
            raise InputError(f"{option}: {unknown_name('parameter', name, names)}")
    for text in templates:
        _own_form(options, text, columns).check_spelling(columns, None)


def _decided(options: Options, names: Collection[str]) -> dict[str, bool]:
    """Return whether each of these parameters varies, if the user has decided that."""
    varies = dict.fromkeys(options.shared or (), False) | dict.fromkeys(options.varying or (), True)
    return {name: flag for name, flag in varies.items() if name in names}


def _own_form(options: Options, text: str, columns: Sequence[str]) -> KnownForm:
    """Return a template with what the options say of the parameters that it has."""
    names = KnownForm(text).parameter_names(columns)
    starts = {name: v for name, v in (options.parameters or {}).items() if name in names}
    ranges = {name: v for name, v in (options.parameter_ranges or {}).items() if name in names}
    return KnownForm(text, starts, ranges, varies=_decided(options, names))


def free_numbers(program: Program, X: Floats) -> list[int]:
    """Return the places of all numbers but the exponents of negative bases, which must be whole."""

    def is_free(place: int) -> bool:
        is_exponent = [node.name for node in program[place + 1 : place + 2]] == ["pow"]
        return not (is_exponent and (evaluate(subtree(program, place - 1), X) < 0).any())

    return [p for p, node in enumerate(program) if node.name == "constant" and is_free(p)]


def _shape(program: Program) -> list[str]:
    """Return the operators in their places, with a blank for each leaf."""
    return ["" if name in ("constant", "variable") else name for name, _ in program]


def _updated(
    encoding: Encoding, refitted: Mapping[str, Mapping[str, Parameter]]
) -> dict[str, Effects]:
    """Return the effects with the refitted ones in their places. A table may lack some labels."""
    effects = dict(encoding.effects)
    for name, by_label in refitted.items():
        pairs = dict(zip(encoding.labels[name], zip(*effects[name][:2], strict=True), strict=True))
        pairs |= {label: (each.value, each.error) for label, each in by_label.items()}
        values, errors = zip(*pairs.values(), strict=True)
        effects[name] = Effects(values, errors)
    return effects


@contextmanager
def _about(title: str, only: str = "") -> Iterator[None]:
    """Name the formula in a fit's error, and in those of its warnings that hold `only`."""
    try:
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always")
            yield
    except InputError as error:
        raise InputError(f"{title}: {error}") from None
    for text in dict.fromkeys(str(doubt.message) for doubt in doubts):
        if only in text:
            warnings.warn(f"{title}: {text}", stacklevel=1)


class Refitter:
    def __init__(self, options: Options, weights: Floats | None) -> None:
        """Start with the options for all formulas, and with the weights as the user gave them."""
        self._options, self._weights = options, weights

    def template(self, text: str, rows: Dataset) -> Rival:
        """Fit a template's named parameters."""
        with _about(text):
            return self._fit(_own_form(self._options, text, rows.variables), rows)

    def numbers(self, rival: Rival, title: str) -> Rival:
        """Fit every number of a formula, as a template that starts from them."""
        record, rows = rival.record, rival.rows
        if record.programs[1:]:
            raise InputError(
                f"{title} has more than two classes, and a template has only two: omit --refit"
            )
        form = self._form_of(record, rows, title)
        if not form.starts:
            return rival
        try:
            with _about(title, only="not converged"):
                rival = self._fit(form, rows, definitions_in(record.program))
        except InputError:
            # A formula that no numbers make finite is scored as it is.
            if any(form.varies.values()) or record.is_defined_on(rows):
                raise
            return rival
        fitted = rival.record
        if record.name and record.estimates and len(form.starts) == len(record.estimates.names):
            fitted = replace(fitted, name=record.name, fixed=record.fixed)
        elif not (fitted.estimates and fitted.estimates.varies.any()):
            # A constant that has changed its sign would read as a + -2.
            program: Any = tidy(fitted.program, ("add", "sub"))
            fitted = replace(fitted, program=program, estimates=None)
        units = record.units
        if units and _shape(fitted.program) != _shape(record.program):
            units = units._replace(constants=())
        return replace(rival, record=replace(fitted, units=units))

    def _form_of(self, record: Record, rows: Dataset, title: str) -> KnownForm:
        """Return a template in which a saved model's parameters keep their names and sharing."""
        program, estimates = record.plain_program, record.estimates
        free = free_numbers(program, rows.X)
        if record.name:
            # A named curve's other numbers, such as the 1 of a logistic, are part of its form.
            snapped = {abs(value) for _, value in record.fixed} - {1}
            free = [place for place in free if abs(program[place].operand) in snapped]
        own = dict(zip(estimates.names, estimates.places, strict=True)) if estimates else {}
        taken = {place for places in own.values() for place in places}
        others = [(place,) for place in free if place not in taken]
        names = parameter_names(len(others), record.symbols)
        places = own | dict(zip(names, others, strict=True))
        if len(places) > MAX_FITTED:
            raise InputError(f"{title} has {len(places)} constants, and {MAX_FITTED} can be fitted")
        varies = {}
        if estimates and estimates.varies.any():
            varies = dict.fromkeys(names, False)
            varies |= zip(own, estimates.varies.tolist(), strict=True)
        starts = {name: program[nodes[0]].operand for name, nodes in places.items()}
        template = Template.of(program, len(record.variables), [*places.values()])
        text = to_text(template.program, [*record.variables, *places])
        return KnownForm(text, starts, varies=varies | _decided(self._options, own))

    def _fit(self, form: KnownForm, rows: Dataset, definitions: Sequence[str] = ()) -> Rival:
        # Indicators go in as numbers, since the table may lack one of a model's categories.
        X = pd.DataFrame(rows.X, columns=[*rows.variables])
        groups = rows.encoding.groups if rows.encoding else None
        if rows.encoding and groups:
            X[groups] = np.array(rows.encoding.group_labels, object)[rows.groups]
        encoding = rows.encoding or Encoding(rows.variables, {})
        with_labels = form.columns_among([*encoding.effects])
        for place, name in enumerate(encoding.effects):
            if name in with_labels and rows.label_codes is not None:
                X[name] = np.array(encoding.labels[name], object)[rows.label_codes[:, place]]
        operators = (*operators_of(self._options), *definitions)
        options = replace(
            self._options,
            operators=[*{operator_named(name).symbol: name for name in operators}.values()],
            template=form.text,
            parameters=form.starts,
            parameter_ranges=form.ranges,
            groups=groups,
            categorical=with_labels,
            shared=[name for name, varies in form.varies.items() if not varies],
            varying=[name for name, varies in form.varies.items() if varies],
        )
        model = fit(X, rows.y, self._weights, options, None, rows.sigma, rows.censored).model
        fitted = model._record
        rows = with_effects(rows, _updated(encoding, model.effects)) if with_labels else rows
        record = Record(fitted.program, rows.variables, True, math.nan, math.nan, fitted.digits)
        record = replace(record, estimates=fitted.estimates, labelled=rows.encoding)
        return Rival(record, rows, is_refitted=True, constants=fitted_values(record))
