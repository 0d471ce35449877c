"""This module compiles each source once for each variant. CuPy keeps the results on disk."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gpusr.backends.base import Kernel, Tiling
from gpusr.backends.cuda_source import (
    ANY_VARIANT,
    WARP,
    LaunchSettings,
    compile_options,
    joined_source,
)
from gpusr.backends.signatures import SIGNATURES

_Module = tuple[str, int, int]
"""A module's key: its source, the bits of its dtype, and the rows that a thread holds."""


def _module_of(name: str, tiling: Tiling | None) -> _Module:
    source = SIGNATURES[name].source
    if not tiling:
        return source, *ANY_VARIANT
    return source, 8 * tiling.dtype.itemsize, tiling.tile_rows // (tiling.warps * WARP)


class Compiler:
    def __init__(self, cupy: Any, device: int, settings: LaunchSettings, shared_bytes: int) -> None:
        """`shared_bytes` is the most shared memory that a multiprocessor can have."""
        self._cupy, self._device, self._settings = cupy, device, settings
        self._nvrtc = cupy.cuda.nvrtc.getVersion()
        self._shared_bytes = shared_bytes
        self._modules: dict[_Module, Any] = {}
        self._functions: dict[tuple[str, _Module], Any] = {}

    def start(self, kernels: Iterable[Kernel], threads: int) -> list[Future[Any]]:
        """Compile the sources that are still missing, in order. NVRTC releases the GIL."""
        wanted = dict.fromkeys(_module_of(*kernel) for kernel in kernels)
        pool = ThreadPoolExecutor(threads, "gpusr-nvrtc")
        futures = [pool.submit(self._module, key) for key in wanted if key not in self._modules]
        pool.shutdown(wait=False)
        return futures

    def function(self, name: str, tiling: Tiling | None) -> Any:
        key = _module_of(name, tiling)
        if (name, key) not in self._functions:
            function = self._module(key).get_function(name)
            if "stack_slots" in SIGNATURES[name].fields:
                percent = 100 * 1024 * self._settings.shared_kib // self._shared_bytes
                function.preferred_shared_memory_carveout = min(percent, 100)
            self._functions[name, key] = function
        return self._functions[name, key]

    def _module(self, key: _Module) -> Any:
        if key not in self._modules:
            source, bits, lane_rows = key
            options = compile_options(bits, lane_rows, self._nvrtc)
            module = self._cupy.RawModule(code=joined_source(source), options=options)
            # A new thread starts on the first GPU.
            with self._cupy.cuda.Device(self._device):
                module.compile()
            self._modules[key] = module
        return self._modules[key]
