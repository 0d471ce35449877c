"""Bound the outputs of programs within the ranges of their variables, by interval arithmetic."""

from collections.abc import Sequence

import numpy as np

from gpusr.backends.base import EDIT_COST, Backend
from gpusr.backends.cpu import CpuBackend
from gpusr.expression.alphabet import Alphabet
from gpusr.expression.program import Program, definitions_in, on_columns, variables_in
from gpusr.expression.reference import Floats
from gpusr.expression.tensors import Array, Tensors


def enclose(backend: Backend, programs: Tensors, ranges: Array, bodies: Array = None) -> Array:
    """Return bounds [programs, 2] on the outputs, or NaN. All arrays are on the back end."""
    bounds = backend.xp.empty((len(programs), 2), np.float64)
    backend.launch(
        "enclose",
        len(programs),
        None,
        EDIT_COST * programs.width,
        **vars(programs),
        width=programs.width,
        bodies=bodies,
        ranges=ranges,
        bounds=bounds,
    )
    return bounds


def bounds_of_all(programs: Sequence[Program], ranges: Floats) -> Floats:
    """Return a lower and an upper bound on each program within the ranges, or NaN."""
    alphabet = Alphabet(definitions_in(sum(programs, ())))
    return np.asarray(enclose(CpuBackend(1), alphabet.pack(programs), ranges, alphabet.bodies))


def bounds_of(program: Program, ranges: Floats) -> Floats:
    return np.asarray(bounds_of_all([program], ranges)[0])


def bounds_by_group(program: Program, ranges: Floats) -> Floats:
    """Return the bounds [groups, 2] within each group's ranges [groups, variables, 2]."""
    alphabet = Alphabet(definitions_in(program))
    groups, variables, _ = ranges.shape
    programs = alphabet.pack([program])[np.zeros(groups, np.intp)]
    is_variable = [node.name == "variable" for node in program]
    programs.operands[:, is_variable] += variables * np.arange(groups)[:, None]
    flat = np.ascontiguousarray(ranges.reshape(-1, 2)) if variables else np.zeros((1, 2))
    return np.asarray(enclose(CpuBackend(1), programs, flat, alphabet.bodies))


def are_proved(
    program: Program, ranges: Floats, claims: Sequence[tuple[int | None, int, float]]
) -> list[bool]:
    """Return whether cuda_kernels/cpu/proofs.h proves each claim: a column, sign and limit."""
    used, alphabet = variables_in(program), Alphabet(definitions_in(program))
    # A column that the program lacks maps to one further variable, by which the slope is zero.
    places = {column: place for place, column in enumerate(used)} | {None: -1}
    rows = [(places.get(column, len(used)), sign, limit) for column, sign, limit in claims]
    holds = np.zeros(len(rows), np.bool_)
    CpuBackend(1).launch(
        "prove",
        len(rows),
        None,
        EDIT_COST * len(program),
        **vars(alphabet.pack([on_columns(program, used)])),
        bodies=alphabet.bodies,
        variables=len(used),
        ranges=np.ascontiguousarray(ranges[used]),
        claims=np.array(rows, np.float64),
        holds=holds,
    )
    return list(holds.tolist())


def is_defined(program: Program, ranges: Floats | None) -> bool:
    """Return whether the program is finite throughout the ranges, or True without ranges."""
    return ranges is None or bool(np.isfinite(bounds_of(program, ranges)).all())
