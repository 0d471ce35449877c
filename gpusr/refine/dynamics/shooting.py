"""This module fits a system and its states to a series by multiple shooting, from every row.

The kernel integrates each interval from the estimated states at its start, so neither chaos nor a
poor start can lead a trajectory far from the data. Gauss-Newton steps move the parameters and the
states together. Without disturbances, the intervals end up joined in one trajectory.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend
from gpusr.data.series import Series
from gpusr.evaluation.integrator import Integrator, packed_system
from gpusr.expression.algebra import AlgebraError, attempt
from gpusr.expression.operators import OPCODES, Operator
from gpusr.expression.program import Node, Program, constant, substituted
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Tensors
from gpusr.expression.traversal import expanded, fold
from gpusr.refine.dynamics.noise import Noise, NoiseFitter, NoiseKind, Whitening
from gpusr.refine.dynamics.system import System
from gpusr.refine.fitting.covariance import REDUNDANT, covariance_factor

_DIFFERENCE = 1e-7
# The integration's error may move the fit by about so many standard errors.
_INTEGRATION_ERROR = 0.3
# Halving a Runge-Kutta step divides its error by this.
_GAIN = 16
_HALVINGS, _MOST_RISE, _DAMPING, _DAMPING_FACTOR = 6, 1.5, 1e-4, 10
# A fit asks whether it must stop once it has had more than so many iterations.
_UNHURRIED = 2
_STIFFER = 32


class Effort(NamedTuple):
    iterations: int
    tolerance: float
    """The gain in log likelihood below which a fit ends."""
    reach: float = math.inf
    """The factor by which a parameter may grow or shrink. If it is finite, the sign stays."""
    most_steps: float = math.inf

    def beside(self, fit: "Fit | None") -> "Effort":
        """Return the effort for a rival of a fit, which is given up if it is far stiffer."""
        return self._replace(most_steps=_STIFFER * fit.linear.steps) if fit else self


BRIEFLY = Effort(8, 0.05)


def _at_least_zero(program: Program, series: Series) -> Program:
    """Within a root or a power, read an amount as zero if an estimate or a step is below that."""
    amounts = {*np.flatnonzero(series.are_amounts).tolist()}

    def bounded(index: int) -> Program:
        node = Node("variable", index)
        return (node, constant(0), Node("max")) if index in amounts else (node,)

    def apply(operator: Operator, parts: list[Program]) -> Program:
        is_whole = parts[-1][-1].name == "constant" and not parts[-1][-1].operand % 1
        if operator.name == "sqrt" or (operator.name == "pow" and not is_whole):
            parts[0] = substituted(parts[0], bounded)
        return (*sum(parts, ()), Node(operator.name))

    return fold(program, lambda c: (constant(c),), lambda i: (Node("variable", i),), apply)


class _Population:
    """A `_Population` has a system, a copy with other steps, and one for each derivative."""

    def __init__(self, system: System, series: Series, most_steps: float) -> None:
        self.most_steps = most_steps
        self.states, variables = series.values.shape[1], len(series.names.variables)
        count = len(system.formulas)
        programs: list[Program] = [
            (Node("variable", count + k),) for k in range(self.states - count)
        ]
        programs += [_at_least_zero(expanded(f.template.program), series) for f in system.formulas]
        one, self._parameters = packed_system(programs), len(system.values)
        is_parameter = (one.opcodes == OPCODES["variable"]) & (one.operands >= variables)
        self._nodes, indices, signs = np.nonzero(is_parameter), [], []
        for row, formula in enumerate(system.formulas):
            place = self.states - count + row
            own = one.operands[place, is_parameter[place]].astype(int) - formula.template.columns
            indices.append(system.layout.indices[row][own])
            signs.append(system.layout.signs[row][own])
        self._indices, self._signs = np.concatenate(indices), np.concatenate(signs)
        one.opcodes[is_parameter] = OPCODES["constant"]
        self.size = 2 + self.states + self._parameters
        self._tensors = one[np.tile(np.arange(self.states), self.size)]

    def at(self, values: Floats, moves: Floats) -> Tensors:
        """Return the systems, of which the last ones each have one parameter moved."""
        table = values + np.eye(self.size, self._parameters, self._parameters - self.size) * moves
        operands = self._tensors.operands.reshape(self.size, self.states, -1)
        operands[:, *self._nodes] = table[:, self._indices] * self._signs
        return self._tensors


@dataclass(frozen=True)
class Linearisation:
    values: Floats
    states: Floats
    steps: int
    """The number of Runge-Kutta steps in an interval."""
    whitening: Whitening
    changes: Floats
    columns: Floats
    """The defects and their derivatives by the parameters, [intervals, states, 1 + parameters]."""
    whitened: Floats

    @cached_property
    def chi2(self) -> float:
        return float(self.whitened[:, 0] @ self.whitened[:, 0])

    @cached_property
    def covariance(self) -> tuple[Floats, NDArray[np.bool_]]:
        """A factor of the covariance of the parameters, and whether each is determined."""
        return covariance_factor(self.whitened[:, 1:])

    @cached_property
    def _triangle(self) -> tuple[Floats, Floats]:
        norms = np.linalg.norm(self.whitened, axis=0)
        norms[0], norms[norms == 0] = 1, 1
        return np.asarray(np.linalg.qr(self.whitened / norms, mode="r")), norms[1:]

    def step(self, ranges: Floats, damping: float = 0.0) -> Floats:
        """Return the best values by this linear model. One that presses on its range stays."""
        triangle, norms = self._triangle
        slopes, defects = triangle[:, 1:], triangle[:, 0]
        is_held = np.where(defects @ slopes < 0, self.values <= ranges[0], self.values >= ranges[1])
        left, sizes, right = np.linalg.svd(slopes * ~is_held, full_matrices=False)
        moves = (defects @ left) * sizes / (sizes * sizes + REDUNDANT**2 + damping) @ right
        return np.asarray((self.values + moves / norms).clip(*ranges))

    def residuals(self, values: Floats) -> Floats:
        return self.whitened[:, 0] - self.whitened[:, 1:] @ (values - self.values)

    def under(self, noise: Noise) -> "Linearisation":
        whitening = Whitening(noise, self.whitening.transitions)
        return replace(self, whitening=whitening, whitened=whitening.whitened(self.columns))

    def by_values(self, values: Floats) -> "Linearisation":
        """Return the same model for parameters that differ from its own only in their signs."""
        signs = np.r_[1, np.where(values == self.values, 1, -1)]
        columns, whitened = self.columns * signs, self.whitened * signs
        return replace(self, values=values, columns=columns, whitened=whitened)

    def chi2_at(self, values: Floats) -> float:
        return float(np.square(self.residuals(values)).sum())


@dataclass(frozen=True, eq=False)
class Fit:
    system: System
    linear: Linearisation
    nll: float
    """Minus the log likelihood, with a margin if the fit has not converged."""
    has_converged: bool

    @property
    def noise(self) -> Noise:
        return self.linear.whitening.noise


class Shooting:
    def __init__(
        self, series: Series, backend: Backend, most_steps: int, has_outliers: bool
    ) -> None:
        """A system that needs more than `most_steps` in an interval is given up as too stiff."""
        self._has_outliers = has_outliers
        self.series, self.noises, self.most_steps = series, NoiseFitter(series), most_steps
        self._integrator = Integrator(
            backend, series.lengths, series.inputs[:-1], series.last_inputs, series.values.shape[1]
        )

    def _values_or(self, states: Floats) -> Floats:
        return np.where(np.isnan(self.series.values), states, self.series.values)

    def _linearised(
        self, population: _Population, values: Floats, states: Floats, noise: Noise, steps: int
    ) -> Linearisation:
        count, is_linked = population.states, self.series.are_linked[:, None]
        moves, nudges = (
            _DIFFERENCE * np.where(values, np.abs(values), 1),
            _DIFFERENCE * noise.scales,
        )
        systems, shifts = population.at(values, moves), np.eye(population.size, count, -2) * nudges
        while steps <= population.most_steps:
            by_system = np.full(population.size, steps, np.int32)
            # A single step is checked against two, and any more against half as many.
            by_system[1] = steps // 2 or 2
            changes = self._integrator.changes(systems, states[:-1], shifts, by_system)
            changes = np.where(is_linked, changes, 0)
            if not np.isfinite(changes).all():
                steps *= 8
                continue
            differences = (changes[1:] - changes[0]).transpose(1, 2, 0)
            transitions = differences[:, :, 1 : 1 + count] / nudges + np.eye(count)
            transitions *= is_linked[:, :, None]
            known = self._values_or(states)
            carried = (transitions * (known - states)[:-1, None]).sum(axis=2)
            defects = (known[1:] - states[:-1] - changes[0] - carried) * is_linked
            errors = differences[:, :, 0] / (_GAIN - 1 if steps > 1 else 1)
            columns = np.dstack([errors, defects, differences[:, :, 1 + count :] / moves])
            whitening = Whitening(noise, transitions)
            whitened = whitening.whitened(columns)
            if not np.isfinite(norms := np.linalg.norm(whitened, axis=0)).all():
                break
            excess = norms[0] / _INTEGRATION_ERROR / max(norms[1] / math.sqrt(len(whitened)), 1)
            if excess <= 1:
                parts = whitening, changes[0], columns[:, :, 1:], whitened[:, 1:]
                return Linearisation(values, states, steps, *parts)
            steps *= 2 ** min(math.ceil(math.log(excess, _GAIN)), 3)
        raise AlgebraError

    def states_at(self, linear: Linearisation, values: Floats) -> Floats:
        """Return the likeliest states, by the linear model, if the parameters had these values."""
        whitening = linear.whitening
        errors = whitening.multipliers(linear.residuals(values)[:, None])[0][:, :, 0]
        return self._values_or(linear.states) - whitening.noise.variances * errors

    def _stepped(
        self, population: _Population, linear: Linearisation, ranges: Floats, damping: float
    ) -> tuple[Linearisation, float, float] | None:
        """Return the first trial that is not far worse, its share of a step, and its damping."""
        for halving in range(_HALVINGS):
            values, share = linear.step(ranges, damping), 0.5**halving
            states = linear.states + share * (self.states_at(linear, values) - linear.states)
            values = linear.values + share * (values - linear.values)
            arguments = population, values, states, linear.whitening.noise, linear.steps
            trial = attempt(self._linearised, *arguments)
            # Until the states agree with the system, a good step too may raise χ².
            if trial and trial.chi2 < _MOST_RISE * linear.chi2 + len(linear.whitened):
                return trial, share, damping
            damping = max(_DAMPING_FACTOR * damping, _DAMPING)
        return None

    @np.errstate(all="ignore")
    def fit(
        self,
        system: System,
        states: Floats,
        noise: Noise,
        effort: Effort,
        must_stop: Callable[[], bool] = bool,
        cutoff: float = math.inf,
    ) -> Fit | None:
        """Return the fit, or None if the system is undefined or cannot reach the `cutoff`."""
        most_steps = min(self.most_steps, effort.most_steps)
        if not (population := attempt(_Population, system, self.series, most_steps)):
            return None
        if not (linear := attempt(self._linearised, population, system.values, states, noise, 1)):
            return None
        # The doubt is how far χ² has missed what the last linear model foretold.
        doubt, damping = math.inf, 0.0
        ranges = system.ranges
        if effort.reach < math.inf:
            ends = np.outer([1 / effort.reach, effort.reach], system.values)
            ranges = np.sort(ends, axis=0).clip(*ranges)
        for iteration in range(effort.iterations):
            hoped = linear.chi2_at(linear.step(ranges))
            if max(linear.chi2 - hoped, doubt) < 2 * effort.tolerance:
                break
            if iteration > _UNHURRIED and must_stop():
                break
            if (hoped - min(doubt, hoped / 2)) / 2 + linear.whitening.log_determinant > cutoff:
                return None
            if not (step := self._stepped(population, linear, ranges, damping)):
                break
            trial, share, damping = step
            miss = trial.chi2 - linear.chi2_at(trial.values)
            is_worse = trial.chi2 > linear.chi2 and miss > doubt / 2
            damping *= _DAMPING_FACTOR if is_worse else 1 / _DAMPING_FACTOR
            linear, doubt, damping = trial, abs(miss) / share, max(damping, _DAMPING * is_worse)
        if doubt == math.inf:
            return None
        nll = (linear.chi2 + doubt) / 2 + linear.whitening.log_determinant
        if len((system := system.with_values(linear.values)).values) < len(linear.values):
            return None
        return Fit(system, linear.by_values(system.values), nll, doubt < 1)

    def noise_around(self, fit: Fit, sizes: Floats, kind: NoiseKind) -> Noise:
        """Return the noise of these sizes around a fit's states, with the fit's gross errors."""
        gross = self.noises.gross_errors(fit.noise, fit.linear.states) * self._has_outliers
        return self.noises.noise(fit.linear.states, sizes, kind, gross)

    def with_noise(
        self,
        fit: Fit,
        kind: NoiseKind,
        effort: Effort,
        rounds: int,
        must_stop: Callable[[], bool] = bool,
    ) -> Fit | None:
        """Fit the noise and the system in turn. The result is None if the system cannot follow."""
        sizes = self.noises.first(fit.linear.states, kind).sizes
        for _ in range(rounds):
            states, transitions = fit.linear.states, fit.linear.whitening.transitions
            start = self.noise_around(fit, sizes, kind)
            noise = attempt(self.noises.fitted, start, kind, transitions, fit.linear.columns)
            if not (refit := noise and self.fit(fit.system, states, noise, effort, must_stop)):
                return None
            fit, sizes = refit, refit.noise.sizes
        return fit
