"""A strict stand-in for the part of CuPy that gpusr uses. Kernels run on the CPU through simt.h.

Like CuPy's, its arrays refuse to mix with host arrays or to convert implicitly. A read of unwritten
memory fails, and so does a race between lanes, warps, blocks or streams. With
GPUSR_EMULATOR_ASAN=1, kernels are built with AddressSanitizer in place of those checks.
"""

from contextlib import nullcontext
from types import SimpleNamespace

from . import device, streams
from .arrays import (
    asarray,
    ascontiguousarray,
    asnumpy,
    copy,
    empty,
    flatnonzero,
    fmin,
    median,
    ndarray,
    where,
    zeros,
)
from .device import calls, memory, traffic
from .kernels import RawKernel, RawModule

__version__ = "emulated"
__all__ = [
    "RawKernel",
    "RawModule",
    "asarray",
    "ascontiguousarray",
    "asnumpy",
    "copy",
    "empty",
    "flatnonzero",
    "fmin",
    "median",
    "ndarray",
    "traffic",
    "where",
    "zeros",
]


def _memory_info():
    device.enter_context()
    return device.free_bytes(), device.PROPERTIES["totalGlobalMem"]


def _synchronise():
    device.enter_context()
    calls["waits"] += 1


def _resident_blocks(kernel, threads, shared_bytes):
    """For a kernel with 96 registers."""
    return 640 // threads


def get_default_memory_pool():
    return SimpleNamespace(
        free_bytes=lambda: memory.pooled, free_all_blocks=lambda: setattr(memory, "pooled", 0)
    )


cuda = SimpleNamespace(
    Device=lambda index: nullcontext(),
    Event=streams.Event,
    Stream=streams.Stream,
    get_current_stream=streams.current_stream,
    get_elapsed_time=lambda start, end: end.milliseconds - start.milliseconds,
    set_allocator=lambda allocator: None,
    driver=SimpleNamespace(
        CUDADriverError=device.CUDADriverError,
        occupancyMaxActiveBlocksPerMultiprocessor=_resident_blocks,
    ),
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(
        CUDARuntimeError=device.CUDARuntimeError,
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda index: device.PROPERTIES,
        memGetInfo=_memory_info,
        deviceSynchronize=_synchronise,
    ),
)
