"""A long text is read in bulk, with the result of reading it line by line."""

from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pytest
from helpers import cells, examples
from hypothesis import given
from hypothesis import strategies as st

from gpusr import InputError
from gpusr.tables import header, text

ODD_CELLS = [
    "",
    " ",
    "NA",
    "nAn",
    "-nan",
    " 3 ",
    '"4"',
    "+1e3",
    "1_0",
    "inf",
    "1.0D1",
    "TRUE",
    "word",
]
ODD_CELLS += ['"two\nlines"', ' "5"', '"open', "1,5", "1.065", "#fff", "−2", "Total", "0x1F"]
ODD_LINES = ["", "# a remark", "#a,1,2", ",,", "a footer", "1,2", "1,2,3,", "1,2,3,4", "NA,NA,NA"]


@examples(300)
@given(
    delimiter=st.sampled_from([",", ";", "\t", " "]),
    label=st.sampled_from(["7", "site", '"a, b"']),
    whole=st.booleans(),
    odd_cells=st.lists(
        st.tuples(st.integers(40, 119), st.integers(0, 2), st.sampled_from(ODD_CELLS)), max_size=2
    ),
    odd_lines=st.lists(st.tuples(st.integers(40, 120), st.sampled_from(ODD_LINES)), max_size=2),
    ending=st.sampled_from(["", "\n"]),
)
@pytest.mark.slow
def test_reading_in_bulk_changes_nothing(
    read, delimiter, label, whole, odd_cells, odd_lines, ending
):
    mark = "" if whole else ",5" if delimiter == ";" else ".5"
    rows = [[label, f"{i}{mark}", f"{2 * i}"] for i in range(120)]
    for row, column, cell in odd_cells:
        rows[row][column] = cell
    lines = [delimiter.join(row) for row in [["k", "x", "y"], *rows]]
    for row, line in odd_lines:
        lines.insert(row + 1, line.replace(",", delimiter))

    def outcome():
        try:
            table = read("\n".join(lines) + ending, delimiter=delimiter)
        except InputError:
            return "refused"
        # A doubt about a mark rests on the rows up to the end of its block.
        return cells(table), [each for each in table.notices if "groups thousands" not in each]

    with (
        patch.multiple(
            text, _SAMPLE_LINES=9, _STRETCH=200, _SHORT_STRETCH=30, _STRETCH_PER_COLUMN=0
        ),
        patch.multiple(header, _HEAD_ROWS=9, block_rows=lambda width: 10),
    ):
        with patch.object(text, "columns_of", wraps=text.columns_of) as in_bulk:
            found = outcome()
        with patch.object(text, "columns_of", return_value=None):
            assert found == outcome()
    assert in_bulk.called


def test_a_long_table_is_read_in_bulk_with_every_digit_and_row_number(read, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30_000, 2)), columns=["x", "y"])
    frame["name"] = [f"row {i}, so far" for i in range(len(frame))]
    frame.loc[20_000, "x"] = np.nan
    by_line = Mock(wraps=header._is_filled)
    monkeypatch.setattr(header, "_is_filled", by_line)
    content = frame.to_csv(index=False)
    table = read(content)
    assert cells(table) == frame.dropna()[["x", "y"]].to_dict("list")
    assert table.notices[-1].endswith("row 20002") and by_line.call_count < 5000
    with pytest.raises(InputError, match="row 30002, column 'y' is 'oops'"):
        read(content + "1,oops,a\n")
    with pytest.raises(InputError, match="row 30002 is labelled 'Total'"):
        read(content + "1,2,Total\n")
