"""This module implements `gpusr derive` and `gpusr invert`."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gpusr.cli import table_options as flag
from gpusr.cli.command import RESULTS
from gpusr.cli.fit_output import finite
from gpusr.errors import InputError

if TYPE_CHECKING:
    from gpusr.model.model import Model
    from gpusr.model.quantities import Quantity

_Level = Annotated[float, flag.option(RESULTS, "The interval's probability.")]
_At = Annotated[
    list[str] | None, flag.option(RESULTS, "Give NAME=VALUE for a group or another feature.")
]


def _read_at(texts: list[str] | None, model: "Model") -> dict[str, Any]:
    from gpusr.cli.search_options import split_entries
    from gpusr.data.encoding import Encoding
    from gpusr.data.labels import number_in

    at: dict[str, Any] = {}
    for text in split_entries(texts or []):
        name, sign, value = map(str.strip, text.rpartition("="))
        if not (name and sign and value) or name in at:
            raise InputError(f"--at cannot be {text!r}. Give NAME=VALUE once for each column.")
        number = (
            None
            if name in getattr(model._record, "encoding", Encoding((), {})).labels
            else number_in(value)
        )
        at[name] = value if number is None else number
    return at


def _show(
    key: str, found: Iterable[tuple[Any, str, "Quantity"]], level: float, as_json: bool
) -> None:
    """Print each quantity with its title, or as JSON with what was asked for under the `key`."""
    if as_json:
        entries = [
            {key: asked} | {name: finite(value) for name, value in asdict(quantity).items()}
            for asked, _, quantity in found
        ]
        print(json.dumps({"level": level, "quantities": entries}))
        return
    for _, title, quantity in found:
        print(f"{title} = {quantity} at {100 * level:g}%")


def derive(
    model: flag.ModelPath,
    formulas: Annotated[
        list[str], typer.Argument(help="Formulas of the parameters, as log(2)/k or m[A]/m[B].")
    ],
    at: _At = None,
    level: _Level = 0.95,
    forms: flag.Forms = "all",
    size: flag.Size = None,
    as_json: flag.AsJson = False,
) -> None:
    """Work out functions of a saved model's parameters, with errors and intervals."""
    from gpusr.model.loading import load

    chosen = load(model, size=size)
    for text in formulas:
        if text.startswith("--"):
            raise InputError(f"there is no option {text}: see gpusr derive --help")
    given = _read_at(at, chosen) if at else {}
    found = ((text, text, chosen.derive(text, level, at=given, forms=forms)) for text in formulas)
    _show("formula", found, level, as_json)


def invert(
    model: flag.ModelPath,
    predictions: Annotated[list[float], typer.Argument(help="The values of the target to reach.")],
    variable: Annotated[str | None, flag.option(RESULTS, "The feature to solve for.")] = None,
    at: _At = None,
    within: Annotated[
        str | None, flag.option(RESULTS, "Give LOW:HIGH to choose among several solutions.")
    ] = None,
    of: Annotated[
        Literal["curve", "observation"],
        flag.option(RESULTS, "An observation is a measured value, whose noise counts too."),
    ] = "curve",
    level: _Level = 0.95,
    forms: flag.Forms = "all",
    size: flag.Size = None,
    as_json: flag.AsJson = False,
) -> None:
    """Find where a saved model gives a prediction, with errors and intervals."""
    from gpusr.model.inverting import column_to_solve_for
    from gpusr.model.loading import model_of
    from gpusr.model.storage import read_record

    chosen = model_of(read_record(model, size))
    try:
        ends: Any = within and tuple(map(float, within.split(":")))
    except ValueError:
        raise InputError(f"--within cannot be {within!r}. Give LOW:HIGH.") from None
    given, record = _read_at(at, chosen), chosen._record
    name = record.variables[column_to_solve_for(record, variable, given)]
    target = "the probability" if record.classes else record.target or "y"
    solve = partial(chosen.invert, variable=variable, at=given, within=ends, of=of, forms=forms)
    if clock := record.encoding.clocks.get(name):
        name = f"{name}, in {clock},"
    found = ((y, f"{target} is {y:g} where {name}", solve(y, level)) for y in predictions)
    _show("prediction", found, level, as_json)
