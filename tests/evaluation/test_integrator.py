"""The kernel that integrates populations of systems, against Runge-Kutta steps in NumPy."""

import numpy as np
import pytest
from helpers import call

from gpusr.backends.choice import choose_backend
from gpusr.evaluation.integrator import Integrator, packed_system
from gpusr.expression.algebra import AlgebraError
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.expression.tensors import pack

NAMES = ["a", "b", "u"]


def reference(programs, starts, lengths, inputs, steps):
    def slopes(states, share):
        X = np.column_stack([states, inputs[:-1] + share * np.diff(inputs, axis=0)])
        return np.column_stack([evaluate(p, X) for p in programs]) * lengths[:, None] / steps

    states = starts
    for step in range(steps):
        first = slopes(states, step / steps)
        second = slopes(states + first / 2, (step + 0.5) / steps)
        third = slopes(states + second / 2, (step + 0.5) / steps)
        fourth = slopes(states + third, (step + 1) / steps)
        states = states + (first + 2 * second + 2 * third + fourth) / 6
    return states - starts


def test_every_operator_is_integrated_as_in_numpy(every_build, rng):
    systems = [[parse(call(name), NAMES), parse("u - 2.5*a*b", NAMES)] for name in BY_NAME]
    # Some starts are outside some domains, and the last tile is not full.
    starts, lengths = rng.uniform(-0.2, 0.8, (150, 2)), rng.uniform(0.01, 0.05, 150)
    inputs, shifts = rng.normal(size=(151, 1)), rng.uniform(0, 0.1, (len(systems), 2))
    steps = rng.integers(1, 4, len(systems), np.int32)
    integrator = Integrator(choose_backend(every_build), lengths, inputs[:-1], inputs[1:], 2)
    found = integrator.changes(
        pack([p for system in systems for p in system]), starts, shifts, steps
    )
    with np.errstate(all="ignore"):
        for system, shift, count, changes in zip(systems, shifts, steps, found, strict=True):
            expected = reference(system, starts + shift, lengths, inputs, count)
            np.testing.assert_allclose(changes, expected, rtol=1e-8, atol=1e-14)


def test_a_program_that_would_overrun_the_stack_is_given_up():
    assert len(packed_system([parse("a+(" * 15 + "a" + ")" * 15, NAMES)])) == 1
    with pytest.raises(AlgebraError):
        packed_system([parse("a+(" * 16 + "a" + ")" * 16, NAMES)])
