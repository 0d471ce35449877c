"""Files with dates, limits, errors in features and gaps, in the commands and in studies."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import results

from gpusr import InputError

DAYS = pd.date_range("2026-01-03", periods=24, freq="5D")
DECAY = "A*exp(-k*Date)"


@pytest.fixture
def decay(tmp_path, monkeypatch, rng):
    """A table of dates, and of concentrations of which a third are limits."""
    monkeypatch.chdir(tmp_path)
    values = 8 * np.exp(-0.055 * 5 * np.arange(24)) * rng.normal(1, 0.03, 24)
    table = pd.DataFrame({"Date": DAYS, "c": [round(v, 4) if v > 0.1 else "<0.1" for v in values]})
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "dmy.csv", "de.csv", "t.jsonl"])
def test_dates_and_limits_are_the_same_in_every_kind_of_file(read, decay, name):
    text = decay.astype({"c": str})
    decay.to_excel("t.xlsx", index=False)
    text.to_parquet("t.parquet")
    text.to_json("t.jsonl", orient="records", lines=True, date_format="iso")
    decay.to_csv("dmy.csv", index=False, date_format="%d/%m/%Y")
    german = text.assign(c=text.c.str.replace(".", ",").str.replace("<", "≤ "))
    german.to_csv("de.csv", sep=";", index=False, date_format="%d.%m.%Y")
    expected, found = read(None, "c"), read(None, "c", name=name)
    assert (found.X.Date == DAYS).all() and (found.y == expected.y).all()
    assert found.censored.tolist() == [0] * 16 + [-1] * 8


def test_dates_are_features_if_they_are_named_or_alone(read):
    text = "day,x,y\n2026-01-01,1,2\n2026-01-05,2,>4\n"
    assert [*read(text).X] == ["x"] and "of dates or times: 'day'" in read(text).notices[0]
    assert [*read(text, features=["day", "x"]).X] == ["day", "x"]
    assert [*read(text, exclude=["x"]).X] == ["day"] and read(text).censored.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,y\n03/04/2021,1\n03/05/2021,2\n", "set --date-order to dmy or mdy"),
        ("t,y\n2021-04-03,1\n2021-04-04,2\n2021-04-31,3\n", "row 4, column 't' is '2021-04-31'"),
        ("x,y\n1,1\n2,2\n3,<LOD\n", "row 4.*write the limit"),
        ("x,y\n1,1\n2,2\n<3,3\n", "row 4.*Only the target may hold limits"),
        ("x,y\n1,2021-04-03\n2,2021-04-04\n", "can only be a feature"),
    ],
)
def test_a_doubtful_cell_is_refused_with_its_remedy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_model_of_dates_and_limits_predicts_scores_and_inverts(gpusr, decay):
    fit = "fit", "t.csv", "--target", "c", "--template", DECAY, "--output", "m.json"
    status, out, _ = gpusr(*fit, "--test-fraction", 0.2, "--report", "r.html", "--json")
    found = json.loads(out)
    assert status == 0 and found["parameters"]["k"]["value"] == pytest.approx(0.055, rel=0.02)
    assert found["test_r2"] > 0.99 and "Date is in days since 2026-01-03" in found["notes"]
    decay[["Date"]].to_csv("dates.csv", index=False)
    predicted = [*map(float, gpusr("predict", "m.json", "dates.csv")[1].split()[1:])]
    assert predicted == pytest.approx(8 * np.exp(-0.275 * np.arange(24)), rel=0.1)
    decay[4:].to_csv("later.csv", index=False)
    out = gpusr("score", "later.csv", "--target", "c", "m.json", "1 + 0*Date", "--json")[1]
    saved, flat = json.loads(out)["formulas"]
    assert saved["r2"] > 0.99 and saved["probability"] > 0.99 > flat["probability"]
    assert "in days since 2026-01-03, = 3" in gpusr("invert", "m.json", 1)[1]


def test_predict_waits_for_the_date_that_shows_the_order(gpusr, decay):
    gpusr("fit", "t.csv", "--target", "c", "--template", DECAY, "--output", "m.json")
    dates = pd.DataFrame({"Date": pd.date_range("2026-02-01", "2026-02-14", freq="min")})
    dates.to_csv("iso.csv", index=False)
    dates.to_csv("dmy.csv", index=False, date_format="%d/%m/%Y %H:%M")
    assert gpusr("predict", "m.json", "dmy.csv")[1] == gpusr("predict", "m.json", "iso.csv")[1]


@pytest.fixture
def gaps(tmp_path, monkeypatch, rng):
    """A table whose target is larger where `a` has a gap."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"a": rng.uniform(1, 5, 120), "b": rng.uniform(1, 5, 120), "db": 0.01})
    table.loc[::4, "a"] = np.nan
    table["y"] = 2 * table.b + 7 * table.a.isna() + rng.normal(0, 0.1, 120)
    table.to_csv("t.csv", index=False)
    return table


def test_a_notice_says_when_the_rows_left_out_differ(read, gaps):
    assert "'y' has the mean 1" in read(None).notices[1] and "--missing" in read(None).notices[1]
    assert len(read(gaps.assign(y=gaps.b).to_csv(index=False)).notices) == 1


def test_the_notice_gives_the_shares_of_a_class(gpusr, gaps):
    gaps.assign(y=np.where(gaps.a.isna() | (gaps.index % 4 == 1), "bad", "ok")).to_csv("t.csv")
    err = gpusr("fit", "t.csv", "--target", "y", "--classify", "--generations", 1)[2]
    assert "'y' is 'bad' in 100% of them, against 33%" in err


def test_a_model_that_fills_gaps_predicts_and_scores_every_row(gpusr, gaps):
    flags = "--missing", "fill", "--feature-sigma", "b=db", "--generations", 20, "--seed", 0
    _, out, err = gpusr("fit", "t.csv", "--target", "y", *flags, "--output", "m.json")
    assert "`a is missing`" in out and "120 rows of 3 feature(s)" in err
    predicted = [*map(float, gpusr("predict", "m.json", "t.csv")[1].split()[1:])]
    assert predicted == pytest.approx(gaps.y, abs=0.4)
    _, out, err = gpusr("score", "t.csv", "--target", "y", "m.json", "--json")
    assert json.loads(out)["formulas"][0]["r2"] > 0.99 and "Left out" not in err


def test_a_study_fills_gaps_or_reports_the_rows_that_it_leaves_out(gpusr, gaps, study, tmp_path):
    head = "problems: [{table: t.csv, target: y, feature_sigma: {b: db}}]\nseeds: 1\n"
    head += "search: {generations: 10}\nbaselines: [linear]\n"
    assert gpusr("run", study(head), "--output", "plain")[0] == 0
    assert "the rows left out differ" in (tmp_path / "plain" / "report.html").read_text()
    assert gpusr("run", study(head + "grid: {missing: [null, fill]}"), "--output", "both")[0] == 0
    rows = results(tmp_path / "both")
    assert ["is missing" in row["formula"] for row in rows] == [False, True, False]
    assert min(float(row["test_r2"]) for row in rows) > 0.99


def test_a_study_takes_dates_limits_and_a_tolerance(gpusr, decay, study, tmp_path):
    text = f"problems: [{{table: t.csv, target: c}}]\nseeds: 1\nsearch: {{template: {DECAY}}}\n"
    assert gpusr("run", study(text + "baselines: [linear]"), "--output", "limits")[0] == 0
    assert float(results(tmp_path / "limits")[0]["test_r2"]) > 0.99
    text = "problems: [{formula: exp(x), variables: {x: [0, 1]}}]\nseeds: 1\n"
    text += "search: {template: a*x + b, tolerance: 7%}"
    assert gpusr("run", study(text), "--output", "close")[0] == 0
    assert 0.05 < float(results(tmp_path / "close")[0]["test_max_error"]) < 0.07


def test_score_counts_effects_as_constants_and_refits_them(gpusr, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"site": np.arange(120) % 12, "x": rng.uniform(0, 5, 120)})
    for name in ("a.csv", "b.csv"):
        y = rng.normal(0, 2, 12)[table.site] + 1.37 * table.x + rng.normal(0, 0.1, 120)
        table.assign(y=y).to_csv(name, index=False)
    flags = "--categorical", "site", "--template", "site + a*x", "--output", "m.json"
    assert gpusr("fit", "a.csv", "--target", "y", *flags)[0] == 0
    out = gpusr("score", "b.csv", "--target", "y", "m.json", "--refit", "--json")[1]
    (row,) = json.loads(out)["formulas"]
    assert row["r2"] > 0.99 and row["fitted"] == 13
