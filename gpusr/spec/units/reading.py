"""Read a unit as people write it, and refuse a spelling that has two meanings."""

import math
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from gpusr.errors import InputError
from gpusr.expression.dimensions import Unit, unit_text
from gpusr.spec.units.names import name_of, registry

_LONGEST_TEXT, _HIGHEST_POWER, _MOST_DECADES = 200, 12, 200
_SCALE = r"(?:([CFKR])|(?i:(c)elsius|(f)ahrenheit|(k)elvin))\b"
# Each rewriting brings a habit of writing to the syntax of _FACTOR.
_REWRITINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"[−\N{EN DASH}\N{EM DASH}]": "-",
    r"[⋅∙•\N{MULTIPLICATION SIGN}]": "·",
    r"\*\*": "^",
    r"^-?$|\b(?:pH|dimensionless|unitless)\b|\ba\.u\b\.?": "1",
    r"\b(?:[A-Za-z]\.){2,}(?!\w)|\bA\.U\b|\bfl\.? oz": lambda words: re.sub(r"\W", "", words[0]),
    r"(?:°|\bdeg(?:rees?)?) ?[NSEW]$": "deg",
    rf"(?:°|\bdeg(?:rees?)?\b\.?|\bo(?=[CF]\b)) *{_SCALE}": (
        lambda scale: "°" + "".join(scale.groups("")).upper()
    ),
    r" per ": "/",
    r"\b(?:square|sq) (\w+)|(\w+) squared": r"\1\2^2",
    r"\bcubic (\w+)|(\w+) cubed": r"\1\2^3",
    r"(?:√|\bsqrt)(\w+|\([^()]*\))": r" \1^0.5",
}
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)"
_FACTOR = re.compile(
    r"(?P<base>(?P<word>\w*_\w+|(?:H2O|[^\W\d]|[%‰°])+)|\)|(?<![\d.])1(?![\w.]))"
    rf"(?P<power> *\^ *(?:{_NUMBER}|[({{]{_NUMBER}(?:/[1-9]\d*)?[)}}])|-?[1-9](?!\d))?\.?"
)
_OF_AN_ELEMENT = re.compile(r".?(?:g|mol|t) [CNPSK](?![-\w^])")
_RUN_TOGETHER = re.compile(r"(.?N|.?Pa)((?<=N)m|(?<=a)s)")
# If its m is a metre, ms or mK may be part of a viscosity, a pressure or a thermal conductivity.
_WITH_METRE, _QUANTITIES_WITH_METRE = ("ms", "mK"), ("Pa*s", "Pa", "W/(m*K)", "m*K/W")


class Definition(NamedTuple):
    name: str
    dimensions: Unit
    """The dimensions, in SI's base units."""
    size: float
    angles: float
    """The power of the radian, which has no dimension."""


def _definition(name: str) -> Definition:
    size, base = registry().get_base_units(name)
    powers = dict(registry().Quantity(1, base).unit_items())
    dimensions = {
        registry().get_symbol(base_name): float(power)
        for base_name, power in powers.items()
        if registry().get_dimensionality(base_name)
    }
    return Definition(name, dimensions, float(size), powers.get("radian", 0))


def _refuse_other_origin(text: str, name: str) -> None:
    if registry().Quantity(0.0, name).to_base_units().magnitude == 0:
        return
    if f"delta_{name}" in registry():
        raise InputError(
            f"{text!r} does not start at zero, so its products and ratios have no meaning: convert "
            f"the column to K, or give the unit delta_deg{registry().get_symbol(name)[-1]} if it "
            "holds differences"
        )
    raise InputError(f"{text!r} is logarithmic: convert the column, or give 1 for a pure number")


def _power_of(factor: re.Match[str]) -> float:
    above, _, below = (factor["power"] or "1").strip(" ^({})").partition("/")
    return float(above) / float(below or 1)


class _Text:
    def __init__(self, typed: str, is_stored: bool) -> None:
        self._typed, self._is_stored = typed, is_stored
        self._no_unit = InputError(
            f"{typed[:_LONGEST_TEXT]!r} is no unit: write a product of powers with no number, "
            "such as kg/m**3"
        )
        if len(typed) > _LONGEST_TEXT:
            raise self._no_unit
        text = " ".join(unicodedata.normalize("NFKC", typed).split())
        for pattern, replacement in _REWRITINGS.items():
            text = re.sub(pattern, replacement, text)
        # Pint would work out any other arithmetic, however long that takes.
        if _FACTOR.sub("", text).strip(" */(·"):
            raise self._no_unit
        self._text, self._factors = text, [*_FACTOR.finditer(text)]

    def _name(self, word: str) -> str:
        if name := name_of(word, any_symbol=self._is_stored):
            return name
        within = f" in {self._typed!r}" if word != self._typed else ""
        raise InputError(
            f"unknown unit {word!r}{within}: use common symbols or whole names, such as kg/m**3 "
            "or hour, with * between two, and 1 for a pure number"
        )

    def powers(self, with_metre: bool = False) -> dict[str, float]:
        """Return the power of each unit, by its name."""

        def spelled_out(factor: re.Match[str]) -> str:
            base = factor["base"]
            if run := _RUN_TOGETHER.fullmatch(base):
                base = f"({self._name(run[1])}*{self._name(run[2])})"
            elif with_metre and base in _WITH_METRE:
                return f" (meter*{self._name(base[1:])}**{_power_of(factor)}) "
            elif factor["word"]:
                base = self._name(base)
            return f" {base}**{_power_of(factor)} "

        text = _FACTOR.sub(spelled_out, self._text)
        try:
            unit = registry().parse_units(text)
        except Exception:  # Pint passes on whatever its tokeniser and its arithmetic raise.
            raise self._no_unit from None
        return {name: float(power) for name, power in registry().Quantity(1, unit).unit_items()}

    def _ambiguity(self, problem: str) -> InputError:
        return InputError(f"{self._typed!r} is ambiguous: {problem}")

    def refuse_ambiguity(self) -> None:
        text = self._text
        for first, second in pairwise(self._factors):
            is_divisor = first["word"] and text[: first.start()].rstrip().endswith("/")
            between = text[first.end() : second.start()] + second["base"]
            # People read J/kg K and J/kg*K as J/(kg*K), and Python's rules as J*K/kg.
            if is_divisor and not {*between} & {*"/)"}:
                raise self._ambiguity("put its divisor in brackets, as in J/(kg*K)")
            if "/" not in text[: first.start()] and _OF_AN_ELEMENT.match(text, first.start()):
                raise self._ambiguity("leave out the element, or write * before the unit")
        for factor in self._factors:
            word = factor["base"]
            if (run := _RUN_TOGETHER.fullmatch(word)) and factor["power"]:
                raise self._ambiguity(f"write {run[1]}*{run[2]}, and say which has the power")
            if word in _WITH_METRE and (_power_of(factor) < 0 or self._suits_a_metre()):
                raise self._ambiguity(
                    f"write the metre apart, as in m/s or W/(m*K), or spell out {self._name(word)}"
                )

    def _suits_a_metre(self) -> bool:
        dimensions = registry().get_dimensionality
        actual = dimensions(registry().UnitsContainer(self.powers(with_metre=True)))
        return actual in map(dimensions, _QUANTITIES_WITH_METRE)


def _symbol_of(name: str) -> str:
    """Return the unit's symbol, or its name if that symbol reads back as another unit."""
    symbol = registry().get_symbol(name)
    reads_back = name_of(unicodedata.normalize("NFKC", symbol), any_symbol=True) == name
    return symbol if reads_back else name


@cache
def read_unit(text: str, *, is_stored: bool = False) -> tuple[Unit, dict[str, Definition]]:
    """Return the power of each symbol in the text, and what each symbol stands for.

    A model's stored text has Pint's own symbols, each with Pint's meaning.
    """
    written = _Text(text, is_stored)
    if not is_stored:
        written.refuse_ambiguity()
    powers = written.powers()
    for name in powers:
        _refuse_other_origin(text, name)
    known = {_symbol_of(name): _definition(name) for name in powers}
    unit: Unit = {symbol: powers[known[symbol].name] for symbol in known}
    decades = sum(abs(unit[symbol] * math.log10(abs(known[symbol].size))) for symbol in known)
    if not (decades <= _MOST_DECADES and all(abs(p) <= _HIGHEST_POWER for p in unit.values())):
        raise InputError(f"{text!r} has too high a power")
    return unit, known


def in_full(text: str) -> str:
    """Return the unit with names in place of its symbols, such as watt/(meter*kelvin)."""
    unit, definitions = read_unit(text)
    return unit_text({definitions[str(symbol)].name: power for symbol, power in unit.items()})
