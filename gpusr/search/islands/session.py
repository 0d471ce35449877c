"""A `Session` holds one search's islands on a Dask worker, and carries out orders in turn."""

import math
import pickle
import threading
import time
from dataclasses import dataclass

from gpusr.backends.dask_worker import keep, kept, worker_backend
from gpusr.data.variables import SearchProgram
from gpusr.search.islands.proposals import Variables
from gpusr.search.islands.worker import IslandWorker, Report
from gpusr.spec.likelihoods.base import Noise

# An earlier order that has not come within so many seconds is lost.
_TURN_SECONDS = 5


@dataclass(frozen=True)
class Order:
    number: int
    start: tuple[Noise, int, Variables, SearchProgram] | None
    """The arguments of the worker's `start`, if the islands are to start afresh."""
    immigrants: list[SearchProgram]
    counts: list[int]
    """The children of each generation. An empty list asks for the last proposals."""
    is_rough: bool
    seconds: float
    """The time after which the worker begins no further generation."""
    seconds_left: float
    """The time that the whole search has left."""


class Session:
    """Arguments and results are bytes, so that Dask does not look for tasks inside."""

    def __init__(self, problem: bytes, backend: str, n_jobs: int | None) -> None:
        self._backend, self._deadline = worker_backend(backend, n_jobs), [math.inf]
        self._turn, self._next = threading.Condition(), 0
        # A bound method would make a cycle, and so keep the islands until a garbage collection.
        deadline = self._deadline
        self._worker = IslandWorker(
            self._backend, pickle.loads(problem), lambda: time.monotonic() >= deadline[0]
        )

    def __del__(self) -> None:
        if vars(self).pop("_worker", None):
            self._backend.release_memory()

    def carry_out(self, packed: bytes) -> bytes:
        order: Order = pickle.loads(packed)
        with self._turn:
            self._turn.wait_for(lambda: self._next >= order.number, _TURN_SECONDS)
            try:
                return pickle.dumps(self._reports(order))
            finally:
                self._next = order.number + 1
                self._turn.notify_all()

    def _reports(self, order: Order) -> list[Report]:
        worker, now = self._worker, time.monotonic()
        # An order that has waited for its turn would put the deadline too late.
        self._deadline[0] = min(self._deadline[0], now + order.seconds_left)
        if order.start:
            worker.start(*order.start)
        worker.receive(order.immigrants)
        if not order.counts:
            return [Report(0, worker.last_proposals())]
        reports: list[Report] = []
        for count in order.counts:
            is_late = time.monotonic() >= min(now + order.seconds, self._deadline[0])
            if is_late and (reports or (order.number and now >= self._deadline[0])):
                break
            reports.append(worker.advance(count, order.is_rough))
        return reports


def open_session(problem: bytes, backend: str, n_jobs: int | None) -> bytes:
    return keep(Session(problem, backend, n_jobs))


def carry_out(session: bytes, order: bytes) -> bytes:
    return kept(session).carry_out(order)
