"""Pack a folder in which scripts/check-gpu runs with no network, no build and no install."""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from gpusr.backends.base import kernel_folder

ROOT = Path(__file__).resolve().parent.parent
_PARTS = ("configs", "gpusr", "scripts", "tests", "LICENSE", "pyproject.toml")
# These are small, and a machine that is set up for numerical work often lacks them.
_WHEELS = ("chardet", "pint", "psutil", "pydantic")
# pip takes only wheels with exactly these tags.
_PLATFORMS = ("manylinux2014", "manylinux_2_17", "manylinux_2_28")


def copy_product(folder: Path) -> None:
    """gpusr as if it were installed in the folder, with its scripts and tests."""
    sources = {name: ROOT / name for name in _PARTS} | {"gpusr_kernels": kernel_folder()}
    for name, source in sources.items():
        if source.is_dir():
            shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, folder / name)
    installed = metadata.distribution("gpusr")
    (record := folder / f"gpusr-{installed.version}.dist-info").mkdir()
    (record / "METADATA").write_text(installed.read_text("METADATA"), "utf-8")


def download_wheels(folder: Path, python: str) -> int:
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    command += ["--only-binary=:all:", "--python-version", python, "--dest", str(folder)]
    command += [f"--platform={each}_{platform.machine()}" for each in _PLATFORMS]
    return subprocess.call([*command, *(each for each in needs if each.startswith(_WHEELS))])


def main() -> None:
    parser = argparse.ArgumentParser(prog="pack-gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="it must be new or empty")
    parser.add_argument("--python", required=True, help="the other machine's, such as 3.12")
    options = parser.parse_args()
    folder, python = options.folder, options.python
    if not re.fullmatch(r"3\.\d+", python):
        parser.error(f"--python takes a version such as 3.12, not {python!r}")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        parser.error(f"{folder} is not an empty folder")
    if any(folder.resolve().is_relative_to(ROOT / name) for name in _PARTS):
        parser.error(f"{folder} lies within what is packed")
    if download_wheels(folder / "wheels" / python, python):
        shutil.rmtree(folder / "wheels", ignore_errors=True)
        sys.exit("error: the wheels could not be downloaded, as shown above")
    copy_product(folder)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"Packed {size / 1e6:.0f} MB. On the other machine, run:")
    print(f"  {folder.name}/scripts/check-gpu results --only headline")


if __name__ == "__main__":
    main()
