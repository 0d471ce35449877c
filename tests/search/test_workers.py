"""One coordinator with several workers."""

import pickle

import numpy as np
import pytest
from helpers import STEPS, columns

from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends.choice import choose_backend
from gpusr.backends.cpu import CpuBackend
from gpusr.data.dataset import Dataset
from gpusr.search.islands.coordinator import IslandCoordinator

DATA = Dataset.read(columns(STEPS, np.cos(7 * STEPS)), np.exp(np.sin(3 * STEPS)) + STEPS)


def coordinator_on(backends, population_size=100):
    spec = spec_of(Options(population_size=population_size, random_state=0))
    return IslandCoordinator(DATA, spec, backends, started=0)


def front_after(coordinator, generations):
    for _ in range(generations):
        coordinator.generation(coordinator.budget.population_size)
    coordinator.conclude()
    return coordinator.pipeline.results(bool).front


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_the_number_of_workers_changes_no_result(workers):
    several = coordinator_on([CpuBackend(1) for _ in range(workers)])
    assert len({slot.worker for slot in several._slots}) == min(workers, 5)
    assert front_after(several, 300) == front_after(coordinator_on([CpuBackend(1)]), 300)


class Distant:
    """A worker whose arguments and results must survive a pickle, as over a network."""

    def __init__(self, worker):
        self._worker = worker

    def __getattr__(self, name):
        def sent(value):
            return pickle.loads(pickle.dumps(value))

        return lambda *arguments: sent(getattr(self._worker, name)(*sent(arguments)))


def test_a_gpu_and_a_cpu_share_a_search_through_host_data_alone(cuda):
    fronts = []
    for wrap in (lambda worker: worker, Distant):
        coordinator = coordinator_on([CpuBackend(1), choose_backend("cuda")], population_size=30)
        for slot in coordinator._slots:
            slot.worker = wrap(slot.worker)
        fronts.append(front_after(coordinator, 10))
        assert all(track["expedition"] for track in coordinator.state()["tracks"])
    assert fronts[0] == fronts[1] and fronts[0][-1].r2 > 0.5
