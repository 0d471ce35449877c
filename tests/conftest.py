"""One suite for every back end: "cpu", "emulated" CUDA, and "real" CUDA where there is a GPU."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import time
import warnings
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from emulation import cupy as emulated_cupy
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from gpusr.backends import choice
from gpusr.backends.choice import NoGpu, find_gpu
from gpusr.backends.cpu import SIMD_LEVELS, supported_simd
from gpusr.cli import main
from gpusr.tables.choosing import read_table
from gpusr.tables.reading import Reading
from gpusr.tables.table import Selection

# Hypothesis would also draw the literals of whichever modules a process has imported so far.
providers._get_local_constants = lambda: providers._local_constants
settings.register_profile(
    "usual", deadline=None, database=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("usual"), max_examples=30 * 50)
settings.load_profile("usual")

DEVICES = ["emulated", "real"]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Each process keeps up to 5 GB of a real GPU, and some tests need more."""
    gpu = find_gpu()
    return None if isinstance(gpu, NoGpu) else max(min(gpu.total_bytes >> 33, os.cpu_count()), 1)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out GPUs and slow tests.")


def pytest_collection_modifyitems(config, items):
    def is_slow(item):
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        has_device = any(isinstance(each, str) and each in DEVICES for each in values)
        return has_device or "emulator" in item.fixturenames or item.get_closest_marker("slow")

    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[*filter(is_slow, items)])
        items[:] = [item for item in items if not is_slow(item)]


def pytest_collection_finish():
    """The garbage collector would otherwise walk every imported module again and again."""
    gc.freeze()


@pytest.fixture
def emulator(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("the emulated device needs Linux")
    monkeypatch.setitem(sys.modules, "cupy", emulated_cupy)
    # What the launches of earlier tests reserved would count against this one's limit.
    monkeypatch.setattr(emulated_cupy.memory, "local", 0)
    return emulated_cupy


@pytest.fixture
def card(emulator, monkeypatch):
    """Makes the emulated device a fresh card of this size, which no process has used."""

    def install(multiprocessors=1, gib=4, threads=1024):
        properties = emulator.device.PROPERTIES
        monkeypatch.setitem(properties, "multiProcessorCount", multiprocessors)
        monkeypatch.setitem(properties, "maxThreadsPerMultiProcessor", threads)
        monkeypatch.setitem(properties, "totalGlobalMem", gib << 30)
        monkeypatch.setattr(emulator.memory, "limit", gib << 30)
        monkeypatch.setattr(choice, "_gpus", {})
        return choice.choose_backend("cuda")

    return install


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the test moves."""
    stopped = SimpleNamespace(now=0.0)
    monkeypatch.setattr(time, "monotonic", lambda: stopped.now)
    return stopped


@pytest.fixture
def skip_fitting(emulator, monkeypatch):
    """Has a function get each launch of `fit` in place of the device, which would take hours."""

    def replace_by(function):
        run = emulator.RawKernel.run

        def run_others(kernel, *launch):
            if kernel.name == "fit":
                function(launch[-1][0])
            elif kernel.name != "extend":
                run(kernel, *launch)

        monkeypatch.setattr(emulator.RawKernel, "run", run_others)

    return replace_by


def use(target, request, monkeypatch):
    if target == "emulated":
        request.getfixturevalue("emulator")
    elif target == "real" and isinstance(gpu := find_gpu(), NoGpu):
        (pytest.fail if os.environ.get("GPUSR_REQUIRE_GPU") else pytest.skip)(gpu.cause)
    elif target in SIMD_LEVELS:
        if target not in supported_simd():
            pytest.skip(f"this CPU lacks {target}")
        monkeypatch.setenv("GPUSR_SIMD", target)
    yield "cuda" if target in DEVICES else "cpu"
    if target in DEVICES:
        # A fault should land on the test that caused it.
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()


@pytest.fixture(params=["cpu", *DEVICES])
def backend(request, monkeypatch):
    yield from use(request.param, request, monkeypatch)


@pytest.fixture(params=[*SIMD_LEVELS, *DEVICES])
def every_build(request, monkeypatch):
    """Like `backend`, with the CPU once for each instruction set."""
    yield from use(request.param, request, monkeypatch)


@pytest.fixture(params=DEVICES)
def cuda(request, monkeypatch):
    """The CuPy module, emulated or real."""
    for _ in use(request.param, request, monkeypatch):
        yield sys.modules["cupy"]


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def gpusr(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpusr", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped, warnings.catch_warnings():
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def read(tmp_path):
    """Writes a file, unless the content is None, and reads it as a table."""

    def run(content, target="y", features=(), exclude=(), weights=None, name="t.csv", **reading):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, Selection([target], features, exclude, weights), Reading(**reading))

    return run


@pytest.fixture
def study(tmp_path):
    """Writes a study's file, beside a small table with a repeated row."""
    rows = "".join(f"{x},{x % 3},{2 * x + x % 3}\n" for x in [*range(1, 20), 7])
    (tmp_path / "table.csv").write_text("a,b,y\n" + rows)

    def write(text):
        path = tmp_path / "study.yaml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    return write


@pytest.fixture
def start():
    """Starts a Python module as a process group, which does not outlive the test."""
    started = []
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def popen(*arguments):
        command = [sys.executable, "-P", "-m", *map(str, arguments)]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, start_new_session=True, **pipes))
        return started[-1]

    yield popen
    signal.signal(signal.SIGINT, handler)
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stderr.close()


@pytest.fixture
def start_cluster(start, tmp_path):
    """Starts a Dask scheduler and workers on loopback."""
    from distributed import Client

    def started(workers, threads=1, options=("--no-nanny",)):
        file = tmp_path / "scheduler.json"
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        scheduler = start("dask", "scheduler", *loopback, "--port", 0, "--scheduler-file", file)
        each = ["--nthreads", threads, *options, "--local-directory", tmp_path / "dask"]
        for _ in range(workers):
            start("dask", "worker", *loopback, *each, "--scheduler-file", file)
        client = clients.enter_context(Client(scheduler_file=str(file), set_as_default=False))
        client.wait_for_workers(workers, timeout=120)
        return SimpleNamespace(client=client, address=client.scheduler.address, scheduler=scheduler)

    with ExitStack() as clients:
        yield started
