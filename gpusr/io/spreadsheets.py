"""Text in a CSV file that a spreadsheet must not run."""

import re

_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]\d+)?")


def starts_a_formula(text: str) -> bool:
    return bool(_STARTS_A_FORMULA.match(text))


def inert(text: str) -> str:
    """A number stays as it is, and so do signs alone."""
    is_harmless = NEGATIVE_NUMBER.fullmatch(text) or not text.strip("+-")
    return f"'{text}" if starts_a_formula(text) and not is_harmless else text
