"""The children of a GPU's main islands in one generation, as a search on the CPU makes them."""

from dataclasses import astuple
from typing import Any

from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.data.dataset import Dataset
from gpusr.search.loop import Search
from speed import workloads

_POPULATION, _GENERATIONS = 33_000, 40


def main_launch(rows: int) -> tuple[Any, ...]:
    """The arguments of `serial_steps` in any_release.py, for those that fit the target itself."""
    effort = {"population_size": _POPULATION, "generations": _GENERATIONS + 1}
    options = Options(backend="cpu", random_state=0, **effort)
    search = Search(Dataset.read(*workloads.hard_table(rows), None), spec_of(options), started=0)
    for _ in zip(range(_GENERATIONS), search.generations(), strict=False):
        pass
    worker = search._coordinator._tasks[0]._worker
    islands = worker._islands
    islands.begin(_POPULATION, False, [])
    vary, fit = islands._launches(0, _POPULATION)[:2]
    search.backend.sequence([vary])()
    given = fit.arguments
    own = given["view_indices"] == 0
    arrays = [given[name][own] for name in ("opcodes", "operands", "lengths")]
    terms = astuple(worker._proposer._mains[0].terms)
    effort = {name: given[name] for name in ("iterations", "tolerance")}
    return worker._rows.X, worker._rows.y, arrays, given["cutoffs"][own], terms, effort
