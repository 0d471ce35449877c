"""Turn the names of columns into identifiers of a programming language."""

import re
import unicodedata
from collections.abc import Callable, Mapping


def identifiers(
    names: Mapping[int, str], is_reserved: Callable[[str], bool], *, ascii_only: bool
) -> dict[int, str]:
    """Return a distinct identifier for each column, as near its name as the language allows."""

    def plain(name: str) -> str:
        letters = unicodedata.normalize("NFKD" if ascii_only else "NFKC", name)
        kept = (
            letter if f"_{letter}".isidentifier() and (letter.isascii() or not ascii_only) else " "
            for letter in letters
            if not (ascii_only and unicodedata.combining(letter))
        )
        text = re.sub(" +", "_", "".join(kept).strip(" _"))
        return text if text.isidentifier() else f"x_{text}"

    chosen: dict[int, str] = {}
    # A name that needs no change has the first claim.
    for column, name in sorted(names.items(), key=lambda pair: plain(pair[1]) != pair[1]):
        identifier = plain(name)
        while is_reserved(identifier) or identifier in chosen.values():
            identifier += "_"
        chosen[column] = identifier
    return dict(sorted(chosen.items()))
