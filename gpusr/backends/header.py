"""This module writes `generated.h`: all that Python and the kernels must agree on.

The build runs it before NumPy is installed.
"""

from gpusr.backends import signatures
from gpusr.expression import operators
from gpusr.expression.operators import MAX_DEFINED, OPCODES, OPERATORS

_C_TYPES = {
    "int": "i64",
    "float": "double",
    "bool": "u8",
    "uint8": "u8",
    "int32": "i32",
    "int64": "i64",
    "uint64": "u64",
    "float64": "double",
    "real": "Real",
}


def _declared(fields: dict[str, str]) -> str:
    declarations = []
    for field, kind in fields.items():
        direction, _, dtype = kind.rpartition(" ")
        qualifier = "const " if direction in ("in", "optional") else ""
        declarations.append(f"{qualifier}{_C_TYPES[dtype]}{'*' if direction else ''} {field};")
    return " ".join(declarations)


def generated_header() -> str:
    unary, binary = ([op.name for op in OPERATORS if op.arity == n] for n in (1, 2))
    constants = {
        **{name.upper(): OPCODES[name] for name in ("padding", "constant", "variable")},
        "FIRST_UNARY": OPCODES[unary[0]],
        "FIRST_BINARY": OPCODES[binary[0]],
        "FIRST_DEFINED": len(OPCODES),
        "FIRST_DEFINED_UNARY": len(OPCODES) + MAX_DEFINED,
        "OPCODE_COUNT": len(OPCODES) + 2 * MAX_DEFINED,
        "MAX_BODY": operators.MAX_BODY,
        "MAX_HOLE_ARGUMENTS": operators.MAX_HOLE_ARGUMENTS,
        # The kernels get every whole number that `signatures` names.
        **{name: value for name, value in vars(signatures).items() if isinstance(value, int)},
    }
    mutations = "".join(f"{name.upper()}_MUTATION, " for name in signatures.MUTATIONS)
    lines = [
        f"#define GPUSR_UNARY(X) {' '.join(f'X({name})' for name in unary)}",
        f"#define GPUSR_BINARY(X) {' '.join(f'X({name})' for name in binary)}",
        *(f"constexpr int {name} = {value};" for name, value in constants.items()),
        f"enum Model {{ {', '.join(signatures.MODELS).upper()} }};",
        f"struct View {{ i32 {', '.join(signatures.VIEW_FIELDS)}; }};",
        f"struct Island {{ {_declared(signatures.ISLAND_FIELDS)} }};",
        f"enum {{ {mutations}MUTATIONS }};",
        f"enum Statistic {{ {', '.join(signatures.STATISTICS).upper()} }};",
    ]
    for name, signature in signatures.SIGNATURES.items():
        struct, fields = f"{name.title().replace('_', '')}Args", _declared(signature.fields)
        lines.append(f"struct {struct} {{ i64 count; u64* warp_time; {fields} }};")
    return "\n".join(lines) + "\n"
