"""The state of the emulated device. Tests read it, and change it to stand for other cards."""

import os
from collections import Counter
from types import SimpleNamespace

PROPERTIES = {
    "name": b"Emulated device",
    "uuid": os.environ.get("CUDA_VISIBLE_DEVICES", "0").encode(),
    "major": 7,
    "minor": 5,
    "multiProcessorCount": 1,
    "maxThreadsPerMultiProcessor": 1024,
    "sharedMemPerMultiprocessor": 64 << 10,
    "totalGlobalMem": 1 << 32,
}
LOCAL_BYTES = {"fit": 704, "extend": 976, "vary": 1376, "compete": 2608, "enclose": 2608}
"""For each thread of a kernel, as NVRTC gives them for sm_90."""
ILLEGAL_ADDRESS = 700

memory = SimpleNamespace(used=0, limit=1 << 32, pooled=0, local=0)
"""`limit` is what other processes leave. `local` is what the driver has reserved for launches."""
context = SimpleNamespace(process=None, fault=0)
"""After a `fault`, every call fails with it, as in CUDA."""
traffic = Counter()
"""Bytes, each way."""
calls = Counter()
"""`waits` stop the host until the device is idle. `copies` are CuPy's own fills and copies."""


class OutOfMemoryError(MemoryError):
    pass


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        self.status = status


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


def enter_context():
    context.process = context.process or os.getpid()
    assert context.process == os.getpid(), "CUDA was called after a fork, where it may hang"
    if context.fault:
        raise CUDARuntimeError(context.fault)


def free_bytes():
    return memory.limit - memory.used - memory.pooled - memory.local
