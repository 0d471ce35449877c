"""This module starts local workers. Each is a fresh interpreter, so CUDA is never forked."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from importlib import import_module

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def visible_gpus() -> list[str]:
    """Return the GPUs as CUDA_VISIBLE_DEVICES names them, without taking memory on them."""
    try:
        count = import_module("cupy").cuda.runtime.getDeviceCount()
    except Exception:  # Each worker reports why, if there is a GPU that it cannot use.
        return []
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (
        [name.strip() for name in listed.split(",")][:count]
        if listed
        else [*map(str, range(count))]
    )


def start_worker(
    module: str, argument: str, threads: int, gpu: str | None, descriptors: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Start a worker process.

    The worker has a session of its own, so that Ctrl-C cannot make it report a shortened search.
    """
    environment = os.environ | dict.fromkeys(_THREAD_LIMITS, str(threads))
    if gpu is not None:
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, argument],
        stdin=subprocess.PIPE,
        env=environment,
        pass_fds=descriptors,
        start_new_session=True,
    )


def exit_with_parent() -> None:
    """Make this worker exit when its parent does.

    The parent holds the other end of the worker's stdin, and never writes to it.
    """

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
