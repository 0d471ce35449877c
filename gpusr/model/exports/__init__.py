"""Write a model as text for other tools.

Each export is built from the tree, so a column's name is never read as code.
"""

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
