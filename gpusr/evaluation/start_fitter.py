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
        bounds = None if ranges is None else np.tile(limits, (len(starts), 1, 1))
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
        backend, views, records = self._backend, self._views, self._records(terms)
        operands, losses = np.empty_like(programs.operands), np.empty(len(programs))

        def fit_chunk(part: slice) -> None:
            chunk = programs[part].map(backend.upload)
            arguments = {
                "view_indices": backend.upload(tables[part].astype(np.int32)),
                "ties": backend.upload(ties[part]),
                "ranges": None if ranges is None else backend.upload(ranges[part].reshape(-1, 2)),
                "iterations": iterations,
                "tolerance": tolerance,
                "losses": backend.upload(np.full(len(chunk), np.inf)),
            }
            views.fit(chunk, records, terms != WHOLE, **arguments)
            operands[part] = backend.download(chunk.operands)
            losses[part] = backend.download(arguments["losses"])

        backend.in_chunks(len(programs), len(programs), fit_chunk)
        return operands, views.units[tables] * np.sqrt(losses)
