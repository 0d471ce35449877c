"""This module gives the probability of a tree's symbols, each given where it stands.

The probabilities are counted from known laws, by scripts/count_symbols.py.
"""

import json
import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from gpusr.expression.operators import DEFAULT_OPERATORS, POWERS, RARE_OPERATORS
from gpusr.expression.program import Program
from gpusr.expression.traversal import operator_named

Context = tuple[str, str]
"""The kind of a node's parent, and whether the node is "inside" some function or "outside" all."""

_ROOT: Context = ("add", "outside")
_LEAVES = ("constant", "variable")
# These are counted together, since a sign or a phase turns one into the other.
_ALIKE = {"sub": "add", "cos": "sin"}
# The shares of all contexts together count as this many symbols in each.
_SMOOTHING = 10
# An operator that the user adds to the usual ones is expected, and gets this probability anywhere.
_ADDED_SHARE = 0.05


@cache
def _below(name: str, inside: str) -> list[Context]:
    """Return the context of each argument of a node."""
    if name in _LEAVES:
        return []
    if name == "pow":
        return [("power", inside), ("exponent", "inside")]
    if name in ("add", "sub", "neg", "mul", "div", *POWERS):
        parent = "power" if name in POWERS else _ALIKE.get(name, name)
    else:
        parent = _ALIKE.get(name, name) if name in DEFAULT_OPERATORS else "other"
        inside = "inside"
    return [(parent, inside)] * operator_named(name).arity


def symbols_in(tree: Program) -> Iterator[tuple[Context, str]]:
    """Yield each node's context and the name under which it is counted."""
    waiting = [_ROOT]
    for name, _ in reversed(tree):
        yield (context := waiting.pop()), _ALIKE.get(name, name)
        waiting += _below(name, context[1])


@cache
def _counts() -> dict[str, dict[str, dict[str, int]]]:
    return dict(json.loads(files(__package__).joinpath("symbols.json").read_text("utf-8")))


@cache
def _costs(operators: tuple[str, ...], context: Context) -> dict[str, float]:
    """Return minus the log probability of each allowed symbol in a context."""
    usual = (*_LEAVES, *DEFAULT_OPERATORS, *RARE_OPERATORS, *POWERS, "pow", "neg")
    names = {_ALIKE.get(name, name) for name in (*_LEAVES, "neg", *operators)}
    by_parent = _counts()[context[1]]
    here, overall = Counter(by_parent.get(context[0])), Counter(usual)
    for counts in by_parent.values():
        overall.update(counts)
    shares = {
        name: (here[name] + _SMOOTHING * overall[name] / overall.total())
        / (here.total() + _SMOOTHING)
        for name in names
    }
    shares |= {name: _ADDED_SHARE for name in names if name not in usual}
    costs = {name: math.log(math.fsum(shares.values()) / share) for name, share in shares.items()}
    # Both orders of a product are one formula. A sum has two orders too, but also two signs.
    return {name: cost - math.log(2) * (name == "mul") for name, cost in costs.items()}


def symbol_cost(tree: Program, columns: int, operators: tuple[str, ...]) -> float:
    """Return minus the log probability of a tree's symbols, if it may use this many columns."""
    added, pairs = -math.log(_ADDED_SHARE), symbols_in(tree)
    cost = sum(_costs(operators, context).get(name, added) for context, name in pairs)
    return cost + math.log(columns) * [name for name, _ in tree].count("variable")
