"""Do runs on a Dask cluster. Data go out and results come back through the scheduler."""

import pickle
import secrets
import warnings
from collections import defaultdict
from collections.abc import Generator, Mapping
from concurrent.futures import CancelledError
from functools import cache
from itertools import count, islice
from typing import Any

from gpusr.backends.cluster import connect
from gpusr.errors import BackendError
from gpusr.experiments.cluster_worker import attempt_on_worker
from gpusr.experiments.problems import Problem
from gpusr.experiments.records import Run
from gpusr.experiments.trial import Finished, failure

# The scheduler holds this many runs at once: enough to show an adaptive cluster the demand.
_WINDOW = 2000


class _Refusals:
    """`_Refusals` remembers which workers lack a GPU or memory.

    Such workers fail at once, so they would otherwise take every run.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self._without_backend: set[str] = set()
        self._without_memory: dict[str, set[str]] = defaultdict(set)

    def others_to_try(self, finished: Finished, worker: str) -> list[str]:
        if not finished.lacked:
            return []
        key = finished.record.run.key
        if finished.lacked == "memory":
            self._without_memory[key].add(worker)
        elif worker not in self._without_backend:
            self._without_backend.add(worker)
            warnings.warn(f"on worker {worker}, {finished.record.error}", stacklevel=1)
        refused = self._without_backend | self._without_memory[key]
        return sorted(self._client.nthreads().keys() - refused)


def run_on_cluster(
    runs: list[Run], problems: Mapping[str, Problem], address: str
) -> Generator[Finished, None, None]:
    with connect(address) as client:
        from distributed import KilledWorker, as_completed

        lost_workers: dict[str, list[str]] = defaultdict(list)
        batch = secrets.token_hex(4)
        waiting = iter(runs)
        numbers = count()
        submitted = {}
        refusals = _Refusals(client)

        def note_death(event: tuple[float, Any]) -> None:
            match event[1]:
                case {"action": "remove-worker", "worker": worker, "processing-tasks": keys}:
                    for key in keys:
                        lost_workers[key].append(worker)

        @cache
        def problem_future(name: str) -> Any:
            # A task, unlike scattered data, is made again when the worker that holds it dies.
            return client.submit(bytes, pickle.dumps(problems[name]), pure=False)

        def submit(run: Run, **placement: Any) -> None:
            key = f"gpusr-{batch}-{next(numbers)}"
            submitted[key] = run
            task = attempt_on_worker, pickle.dumps(run), problem_future(run.problem["name"])
            futures.add(client.submit(*task, key=key, **placement))

        client.subscribe_topic("all", note_death)
        if not client.nthreads():
            warnings.warn(f"the scheduler at {address} has no workers yet: waiting", stacklevel=1)
        futures: Any = as_completed(loop=client.loop)  # type: ignore[no-untyped-call]
        for run in islice(waiting, _WINDOW):
            submit(run)
        for future in futures:
            run, other_workers = submitted.pop(future.key), []
            try:
                outcome, worker = future.result()
                finished = pickle.loads(outcome)
                other_workers = refusals.others_to_try(finished, worker)
            except KilledWorker:
                finished = failure(run, "crashed", "every worker that tried it died")
            except Exception as error:
                if isinstance(error, CancelledError) or client.status != "running":
                    raise BackendError(
                        f"lost the Dask scheduler at {address}: the same command resumes the batch"
                    ) from None
                finished = failure(run, "failed", f"its worker could not start it: {error!r}")
            future.release()
            if other_workers:
                # The other workers may all have left by the time that the run starts.
                submit(run, workers=other_workers, allow_other_workers=True)
                continue
            finished.record.lost_workers = lost_workers.pop(future.key, [])
            yield finished
            if following := next(waiting, None):
                submit(following)
