"""`gpusr fit`, and what all commands share."""

import io
import json
import re
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from helpers import CONFIGS, interrupt_second_generation

from gpusr import load
from gpusr.expression.reference import evaluate
from gpusr.search.gp.worker import GpWorker
from gpusr.search.islands.population import Islands

PLANETS = CONFIGS / "planets.csv"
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


@pytest.mark.parametrize(("strategy", "programs"), [("auto", Islands), ("gp", GpWorker)])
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


def test_feature_ranges_are_given_one_flag_each(fit_text, tmp_path):
    table = "a=b,y\n" + "".join(f"{x},{1 / x}\n" for x in range(1, 9))
    assert json.loads(fit_text(table, "--json")[1])["r2"] == pytest.approx(1, abs=1e-12)
    flags = ["--json", "--interval-arithmetic", "--feature-ranges"]
    assert fit_text(table, *flags, "a=b=-1:9", "--output", tmp_path / "m.json")[0] == 0
    # The law has a pole at 0, which now lies within the range.
    at_the_pole = evaluate(load(tmp_path / "m.json")._record.program, np.zeros((1, 1)))
    assert np.isfinite(at_the_pole).all()
    for text in ("a=b", "a=b=1", "1:2", "a=b=1:x"):
        status, _, err = fit_text(table, *flags, text)
        assert status == 2 and "NAME=LOW:HIGH" in err
