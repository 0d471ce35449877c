"""Modules and launches."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np

from .arrays import allocations, ndarray
from .builds import library_of
from .device import (
    LOCAL_BYTES,
    PROPERTIES,
    CUDADriverError,
    calls,
    enter_context,
    free_bytes,
    memory,
)
from .streams import next_launch

# In the order of `Status` in accesses.h.
_FAULTS = [
    None,
    "has an argument of the wrong size",
    "has a divergent shuffle, vote or barrier",
    "read unwritten device memory",
    "has lanes that race, with no barrier between them",
    "has warps that race, with no __syncthreads between them",
    "has blocks that race",
    "races with a launch on another stream",
]
_OUT_OF_MEMORY = 2
# A library has one set of fibers.
_ONE_LAUNCH = threading.Lock()
_INTERVALS = np.zeros(4, np.uint64)


def _reserve_local_memory(bytes_per_thread):
    threads = PROPERTIES["multiProcessorCount"] * PROPERTIES["maxThreadsPerMultiProcessor"]
    more = max(bytes_per_thread * threads - memory.local, 0)
    if more > free_bytes():
        raise CUDADriverError(_OUT_OF_MEMORY)
    memory.local += more


class RawKernel:
    __slots__ = ("_launcher", "kernel", "local_size_bytes", "name")
    __slots__ += ("preferred_shared_memory_carveout",)

    def __init__(self, name, launcher):
        self.name, self._launcher, self.kernel = name, launcher, SimpleNamespace(ptr=1)
        self.local_size_bytes, self.preferred_shared_memory_carveout = LOCAL_BYTES.get(name, 0), -1

    def __call__(self, grid, block, args, *, shared_mem=0):
        (blocks,), (threads,), (argument,) = grid, block, args
        enter_context()
        _reserve_local_memory(self.local_size_bytes)
        calls["launches"] += 1
        assert self.preferred_shared_memory_carveout in range(-1, 101)
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        assert shared_mem <= 48 << 10, "more needs max_dynamic_shared_size_bytes"
        if isinstance(argument, ndarray):
            argument = np.array([argument.data.ptr])
        assert argument.size == 1, "CuPy passes only host arrays of one element, by value"
        self.run(blocks, threads, shared_mem, argument)

    def run(self, blocks, threads, shared_bytes, argument):
        """Watches each allocation that a field of the argument points into.

        It returns the serial steps of the longest task that was drawn from a queue.
        """
        fields = argument.view(np.uint64).tolist()
        watched = {
            start: notes
            for start, notes in allocations.copy().items()
            if any(start <= field < start + notes.written.nbytes for field in fields)
        }
        regions = np.array([*(notes.region(start) for start, notes in watched.items()), [0] * 5])
        launch = [blocks, threads, shared_bytes, argument.ctypes.data, argument.nbytes]
        launch += [regions.ctypes.data, len(watched), *next_launch(), _INTERVALS.ctypes.data, 0]
        launch = np.array(launch)
        with _ONE_LAUNCH:
            fault = _FAULTS[self._launcher(launch.ctypes)]
        assert not fault, f"{self.name} {fault}"
        return int(launch[-1])


class RawModule:
    def __init__(self, *, code, options=()):
        self.code, self.options, self._library = code, options, None

    def compile(self):
        enter_context()
        self._library = ctypes.CDLL(library_of(self.code, self.options))

    def get_function(self, name):
        if not self._library:
            self.compile()
        return RawKernel(name, getattr(self._library, f"launch_{name}"))
