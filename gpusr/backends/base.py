"""This module defines the interface of a back end, and checks the arguments of every launch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.signatures import SIGNATURES
from gpusr.errors import BackendError, NoRoomError
from gpusr.expression.tensors import Array, Tensors

# A tree edit takes as long for each node as this many node evaluations.
EDIT_COST = 200
_CACHE_LINE = 64
_SURELY_FREE = 64 << 20


@dataclass(frozen=True)
class Tiling:
    """A `Tiling` groups a table's rows into tiles and segments, which fixes the order of sums."""

    dtype: np.dtype[Any]
    tile_rows: int
    segment_tiles: int
    warps: int = 1
    """The number of warps that share each tile when a GPU block fits a program."""


Kernel = tuple[str, Tiling | None]
"""A kernel's name, and the tiling that it is launched with."""


@dataclass(frozen=True)
class Launch:
    """A `Launch` holds a kernel and its checked arguments, and can run any number of times."""

    kernel: str
    count: int
    tiling: Tiling | None
    item_cost: float
    struct: NDArray[Any]
    arguments: dict[str, Any]
    """The arguments by name, which keep alive the arrays that `struct` points to."""
    branch: int | None = None
    """Consecutive launches that have a branch need keep their order only within each branch."""


def kernel_folder() -> Path:
    try:
        return Path(str(files("gpusr_kernels") / "score.cu")).parent
    except ModuleNotFoundError:
        raise BackendError("gpusr's kernels are not built: run `pip install .`") from None


def aligned_zeros(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a host array of zeros that starts at a cache line."""
    size = count * dtype.itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE :][:size].view(dtype)


@cache
def _struct(kernel: str) -> np.dtype[Any]:
    fields = {"count": "int", "warp_time": "int", **SIGNATURES[kernel].fields}
    return np.dtype([(name, "f8" if kind == "float" else "i8") for name, kind in fields.items()])


@cache
def _arrays(kernel: str, real: np.dtype[Any] | None) -> list[tuple[int, str, np.dtype[Any], bool]]:
    """Return each array field's position, name and dtype, and whether it may be None."""
    arrays = []
    for place, (name, kind) in enumerate(SIGNATURES[kernel].fields.items()):
        direction, _, dtype = kind.partition(" ")
        if dtype:
            expected = np.dtype(real if dtype == "real" else dtype)
            arrays.append((place, name, expected, direction.startswith("optional")))
    return arrays


class Device(ABC):
    """A `Device` describes the hardware of a search, for the search's budget and reports."""

    name: str
    nominal_rate: float
    """A rough rate of node evaluations a second, which sizes defaults and is never reported."""
    workers: int
    """The number of tasks that can run at once, each with working memory of its own."""
    total_bytes = math.inf
    """The memory that bounds a default population."""
    sharers = 1
    """The number of searches that may be using the device's memory at once."""

    @abstractmethod
    def describe(self) -> str: ...

    def release_memory(self) -> None:  # noqa: B027
        """Let other processes have the memory that is no longer in use."""


class Backend(Device):
    scratch_bytes: int
    """The most working memory that one chunk of programs may take."""
    branches = 1
    """The number of branches of a sequence that run at the same time."""

    @property
    @abstractmethod
    def xp(self) -> Any:
        """Return the array module, which is NumPy or CuPy."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    def compile(
        self, kernels: Sequence[Kernel], threads: int, on_delay: Callable[[], None] = lambda: None
    ) -> None:
        """Make the kernels ready to launch, and call `on_delay` if that takes a while."""

    def launch_bytes(self, kernels: Sequence[Kernel]) -> int:
        """Return the memory that launching these kernels will take, besides their arrays."""
        return 0

    @abstractmethod
    def fitting_bytes(self, planned: int) -> int:
        """Return the most memory for fitting constants, leaving room for `planned` bytes."""

    def fitting_workers(self, tiling: Tiling, tape_width: int) -> int:
        """Return how many programs can be fitted at once, if the working memory suffices."""
        return self.workers

    def require(self, size: int, remedy: str, kernels: Sequence[Kernel] = ()) -> None:
        """Refuse work that cannot fit, before the system kills the process for it.

        `size` is the bytes that the work needs, and `kernels` lists what the work will launch.
        """
        if size > _SURELY_FREE and size > (free := self.free_bytes()):
            where = "memory" if self.name == "cpu" else "GPU memory"
            raise NoRoomError(
                f"this needs about {size / 1e9:,.1f} GB of {where}, "
                f"and {free / 1e9:,.1f} GB is free: {remedy}"
            )

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Array: ...

    @abstractmethod
    def download(self, array: Array) -> NDArray[Any]: ...

    def fetch(self, programs: Tensors, indices: Sequence[int]) -> Tensors:
        """Copy these programs to the host, with the same number of waits for many as for one."""
        return programs[self.upload(np.array(indices, np.int64))].map(self.download)

    def write(self, programs: Tensors, given: Tensors) -> None:
        """Copy the `given` host programs over the first of the back end's `programs`."""
        for name, array in vars(given).items() if len(given) else ():
            getattr(programs, name)[: len(given)] = self.upload(array)

    @abstractmethod
    def scratch(self, count: int, dtype: np.dtype[Any]) -> Array:
        """Return an array of working memory that is aligned for whole tiles."""

    @abstractmethod
    def tiling(self, rows: int, columns: int, dtype: np.dtype[Any]) -> Tiling: ...

    @abstractmethod
    def fitting_tiling(self, rows: int, dtype: np.dtype[Any]) -> Tiling:
        """Return the tiling for fitting constants on this many rows."""

    @abstractmethod
    def bound_on(self, counter: Array, limit: int) -> int:
        """Return the counter's value if reading it costs nothing, and otherwise its `limit`."""

    @abstractmethod
    def _address(self, array: Array) -> int: ...

    @abstractmethod
    def sequence(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """Return a function that starts the launches in order, at little cost to the host.

        Every launch must have at least one item.
        """

    def launch(
        self, kernel: str, count: int, tiling: Tiling | None, item_cost: float, /, **arguments: Any
    ) -> None:
        """Run `count` items, each worth about `item_cost` node evaluations."""
        launch = self.prepare(kernel, count, tiling, item_cost, **arguments)
        if count:
            self.sequence([launch])()

    def prepare(
        self, kernel: str, count: int, tiling: Tiling | None, item_cost: float, /, **arguments: Any
    ) -> Launch:
        fields = SIGNATURES[kernel].fields
        if arguments.keys() != fields.keys():
            raise TypeError(f"{kernel}: wrong arguments {sorted(arguments.keys() ^ fields.keys())}")
        values = [arguments[name] for name in fields]
        array_type = self.xp.ndarray
        for place, name, dtype, is_optional in _arrays(kernel, tiling and tiling.dtype):
            array = values[place]
            if array is None and is_optional:
                values[place] = 0
            elif (
                isinstance(array, array_type) and array.dtype == dtype and array.flags.c_contiguous
            ):
                values[place] = self._address(array)
            else:
                raise TypeError(f"{kernel}: {name} must be contiguous {self.name} {dtype}")
        struct = np.array([(count, 0, *values)], _struct(kernel))
        return Launch(kernel, count, tiling, item_cost, struct, arguments)

    def in_chunks(self, count: int, chunk: int, work: Callable[[slice], None]) -> None:
        """Call `work` on slices that cover range(count), and halve them if memory runs out."""
        first, chunk = 0, max(1, min(chunk, count))
        while first < count:
            try:
                work(slice(first, min(first + chunk, count)))
            except MemoryError:
                if chunk == 1:
                    raise
            else:
                first += chunk
                continue
            chunk //= 2
            # Only now has the exception let go of the chunk's arrays.
            self.release_memory()
