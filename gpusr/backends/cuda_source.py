"""This module prepares the text and options for NVRTC, and needs neither CuPy nor a driver."""

import re
from dataclasses import dataclass
from functools import cache

from gpusr.backends.base import Tiling, kernel_folder
from gpusr.backends.header import generated_header
from gpusr.backends.signatures import MAX_SUMS, NODE_BYTES, WORKER_BYTES, WORKER_REALS

WARP = 32
BLOCK_THREADS = 128
"""The threads in a block, except in `fit`, `extend` and a small launch of `vary`."""
# The compiler must leave registers for this many resident blocks.
_MIN_BLOCKS = 4
LANE_ROWS = {32: (4, 8), 64: (4,)}
"""The rows that a scoring thread may hold in registers, by the bits of the dtype.

With more, the code of the common operators would outgrow the instruction cache.
"""
FITTING_LANE_ROWS = 4
MOST_FITTING_WARPS = 16
"""The number of warps of `fit` that a multiprocessor has room for, at 128 registers a thread."""
# The lanes of `extend` share values through this much memory: see gpu/block.h.
_COMMON_BYTES = 256
ANY_VARIANT = (32, 4)
"""The bits and rows with which to compile a kernel that depends on neither."""

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@dataclass(frozen=True)
class LaunchSettings:
    """`LaunchSettings` holds the choices that affect speed. scripts/check-gpu tries others."""

    shared_kib: int = 132
    """Stacks may take this much of a multiprocessor's memory, so that the rest can cache rows."""
    segment_rows: int = 2048
    grid_blocks: int = 64
    """The most blocks a multiprocessor gets. Far fewer are resident, so program sizes even out."""
    branches: int = 2
    """The number of streams. With two, the main islands' launches run beside the restarts'."""
    fitting_warps: int = MOST_FITTING_WARPS
    """The most warps that fit programs on a multiprocessor, each with its own working memory."""
    program_warps: int = 16
    """The most warps that share the rows of one program while it is fitted."""
    warp_tiles: int = 4
    """A program gets further warps only if each of them then has this many tiles."""


DEFAULT_SETTINGS = LaunchSettings()


def fitting_shared_bytes(tiling: Tiling, tape_width: int) -> int:
    """Return the shared memory of a block of `fit` or `extend`: see core/least_squares.h."""
    nodes = tape_width + 2
    reals = WORKER_REALS + nodes + tiling.warps * MAX_SUMS
    return _COMMON_BYTES + WORKER_BYTES + nodes * NODE_BYTES + reals * tiling.dtype.itemsize


@cache
def joined_source(name: str) -> str:
    """Return a source with its headers inlined, because CuPy's disk cache misses their edits."""
    seen = set()

    def read(path: str) -> str:
        if path in seen:
            return ""
        seen.add(path)
        if path == "generated.h":
            return generated_header()
        text = (kernel_folder() / path).read_text().replace("#pragma once", "")
        return _INCLUDE.sub(lambda include: read(include[1]), text)

    return read(name)


def compile_options(bits: int, lane_rows: int, nvrtc: tuple[int, int]) -> tuple[str, ...]:
    """Return NVRTC's options.

    The options leave out -ftz=true, which CuPy adds: before 12.9, NVRTC refuses an option that is
    given twice.
    """
    return (
        "--std=c++17",
        # Operations are fused only where the source says so, so that a*b + c rounds as in NumPy.
        "--fmad=false",
        "--diag-suppress=177",  # No source uses every constant of the shared headers.
        f"-DGPUSR_BITS={bits}",
        f"-DGPUSR_LANE_ROWS={lane_rows}",
        f"-DGPUSR_BLOCK_THREADS={BLOCK_THREADS}",
        f"-DGPUSR_FITTING_THREADS={MOST_FITTING_WARPS * WARP}",
        f"-DGPUSR_COMMON_BYTES={_COMMON_BYTES}",
        f"-DGPUSR_MIN_BLOCKS={_MIN_BLOCKS}",
        # Without a jump table, each dispatch is a tree of comparisons.
        *(["--jump-table-density=50"] if nvrtc >= (12, 3) else []),
    )
