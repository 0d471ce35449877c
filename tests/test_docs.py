"""The manual's examples run, and its lists are complete."""

import json
import re
import shlex
import shutil
from dataclasses import fields

import pytest
from helpers import CONFIGS, ROOT

from gpusr import __all__ as PUBLIC_NAMES
from gpusr.api.options import Options
from gpusr.expression.operators import BY_NAME

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "shown"),
    [
        ("README.md", ["period_days = 365.186*distance_au**1.5", "2.5*x0*sin(x1) + "]),
        ("docs/tutorial.md", ["on the test rows", "outside the training ranges"]),
        ("docs/measured-data.md", ["2% of the value", "set aside: 5, 60, 99", "χ²", "0.42"]),
        ("docs/constants.md", ["(Hill)", "173.19  0.89", r"$0.688 \pm 0.089$", "1.174 to 1.33"]),
        ("docs/losses.md", ["exp(", "is above 0.9 of", "log odds(outcome is responds) = "]),
        ("docs/shapes.md", ["1.0/(x0 - 1.5) + x0", "(x0 - 532.5)**2", "x7*x3100 + 2.0*x55"]),
        ("docs/knowledge.md", ["[m/s**2]*t**2", "f(b, c) = ", "max(", "step(x - "]),
        ("docs/columns.md", ["in days since 2026-03-02", "count as limits", "a*b", "sin(x)"]),
        ("docs/dynamics.md", ["prey' = 1.29", "*prey*predators - 0.83", "g  0.48"]),
        ("docs/outputs.md", ["(40, 2)", "the outputs share k", "a,a_low,a_high,b"]),
        ("docs/own-search.md", ["b**2", "\n0.999", "DEAP's best: 0.9"]),
        ("docs/surrogates.md", ["double ", "Re"]),
        ("docs/steering.md", ["3.0*gauss(", "\n30\n"]),
        ("docs/exports.md", ["[@[distance_au]]"]),
        ("docs/switching.md", ["2.5*x0*sin(x1)"]),
        ("docs/tables.md", ["period_days = 365"]),
    ],
)
def test_the_examples_run(gpusr, tmp_path, monkeypatch, capsys, page, shown):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(CONFIGS, "configs")
    output, names = "", {}
    text = (ROOT / page).read_text("utf-8").replace("\\\n", "")
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
            output += capsys.readouterr().out
            continue
        for line in re.findall(r"^(?:scripts/)?gpusr (?!run)(.*)", code, re.MULTILINE):
            # A work budget gives the same result on a loaded machine.
            line = re.sub(r"--max-time \d+", "--generations 60 --seed 0", line)
            status, out, err = gpusr(*shlex.split(line, comments=True))
            assert status == 0, (line, err)
            output += out + err
    assert [words for words in shown if words not in output] == []


def test_the_reference_names_every_option_operator_and_class():
    code = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "reference.md").read_text("utf-8"))
    words = set(re.findall(r"\w+", " ".join(code)))
    assert {*(option.name for option in fields(Options)), *BY_NAME, *PUBLIC_NAMES} <= words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        text = "" if target.is_dir() else target.read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub("[',]", "", heading.lower().replace(" ", "-")) for heading in headings),
        ]


def test_the_batches_page_names_every_key_and_its_example_is_valid(gpusr, tmp_path):
    text = (ROOT / "docs" / "batches.md").read_text("utf-8")
    schema = json.loads(gpusr("schema")[1])
    sections = [
        schema,
        *(part for name, part in schema["$defs"].items() if name not in ("Search", "Grid")),
    ]
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    assert {key for section in sections for key in section["properties"]} <= words
    (example,) = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    (tmp_path / "study.yaml").write_text(example)
    shutil.copy(CONFIGS / "planets.csv", tmp_path)
    assert len(gpusr("run", tmp_path / "study.yaml", "--dry-run")[1].splitlines()) == 180
