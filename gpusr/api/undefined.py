"""Says where a formula is undefined, as in `x = 1.5` or `a - b < 0`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.expression.printing import to_text
from gpusr.expression.program import Node, Program, constant, round_constants, scaled, variables_in
from gpusr.expression.reference import Floats
from gpusr.expression.traversal import fold, subtree
from gpusr.model.record import Record
from gpusr.refine.guards.poles import Singularity

_POINTS = 100_000
# A divisor that keeps its sign reaches zero if it falls to this share of its median size.
_ZERO = 1e-3


def _factors(divisor: Program) -> Iterator[Program]:
    """The parts whose zeros are the divisor's."""
    name = divisor[-1].name
    if name in ("square", "cube", "sqrt", "abs", "neg"):
        yield from _factors(divisor[:-1])
    elif name in ("mul", "div", "pow"):
        right = subtree(divisor, len(divisor) - 2)
        yield from _factors(divisor[: -len(right) - 1])
        yield from _factors(right) if name == "mul" else ()
    elif name != "exp" and variables_in(divisor):
        yield divisor


def _sides(part: Program) -> tuple[Program, Program]:
    """u - c is compared with zero as u is with c."""
    match part[-2:]:
        case (Node("constant", value), Node("add" | "sub" as name)):
            return part[:-2], (constant(value if name == "sub" else -value),)
    return part, (constant(0),)


def conditions(singularities: list[Singularity], record: Record, data: Dataset) -> list[str]:
    """Those that hold somewhere in the ranges. Intervals are too wide to tell, so it samples."""
    rng, spans = np.random.default_rng(0), data.spans()
    columns, groups = (
        len(record.variables),
        rng.choice([0] if data.groups is None else data.groups, _POINTS),
    )

    def drawn(index: int) -> Floats:
        if index < columns:
            return rng.uniform(spans[index, 0], spans[index, 1], _POINTS)
        assert record.estimates
        return record.estimates.values[groups, index - columns]

    points = {index: drawn(index) for index in variables_in(record.nodes)}

    def values(part: Program) -> Floats:
        with np.errstate(all="ignore"):
            found: Any = fold(
                part, np.float64, points.__getitem__, lambda op, xs: op.numpy(np, *xs)
            )
        return np.asarray(found[np.isfinite(found)])

    def text(part: Program, sign: str) -> str:
        sides = (round_constants(side, record.digits) for side in _sides(part))
        return f" {sign} ".join(to_text(side, record.symbols).removesuffix(".0") for side in sides)

    def zeros(divisor: Program) -> Iterator[str]:
        for factor in _factors(divisor):
            sizes = np.abs(own := values(factor))
            if own.size and (own.min() < 0 < own.max() or sizes.min() < _ZERO * np.median(sizes)):
                yield text(factor, "=")

    found = []
    for argument, _, is_pole, operator in singularities:
        is_signed = not is_pole or operator == "log"
        if is_signed and (values(argument) < 0).any():
            found.append(text(argument, "<=" if is_pole else "<"))
        elif is_pole:
            found += zeros(argument)
    for place, (name, _) in enumerate(record.nodes):
        if name == "tan":
            found += zeros((*subtree(record.nodes, place - 1), Node("cos")))
        elif name in ("asin", "acos"):
            excess = scaled((*subtree(record.nodes, place - 1), Node("abs")), 1, -1)
            found += [text(excess, ">")] if (values(excess) > 0).any() else []
    return [*dict.fromkeys(found)]
