"""The text and options that NVRTC compiles. Nothing here needs CuPy or a driver."""

import re
from dataclasses import dataclass
from functools import cache

from gpusr.backends.base import Tiling, kernel_folder
from gpusr.backends.signatures import (
    MAX_SUMS,
    NODE_BYTES,
    WORKER_BYTES,
    WORKER_REALS,
    generated_header,
)

WARP = 32
# Resident blocks to leave registers for.
_MIN_BLOCKS = 4
LANE_ROWS = {32: (4, 8, 16), 64: (4,)}
"""The rows that a thread may hold in registers, by the bits of the dtype."""
FITTING_LANE_ROWS = {32: (4, 8), 64: (4,)}
"""The same for `fit`, which takes the second on long tables."""
MOST_FITTING_WARPS = 20
"""So many warps of `fit` have room on a multiprocessor, at 96 registers a thread."""
ANY_VARIANT = (32, 4)
"""The bits and rows to compile a kernel with that depends on neither."""

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@dataclass(frozen=True)
class LaunchSettings:
    """The choices that bear on speed. scripts/check-gpu tries others."""

    block_threads: int = 128
    """Four warps with the deepest stacks take 48 KiB, which is what any kernel may have."""
    shared_kib: int = 132
    """Stacks may take this much of a multiprocessor's memory, so that the rest can cache rows."""
    most_lane_rows: int = 16
    segment_rows: int = 2048
    grid_blocks: int = 64
    """For each multiprocessor. Many more than are resident, so that program sizes even out."""
    branches: int = 2
    """With two, the main islands' launches run beside the restarts', on a stream of their own."""
    editing_warps: int = 16
    """For each multiprocessor. Tree edits diverge, so `vary` spreads its children over so many."""
    fitting_warps: int = MOST_FITTING_WARPS
    """The most for each multiprocessor. Each has working memory of its own."""
    program_warps: int = 16
    """The most that share the rows of one program that is fitted."""
    long_rows: int = 4096
    """On more rows than these, a thread that fits a program holds more of them."""
    fitting_shared_kib: int = 164
    """As `shared_kib`, for the steps and the small matrices of the programs that are fitted."""


DEFAULT_SETTINGS = LaunchSettings()


def fitting_shared_bytes(tiling: Tiling, tape_width: int) -> int:
    """What a block of `fit` or `extend` keeps in shared memory: see core/least_squares.h."""
    nodes = tape_width + 2
    reals = WORKER_REALS + nodes + tiling.warps * MAX_SUMS
    return WORKER_BYTES + nodes * NODE_BYTES + reals * tiling.dtype.itemsize


@cache
def joined_source(name: str) -> str:
    """A source with its headers inlined, because CuPy's disk cache does not see their edits."""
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


def compile_options(
    bits: int, lane_rows: int, nvrtc: tuple[int, int], settings: LaunchSettings = DEFAULT_SETTINGS
) -> tuple[str, ...]:
    """NVRTC's options.

    They leave out -ftz=true, which CuPy adds: before 12.9, NVRTC refuses an option that is given
    twice.
    """
    return (
        "--std=c++17",
        # Only the fused operations that the source spells out, so that a*b + c rounds as in NumPy.
        "--fmad=false",
        "--diag-suppress=177",  # no source uses every constant of the shared headers
        f"-DGPUSR_BITS={bits}",
        f"-DGPUSR_LANE_ROWS={lane_rows}",
        f"-DGPUSR_BLOCK_THREADS={settings.block_threads}",
        f"-DGPUSR_FITTING_THREADS={MOST_FITTING_WARPS * WARP}",
        f"-DGPUSR_MIN_BLOCKS={_MIN_BLOCKS}",
        # Without a jump table, each dispatch is a tree of comparisons.
        *(["--jump-table-density=50"] if nvrtc >= (12, 3) else []),
    )
