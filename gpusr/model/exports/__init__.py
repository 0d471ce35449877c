"""A model as text for other tools. Each is built from the tree, so a name stays a name."""

from typing import Literal, get_args

Format = Literal[
    "sympy",
    "latex",
    "latex-table",
    "python",
    "numpy",
    "c",
    "excel",
    "excel-cells",
    "torch",
    "jax",
    "json",
]
FORMATS: tuple[str, ...] = get_args(Format)
