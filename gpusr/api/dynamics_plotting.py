"""Draw a system's simulations over the measurements, with a panel for each state."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusr.api.plot_panels import COLOURS, MAX_POINTS
from gpusr.data.series import Series
from gpusr.model.dynamics import DynamicsModel
from gpusr.model.simulation import Interpolation

_CURVE_POINTS, _PANEL_INCHES = 1000, 2.2


def kept_for_plots(series: Series) -> list[Any]:
    """Return the times, the states and the inputs of as many runs as there are colours."""
    count, inputs = len(series.names.states), len(series.names.inputs)
    return [
        (series.times[rows], series.values[rows, :count], series.inputs[rows, :inputs])
        for rows in series.run_rows[: len(COLOURS)]
    ]


def plot_trajectories(
    model: DynamicsModel, runs: list[Any], new_figure: Callable[..., Any] | None = None
) -> Any:
    import matplotlib
    from matplotlib.figure import Figure

    names, labels = model._dynamics.names, model._dynamics.run_labels
    # A column's name stays text, whatever the user's settings.
    with matplotlib.rc_context({"text.usetex": False, "text.parse_math": False}):
        size = 9, 1 + _PANEL_INCHES * len(model.states)
        figure = (new_figure or Figure)(figsize=size, layout="constrained")
        panels = figure.subplots(len(model.states), sharex=True, squeeze=False)[:, 0]
        for run, ((times, values, inputs), colour) in enumerate(zip(runs, COLOURS, strict=False)):
            grid = np.linspace(times[0], times[-1], max(_CURVE_POINTS, min(len(times), MAX_POINTS)))
            label = labels[run] if labels else None
            arguments = None, grid, Interpolation(times, inputs)
            curves = model.simulate(*arguments, run=label)
            low, high = model.simulate_interval(*arguments, run=label, of="curve", forms="given")
            shown = slice(None, None, len(times) // MAX_POINTS + 1)
            for state, axes in enumerate(panels):
                axes.plot(times[shown], values[shown, state], ".", color=colour, alpha=0.5)
                axes.plot(grid, curves[:, state], color=colour, label=label and f" {label}")
                # A band that widens without end, as under chaos, must not set the scale.
                band = axes.fill_between([], [], [], color=colour, alpha=0.2, linewidth=0)
                outline = np.r_[low[:, state], high[::-1, state]]
                band.set_verts([np.column_stack([np.r_[grid, grid[::-1]], outline])])
        for axes, name, line in zip(panels, model.states, model._lines(), strict=True):
            axes.set_title(line, fontsize=10, wrap=True)
            axes.set_ylabel(name)
        panels[-1].set_xlabel(f"{names.time} [{names.clock}]" if names.clock else names.time)
        if len(labels) > 1:
            panels[0].legend(title="run", fontsize=8)
    return figure
