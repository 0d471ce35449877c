"""Tables as people save them give the numbers of a clean one, or a message with the cause."""

import csv
import gzip
import io
import pickle
import re
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import CLEAN, NUMBERS, cells, examples
from hypothesis import given
from hypothesis import strategies as st

from gpusr import InputError
from gpusr.tables import header
from gpusr.tables.choosing import read_table
from gpusr.tables.reading import Reading
from gpusr.tables.source import opened
from gpusr.tables.table import Selection

ALIGNED = "  x      y\n  1    2.5\n  2      5\n  4     10\n"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(",", "\t").encode("utf-16-le"),
        *(CLEAN.replace(",", mark) for mark in [";", "\t", "|", " ", " , ", ", ", "  \t"]),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        'x,y\n1,"2,5"\n2,5\n4,10\n',
        ALIGNED,
        '# How it was measured, and by "whom\n#\n#' + ALIGNED,
        "# x,y\n" + CLEAN[4:],
        "# a remark\n" + CLEAN + "# the end\n",
        "Results of the second trial\n" + CLEAN,
        "Results,\n,\n" + CLEAN,
        "Operator,Ada\nSamples,3\n\n" + CLEAN,
        "Results of the trial\n\n" + ALIGNED,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + "\nSource: the trial\n",
        'note,x,y\n"two\n# lines",1,2.5\nb,2,5\nc,4,10\n',
        "kind, in words\tx\ty\na\t1\t2.5\nb\t2\t5\nc\t4\t10\n",
        "\n\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",,\n") + ",,,\n",
        ",x,y\n0,1,2.5\n1,2,5\n2,4,10\n",
        '"x","y"\n"1","2.5"\n2.0,+5\n4e0,1E1',
        'name,x,y\n"a, b",1,2.5\n500,2,5\nc3,4,10\n',
        "kind,x,y\nmean,1,2.5\npeak,2,5\nmean,4,10\n",
        "day,x,y\n2024-01-31 10:00,1,2.5\n2024-02-01 10:00,2,5\n2024-02-02 10:00,4,10\n",
        "day;x;y\n31.01.2024;1;2,5\n01.02.2024;2;5\n02.02.2024;4;10\n",
        "id,x,y\n#1,1,2.5\n#2,2,5\n#3,4,10\n",
        "run,x,y\n2024_01,1,2.5\n2024_02,2,5\n2024_03,4,10\n",
        'x  y  car\n1   2.5\t"ford pinto"\n2   5.\t"buick skylark 320"\n4   10.\t"amc"\n',
        *(
            f"{title}site;x;y;batch no\nplot  7;1;2.5;a\nplot  8;2;5;b\nplot  9;4;10;c\n".replace(
                ";", mark
            )
            for mark in "\t,;|"
            for title in ("", "Trial  2\n")
        ),
        "x\tthe note\ty\n1\ta  b, c\t2,5\n2\td  e, f\t5\n4\tg  h, i\t10\n",
        "x y\n1.0D+00 .25d1\n2D+00 5.0D0\n0.4000D+001 100.D-01\n",
        "x;y\n1,0D+00;2,5D0\n2;5\n4;1,0D1\n",
        "well,x,y\n1D2,1,2.5\n3D4,2,5\n2D11,4,10\n",
        *(
            "colour,x,y\n#ff8800,1,2.5\n#FA0,2,5\n# no\n#00ff0080,4,10\n".replace(",", m)
            for m in ",\t "
        ),
        "tag,x,y\n#python,1,2.5\n#rust,2,5\n# a remark\n#go,4,10\n",
        "id,x,y\nA01,1,2.5\n#A02,3,9\nA03,2,5\nA04,4,10\n#bad,5,5\n",
        "id,x,y\n#A00,3,9\nA01,1,2.5\nA03,2,5\nA04,4,10\n",
        "colour,x,y\nred,1,2.5\n#FF8800,2,5\nblue,4,10\n",
        "id,x,y\nA00121,1,2.5\n#A00122,3,9\nA00123,2,5\nA00124,4,10\n",
        "#Feb 2024\n#" + ALIGNED,
        "Report 2024\ntag,x,y\n#py,1,2.5\n#go,2,5\n#c,4,10\n",
        "part,x,y\n1.0412-101,1,2.5\n1.0412-102,2,5\n1.0413-205,4,10\n",
        "#bad ra dec\n#face of the rock\n" + ALIGNED,
        "name,x,y\na,1,2.5\n#b,3,3\nc,2,5\nd,4,10\n",
        '{"run": 3}\n' + CLEAN,
        "day,x,y\n2024-01-01,1,2.5\n#2024-01-02,3,9\n2024-01-03,2,5\n2024-01-04,4,10\n",
        "x,y\n1,2.5\n#3,9\n2,5\n4,10\n",
        "x,y\n0,***\n1,2.5\n*,3\n2,5\n4,10\n",
        "Model:   y = k*x + e\n\nObservations:  3\n\nData:" + ALIGNED,
        "%" + ALIGNED,
        "k,x,y\n#1,1,2.5\n#2,2,5\n2nd blank,4,10\n",
        pytest.param("x,y\n" + "#3,9\n" * 1000 + CLEAN[4:], id="a long block commented out"),
        "x,y,Start,Increment,\nVolt,Volt,-1e-02,2e-04\n1,2.5,\n2,5,\n4,10,\n",
        "User: Ada\nPixels: 3\n[Data]\n# x y\n1 2.5\n2 5\n4 10\n",
        ALIGNED + "The table ends with this line\n",
        "x\tday\ty\n1\t1 Jan 2024\t2,5\n2\t2 Jan 2024\t5\n4\t3 Jan 2024\t10\n",
    ],
)
def test_tables_as_people_save_them(read, content):
    assert cells(read(content)) == NUMBERS


@examples(60)
@given(
    delimiter=st.sampled_from([",", ";", "\t", "|", " ", "aligned"]),
    comma=st.booleans(),
    named=st.booleans(),
    labelled=st.booleans(),
    shape=st.tuples(st.integers(2, 40), st.integers(2, 6)),
    digits=st.sampled_from([0, 1, 2, 6]),
    seed=st.integers(0, 1000),
)
def test_any_dialect_gives_the_same_numbers(
    read, delimiter, comma, named, labelled, shape, digits, seed
):
    rng = np.random.default_rng(seed)
    values = np.round(rng.normal(0, 10.0 ** rng.integers(4, size=shape[1]), shape), digits)
    mark = "," if comma and delimiter != "," else "."
    rows = [[f"{value:.{digits}f}".replace(".", mark) for value in row] for row in values]
    rows = [[f"column {i}" for i in range(shape[1])]] * named + rows
    rows = [[rng.choice(["a b", "it's", "c, d", "e"])] * labelled + row for row in rows]
    file = io.StringIO()
    if delimiter == "aligned":
        quoted = ([f'"{c}"' if " " in c else c for c in row] for row in rows)
        file.writelines("".join(cell.rjust(15) for cell in row) + "\n" for row in quoted)
    else:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    try:
        table = read(file.getvalue(), "-1")
    except InputError as error:
        # Between spaces, a decimal comma looks as much like a delimiter.
        assert delimiter in (" ", "aligned") and mark == "," and "--decimal" in str(error)
        table = read(file.getvalue(), "-1", decimal=",")
    np.testing.assert_array_equal(np.column_stack([table.X, table.y]), values)


def test_every_digit_is_kept(read):
    values = np.random.default_rng(0).normal(size=(500, 2)) * [1e-200, 1e200]
    table = read("x,y\n" + "".join(f"{x!r},{y!r}\n" for x, y in values.tolist()))
    np.testing.assert_array_equal(np.column_stack([table.X, table.y]), values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "T (°C)", "µm", "Größe in m²"])
def test_names_survive_the_common_encodings(read, encoding, name):
    table = read(CLEAN.replace("x", name).encode(encoding))
    assert list(table.X) == [name]
    assert any("--encoding" in notice for notice in table.notices) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("content", "words", "setting", "expected"),
    [
        ("x;y\n1,250;2\n2,500;5\n", "--decimal", {"decimal": ","}, [1.25, 2.5]),
        ("x;y\n1,250;2\n2,500;5\n", "--decimal", {"decimal": "."}, [1250, 2500]),
        ("x;y\n1.250;2\n900;5\n", "--decimal", {"decimal": ","}, [1250, 900]),
        ("x;y\n1.250;2,5\n1.000,5;5\n", "--decimal", {"decimal": ","}, [1250, 1000.5]),
        ("x,y\nm,s\n1,2\n3,4\n", "--header-row 1, or --header-row 2", {"header_row": 1}, [1, 3]),
        ("x,y\nm,s\nin,out\n1,2\n3,4\n", "1, or --header-row 2, or", {"header_row": 1}, [1, 3]),
        ("x,y\n1,m/s\n1,2\n3,4\n", "units: give --header-row 1", {"header_row": 1}, [1, 3]),
        pytest.param(
            "x;y\n" + "987;1\n" * 20_000 + "1.065;2\n",
            "'1.065'.*--decimal",
            {"decimal": ","},
            [987] * 20_000 + [1065],
            id="late",
        ),
        ("a,b\nx,y\n1,2\n3,4\n", "--header-row 1, or --header-row 2", {"header_row": 2}, [1, 3]),
        ("x,2020,y\n1,7,2\n3,7,4\n", None, {}, [1, 3]),
        ("x;y\n1 250;2\n2 500,5;5\n", "--decimal", {"decimal": ","}, [1250, 2500.5]),
        ("x y\n" + "0,20 4,64\n1,07 11,70\n" * 200, None, {"decimal": ","}, [0.2, 1.07] * 200),
        ("x:y\n1:2\n3:4\n", "no rows of numbers", {"delimiter": ":"}, [1, 3]),
        ("x,y,ѓ\n1,2,0\n3,4,0\n".encode("cp1251"), None, {"encoding": "cp1251"}, [1, 3]),
    ],
)
def test_an_ambiguity_names_the_flag_that_resolves_it(read, content, words, setting, expected):
    if words:
        with pytest.raises(InputError, match=words):
            read(content)
    assert read(content, **setting).X["x"].tolist() == expected


def test_a_table_without_names(read):
    table = read("1 2.5 7\n2 5 7\n\n", "2")
    assert (cells(table), table.unnamed_width) == ({"x0": [1, 2], "x2": [7, 7], "x1": [2.5, 5]}, 3)
    assert "x0 to x2" in table.notices[0]
    assert cells(read("A title\n1,2\n3,4\n", "-1", header_row=0)) == {"x0": [1, 3], "x1": [2, 4]}
    assert cells(read("0,1,2\n5,6,7\n", "2", header_row=1)) == {"0": [5], "1": [6], "2": [7]}


@pytest.mark.parametrize("delimiter", ["\t", ",", ";", " "])
def test_a_preamble_above_a_table_without_names(read, delimiter):
    preamble = "Spectrometer Data File\nUser: Ada\nNumber of Pixels: 3\n>>>>>Begin Data<<<<<\n"
    table = read(preamble + CLEAN[4:].replace(",", delimiter), "2")
    assert cells(table) == {"x0": NUMBERS["x"], "x1": NUMBERS["y"]}
    assert table.notices[0].endswith("row 1, 2, 3, 4")


@pytest.mark.parametrize("title", ["w [rad/s]", "speed of the wheel", "w"])
def test_a_title_with_spaces_above_one_column(tmp_path, title):
    (path := tmp_path / "one.csv").write_text(f"{title}\n1.5\n2.5\n")
    with opened(path, Reading()) as source:
        assert source.names == [title]
        assert source.column(next(source.blocks), 0).values.tolist() == [1.5, 2.5]


@examples(300)
@given(
    delimiter=st.sampled_from([",", ";", "\t", "|", "  "]),
    preamble=st.sampled_from(
        ["", "A title\n", "User:,Ada\n[Data]\n", "Serial,12345\nRange,0,10\nData\n", "Runs,3\n\n"]
    ),
    names=st.sampled_from(["", "k,x,y\n", "k,x,y\n-,m,s\n", "k,x,y\n-,V,V\n", "# k,x,y\n"]),
    label=st.sampled_from(["a", "2024-01-31", "10:00"]),
)
def test_advice_on_the_header_leads_to_the_numbers(read, delimiter, preamble, names, label):
    rows = "".join(f"{label},{i}.5,{-i}\n" for i in range(8))
    content = (preamble + names + rows).replace(",", delimiter)
    try:
        tables = [read(content, "-1")]
    except InputError as error:
        advised = re.findall(r"--header-row (\d+)", str(error))
        tables = [read(content, "-1", header_row=int(row)) for row in advised]
    assert tables
    for table in tables:
        assert np.column_stack([table.X, table.y]).tolist() == [[i + 0.5, -i] for i in range(8)]


def test_stars_stay_labels(tmp_path):
    (path := tmp_path / "t.csv").write_text("p,x,y\n*,1,2\n***,2,4\n")
    assert read_table(path, Selection(["y"], labels=["p"]), Reading()).X["p"].tolist() == [
        "*",
        "***",
    ]


@pytest.mark.parametrize("gap", ["", " ", "NA", "NaN", "nan", "?", "#N/A", "n/a"])
def test_incomplete_rows_and_text_are_left_out_and_counted(read, gap):
    table = read(f"x,y,kind\n{gap},7,a\n1,2.5,{gap}\n\n2,5,b\n3,{gap},c\n4,10,d\n")
    assert cells(table) == NUMBERS
    assert table.notices == [
        "Left out 1 column(s) of text: 'kind'. To use one, name it in --categorical or --groups",
        "Left out 2 incomplete row(s) of 5 (gaps: 1 in 'y', 1 in 'x'): row 2, 6",
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("x,y\n1,inf\n", "row 2, column 'y' is 'inf'"),
        ("\nx,y\n1,2\n\noops,4\n", "row 5, column 'x' is 'oops'"),
        ("id,x,y\na,1,2\nb,no,no\nc,3,4\n", "row 3, column 'y' is 'no'"),
        ("id,x,y\na,ND,ND\nb,1,2\nc,3,4\n", "rows 1 to 2 hold only words.*give --header-row 1$"),
        ("t,x,y\n1.5,2\n2.5,4\n", "row 2 has 2 cell"),
        ("x,y\noops,2\n3,4\n5,6\n", "row 2, column 'x' is 'oops'"),
        ("x,y\n1,2\n#DIV/0!,4\n", "row 3, column 'x' is '#DIV/0!'"),
        ("x,y\n12%,2\n15%,4\n", "'12%', not a finite number. Save the column as plain"),
        ("x;y\n1,5;2.25\n2,5;4.5\n", "'1,5'.*--decimal"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cell"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "row 1 has 2 cell.*--decimal"),
        ("x y z\n1 2 3\n4   6\n7 8 9\n", "row 3 has 2 cell"),
        ('x,y,note\n1,2,"a\n3,4,b\n5,6,c\n', "quote in row 2 is not closed"),
        ("x,x,y\n1,2,3\n", "'x' is used 2 times"),
        ("0,1,2\n5,6,7\n", "names or data"),
        ("x,yy\n1,2\n", "unknown target column 'y'; did you mean 'yy'"),
        ("x,y (m/s)\n1,2\n", r"did you mean 'y \(m/s\)'"),
        ("name,y\na,2\n", "no column of numbers"),
        ("x,y\n1,a\n2,b\n", "'y' holds text"),
        ("x,z,y\n1,,2\n,2,4\n3,,4\n", "every row has a gap.*--exclude"),
        ("x,y\n", "no rows"),
        ("name,x,y\na,1,2\nb,2,4\nTotal,3,6\n", "row 4 is labelled 'Total'"),
        ("n,x,y\na,1,2\nb,2,4\nMean,1.5,3\nSD,1,2\nCount,2,2\n", "row 4 is labelled 'Mean'"),
        ('"x" "y"\n"1" 1 2\n"2" 2 4\n', "add a name for the labels"),
        ("", "empty"),
        (bytes(range(256)) * 20, "--encoding"),
        ("x;y\n1;1,5\n2;-\n3;4,5\n", "row 3, column 'y' is '-'"),
        ("x,y\n1.5,2\nTRUE,4\n2.5,1\n", "row 3, column 'x' is 'TRUE'"),
        ("x,y\nTRUE,2\nFALSE,4\n", "besides the target.*TRUE and FALSE: 'x'.*--features"),
        ('[{"x": 1, "y": 2}, {"x": 2, "y": 4}]', "it is JSON: .*JSON Lines"),
        ('{"x": {"0": 1}, "y": {"0": 2}}\n', "it is JSON: "),
        ("[1, 2]\n[2, 4]\n", "it is JSON: "),
        ('{"x": 1, "y": 2}\n{"x": "one", "y": 4}\n', "one type of value for each key"),
        (gzip.compress(CLEAN.encode(), mtime=0), "end its name in .gz"),
        (b"\x89HDF\r\n\x1a\n" + bytes(100), "HDF5"),
        (pickle.dumps([1, 2]), "a pickle"),
    ],
)
def test_a_bad_table_is_explained(read, content, words):
    with pytest.raises(InputError, match=f"t.csv: .*{words}"):
        read(content)


def test_columns_are_chosen_by_name_or_position(read):
    table = 'id,"a, b",3,w,y\n9,1,2,1,5\n8,,4,0.5,6\n'
    assert list(read(table, features=["a, b", "id,w"]).X) == ["a, b", "id", "w"]
    assert cells(read(table, "3", exclude=["1,2", "-1"])) == {"w": [1, 0.5], "3": [2, 4]}
    assert cells(read(CLEAN.replace("\n", ",\n"), "-1")) == NUMBERS
    weighted = read(table, exclude=["2"], weights="w")
    assert (list(weighted.X), weighted.weights.tolist()) == (["id", "3"], [1, 0.5])
    for words, choice in [
        ("positions run from 1 to 5", {"target": "0"}),
        ("did you mean 'id'", {"exclude": ["idd"]}),
        ("'y' is the target", {"features": ["y"]}),
    ]:
        with pytest.raises(InputError, match=words):
            read(table, **choice)
    with pytest.raises(InputError, match="weight in row 3 is negative"):
        read("x,w,y\n1,1,1\n2,-1,2\n", weights="w")


def test_every_comment_among_the_data_is_counted(read):
    assert read("x,y\n#a,1\n1,2\n# b\n3,4\n").notices == [
        "Skipped 2 comment(s) among the data: row 2, 4"
    ]


def test_a_typed_name_may_differ_in_case_unless_that_tells_columns_apart(read):
    assert read("x,Y\n1,2\n").notices == ["Took 'y' for the column 'Y'"]
    assert read("Y,y\n1,2\n").y.tolist() == [2]
    with pytest.raises(InputError, match="unknown target column 'ab'"):
        read("Ab,aB\n1,2\n", "ab")


def test_a_column_is_judged_on_all_of_its_blocks(read, monkeypatch):
    monkeypatch.setattr(header, "block_rows", lambda width: 10)
    rows = [f"{i},{i if i > 300 else ''},{i}\n" for i in range(400)]
    assert read("x,late,y\n" + "".join(rows)).X["late"].tolist() == list(range(301, 400))
    with pytest.raises(InputError, match="row 402, column 'x' is 'oops'"):
        read("x,late,y\n" + "".join(rows) + "oops,1,1\n")


def test_a_delimiter_that_explains_every_line_beats_runs_of_spaces(read):
    table = read("site\tx\ty\tbatch no\nplot  7\t1\t2\t5\nplot  8\t2\t4\t3\nplot  9\t3\t6\t9\n")
    assert cells(table) == {"x": [1, 2, 3], "batch no": [5, 3, 9], "y": [2, 4, 6]}


@pytest.mark.parametrize("notes", [("ok", "1,3", "ok"), ("2,4", "1,3", "ok"), ("2,4", "1,3", "5")])
@pytest.mark.parametrize(("delimiter", "grouping", "decimal"), [",,.", ";.,"])
def test_notes_do_not_make_thousands_into_decimals(read, notes, delimiter, grouping, decimal):
    rows = [["x", "y", "note"], *zip(["1,200", "950", "2,500"], "215", notes, strict=True)]
    quoted = ([f'"{cell}"'.replace(",", grouping) for cell in row] for row in rows)
    content = "".join(delimiter.join(row) + "\n" for row in quoted)
    for exclude in ([], ["note"]):
        with pytest.raises(InputError, match=f"'1{grouping}200'.*--decimal"):
            read(content, exclude=exclude)
    assert read(content, exclude=["note"], decimal=decimal).X["x"].tolist() == [1200, 950, 2500]


@pytest.mark.parametrize("gap", [" ", "    "])
def test_decimal_commas_do_not_explain_a_table_that_has_spaces_between_its_columns(read, gap):
    rows = "k x y\n" + "a|b 3,6312e+02 8,6574e+02\nc|d 1,6245e+02 8,2514e+02\n" * 200
    assert read(rows.replace(" ", gap)).X["x"].tolist() == [363.12, 162.45] * 200


def test_a_column_of_numbers_is_evidence_for_the_others(read):
    assert read("x;y\n1,250;2,5\n987;5\n").X["x"].tolist() == [1.25, 987]
    assert read("x,y\n1.250,2.5\n987,5\n").X["x"].tolist() == [1.25, 987]
    assert read("x;y\n1.250;2.5\n2.500;5\n").X["x"].tolist() == [1.25, 2.5]
    table = read('x,y\n"1,250","2,5"\n"2,500",5\n')
    assert table.X["x"].tolist() == [1.25, 2.5]
    assert "Read '1,250' in 'x' as 1.25" in table.notices[0]
    assert read("x;y\n" + "1;2\n" * 20_000 + "1,5;2\n").X["x"].iloc[-1] == 1.5
    assert cells(read('id,x,y\n"1,200","1,5",1\n950,2,3\n', exclude=["id"]))["x"] == [1.5, 2]


def test_a_doubt_about_thousands_holds_between_tabs_and_far_down(read):
    for content in ("x\ty\n950\t2,5\n1,250\t3\n", "x\ty\n950\t2\n1.250\t3\n"):
        assert "as 1.25. If its mark groups thousands" in read(content).notices[0]
    with pytest.raises(InputError, match=r"row 20002, column 'x' is '1,250'.*--decimal"):
        read("x,y\n" + '950,"2,5"\n' * 20_000 + '"1,250",2\n')


def test_the_row_numbers_of_pandas_are_no_feature_unless_they_are_named(read):
    content = ",Unnamed: 0.1,Unnamed: 0,x,y\n0,0,0,1,2.5\n1,1,,2,5\n2,2,2,4,10\n"
    table = read(content)
    assert cells(table) == NUMBERS
    assert "'Unnamed: 0.1', 'Unnamed: 0'. To use one, name it in --features" in table.notices[1]
    assert cells(read(content, features=["Unnamed: 0"])) == {"Unnamed: 0": [0, 2], "y": [2.5, 10]}
    assert read(content, "Unnamed: 0.1").y.tolist() == [0, 1, 2]


def test_a_table_of_truth_values_alone(read):
    content = "a,y\nTRUE,false\nFALSE,true\n,TRUE\n"
    assert cells(read(content, features=["a"])) == {"a": [1, 0], "y": [0, 1]}
    with pytest.raises(InputError, match="row 3, column 'a' is 'maybe'"):
        read("a,y\nTRUE,1\nmaybe,2\nFALSE,3\n", features=["a"])


def test_running_out_of_memory_is_put_down_to_the_table(read, monkeypatch):
    monkeypatch.setattr(np, "concatenate", Mock(side_effect=MemoryError))
    with pytest.raises(InputError, match=r"t\.csv: out of memory while reading it\. Use fewer"):
        read(CLEAN)
