"""Say where a formula is undefined, as in `x = 1.5` or `a - b < 0`."""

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
    """Yield the factors of a divisor that can make it zero."""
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
    """Return the two sides of a comparison with zero, so that u - c gives u and c."""
    match part[-2:]:
        case (Node("constant", value), Node("add" | "sub" as name)):
            return part[:-2], (constant(value if name == "sub" else -value),)
    return part, (constant(0),)


def conditions(singularities: list[Singularity], record: Record, data: Dataset) -> list[str]:
    """Return the conditions that make the formula undefined somewhere in the features' ranges.

    Interval arithmetic is too coarse to tell, so random points are tested.
    """
    rng = np.random.default_rng(0)
    spans = data.spans()
    columns = len(record.variables)
    groups = rng.choice([0] if data.groups is None else data.groups, _POINTS)

    def sample(index: int) -> Floats:
        if index < columns:
            return rng.uniform(spans[index, 0], spans[index, 1], _POINTS)
        assert record.estimates
        return record.estimates.values[groups, index - columns]

    points = {index: sample(index) for index in variables_in(record.nodes)}

    def values(part: Program) -> Floats:
        with np.errstate(all="ignore"):
            outputs: Any = fold(
                part, np.float64, points.__getitem__, lambda op, xs: op.numpy(np, *xs)
            )
        return np.asarray(outputs[np.isfinite(outputs)])

    def text(part: Program, sign: str) -> str:
        sides = (round_constants(side, record.digits) for side in _sides(part))
        return f" {sign} ".join(to_text(side, record.symbols).removesuffix(".0") for side in sides)

    def zeros(divisor: Program) -> Iterator[str]:
        for factor in _factors(divisor):
            outputs = values(factor)
            sizes = np.abs(outputs)
            if outputs.size and (
                outputs.min() < 0 < outputs.max() or sizes.min() < _ZERO * np.median(sizes)
            ):
                yield text(factor, "=")

    texts = []
    for argument, _, is_pole, operator in singularities:
        is_signed = not is_pole or operator in ("log", "log10")
        if is_signed and (values(argument) < 0).any():
            texts.append(text(argument, "<=" if is_pole else "<"))
        elif is_pole:
            texts += zeros(argument)
    for place, (name, _) in enumerate(record.nodes):
        if name == "tan":
            texts += zeros((*subtree(record.nodes, place - 1), Node("cos")))
        elif name in ("asin", "acos"):
            excess = scaled((*subtree(record.nodes, place - 1), Node("abs")), 1, -1)
            if (values(excess) > 0).any():
                texts.append(text(excess, ">"))
    return [*dict.fromkeys(texts)]
