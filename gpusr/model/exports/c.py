"""Export a model as C functions."""

import json
import math
import re
from collections.abc import Sequence

from gpusr.data.labels import Label
from gpusr.expression.printing import printed
from gpusr.expression.program import Program
from gpusr.model.exports.identifiers import identifiers
from gpusr.model.exports.lookups import Source, label_keys, label_numbers, labels_in, sources
from gpusr.model.record import Record

_CALLS = {
    "square": "pow({}, 2)",
    "cube": "pow({}, 3)",
    "pow": "pow({}, {})",
    "abs": "fabs({})",
    "min": "minimum({}, {})",
    "max": "maximum({}, {})",
}
# These helpers keep a NaN, unlike fmin, fmax and a plain comparison.
_HELPERS = {
    "min": "static double minimum(double a, double b) { return a < b || isnan(a) ? a : b; }",
    "step": "static double step(double u) { return isnan(u) ? u : u > 0; }",
    "max": "static double maximum(double a, double b) { return a > b || isnan(a) ? a : b; }",
}
# An identifier must avoid the keywords of C and C++, the export's names, and compilers' macros.
_RESERVED = re.compile(
    r"alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char\w*|class|compl"
    r"|concept|const(_cast|eval|expr|init)?|continue|co_(await|return|yield)|decltype|default|delete"
    r"|do|double|dynamic_cast|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline"
    r"|int|long|mutable|namespace|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private"
    r"|protected|public|register|reinterpret_cast|requires|restrict|return|short|signed|sizeof"
    r"|static(_assert|_cast)?|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid"
    r"|typename|typeof(_unqual)?|union|unsigned|using|virtual|void|volatile|wchar_t|while|xor|xor_eq"
    r"|row|pow|sqrt|exp|log(10)?|a?(sin|cos|tan)|(sin|cos|tan)h|erf|fabs|isnan|minimum|maximum|step"
    r"|linux|unix|i386|errno|math_errhandling|M_\w*|[A-Z][A-Z\d_]{2,}"
)


def _is_reserved(identifier: str) -> bool:
    return not identifier.endswith("_") and bool(_RESERVED.fullmatch(identifier))


def _literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else repr(value).upper().replace("INF", "INFINITY")


def comment(text: str, is_quoted: bool = True) -> str:
    escaped = json.dumps(text) if is_quoted else json.dumps(text)[1:-1]
    return "/* " + escaped.replace("*", "\\u002a").replace("??", "?\\u003f") + " */"


def _lookup(record: Record, symbol: str, identifier: str, source: Source) -> list[str]:
    """Return the lines that look up a variable's value by a column's label."""
    keys = label_keys(record, source.column)
    cell = f"row[{source.column}]"
    arrays = {"labels": keys, "values": source.values or []}
    unseen = "NAN" if source.gap is None else f"isnan({cell}) ? {_literal(source.gap)} : NAN"
    return [
        f"    double {identifier} = {unseen}; {comment(symbol)}",
        f"    for (int _i = 0; _i < {len(keys)}; ++_i) {{",
        *(
            f"        static const double _{name}[] = {{{', '.join(map(_literal, values))}}};"
            for name, values in arrays.items()
        ),
        f"        if ({cell} == _labels[_i]) {identifier} = _values[_i];",
        "    }",
    ]


def _conversion(symbol: str, identifier: str, source: Source) -> str:
    """Return the line that reads a time, or a cell that may be a gap."""
    cell = f"row[{source.column}]"
    value = "0.0" if source.marks_gaps else source.counted(cell)
    value = value if source.gap is None else f"isnan({cell}) ? {_literal(source.gap)} : {value}"
    return f"    const double {identifier} = {value}; {comment(symbol)}"


def _classifier(labels: Sequence[Label], width: int) -> list[str]:
    """Return the lines of `predict` and `predict_proba`, which call `class_scores`."""
    count = len(labels)
    row = f"const double row[{width}]"
    return [
        "",
        *(f"/* Class {code}: {comment(str(label))[3:]}" for code, label in enumerate(labels)),
        f"int predict({row}) {{",
        f"    double scores[{count}];",
        "    int best = 0;",
        "    class_scores(row, scores);",
        f"    for (int k = 1; k < {count}; ++k) best = scores[k] > scores[best] ? k : best;",
        "    return best;",
        "}",
        "",
        f"void predict_proba({row}, double probabilities[{count}]) {{",
        "    double sum = 0, top;",
        "    class_scores(row, probabilities);",
        "    top = probabilities[predict(row)];",
        f"    for (int k = 0; k < {count}; ++k) {{",
        "        probabilities[k] = probabilities[k] == top ? 1 : exp(probabilities[k] - top);",
        "        sum += probabilities[k];",
        "    }",
        f"    for (int k = 0; k < {count}; ++k) probabilities[k] /= sum;",
        "}",
    ]


def to_c(record: Record, *programs: Program) -> str:
    program = sum(programs, ())
    used, inputs = sources(record, program), record.encoding.inputs
    names = identifiers({i: record.symbols[i] for i in used}, _is_reserved, ascii_only=True)
    plain = {source.column: names[i] for i, source in used.items() if source.is_plain}
    helpers = [text for name, text in _HELPERS.items() if any(n.name == name for n in program)]
    reads = []
    for column, name in enumerate(inputs):
        is_text = name in record.encoding.labels and not label_numbers(record, column)
        codes = enumerate(labels_in(record, column) if is_text else ())
        about = comment(name) + "".join(f" /* {code}: {comment(text)[3:]}" for code, text in codes)
        if clock := record.encoding.clocks.get(name):
            about += f" /* seconds{' since 1970' if clock.origin else ''} */"
        read = f"const double {plain[column]} = " if column in plain else "(void)"
        reads.append(f"    {read}row[{column}]; {about}")
    for index, source in used.items():
        if source.values:
            reads += _lookup(record, record.symbols[index], names[index], source)
        elif not source.is_plain:
            reads.append(_conversion(record.symbols[index], names[index], source))
    texts = [printed(formula, _literal, names.__getitem__, _CALLS) for formula in programs]
    opening = f"double predict(const double row[{len(inputs)}]) {{"
    closing = [f"    return {texts[0]};", "}"]
    if classes := record.classes:
        texts = texts if classes.further else ["0", *texts]
        opening = (
            f"void class_scores(const double row[{len(inputs)}], double _scores[{len(texts)}]) {{"
        )
        closing = [f"    _scores[{code}] = {text};" for code, text in enumerate(texts)]
        closing += ["}", *_classifier(classes.labels, len(inputs))]
    elif texts[1:]:
        opening = f"void predict(const double row[{len(inputs)}], double _outputs[{len(texts)}]) {{"
        closing = [*(f"    _outputs[{place}] = {text};" for place, text in enumerate(texts)), "}"]
    lines = [
        "#include <math.h>",
        "",
        *helpers,
        *([""] if helpers else []),
        opening,
        *reads,
        *closing,
    ]
    return "\n".join(lines) + "\n"
