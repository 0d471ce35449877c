"""One picture of a fit: the front, predicted against observed, and the residuals."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np

from gpusr.errors import InputError
from gpusr.evaluation.dataset import Dataset
from gpusr.files import replacing
from gpusr.model.model import Model

_ENDINGS = (".png", ".svg", ".pdf")
_MAX_POINTS = 5000
_COLOURS = {"training": "#0072b2", "test": "#d55e00"}


def check_plot(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise InputError(f"--plot {path} must end in {', '.join(_ENDINGS)}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InputError(
            '--plot needs Matplotlib: run `pip install ".[plot]"` in gpusr\'s folder'
        ) from None


def _front(axes: Any, front: Sequence[Model], chosen: Model, parts: dict[str, Dataset]) -> None:
    sizes = [model.complexity for model in front]
    errors = {
        label: np.array([data.errors_of(model.predict(data.X))[0] for model in front])
        for label, data in parts.items()
    }
    # An exact fit has no place on a logarithmic axis, so it is drawn at float64's resolution.
    floor = 1e-16 * errors["training"].max() or 1e-16
    for label, values in errors.items():
        axes.semilogy(sizes, np.maximum(values, floor), "o-", color=_COLOURS[label], label=label)
    axes.axvline(chosen.complexity, color="grey", linestyle=":", label="chosen")
    measure = "size" if sizes == [model.size for model in front] else "complexity"
    axes.set(xlabel=measure, ylabel="RMS error", title="The front")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()


def draw(
    path: Path, front: Sequence[Model], chosen: Model, target: str, parts: dict[str, Dataset]
) -> None:
    """`parts` has the "training" rows, and may have "test" rows."""
    import matplotlib
    from matplotlib.figure import Figure

    # A column's name stays text, whatever the user's settings.
    with matplotlib.rc_context({"text.usetex": False}):
        figure = Figure(figsize=(13, 4.4), layout="constrained")
        first, fit, residuals = figure.subplots(1, 3)
        _front(first, front, chosen, parts)
        for label, data in parts.items():
            rows = np.random.default_rng(0).permutation(len(data))[:_MAX_POINTS]
            observed, predicted = data.y[rows], chosen.predict(data.X[rows])
            style = {"s": 14, "alpha": 0.6, "color": _COLOURS[label], "linewidths": 0}
            fit.scatter(observed, predicted, **style)
            residuals.scatter(predicted, observed - predicted, **style)
        ends = [parts["training"].y.min(), parts["training"].y.max()]
        fit.plot(ends, ends, color="grey", linewidth=1)
        residuals.axhline(0, color="grey", linewidth=1)
        fit.set(xlabel="observed", ylabel="predicted", title="Predicted against observed")
        residuals.set(xlabel="predicted", ylabel="observed − predicted", title="Residuals")
        figure.suptitle(shorten(f"{target} = {chosen}", 140, placeholder=" ..."), parse_math=False)
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix.lower()[1:], dpi=130)
