"""This module judges the finalists under noises of their own, and fits the best on all rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from gpusr.model.system_record import SystemRecord
from gpusr.refine.archive import RIVAL_REACH
from gpusr.refine.dynamics.choice import precisions_of
from gpusr.refine.dynamics.equations import Equations
from gpusr.refine.dynamics.noise import (
    COUNTED,
    DISTURBANCE,
    EVEN,
    FULL,
    RELATIVE,
    RELATIVE_DISTURBANCE,
    NoiseKind,
    free_parts,
)
from gpusr.refine.dynamics.records import system_record
from gpusr.refine.dynamics.shooting import Effort, Fit, Shooting
from gpusr.refine.dynamics.slopes import first_guess
from gpusr.refine.finishing.alternatives import TEMPERATURE

_MOST_FINALISTS, _MOST_ALTERNATIVES = 16, 8
_CLOSELY, _FULLY, _ROUNDS = Effort(30, 0.02), Effort(50, 1e-7), 2
_ROUGHLY = Effort(2, 1, reach=1)
# Each variance that a kind of noise fits costs this much.
_VARIANCE_COST = 2.0
# Two fits with as many parameters are one function if they agree to so many standard errors.
_SAME_FIT = 0.2
# The constants are those of one unbroken trajectory, if that has this R² for every state.
_FOLLOWS = 0.75
_BOTH = NoiseKind((EVEN, RELATIVE))
_MEASUREMENTS = {
    "squared": [NoiseKind((EVEN,), True)],
    "relative": [_BOTH, NoiseKind((RELATIVE,)), NoiseKind((RELATIVE,), True)],
}
_MEASUREMENTS["auto"] = [*_MEASUREMENTS["relative"], NoiseKind((EVEN,)), *_MEASUREMENTS["squared"]]
_MEASUREMENTS["auto"] += [NoiseKind((COUNTED,))]


class _Judged(NamedTuple):
    length: float
    fit: Fit
    kind: NoiseKind


def _disturbed(kind: NoiseKind) -> NoiseKind:
    relative = [RELATIVE_DISTURBANCE] * (max(kind.parts) > EVEN)
    return kind._replace(parts=(*kind.parts, DISTURBANCE, *relative))


def _undisturbed(kind: NoiseKind) -> NoiseKind:
    return kind._replace(parts=tuple(part for part in kind.parts if part < DISTURBANCE))


def _are_one(fit: Fit, other: Fit) -> bool:
    noise, count = other.noise, len(other.system.values)
    distances = np.square(fit.linear.states - other.linear.states) / noise.errors
    is_near = max(distances[noise.series.is_measured].sum(), abs(fit.nll - other.nll)) < _SAME_FIT
    return bool(is_near) and len(fit.system.values) == count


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
        self._is_late, self._kinds = is_late, _MEASUREMENTS[loss]
        if working.series.is_measured.any(axis=0).sum() == 1:
            self._kinds = [*dict.fromkeys(kind._replace(is_shared=False) for kind in self._kinds)]

    def _noise_cost(self, kind: NoiseKind) -> float:
        is_free = free_parts(self._working.series, kind)
        measured = is_free[:DISTURBANCE].any(axis=1) if kind.is_shared else is_free[:DISTURBANCE]
        return _VARIANCE_COST * int(measured.sum() + is_free[DISTURBANCE:].sum())

    def _under_each(self, fit: Fit, kinds: Sequence[NoiseKind]) -> list[_Judged]:
        """Return the fit under these kinds of noise, with their costs, the likeliest first."""
        tried = list[_Judged]()
        for kind in kinds:
            if tried and self._is_late():
                break
            new = self._working.with_noise(fit, kind, _CLOSELY, _ROUNDS, self._is_late)
            tried += [_Judged(new.nll + self._noise_cost(kind), new, kind)] if new else []
        fallback = _Judged(fit.nll + self._noise_cost(FULL), fit, FULL)
        return sorted(tried, key=lambda judged: judged.length) or [fallback]

    def _under(self, fit: Fit, kinds: Sequence[NoiseKind]) -> _Judged:
        return self._under_each(fit, kinds)[0]

    def _variants(self, kinds: Sequence[NoiseKind]) -> list[NoiseKind]:
        """Return the kinds of measurement with disturbances, and without unless those are set."""
        plain = () if self._working.noises.least.any() else kinds
        return [*map(_disturbed, kinds), *plain]

    def is_exact(self, fit: Fit) -> bool:
        """Return whether the measurements' errors alone explain what the system leaves."""
        kind = _undisturbed(FULL)
        return self._under(fit, self._variants([kind])).kind == kind

    def in_order(self, fits: Sequence[Fit]) -> tuple[list[Fit], list[float]]:
        """Return the fits, the likeliest first, and the cost of each one's system."""
        precisions = precisions_of(min(fits, key=lambda fit: fit.nll))
        costs = {fit: self._equations.cost(fit.system, precisions) for fit in fits}
        ordered = sorted(fits, key=lambda fit: fit.nll + costs[fit])
        return ordered, [costs[fit] for fit in ordered]

    def _ranked(self, finalists: Sequence[Fit], is_hurried: Callable[[], bool]) -> list[_Judged]:
        (leader, *others), costs = self.in_order(finalists)
        tried = self._under_each(leader, self._variants(self._kinds))
        judged, limit = tried[:1], tried[0].length + RIVAL_REACH
        likely = (_undisturbed(each.kind) for each in tried if each.length < limit)
        kinds = self._variants([*dict.fromkeys(likely)])
        for fit in others:
            judged.append(_Judged(math.inf, fit, FULL) if is_hurried() else self._under(fit, kinds))
        pairs = zip(judged, costs, strict=True)
        totals = (each._replace(length=each.length + cost) for each, cost in pairs)
        return sorted(totals, key=lambda each: each.length)

    def _carried_over(self, fit: Fit, kind: NoiseKind) -> Fit | None:
        """Take a fit from the working rows to all, and work out the noise there if time allows."""
        whole, is_late, states = self._whole, self._is_late, first_guess(self._whole.series)
        whole.noises.least, loose = self._working.noises.least, whole.noises.first(states, FULL)
        if not (first := whole.fit(fit.system, states, loose, _ROUGHLY)):
            return None
        noise = whole.noise_around(first, fit.noise.sizes, kind)
        second = whole.fit(fit.system, first.linear.states, noise, _CLOSELY, is_late)
        if not second or is_late():
            return second
        return whole.with_noise(second, kind, _CLOSELY, 1, is_late) or second

    def _on_all_rows(self, fit: Fit, kind: NoiseKind) -> Fit | None:
        whole = self._whole
        found = fit if whole is self._working else self._carried_over(fit, kind)
        if not found or self._is_late():
            return found
        return (
            whole.fit(found.system, found.linear.states, found.noise, _FULLY, self._is_late)
            or found
        )

    def _record(self, judged: _Judged) -> tuple[Fit, SystemRecord] | None:
        """Return the final fit and its record, unless the system does not last through its runs."""
        if not (fit := self._on_all_rows(judged.fit, judged.kind)):
            return None
        if DISTURBANCE in judged.kind.parts:
            unbroken = self._under(judged.fit, self._kinds)
            if unbroken.kind != FULL and unbroken.fit.has_converged:
                final = self._on_all_rows(unbroken.fit, unbroken.kind)
                record = final and system_record(final, self._equations, fit.noise)
                if final and record and min(each.r2 for each in record.outputs) > _FOLLOWS:
                    return final, record
        record = system_record(fit, self._equations, fit.noise)
        return (fit, record) if record else None

    def _records(
        self, finalists: Sequence[Fit], is_hurried: Callable[[], bool]
    ) -> Iterator[tuple[float, Fit, SystemRecord]]:
        """Yield the distinct systems that last through all runs, while those are within reach."""
        kept: list[_Judged] = []
        for judged in self._ranked(finalists, is_hurried):
            if kept and (judged.length > kept[0].length + RIVAL_REACH or self._is_late()):
                return
            is_new = not any(_are_one(judged.fit, other.fit) for other in kept)
            if is_new and len(kept) < _MOST_ALTERNATIVES and (found := self._record(judged)):
                kept.append(judged)
                yield judged.length, *found

    def results(
        self, climbs: Sequence[Sequence[Fit]], is_hurried: Callable[[], bool]
    ) -> tuple[Fit, SystemRecord] | None:
        """Return the chosen system among its alternatives, unless every finalist blows up.

        Once it `is_hurried`, no further finalist gets a noise of its own.
        """
        distinct: dict[object, Fit] = {}
        for fit in (fit for rank in zip_longest(*climbs) for fit in rank if fit):
            distinct.setdefault(fit.system.form, fit)
        ordered, found = [*distinct.values()], []
        while ordered and not (found := [*self._records(ordered[:_MOST_FINALISTS], is_hurried)]):
            del ordered[:_MOST_FINALISTS]
        if not found:
            return None
        gaps = np.array([0, *(length - found[0][0] for length, _, _ in found[1:])])
        odds = np.exp(-gaps / TEMPERATURE)
        pairs = zip(found, (odds / odds.sum()).tolist(), strict=True)
        records = [replace(record, probability=share) for (_, _, record), share in pairs]
        return found[0][1], records[0].among(records if self._equations.trees else [])
