"""This module judges the finalists under noises of their own, and fits the best on all rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from gpusr.model.system_record import SystemRecord
from gpusr.refine.archive import RIVAL_REACH
from gpusr.refine.dynamics.choice import Scored, precisions_of
from gpusr.refine.dynamics.equations import Equations
from gpusr.refine.dynamics.noise import (
    DISTURBANCE,
    EVEN,
    FULL,
    RELATIVE,
    RELATIVE_DISTURBANCE,
    Noise,
    NoiseKind,
    free_parts,
)
from gpusr.refine.dynamics.records import system_record
from gpusr.refine.dynamics.shooting import Fit, Shooting
from gpusr.refine.dynamics.slopes import first_guess
from gpusr.refine.finishing.alternatives import TEMPERATURE

_MOST_FINALISTS, _MOST_ALTERNATIVES = 16, 8
_ITERATIONS, _TOLERANCE, _FINAL_TOLERANCE, _ROUNDS = 30, 0.02, 1e-7, 2
# The odds are this much, in nats, against each further variance, and against any disturbance.
_VARIANCE_COST, _DISTURBANCE_COST = 2.0, 3.0
# Two fits with as many parameters are one function if their defects agree to this.
_SAME_DEFECTS = 0.2
_MEASUREMENTS = {
    "squared": [NoiseKind((EVEN,), True)],
    "relative": [NoiseKind((RELATIVE,), True), NoiseKind((RELATIVE,)), NoiseKind((EVEN, RELATIVE))],
}
_MEASUREMENTS["auto"] = [*_MEASUREMENTS["squared"], NoiseKind((EVEN,)), *_MEASUREMENTS["relative"]]
LOSSES = tuple(_MEASUREMENTS)


def _disturbed(kind: NoiseKind) -> NoiseKind:
    parts = {EVEN: DISTURBANCE, RELATIVE: RELATIVE_DISTURBANCE}
    return kind._replace(parts=(*kind.parts, *(parts[part] for part in kind.parts)))


class Finishing:
    def __init__(
        self,
        equations: Equations,
        working: Shooting,
        whole: Shooting,
        loss: str,
        is_late: Callable[[], bool],
    ) -> None:
        """Systems are compared on the `working` rows, and their constants come from the `whole`."""
        self._equations, self._working, self._whole = equations, working, whole
        self._loss, self._is_late = loss, is_late

    def _noise_cost(self, kind: NoiseKind) -> float:
        is_free = free_parts(self._working.series, kind)
        measured = is_free[:DISTURBANCE].any(axis=1) if kind.is_shared else is_free[:DISTURBANCE]
        cost = _VARIANCE_COST * (measured.sum() + is_free[DISTURBANCE:].sum())
        return float(cost + _DISTURBANCE_COST * is_free[DISTURBANCE:].any())

    def _under(self, fit: Fit, kinds: Sequence[NoiseKind]) -> tuple[Scored, NoiseKind]:
        """Return the fit under the likeliest of these kinds of noise, with that noise's cost."""
        tried = []
        for kind in kinds:
            if tried and self._is_late():
                break
            if new := self._working.with_noise(fit, kind, _ITERATIONS, _TOLERANCE, _ROUNDS):
                tried.append((Scored(new.nll + self._noise_cost(kind), new), kind))
        fallback = Scored(fit.nll + self._noise_cost(FULL), fit), FULL
        return min(tried, key=lambda pair: pair[0].length, default=fallback)

    def _ranked(self, finalists: Sequence[Fit]) -> list[tuple[Scored, NoiseKind]]:
        precisions = precisions_of(min(finalists, key=lambda fit: fit.nll))

        def cost(fit: Fit) -> float:
            return self._equations.cost(fit.system, precisions)

        finalists = sorted(finalists, key=lambda fit: fit.nll + cost(fit))
        kinds = _MEASUREMENTS[self._loss]
        if len(finalists[0].system.formulas) == 1:
            kinds = [*dict.fromkeys(kind._replace(is_shared=False) for kind in kinds)]
        may_stray = self._loss == "auto"
        kinds = [*map(_disturbed, kinds[::-1] if may_stray else ()), *kinds]
        judged = [self._under(finalists[0], kinds)]
        parts = tuple(part for part in judged[0][1].parts if part < DISTURBANCE)
        kind = judged[0][1]._replace(parts=parts)
        for fit in finalists[1:]:
            if self._is_late():
                judged.append((Scored(math.inf, fit), FULL))
            else:
                judged.append(self._under(fit, [kind, _disturbed(kind)][: 1 + may_stray]))
        totals = ((Scored(length + cost(fit), fit), kind) for (length, fit), kind in judged)
        return sorted(totals, key=lambda pair: pair[0].length)

    def _on_all_rows(self, fit: Fit, kind: NoiseKind) -> Fit | None:
        whole, states, noise = self._whole, fit.linear.states, fit.noise
        if whole is not self._working:
            states = first_guess(whole.series)
            loose = whole.noises.first(states, FULL)
            if not (first := whole.fit(fit.system, states, loose, _ITERATIONS, _TOLERANCE)):
                return None
            if not (first := whole.with_noise(first, kind, _ITERATIONS, _TOLERANCE, _ROUNDS)):
                return None
            fit, states = first, first.linear.states
            noise = Noise(whole.series, states, first.noise.sizes)
        return whole.fit(fit.system, states, noise, _ITERATIONS, _FINAL_TOLERANCE) or fit

    def _is_like(self, fit: Fit, other: Fit) -> bool:
        if len(fit.system.values) != len(other.system.values):
            return False
        states, noise = other.linear.states, other.noise
        distances = (fit.linear.states - states) ** 2 / (noise.errors + noise.floors)
        is_near = distances[noise.series.is_measured].sum() < _SAME_DEFECTS**2
        return bool(is_near and abs(fit.nll - other.nll) < _SAME_DEFECTS**2)

    def _records(self, finalists: Sequence[Fit]) -> Iterator[tuple[float, Fit, SystemRecord]]:
        """Yield the distinct systems that last through all runs, while those are within reach."""
        kept: list[Scored] = []
        for (length, fit), kind in self._ranked(finalists):
            if kept and (length > kept[0].length + RIVAL_REACH or self._is_late()):
                return
            if len(kept) == _MOST_ALTERNATIVES or any(self._is_like(fit, k.fit) for k in kept):
                continue
            final = self._on_all_rows(fit, kind)
            if final and (record := system_record(final, self._equations)):
                kept.append(Scored(length, fit))
                yield length, final, record

    def results(self, climbs: Sequence[Sequence[Fit]]) -> tuple[Fit, SystemRecord] | None:
        """Return the chosen system among its alternatives, unless every finalist blows up."""
        fits = (fit for rank in zip_longest(*climbs) for fit in rank if fit)
        distinct: dict[object, Fit] = {}
        for fit in fits:
            distinct.setdefault(fit.system.form, fit)
        ordered, found = [*distinct.values()], []
        while ordered and not (found := [*self._records(ordered[:_MOST_FINALISTS])]):
            del ordered[:_MOST_FINALISTS]
        if not found:
            return None
        gaps = np.nan_to_num([length - found[0][0] for length, _, _ in found])
        odds = np.exp(-gaps / TEMPERATURE)
        pairs = zip(found, (odds / odds.sum()).tolist(), strict=True)
        records = [replace(record, probability=share) for (_, _, record), share in pairs]
        return found[0][1], records[0].among(records if self._equations.trees else [])
