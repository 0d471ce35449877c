"""A fit is not lost to a signal, a broken stream or an unusual output file."""

import errno
import json
import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from helpers import STEPS, columns, eventually, fit

from gpusr import load
from gpusr.cli.signals import Interruption
from gpusr.search import checkpoint

pytestmark = pytest.mark.slow

FIT = ["fit", "t.csv", "--target", "y", "--backend", "cpu", "--seed", "0"]
QUICK = [*FIT, "--generations", "3"]
COMMAND = [sys.executable, "-P", "-m", "gpusr"]
Y = STEPS**2 + np.random.default_rng(0).normal(size=len(STEPS))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": STEPS, "y": Y}).to_csv("t.csv", index=False)


def shell(*arguments, then=""):
    words = ["bash", "-c", f'"$@" {then}', "bash", *COMMAND, *arguments]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_prints_saves_and_checkpoints(tmp_path, number):
    flags = ["--generations", "10000000", "--json", "--output", "m.json", "--checkpoint", "c"]
    with subprocess.Popen(
        [*COMMAND, *FIT, *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        eventually((tmp_path / "c").exists)
        for _ in range(1 if number == signal.SIGINT else 2):
            process.send_signal(number)
        out, err = process.communicate()
    assert process.returncode == 128 + number and b"Interrupted" in err
    printed = json.loads(out)
    assert load("m.json").formula == printed["formula"]
    assert checkpoint.Checkpoint("c").read().history


@pytest.fixture
def interruption():
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with (watcher := Interruption()).watching():
        yield watcher
    signal.signal(signal.SIGHUP, handler)


def test_only_the_first_signal_interrupts_and_nohup_holds(interruption):
    signal.raise_signal(signal.SIGHUP)
    assert not interruption.is_requested()
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)
    assert interruption.number == signal.SIGTERM


def test_a_delayed_interruption_comes_if_the_work_does_not_end(interruption):
    interruption.delay_by(0.01)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(60)


def test_the_checkpoint_has_the_generation_in_which_the_signal_came(gpusr, monkeypatch):
    write_if_due = checkpoint.Checkpoint.write_if_due

    def signalling(self, snapshot):
        write_if_due(self, snapshot)
        if len(snapshot().history) == 7:
            signal.raise_signal(signal.SIGTERM)

    flags = [*FIT, "--generations", "12", "--json"]
    with monkeypatch.context() as patched:
        patched.setattr(checkpoint.Checkpoint, "write_if_due", signalling)
        assert gpusr(*flags, "--checkpoint", "c")[0] == 143
    _, out, err = gpusr(*flags, "--checkpoint", "c")
    assert "Resuming from generation 7 " in err
    assert json.loads(out)["front"] == json.loads(gpusr(*flags)[1])["front"]


def test_a_signal_after_the_search_waits_for_the_files(gpusr, monkeypatch):
    fsync = os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda file: signal.raise_signal(signal.SIGTERM) or fsync(file)
    )
    status, out, _ = gpusr(*QUICK, "--output", "m.json")
    assert status == 143 and f"y = {load('m.json')}" in out


@pytest.mark.parametrize("then", ["2>&-", "2>/dev/full", "2> >(exec true)", "<&- 2>&-"])
def test_a_broken_stderr_costs_nothing(then):
    done = shell(*QUICK, "--json", "--output", "m.json", then=then)
    assert done.returncode == 0
    assert json.loads(done.stdout)["formula"] == load("m.json").formula


@pytest.mark.parametrize(
    ("then", "status"), [(">&-", 0), (">/dev/full", 2), ("> >(exec true)", 141)]
)
def test_a_broken_stdout_costs_no_file(tmp_path, then, status):
    done = shell(*QUICK, "--output", "m.json", "--plot", "p.svg", then=then)
    assert done.returncode == status and "Traceback" not in done.stderr
    assert load("m.json").r2 > 0.9 and (tmp_path / "p.svg").exists()


def test_the_estimators_progress_is_expendable_too(monkeypatch):
    for stream in (
        None,
        Mock(**{"write.side_effect": BrokenPipeError, "isatty.return_value": False}),
    ):
        monkeypatch.setattr(sys, "stderr", stream)
        assert fit(columns(STEPS), Y, verbose=1).model_.r2 > 0.9


def test_a_checkpoint_that_cannot_be_written_costs_nothing_else(gpusr, monkeypatch, tmp_path):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    monkeypatch.setattr(checkpoint, "_write", Mock(side_effect=full))
    status, out, err = gpusr(*QUICK, "--checkpoint", "c", "--output", "m.json")
    assert status == 0 and f"y = {load('m.json')}" in out
    assert err.count("cannot write the checkpoint c (No space left on device)") == 1
    assert {path.name for path in tmp_path.iterdir()} == {"t.csv", "m.json"}
    with pytest.warns(UserWarning, match="The fit goes on"):
        assert fit(columns(STEPS), Y, checkpoint="c").model_.r2 > 0.9


@pytest.mark.parametrize("flag", ["--output", "--plot"])
def test_a_named_pipe_is_written_in_place(gpusr, tmp_path, flag):
    os.mkfifo(pipe := tmp_path / "pipe.pdf")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(pipe.read_bytes)
        assert gpusr(*QUICK, flag, pipe)[0] == 0
    assert reading.result().startswith(b"{" if flag == "--output" else b"%PDF")
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    assert "must be a plain file" in gpusr(*QUICK, "--checkpoint", pipe)[2]


def test_a_device_is_written_in_place(gpusr):
    # A terminal of the test's own, which a failure could not replace.
    controller, device = os.openpty()
    assert gpusr(*QUICK, "--output", "m.json")[0] == 0
    assert gpusr("export", "m.json", "--to", "sympy", "--output", os.ttyname(device))[0] == 0
    assert os.read(controller, 1000).decode().strip() == load("m.json").export("sympy")
    for descriptor in (controller, device):
        os.close(descriptor)


def test_stdout_by_name_is_a_pipe_or_a_file_that_is_added_to(gpusr, tmp_path):
    gpusr(*QUICK, "--output", "m.json")
    export, text = ["export", "m.json", "--to", "c", "--output"], load("m.json").export("c")
    assert shell(*export, "/dev/stdout").stdout == text
    (tmp_path / "log").write_text("before\n")
    assert shell(*export, "/dev/fd/3", then="3>>log").returncode == 0
    assert (tmp_path / "log").read_text() == "before\n" + text
    assert "not open for writing" in gpusr(*export, "/dev/fd/987")[2]
