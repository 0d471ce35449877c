"""The text and options that NVRTC compiles. Nothing here needs CuPy or a driver."""

import re
from dataclasses import dataclass
from functools import cache

from gpusr.backends.base import kernel_folder
from gpusr.backends.signatures import generated_header

WARP = 32
# Resident blocks to leave registers for.
_MIN_BLOCKS = 4
LANE_ROWS = {32: (4, 8, 16), 64: (4,)}
"""The rows that a thread may hold in registers, by the bits of the dtype."""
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
    fitting_warps: int = 32
    """The most for each multiprocessor. Each has working memory of its own."""


DEFAULT_SETTINGS = LaunchSettings()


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
        f"-DGPUSR_MIN_BLOCKS={_MIN_BLOCKS}",
        # Without a jump table, each dispatch is a tree of comparisons.
        *(["--jump-table-density=50"] if nvrtc >= (12, 3) else []),
    )
