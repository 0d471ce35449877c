"""Fills CuPy's disk cache for the other steps, and times a first fit without it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import cupy
import numpy as np

from gpusr.backends.base import Kernel, Tiling
from gpusr.backends.cpu import thread_count
from gpusr.backends.cuda import CudaBackend
from gpusr.backends.cuda_source import LANE_ROWS, WARP
from gpusr.backends.signatures import SIGNATURES
from speed.gpu_timing import Figure, Sizes
from speed.timing import seconds

_TILED_SOURCES = ("score.cu", "predict.cu")
_FIRST_FIT = """
import numpy, gpusr
X = numpy.random.default_rng(0).uniform(1, 5, (100, 2))
gpusr.SymbolicRegressor(backend="cuda", generations=1, population_size=50).fit(X, X.prod(axis=1))
"""


def _every_kernel(backend: CudaBackend) -> list[Kernel]:
    fitting, others = [], []
    for bits, choices in LANE_ROWS.items():
        dtype = np.dtype(f"float{bits}")
        fitting += [(name, backend.fitting_tiling(1, dtype)) for name in ("extend", "fit")]
        for name, signature in SIGNATURES.items():
            if signature.source in _TILED_SOURCES:
                others += [(name, Tiling(dtype, rows * WARP, 1)) for rows in choices]
            elif signature.source.endswith(".cu") and name not in ("fit", "extend"):
                others.append((name, None))
    return fitting + others


def every_variant(sizes: Sizes) -> Iterator[Figure]:
    """Otherwise each of the tests' processes would compile them, one after another."""
    backend, threads = CudaBackend(cupy), thread_count(None)
    spent = seconds(partial(backend.compile, _every_kernel(backend), threads))
    yield f"compiling or loading every variant on {threads} thread(s)", spent, "s"


def cold_start(sizes: Sizes) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as cache:
        # NVRTC keeps a cache of its own too.
        environment = os.environ | {"CUPY_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        fit = partial(
            subprocess.run, [sys.executable, "-c", _FIRST_FIT], env=environment, check=True
        )
        for state in ("an empty", "a full"):
            yield f"a new process fits one generation, with {state} kernel cache", seconds(fit), "s"
