"""This module knows the words for units: common symbols, and every name that Pint knows.

Pint alone puts any prefix and a plural on any of its thousand symbols, so that almost every short
word is some unit: ppt is a picopint, and Pas are pascals.
"""

from functools import cache
from itertools import product
from typing import Any

# These symbols take each choice of prefixes. A dash stands for no prefix.
_SYMBOLS = {
    "- a f p n μ u m k M G T": (
        "m g A K mol cd Hz N Pa J W C V F Ω ohm Ohm S Wb H lm lx Bq Gy Sv kat sr L l eV Da "
        "Wh Ah VA bar cal Ci rem"
    ),
    "- a f p n μ u m k": "s sec T M U G Oe Gal",
    "- p n μ u m": "rad deg",
    "c d da h": "m g L l N Pa mol Gy S",
    "d": "bar",
    "P E": "g J W Wh eV Hz Bq B",
    "- m c": "P St mHg mH2O",
    "- k M G T Ki Mi Gi Ti": "B bit bps",
    "- k M G": "pc ly a yr",
    "- k": "psi gf",
    "- M G": "t",
    "-": "% ‰ h hr d Å au in ft yd mi ha cc u oz lb hp kn e c D Ry Eh Mx px dB Np °C °F °K °R",
}
_OTHER_SPELLINGS = {"°": "deg", "rev": "turn", "mcg": "ug", "lbs": "lb", "hrs": "hr", "yrs": "yr"}
_OTHER_SPELLINGS |= {f"{kind}%": "%" for kind in ("mol", "wt", "vol", "at")}
# Names have at least three letters, and four to take a prefix, or "unit" would be a micronit.
_SHORTEST_NAME, _SHORTEST_WITH_PREFIX = 3, 4
# In a table, these names seldom mean what they do in Pint.
_MISLEADING = {
    "rad",
    "rads",
    "grad",
    "grade",
    "mil",
    "mol",
    "bbl",
    "fps",
    "dpi",
    "point",
    "quarter",
}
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
    """Return Pint's name for each symbol with its prefix, and all of Pint's names."""
    units = registry()
    names = {name for name in units if len(name) >= _SHORTEST_NAME} - _MISLEADING
    symbols = {}
    for prefixes, listed in _SYMBOLS.items():
        for prefix, symbol in product(prefixes.replace("-", "").split(" "), listed.split()):
            prefix_name = units.get_name(f"{prefix}meter").removesuffix("meter")
            symbols[prefix + symbol] = prefix_name + units.get_name(symbol)
    return symbols, names


def name_of(word: str, *, any_symbol: bool = False) -> str | None:
    """Return Pint's name for the unit, or None. Only a name takes any prefix, or a plural."""
    symbols, names = _spellings()
    word = _OTHER_SPELLINGS.get(word, word)
    singular = word.removesuffix("s")
    is_capitalised = word.istitle() and len(singular) >= _SHORTEST_WITH_PREFIX
    if is_capitalised and {word.lower(), singular.lower()} & names:
        word, singular = word.lower(), singular.lower()
    # A symbol has a plural only if it ends in a name, as kohm does.
    if word in symbols or (singular in symbols and singular[-_SHORTEST_NAME:] in names):
        return symbols.get(word) or symbols[singular]
    ends = (
        spelling[start:]
        for spelling in (word, singular)
        for start in range(1, len(spelling) + 1 - _SHORTEST_WITH_PREFIX)
    )
    is_known = any_symbol or not names.isdisjoint([word, singular, *ends])
    return registry().get_name(word) if is_known and registry().parse_unit_name(word) else None
