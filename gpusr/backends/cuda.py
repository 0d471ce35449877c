"""This back end runs the kernels on an NVIDIA GPU, through CuPy."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import wait
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import Backend, Kernel, Launch, Tiling
from gpusr.backends.cuda_compiler import Compiler
from gpusr.backends.cuda_source import (
    ANY_VARIANT,
    BLOCK_THREADS,
    DEFAULT_SETTINGS,
    FITTING_LANE_ROWS,
    LANE_ROWS,
    WARP,
    LaunchSettings,
    compile_options,
    fitting_shared_bytes,
)
from gpusr.backends.signatures import SIGNATURES
from gpusr.errors import BackendError
from gpusr.expression.tensors import Array, Tensors

FORKED = "this process is a fork of one that uses the GPU, and CUDA does not survive a fork"
AVOID_FORK = 'start processes by spawn, as with multiprocessing.get_context("spawn")'

_PROBE = 'extern "C" __global__ void probe(int* flag) { if (!threadIdx.x) *flag = 1; }'
_OUT_OF_MEMORY = 2
# A tile has a fixed cost, mostly dispatch, that equals this many rows of one thread.
_TILE_OVERHEAD = 8
# A multiprocessor has this many schedulers, each of which can run a warp of one program.
_SCHEDULERS = 4
# Tree edits diverge, so `vary` spreads its children over this many warps a multiprocessor.
_EDITING_WARPS = 16
# A wait this long is reported. Kernels from the disk cache are ready sooner.
_NOTICEABLE_SECONDS = 0.5
# A search counts on at least the first amount of working memory, and a chunk of scoring takes at
# most the second.
_LEAST_SCRATCH_BYTES, _MOST_CHUNK_BYTES = 128 << 20, 1 << 30
# Fitting takes at most this share of the free memory, in case other processes start.
_FITTING_SHARE = 0.25
# A process takes roughly this much GPU memory by using CUDA at all.
_CONTEXT_BYTES = 512 << 20


class Call(NamedTuple):
    """A `Call` holds a launch with its compiled function and its grid."""

    launch: Launch
    function: Any
    blocks: int
    threads: int
    shared_bytes: int


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self, cupy: Any, settings: LaunchSettings = DEFAULT_SETTINGS) -> None:
        """Bind to CuPy's current device, and prove that kernels compile and run there."""
        self._cupy, self._settings, self._process = cupy, settings, os.getpid()
        self._device = cupy.cuda.runtime.getDevice()
        self._properties = card = cupy.cuda.runtime.getDeviceProperties(self._device)
        self._multiprocessors = int(card["multiProcessorCount"])
        self.branches = settings.branches
        self.nominal_rate = 1e10 * self._multiprocessors
        self.workers = settings.fitting_warps * self._multiprocessors
        self.total_bytes = card["totalGlobalMem"]
        self.share(processes=1, threads=1)
        self._resident_threads = card["maxThreadsPerMultiProcessor"] * self._multiprocessors
        self._launched: set[Any] = set()
        self._compiler = Compiler(cupy, self._device, settings, card["sharedMemPerMultiprocessor"])
        flag = cupy.zeros(1, np.int32)
        options = compile_options(*ANY_VARIANT, cupy.cuda.nvrtc.getVersion())
        cupy.RawModule(code=_PROBE, options=options).get_function("probe")((1,), (WARP,), (flag,))
        if self.download(flag)[0] != 1:
            raise BackendError("a test kernel ran but wrote nothing")

    @property
    def xp(self) -> Any:
        """Return CuPy.

        Every use of the GPU starts here, so a forked child gets an error and cannot hang.
        """
        if self.is_forked():
            raise BackendError(f"{FORKED}: {AVOID_FORK}")
        return self._cupy

    def is_forked(self) -> bool:
        return os.getpid() != self._process

    def has_failed(self) -> bool:
        """Return whether a fault has broken the CUDA context, which only a new process repairs."""
        try:
            self.xp.cuda.runtime.deviceSynchronize()
        except self.xp.cuda.runtime.CUDARuntimeError:
            return True
        return False

    def describe(self) -> str:
        device = self._properties
        return (
            f"{device['name'].decode()}, sm_{device['major']}{device['minor']}, "
            f"{device['totalGlobalMem'] / 2**30:.0f} GiB"
        )

    def free_bytes(self) -> int:
        pooled = self.xp.get_default_memory_pool().free_bytes()
        return int(self.xp.cuda.runtime.memGetInfo()[0] + pooled)

    def compile(
        self, kernels: Sequence[Kernel], threads: int, on_delay: Callable[[], None] = lambda: None
    ) -> None:
        if not (futures := self._compiler.start(kernels, threads)):
            return
        try:
            if wait(futures, _NOTICEABLE_SECONDS).not_done:
                on_delay()
            # CuPy compiles kernels of its own for a fetch, and can do so while NVRTC works.
            self.fetch(Tensors.zeros(self.xp, 2, 2), [0, 1])
            for future in futures:
                future.result()
        finally:
            for future in futures:
                future.cancel()

    def _local_bytes(self, functions: Iterable[Any]) -> int:
        """Return the local memory that the driver reserves: the largest stack for every thread."""
        largest = max((function.local_size_bytes for function in functions), default=0)
        return int(largest * self._resident_threads)

    def launch_bytes(self, kernels: Sequence[Kernel]) -> int:
        needed = self._local_bytes(self._compiler.function(*kernel) for kernel in kernels)
        return max(needed - self._local_bytes([*self._launched]), 0)

    def require(self, size: int, remedy: str, kernels: Sequence[Kernel] = ()) -> None:
        if kernels:
            fixed = self.launch_bytes(kernels) + _LEAST_SCRATCH_BYTES
            size += fixed
            remedy += (
                ", or run fewer processes on this GPU. "
                f"The kernels take {fixed / 1e9:.1f} GB of that for any population"
            )
        super().require(size, remedy)

    def share(self, *, processes: int, threads: int) -> None:
        """Size the working memory for this many processes on the GPU, and searches in each."""
        self._processes, self._threads, self.sharers = processes, threads, processes * threads
        self.scratch_bytes = int(min(self.total_bytes / 8 / self.sharers, _MOST_CHUNK_BYTES))

    def fitting_bytes(self, planned: int) -> int:
        taken = _CONTEXT_BYTES + self._local_bytes([*self._launched])
        per_search = (self.total_bytes / self._processes - taken - planned) / self._threads
        allowed = min(_FITTING_SHARE * (self.free_bytes() - planned), per_search / 2)
        return int(max(allowed, _LEAST_SCRATCH_BYTES))

    def fitting_workers(self, tiling: Tiling, tape_width: int) -> int:
        """Return at most the number of blocks that can be resident, since others would wait."""
        kernel = self._compiler.function("fit", tiling).kernel
        occupancy = self.xp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        blocks = occupancy(
            kernel.ptr, tiling.warps * WARP, fitting_shared_bytes(tiling, tape_width)
        )
        allowed = self._settings.fitting_warps // tiling.warps
        return int(max(min(blocks, allowed), 1) * self._multiprocessors)

    def release_memory(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()

    def upload(self, array: NDArray[Any]) -> Array:
        return self.xp.asarray(array)

    def download(self, array: Array) -> NDArray[Any]:
        return self.xp.asnumpy(array)

    def scratch(self, count: int, dtype: np.dtype[Any]) -> Array:
        return self.xp.empty(count, dtype)

    def tiling(self, rows: int, columns: int, dtype: np.dtype[Any]) -> Tiling:
        lane_rows = min(
            LANE_ROWS[8 * dtype.itemsize],
            key=lambda held: -(-rows // (held * WARP)) * (held + _TILE_OVERHEAD),
        )
        return Tiling(dtype, lane_rows * WARP, self._settings.segment_rows // (lane_rows * WARP))

    def fitting_tiling(self, rows: int, dtype: np.dtype[Any]) -> Tiling:
        """Return a tiling in which up to a whole block shares each program.

        A launch lasts as long as its slowest program, but all warps wait while one thread records
        or solves. So a program gets a warp for each scheduler, and more only on a long table.
        """
        settings, warp_rows = self._settings, FITTING_LANE_ROWS * WARP
        parts = -(-rows // warp_rows)
        wanted = max(parts // settings.warp_tiles, _SCHEDULERS)
        # Blocks of a power of two fill a multiprocessor.
        most = min(1 << (wanted.bit_length() - 1), settings.program_warps)
        tiles = -(-parts // most)
        warps = -(-parts // tiles)
        return Tiling(dtype, warps * warp_rows, 1, warps)

    def bound_on(self, counter: Array, limit: int) -> int:
        return limit

    def _address(self, array: Array) -> int:
        return int(array.data.ptr)

    def _grid(self, launch: Launch) -> tuple[int, int, int]:
        """Return the number of blocks, and the threads and shared bytes of each block."""
        signature, settings = SIGNATURES[launch.kernel], self._settings
        arguments, tiling = launch.arguments, launch.tiling
        block, shared = BLOCK_THREADS, 0
        if tiling and "workers" in arguments:
            shared = fitting_shared_bytes(tiling, arguments["tape_width"])
            return arguments["workers"], tiling.warps * WARP, shared
        threads = launch.count
        if signature.tiled or (launch.kernel == "merge_sums" and arguments["segments"] > WARP):
            threads *= WARP
        if tiling and "stack_slots" in arguments:
            slot_bytes = tiling.tile_rows * tiling.dtype.itemsize
            shared = block // WARP * arguments["stack_slots"] * slot_bytes
        if launch.kernel == "vary":
            lanes = -(-threads // (_EDITING_WARPS * self._multiprocessors))
            block = lanes if lanes < WARP else block
        # A kernel strides over its items.
        blocks = min(-(-threads // block), self._multiprocessors * settings.grid_blocks)
        return int(blocks), int(block), int(shared)

    def sequence(self, launches: Sequence[Launch]) -> Callable[[], None]:
        function_of = self._compiler.function
        calls = [
            Call(launch, function_of(launch.kernel, launch.tiling), *self._grid(launch))
            for launch in launches
        ]
        stages = [
            self._stage([*stage])
            for _, stage in groupby(calls, lambda call: call.launch.branch is None)
        ]

        def start() -> None:
            if (current := self.xp.cuda.runtime.getDevice()) != self._device:
                raise BackendError(
                    f"this data is on GPU {self._device}, but GPU {current} is current: "
                    f"call it inside `with cupy.cuda.Device({self._device}):`"
                )
            for stage in stages:
                stage()

        return start

    @cached_property
    def _side_stream(self) -> Any:
        """Return the stream for a stage's first branch.

        The stream has a high priority, because its blocks are the larger ones, and would otherwise
        never find a multiprocessor free.
        """
        with self.xp.cuda.Device(self._device):
            return self.xp.cuda.Stream(non_blocking=True, priority=-1)

    def _stage(self, calls: list[Call]) -> Callable[[], None]:
        """Return a function that runs the calls, with the first of several branches alongside.

        That branch runs on the side stream, which the current stream then waits for.
        """
        first = [call for call in calls if call.launch.branch == calls[0].launch.branch]
        others = [call for call in calls if call.launch.branch != calls[0].launch.branch]
        if not others or self.branches == 1:
            return lambda: self._run_all(calls)
        cuda, side = self.xp.cuda, self._side_stream
        forked, joined = (cuda.Event(disable_timing=True) for _ in range(2))

        def start() -> None:
            forked.record()
            side.wait_event(forked)
            try:
                with side:
                    self._run_all(first)
                self._run_all(others)
            finally:
                # Even after a failure, no memory may be freed while the side stream uses it.
                joined.record(side)
                cuda.get_current_stream().wait_event(joined)

        return start

    def _run_all(self, calls: list[Call]) -> None:
        for call in calls:
            self._run(call)

    def _run(self, call: Call) -> None:
        launch, function, blocks, threads, shared_bytes = call
        # The driver reserves local memory at a launch, and cannot use what CuPy's pool holds.
        for _ in range(2):
            try:
                function((blocks,), (threads,), (launch.struct,), shared_mem=shared_bytes)
                self._launched.add(function)
                return
            except self.xp.cuda.driver.CUDADriverError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                self.release_memory()
        raise MemoryError(
            f"the GPU has too little free memory to start the kernel {launch.kernel!r}"
        )
