"""Dates, times of day and durations, as they are written and as they are counted."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpusr import InputError
from gpusr.data.times import Clock, is_time, read_times


def times(*cells, order=None):
    return read_times(np.array(cells, object), "t", order)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2021-04-23", "2021-04-23"),
        ("2021/4/23 14:30", "2021-04-23 14:30"),
        ("2021-04-23T14:30:05.25", "2021-04-23 14:30:05.25"),
        ("2021-04", "2021-04-01"),
        ("23/04/2021", "2021-04-23"),
        ("4/23/2021 2:30 PM", "2021-04-23 14:30"),
        ("03.04.2021", "2021-04-03"),
        ("03.04.2021, 14:30", "2021-04-03 14:30"),
        ("04/04/2021", "2021-04-04"),
        ("3-Apr-2021", "2021-04-03"),
        ("April 3, 2021", "2021-04-03"),
        ("2021-04-23 14:30+02:00", "2021-04-23 12:30Z"),
        ("2021-04-23T14:30:00Z", "2021-04-23 14:30Z"),
        ("2021-04-23 14:30:00 UTC", "2021-04-23 14:30Z"),
    ],
)
def test_a_date_is_read_however_it_is_written(text, meant):
    assert is_time(text) and times(text)[0] == pd.Timestamp(meant)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("14:30", 52_200),
        ("2:30 PM", 52_200),
        ("12:05 am", 300),
        ("36:00:01", 129_601),
        ("0:00:01,5", 1.5),
        ("-0:30:00", -1800),
        ("2 days 01:00:00", 176_400),
        ("1 day, 0:00:01", 86_401),
        ("-1 days +23:00:00", -3600),
    ],
)
def test_a_duration_is_read_however_it_is_written(text, seconds):
    assert is_time(text) and times(text)[0].total_seconds() == seconds


@pytest.mark.parametrize("text", ["2021", "1.5", "1:2", "2021-13", "1.2.3", "may", "10-20", "A1"])
def test_other_cells_are_no_times(text):
    assert not is_time(text)


def test_one_day_above_twelve_shows_the_order_of_all():
    assert times("03/04/2021", "13/04/2021")[0].month == 4
    assert times("03/04/2021", "03/14/2021")[0].month == 3
    assert times("03/04/2021", order="mdy")[0].month == 3


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2021", "04/04/2021"], "whether 03/04/2021 has the day or the month first"),
        (["13/04/2021", "04/13/2021"], "day first in 13/04/2021, but the month first in 04/13"),
        (["3:20", "5:00.5"], "row 1.*lacks its hours"),
        (["13/04/21"], "year is in doubt"),
        (["2021-02-28", "2021-02-30"], "row 1, column 't' is '2021-02-30', which is not a date"),
        (["2021-02-28", "soon"], "row 1.*not a date"),
        (["2021-02-28", "14:30"], "row 1.*not a date"),
        (["14:30", "2021-02-28"], "row 1.*not a duration"),
        (["2021-02-28 10:00", "2021-02-28 11:00Z"], "row 1.*has no time zone"),
    ],
)
def test_a_doubtful_time_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        times(*cells)


def test_gaps_keep_their_places():
    found = times(None, "2021-04-03", "", np.nan, "2 Apr 2021", pd.NaT)
    assert found.isna().tolist() == [True, False, True, True, False, True]
    assert (found[1] - found[4]).days == 1


@pytest.mark.parametrize(
    ("last", "text"),
    [
        ("2021-04-06 08:30:15", "days since 2021-04-03"),
        ("2021-04-05", "hours since 2021-04-03 08:00:00"),
        ("2021-04-03 09:00", "minutes since 2021-04-03 08:30:00"),
        ("2021-04-03 08:31", "seconds since 2021-04-03 08:30:15"),
    ],
)
def test_the_unit_and_the_origin_follow_the_span(last, text):
    assert str(Clock.of(times("2021-04-03 08:30:15", last))) == text


MOMENTS = st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2100, 1, 1))


@given(st.lists(MOMENTS, min_size=1, max_size=5))
def test_every_type_of_date_gives_the_same_counts(moments):
    clock = Clock.of(typed := read_times(np.array(moments, "datetime64[us]"), "t"))
    counts = clock.counts(typed, "t")
    assert counts.min() >= 0
    for cells in (moments, [moment.isoformat() for moment in moments]):
        assert clock.counts(times(*cells), "t") == pytest.approx(counts, rel=1e-15)


def test_a_clock_refuses_another_kind_of_time():
    with pytest.raises(InputError, match="with a time zone, but the model takes dates without"):
        Clock.of(times("2021-04-03")).counts(times("2021-04-03T10:00Z"), "t")
    with pytest.raises(InputError, match="but the model takes durations"):
        Clock.of(times("1:00")).counts(times("2021-04-03"), "t")


def test_the_text_of_a_missing_time_is_a_gap():
    cells = np.array(["2026-03-02", "NaT"], "datetime64[D]").astype(str).astype(object)
    assert read_times(cells, "day").isna().tolist() == [False, True]
