"""Keep a spreadsheet from running the text in a CSV file as a formula."""

import re

_STARTS_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]\d+)?")


def starts_a_formula(text: str) -> bool:
    return bool(_STARTS_A_FORMULA.match(text))


def inert(text: str) -> str:
    """Put an apostrophe before text that would run as a formula, except numbers and bare signs."""
    is_harmless = NEGATIVE_NUMBER.fullmatch(text) or not text.strip("+-")
    return f"'{text}" if starts_a_formula(text) and not is_harmless else text
