"""Python modules for NumPy, torch and JAX."""

import builtins
import keyword
import math
from collections.abc import Callable
from textwrap import indent

from gpusr.expression.operators import BY_NAME
from gpusr.expression.printing import WRITTEN_WITH_SIGNS, printed, within_pythons_depth
from gpusr.expression.program import Program
from gpusr.model.exports.identifiers import identifiers
from gpusr.model.storage import Record

_RESERVED = {"X", "c", "self", "np", "torch", "jax", "jnp", "COLUMNS", *vars(builtins)}
_NAMES = {"min": "minimum", "max": "maximum"}
_ARC_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}

_NUMPY = '''import numpy as np

COLUMNS = {columns}


def predict(X):
    """X is [rows, COLUMNS]."""
{by_name}    X = np.asarray(X, np.float64)
{body}
'''
_TORCH = '''import torch

COLUMNS = {columns}


class Formula(torch.nn.Module):
    """Takes [rows, COLUMNS]. Its constants can be trained."""

    def __init__(self):
        super().__init__()
        self.constants = torch.nn.Parameter(torch.tensor({constants}, dtype=torch.float64))

    def forward(self, X):
        c = self.constants
        X = X.to(c.dtype)
{body}
'''
_JAX = '''import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)

COLUMNS = {columns}
CONSTANTS = jnp.array({constants})


def predict(X, c=CONSTANTS):
    """X is [rows, COLUMNS]."""
    X = jnp.asarray(X, jnp.float64)
{body}
'''


def _literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def _body(record: Record, program: Program, module: str, number: Callable[[float], str]) -> str:
    used = {column: record.variables[column] for column in record.used_columns}
    names = identifiers(used, lambda n: n in _RESERVED or keyword.iskeyword(n), ascii_only=False)
    calls = {
        name: f"{module}.{(_NAMES | _ARC_NAMES).get(name, name)}({', '.join(['{}'] * each.arity)})"
        for name, each in BY_NAME.items()
        if name not in WRITTEN_WITH_SIGNS
    }
    result = within_pythons_depth(printed(program, number, names.__getitem__, calls))
    if len(program) == 1:
        # A value for each row, in an array of its own.
        result = f"{result}*{module}.ones_like(X[:, 0])"
    lines = [
        "if X.ndim != 2 or X.shape[1] != len(COLUMNS):",
        '    raise ValueError(f"X must have the columns {COLUMNS}")',
        *(f"{name} = X[:, {column}]" for column, name in names.items()),
        f"return {result}",
    ]
    return indent("\n".join(lines), "    ")


def to_numpy(record: Record, program: Program) -> str:
    by_name = '    X = X[COLUMNS] if hasattr(X, "columns") else X\n' if record.named else ""
    body = _body(record, program, "np", _literal)
    return _NUMPY.format(columns=list(record.variables), by_name=by_name, body=body)


def _trainable(record: Record, program: Program, module: str) -> dict[str, str]:
    constants: list[str] = []
    followers = (
        after
        for node, after in zip(program, [*program[1:], None], strict=True)
        if node.name == "constant"
    )

    def number(value: float) -> str:
        # A power of a negative base has no derivative by its exponent.
        if (after := next(followers)) and after.name == "pow" and value % 1 == 0:
            return _literal(value)
        constants.append(_literal(value))
        return f"c[{len(constants) - 1}]"

    body = _body(record, program, module, number)
    columns = repr(list(record.variables))
    return {"columns": columns, "constants": f"[{', '.join(constants)}]", "body": body}


def to_torch(record: Record, program: Program) -> str:
    parts = _trainable(record, program, "torch")
    return _TORCH.format(**parts | {"body": indent(parts["body"], "    ")})


def to_jax(record: Record, program: Program) -> str:
    return _JAX.format(**_trainable(record, program, "jnp"))
