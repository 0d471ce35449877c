"""Launch the kernels for a template's holes, which are in cuda_kernels/core/holes.h."""

from typing import Any

import numpy as np

from gpusr.backends.base import EDIT_COST, Backend, Launch
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.tensors import Array, Tensors
from gpusr.refine.structures.base import HoleLayout

WITHOUT_HOLES = {"holes": 0, "parameters": 0, "arities": None, "starts": None, "start_count": 0}


class HoleLaunches:
    def __init__(
        self, backend: Backend, layout: HoleLayout, alphabet: Alphabet, children: int, width: int
    ) -> None:
        """Allocate for so many children, whose fillings have this `width`."""
        self._backend = backend
        xp, upload = backend.xp, backend.upload
        self.programs = Tensors.zeros(xp, children, layout.width)
        self.ties = xp.zeros((children, layout.width), np.uint8)
        self._places = xp.zeros((children, width), np.uint8)
        self._template = alphabet.pack([layout.template]).map(upload)
        self._limits = upload(layout.limits)
        self._counts = {"holes": len(layout.arities), "parameters": len(layout.limits)}
        self._arities = upload(np.array(layout.arities, np.int32))
        starts = {"starts": upload(layout.starts), "start_count": len(layout.starts)}
        self.variation = {**self._counts, **starts, "arities": self._arities}
        """The arguments that `vary` needs."""

    def _prepare(self, kernel: str, fillings: Tensors, children: slice, **others: Any) -> Launch:
        return self._backend.prepare(
            kernel,
            len(fillings),
            None,
            EDIT_COST * self.programs.width,
            **{f"filling_{name}": array for name, array in vars(fillings).items()},
            filling_width=fillings.width,
            **vars(self.programs[children]),
            width=self.programs.width,
            places=self._places[children],
            **self._counts,
            **others,
        )

    def fill(self, fillings: Tensors, children: slice) -> Launch:
        """Return the launch that writes these children's programs."""
        return self._prepare(
            "fill_holes",
            fillings,
            children,
            template_opcodes=self._template.opcodes,
            template_operands=self._template.operands,
            template_length=self._template.width,
            arities=self._arities,
            ties=self.ties[children],
        )

    def keep_constants(self, fillings: Tensors, children: slice, **others: Array) -> Launch:
        return self._prepare("keep_constants", fillings, children, limits=self._limits, **others)
