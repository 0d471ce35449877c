"""Score programs by the recipe in section 2.3 of Keijzer's paper, in place of gpusr's sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Tiling
from gpusr.errors import InputError, unknown_name
from gpusr.evaluation.scorer import Scorer
from gpusr.expression.reference import Floats

# The three passes over a row cost this many node evaluations.
_ROW_COST = 20


class KeijzerScorer(Scorer):
    always_lowers = True
    _kernel_names = ("lower", "predict", "recipe")

    @staticmethod
    def _row_order(target: Floats, weights: Floats, tiling: Tiling) -> NDArray[np.intp]:
        """Order the rows with small targets first, so that large terms do not swamp them."""
        order = np.argsort(np.abs(target), kind="stable")
        return np.pad(order, (0, -len(order) % tiling.tile_rows), constant_values=order[0])

    def _scratch_reals(self) -> int:
        return self.table.tiles * self.table.tiling.tile_rows

    def _score_code(self, code: dict[str, Any], destination: dict[str, Any]) -> None:
        rows = self._scratch_reals()
        self.backend.launch(
            "recipe",
            code["programs"],
            self.table.tiling,
            _ROW_COST * rows,
            outputs=self.table.predict(code, rows),
            **self.table.arguments,
            **self._target,
            **destination,
        )


_SCORERS = {"adaptive": Scorer, "keijzer": KeijzerScorer}


def scorer_for(recipe: str, fit_intercept: bool) -> type[Scorer]:
    if not isinstance(recipe, str) or recipe not in _SCORERS:
        raise unknown_name("recipe", recipe, _SCORERS)
    if recipe == "keijzer" and not fit_intercept:
        raise InputError("recipe 'keijzer' centres outputs and targets, so it needs fit_intercept")
    return _SCORERS[recipe]
