"""Fit one template from many starts in one launch, each start on a table of its choice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend
from gpusr.backends.signatures import FROZEN
from gpusr.evaluation.views import PlainViews
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template


class StartFitter:
    def __init__(
        self,
        backend: Backend,
        rows: tuple[Floats, Floats, Floats],
        sizes: NDArray[np.intp],
        alphabet: Alphabet,
    ) -> None:
        """`rows` holds the features, targets and weights of consecutive tables of these `sizes`."""
        self._backend, self._alphabet = backend, alphabet
        self._views = PlainViews(backend, *rows, sizes, alphabet)

    def fit(
        self,
        template: Template,
        starts: Floats,
        tables: NDArray[Any],
        are_free: NDArray[np.bool_],
        ranges: Floats | None,
        iterations: int,
        tolerance: float,
    ) -> tuple[Floats, Floats]:
        """Return the fitted values [starts, parameters], and each start's weighted RMS error."""
        backend, views, count = self._backend, self._views, len(starts)
        packed = self._alphabet.pack([template.filled(np.zeros(template.parameters))])
        programs = packed[np.zeros(count, np.intp)]
        ties = np.full(packed.width, FROZEN, np.uint8)
        limits = np.zeros((packed.width, 2))
        for parameter, places in enumerate(template.places):
            programs.operands[:, places] = starts[:, parameter, None]
            ties[[*places]] = places[0] if are_free[parameter] else FROZEN
            limits[places[0]] = 0 if ranges is None else ranges[parameter]
        programs = programs.map(backend.upload)
        losses = backend.xp.empty(count, np.float64)
        arguments = {
            "view_indices": backend.upload(tables.astype(np.int32)),
            "ties": backend.upload(np.tile(ties, (count, 1))),
            "ranges": None if ranges is None else backend.upload(np.tile(limits, (count, 1))),
            "iterations": iterations,
            "tolerance": tolerance,
            "losses": losses,
        }
        views.fit(programs, views.whole_programs, has_terms=False, **arguments)
        values = backend.download(programs.operands)[:, [places[0] for places in template.places]]
        return values, views.units[tables] * np.sqrt(backend.download(losses))
