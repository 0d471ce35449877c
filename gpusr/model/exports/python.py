"""Export a model as a Python module for NumPy, torch or JAX."""

import builtins
import keyword
import math
from collections.abc import Callable, Sequence
from textwrap import indent

from gpusr.data.times import SECONDS
from gpusr.expression.operators import BY_NAME
from gpusr.expression.printing import WRITTEN_WITH_SIGNS, check_bracket_depth, printed
from gpusr.expression.program import Node, Program
from gpusr.model.exports.identifiers import identifiers
from gpusr.model.exports.lookups import Source, label_keys, label_numbers, labels_in, sources
from gpusr.model.exports.python_helpers import CELLS, ELAPSED, FILLED, LOOKUPS
from gpusr.model.record import Record

_RESERVED = {
    "X",
    "c",
    "self",
    "np",
    "torch",
    "jax",
    "jnp",
    "COLUMNS",
    "LABELS",
    "lookup",
    "cells_of",
    "spellings",
    "elapsed",
    "filled",
    "datetime",
    "math",
    "re",
    "unicodedata",
    "CLASSES",
    *vars(builtins),
}
_NAMES = {"min": "minimum", "max": "maximum"}
_ARC_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}

# torch's heaviside cannot be differentiated, and loses a NaN.
_STEPS = {
    "np": "np.heaviside({}, 0)",
    "torch": "torch.ceil(torch.clamp({}, 0, 1))",
    "jnp": "jnp.heaviside({}, 0)",
}
_ERFS = {
    "np": "np.vectorize(math.erf, otypes=[float])({})",
    "torch": "torch.erf({})",
    "jnp": "jax.lax.erf({})",
}

_NUMPY = '''{imports}import numpy as np

COLUMNS = {columns}{lookup}


def {function}(X):
    """X is [rows, COLUMNS]."""
{by_name}    X = {conversion}
{body}
'''
_TORCH = '''import torch

COLUMNS = {columns}{lookup}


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
CONSTANTS = jnp.array({constants}){lookup}


def {function}(X, c=CONSTANTS):
    """X is [rows, COLUMNS]."""
    X = jnp.asarray(X, jnp.float64)
{body}
'''
_CLASSIFIERS = {
    "np": '''

def predict_proba(X):
    """The probability of each of the CLASSES."""
    scores = {scores}.clip(-1e300, 1e300)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def predict(X):
    return np.array(CLASSES{dtype})[predict_proba(X).argmax(axis=1)]
''',
    "torch": '''
    def predict_proba(self, X):
        """The probability of each of the CLASSES. `forward` gives the logits."""
        return torch.softmax({scores}, 1)
''',
    "jnp": '''

def predict_proba(X, c=CONSTANTS):
    """The probability of each of the CLASSES."""
    return jax.nn.softmax({scores})


def predict(X, c=CONSTANTS):
    """Each row's position among the CLASSES."""
    return predict_proba(X, c).argmax(axis=1)
''',
}


def _literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def _read_present(record: Record, source: Source, module: str) -> str:
    column, values, clock = source[:3]
    if source.marks_gaps:
        return "0.0" if module == "np" else f"{module}.zeros_like(X[:, 0])"
    if values:
        keys = "" if module == "np" else f"{label_keys(record, column)}, "
        return f"lookup(X, {column}, {keys}{values})"
    if module != "np":
        return source.counted(f"X[:, {column}]")
    if clock:
        return f"elapsed(X, {column}, {clock.origin!r}, {SECONDS[clock.unit]})"
    return f"X[:, {column}]{'.astype(np.float64)' if record.labelled else ''}"


def _read(record: Record, source: Source, module: str) -> str:
    value = _read_present(record, source, module)
    if source.gap is None:
        return value
    if module == "np":
        return f"filled(X, {source.column}, {source.gap!r}, lambda X: {value})"
    return f"{module}.where({module}.isnan(X[:, {source.column}]), {source.gap!r}, {value})"


def _heading(record: Record, program: Program, module: str) -> dict[str, str]:
    columns = (source.column for source in sources(record, program).values() if source.values)
    labels = {
        column: (module != "np" and label_numbers(record, column)) or labels_in(record, column)
        for column in columns
    }
    lookup = LOOKUPS[module].format(labels=labels) if labels else ""
    classes = f"\nCLASSES = {[*record.classes.labels]!r}" if record.classes else ""
    function = "decision_function" if record.classes else "predict"
    return {
        "columns": f"{[*record.encoding.inputs]!r}{classes}",
        "lookup": lookup,
        "function": function,
    }


def _classifier(record: Record, module: str) -> str:
    """Return the code that turns a classifier's scores into probabilities and classes."""
    if not record.classes:
        return ""
    arguments = "X, c" if module == "jnp" else "X"
    call = "self(X)" if module == "torch" else f"decision_function({arguments})"
    # With two classes, the first has a score of zero.
    scores = (
        call
        if record.classes.further
        else f"{module}.stack([{module}.zeros_like(s := {call}), s], 1)"
    )
    is_mixed = len({*map(type, record.classes.labels)}) > 1
    return _CLASSIFIERS[module].format(scores=scores, dtype=", object" if is_mixed else "")


def _body(
    record: Record, programs: Sequence[Program], module: str, number: Callable[[float], str]
) -> str:
    used = sources(record, sum(programs, ()))
    symbols = {index: record.symbols[index] for index in used}
    names = identifiers(symbols, lambda n: n in _RESERVED or keyword.iskeyword(n), ascii_only=False)
    calls = {
        name: f"{module}.{(_NAMES | _ARC_NAMES).get(name, name)}({', '.join(['{}'] * op.arity)})"
        for name, op in BY_NAME.items()
        if name not in WRITTEN_WITH_SIGNS
    }
    calls |= {"step": _STEPS[module], "erf": _ERFS[module]}
    # A lone leaf needs a value for each row, in an array of its own.
    ones = "*np.ones(len(X))" if module == "np" else f"*{module}.ones_like(X[:, 0])"
    results = [
        check_bracket_depth(printed(program, number, names.__getitem__, calls))
        + (ones if len(program) == 1 else "")
        for program in programs
    ]
    stacked = "".join(f"    {text},\n" for text in results)
    result = f"{module}.stack([\n{stacked}], 1)" if results[1:] else results[0]
    lines = [
        "if X.ndim != 2 or X.shape[1] != len(COLUMNS):",
        '    raise ValueError(f"X must have the columns {COLUMNS}")',
        *(f"{name} = {_read(record, used[index], module)}" for index, name in names.items()),
        f"return {result}",
    ]
    return indent("\n".join(lines), "    ")


def to_numpy(record: Record, *programs: Program) -> str:
    program = sum(programs, ())
    by_name = '    X = X[COLUMNS] if hasattr(X, "columns") else X\n' if record.named else ""
    body = _body(record, programs, "np", _literal)
    heading = _heading(record, program, "np")
    modules = ["math"] if Node("erf") in program else []
    conversion = f"np.asarray(X, {'object' if record.labelled else 'np.float64'})"
    modules += ["re", "unicodedata"] if heading["lookup"] else []
    used = sources(record, program).values()
    if any(source.clock for source in used):
        modules, heading["lookup"] = ["datetime", *modules], heading["lookup"] + ELAPSED
    if any(source.gap is not None for source in used):
        heading["lookup"] += FILLED
    if heading["lookup"]:
        conversion, heading["lookup"] = "cells_of(X)", heading["lookup"] + CELLS
    imports = "".join(f"import {name}\n" for name in modules) + ("\n" if modules else "")
    parts = {"imports": imports, "by_name": by_name, "conversion": conversion, "body": body}
    return _NUMPY.format(**heading, **parts) + _classifier(record, "np")


def _trainable_parts(record: Record, programs: Sequence[Program], module: str) -> dict[str, str]:
    constants: list[str] = []
    program = sum(programs, ())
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

    body = _body(record, programs, module, number)
    heading = _heading(record, program, module)
    return heading | {"constants": f"[{', '.join(constants)}]", "body": body}


def to_torch(record: Record, *programs: Program) -> str:
    parts = _trainable_parts(record, programs, "torch")
    source = _TORCH.format(**parts | {"body": indent(parts["body"], "    ")})
    return source + _classifier(record, "torch")


def to_jax(record: Record, *programs: Program) -> str:
    return _JAX.format(**_trainable_parts(record, programs, "jnp")) + _classifier(record, "jnp")
