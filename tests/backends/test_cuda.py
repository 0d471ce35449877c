"""What is particular to the CUDA back end: residence, memory, and the choice of back end."""

import gc
import pickle
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from helpers import STATISTICS, STEPS, assert_same_scores, columns, names

from gpusr import BackendError, Evaluator, InputError, Population, SymbolicRegressor
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends import choice
from gpusr.backends.cuda import CudaBackend
from gpusr.backends.cuda_source import DEFAULT_SETTINGS
from gpusr.data.dataset import Dataset
from gpusr.search.gp.worker import GpWorker
from gpusr.search.islands.population import Islands
from gpusr.search.loop import Search

X = columns(STEPS, np.cos(STEPS))
Y = X[:, 0] * X[:, 1]


def test_a_resident_population_keeps_its_scores_on_the_device(cuda):
    population = Population.random(40, names(X), seed=0)
    resident = population.to("cuda")
    assert resident.device == "cuda"
    assert resident.formulas() == population.formulas()
    assert list(resident[[3, 1]]) == [population[3], population[1]]
    for backend in ("cuda", "cpu"):
        evaluator = Evaluator(X, Y, backend=backend)
        there, here = evaluator.score(resident), evaluator.score(population)
        for name in [*STATISTICS, "valid"]:
            assert isinstance(getattr(there, name), cuda.ndarray)
            np.testing.assert_array_equal(cuda.asnumpy(getattr(there, name)), getattr(here, name))
        outputs = cuda.asnumpy(evaluator.predict(resident))
        np.testing.assert_array_equal(outputs, evaluator.predict(population))


def test_a_seed_gives_the_same_programs_on_any_device(cuda):
    there, here = (Population.random(300, names(X), seed=1, device=d) for d in ("cuda", "cpu"))
    assert there.formulas() == here.formulas()


def test_inputs_may_be_on_the_device(cuda):
    population = Population.parse(["x0*x1", "x0"], names(X))
    there = Evaluator(cuda.asarray(X), cuda.asarray(Y), sample_weight=cuda.asarray(STEPS))
    assert there.backend == "cuda"
    assert_same_scores(
        there.score(population), Evaluator(X, Y, sample_weight=STEPS).score(population)
    )


@pytest.mark.parametrize("cuda", ["real"], indirect=True)
def test_inputs_may_be_torch_tensors(cuda):
    torch = pytest.importorskip("torch")
    features = torch.tensor(X, device="cuda", requires_grad=True)
    scores = Evaluator(features, torch.tensor(Y, device="cuda")).score(
        Population.parse(["x0*x1"], names(X))
    )
    assert scores.correlation[0] == pytest.approx(1)


def test_device_tensors_are_checked_and_cannot_be_edited(cuda):
    resident = Population.parse(["x0 + x1"], names(X)).to("cuda")
    opcodes = resident.opcodes
    opcodes[0, 0] = 200
    assert resident[0] == "x0 + x1"
    with pytest.raises(InputError, match="unknown opcode"):
        Population(opcodes, resident.operands, resident.lengths, variables=names(X))
    assert pickle.loads(pickle.dumps(resident)).device == "cpu"


def test_scoring_works_in_chunks_when_memory_is_short(cuda, monkeypatch):
    emulated = cuda.__version__ == "emulated"
    population = Population.random(200 if emulated else 200_000, names(X), seed=2)
    evaluator = Evaluator(X, Y, backend="cuda")
    plenty = evaluator.score(population)
    gc.collect()
    # The programs alone take 280 bytes each.
    allowance = 100 * len(population)
    if emulated:
        monkeypatch.setattr(cuda.memory, "limit", cuda.memory.used + allowance)
        assert_same_scores(evaluator.score(population), plenty)
        return
    pool = cuda.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + allowance)
    try:
        assert_same_scores(evaluator.score(population), plenty)
    finally:
        pool.set_limit(size=0)


def test_a_launch_takes_back_pooled_memory_or_else_says_that_it_ran_out(emulator, monkeypatch):
    evaluator, population = Evaluator(X, Y, backend="cuda"), Population.parse(["x0*x1"], names(X))
    monkeypatch.setattr(emulator.memory, "pooled", emulator.memory.limit)
    assert evaluator.score(population).correlation[0] == pytest.approx(1)
    monkeypatch.setattr(emulator.memory, "limit", emulator.memory.used + 10_000)
    with pytest.raises(MemoryError, match="too little free memory"):
        evaluator.intervals(population)


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_a_population_never_returns_to_the_host_between_generations(
    emulator, monkeypatch, strategy
):
    # Each fresh start sends the device a few numbers for each program.
    monkeypatch.setenv("GPUSR_WITHOUT", "products transforms restarts")
    # A small population comes back once, at the end, for a later warm start.
    monkeypatch.setattr("gpusr.api.estimator._KEPT_POPULATION", 1)

    def traffic(population_size):
        emulator.traffic.clear()
        options = {"generations": 6, "max_size": 15, "random_state": 0, "strategy": strategy}
        search = SymbolicRegressor(backend="cuda", population_size=population_size, **options)
        search.fit(X[:50], np.exp(Y[:50]))
        return emulator.traffic["downloaded"] + emulator.traffic["uploaded"]

    added_programs = 300 * 15 * 9
    assert traffic(400) - traffic(100) < added_programs / 5


@pytest.mark.parametrize("population_size", [50, 900])
@pytest.mark.parametrize(
    ("strategy", "launches", "most"),
    [
        ("gp", 13, {"waits": 4, "allocations": 13, "uploads": 3, "copies": 5}),
        ("auto", 8, {"waits": 10, "allocations": 7, "uploads": 4, "copies": 10}),
    ],
)
def test_what_a_generation_asks_of_the_device(
    emulator, monkeypatch, population_size, strategy, launches, most
):
    # On a device this fast and wide, a generation is one slice.
    monkeypatch.setattr(Islands, "programs_at_once", lambda self: population_size)
    monkeypatch.setattr(GpWorker, "programs_at_once", lambda self: population_size)
    effort = {"population_size": population_size, "generations": 25, "max_size": 15}
    options = Options(strategy=strategy, backend="cuda", random_state=0, **effort)
    noisy = np.exp(Y) + np.random.default_rng(0).normal(size=len(Y))
    generations = Search(Dataset.read(X, noisy, None), spec_of(options), started=0).generations()
    next(generations)
    emulator.calls.clear()
    counts = []
    for _ in generations:
        counts.append(emulator.calls.copy())
        emulator.calls.clear()
    assert {each["launches"] for each in counts} == {launches}
    assert max(each["waits"] for each in counts) > 1
    assert all(each[name] <= limit for each in counts for name, limit in most.items())
    if strategy == "auto":
        assert counts[3] == {"launches": launches, "waits": 1}


def test_scoring_a_resident_population_never_waits(emulator):
    evaluator = Evaluator(X, Y, backend="cuda")
    population = Population.random(40, names(X), seed=0, device="cuda")
    emulator.calls.clear()
    evaluator.score(population)
    assert emulator.calls == {"launches": 9, "allocations": 8, "uploads": 1, "copies": 1}


def test_tensors_may_have_more_cells_than_32_bits_can_number(cuda):
    is_real = cuda.__version__ != "emulated"
    if is_real and choice.choose_backend("cuda").free_bytes() < 30e9:
        pytest.skip("needs 30 GB of GPU memory")
    count = 2**31 // 255 + 1000 if is_real else 40
    population = Population.random(count, names(X), max_size=255, seed=0, device="cuda")
    evaluator = Evaluator(X, Y, backend="cuda")
    last = population[count - 30 :].to("cpu")
    checked = Population(last.opcodes, last.operands, last.lengths, variables=names(X))
    found = cuda.asnumpy(evaluator.score(population).mse[count - 30 :])
    np.testing.assert_array_equal(found, evaluator.score(checked).mse)


def test_a_launch_refuses_the_wrong_arrays(cuda):
    backend = choice.choose_backend("cuda")
    good = {"lengths": cuda.zeros(4, np.int32), "losses": cuda.zeros(4, np.float64)}
    good |= {"constraints": None, "opcodes": None, "width": 3}
    for champions in (
        np.zeros(4, np.uint64),
        cuda.zeros(4, np.int32),
        cuda.zeros(8, np.uint64)[::2],
    ):
        with pytest.raises(TypeError, match="champions must be contiguous cuda uint64"):
            backend.launch("find_champions", 4, None, 1, **good, champions=champions)


@pytest.mark.parametrize(
    ("driver", "warns", "words"),
    [
        (None, False, "no NVIDIA driver"),
        (choice.Driver(13, 100), False, "CUDA_VISIBLE_DEVICES"),
        (choice.Driver(13, 0), True, r"CuPy is not installed.*\[cuda13\]"),
        (choice.Driver(12, 0), True, r"CuPy is not installed.*\[cuda12\]"),
        (choice.Driver(11, 0), True, "predates CUDA 12"),
        (choice.Driver(13, 804), True, "CUDA error 804"),
    ],
)
def test_without_a_usable_gpu_auto_falls_back_and_cuda_raises(monkeypatch, driver, warns, words):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(choice, "nvidia_driver", lambda: driver)
    with pytest.raises(BackendError, match=words):
        Evaluator(X, Y, backend="cuda")
    with pytest.warns(match=words) if warns else warnings.catch_warnings(action="error"):
        assert Evaluator(X, Y).backend == "cpu"


def test_a_gpu_that_cannot_compile_is_reported(emulator, monkeypatch):
    def broken(**_):
        raise RuntimeError("libnvrtc.so.13: cannot open shared object file")

    monkeypatch.setattr(emulator, "RawModule", broken)
    monkeypatch.setattr(choice, "_gpus", {})
    with pytest.warns(match=r"libnvrtc.*pip install"):
        assert Evaluator(X, Y).backend == "cpu"


def test_a_seed_gives_one_search_with_any_streams_and_blocks(cuda, monkeypatch):
    table = np.random.default_rng(0).uniform(1, 5, (300, 2))
    y, fronts = np.sin(table.prod(axis=1)), []
    for changes in ({}, {"branches": 1, "fitting_warps": 3}):
        backend = CudaBackend(cuda, replace(DEFAULT_SETTINGS, **changes))
        monkeypatch.setattr("gpusr.search.loop.choose_backend", lambda *_, own=backend: own)
        search = SymbolicRegressor(population_size=80, generations=6, random_state=0).fit(table, y)
        fronts.append([model.formula for model in search.front_])
    assert fronts[0] == fronts[1] and len(fronts[0]) > 1


def test_the_mains_run_on_a_stream_of_their_own(emulator, monkeypatch):
    launches, run, current = [], emulator.RawKernel.run, emulator.cuda.get_current_stream
    usual = current()

    def noted(kernel, *launch):
        launches.append((kernel.name, current() is usual))
        run(kernel, *launch)

    search = SymbolicRegressor(backend="cuda", population_size=50, generations=1).fit(X, Y)
    monkeypatch.setattr(Islands, "programs_at_once", lambda self: 50)
    monkeypatch.setattr(emulator.RawKernel, "run", noted)
    search.fit(X, Y)
    aside = [name for name, is_usual in launches if not is_usual]
    assert aside == ["vary", "fit"] == [name for name, _ in launches[:2]] and len(launches) == 8


@pytest.mark.parametrize(
    ("rows", "warps"), [(1, 1), (129, 2), (512, 4), (1000, 4), (5000, 8), (10**6, 16)]
)
def test_a_fitted_program_gets_warps_by_its_rows_on_any_card(card, rows, warps):
    for multiprocessors in (1, 132):
        tiling = card(multiprocessors).fitting_tiling(rows, np.dtype(np.float32))
        assert (tiling.warps, tiling.tile_rows) == (warps, 128 * warps)
