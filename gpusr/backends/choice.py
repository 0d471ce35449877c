"""This module chooses the back end, and explains how to fix a GPU that cannot be used."""

import ctypes
import warnings
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from gpusr.backends.base import Backend
from gpusr.backends.cpu import CpuBackend, thread_count
from gpusr.backends.cuda import AVOID_FORK, FORKED, CudaBackend
from gpusr.errors import BackendError, unknown_name

BACKENDS = ("auto", "cpu", "cuda")
# The GPU back ends are cached by CuPy's module and the device's number.
_gpus: dict[tuple[Any, int], CudaBackend] = {}


@dataclass(frozen=True)
class NoGpu:
    cause: str
    fix: str
    gpu_present: bool

    def __str__(self) -> str:
        return f"{self.cause}. To use a GPU, {self.fix}."


@dataclass(frozen=True)
class Driver:
    cuda_major: int
    status: int
    """The status code that cuInit returned."""


_NO_DEVICE = 100
# These CUDA errors mean no memory, a busy device, an ECC fault, or a fault in a kernel.
_FULL_OR_FAULTY = (2, 46, 214, *range(700, 720))


@cache
def nvidia_driver() -> Driver | None:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    return Driver(version.value // 1000, library.cuInit(0))


def _explain(failure: str, gpu_seen: bool) -> NoGpu:
    driver = nvidia_driver()
    extra = "cuda12" if driver and driver.cuda_major < 13 else "cuda13"
    install = f'run `pip install ".[{extra}]"` in gpusr\'s folder, with no other CuPy installed'
    if gpu_seen:
        return NoGpu(failure, install, True)
    if driver is None:
        fix = f"install NVIDIA's driver (in Docker, pass --gpus all), then {install}"
        return NoGpu("no NVIDIA driver was found", fix, False)
    if driver.status == _NO_DEVICE:
        return NoGpu("the NVIDIA driver sees no GPU", "check CUDA_VISIBLE_DEVICES", False)
    if driver.status:
        fix = "check that `nvidia-smi` works, and start worker processes by spawn, not fork"
        return NoGpu(f"the NVIDIA driver failed to start (CUDA error {driver.status})", fix, True)
    if driver.cuda_major < 12:
        return NoGpu("the NVIDIA driver predates CUDA 12", f"update it, then {install}", True)
    return NoGpu(failure, install, True)


def find_gpu() -> CudaBackend | NoGpu:
    if any(gpu.is_forked() for gpu in [*_gpus.values()]):
        return NoGpu(FORKED, AVOID_FORK, True)
    gpu_seen = False
    try:
        cupy = import_module("cupy")
        gpu_seen = cupy.cuda.runtime.getDeviceCount() > 0
        key = cupy, cupy.cuda.runtime.getDevice()
        return _gpus.get(key) or _gpus.setdefault(key, CudaBackend(cupy))
    except Exception as error:  # A broken CUDA installation raises errors of many types.
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        detail = " ".join(str(error).split())[:300]
        failure = "CuPy is not installed" if missing else f"CuPy cannot run a kernel ({detail})"
        if isinstance(error, MemoryError) or getattr(error, "status", 0) in _FULL_OR_FAULTY:
            fix = (
                "check with `nvidia-smi` that it is healthy and not full, then start a new process"
            )
            return NoGpu(failure, fix, True)
        return _explain(failure, gpu_seen)


def choose_backend(name: str, n_jobs: int | None = None) -> Backend:
    if name not in BACKENDS:
        raise unknown_name("backend", name, BACKENDS)
    threads = None if n_jobs is None else thread_count(n_jobs)
    if name != "cpu":
        gpu = find_gpu()
        if isinstance(gpu, CudaBackend):
            return gpu
        if name == "cuda":
            raise BackendError(f"the cuda back end cannot run: {gpu}")
        if gpu.gpu_present:
            warnings.warn(f"gpusr is using the CPU, because {gpu}", stacklevel=3)
    return CpuBackend(threads)
