"""This module does the work of `gpusr fit` for several targets."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpusr.cli.fit_output import finite
from gpusr.cli.signals import interruption
from gpusr.cli.system_output import system_lines, system_summary

if TYPE_CHECKING:
    from gpusr.api.fitting import Control
    from gpusr.api.options import Options
    from gpusr.tables.table import Table


class Wanted(NamedTuple):
    output: Path | None
    plot: Path | None
    show_all: bool
    as_json: bool


def fit_several(
    parts: dict[str, "Table"], options: "Options", control: "Control", wanted: Wanted
) -> bool:
    """Fit, print and save, and return whether the fit was interrupted."""
    from gpusr.api import plotting
    from gpusr.api.outputs import errors_of_outputs, fit_outputs
    from gpusr.model.front import r2_text

    training, test = parts["training"], parts.get("test")
    details = training.sigma, training.censored, training.feature_sigma
    outcomes = fit_outputs(training.X, training.y, training.weights, options, control, *details)
    interruption.let_results_be_saved()
    model, notes = outcomes.model, outcomes.notes_with(training.row_numbers)
    test_r2 = None
    if test:
        test_r2 = errors_of_outputs(model, model.predict(test.X), test.y, test.weights)[1]
    with ExitStack() as steps:
        if wanted.plot:
            rows = [
                plotting.Picture(
                    (),
                    model.outputs[name],
                    plotting.parts_to_show({"training": each.rows}, each.notes.outliers),
                )
                for name, each in outcomes.by_output.items()
            ]
            steps.callback(plotting.write_figure, plotting.Pictures(rows).figure(), wanted.plot)
        if wanted.output:
            steps.callback(model.save, wanted.output)
        if wanted.as_json:
            tested = {} if test_r2 is None else {"test_r2": finite(test_r2)}
            print(json.dumps(system_summary(model) | tested | {"notes": notes}), flush=True)
        else:
            summary = f"Mean R² = {r2_text(model.r2)} on the training rows"
            summary += "" if test_r2 is None else f" and {r2_text(test_r2)} on the test rows"
            lines = [*system_lines(model, wanted.show_all), *notes, *model._lines()]
            print("\n".join([*lines, f"{summary}, size {model.size}"]), flush=True)
    return outcomes.interrupted
