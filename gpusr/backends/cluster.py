"""This module makes a Dask cluster, the user's or a local one, the device of one search."""

import logging
import subprocess
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from gpusr.backends.base import Backend, Device, Kernel
from gpusr.backends.cpu import thread_count
from gpusr.backends.dask_worker import LOOPBACK, worker_backend
from gpusr.backends.processes import start_worker, visible_gpus
from gpusr.errors import BackendError, InputError, NoWorkersError

POLL_SECONDS = 0.005
_CONNECT_SECONDS = 4
# A search waits this long for a first worker, and then for others that are busy or compiling.
_ARRIVAL_SECONDS, _STRAGGLER_SECONDS = 60, 10


def _distributed(option: str) -> Any:
    try:
        import distributed
    except ModuleNotFoundError:
        raise BackendError(
            f'{option} needs Dask: run `pip install ".[cluster]"` in gpusr\'s folder'
        ) from None
    return distributed


def connect(address: str, seconds: float | None = None) -> Any:
    """Return a client of the scheduler. Without `seconds`, Dask's own timeout applies."""
    client = _distributed("a scheduler").Client
    try:
        if not address.strip():
            raise ValueError("the address is empty")
        return client(address, set_as_default=False, **({"timeout": seconds} if seconds else {}))
    except (OSError, ValueError, RuntimeError) as error:
        raise BackendError(f"cannot reach a Dask scheduler at {address}: {error}") from None


class _Facts(NamedTuple):
    nominal_rate: float
    workers: int
    total_bytes: float
    sharers: int
    name: str
    description: str


def _prepare(
    name: str, n_jobs: int | None, kernels_of: Callable[[Backend], Sequence[Kernel]]
) -> _Facts:
    backend = worker_backend(name, n_jobs)
    backend.compile(kernels_of(backend), thread_count(n_jobs))
    sizes = backend.nominal_rate, backend.workers, backend.total_bytes, backend.sharers
    return _Facts(*sizes, backend.name, backend.describe())


def _stop(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


class Cluster(Device):
    """A `Cluster` takes the figures of its weakest worker, since all share a population size."""

    def __init__(
        self,
        resources: ExitStack,
        backend: str,
        workers: int | None,
        scheduler: str | None,
        n_jobs: int | None,
    ) -> None:
        """Connect to a cluster, or start one. The connection closes with the `resources`."""
        self.backend, self.n_jobs = backend, n_jobs
        self._processes: list[subprocess.Popen[bytes]] = []
        self._refused: set[str] = set()
        self._address = self._start_here(resources, workers) if workers else scheduler or ""
        self._client = connect(self._address, _CONNECT_SECONDS)
        resources.callback(self._disconnect)

    def _start_here(self, resources: ExitStack, count: int) -> str:
        local = _distributed("workers").LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        resources.enter_context(local)
        gpus = [] if self.backend == "cpu" else visible_gpus()
        self.n_jobs = self.n_jobs or max(thread_count(None) // count, 1)
        for index in range(count):
            gpu = gpus[index % len(gpus)] if gpus else None
            address = local.scheduler_address
            self._processes.append(start_worker("gpusr.backends.dask_worker", address, 1, gpu))
            resources.callback(_stop, self._processes[-1])
        return str(local.scheduler_address)

    def _disconnect(self) -> None:
        with suppress(OSError):
            self._client.close()

    def addresses(self) -> list[str]:
        """Return the addresses of the workers that are connected and have not failed."""
        with suppress(OSError, RuntimeError):
            if self._client.status == "running":
                return sorted(self._client.nthreads().keys() - self._refused)
        raise NoWorkersError(f"the Dask scheduler at {self._address} is gone")

    def wait_for_workers(self, out_of_time: Callable[[], bool] = bool) -> list[str]:
        """Wait for workers to connect, and return their addresses.

        A local cluster waits for all of its living processes, and a user's for any one worker.
        """
        deadline = time.monotonic() + _ARRIVAL_SECONDS
        has_warned = bool(self._processes)
        while True:
            addresses = self.addresses()
            living = [process for process in self._processes if process.poll() is None]
            if addresses and len(addresses) + len(self._refused) >= len(living):
                return addresses
            is_hopeless = self._processes and len(living) <= len(self._refused)
            if is_hopeless or time.monotonic() > deadline or out_of_time():
                raise NoWorkersError(f"no worker is left at {self._address}")
            if not has_warned:
                warnings.warn(
                    f"the scheduler at {self._address} has no workers: waiting", stacklevel=1
                )
            has_warned = True
            time.sleep(10 * POLL_SECONDS)

    def submit(
        self, address: str, function: Callable[..., Any], *arguments: Any, rank: int = 0
    ) -> Any:
        """Submit a task to one worker, which runs the task of the lowest `rank` first."""
        try:
            return self._client.submit(
                function, *arguments, workers=[address], pure=False, priority=-rank
            )
        except Exception:  # Dask raises a plain Exception once its connection has closed.
            self.addresses()
            raise

    def refuse(self, address: str, error: BaseException) -> None:
        """Go on without a worker that has failed, or raise its error if no other is left."""
        self._refused.add(address)
        if not self.addresses():
            if isinstance(error, InputError):
                raise error
            raise NoWorkersError(f"the last worker, {address}, failed: {error}") from error
        warnings.warn(f"the search goes on without worker {address}: {error}", stacklevel=1)

    def prepare(self, kernels_of: Callable[[Backend], Sequence[Kernel]]) -> None:
        """Have the workers choose their back ends and compile, and record their figures."""
        tasks: dict[str, Any] = {}
        replies: list[_Facts] = []
        deadline = float("inf")
        while (tasks or not replies) and time.monotonic() < deadline:
            addresses = self.addresses() if replies else self.wait_for_workers()
            for address in () if replies else set(addresses) - tasks.keys():
                tasks[address] = self.submit(
                    address, _prepare, self.backend, self.n_jobs, kernels_of
                )
            tasks = {address: task for address, task in tasks.items() if address in addresses}
            for address in [address for address, task in tasks.items() if task.done()]:
                try:
                    replies.append(tasks.pop(address).result())
                    deadline = min(deadline, time.monotonic() + _STRAGGLER_SECONDS)
                except Exception as error:  # A worker may lack a GPU, or gpusr itself.
                    self.refuse(address, error)
            time.sleep(4 * POLL_SECONDS)
        weakest = min(replies)
        self.nominal_rate, self.workers, self.total_bytes, self.sharers, self.name, _ = weakest
        self._kinds = Counter(facts.description for facts in replies)

    def describe(self) -> str:
        return "; ".join(f"{count} worker(s) with {kind}" for kind, count in self._kinds.items())
