"""Runs on a Dask cluster. Data go out and results come back through the scheduler."""

import pickle
import secrets
import warnings
from collections import defaultdict
from collections.abc import Generator, Mapping
from concurrent.futures import CancelledError
from functools import cache
from itertools import islice
from typing import Any

from gpusr.errors import BackendError
from gpusr.experiments.cluster_worker import attempt_on_worker
from gpusr.experiments.problems import Problem
from gpusr.experiments.records import Run
from gpusr.experiments.trial import Finished, failure

# Runs that the scheduler holds at once: enough to show an adaptive cluster the demand.
_WINDOW = 2000


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise BackendError(
            '--scheduler needs Dask: run `pip install ".[cluster]"` in gpusr\'s folder'
        ) from None
    try:
        return Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, RuntimeError) as error:
        raise BackendError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def run_on_cluster(
    runs: list[Run], problems: Mapping[str, Problem], address: str
) -> Generator[Finished, None, None]:
    with _connect(address) as client:
        from distributed import KilledWorker, as_completed

        lost_workers: dict[str, list[str]] = defaultdict(list)
        batch, waiting, submitted = secrets.token_hex(4), iter(enumerate(runs)), {}

        def note_death(event: tuple[float, Any]) -> None:
            match event[1]:
                case {"action": "remove-worker", "worker": worker, "processing-tasks": keys}:
                    for key in keys:
                        lost_workers[key].append(worker)

        @cache
        def held(name: str) -> Any:
            # A task, unlike scattered data, is made again when the worker that holds it dies.
            return client.submit(bytes, pickle.dumps(problems[name]), pure=False)

        def submit(count: int) -> None:
            for index, run in islice(waiting, count):
                key = f"gpusr-{batch}-{index}"
                submitted[key] = run
                problem = held(run.problem["name"])
                futures.add(client.submit(attempt_on_worker, pickle.dumps(run), problem, key=key))

        client.subscribe_topic("all", note_death)
        if not client.nthreads():
            warnings.warn(f"the scheduler at {address} has no workers yet: waiting", stacklevel=1)
        futures: Any = as_completed(loop=client.loop)  # type: ignore[no-untyped-call]
        submit(_WINDOW)
        for future in futures:
            run = submitted.pop(future.key)
            try:
                finished = pickle.loads(future.result())
            except KilledWorker:
                finished = failure(run, "crashed", "every worker that tried it died")
            except Exception as error:
                if isinstance(error, CancelledError) or client.status != "running":
                    raise BackendError(
                        f"lost the Dask scheduler at {address}: the same command resumes the batch"
                    ) from None
                finished = failure(run, "failed", f"its worker could not start it: {error!r}")
            finished.record.lost_workers = lost_workers.pop(future.key, [])
            future.release()
            yield finished
            submit(1)
