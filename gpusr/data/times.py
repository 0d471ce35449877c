"""This module reads dates, times and durations, and counts them in a unit from an origin."""

import datetime
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.errors import InputError
from gpusr.expression.reference import Floats

DateOrder = Literal["dmy", "mdy"]
Times = Any
"""A pandas DatetimeIndex or TimedeltaIndex. Dates with a time zone are in UTC."""

SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
"""The length of each unit, from the largest down."""
# Times are counted in the largest unit of which they span this many.
_LEAST_UNITS = 3

_HOURS = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_ZONE = r" ?(?:z|utc|[-+]\d\d(?::?\d\d)?)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_LAST = r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-(?:0[1-9]|1[0-2])",
    rf"(?:\d\d?[-. ]+)?{_MONTH}[- ]+(?:\d\d?,? )?\d\d(?:\d\d)?",
)
_DATE = re.compile(
    rf"(?:{_YEAR_LAST}|{'|'.join(_DAYS)})(?:(?:t|,? +){_HOURS}(?P<zone>{_ZONE})?)?", re.I
)
_DURATION = re.compile(
    r"-?\d+ days?|(?:-?\d+ days?,? \+?|-)?\d+:[0-5]\d(?::[0-5]\d)?(?:[.,]\d+)?(?: ?[ap]m)?", re.I
)


def is_time(cell: Any) -> bool:
    """Return whether a cell is a date, a time of day or a duration, or is written as one."""
    if isinstance(cell, str):
        return bool(_DATE.fullmatch(cell := cell.strip()) or _DURATION.fullmatch(cell))
    kinds = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
    return isinstance(cell, kinds) or type(cell).__name__ == "Period"


def holds_times(cells: NDArray[Any]) -> bool:
    """Return whether a column holds times, by its type or by its first cell that is no gap."""
    if cells.dtype.kind not in "OUT":
        return cells.dtype.kind in "mM"
    import pandas as pd

    return is_time(next((cell for cell in cells if not pd.isna(cell) and str(cell)), None))


def order_of(texts: Iterable[str], name: str, advice: str = "") -> DateOrder | None:
    """Return the order of any dates that end in the year, which the column itself must show."""
    shown: dict[DateOrder, str] = {}
    doubtful = None
    for date in filter(None, (re.match(_YEAR_LAST, text) for text in texts)):
        first, second = int(date[1]), int(date[3])
        # Wherever dates are written with full stops, the day comes first.
        if first > 12 or (date[2] == "." and second <= 12):
            shown.setdefault("dmy", date[0])
        elif second > 12:
            shown.setdefault("mdy", date[0])
        elif first != second:
            doubtful = doubtful or date[0]
    if len(shown) > 1:
        raise InputError(
            f"column {name!r} has the day first in {shown['dmy']}, but the month first in "
            f"{shown['mdy']}: write the dates as in 2021-12-31"
        )
    if doubtful and not shown:
        raise InputError(
            f"column {name!r} does not show whether {doubtful} has the day or the month first: "
            f"{advice}write the dates as in 2021-12-31"
        )
    return next(iter(shown), None)


def _as_duration(text: str) -> str:
    """Write a duration or a time of day with hours, minutes and seconds."""
    text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    if noon := re.fullmatch(r"(\d+)(.*?) ?([ap])m", text, re.I):
        text = f"{int(noon[1]) % 12 + 12 * (noon[3] in 'pP')}{noon[2]}"
    return f"{text}:00" if text.count(":") == 1 else text


def _parsed(texts: list[str], order: DateOrder | None, fault: Callable[..., InputError]) -> Times:
    import pandas as pd

    if _DURATION.fullmatch(texts[0]):
        for place, text in enumerate(texts):
            if re.fullmatch(r"-?\d+:\d+[.,]\d+", text):
                raise fault(place, "which lacks its hours: write the column as h:mm:ss")
        spelt = [_as_duration(text) if _DURATION.fullmatch(text) else None for text in texts]
        return pd.to_timedelta(spelt, errors="coerce")
    dates, spelt = [*map(_DATE.fullmatch, texts)], []
    has_zone = bool(dates[0] and dates[0]["zone"])
    for place, date in enumerate(dates):
        if date and not re.search(r"\d{4}", date[0].split(":")[0]):
            raise fault(place, "whose year is in doubt: write all four of its digits")
        if date and bool(date["zone"]) != has_zone:
            raise fault(place, f"but {texts[0]} has {'a' if has_zone else 'no'} time zone")
        layout = r"\4-\1-\3" if order == "mdy" else r"\4-\3-\1"
        spelt.append(date and re.sub(f"^{_YEAR_LAST},?", layout, date[0]))
    times = pd.Series(pd.to_datetime(spelt, format="ISO8601", errors="coerce", utc=has_zone))
    # Names of months and twelve-hour clocks are not ISO's.
    if worded := [p for p, text in enumerate(spelt) if text and re.search("(?i)[a-y]{2}", text)]:
        others = [spelt[place] for place in worded]
        others = pd.to_datetime(others, format="mixed", errors="coerce", utc=has_zone)
        times = pd.concat([times.drop(worded).dropna(), pd.Series(others, worded)])
    return pd.DatetimeIndex(times.reindex(range(len(texts))))


def read_times(
    cells: NDArray[Any],
    name: str,
    order: DateOrder | None = None,
    place_of: Callable[[int], str] = "X at row {}".format,
    advice: str = "",
) -> Times:
    """Return a column's times, with NaT for a gap. `advice` says how to give an `order`."""
    import pandas as pd

    if cells.dtype.kind in "mM":
        return pd.Index(cells)
    codes, distinct = pd.factorize(np.where(pd.isna(cells), "", cells.astype(object)))
    if isinstance(times := pd.Index([*distinct]), pd.DatetimeIndex | pd.TimedeltaIndex):
        return (times.tz_convert("UTC") if getattr(times, "tz", None) else times)[codes]
    # NumPy, and pandas before version 3, write a gap as NaT.
    texts = [text if (text := str(cell).strip()) != "NaT" else "" for cell in distinct]
    filled = np.flatnonzero([*map(bool, texts)])
    if not len(filled):
        return pd.DatetimeIndex([None] * len(cells))

    def fault(place: int, problem: str) -> InputError:
        where = place_of(int((codes == filled[place]).argmax()))
        return InputError(f"{where}, column {name!r} is {texts[filled[place]]!r:.42}, {problem}")

    times = _parsed([*filter(None, texts)], order or order_of(texts, name, advice), fault)
    for place in np.flatnonzero(times.isna())[:1]:
        kind = "a duration or a time of day" if times.dtype.kind == "m" else "a date"
        raise fault(place, f"which is not {kind}")
    places = np.full(len(texts), -1)
    places[filled] = np.arange(len(filled))
    return times.take(places[codes], fill_value=pd.NaT)


class Clock(NamedTuple):
    """A `Clock` counts times in a unit. Durations and times of day have no origin."""

    unit: str
    origin: str | None
    """The date at which the count is zero, in ISO's format."""

    @classmethod
    def of(cls, times: Times) -> "Clock":
        """Return a clock whose origin is the earliest date, rounded down to the unit."""
        span = (times.max() - times.min()).total_seconds() if times.notna().any() else 0
        unit = next((u for u, length in SECONDS.items() if span >= _LEAST_UNITS * length), "second")
        if times.dtype.kind == "m":
            return cls(unit, None)
        origin = times.min().floor(f"{SECONDS[unit]}s").isoformat()
        return cls(unit, origin.removesuffix("T00:00:00"))

    @property
    def start(self) -> datetime.datetime | None:
        return None if self.origin is None else datetime.datetime.fromisoformat(self.origin)

    def counts(self, times: Times, name: str) -> Floats:
        """Return the times as numbers of the unit, with NaN for a gap."""
        if times.isna().all():
            return np.full(len(times), np.nan)
        start, has_zone = self.start, bool(getattr(times, "tz", None))
        expected, given = _kind(bool(start), bool(start and start.tzinfo)), times.dtype.kind != "m"
        if expected != _kind(given, has_zone):
            problem = f"holds {_kind(given, has_zone)}, but the model takes {expected}"
            raise InputError(f"column {name!r} {problem}")
        elapsed = times - start if start else times
        return np.asarray(elapsed / datetime.timedelta(seconds=SECONDS[self.unit]), np.float64)

    def text_of(self, count: float) -> str:
        """Return the time that a count stands for, to the second."""
        elapsed = datetime.timedelta(seconds=round(count * SECONDS[self.unit]))
        return str(self.start + elapsed if self.start else elapsed).removesuffix(" 00:00:00")

    def __str__(self) -> str:
        return f"{self.unit}s since {self.text_of(0)}" if self.origin else f"{self.unit}s"


def _kind(are_dates: bool, has_zone: bool) -> str:
    zone = "with" if has_zone else "without"
    return f"dates {zone} a time zone" if are_dates else "durations or times of day"
