"""Declare the arguments and flags that the commands share."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpusr.cli.command import COLUMNS, READING, RESULTS
from gpusr.errors import InputError
from gpusr.io.files import check_writable, is_stream
from gpusr.io.streams import notify

_SEVERAL = "Names or positions, with commas between them or a flag for each."


def option(group: str, help_text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel=group, **settings)


TablePath = Annotated[
    Path,
    typer.Argument(help="CSV, other text, xlsx, Parquet, JSON Lines, ARFF or .npy. - is stdin."),
]
ModelPath = Annotated[Path, typer.Argument(help="A saved model.")]
Size = Annotated[
    int | None, option(RESULTS, "Take the front's most accurate model up to this size.", min=1)
]
Forms = Annotated[
    Literal["all", "given"],
    option(RESULTS, "Whether intervals allow for all alternatives, or take the form as given."),
]
AsJson = Annotated[bool, option(RESULTS, "Print one JSON object.", "--json")]
InPlaceOfStdout = Annotated[Path | None, option(RESULTS, "Write this file, not stdout.")]
Target = Annotated[
    list[str],
    option(
        COLUMNS,
        "The column to explain: its name, or its position (1 first, -1 last).",
        metavar="COLUMN",
    ),
]
Features = Annotated[list[str] | None, option(COLUMNS, f"Use only these columns. {_SEVERAL}")]
Exclude = Annotated[list[str] | None, option(COLUMNS, f"Leave these columns out. {_SEVERAL}")]
Weights = Annotated[str | None, option(COLUMNS, "The column that holds each row's weight.")]
Sigma = Annotated[
    str | None,
    option(COLUMNS, "The column that holds each target's standard error.", metavar="COLUMN"),
]
FeatureSigma = Annotated[
    list[str] | None,
    option(
        COLUMNS,
        "A feature's standard error: a number, or the column that holds it, as in x=0.5,z=dz.",
        metavar="NAME=SIGMA",
    ),
]
_READING = {
    "decimal": Annotated[Literal[".", ","] | None, option(READING, "The table's decimal mark.")],
    "date_order": Annotated[
        Literal["dmy", "mdy"] | None,
        option(READING, "Whether 03/04/2021 has the day or the month first."),
    ],
    "delimiter": Annotated[
        str | None, option(READING, "The character between its columns, or tab or space.")
    ],
    "encoding": Annotated[str | None, option(READING, "The table's encoding, such as cp1251.")],
    "header_row": Annotated[
        int | None, option(READING, "The row of names, from 1, or 0 if there is none.", min=0)
    ],
    "sheet": Annotated[str | None, option(READING, "A workbook's sheet, by name or position.")],
    "units_from_header": Annotated[
        bool | None,
        option(
            READING,
            "Take units from names such as v [m/s], or from the row below.",
            "--units-from-header",
        ),
    ],
}


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a flag for each setting, in place of the command's `reading`."""

    @wraps(command, assigned=("__name__", "__doc__"))
    def run(**flags: Any) -> None:
        from gpusr.tables.reading import Reading

        command(reading=Reading(**{name: flags.pop(name) for name in _READING}), **flags)

    signature = inspect.signature(command)
    parameters = [*signature.parameters.values()]
    place = [*signature.parameters].index("reading")
    parameters[place : place + 1] = [
        parameters[place].replace(name=name, default=None, annotation=annotation)
        for name, annotation in _READING.items()
    ]
    vars(run)["__signature__"] = signature.replace(parameters=parameters)
    return run


def tell(notices: Iterable[str]) -> None:
    for notice in notices:
        notify(notice)


def check_outputs(inputs: dict[str, Path], outputs: dict[str, Path | None]) -> None:
    """Refuse outputs that cannot be written, or would overwrite another file.

    The keys name the files in messages.
    """
    taken = dict(inputs)
    for flag, path in outputs.items():
        if path is None:
            continue
        check_writable(path)
        for name, taken_path in taken.items():
            both_exist = path.exists() and taken_path.exists()
            if is_stream(path) and not path.is_file():
                continue
            if path.samefile(taken_path) if both_exist else path.resolve() == taken_path.resolve():
                raise InputError(f"{flag} {path} would overwrite {name}")
        taken[f"the {flag}"] = path
