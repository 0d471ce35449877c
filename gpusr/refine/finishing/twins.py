"""This module finds a template's twins: other values that give the very same function.

Two rates that can be swapped are the usual case. The data cannot choose among twins, so the
user's starts do.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from gpusr.expression.formula import Formula
from gpusr.expression.reference import Floats
from gpusr.refine.fitting.matching import Matcher, outputs_by_group, which_vary
from gpusr.refine.structures.template import TemplateStructure

_ROWS, _MOST_TWINS, _MOST_MOVES = 64, 48, 64
_SAME = 1e-5


def _moves(formula: Formula) -> Iterator[Floats]:
    """Yield the matrices that swap two nonlinear parameters, or change the sign of one."""
    same = np.eye(len(formula.varies))
    nonlinear = [index for index, flag in enumerate(formula.template.are_linear) if not flag]
    for pair in combinations(nonlinear, 2):
        swap = same.copy()
        swap[[*pair]] = same[[*pair[::-1]]]
        yield swap
    for index in nonlinear:
        yield same * np.where(np.arange(len(same)) == index, -1, 1)


def _differences(first: Floats, second: Floats) -> np.ndarray:
    """Mark the parameters that differ in any group."""
    return np.asarray(~np.isclose(first, second, _SAME, 0).all(axis=0))


def _twins(formula: Formula, X: Floats, structure: TemplateStructure) -> list[Formula]:
    """Return the formula, and the twins that a chain of swaps and changes of sign leads to."""
    spec, moves = structure.spec, np.array([*_moves(formula)][:_MOST_MOVES])
    outputs = outputs_by_group(formula, X)
    if not (len(moves) and np.isfinite(outputs).all()):
        return [formula]
    points, groups = np.broadcast_to(X, (len(outputs), *X.shape)), np.arange(len(outputs))
    matcher = Matcher(points, outputs, spec.syntax.alphabet, spec.tuning.threads)
    found = [formula.values[: len(groups)]]
    for values in found:
        firsts, are_same = matcher.matched(
            formula.template, values[0] @ moves, np.zeros(len(moves), int)
        )
        for move, first in zip(moves[are_same], firsts[are_same], strict=True):
            is_new = all(_differences(first[None], known[:1]).any() for known in found)
            if is_new and len(found) < _MOST_TWINS:
                moved, fits = matcher.matched(formula.template, values @ move, groups)
                found += [moved] if fits.all() else []
    twins = [formula]
    for values in found[1:]:
        varies = which_vary(values) if formula.varies.any() else formula.varies
        decided = spec.form.template.varies if spec.form.template else {}
        named = zip(formula.names, varies, strict=True)
        is_kept = varies.sum() == formula.varies.sum() and all(
            decided.get(n, v) == v for n, v in named
        )
        ranges = formula.ranges
        if is_kept and (ranges is None or (values == values.clip(*ranges.T)).all()):
            twin = replace(formula, values=np.where(varies, values, values[0]), varies=varies)
            twins.append(twin.for_groups(len(formula.values)))
    return twins


@np.errstate(all="ignore")
def in_their_roles(
    formula: Formula, X: Floats, structure: TemplateStructure
) -> tuple[Formula, str]:
    """Return the twin that is nearest to the user's starts, and a note on the others.

    All of the formula's parameters must be determined, or it would have endless twins.
    """
    twins = _twins(formula, X[:: len(X) // _ROWS + 1], structure)
    form = structure.form
    distances = form.distance_from_starts(np.array([twin.typical_values for twin in twins]))
    nearest = twins[int(distances.argmin())] if np.isfinite(form.starts).any() else formula
    # A change of signs alone, as in a width, gives no parameter another role.
    others = [twin for twin in twins if _differences(abs(nearest.values), abs(twin.values)).any()]
    if not others:
        return nearest, ""
    twin = min(others, key=lambda other: _differences(nearest.values, other.values).sum())
    changed = np.flatnonzero(_differences(nearest.values, twin.values)).tolist()
    change = ", ".join(f"{twin.names[i]} = {twin.typical_values[i]:.4g}" for i in changed)
    if twin.varies[changed].any():
        change = f"other values of {', '.join(twin.names[i] for i in changed)}"
    more = " (among others)" if others[1:] else ""
    choice = "the starts decided" if np.isfinite(form.starts).any() else "starts would decide"
    return nearest, (
        f"the template has a twin that fits equally well, with {change}{more}: the data cannot "
        f"tell the roles apart, and {choice}"
    )
