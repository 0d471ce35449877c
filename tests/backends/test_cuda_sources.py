"""The checks that stand in for a GPU, besides running the suite on the emulated device."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nvrtc
import pytest
from helpers import TESTS

from gpusr.backends.cuda_source import LANE_ROWS, compile_options, joined_source
from gpusr.backends.signatures import SIGNATURES

pytestmark = pytest.mark.slow

ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]
FITTING = ("fit.cu", "extend.cu")
VARIANTS = [(bits, rows) for bits, choices in LANE_ROWS.items() for rows in choices]


def builds():
    """The widest float32 kernels for every architecture, and the other variants for both ends."""
    for architecture in ARCHITECTURES:
        yield "evolve.cu", *VARIANTS[0], architecture
        yield "select.cu", *VARIANTS[0], architecture
        yield "intervals.cu", *VARIANTS[0], architecture
        if architecture in (75, 90, 120):
            yield "islands.cu", *VARIANTS[0], architecture
            yield "fit.cu", *VARIANTS[0], architecture
            yield "extend.cu", *VARIANTS[0], architecture
        for bits, rows in VARIANTS:
            if (bits, rows) == (32, max(LANE_ROWS[32])) or architecture in (75, 120):
                yield "score.cu", bits, rows, architecture
                yield "predict.cu", bits, rows, architecture
    yield from (("integrate.cu", *VARIANTS[-1], architecture) for architecture in (75, 90, 120))
    yield "fit.cu", *VARIANTS[-1], 90
    yield "extend.cu", *VARIANTS[-1], 90


@pytest.mark.skipif(nvrtc.library() is None, reason="nvidia-cuda-nvrtc is not installed")
@pytest.mark.parametrize(("source", "bits", "lane_rows", "architecture"), list(builds()))
def test_nvrtc_compiles_every_kernel_without_spills(source, bits, lane_rows, architecture):
    options = compile_options(bits, lane_rows, nvrtc.version())
    log, _ = nvrtc.compiled(joined_source(source), options, architecture)
    assert "warning" not in log
    reports = re.findall(
        r"properties for (\w+)\n.* (\d+) bytes stack frame, (\d+) bytes spill", log
    )
    frames = {name: int(frame) for name, frame, _ in reports}
    assert {name for name, kernel in SIGNATURES.items() if kernel.source == source} <= frames.keys()
    # The fit records its tape in local memory, beside which a few registers do not count.
    assert max(int(spilled) for *_, spilled in reports) <= (256 if source in FITTING else 0)
    assert source not in FITTING or max(frames.values()) <= 2000
    if bits == 32 and source not in ("intervals.cu", "islands.cu", *FITTING):
        # Lowering and the check of nesting keep notes on each node. No scoring interpreter may
        # touch local memory.
        assert {name for name, frame in frames.items() if frame} <= {"lower", "generate", "breed"}


def test_the_sources_are_ascii():
    """NVRTC 12.4 leaves the process in the C locale, where no other text can be read."""
    sources = {each.source for each in SIGNATURES.values() if each.source.endswith(".cu")}
    assert all(joined_source(each).isascii() for each in sources)


def test_no_option_repeats_one_that_cupy_adds():
    options = [*compile_options(32, 4, (12, 6)), *nvrtc.CUPY_OPTIONS]
    names = [option.lstrip("-").partition("=")[0] for option in options]
    assert len(set(names)) == len(names)


def run_small_cases(**environment):
    environment = os.environ | environment | {"PYTHONPATH": str(TESTS / "emulation")}
    command = [sys.executable, TESTS / "small_cases.py"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "small cases done\n"), run.stderr[-4000:]


def test_no_kernel_reads_unwritten_memory_or_races(emulator):
    run_small_cases()


def test_the_kernels_are_clean_under_address_sanitizer(emulator):
    compiler = os.environ.get("CXX", "c++")
    runtime = subprocess.check_output([compiler, "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        pytest.skip("needs GCC's libasan")
    preloaded = f"{runtime} libstdc++.so.6"
    run_small_cases(GPUSR_EMULATOR_ASAN="1", LD_PRELOAD=preloaded, ASAN_OPTIONS="detect_leaks=0")
