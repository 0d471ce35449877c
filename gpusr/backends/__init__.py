"""A back end runs kernels. It consists of an array module and a way to launch a kernel by name."""
