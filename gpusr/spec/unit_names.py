"""The words that stand for a unit: common symbols, and every name that Pint knows.

Pint alone puts any prefix and a plural on any of its thousand symbols, so that almost every short
word is some unit: ppt is a picopint, and Pas are pascals.
"""

from functools import cache
from itertools import product
from typing import Any

# The symbols that take each choice of prefixes. A dash stands for none.
_SYMBOLS = {
    "- a f p n μ u m k M G T": (
        "m g A K mol cd Hz N Pa J W C V F Ω ohm Ohm S Wb H lm lx Bq Gy Sv kat rad sr L l eV Da "
        "Wh Ah VA bar cal Ci rem"
    ),
    "- a f p n μ u m k": "s sec T M U G Oe Gal",
    "c d da h": "m g L l N Pa mol Gy S",
    "d": "bar",
    "P E": "g J W Wh eV Hz Bq B",
    "- m c": "P St mHg mH2O",
    "- k M G T Ki Mi Gi Ti": "B bit bps",
    "- k M G": "pc ly a yr",
    "- M G": "t",
    "-": (
        "% ‰ ppm ppb deg mas min h hr d day Å au in ft yd mi nmi ha cc gal u amu oz lb ton dyn kgf "
        "lbf kip psi ksi atm erg Btu BTU hp mph kph kn rpm rps cps amp e c D Ry Eh Mx px tex "
        "dB dBm Np °C °F °K °R Δ°C Δ°F"
    ),
}
_OTHER_SPELLINGS = {
    "°": "deg",
    "rev": "turn",
    "mcg": "ug",
} | {
    f"{word}s": word
    for word in ("sec", "msec", "min", "hr", "day", "yr", "lb", "ton", "amp", "ohm", "bar", "bit")
}
_SHORTEST_NAME = 4
# In a table, these names seldom mean what they do in Pint.
_MISLEADING_NAMES = {"rads", "grad", "grade", "point", "quarter"}
# Pint gives the magnetic units Gaussian dimensions, which tesla and ampere do not match.
_DEFINITIONS = (
    "gauss = 1e-4 * tesla = G",
    "maxwell = 1e-8 * weber = Mx",
    "oersted = 250 / π * ampere / meter = Oe",
    "ppb = 1e-9",
    "@alias torr = Torr",
    "@alias ohm = Ohm",
)


@cache
def registry() -> Any:
    from importlib.resources import files

    import pint

    units: Any = pint.UnitRegistry(None, on_redefinition="ignore")
    units.load_definitions(files(pint) / "default_en.txt")
    units.load_definitions([*_DEFINITIONS])
    units.default_system = "mks"
    return units


@cache
def _spellings() -> tuple[dict[str, str], set[str]]:
    """Pint's name for each symbol with its prefix, and all of Pint's names."""
    units = registry()
    names = {name for name in units if len(name) >= _SHORTEST_NAME} - _MISLEADING_NAMES
    symbols = {}
    for prefixes, own in _SYMBOLS.items():
        for prefix, symbol in product(prefixes.replace("-", "").split(" "), own.split()):
            prefix_name = units.get_name(f"{prefix}meter").removesuffix("meter")
            symbols[prefix + symbol] = prefix_name + units.get_name(symbol)
    return symbols, names


def name_of(word: str, *, any_symbol: bool = False) -> str | None:
    """Pint's name for the unit, or None. Only a name takes any prefix, or a plural."""
    (symbols, names), word = _spellings(), _OTHER_SPELLINGS.get(word, word)
    if word in symbols:
        return symbols[word]
    if word.istitle() and not names.isdisjoint([word.lower(), word.lower().removesuffix("s")]):
        word = word.lower()
    stems = (stem[start:] for stem in (word, word.removesuffix("s")) for start in range(len(stem)))
    is_known = any_symbol or not names.isdisjoint(stems)
    return registry().get_name(word) if is_known and registry().parse_unit_name(word) else None
