"""scripts/check-gpu, with stand-ins for its steps. .ci/run rehearses the steps themselves."""

import json
import runpy
import subprocess
import sys
from importlib import import_module, metadata
from zipfile import ZipFile

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow

SCRIPT = ROOT / "scripts" / "check_gpu"
FIGURE = '{"device": "a card", "figures": {"a rate": {"value": 2.5, "unit": "nodes/s"}}}'
WRITE_FIGURE = f"import os; open('new', 'w').write({FIGURE!r}); os.replace('new', 'headline.json')"


@pytest.fixture
def check(monkeypatch, tmp_path, capsys):
    """Runs it with Python code in place of some steps. The others pass at once."""
    monkeypatch.syspath_prepend(SCRIPT)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setitem(sys.modules, "cupy", import_module("emulation.cupy"))
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\necho "$1 $2 $6"\n')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    steps = import_module("steps").Steps
    commands = steps.commands

    def run(*arguments, **code):
        def stand_ins(self, step):
            words = [sys.executable, "-c", code.get(step, "print('fine')")]
            return commands(self, step) if step == "sanitizers" else {step: words}

        monkeypatch.setattr(steps, "commands", stand_ins)
        monkeypatch.setattr(sys, "argv", ["check-gpu", str(tmp_path / "out"), *arguments])
        status = runpy.run_path(str(SCRIPT / "__main__.py"))["main"]()
        report = json.loads((tmp_path / "out" / "check-gpu.json").read_text())
        return status, capsys.readouterr().out, report

    return run


@pytest.fixture
def complete(check, monkeypatch):
    monkeypatch.setattr("packages.missing", lambda *_, **__: [])


def test_steps_run_in_order_of_worth(check, complete):
    status, _, report = check()
    sanitizers = ["memcheck", "racecheck", "initcheck", "synccheck"]
    first = ["build", "headline", "doctor", "compile", "small-cases", "tests"]
    assert not status and [*report["steps"]] == [*first, *sanitizers, "sweep", "rates"]
    assert report["steps"]["initcheck"]["summary"] == "--report-api-errors no initcheck"


def test_only_the_chosen_steps_run_with_what_they_need(check, complete):
    assert [*check("--only", "doctor")[2]["steps"]] == ["build", "doctor"]
    assert [*check("--only", "headline")[2]["steps"]] == ["build", "headline"]
    chosen = check("--only", "sweep", "headline")[2]["steps"]
    assert [*chosen] == ["build", "headline", "compile", "sweep"]


def test_a_figure_is_saved_and_printed_while_its_step_goes_on(check, complete, tmp_path):
    report = str(tmp_path / "out" / "check-gpu.json")
    step = f"""
{WRITE_FIGURE}
import time
while 'a rate' not in open({report!r}).read():
    time.sleep(0.01)
"""
    status, out, _ = check("--only", "headline", headline=step)
    assert not status and out.count("a rate") == 1 and out.index("a rate") < out.index("headline")


@pytest.mark.parametrize("is_packed_for_it", [True, False])
def test_a_packed_folder_brings_the_wheels_for_one_python(check, tmp_path, is_packed_for_it):
    version = "{}.{}".format(*sys.version_info) if is_packed_for_it else "3.0"
    (wheels := tmp_path / "wheels" / version).mkdir(parents=True)
    with ZipFile(wheels / "small-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("small.py", "")
    faults = import_module("packages").unzip_wheels(tmp_path, tmp_path / "site")
    assert (tmp_path / "site" / "small.py").exists() == is_packed_for_it
    assert ["pack with --python" in each for each in faults] == [True] * (not is_packed_for_it)


@pytest.mark.parametrize(
    ("folder", "python", "words"),
    [(".", "3.12", "not an empty folder"), ("new", "312", "such as 3.12")],
)
def test_packing_refuses_what_it_cannot_use(tmp_path, folder, python, words):
    (tmp_path / "mine.txt").write_text("kept")
    script = ROOT / "scripts" / "pack_gpu.py"
    command = [sys.executable, "-P", script, tmp_path / folder, "--python", python]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 2 and words in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_a_failure_shows_its_cause_and_costs_no_other_step(check, complete, monkeypatch, tmp_path):
    monkeypatch.setitem(import_module("steps").SECONDS, "tests", 0.2)
    status, out, report = check(
        doctor="import os; os.abort()",
        compile="print(*range(50), sep='\\n'); raise ImportError('no NVRTC')",
        headline=f"{WRITE_FIGURE}; exit(1)",
        tests="import time; time.sleep(600)",
    )
    failed = [name for name, step in report["steps"].items() if step["status"] != "passed"]
    assert status and failed == ["headline", "doctor", "compile", "tests"]
    last_table = out.partition("4 failed")[2]
    for cause in ("Aborted", "ImportError: no NVRTC", "stopped at its limit of 0.2 s"):
        assert cause in last_table
    assert "a rate" in out and report["figures"]["a rate"]["value"] == 2.5
    assert "48\n49\n" in (tmp_path / "out" / "check-gpu.log").read_text()


def test_every_missing_package_is_named_at_the_start(check, monkeypatch):
    installed = metadata.distribution

    def some_missing(name):
        if name in ("chardet", "pydantic-core", "pytest-xdist"):
            raise metadata.PackageNotFoundError(name)
        return installed("annotated-types" if name == "threadpoolctl" else name)

    monkeypatch.setattr(metadata, "distribution", some_missing)
    status, out, report = check()
    start = out.partition("\nbuild ")[0]
    for name in ("chardet", "pydantic-core", "pytest-xdist", "threadpoolctl>=3.5"):
        assert name in start
    assert status and "numpy" not in start and report["steps"]["sweep"]["status"] == "passed"


def test_only_the_files_that_use_a_device_are_collected(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT)
    names = {path.name for path in import_module("steps").device_test_files()}
    assert {"test_cuda.py", "test_operators.py", "test_search.py"} <= names
    assert not names & {"test_docs.py", "test_exports.py", "test_classifier_exports.py"}


def test_those_files_do_not_import_the_runners_of_exports(monkeypatch):
    """The runners need packages that the check does not ask for."""
    monkeypatch.syspath_prepend(SCRIPT)
    files = import_module("steps").device_test_files()
    assert not [path.name for path in files if "from exporting " in path.read_text("utf-8")]
