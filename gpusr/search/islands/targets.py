"""`Targets` are what the islands fit under one noise: each transform on each sample of rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.statistics import relative_factors
from gpusr.evaluation.linear import Terms
from gpusr.evaluation.views import Regression, Sample
from gpusr.search.islands.run_rows import RESTART_ROWS, restart_rows, reweighted, rows_by_group
from gpusr.search.probes import Probes
from gpusr.search.transforms import (
    LogLinkTransform,
    LogTransform,
    MeanTransform,
    ReciprocalTransform,
    SquareTransform,
    TargetTransform,
)
from gpusr.spec.likelihoods.base import Noise
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.search_spec import SearchSpec

_INGREDIENTS: dict[type, str] = {
    LogTransform: "products",
    LogLinkTransform: "products",
    ReciprocalTransform: "transforms",
    SquareTransform: "transforms",
}
# Under each link, the first restarts take these transforms in turn, and later ones draw from them.
_MIXES: dict[Link, tuple[type[TargetTransform], ...]] = {
    Link.IDENTITY: (LogTransform, TargetTransform, ReciprocalTransform, SquareTransform)
    + (LogTransform, TargetTransform) * 2
    + (LogTransform,),
    Link.LOG: (LogLinkTransform, TargetTransform, MeanTransform, MeanTransform)
    + (LogLinkTransform, TargetTransform) * 2
    + (LogLinkTransform,),
    Link.LOGIT: (TargetTransform,),
}
# The restarts get up to so many samples, or so many cells, since a wide one is slow to set up.
_SAMPLES, _MOST_CELLS = 8, 500_000
# Each view of a restart draws its size limit from this range. Holes hold less.
_RESTART_SIZES, _FILLING_SIZES = (20, 44), (12, 28)
# A group has at least this part of its weight in the loss, or rounding would swell a constant one.
_LEAST_PART = 1e-6
# A view has so many pairs of probes in a main island, and so many in a restart.
MAIN_PROBES, _RESTART_PROBES = 64, 12


class Target(NamedTuple):
    transform: TargetTransform
    terms: Terms


def transforms_for(
    rows: Dataset, spec: SearchSpec
) -> tuple[list[type[TargetTransform]], list[int]]:
    """Return the identity and other suitable transforms, and the indices that restarts draw."""
    usable = [
        kind
        for kind in _MIXES[spec.loss.link]
        if spec.tuning.uses(_INGREDIENTS.get(kind, "restarts"))
        and kind.suits(rows.y, spec.syntax.operators)
        and (kind is TargetTransform or spec.form.has_slope)
    ]
    kinds: list[type[TargetTransform]] = [TargetTransform]
    kinds += [kind for kind in dict.fromkeys(usable) if kind is not TargetTransform]
    return kinds, [*map(kinds.index, usable)]


def _terms(spec: SearchSpec, model: str, limit: int) -> Terms:
    if not spec.form.has_slope:
        return Terms("whole_program", 0, limit)
    if model == "product_of_powers" or spec.form.scaling == "multiple":
        return Terms(model, 0, limit)
    can_multiply = any(name in spec.syntax.operators for name in ("mul", "div"))
    # A coefficient and its operator are two nodes. At a cost of `limit`, none has room.
    return Terms(model, 2 if can_multiply and spec.tuning.uses("terms") else limit, limit)


def _over_factor(rows: Dataset, relative_above: float) -> Dataset:
    """Divide the targets by the last column, with weights that keep each error as it was."""
    factors, sizes = rows.X[:, -1], np.abs(rows.y)
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    weights = relative_factors(np.hypot(1, sizes / typical / relative_above) / np.abs(factors))
    return reweighted(replace(rows, X=rows.X[:, :-1]), weights, rows.y / factors)


class Targets:
    """`Targets` holds samples of rows, and every transform on each, numbered as their views are."""

    def __init__(
        self,
        spec: SearchSpec,
        kinds: list[type[TargetTransform]],
        observed: Dataset | None,
        draw_probes: Callable[[int], Probes] | None,
        has_factor: bool,
    ) -> None:
        """Start empty. `observed` has all rows with their own targets, for a `MeanTransform`.

        With `has_factor`, the last column of any rows is no variable, but divides their targets.
        """
        self._draw_probes, self._has_factor = draw_probes, has_factor
        self._spec, self._kinds, self._observed = spec, kinds, observed
        self.samples: list[Sample] = []
        self.targets: list[Target] = []

    def _add(
        self, rows: Dataset, relative_above: list[float], limits: list[int], pairs: int
    ) -> None:
        """Add a sample. The first group's constants are those that the programs keep."""
        spec, samples = self._spec, list[Sample]()
        probes = self._draw_probes(pairs) if self._draw_probes else None
        if self._has_factor:
            rows = _over_factor(rows, max(relative_above))
            relative_above = [math.inf] * len(limits)
        members = rows_by_group(rows)
        likelihoods = [Gaussian(rows[group] if len(members) > 1 else rows) for group in members]
        spreads = np.array([likelihood.baseline_loss for likelihood in likelihoods])
        weights = np.array([rows.weights[group].sum() for group in members])
        squares = np.maximum(weights * np.square(spreads / spreads.max()), _LEAST_PART * weights)
        for likelihood, part in zip(likelihoods, squares / squares.sum(), strict=True):
            regressions = []
            for kind, above, limit in zip(self._kinds, relative_above, limits, strict=True):
                intercept = spec.form.fit_intercept or kind is not TargetTransform
                fitted = likelihood
                if kind is MeanTransform and self._observed:
                    fitted = Gaussian(self._observed[likelihood.data.row_positions()])
                target = Target(kind(fitted, intercept, above), _terms(spec, kind.model, limit))
                share = part if above == math.inf else 1 / len(likelihoods)
                regression = Regression(*target.transform.regression(target.terms, probes), share)
                if probes:
                    # The kernel always looks for residuals that rise.
                    regression.columns[-2 * pairs :] *= target.transform.direction
                regressions.append(regression)
                if not samples:
                    self.targets.append(target)
            X = np.vstack([likelihood.data.X, *probes.X]) if probes else likelihood.data.X
            features = X.astype(spec.tuning.dtype)
            samples.append(Sample(features, regressions, (), pairs if probes else 0))
        self.samples.append(samples[0]._replace(further_groups=samples[1:]))

    def for_mains(self, rows: Dataset, noise: Noise) -> "Targets":
        """Add the mains' sample. Under plain noise, products are judged by relative errors."""
        above = [1 if kind is LogTransform and noise.is_plain else math.inf for kind in self._kinds]
        limits = [self._spec.syntax.size_limit] * len(self._kinds)
        self._add(reweighted(rows, noise.factors, noise.targets), above, limits, MAIN_PROBES)
        return self

    def for_restarts(
        self, rows: Dataset, noise: Noise, tile_rows: int, rng: np.random.Generator
    ) -> "Targets":
        cells, limit = 0, self._spec.syntax.size_limit
        # Fewer rows than a tile would take as long.
        most_rows = max(RESTART_ROWS, tile_rows) - (2 * _RESTART_PROBES if self._draw_probes else 0)
        sizes = _FILLING_SIZES if self._spec.form.has_holes else _RESTART_SIZES
        while len(self.samples) < _SAMPLES and cells < _MOST_CELLS:
            sample, above = restart_rows(rows, noise, self._spec, most_rows, rng)
            limits = rng.integers(*sizes, len(self._kinds)).clip(max=limit).tolist()
            self._add(sample, [above] * len(self._kinds), limits, _RESTART_PROBES)
            cells += sample.X.size
        return self
