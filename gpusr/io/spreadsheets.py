"""Text in a CSV file that a spreadsheet must not run."""

import re

_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]\d+)?")


def starts_a_formula(text: str) -> bool:
    return bool(_STARTS_A_FORMULA.match(text))


def inert(text: str) -> str:
    return f"'{text}" if starts_a_formula(text) and not NEGATIVE_NUMBER.fullmatch(text) else text
