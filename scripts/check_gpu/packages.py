"""Which packages and programs the check lacks. This needs only the standard library."""

import os
import re
import shutil
import tomllib
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_TESTING = ["hypothesis", "pytest", "pytest-xdist"]


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def _unmet(requirements: list[str]) -> set[str]:
    """With what the installed ones require in turn, but for conditional requirements."""
    unmet, seen = set(), set()
    while requirements:
        requirement = requirements.pop()
        if ";" in requirement or requirement in seen:
            continue
        seen.add(requirement)
        name, floor = re.match(r"[\w.-]+", requirement)[0], re.search(r">=([\d.]+)", requirement)
        try:
            found = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            unmet.add(name)
            continue
        if floor and _numbers(found.version) < _numbers(floor[1]):
            unmet.add(f"{name}>={floor[1]} (found {found.version})")
        requirements += found.requires or []
    return unmet


def missing(root: Path, *, for_tests: bool, emulated: bool) -> list[str]:
    project = tomllib.loads((root / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"], "pip"]
    names = sorted(_unmet(wanted + _TESTING if for_tests else wanted))
    # CuPy's distribution has a name for each CUDA version.
    if not emulated and not find_spec("cupy"):
        names.append("cupy-cuda13x or cupy-cuda12x")
    if not (shutil.which("cmake") or find_spec("cmake")):
        names.append("cmake")
    if not shutil.which(os.environ.get("CXX", "c++")):
        names.append("a C++ compiler")
    return names
