"""This module launches the kernel that integrates a population of systems between rows."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Kernel
from gpusr.backends.signatures import MAX_DEPTH
from gpusr.expression.algebra import AlgebraError
from gpusr.expression.operators import BY_NAME
from gpusr.expression.program import Program
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Tensors, pack

_FLOAT64, _STAGES = np.dtype(np.float64), 4


def packed_system(programs: Sequence[Program]) -> Tensors:
    """Pack a program for each state. The programs may hold only built-in operators."""
    for program in programs:
        growths = (1 - BY_NAME[name].arity if name in BY_NAME else 1 for name, _ in program)
        if max(accumulate(growths)) > MAX_DEPTH:
            raise AlgebraError
    return pack(programs)


class Integrator:
    """An `Integrator` takes systems across intervals, within which the inputs change linearly."""

    def __init__(
        self, backend: Backend, lengths: Floats, inputs: Floats, ends: Floats, states: int
    ) -> None:
        """Take the intervals' `lengths`, and the `inputs` at their starts and at their `ends`."""
        self._backend, self._states, self._intervals = backend, states, len(lengths)
        self._tiling = self.kernels(backend)[0][1]
        assert self._tiling
        self._tiles, self._inputs = -(-len(lengths) // self._tiling.tile_rows), inputs.shape[1]
        starts = np.zeros((states, len(lengths)))
        columns = np.vstack([lengths, starts, inputs.T, (ends - inputs).T])
        padding = self._tiles * self._tiling.tile_rows - len(lengths)
        self._table = np.ascontiguousarray(np.pad(columns, [(0, 0), (0, padding)]))

    @staticmethod
    def kernels(backend: Backend) -> list[Kernel]:
        return [("integrate", backend.tiling(1, 1, _FLOAT64))]

    def changes(
        self, systems: Tensors, starts: Floats, shifts: Floats, steps: NDArray[np.int32]
    ) -> Floats:
        """Return how each system changes the states, [systems, intervals, states].

        `systems` has a program for each state of each system. A system adds its `shifts` to the
        `starts` [intervals, states], and takes its number of `steps` in each interval.
        """
        backend, count = self._backend, len(steps)
        self._table[1 : 1 + self._states, : self._intervals] = starts.T
        changes = backend.xp.empty((count, self._states, self._table.shape[1]), _FLOAT64)
        nodes = _STAGES * int(steps.max()) * self._states * systems.width
        backend.launch(
            "integrate",
            count * self._tiles,
            self._tiling,
            nodes * self._table.shape[1] / self._tiles,
            **vars(systems.map(backend.upload)),
            width=systems.width,
            states=self._states,
            inputs=self._inputs,
            tiles=self._tiles,
            table=backend.upload(self._table),
            shifts=backend.upload(shifts),
            steps=backend.upload(steps),
            changes=changes,
        )
        return np.asarray(backend.download(changes))[:, :, : self._intervals].transpose(0, 2, 1)
