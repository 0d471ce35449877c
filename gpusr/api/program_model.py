"""This module turns one program of a user's population into a `Model`."""

import math
from dataclasses import replace

import numpy as np

from gpusr.api.options import Options
from gpusr.api.refitting import free_numbers
from gpusr.api.resolving import spec_of
from gpusr.data.dataset import Dataset
from gpusr.data.statistics import centre, root_mean_square
from gpusr.errors import InputError
from gpusr.evaluation.linear import independent_columns
from gpusr.expression.fitted import Fitted
from gpusr.expression.formula import Formula
from gpusr.expression.operators import MAX_SIZE
from gpusr.expression.program import Program, constant
from gpusr.expression.reference import evaluate
from gpusr.expression.template import Template
from gpusr.model.model import Model, with_training
from gpusr.refine.finishing.records import large_sample, with_estimates
from gpusr.refine.verification import Verifier

# As in scoring, outputs are constant if their spread is within this share of their mean.
_CONSTANT_SPREAD = 16 * 2.0**-52


def _with_parameters(program: Program, rows: Dataset) -> Program:
    """Mark each number as fitted, unless the others can do all that it does.

    The intercept and the slope come first, so that the 2 in a*(2*x) is the number that stays fixed.
    """
    intercept = len(program) - 2 if program[-1].name in ("add", "sub") else None
    places = sorted(free_numbers(program, rows.X), key=lambda place: place != intercept)
    template = Template.of(program, rows.X.shape[1], [[place] for place in places])
    values = np.array([program[place].operand for place in places])
    slopes = template.jacobian(rows.X, values)[1] * np.sqrt(rows.weights)[:, None]
    fitted = {places[column] for column in independent_columns(slopes).kept}
    return tuple(
        constant(Fitted(node.operand)) if place in fitted else node
        for place, node in enumerate(program)
    )


def _named_by_position(data: Dataset, variables: tuple[str, ...]) -> Dataset:
    """Give the first columns the population's names, and the others default ones."""
    taken, further = set(variables), data.X.shape[1] - len(variables)
    spare = [name for name in data.variables if name not in taken]
    return replace(data, names=(*variables, *spare[len(spare) - further :]))


def model_of_program(
    program: Program,
    data: Dataset,
    variables: tuple[str, ...],
    target: str | None,
    *,
    fit_intercept: bool,
) -> Model:
    """Scale and score a program over the data's columns in float64, and estimate its errors."""
    is_named = data.names is not None
    data = data if is_named else _named_by_position(data, variables)
    spec, rows = spec_of(Options(strategy="gp", fit_intercept=fit_intercept)), data.weighted_rows()
    if not np.isfinite(outputs := evaluate(program, rows.X)).all():
        raise InputError("the program is not finite on every row, so it makes no model")
    likelihood = spec.loss.on(rows)
    # The user has chosen the program, so it stays however much of it is rounding noise.
    verifier = Verifier(likelihood, noise_share=math.inf)
    mean, deviations = centre(outputs, likelihood.shares)
    is_constant = root_mean_square(deviations, likelihood.shares) <= _CONSTANT_SPREAD * abs(mean)
    if is_constant and (fit_intercept or not mean):
        program = (constant(likelihood.mean if fit_intercept else 0),)
    elif scaled := verifier.scale_and_score(program, spec.form):
        program = scaled.program
    else:
        raise InputError("the program's slope is beyond the range of float64")
    if len(program) > MAX_SIZE:
        raise InputError(f"with its scaling, the program exceeds the limit of {MAX_SIZE} nodes")
    record = verifier.with_display_digits(verifier.record(program))
    if fit_intercept or outputs.any():
        program = _with_parameters(program, large_sample(likelihood).data)
    formula = Formula.of(program, len(record.variables))
    record = with_estimates(record, formula, likelihood, is_chosen=True)
    return Model(with_training(replace(record, named=is_named), rows, target))
