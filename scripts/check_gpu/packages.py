"""Which packages and programs the check lacks. It runs where any of them is missing."""

import os
import re
import shutil
import sys
import tomllib
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_TESTING = ["hypothesis", "pytest", "pytest-xdist"]
# No step reads a workbook.
_UNUSED = "python-calamine"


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


def _unmet_for_cuda() -> list[str]:
    # CuPy's distribution has a name for each CUDA version.
    builds = metadata.packages_distributions().get("cupy")
    if not builds:
        return ["cupy-cuda13x or cupy-cuda12x, with NVRTC and CUDA's runtime headers"]
    if unmet := sorted(_unmet([f"{builds[0]}>=14"])):
        return unmet
    # CuPy looks for them with this, in wheels and in a toolkit.
    from cuda import pathfinder

    try:
        pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except RuntimeError:
        unmet.append("cuda-toolkit[nvrtc]")
    if not pathfinder.find_nvidia_header_directory("cudart"):
        unmet.append("cuda-toolkit[cudart]")
    return unmet


def unzip_wheels(root: Path, site: Path) -> list[str]:
    """Make a packed folder's wheels importable. It returns what is wrong, if anything is."""
    version = "{}.{}".format(*sys.version_info)
    for wheel in (root / "wheels" / version).glob("*.whl"):
        shutil.unpack_archive(wheel, site, "zip")
    sys.path.insert(0, str(site))
    packed = [each.name for each in (root / "wheels").glob("*")]
    return [] if version in packed else [f"this is Python {version}: pack with --python {version}"]


def missing(root: Path, *, for_build: bool, for_tests: bool, emulated: bool) -> list[str]:
    project = tomllib.loads((root / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"]]
    wanted += [*project["build-system"]["requires"], "pip"] if for_build else []
    wanted = [each for each in wanted if not each.startswith(_UNUSED)]
    names = sorted(_unmet(wanted + _TESTING if for_tests else wanted))
    if not emulated:
        names += _unmet_for_cuda()
    if for_build and not (shutil.which("cmake") or find_spec("cmake")):
        names.append("cmake")
    if (for_build or emulated) and not shutil.which(os.environ.get("CXX", "c++")):
        names.append("a C++ compiler")
    return names
