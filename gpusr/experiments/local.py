"""Do runs on local cores and GPUs. A worker has one run at a time, so a crash loses only one."""

import signal
import warnings
from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Any

from joblib import cpu_count

from gpusr.backends.cpu import thread_count
from gpusr.backends.processes import start_worker, visible_gpus
from gpusr.experiments.problems import Problem
from gpusr.experiments.records import Manifest, Run
from gpusr.experiments.trial import Finished, failure


@dataclass(frozen=True)
class Slot:
    """A `Slot` is the share of the machine that one worker has."""

    threads: int
    gpu: str | None = None


def share_machine(manifest: Manifest, workers: int | None) -> list[Slot]:
    """Divide the cores and GPUs among workers.

    The shares depend on the whole batch, so that a resumed run gets as many threads as the others.
    """
    gpus = visible_gpus() if any(s["backend"] != "cpu" for s in manifest.settings) else []
    cores = cpu_count()
    requests = {settings["n_jobs"] for settings in manifest.settings}
    wanted = max(map(thread_count, requests - {None}), default=1)
    limit = len(gpus) or cores
    if workers and workers > limit:
        unit = "GPU" if gpus else "core"
        warnings.warn(f"using {limit} worker(s), one for each {unit}, not {workers}", stacklevel=1)
    count = min(workers or len(gpus) or max(cores // wanted, 1), limit, len(manifest.runs))
    threads = max(min(cores // count, max(map(thread_count, requests))), 1)
    if wanted > threads:
        warnings.warn(f"n_jobs is lowered to {threads}, each worker's share of cores", stacklevel=1)
    return [Slot(threads, gpus[index] if gpus else None) for index in range(count)]


class _Worker:
    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.connection, worker_end = Pipe()
        with worker_end:
            descriptor = worker_end.fileno()
            self._process = start_worker(
                "gpusr.experiments.worker", str(descriptor), slot.threads, slot.gpu, [descriptor]
            )

    def start(self, run: Run, problem: Problem) -> None:
        self._run = run
        requested = run.settings["n_jobs"]
        threads = (
            min(thread_count(requested), self.slot.threads) if requested else self.slot.threads
        )
        with suppress(OSError):  # A dead worker shows when its result is read.
            self.connection.send((run, problem, threads))

    def result(self) -> Finished:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return failure(self._run, "crashed", f"its worker died ({cause})")

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()
        self.connection.close()


def run_locally(
    runs: list[Run], problems: Mapping[str, Problem], slots: list[Slot]
) -> Generator[Finished, None, None]:
    waiting = runs[::-1]
    busy: dict[Any, _Worker] = {}

    def occupy(worker: _Worker) -> None:
        busy[worker.connection] = worker
        run = waiting.pop()
        worker.start(run, problems[run.problem["name"]])

    try:
        for slot in slots[: len(runs)]:
            occupy(_Worker(slot))
        while busy:
            for connection in wait(list(busy)):
                worker = busy[connection]
                finished = worker.result()
                # After a failure, a GPU's context may be unusable.
                is_unusable = finished.record.status == "crashed" or (
                    worker.slot.gpu and not finished.record.result
                )
                if is_unusable or not waiting:
                    busy.pop(connection).stop()
                if waiting:
                    occupy(_Worker(worker.slot) if is_unusable else worker)
                yield finished
    finally:
        for worker in busy.values():
            worker.stop()
