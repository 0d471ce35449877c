"""Device arrays. Each byte has a note of whether it is written, and each item of who used it."""

import mmap
import weakref
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from .builds import watches_accesses
from .device import OutOfMemoryError, calls, enter_context, free_bytes, memory, traffic
from .streams import current_stream

# The size of `Use[LEVELS]` in accesses.h.
_USE_BYTES = 32
# Linux's MAP_NORESERVE.
_NO_RESERVE = 0x4000

allocations = {}
"""For the address of each live allocation, its notes."""


class Notes:
    def __init__(self, written):
        self.written = written

    @cached_property
    def _uses(self):
        """Pages stay unmapped until a kernel touches their items."""
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
        return np.frombuffer(mmap.mmap(-1, self.written.size * _USE_BYTES, flags), np.uint8)

    def region(self, start):
        """As `Region` in accesses.h."""
        written, bits = self.written, self.written.itemsize.bit_length() - 1
        return start, written.nbytes, bits, written.ctypes.data, self._uses.ctypes.data


def _release(address, size):
    del allocations[address]
    memory.used -= size


def _allocate(host, is_written=True):
    enter_context()
    if host.nbytes > free_bytes() + memory.pooled:
        raise OutOfMemoryError(f"Out of memory allocating {host.nbytes} bytes")
    calls["allocations"] += 1
    written = np.zeros(host.shape, f"u{host.itemsize}")
    if is_written:
        written[...] = np.iinfo(written.dtype).max
    allocations[host.ctypes.data] = Notes(written)
    memory.used += host.nbytes
    weakref.finalize(host, _release, host.ctypes.data, host.nbytes)
    return ndarray(host, written)


def _read(host, written):
    enter_context()
    assert current_stream().follows_all(), "a copy did not wait for another stream"
    assert (written == np.iinfo(written.dtype).max).all(), "a copy read unwritten device memory"
    return np.array(host, order="C")


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with a device array")
    return _read(value._host, value._written) if isinstance(value, ndarray) else value


def elementwise(function):
    """Returns a NumPy function as CuPy has it, with device arrays for arguments and result."""

    def on_device(*arguments, **options):
        calls["copies"] += 1
        with np.errstate(all="ignore"):
            return _allocate(np.array(function(*map(_unwrapped, arguments), **options), order="C"))

    return on_device


where, median, fmin = map(elementwise, [np.where, np.median, np.fmin])


def flatnonzero(array):
    calls["waits"] += 1
    return elementwise(np.flatnonzero)(array)


def ascontiguousarray(array, dtype=None):
    is_ready = array.flags.c_contiguous and dtype in (None, array.dtype)
    return array if is_ready else array.astype(dtype or array.dtype)


class ndarray:
    __array_ufunc__ = None
    __add__, __sub__, __mul__ = map(elementwise, [np.add, np.subtract, np.multiply])
    __lt__, __or__, __abs__ = map(elementwise, [np.less, np.bitwise_or, np.abs])
    __eq__, __and__, __mod__, any = map(elementwise, [np.equal, np.bitwise_and, np.mod, np.any])
    __radd__, __rmul__ = __add__, __mul__
    min, max, argmin, argsort = map(elementwise, [np.min, np.max, np.argmin, np.argsort])
    astype = elementwise(np.ndarray.astype)

    def __init__(self, host, written):
        self._host, self._written = host, written
        self.shape, self.dtype, self.flags = host.shape, host.dtype, host.flags
        self.data = SimpleNamespace(ptr=host.ctypes.data)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return 2, 0

    def __int__(self):
        return int(asnumpy(self))

    def __float__(self):
        return float(asnumpy(self))

    @property
    def T(self):
        return ndarray(self._host.T, self._written.T)

    def view(self, dtype):
        return ndarray(self._host.view(dtype), self._written)

    def __reduce__(self):
        return asarray, (asnumpy(self),)

    def __len__(self):
        return len(self._host)

    def __getitem__(self, index):
        parts = [np.asarray(each[_unwrapped(index)]) for each in (self._host, self._written)]
        if isinstance(index, ndarray | list):
            calls["copies"] += 1
            return _allocate(_read(*parts))
        return ndarray(*parts)

    def __setitem__(self, index, value):
        calls["copies"] += 1
        index = _unwrapped(index)
        self._host[index] = _unwrapped(value)
        self._written[index] = np.iinfo(self._written.dtype).max

    def copy(self):
        calls["copies"] += 1
        return _allocate(_unwrapped(self))


def copy(array):
    return array.copy()


def empty(shape, dtype):
    host = np.zeros(shape, dtype)
    # Junk shows a read that the notes miss. Further pages stay unmapped until they are used.
    host.reshape(-1).view(np.uint8)[: 64 << 20] = 0xA5
    return _allocate(host, is_written=not watches_accesses())


def zeros(shape, dtype):
    calls["copies"] += 1
    return _allocate(np.zeros(shape, dtype))


def asarray(host):
    calls["uploads"] += 1
    traffic["uploaded"] += host.nbytes
    return _allocate(np.array(host, order="C"))


def asnumpy(array):
    calls["waits"] += 1
    traffic["downloaded"] += array._host.nbytes
    return _unwrapped(array)
