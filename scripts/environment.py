"""Bring the checkout's .venv up to date. The arguments are extras to install."""

import ctypes
import fcntl
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
# The install is editable, so only what goes into the compiled kernels calls for another.
BUILD_INPUTS = [
    "pyproject.toml",
    "cuda_kernels/**/*.*",
    "gpusr/backends/header.py",
    "gpusr/backends/signatures.py",
    "gpusr/expression/operators.py",
]


def cupy_extras() -> list[str]:
    """The extra that suits the NVIDIA driver, if there is one."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    major = version.value // 1000
    return [f"cuda{min(major, 13)}"] if major >= 12 else []


def fingerprint() -> str:
    digest = hashlib.sha256(f"{ROOT} {os.environ.get('SKBUILD_CMAKE_DEFINE')}".encode())
    for pattern in BUILD_INPUTS:
        for path in sorted(ROOT.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def requirements(extras: list[str]) -> list[str]:
    import tomllib  # only after `main` has checked Python's version

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    found = list(project["dependencies"])
    for extra in extras:
        for requirement in project["optional-dependencies"][extra]:
            nested = re.fullmatch(r"gpusr\[(.*)\]", requirement)
            found += requirements(nested[1].split(",")) if nested else [requirement]
    return found


def install(python: Path, extras: list[str]) -> None:
    """Compiles the kernels while the dependencies download."""
    pip = [python, "-P", "-m", "pip", "--quiet", "--disable-pip-version-check", "install"]
    # Most modules are never imported, and Python compiles the others at their first use.
    if not sys.dont_write_bytecode:
        pip.append("--no-compile")
    # The build could use every core, and would hold up the other, which can use only one.
    with subprocess.Popen(["nice", *pip, "--no-deps", "--editable", ROOT], stdout=2) as build:
        subprocess.run([*pip, *requirements(extras)], check=True, stdout=2)
    if build.returncode:
        raise subprocess.CalledProcessError(build.returncode, build.args)


def update(extras: list[str]) -> None:
    stamp, python = VENV / "installed.txt", VENV / "bin" / "python"
    installed = set(stamp.read_text().split()) if stamp.exists() and python.exists() else set()
    cupy, build = cupy_extras(), fingerprint()
    wanted = {build, *extras, *cupy}
    if wanted <= installed:
        return
    print(f"Setting up {VENV}, which takes a few minutes.", file=sys.stderr, flush=True)
    # Two builds of CuPy cannot share an environment.
    other_cupy = cupy and {"cuda12", "cuda13"}.difference(cupy) & installed
    if other_cupy or not installed:
        installed = set()
        subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True, stdout=2)
    install(python, extras + cupy)
    stamp.write_text(" ".join(wanted | installed if build in installed else wanted))


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file runs before pip can check)
        sys.exit("error: gpusr needs Python 3.11 or later. Set PYTHON to such an interpreter.")
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            update(sys.argv[1:])
        except KeyboardInterrupt:
            sys.exit(130)
        except subprocess.CalledProcessError:
            sys.exit("error: the set-up failed, as shown above. It needs venv and a C++ compiler.")


if __name__ == "__main__":
    main()
