"""This module fits a system from afar: from the given values, and then from others."""

from collections.abc import Callable

import numpy as np

from gpusr.expression.reference import Floats
from gpusr.refine.dynamics.noise import FULL
from gpusr.refine.dynamics.shooting import Effort, Fit, Shooting
from gpusr.refine.dynamics.slopes import first_guess
from gpusr.refine.dynamics.system import System

_FROM_AFAR, _STATES_ALONE = Effort(40, 0.05), Effort(6, 0.05, reach=1)
# From a drawn start, a free step could send a divisor off to infinity.
_NEARBY = Effort(20, 0.05, reach=20)
_MOST_STARTS, _AGREEING_STARTS, _SPREAD = 36, 4, 1.0
# Fits count as equal within this in log likelihood, and as others beyond so many standard errors.
_SAME_FIT, _OTHER_VALUES = 3.0, 4.0
_BALANCE_ROWS, _BALANCE_PULL, _WIDEST_LOG = 64, 0.01, 200


def _is_determined(fit: Fit) -> bool:
    return bool(fit.linear.covariance[1].all())


def twin_among(fits: list[Fit]) -> System | None:
    """Return a system that fits as well as the first, with sizes that its errors rule out."""
    first, *others = fits
    factor, are_determined = first.linear.covariance
    reaches = np.where(are_determined, _OTHER_VALUES * np.linalg.norm(factor, axis=1), np.inf)
    for system in (fit.system for fit in others):
        if (np.abs(np.abs(system.values) - np.abs(first.system.values)) > reaches).any():
            return system
    return None


class Starts:
    def __init__(self, shooting: Shooting, rng: np.random.Generator) -> None:
        self._shooting, self._rng, series = shooting, rng, shooting.series
        self._states, self._count = first_guess(series), len(series.names.states)

    def _fitted(self, system: System, effort: Effort, must_stop: Callable[[], bool]) -> Fit | None:
        shooting, states = self._shooting, self._states
        noise, steps = shooting.noises.first(states, FULL), effort.most_steps
        if not shooting.series.is_observed.all():
            # A state that was not observed first follows the start, or its guess would steer.
            held = shooting.fit(system, states, noise, _STATES_ALONE._replace(most_steps=steps))
            states = held.linear.states if held else states
        fit = shooting.fit(system, states, noise, effort, must_stop)
        freely = _FROM_AFAR._replace(most_steps=steps)
        return fit and (shooting.with_noise(fit, FULL, freely, 2, must_stop) or fit)

    @np.errstate(all="ignore")
    def _balanced(self, system: System) -> Floats:
        """Return positive values with which each parameter moves its states at the series' pace.

        Where that leaves a choice, a value is drawn near 1, the pace or the size of a state.
        """
        from scipy.optimize import least_squares

        series, count = self._shooting.series, self._count
        X = np.hstack([self._states, series.inputs])[:: len(series) // _BALANCE_ROWS + 1]
        sizes = np.abs(self._states[:, :count]).max(axis=0)
        sizes = np.where(sizes, sizes, sizes.max() or 1)
        paths = np.abs(np.diff(self._states[:, :count], axis=0)[series.are_linked]).sum(axis=0)
        pace = np.median((paths / sizes)[series.is_observed]) / series.lengths.sum()

        drawn = self._rng.choice(np.log([1, pace or 1, *sizes]), len(system.values))

        def misses(logs: Floats) -> Floats:
            parts = [_BALANCE_PULL * (logs - drawn)]
            for formula, indices, size in zip(
                system.formulas, system.layout.indices, sizes, strict=True
            ):
                values = np.exp(logs[indices].clip(-_WIDEST_LOG, _WIDEST_LOG))
                effects = np.abs(formula.template.jacobian(X, values)[1] * values).mean(axis=0)
                parts.append(np.log(effects / size / pace**series.names.order))
            return np.nan_to_num(np.concatenate(parts), posinf=0, neginf=0)

        return np.asarray(np.exp(least_squares(misses, drawn).x))

    def best(self, system: System, must_stop: Callable[[], bool]) -> list[Fit]:
        """Return the equally best fits. Named parameters get new starts until several agree."""
        fits = [*filter(None, [self._fitted(system, _FROM_AFAR, must_stop)])]
        is_named = np.array([isinstance(key, str) for key in system.layout.keys], np.bool_)
        for place in range(_MOST_STARTS if is_named.any() else 0):
            best = min(fits, key=lambda fit: fit.nll, default=None)
            # Fits whose parameters have run off along a ridge agree, and yet may miss the optimum.
            agreeing = [fit for fit in fits if best and fit.nll < best.nll + 1]
            is_sure = sum(map(_is_determined, agreeing)) >= _AGREEING_STARTS
            if is_sure or (best and must_stop()):
                break
            centre = system.values if place % 3 == 2 else self._balanced(system)
            factors = np.exp(self._rng.normal(0, _SPREAD * (place % 3), len(is_named)))
            values = np.where(is_named, centre * factors, system.values).clip(*system.ranges)
            start, effort = system.with_values(values), _NEARBY.beside(best)
            fits += filter(None, [self._fitted(start, effort, must_stop)])
        best = min(fits, key=lambda fit: fit.nll, default=None)
        equal = (fit for fit in fits if best and fit.nll < best.nll + _SAME_FIT)
        return sorted(equal, key=lambda fit: np.count_nonzero(fit.system.values < 0))
