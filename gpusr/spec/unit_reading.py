"""Reads units as people write them, with Pint."""

import re
from functools import cache
from typing import Any, NamedTuple

from gpusr.errors import InputError
from gpusr.expression.dimensions import Unit

_PURE_NUMBERS = ("", "1", "-", "\N{EN DASH}", "\N{EM DASH}")
# As in kg m-3 and m/s2.
_BARE_POWER = re.compile(r"(?<=[^\W\d_])(-?[1-4])(?![\w.])")
# As in J/kg K, which people read as J/(kg*K) and Python's rules as J*K/kg.
_AMBIGUOUS = re.compile(r"/\s*[^\s()/*·⋅]+(?:\*\*-?\d)?(?:\s+|\s*[·⋅.]\s*)[^\W\d]")
# Pint reads these as a count of yarn, as years times daltons, and as picohenries.
_MISREAD = {"Nm": "(N*m)", "a.u.": "1", "pH": "1"}


class Definition(NamedTuple):
    dimensions: Unit
    """In SI's base units."""
    size: float


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _definition(name: str) -> Definition:
    registry = _registry()
    size, base = registry.get_base_units(name)
    # Pint counts radians and the like among the base units.
    powers = (each for each in registry.Quantity(1, base).unit_items() if _has_dimensions(each[0]))
    return Definition({registry.get_symbol(n): float(power) for n, power in powers}, float(size))


def _has_dimensions(name: str) -> bool:
    return bool(_registry().get_dimensionality(name))


def _refuse_other_origin(text: str, name: str) -> None:
    registry = _registry()
    if registry.Quantity(0.0, name).to_base_units().magnitude == 0:
        return
    if f"delta_{name}" in registry:
        raise InputError(
            f"{text!r} does not start at zero, so its products and ratios have no meaning: convert "
            f"the column to K, or give the unit delta_deg{registry.get_symbol(name)[-1]} if it "
            "holds differences"
        )
    raise InputError(f"{text!r} is logarithmic: convert the column, or give 1 for a pure number")


@cache
def read_unit(text: str) -> tuple[Unit, dict[str, Definition]]:
    """The power of each symbol in it, and what each symbol stands for."""
    text = re.sub(r"[\w.]+", lambda word: _MISREAD.get(word[0], word[0]), text.strip())
    if text in _PURE_NUMBERS:
        return {}, {}
    if _AMBIGUOUS.search(text):
        raise InputError(f"the divisor in {text!r} is ambiguous: put it in brackets, as J/(kg*K)")
    registry = _registry()
    try:
        unit = registry.parse_units(_BARE_POWER.sub(r"**\1", text).replace("⋅", "*"))
        powers = dict(registry.Quantity(1, unit).unit_items())
        for name in powers:
            _refuse_other_origin(text, name)
    except InputError:
        raise
    except Exception as error:  # Pint passes on whatever its tokeniser and its arithmetic raise.
        if names := getattr(error, "unit_names", None):
            raise InputError(
                f"unknown unit {names[0]!r}: use symbols or names such as km, kg/m**3 or "
                "hour, and 1 for a pure number"
            ) from None
        raise InputError(
            f"{text!r} is no unit: write a product of powers with no number, such as kg/m**3"
        ) from None
    symbols = {name: registry.get_symbol(name) for name in powers}
    unit = {symbols[name]: float(power) for name, power in powers.items()}
    return unit, {symbol: _definition(name) for name, symbol in symbols.items()}
