"""Where kernels run. A back end is an array module and a way to launch a kernel by name."""
