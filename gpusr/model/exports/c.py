"""A C function."""

import json
import math
import re

from gpusr.expression.printing import printed
from gpusr.expression.program import Program
from gpusr.model.exports.identifiers import identifiers
from gpusr.model.storage import Record

_CALLS = {
    "square": "pow({}, 2)",
    "cube": "pow({}, 3)",
    "pow": "pow({}, {})",
    "abs": "fabs({})",
    "min": "minimum({}, {})",
    "max": "maximum({}, {})",
}
# Unlike fmin and fmax, these keep a NaN.
_HELPERS = {
    "min": "static double minimum(double a, double b) { return a < b || isnan(a) ? a : b; }",
    "max": "static double maximum(double a, double b) { return a > b || isnan(a) ? a : b; }",
}
# The keywords of C and C++, what the function uses, and the macros that compilers define.
_RESERVED = re.compile(
    r"alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char\w*|class|compl"
    r"|concept|const(_cast|eval|expr|init)?|continue|co_(await|return|yield)|decltype|default|delete"
    r"|do|double|dynamic_cast|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline"
    r"|int|long|mutable|namespace|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private"
    r"|protected|public|register|reinterpret_cast|requires|restrict|return|short|signed|sizeof"
    r"|static(_assert|_cast)?|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid"
    r"|typename|typeof(_unqual)?|union|unsigned|using|virtual|void|volatile|wchar_t|while|xor|xor_eq"
    r"|row|pow|sqrt|exp|log|a?(sin|cos|tan)|tanh|fabs|minimum|maximum"
    r"|linux|unix|i386|errno|math_errhandling|M_\w*|[A-Z][A-Z\d_]{2,}"
)


def _is_reserved(identifier: str) -> bool:
    return not identifier.endswith("_") and bool(_RESERVED.fullmatch(identifier))


def _literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else repr(value).upper().replace("INF", "INFINITY")


def _comment(name: str) -> str:
    return "/* " + json.dumps(name).replace("*", "\\u002a").replace("??", "?\\u003f") + " */"


def to_c(record: Record, program: Program) -> str:
    used = {column: record.variables[column] for column in record.used_columns}
    names = identifiers(used, _is_reserved, ascii_only=True)
    helpers = [text for name, text in _HELPERS.items() if any(n.name == name for n in program)]
    reads = [
        f"    const double {names[column]} = row[{column}]; {_comment(name)}"
        if column in names
        else f"    (void)row[{column}]; {_comment(name)}"
        for column, name in enumerate(record.variables)
    ]
    lines = [
        "#include <math.h>",
        "",
        *helpers,
        *([""] if helpers else []),
        f"double predict(const double row[{len(record.variables)}]) {{",
        *reads,
        f"    return {printed(program, _literal, names.__getitem__, _CALLS)};",
        "}",
    ]
    return "\n".join(lines) + "\n"
