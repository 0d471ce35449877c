"""Builds a CUDA source for the emulated device, as a library that is cached on disk."""

import fcntl
import hashlib
import os
import re
import subprocess
from pathlib import Path

HEADERS = [Path(__file__).with_name(name) for name in ("accesses.h", "simt.h")]
CACHE = Path(__file__).parents[3] / "build" / "emulated"
_FLAGS = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fPIC"]
# Not for the watched build, which would miss the writes of a struct that a call returns.
_DEBUG = ["-O0", "-DGPUSR_FN=inline"]
_ASAN = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# The sanitizer's own library is not linked: accesses.h takes its calls.
_WATCHED = ["-DWATCH_ACCESSES", "-fsanitize=thread"]


def watches_accesses():
    return not os.environ.get("GPUSR_EMULATOR_ASAN")


def library_of(code, options):
    kernels = re.findall(r"(?:__global__|_KERNEL|_THREADS\)) void (\w+)\(", code)
    entries = [f"\nEMULATE({name})" for name in kernels]
    source = "".join([*(header.read_text() for header in HEADERS), code, *entries])
    compiling = [*_FLAGS, *(option for option in options if option.startswith("-D"))]
    if kernels == ["enclose"]:
        # A GPU flushes only float32 subnormals, while a CPU's flag flushes both kinds.
        compiling.append("-DONLY_FLOAT64")
    linking = ["-shared", "-Wl,-Bsymbolic"]
    if watches_accesses():
        compiling += _WATCHED
    else:
        compiling, linking = [*compiling, *_DEBUG, *_ASAN], [*linking, *_ASAN]
    CACHE.mkdir(parents=True, exist_ok=True)
    library = CACHE / f"{hashlib.sha256(repr((source, compiling)).encode()).hexdigest()[:20]}.so"
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            compiler = os.environ.get("CXX", "c++")
            compiled, draft = library.with_suffix(".o"), library.with_suffix(".tmp")
            command = [compiler, *compiling, "-c", "-x", "c++", "-", "-o", compiled]
            subprocess.run(command, input=source, text=True, check=True)
            subprocess.run([compiler, *linking, compiled, "-o", draft], check=True)
            compiled.unlink()
            draft.replace(library)
    return library
