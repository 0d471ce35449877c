"""Every format of file gives the numbers of a clean CSV file."""

import datetime
import gzip
import io
import json
import math
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from helpers import CLEAN, NUMBERS, cells
from pyarrow import parquet

from gpusr import InputError
from gpusr.tables.choosing import read_table
from gpusr.tables.reading import Reading
from gpusr.tables.table import Selection


def test_stdin_and_gzip(read, monkeypatch):
    assert cells(read(gzip.compress(CLEAN.encode()), name="t.csv.gz")) == NUMBERS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert cells(read_table(Path("-"), Selection(["y"]), Reading())) == NUMBERS


def test_a_workbook(read, tmp_path):
    book = openpyxl.Workbook()
    sheet, day = book.create_sheet("Data"), datetime.date(2024, 1, 31)
    rows = [[day, 1, 2.5], [day, "2", 5], [], [day, "#N/A", 7], [day, 4, 10]]
    for row in [["Results"], [], [" day ", "x", "y"], *rows]:
        sheet.append([None, *row])
    book.create_sheet("Read me").append(["How it was measured"])
    book.save(tmp_path / "t.XLSX")
    table = read(None, name="t.XLSX")
    assert cells(table) == NUMBERS
    assert table.notices[-1].endswith("row 7")
    book.create_sheet("Notes").append(["samples", 4])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="'Data', 'Notes': choose one with --sheet"):
        read(None, name="t.xlsx")
    for sheet in ("Data", "2"):
        assert cells(read(None, name="t.xlsx", sheet=sheet, decimal=",")) == NUMBERS
    with pytest.raises(InputError, match="did you mean 'Data'"):
        read(None, name="t.xlsx", sheet="data")


def test_parquet(read, tmp_path):
    frame = pd.DataFrame(
        {
            "x": pd.array([1, 2, None, 4], "Int64"),
            "kind": pd.Categorical(list("abcd")),
            "day": pd.date_range("2024-01-31", periods=4),
            "y": [Decimal("2.5"), Decimal(5), Decimal(7), Decimal(10)],
        },
        index=[7, 3, 9, 1],
    )
    frame.to_parquet(tmp_path / "t.parquet")
    assert cells(read(None, name="t.parquet")) == NUMBERS


def test_a_named_index_of_even_steps_is_a_column_of_a_parquet_file(read, tmp_path):
    frame = pd.DataFrame({"y": np.arange(9000.0)}, index=pd.RangeIndex(5, 45_005, 5, name="t"))
    frame.to_parquet(tmp_path / "t.parquet")
    assert cells(read(None, name="t.parquet")) == cells(read(frame.to_csv()))
    # The metadata of a table that was filtered afterwards no longer hold.
    parquet.write_table(pa.table(frame.assign(x=1.0))[:10], tmp_path / "t.parquet")
    assert list(read(None, name="t.parquet").X) == ["x"]


@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("s"), pa.duration("s")], ids=str)
def test_a_date_beyond_pythons_is_text(read, tmp_path, kind):
    far = pa.array([2**31 - 1 if kind == pa.date32() else 2**50] * 3, kind)
    parquet.write_table(pa.table({"day": far, **NUMBERS}), tmp_path / "t.parquet")
    assert cells(read(None, name="t.parquet")) == NUMBERS


def test_json_lines_as_python_writes_them(tmp_path):
    rows = [
        {"k": label, "x": x, "y": 2 * x, "limit": math.inf}
        for x, label in enumerate(["pH: NaN", 'a\\": NaN', math.nan])
    ]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = read_table(path, Selection(["y"], ["x"], labels=["k"]), Reading())
    assert cells(table) == {"k": ["pH: NaN", 'a\\": NaN'], "x": [0, 1], "y": [0, 2]}


@pytest.mark.parametrize("name", ["t.arff", "t.txt"])
def test_arff(read, name):
    head = "% A trial\n@RELATION trial\n@attribute kind {a,b}\n@attribute x real\n"
    content = head + "@attribute y numeric\n@data\na,1,2.5\nb,?,3\nb,2,5\n?,4,10\n"
    assert cells(read(content, name=name)) == NUMBERS
    for damaged in (content.replace("{a,b}", "string"), head, content + "c,1,2\n", content + "a\n"):
        with pytest.raises(InputError, match="ARFF that SciPy cannot read"):
            read(damaged, name=name)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz"])
def test_a_damaged_file_is_named(read, name):
    with pytest.raises(InputError, match=f"{name}: .*(damaged|gzip)"):
        read(CLEAN, name=name)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet", "t.jsonl"])
@pytest.mark.parametrize("copies", [1, 4000])
def test_true_and_false_are_one_and_zero_where_they_are_named(read, tmp_path, name, copies):
    frame = pd.DataFrame({"on": [True, False, True], **NUMBERS})
    frame, path = pd.concat([frame] * (1 if "xlsx" in name else copies)), tmp_path / name
    {
        "t.csv": lambda: frame.to_csv(path, index=False),
        "t.xlsx": lambda: frame.to_excel(path, index=False),
        "t.parquet": lambda: frame.to_parquet(path, index=False),
        "t.jsonl": lambda: frame.to_json(path, orient="records", lines=True),
    }[name]()
    table, ones = read(None, name=name), frame["on"].astype(float).tolist()
    assert cells(table) == frame[["x", "y"]].to_dict("list")
    assert table.notices[0].startswith("Left out 1 column(s) of TRUE and FALSE: 'on'. To use one")
    assert read(None, name=name, features=["on"]).X["on"].tolist() == ones
    assert read(None, "on", name=name).y.tolist() == ones
    assert read(None, name=name, weights="on").weights.tolist() == ones


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.ndjson.gz"])
def test_json_lines(read, name):
    lines = (
        b'{"x": 1, "y": 2.5, "k": "a"}\n{"y": 5, "x": 2}\n{"y": 7, "x": NaN}\n{"x": 4, "y": 1e1}\n'
    )
    assert cells(read(gzip.compress(lines) if "gz" in name else lines, name=name)) == NUMBERS


def test_numpy_files(read, tmp_path):
    def saved(array, target="-1", save=np.save):
        with (tmp_path / "t.npy").open("wb") as file:
            save(file, array)
        return read(None, target, name="t.npy")

    array = np.column_stack([*NUMBERS.values()])
    for each in (array, array.astype(">f4"), np.asfortranarray(array)):
        table = saved(each)
        assert (cells(table), table.unnamed_width) == ({"x0": [1, 2, 4], "x1": [2.5, 5, 10]}, 2)
    assert cells(saved(np.rec.fromarrays([*NUMBERS.values()], names="x,y"), "y")) == NUMBERS
    for words, arguments in {
        r"shape \(1, 3, 2\)": [array[None]],
        "not a NumPy array of real numbers": [array.astype(object)],
        "array of real numbers": [array * 1j],
        "npz archive: save one array": [array, "-1", np.savez],
    }.items():
        with pytest.raises(InputError, match=words):
            saved(*arguments)


@pytest.mark.parametrize("rows", [5, 9000])
def test_integers_that_float64_cannot_tell_apart_get_a_warning(read, tmp_path, rows):
    for step, warns in ((7, True), (10**12 + 1, False)):
        frame = pd.DataFrame({"t": 1_700_000_000 * 10**9 + step * np.arange(rows), "y": 1.5})
        frame.to_parquet(tmp_path / "t.parquet")
        for table in (read(frame.to_csv(index=False)), read(None, name="t.parquet")):
            assert table.X["t"].tolist() == frame["t"].astype(float).tolist()
            assert any("'t' holds integers that" in each for each in table.notices) == warns
