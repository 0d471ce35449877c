"""The manual's examples run, and its lists are complete."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

import gpusr
from gpusr.expression.operators import BY_NAME
from gpusr.options import Options

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readmes_python_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)
    exec(example, {})
    assert "2.5*x0*sin(x1) + " in capsys.readouterr().out


def test_the_reference_names_every_option_operator_and_class():
    code = re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "reference.md").read_text("utf-8"))
    words = set(re.findall(r"\w+", " ".join(code)))
    assert {*(option.name for option in fields(Options)), *BY_NAME, *gpusr.__all__} <= words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        text = (page.parent / (path or page.name)).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]
