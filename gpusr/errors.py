"""This module defines the errors that gpusr raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """gpusr cannot accept a table, formula, option or file."""


class CellTypeError(InputError, TypeError):
    """A cell is neither a number nor text. scikit-learn expects a TypeError for that."""


class TextCellError(InputError):
    """A cell holds text where a number is needed."""


class GapError(InputError):
    """A feature lacks a value."""


class NoRoomError(InputError):
    """Too little memory is free for the work."""


class BackendError(RuntimeError):
    """A back end cannot run here. The message names the fix."""


class NoWorkersError(BackendError):
    """A search has lost all of its workers, or their scheduler."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return an error for a misspelt name, with the nearest valid spelling or the choices."""
    choices = list(known)
    typed, folded = str(name).casefold(), {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(typed, folded, n=1)
    # A name is often typed without the unit or the group that follows it.
    nearest = nearest or [
        choice for choice in folded if choice.startswith((f"{typed} ", f"{typed}["))
    ]
    # log10 is no misspelling of log, nor x10 of x1.
    if nearest and not typed.removeprefix(nearest[0]).isdigit():
        return InputError(f"unknown {kind} {name!r}; did you mean {folded[nearest[0]]!r}?")
    listing = ", ".join(choices[:25]) + (", ..." if len(choices) > 25 else "")
    return InputError(f"unknown {kind} {name!r}; choose from: {listing}")


def too_new(version: int, newest: int) -> InputError:
    return InputError(
        f"it has format version {version}, and this gpusr reads up to {newest}: "
        "install a newer gpusr"
    )


def as_flag(setting: str) -> str:
    """Return a setting's name on the command line."""
    return "--" + setting.replace("_", "-")
