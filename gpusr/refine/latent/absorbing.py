"""This module finds the parts of a formula that a column's effects can stand for.

Effects may have any values, so a function of them, or a constant beside them, adds nothing.
"""

from collections.abc import Iterator

import numpy as np

from gpusr.data.dataset import Dataset
from gpusr.data.labelled_tables import with_effects
from gpusr.expression.fitted import is_per_group
from gpusr.expression.formula import Formula
from gpusr.expression.program import Node, Program, constant, constants_in, variables_in
from gpusr.expression.reference import evaluate
from gpusr.expression.template import Template
from gpusr.expression.traversal import subtree

_CHECKED_ROWS = 64
_INVERSES = {"div": ("mul", "inv"), "sub": ("add", "neg")}


def _parts(program: Program, feature: int) -> list[slice]:
    """Return the places of the largest subtrees that depend on this feature alone."""
    parts, end = [], len(program)
    while end:
        size = len(part := subtree(program, end - 1))
        is_own = variables_in(part) == [feature]
        parts += [slice(end - size, end)] if is_own else []
        end -= size if is_own else 1
    return parts


def hides_more_effects(formula: Formula, feature: int) -> bool:
    """Return whether a formula has different functions of a feature, and is not linear in it.

    Such functions could give the labels more values than the formula has paid for.
    """
    program, node = formula.typical, Node("variable", feature)
    if len(places := [place for place, each in enumerate(program) if each == node]) < 2:
        return False
    parts = _parts(program, feature)
    names = ([n for n, _ in program[part] if n not in ("constant", "mul", "neg")] for part in parts)
    if len(parts) == 1 or all(each == ["variable"] for each in names):
        return False
    return not Template.of(program, formula.template.columns, [places]).are_linear[0]


def _absorptions(program: Program, feature: int) -> Iterator[tuple[Program, Program]]:
    """Yield functions of the feature, each with a program in which the feature may stand for it."""
    node, parts = Node("variable", feature), _parts(program, feature)
    part = program[parts[0]] if len(parts) == 1 else ()
    if len(part) > 1 and not any(map(is_per_group, constants_in(part))):
        yield part, (*program[: parts[0].start], node, *program[parts[0].stop :])
    for place, (name, value) in enumerate(program if parts else ()):
        if name in _INVERSES:
            opposite, inverse = map(Node, _INVERSES[name])
            yield (node, inverse), (*program[:place], opposite, *program[place + 1 :])
        for operator, neutral in (("mul", 1.0), ("div", 1.0), ("add", 0.0), ("sub", 0.0)):
            if name == "constant" and value not in (0, 1) and not is_per_group(value):
                rest = (*program[:place], constant(neutral), *program[place + 1 :])
                yield (node, program[place], Node(operator)), rest


def with_constants_absorbed(rows: Dataset, formula: Formula) -> tuple[Dataset, Formula]:
    """Return other effects and a simpler formula, which give the same outputs."""
    assert rows.encoding
    sample = rows[:: len(rows) // _CHECKED_ROWS + 1]
    expected, effects = formula.outputs(sample.X, sample.groups), dict(rows.encoding.effects)
    for name, feature in zip(rows.encoding.effects, rows.encoding.effect_features, strict=True):
        for function, program in _absorptions(formula.marked, feature):
            X = np.zeros((len(effects[name].values), feature + 1))
            X[:, feature] = effects[name].values
            values = evaluate(function, X)
            changed = effects | {name: effects[name]._replace(values=(*values.tolist(),))}
            simpler = Formula.of(program, formula.template.columns, [program])
            misses = simpler.outputs(with_effects(sample, changed).X, sample.groups) - expected
            if np.isfinite(values).all() and np.abs(misses).max() <= 1e-13 * np.abs(expected).max():
                return with_constants_absorbed(with_effects(rows, changed), simpler)
    return rows, formula
