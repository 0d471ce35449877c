"""The command line, and the tables that it reads."""

import io
import json
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from helpers import interrupt_second_generation

from gpusr import load
from gpusr.search.evolution import Evolution
from gpusr.search.islands import Islands

ROOT = Path(__file__).parent.parent
PLANETS = ROOT / "configs" / "planets.csv"
QUICK = ["--generations", "3", "--population-size", "200", "--seed", "0", "--backend", "cpu"]
CLEAN = "x,y\n1,2.5\n2,5\n4,10\n"


@pytest.fixture
def fit_text(gpusr, tmp_path):
    def run(content, *arguments):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return gpusr("fit", path, "--target", "y", *QUICK, *arguments)

    return run


def test_the_planets_give_keplers_law(gpusr, tmp_path):
    options = ["--generations", "20", "--seed", "0", "--output", tmp_path / "model.json"]
    status, out, err = gpusr("fit", PLANETS, "--target", "period_days", *options)
    assert status == 0
    assert re.search(
        r"^\* +\d+ .*\n(.*\n)*period_days = 365\..*\nR² = 0\.999999", out, re.MULTILINE
    )
    assert "'planet'" in err
    assert "generation 1 " in err
    assert "\x1b" not in out + err
    far_out = load(tmp_path / "model.json").predict(pd.DataFrame({"distance_au": [100]}))
    assert far_out == pytest.approx([365.25 * 100**1.5], rel=1e-3)


def test_json_is_one_object(fit_text):
    status, out, err = fit_text(
        CLEAN, "--json", "--verbose", "0", "--operators", "add, mul", "--no-fit-intercept"
    )
    result = json.loads(out)
    assert (status, err) == (0, "")
    assert (result["size"], result["r2"], result["evaluations"]) == (3, 1, 600)
    assert result["formula"] == result["front"][-1]["formula"]


def test_progress_is_live_in_a_terminal(fit_text, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = fit_text(CLEAN)
    assert "\x1b" in err
    assert "generation 3 " in err
    assert "\x1b" not in out


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        'note,x,y\n"two\nlines",1,2.5\nb,2,5\nc,4,10\n',
        "kind, in words\tx\ty\na\t1\t2.5\nb\t2\t5\nc\t4\t10\n",
        "\n\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",,\n") + ",,,\n",
        '"x","y"\n"1","2.5"\n2.0,+5\n4e0,1E1',
        'name,x,y\n"a, b",1,2.5\nc3,2,5\n,4,10\n',
        "kind,x,y\nmean,1,2.5\npeak,2,5\nmean,4,10\n",
    ],
)
def test_tables_as_people_save_them(fit_text, content):
    assert fit_text(content)[:2] == fit_text(CLEAN)[:2]
    assert "y = 2.5*x\n" in fit_text(content)[1]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("x,y\n1,2\n\n3,\n", "row 4, column 'y' is empty"),
        ("\nx,y\n1,2\nNaN,4\n", "row 4, column 'x' is 'NaN'"),
        ("x,y\n1,inf\n", "row 2, column 'y' is 'inf'"),
        ("x,y\n1,2\noops,4\n", "row 3, column 'x' is 'oops'"),
        ("x;z;y\n1,5;1;2\n2,5;2;4\n", "'1,5', not a finite number. Use a decimal point"),
        ("x,y\n1,2\n3,4,5\n", "line 3"),
        ("x,x,y\n1,2,3\n", "'x' is used 2 times"),
        (",x,y\n0,1,2\n", "index=False"),
        ("1,2\n3,4\n", "must name the columns"),
        ("Results\nx,y\n1,2\n", "first line must name the columns"),
        ("x,Y\n1,2\n", "unknown target column 'y'"),
        ("name,y\na,2\n", "no column of numbers"),
        ("x,y\n", "no rows"),
        ("name,x,y\na,1,2\nb,2,4\nTotal,3,6\n", "row 4 is labelled 'Total'"),
        ("", "first line"),
        ("é,y\n1,2\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_explained(fit_text, content, words):
    status, out, err = fit_text(content)
    assert (status, out) == (2, "")
    assert words in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--operators", "add,sine"], "did you mean 'sin'"),
        (["--max-size", "0"], "--max-size"),
        (["--scaling", "affine"], "affine"),
        (["--output", "no/such/folder/model.json"], "cannot write"),
    ],
)
def test_a_bad_option_is_explained(fit_text, arguments, words):
    status, out, err = fit_text(CLEAN, *arguments)
    assert (status, out) == (2, "")
    assert words in err


@pytest.mark.parametrize(("strategy", "programs"), [("auto", Islands), ("gp", Evolution)])
def test_running_out_of_memory_is_explained(fit_text, monkeypatch, strategy, programs):
    monkeypatch.setattr(programs, "__init__", Mock(side_effect=MemoryError))
    status, _, err = fit_text(CLEAN, "--strategy", strategy)
    assert status == 2
    assert err.endswith("error: out of memory: lower --population-size or --max-size\n")


def test_an_ascii_terminal_still_gets_the_result(fit_text, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", terminal)
    assert fit_text(CLEAN.replace("x", "Δ"))[0] == 0
    assert rb"y = 2.5*\u0394" in terminal.buffer.getvalue()


def test_a_missing_file_is_named(gpusr):
    status, _, err = gpusr("fit", "absent.csv", "--target", "y")
    assert (status, err) == (2, "error: absent.csv: No such file or directory\n")


def test_the_table_is_never_overwritten(fit_text, tmp_path):
    assert fit_text(CLEAN, "--output", tmp_path / "table.csv")[0] == 2
    assert (tmp_path / "table.csv").read_text() == CLEAN


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_ctrl_c_prints_and_saves_the_best_model(fit_text, tmp_path, monkeypatch, strategy):
    interrupt_second_generation(monkeypatch)
    status, out, _ = fit_text(CLEAN, "--strategy", strategy, "--output", tmp_path / "model.json")
    assert status == 130
    assert f"y = {load(tmp_path / 'model.json')}" in out


def test_doctor_names_the_gpu(gpusr, cuda):
    status, out, _ = gpusr("doctor")
    assert status == 0
    assert re.search(r"GPU: .*sm_\d+.*\nBack end: cuda, because", out)


def test_doctor_says_how_to_get_a_gpu(gpusr, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("gpusr.backends.choice.nvidia_driver", lambda: None)
    status, out, _ = gpusr("doctor")
    assert status == 0
    assert "Back end: cpu, because no NVIDIA driver was found" in out
    assert "[cuda13]" in out


def test_feature_ranges_are_given_one_flag_each(fit_text):
    table = "a=b,y\n" + "".join(f"{x},{1 / x}\n" for x in range(1, 9))
    assert json.loads(fit_text(table, "--json")[1])["r2"] == pytest.approx(1, abs=1e-12)
    flags = ["--json", "--interval-arithmetic", "--feature-ranges"]
    assert json.loads(fit_text(table, *flags, "a=b=-1:9")[1])["r2"] < 1 - 1e-6
    for text in ("a=b", "a=b=1", "1:2", "a=b=1:x"):
        status, _, err = fit_text(table, *flags, text)
        assert status == 2 and "NAME=LOW:HIGH" in err
