"""A fit on a GPU counts all the memory that it takes, and sizes its work from the card."""

import gc

import numpy as np
import pytest
from helpers import STEPS, columns, fit

from gpusr import InputError, SymbolicRegressor
from gpusr.api.estimator import checked_options
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.data.dataset import Dataset
from gpusr.evaluation.scratch import Scratch
from gpusr.search.islands.population import Islands
from gpusr.search.loop import Search

H100 = {"multiprocessors": 132, "threads": 2048}
LONG_X = np.random.default_rng(0).uniform(1, 5, (200_000, 2))
LONG_Y = np.exp(np.sin(LONG_X.prod(axis=1)))
X, Y = columns(STEPS), np.sin(STEPS**2)


def search_on_long_table(**options):
    options = Options(backend="cuda", random_state=0, **options)
    return Search(Dataset.read(LONG_X, LONG_Y), spec_of(options), started=0)


def test_a_long_table_fills_a_large_card(emulator, card, monkeypatch):
    gpu, grids = card(gib=80, **H100), []
    monkeypatch.setattr(gpu, "scratch", lambda count, dtype: gpu.xp.empty(1, dtype))
    run = emulator.RawKernel.run

    def note_fits(kernel, *launch):
        if kernel.name == "fit":
            grids.append(launch[:2])
        elif kernel.name != "extend":
            run(kernel, *launch)

    monkeypatch.setattr(emulator.RawKernel, "run", note_fits)
    monkeypatch.setattr(Islands, "programs_at_once", lambda self: 33_000)
    next(search_on_long_table(population_size=33_000).generations())
    # A block for each multiprocessor shares each main child, and a warp takes each of the others.
    assert grids == [(132, 16 * 32), (132 * 16, 32)]


def test_no_more_blocks_fit_constants_than_can_be_resident(
    emulator, card, skip_fitting, monkeypatch
):
    card(multiprocessors=2)
    driver, launches = emulator.cuda.driver, []
    monkeypatch.setattr(driver, "occupancyMaxActiveBlocksPerMultiprocessor", lambda *_: 4)
    skip_fitting(launches.append)
    fit(X, Y, "cuda", generations=1, population_size=300)
    assert max(launch["workers"] for launch in launches) == 2 * 4


@pytest.mark.parametrize("shape", [{"multiprocessors": 20, "threads": 1536}, H100])
def test_a_default_fit_works_on_a_card_of_4_gb(emulator, card, skip_fitting, shape):
    card(gib=4, **shape)
    emulator.memory.limit -= 500 << 20  # The display and the context.
    launches = []
    skip_fitting(launches.append)
    SymbolicRegressor(backend="cuda", generations=2).fit(LONG_X, LONG_Y)
    # The main islands, the restarts and the catalogue each have a table.
    assert len({launch["table"] for launch in launches}) == 3
    assert max(launch["workers"] for launch in launches) == 16 * shape["multiprocessors"]


@pytest.mark.parametrize("options", [{}, {"max_size": 251}, {"strategy": "gp", "max_size": 251}])
def test_a_default_population_fits_the_card_however_long_the_time(card, monkeypatch, options):
    gpu, needs = card(multiprocessors=20, gib=4), []

    def refuse(size, *_):
        needs.append(size)
        raise InputError

    monkeypatch.setattr(gpu, "require", refuse)
    with pytest.raises(InputError):
        search_on_long_table(max_time=1e6, **options)
    assert 2**27 < needs[0] <= 2**30


def test_the_check_counts_local_memory_until_the_driver_has_reserved_it(emulator, card):
    card(gib=80, **H100)
    emulator.memory.limit = 700_000_000
    with pytest.raises(InputError, match=r"0\.8 GB of GPU memory, and 0\.7 GB.*kernels take 0\.8"):
        fit(X, Y, "cuda", generations=1)
    emulator.memory.limit = 1_000_000_000
    for _ in range(2):
        assert fit(X, Y, "cuda", generations=1).backend_ == "cuda"
    assert emulator.memory.local == 2608 * 2048 * 132


@pytest.mark.parametrize(("processes", "threads"), [(4, 1), (16, 1), (1, 16), (4, 8)])
def test_searches_that_share_a_card_fit_it_together(card, processes, threads):
    gpu = card(gib=80, **H100)
    gpu.share(processes=processes, threads=threads)
    # Each sees the card empty, as those that start together do.
    scratch = (
        4
        * gpu.branches
        * search_on_long_table()._coordinator._tasks[0]._worker._scratch.affordable(1)
    )
    islands, local, context = 40e6, 2608 * 2048 * 132, 500e6
    taken = processes * (context + local + threads * (scratch + islands))
    assert 0.45 < taken / gpu.total_bytes < 1


def test_memory_that_another_process_takes_costs_speed_and_not_the_result(emulator, card):
    card()
    alone = fit(X, Y, "cuda", generations=2)
    search = Search(Dataset.read(X, Y), spec_of(checked_options(alone)), started=0)
    gc.collect()
    # The search had counted on 20 warps, at 100 kB each.
    emulator.memory.limit = emulator.memory.used + emulator.memory.local + 1_200_000
    assert [each.best.r2 for each in search.generations()][:1] == [alone.history_[0]["r2"]]
    assert search.results().chosen.rmse == alone.model_._record.rmse


@pytest.mark.parametrize("work", ["fitting", "scoring"])
def test_a_retry_first_gives_back_the_memory_of_the_launch_that_failed(emulator, card, work):
    gpu, tried, held = card(), [], []
    gpu.release_memory = lambda: held.append(emulator.memory.used - before)

    def launch(size, array):
        tried.append(size)
        if size > 2:
            raise MemoryError

    gc.collect()
    before = emulator.memory.used
    if work == "fitting":
        scratch = Scratch(gpu, np.dtype("float32"))
        before = emulator.memory.used

        def fit_with_what_there_is():
            given = scratch.take(min(8, scratch.affordable(100)), 100)
            launch(given["workers"], given["scratch"])

        scratch.retrying(fit_with_what_there_is)
    else:
        gpu.in_chunks(8, 8, lambda part: launch(part.stop - part.start, gpu.xp.empty(9, int)))
    assert tried[:3] == [8, 4, 2] and held == [0, 0]


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_a_fit_gives_its_memory_back(emulator, monkeypatch, strategy):
    gc.collect()
    before, held = emulator.memory.used, []
    pool = emulator.get_default_memory_pool()
    pool.free_all_blocks = lambda: held.append(emulator.memory.used)
    monkeypatch.setattr(emulator, "get_default_memory_pool", lambda: pool)
    fit(X, Y, "cuda", generations=2, strategy=strategy, verbose=1)
    assert held == [before]
