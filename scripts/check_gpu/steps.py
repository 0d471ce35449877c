"""The steps of the check, in order of worth."""

import ast
import os
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IS_PACKED = (ROOT / "gpusr_kernels").is_dir()
"""Whether this is a folder from scripts/pack-gpu, which needs no build."""
SECONDS = {
    "build": 300,
    "headline": 280,
    "doctor": 60,
    "compile": 240,
    "small-cases": 60,
    "tests": 300,
    "sanitizers": 240,
    "sweep": 300,
    "rates": 480,
}
"""The time limit of each."""
if IS_PACKED:
    del SECONDS["build"]
PREPARING = ("build", "compile")
SELF_SUFFICIENT = ("headline", "doctor")
"""These compile the little that they need."""
SANITIZER = "compute-sanitizer"
_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
# These fixtures of tests/conftest.py take a test to the real device.
_DEVICE_FIXTURES = {"backend", "every_build", "cuda"}
# `gpusr doctor` only reports. Here, a machine without a usable GPU must fail.
_DOCTOR = """
from gpusr.backends.choice import choose_backend
from gpusr.cli.doctor import doctor
doctor()
print(choose_backend("cuda").describe())
"""

Words = list[str | Path]


def device_test_files() -> list[Path]:
    """Return the test files that use a device. Others may import what the machine lacks."""

    def uses_a_device(path: Path) -> bool:
        nodes = ast.walk(ast.parse(path.read_bytes()))
        return any(isinstance(node, ast.arg) and node.arg in _DEVICE_FIXTURES for node in nodes)

    return sorted(filter(uses_a_device, (ROOT / "tests").rglob("test_*.py")))


@dataclass(frozen=True)
class Steps:
    folder: Path
    site: Path
    """Where gpusr is built for the check, or the wheels of a packed folder are unzipped."""
    emulated: bool
    peer: Path | None

    def environment(self) -> dict[str, str]:
        emulator = ROOT / "tests" / "emulation" if self.emulated else None
        paths = [self.site, ROOT if IS_PACKED else None, emulator, os.environ.get("PYTHONPATH")]
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "PYTHONUNBUFFERED": "1",
            "GPUSR_REQUIRE_GPU": "1",
        }

    def figures_of(self, step: str) -> Path:
        return self.site / f"{step}.json"

    def commands(self, step: str) -> dict[str, Words]:
        """By the name of their row in the table. They run side by side."""
        python, small_cases = sys.executable, ROOT / "tests" / "small_cases.py"
        match step:
            case "build":
                offline = ["--no-index", "--no-deps", "--no-build-isolation"]
                words = [python, "-m", "pip", "install", *offline, "--target", self.site, ROOT]
            case "doctor":
                words = [python, "-c", _DOCTOR]
            case "small-cases":
                words = [python, small_cases]
            case "tests":
                words = [python, "-m", "pytest", *self._test_options(), *device_test_files()]
            case "sanitizers":
                # CuPy probes the driver with calls that are meant to fail.
                checked = [SANITIZER, "--report-api-errors", "no", "--error-exitcode", "1"]
                return {tool: [*checked, "--tool", tool, python, small_cases] for tool in _TOOLS}
            case _:
                words = [python, ROOT / "scripts" / "bench_gpu.py", step, self.figures_of(step)]
                words += ["--tiny"] if self.emulated else []
                words += ["--gplearn-cuda", self.peer] if self.peer else []
        return {step: words}

    def _test_options(self) -> Words:
        # The tests that use the real device, and the AVX-512 ones, which many CPUs must skip.
        chosen = "real and a_seed_gives" if self.emulated else "real or avx512"
        return [
            *("-q", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"),
            *("-n", "0" if self.emulated else "auto", "--maxprocesses", "8", "-k", chosen),
        ]
