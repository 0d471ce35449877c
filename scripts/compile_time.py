"""Time what a first fit compiles, with NVRTC and no cache. This needs the `test` extra, and no GPU.

Each fit runs on the emulated device, whose compiler is joined by NVRTC. The time is that from the
start of the first compilation to the end of the last.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from speed import workloads
from speed.timing import print_table

from gpusr import SymbolicRegressor
from gpusr.backends import choice

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import nvrtc
from emulation import cupy

FITS = {"default": {}, "float64": {"dtype": "float64"}, "gp": {"strategy": "gp"}}


def cold_seconds(options: dict[str, Any], architecture: int, threads: int) -> float:
    times, build = [], cupy.RawModule.compile

    def compile_with_nvrtc(module: Any) -> None:
        times.append(time.perf_counter())
        nvrtc.compiled(module.code, module.options, architecture)
        times.append(time.perf_counter())
        build(module)

    effort = {"population_size": 2, "generations": 1, "n_jobs": threads}
    table = workloads.random_table(1000)
    estimator = SymbolicRegressor(backend="cuda", **effort, **options)
    # The first fit fills the emulator's own cache.
    for compiler in (build, compile_with_nvrtc):
        with patch.object(cupy.RawModule, "compile", compiler), patch.object(choice, "_gpus", {}):
            estimator.fit(*table)
    return max(times) - min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", nargs="+", type=int, default=[75, 90, 120])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    sys.modules["cupy"] = cupy

    def median(fit: dict[str, Any], architecture: int) -> str:
        turns = [cold_seconds(fit, architecture, options.threads) for _ in range(options.repeats)]
        return f"{statistics.median(turns):.1f}"

    print("NVRTC {}.{}, seconds on {} thread(s)".format(*nvrtc.version(), options.threads))
    print_table(
        ["Fit", *(f"sm_{each}" for each in options.architectures)],
        (
            [name, *(median(fit, each) for each in options.architectures)]
            for name, fit in FITS.items()
        ),
    )


if __name__ == "__main__":
    main()
