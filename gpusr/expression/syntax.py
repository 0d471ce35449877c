"""This module parses Python's syntax into programs, and never executes the text."""

import ast
import keyword
import math
import re
import threading
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

from gpusr.errors import InputError, unknown_name
from gpusr.expression.operators import (
    BY_NAME,
    INTEGER_POWERS,
    MAX_HOLE_ARGUMENTS,
    SPELLINGS,
    Operator,
)
from gpusr.expression.program import Node, Program, constant

_INFIX = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_POWER_NAMES = {exponent: name for name, exponent in INTEGER_POWERS.items()}
_WRITTEN_OUT = {"log2": "log(u)/log(2)"}
_BUILT_IN = BY_NAME | {spelling: BY_NAME[name] for spelling, name in SPELLINGS.items()}
HOLE_NAME = re.compile(r"[fgh][0-9]*")
QUOTED_NAME = re.compile(r"`((?:[^`]|``)*)`")
_NOT_PYTHON = re.compile(rf"{QUOTED_NAME.pattern}|\^")
_TOO_DEEP = "it is too long or too deep: brackets nest at most 200 levels"
_DEFINITION = re.compile(r"\s*(\w+)\s*\(([^()]*)\)\s*=(.*)", re.DOTALL)
# In some versions of Python, threads that build syntax trees at once may get a SystemError.
_PARSING = threading.Lock()


def split_definition(text: str) -> tuple[str, list[str], str]:
    """Return the name, the parameters and the formula of a user's operator."""
    if not (parts := _DEFINITION.fullmatch(text)):
        raise InputError("write it as in gauss(u) = exp(-u**2)")
    return parts[1], [name.strip() for name in parts[2].split(",")], parts[3].strip()


def _as_python(part: re.Match[str]) -> str:
    """Return a caret as Python's power, and a name in backticks as a subscript."""
    return "**" if part[0] == "^" else f" _[{part[1].replace('``', '`')!r}] "


def _integer(node: ast.expr) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


class Parser:
    def __init__(
        self,
        variables: Sequence[str],
        max_size: int,
        operators: Iterable[Operator] = (),
        holes: dict[str, int] | None = None,
    ) -> None:
        """Set up a parser, which records in `holes` the arity of each hole that a formula calls."""
        self.holes = holes
        self.operators = _BUILT_IN | {operator.symbol: operator for operator in operators}
        self.variables = variables
        self.max_size = max_size
        # Python normalises identifiers, so the micro sign arrives as a Greek mu.
        self.indices = {unicodedata.normalize("NFKC", name): i for i, name in enumerate(variables)}
        self.indices.update((name, i) for i, name in enumerate(variables))

    def parse(self, text: str) -> Program:
        pending, reverse_postfix = [self._syntax_tree(text)], []
        while pending:
            node, children = self._read(pending.pop())
            reverse_postfix += [node] if node else []
            pending += children
        if len(reverse_postfix) > self.max_size:
            raise InputError(
                f"it is too long: {len(reverse_postfix)} nodes, and the limit is {self.max_size}"
            )
        return tuple(reversed(reverse_postfix))

    def _syntax_tree(self, text: str) -> ast.expr:
        # A name in backticks becomes a subscript, which no formula may otherwise hold.
        if "[" in QUOTED_NAME.sub("", text):
            raise InputError("square brackets are not allowed")
        source = _NOT_PYTHON.sub(_as_python, text)
        try:
            with _PARSING, warnings.catch_warnings(action="ignore"):
                return ast.parse(source.strip(), mode="eval").body
        except (RecursionError, MemoryError):
            raise InputError(_TOO_DEEP) from None
        except (SyntaxError, ValueError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else str(error)
            if "too many nested" in cause:
                raise InputError(_TOO_DEEP) from None
            words = filter(keyword.iskeyword, re.findall(r"\w+", QUOTED_NAME.sub("", text)))
            name = next(words, "flow rate")
            raise InputError(
                f"{cause}. Use Python's syntax, with names such as `{name}` in backticks"
            ) from None

    def _hole(self, name: str, count: int) -> Node:
        if self.holes is None:
            raise InputError(
                f"{unknown_name('operator', name, self.operators)} (only a template has holes)"
            )
        if not 0 < count <= MAX_HOLE_ARGUMENTS:
            raise InputError(f"the hole {name} needs 1 to {MAX_HOLE_ARGUMENTS} arguments")
        if (arity := self.holes.setdefault(name, count)) != count:
            raise InputError(
                f"the hole {name} has {count} argument(s) in one place, and {arity} in another"
            )
        return Node(name)

    def _read(self, tree: ast.expr) -> tuple[Node | None, list[ast.expr]]:
        """Return the node at the root of a syntax tree, and its arguments."""
        match tree:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                if abs(value) >= 2**1024 - 2**970:
                    raise InputError("a constant is too large for float64")
                return constant(value), []
            case ast.Name(id="pi") if "pi" not in self.indices:
                return constant(math.pi), []
            case ast.Name(id=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
                if name not in self.indices:
                    raise unknown_name("variable", name, self.variables)
                return Node("variable", self.indices[name]), []
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return None, [operand]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                unbracketed = operand.end_col_offset == tree.end_col_offset
                if isinstance(operand, ast.Constant) and unbracketed:
                    literal, _ = self._read(operand)
                    return literal and constant(-literal.operand), []
                return Node("neg"), [operand]
            case ast.BinOp(op=ast.Pow()) if (power := _integer(tree.right)) in _POWER_NAMES:
                return Node(_POWER_NAMES[power]), [tree.left]
            case ast.BinOp(op=ast.Div()) if _integer(tree.left) == 1:
                return Node("inv"), [tree.right]
            case ast.BinOp(op=op) if type(op) in _INFIX:
                return Node(_INFIX[type(op)]), [tree.left, tree.right]
            case ast.BinOp(op=op) | ast.UnaryOp(op=op):
                raise unknown_name("operator", type(op).__name__, BY_NAME)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name not in self.operators and HOLE_NAME.fullmatch(name):
                    return self._hole(name, len(arguments)), arguments
                if name not in self.operators and name in _WRITTEN_OUT:
                    raise InputError(f"unknown operator {name!r}; write {_WRITTEN_OUT[name]}")
                if name not in self.operators:
                    raise unknown_name("operator", name, self.operators)
                if len(arguments) != (arity := self.operators[name].arity):
                    raise InputError(f"{name} takes {arity} argument(s), not {len(arguments)}")
                return Node(self.operators[name].name), arguments
        raise InputError(
            "only numbers, variables, + - * / ** and calls of operators such as sin(x) are allowed"
        )
