"""Check that a CUDA extra holds all that compiling needs, and no more. This needs no driver."""

from importlib.metadata import distributions
from pathlib import Path

import cupy
from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda.compiler import _NVRTCProgram

from gpusr.backends.cuda_source import ANY_VARIANT, compile_options, joined_source

# CuPy's own kernels, which index and copy arrays, include this.
_CUPY_KERNEL = '#include <cupy/carray.cuh>\nextern "C" __global__ void empty() {}'

installed = {each.name.removesuffix("-cu12") for each in distributions() if "nvidia" in each.name}
assert installed == {"nvidia-cuda-nvrtc", "nvidia-cuda-runtime"}, installed

headers = find_nvidia_header_directory("cudart")
assert "site-packages" in headers, f"the headers come from {headers}, not from the extra"
bundled = Path(cupy.__file__).parent / "_core" / "include"
folders = [*(bundled / "cupy" / "_cccl").iterdir(), bundled, headers]
nvrtc = cupy.cuda.nvrtc.getVersion()
options = (
    *compile_options(*ANY_VARIANT, nvrtc),
    *(f"-I{folder}" for folder in folders),
    *("-arch=sm_90", "-ftz=true", "--device-as-default-execution-space"),
)
for source in (_CUPY_KERNEL, joined_source("fit.cu")):
    assert _NVRTCProgram(source, method="cubin").compile(options)[0]
print("CuPy {} compiled with NVRTC {}.{}".format(cupy.__version__, *nvrtc))
