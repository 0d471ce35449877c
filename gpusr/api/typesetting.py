"""Write a model's formula for Matplotlib's typesetter, which knows only a part of LaTeX."""

import re
from textwrap import shorten

from gpusr.model.model import Model

# Any other name would need an escape that the typesetter lacks.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9\u0391-\u03c9 _.,()\[\]/=+-]*")


def typeset(model: Model, width: int, has_name: bool = True) -> tuple[str, bool]:
    """Return the model's equation and name in about so many characters, and whether it is LaTeX."""
    from matplotlib.mathtext import MathTextParser

    record, name = model._record, f"  ({model.name})" if model.name and has_name else ""
    text = "; ".join(model._lines()) + name
    names = [record.target or "", *(record.variables[i] for i in record.used_columns)]
    names += map(str, record.classes.labels if record.classes else ())
    if len(text) <= width and all(map(_PLAIN_NAME.fullmatch, names)):
        try:
            latex = model._equation().replace(r"\_", "_").replace(r"\frac", r"\dfrac", 1)
            MathTextParser("path").parse(f"${latex}$")
        except ValueError:
            pass
        else:
            return f"${latex}${name}", True
    return shorten(text, width, placeholder=" ..."), False
