"""Installed as `gpusr_kernels`: the CUDA sources and the compiled CPU libraries. Private."""
