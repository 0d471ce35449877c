"""Fit templates from many starts in one launch, each start on a table of its choice."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend
from gpusr.backends.signatures import FROZEN
from gpusr.evaluation.linear import WHOLE, Terms
from gpusr.evaluation.views import PlainViews
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.reference import Floats
from gpusr.expression.template import Template
from gpusr.expression.tensors import Tensors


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
        self._records = cache(self._views.records_for)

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
        packed = self._alphabet.pack([template.filled(np.zeros(template.parameters))])
        programs = packed[np.zeros(len(starts), np.intp)]
        ties = np.full(packed.width, FROZEN, np.uint8)
        limits = np.zeros((packed.width, 2))
        for parameter, places in enumerate(template.places):
            programs.operands[:, places] = starts[:, parameter, None]
            ties[[*places]] = places[0] if are_free[parameter] else FROZEN
            limits[places[0]] = 0 if ranges is None else ranges[parameter]
        bounds = None if ranges is None else np.tile(limits, (len(starts), 1))
        operands, errors = self.fit_programs(
            programs, tables, np.tile(ties, (len(starts), 1)), bounds, iterations, tolerance
        )
        return operands[:, [places[0] for places in template.places]], errors

    def fit_programs(
        self,
        programs: Tensors,
        tables: NDArray[Any],
        ties: NDArray[np.uint8],
        ranges: Floats | None,
        iterations: int,
        tolerance: float,
        terms: Terms = WHOLE,
    ) -> tuple[Floats, Floats]:
        """Return the fitted operands and the errors. `ties` and `ranges` are those of each node."""
        backend, views = self._backend, self._views
        programs = programs.map(backend.upload)
        losses = backend.upload(np.full(len(programs), np.inf))
        arguments = {
            "view_indices": backend.upload(tables.astype(np.int32)),
            "ties": backend.upload(ties),
            "ranges": None if ranges is None else backend.upload(ranges.reshape(-1, 2)),
            "iterations": iterations,
            "tolerance": tolerance,
            "losses": losses,
        }
        views.fit(programs, self._records(terms), terms != WHOLE, **arguments)
        errors = views.units[tables] * np.sqrt(backend.download(losses))
        return backend.download(programs.operands), errors
