"""Describe the software and hardware that a result came from."""

import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

from gpusr.backends.base import Device
from gpusr.backends.cuda import CudaBackend


@cache
def _processor() -> str:
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"^model name\s*: (.*)", details.read_text(), re.M)
    return named[1] if named else platform.machine()


@cache
def _packages() -> dict[str, str]:
    return {
        "gpusr": version("gpusr"),
        "python": platform.python_version(),
        "numpy": version("numpy"),
    }


def versions(backend: Device) -> dict[str, str]:
    return _packages() | (
        {"cupy": backend.xp.__version__} if isinstance(backend, CudaBackend) else {}
    )


def hardware(backend: Device) -> dict[str, str]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _processor(),
        "device": f"{backend.name} ({backend.describe()})",
    }


def summary(versions: dict[str, str], hardware: dict[str, str]) -> str:
    software = ", ".join(f"{name} {number}" for name, number in versions.items())
    return f"{software}; {', '.join(hardware.values())}"
