"""This module holds the one table of kernel arguments.

Each kernel takes a single struct. Its C++ declaration is generated from this table, and every
launch is checked against it. The build reads this file before NumPy is installed.

A field is `int`, `float`, or an array: `in` or `out`, then a dtype, where `real` is the
evaluator's. An `optional` input or an `optional_out` output may be None. Every struct also
starts with `count`, the number of work items, and `warp_time`, which is null unless a profile
has a GPU's warps add up their nanoseconds there.
"""

from dataclasses import dataclass

from gpusr.expression.operators import MAX_SIZE


@dataclass(frozen=True)
class Signature:
    source: str
    fields: dict[str, str]
    tiled: bool = False
    """Whether each item of the kernel takes a whole warp, as one that works on tiles does."""


_PROGRAMS_IN = {"opcodes": "in uint8", "operands": "in float64", "lengths": "in int32"}
_PROGRAMS_OUT = {"opcodes": "out uint8", "operands": "out float64", "lengths": "out int32"}
_GRAMMAR = {
    "operators": "in uint8",
    "unary": "int",
    "binary": "int",
    "variables": "int",
    "constraints": "optional int32",
}
_PARENTS = {**_PROGRAMS_IN, "width": "int", "rows": "optional int64"}
_RANDOM = {"seed": "int", "stream": "int"}
_BODIES = {"bodies": "optional uint8"}
_TABLE = {"table": "in real", "table_columns": "int", "tiles": "int"}
_LEAVES = {"offsets": "in int32", "function_shifts": "optional int32"}
_INTERPRETER = {
    "code": "in real",
    "width": "int",
    "programs": "int",
    **_TABLE,
    "segment_tiles": "int",
    "segments": "int",
    "stack_slots": "int",
}
_TARGET = {
    "total_weight": "float",
    "target_mean": "float",
    "target_deviation": "float",
    "loss_unit": "float",
    "fit_intercept": "int",
    "scaled_loss": "int",
}
_RESULTS = {"statistics": "out float64", "valid": "out bool", "first": "int", "stride": "int"}
_WORKSPACE = {
    "table": "in real",
    "views": "in int32",
    **_BODIES,
    "width": "int",
    "tape_width": "int",
    "tiles": "int",
    "slots": "int",
    "scratch": "out real",
    "workers": "int",
    "tickets": "out int32",
}
_ISLANDS = {
    "islands": "out int64",
    "main_views": "in int32",
    "views": "in int32",
    **dict.fromkeys(("ring", "mains", "transforms", "width"), "int"),
}
_CHILD = {
    **_PROGRAMS_OUT,
    **_ISLANDS,
    **dict.fromkeys(("restarts", "niches", "children", "main_children", "first", "stride"), "int"),
    "constraints": "optional int32",
    "allowed": "int",
    "exempt_nodes": "int",
    "losses": "in float64",
    "target_niches": "out int32",
    "view_indices": "out int32",
    "cutoffs": "out float64",
}
_HOLES = {"holes": "int", "parameters": "int"}
_FILLINGS = {
    **{f"filling_{name}": kind for name, kind in _PROGRAMS_IN.items()},
    "filling_width": "int",
    **_HOLES,
    "width": "int",
}

SIGNATURES = {
    "enclose": Signature(
        "intervals.cu",
        {
            **_PROGRAMS_IN,
            "width": "int",
            **_BODIES,
            "ranges": "in float64",
            "bounds": "out float64",
        },
    ),
    "prove": Signature(
        "cpu/proofs.h",
        {
            **_PROGRAMS_IN,
            **_BODIES,
            "variables": "int",
            "ranges": "in float64",
            "claims": "in float64",
            "holds": "out bool",
        },
    ),
    "lower": Signature(
        "score.cu",
        {
            **_PROGRAMS_IN,
            "width": "int",
            **_LEAVES,
            "bounds": "optional float64",
            "code": "out real",
        },
    ),
    "tabulate": Signature(
        "cpu/kernels.cpp", {"opcode": "int", "table": "in real", "results": "out real"}
    ),
    "sum_fast": Signature(
        "score.cu", {**_INTERPRETER, "weighted": "int", "sums": "out real"}, tiled=True
    ),
    "sum_careful": Signature(
        "score.cu",
        {
            **_INTERPRETER,
            "pending": "in int32",
            "pending_count": "in int32",
            "frames": "in real",
            "sums": "out real",
        },
        tiled=True,
    ),
    "merge_sums": Signature(
        "score.cu",
        {
            "sums": "in real",
            "programs": "int",
            "segments": "int",
            "segment_totals": "in float64",
            **_TARGET,
            "careful": "int",
            "may_retry": "int",
            "pending": "in int32",
            "pending_count": "in int32",
            "retry": "out int32",
            "retry_count": "out int32",
            "frames": "out real",
            **_RESULTS,
        },
    ),
    "score_short": Signature(
        "cpu/short_table.h",
        {
            **_PROGRAMS_IN,
            "width": "int",
            **_LEAVES,
            "bounds": "optional float64",
            **_TABLE,
            "weighted": "int",
            "segment_totals": "in float64",
            **_TARGET,
            **_RESULTS,
        },
    ),
    "predict": Signature(
        "predict.cu", {**_INTERPRETER, "rows": "int", "outputs": "out real"}, tiled=True
    ),
    "recipe": Signature(
        "predict.cu",
        {"outputs": "in real", **_TABLE, **_TARGET, **_RESULTS},
        tiled=True,
    ),
    "integrate": Signature(
        "integrate.cu",
        {
            **_PROGRAMS_IN,
            **dict.fromkeys(("width", "states", "inputs", "tiles"), "int"),
            "table": "in real",
            "shifts": "in real",
            "steps": "in int32",
            "changes": "out real",
        },
        tiled=True,
    ),
    "generate": Signature(
        "evolve.cu",
        {
            **_PROGRAMS_OUT,
            "width": "int",
            **_GRAMMAR,
            "min_size": "int",
            "max_size": "int",
            "seed": "int",
        },
    ),
    "breed": Signature(
        "evolve.cu",
        {
            **_PROGRAMS_OUT,
            "width": "int",
            **_GRAMMAR,
            **{f"mother_{name}": kind for name, kind in _PARENTS.items()},
            **{f"father_{name}": kind for name, kind in _PARENTS.items()},
            "elites": "int",
            "crossover_probability": "float",
            "mutation_probability": "float",
            "mutations": "int",
            **_RANDOM,
        },
    ),
    "tournament": Signature(
        "select.cu",
        {
            "losses": "in float64",
            "lengths": "optional int32",
            **dict.fromkeys(("programs", "size", "ignored_bits"), "int"),
            **_RANDOM,
            "winners": "out int64",
        },
    ),
    "lexicase": Signature(
        "select.cu",
        {
            **dict.fromkeys(("errors", "least_errors", "epsilons"), "in float64"),
            **dict.fromkeys(("programs", "rows", "choices", "worker_words"), "int"),
            **_RANDOM,
            "scratch": "out int32",
            "winners": "out int64",
        },
        tiled=True,
    ),
    "parse": Signature(
        "cpu/parser.h",
        {
            "text": "in uint8",
            "starts": "in int64",
            "names": "in uint8",
            "name_starts": "in int64",
            "name_opcodes": "in uint8",
            "name_operands": "in float64",
            "name_count": "int",
            **_PROGRAMS_OUT,
            "width": "int",
        },
    ),
    "find_champions": Signature(
        "select.cu",
        {
            "lengths": "in int32",
            "losses": "in float64",
            "champions": "out uint64",
            "constraints": "optional int32",
            "opcodes": "optional uint8",
            "width": "int",
        },
    ),
    "fit": Signature(
        "fit.cu",
        {
            **_PROGRAMS_IN,
            "operands": "out float64",
            **_WORKSPACE,
            "view_indices": "optional int32",
            "ties": "optional uint8",
            "ranges": "optional float64",
            "cutoffs": "optional float64",
            "bounds": "optional float64",
            "iterations": "int",
            "tolerance": "float",
            "least_loss": "float",
            "losses": "out float64",
            "coefficients": "optional_out float64",
        },
        tiled=True,
    ),
    "vary": Signature(
        "islands.cu",
        {
            **_CHILD,
            **_GRAMMAR,
            "given": "int",
            "tournament_size": "int",
            "repeat_probability": "float",
            "migration": "float",
            **_HOLES,
            "arities": "optional int32",
            "starts": "optional float64",
            "start_count": "int",
        },
    ),
    "fill_holes": Signature(
        "islands.cu",
        {
            **_FILLINGS,
            **_PROGRAMS_OUT,
            "template_opcodes": "in uint8",
            "template_operands": "in float64",
            "template_length": "int",
            "arities": "in int32",
            "ties": "out uint8",
            "places": "out uint8",
        },
    ),
    "keep_constants": Signature(
        "islands.cu",
        {
            **_FILLINGS,
            "filling_operands": "out float64",
            **_PROGRAMS_IN,
            **_BODIES,
            "places": "in uint8",
            "limits": "in float64",
            "ranges": "in float64",
            "handicap": "float",
            "cutoffs": "in float64",
            "losses": "out float64",
        },
    ),
    "extend": Signature(
        "extend.cu",
        {
            **_CHILD,
            **_WORKSPACE,
            "least_loss": "float",
            **{f"term_{name}": kind for name, kind in _PROGRAMS_IN.items()},
            "term_sizes": "in float64",
            "library": "in real",
            "library_tiles": "int",
            "library_rows": "int",
        },
        tiled=True,
    ),
    "compete": Signature(
        "islands.cu",
        {
            **_PROGRAMS_IN,
            "width": "int",
            "niches": "int",
            "target_niches": "in int32",
            "losses": "out float64",
            "cutoffs": "in float64",
            **_BODIES,
            "ranges": "in float64",
            "handicap": "float",
            "winners": "out uint64",
        },
    ),
    "admit": Signature(
        "islands.cu",
        {
            **_PROGRAMS_OUT,
            "width": "int",
            "losses": "out float64",
            "winners": "out uint64",
            "is_sent": "out bool",
        },
    ),
    "review": Signature(
        "islands.cu",
        {
            **_ISLANDS,
            "losses": "out float64",
            "is_sent": "out bool",
            "transform_choices": "in int32",
            **dict.fromkeys(("choices", "samples", "patience"), "int"),
        },
    ),
}

# `merge_sums` fills these rows of the `statistics` array.
STATISTICS = ("mean", "variance", "correlation", "slope", "intercept", "scaled_mse", "mse", "loss")
# The low bits of a champion hold the program's index; see `find_champions`.
INDEX_BITS = 31
# `breed` makes the kinds of mutation whose bits are set in `mutations`.
MUTATIONS = ("subtree", "insert", "hoist", "point", "constant")
# Code has room for two more instructions than nodes: FINISH, and the one fetched after it.
EXTRA_STEPS = 2
# Three careful passes suffice to rescale, then to centre, then to take residuals.
CAREFUL_PASSES = 3
# `score_short` takes programs up to this width, and columns up to this many bytes.
SHORT_WIDTH, SHORT_BYTES = 64, 4096
# A table has this many columns before its features: the target and the weight.
LEADING_COLUMNS = 2
# By model, `fit` solves for nothing, each term's coefficient, or each factor's power in closed
# form.
MODELS = ("whole_program", "sum_of_terms", "product_of_powers")
# One fit has at most this many terms, fitted constants and free columns.
MAX_TERMS, MAX_FITTED, MAX_BASIS = 24, 32, 16
# A fitting worker's scratch starts with this many numbers, for the triangular matrices that shared
# memory lacks room for.
TRIANGLE_REALS = 1408
# A fitting block's shared memory has a fixed part of this many bytes and this many numbers.
WORKER_BYTES, WORKER_REALS = 384, 440
# Each node of the block's tape takes this many bytes of shared memory, and one number.
NODE_BYTES = 56
# Each warp has this many sums in shared memory. An odd count spreads them over the banks.
MAX_SUMS = 41
# A view holds its table's first tile, columns, tiles and rows, the rows of all earlier tables, its
# target's column, its number of free columns, and how it splits a program into terms. The last
# fields are the view of the next group or 0, the rows of all its groups, and the pairs of probes
# among its last rows.
VIEW_FIELDS = (
    *("start", "columns", "tiles", "rows", "first_row", "target", "basis"),
    *("model", "term_cost", "size_limit"),
    *("next", "all_rows", "probes"),
)
# In the `ties` of `fit`, this value marks any node but a fitted constant. No node has this index.
FROZEN = MAX_SIZE
# An island has these fields. Its `emigrant` is a niche or -1.
ISLAND_FIELDS = {
    **dict.fromkeys(("view", "seed", "age", "progress_age"), "int64"),
    "emigrant": "int64",
    **dict.fromkeys(("loss", "progress_loss"), "float64"),
}
# A library has at most this many terms, a power of two, and a term at most this many nodes.
MAX_LIBRARY, MAX_TERM_SIZE = 4096, 8
# `integrate` takes systems of at most this many states, whose programs need at most this stack.
MAX_STATES, MAX_DEPTH = 16, 16
