"""A `DynamicsModel` is a system of differential equations, which simulates."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpusr.data.arrays import to_host
from gpusr.data.dataset import finite_floats
from gpusr.data.labels import label_of
from gpusr.data.series import check_increase, counted_times, named_columns
from gpusr.errors import InputError, unknown_name
from gpusr.expression.latex import symbol_latex
from gpusr.expression.reference import Floats
from gpusr.model.bands import checked_estimates, mixture_bounds
from gpusr.model.estimates import Estimates, lengths, t_quantile
from gpusr.model.exports.dynamics import right_hand_side
from gpusr.model.parameters import Parameter
from gpusr.model.simulation import Inputs, Interpolation, simulated
from gpusr.model.system import NamedParameters, SystemModel
from gpusr.model.system_record import Dynamics

# A band comes from the simulations in which one source of error is at this share of its size.
_NUDGE, _BAND_TOLERANCE = 0.01, 1e-8


class _Request(NamedTuple):
    times: Floats
    """The times to integrate through, of which the first is that of the start."""
    skipped: int
    """The number of leading times that the user has not asked for."""
    inputs: Inputs
    start: Floats | int
    """The initial states, or the run whose fitted ones stand for them."""


class DynamicsModel(SystemModel):
    """A `DynamicsModel` has a formula for the highest derivative of each state.

    `predict` gives those derivatives. `mse` and `r2` compare the measurements with simulations from
    the fitted initial states.
    """

    @property
    def _dynamics(self) -> Dynamics:
        assert self._record.dynamics
        return self._record.dynamics

    @property
    def _joint(self) -> Estimates:
        assert self._record.joint and self._record.joint.estimates
        return self._record.joint.estimates

    @property
    def states(self) -> tuple[str, ...]:
        return self._dynamics.names.states

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._dynamics.names.inputs

    @property
    def order(self) -> int:
        return self._dynamics.names.order

    @property
    def initial_states(self) -> NamedParameters:
        """The states at the first time of each run, with names such as `x` or `x[run]`."""
        dynamics, parameters = self._dynamics, {}
        errors = lengths(dynamics.start_factors)
        for (run, state), value in np.ndenumerate(dynamics.starts):
            name = dynamics.names.integrated[state]
            key = f"{name}[{dynamics.run_labels[run]}]" if dynamics.run_labels else name
            parameters[key] = Parameter(key, float(value), float(errors[run, state]))
        return NamedParameters(parameters)

    def _start(self, start: Any, run: Any) -> Floats | int:
        names, labels = self._dynamics.names.integrated, self._dynamics.run_labels
        if start is None:
            if run is None and len(labels) > 1:
                raise InputError("give a start, or name the run whose fitted start to take")
            if run is not None and label_of(run) not in labels:
                raise unknown_name("run", label_of(run), labels)
            return labels.index(label_of(run)) if run is not None else 0
        if run is not None:
            raise InputError("give a start or a run, not both")
        if hasattr(start, "keys") and any(isinstance(key, str) for key in start.keys()):  # noqa: SIM118
            for name in (name for name in names if name not in start):
                raise InputError(f"the start lacks a value for {name!r}")
            start = [start[name] for name in names]
        values = finite_floats(np.ravel(to_host(start, "start")), "start")
        if len(values) != len(names):
            raise InputError(f"the start needs {len(names)} value(s), for {', '.join(names)}")
        return values

    def _inputs(self, given: Any, times: Floats) -> Inputs:
        wanted = self.inputs
        if given is None and wanted:
            raise InputError(f"the system needs its inputs: {', '.join(wanted)}")
        if callable(given):
            return given
        if isinstance(given, Mapping):
            given = {
                k: np.broadcast_to(v, times.shape) if np.isscalar(v) else v
                for k, v in given.items()
            }
        if given is None:
            return lambda _: ()
        names, values = named_columns(given, "inputs", "")
        if {*wanted} <= {*names} or not all(name.isdigit() for name in names):
            for name in (name for name in wanted if name not in names):
                raise InputError(f"the inputs lack {name!r}")
            values = values[:, [*map(names.index, wanted)]]
        if values.shape != (len(times), len(wanted)):
            raise InputError(
                f"inputs must be [times, inputs], {len(times), len(wanted)}, not {values.shape}"
            )
        return Interpolation(times, finite_floats(values, "inputs", wanted))

    def _request(self, start: Any, t: Any, inputs: Any, run: Any) -> _Request:
        dynamics = self._dynamics
        times, clock = counted_times(t, dynamics.names.time, dynamics.names.clock)
        if clock != dynamics.names.clock or not len(times):
            raise InputError("t must hold one or more times, as numbers as in the fit")
        check_increase(
            times, np.zeros(len(times), np.intp), range(len(times)), "give one run's, in order"
        )
        request = _Request(times, 0, self._inputs(inputs, times), self._start(start, run))
        if not isinstance(request.start, int):
            return request
        if (first := dynamics.spans[request.start, 0]) > times[0]:
            raise InputError(
                f"the fitted start is at {first:.12g}, so no time may come before that"
            )
        are_constant = isinstance(inputs, Mapping) and all(map(np.isscalar, inputs.values()))
        is_known = inputs is None or callable(inputs) or are_constant
        if first < times[0] and not is_known:
            raise InputError(
                f"the fitted start is at {first:.12g}, so the inputs must begin there too: give "
                "the earlier rows as well, or a start"
            )
        return request._replace(times=np.union1d(first, times), skipped=int(first < times[0]))

    def _states(self, request: _Request, errors: Floats | None = None) -> Floats:
        """Simulate, with so much of each source of error in the parameters and a fitted start."""
        dynamics, start = self._dynamics, request.start
        joint = self._joint
        values = joint.values[0]
        if isinstance(start, int):
            moves = 0 if errors is None else dynamics.start_factors[start] @ errors
            start = dynamics.starts[start] + moves
        if errors is not None:
            values = values + joint.factors[0] @ errors[: len(values)]
        named = dict(zip(joint.names, values.tolist(), strict=True))
        programs = [
            record.template.filled(
                [named[name] for name in record.symbols[len(record.variables) :]]
            )
            for record in self._record.outputs
        ]
        arguments = programs, dynamics.names, start, request.times, request.inputs, dynamics.scales
        states = simulated(*arguments) if errors is None else simulated(*arguments, _BAND_TOLERANCE)
        return states[request.skipped :, : len(self.states)]

    def simulate(self, start: Any, t: Any, inputs: Any = None, *, run: Any = None) -> Floats:
        """Return the states at the times `t`, [times, states], from `start` at the first of them.

        With order 2, `start` has the states and then their rates. If it is None, the fitted start
        of the `run` stands for it. `inputs` has a row for each time, or is a function of the time.
        """
        request = self._request(start, t, inputs, run)
        states = self._states(request)
        for row in np.flatnonzero(np.isnan(states).any(axis=1))[:1] + request.skipped:
            warnings.warn(
                f"the solution blows up or is undefined before {request.times[row]:.6g}, so the "
                "states from there on are NaN",
                stacklevel=2,
            )
        return states

    def _band(self, request: _Request, level: float, of_curve: bool) -> Floats:
        """Return the simulation and its bounds, by the delta method."""
        joint = self._joint
        dynamics = self._dynamics
        sources = np.eye(dynamics.start_factors.shape[2])
        sources = sources if isinstance(request.start, int) else sources[: len(joint.names)]
        centre = self._states(request, np.zeros(len(sources.T)))
        moves = [(self._states(request, _NUDGE * source) - centre) / _NUDGE for source in sources]
        if not of_curve:
            moves += [
                part * np.abs(centre) ** (k / 2) for k, part in enumerate(dynamics.deviations)
            ]
        errors = lengths(np.stack([0 * centre, *moves], axis=-1))
        reach = t_quantile(level, joint.scatter.degrees_of_freedom) * errors
        return np.array([centre, centre - reach, centre + reach])

    def simulate_interval(
        self,
        start: Any,
        t: Any,
        inputs: Any = None,
        *,
        run: Any = None,
        level: float = 0.95,
        of: str = "observation",
        forms: str = "all",
    ) -> tuple[Floats, Floats]:
        """Return lower and upper bounds on new measurements of a simulation, or on its "curve".

        The bounds allow for the alternatives, unless `forms` is "given".
        """
        checked_estimates(self._record.outputs[0], level, of, forms)
        request = self._request(start, t, inputs, run)
        own = self._band(request, level, of == "curve")
        if forms == "given" or len(models := self.alternatives) == 1:
            return own[1], own[2]
        bands = np.array([model._band(request, level, of == "curve") for model in models])
        parts = bands.reshape(len(models), 3, -1).transpose(1, 0, 2)
        bounds = mixture_bounds([model.probability for model in models], level, *parts)
        low, high = np.reshape(bounds, own[1:].shape)
        return np.fmin(low, own[0]), np.fmax(high, own[0])

    def _left_sides(self) -> list[str]:
        power, time = "^2" * (self.order - 1), symbol_latex(self._dynamics.names.time)
        return [
            rf"\frac{{d{power} {symbol_latex(name)}}}{{d {{{time}}}{power}}}"
            for name in self.states
        ]

    def _export(self, to: str) -> str:
        return super()._export(to) + right_hand_side(self._dynamics.names, to)
