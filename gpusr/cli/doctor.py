"""This module implements `gpusr doctor`."""

import platform

import gpusr


def doctor() -> None:
    """Show the back end in use, why, and how to get the GPU working."""
    from gpusr.backends.choice import NoGpu, find_gpu, nvidia_driver
    from gpusr.backends.cpu import CpuBackend

    gpu, driver = find_gpu(), nvidia_driver()
    print(f"gpusr:    {gpusr.__version__}, Python {platform.python_version()}")
    print(f"CPU:      {platform.machine()}, {CpuBackend().describe()}")
    print(f"Driver:   {f'NVIDIA, for CUDA {driver.cuda_major}' if driver else 'none'}")
    if isinstance(gpu, NoGpu):
        print(f"Back end: cpu, because {gpu.cause}")
        print(f"To use a GPU, {gpu.fix}.")
    else:
        print(f"GPU:      {gpu.describe()}, CuPy {gpu.xp.__version__}")
        print("Back end: cuda, because a test kernel compiled and ran")
