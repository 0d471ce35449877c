"""The time of a fit on a GPU: compiling is no part of it, and its limit holds on a long table."""

import math
import re
import threading

import numpy as np
import pytest
from helpers import CONFIGS, ROOT, STEPS, columns, fit

from gpusr import SymbolicRegressor
from gpusr.backends import cuda
from gpusr.backends.cuda_source import joined_source
from gpusr.experiments import trial
from gpusr.experiments.plan import manifest_of, read_plan
from gpusr.search.slices import Slices

X = columns(STEPS, np.cos(STEPS))
Y = np.exp(X[:, 0] * X[:, 1]) + np.random.default_rng(0).normal(size=len(X))


@pytest.fixture
def while_compiling(emulator, card, monkeypatch):
    """Has a function called with each module that a fresh card compiles, after its test kernel."""

    def call(function):
        card()
        build = emulator.RawModule.compile
        monkeypatch.setattr(
            emulator.RawModule, "compile", lambda each: (function(each), build(each))
        )

    return call


@pytest.mark.parametrize("strategy", ["auto", "gp"])
def test_the_clock_starts_after_compiling(while_compiling, clock, strategy):
    def pass_time(seconds):
        clock.now += seconds

    while_compiling(lambda _: pass_time(13))
    limits = {"generations": None, "max_time": 10, "callback": lambda _: pass_time(2)}
    history = fit(X, Y, "cuda", strategy=strategy, n_jobs=1, **limits).history_
    assert [row["seconds"] for row in history] == [0, 2, 4, 6, 10] and clock.now >= 49


def test_a_studys_times_leave_out_compiling(while_compiling, clock, study):
    while_compiling(lambda _: setattr(clock, "now", clock.now + 13))
    text = "problems: [keijzer-1]\nsearch: {backend: cuda, population_size: 20, generations: 1}"
    plan = read_plan(study(text))
    finished = trial.attempt(manifest_of(plan).runs[0], plan.problems["keijzer-1"], 1)
    assert finished.record.result.seconds == 0 < clock.now


def test_sources_compile_side_by_side(while_compiling):
    all_three = threading.Barrier(3, timeout=120)
    while_compiling(lambda _: all_three.wait())
    assert fit(X, Y, "cuda", n_jobs=3, generations=1).backend_ == "cuda"


def test_the_command_says_that_it_compiles_only_when_it_does(while_compiling, gpusr, monkeypatch):
    noticed, wait = threading.Event(), cuda.wait

    def wait_briefly(futures, _):
        waited = wait(futures, 0)
        noticed.set()
        return waited

    monkeypatch.setattr(cuda, "wait", wait_briefly)
    while_compiling(lambda _: noticed.wait(120))
    command = ["fit", CONFIGS / "planets.csv", "--target", "period_days"]
    command += ["--backend", "cuda", "--generations", 1, "--population-size", 20]
    assert ["Compiling the GPU's" in gpusr(*command)[2] for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("options", "sources"),
    [
        ({}, "extend fit islands"),
        ({"dtype": "float64", "scaling": "none"}, "extend fit islands"),
        ({"strategy": "gp"}, "evolve intervals score select"),
        ({"strategy": "gp", "interval_arithmetic": False}, "evolve score select"),
        ({"strategy": "gp", "scaling": "multiple"}, "evolve fit intervals select"),
        ({"strategy": "gp", "operators": ["add", "f(u) = u*u"]}, "evolve fit intervals select"),
        ({"recipe": "keijzer"}, "evolve intervals predict score select"),
    ],
)
def test_a_fit_compiles_what_it_needs_beforehand_and_no_more(while_compiling, options, sources):
    compiled = []

    def note(module):
        assert threading.current_thread() is not threading.main_thread(), "compiled on the clock"
        compiled.append(module.code)

    while_compiling(note)
    # The rows that count choose the variant of the scoring kernels.
    weights = np.arange(600) < 100
    fit(np.tile(X, (12, 1)), np.tile(Y, 12), "cuda", weights, generations=2, **options)
    assert sorted(compiled) == sorted(joined_source(f"{name}.cu") for name in sources.split())


def test_the_docker_recipe_keeps_compiled_kernels_in_a_named_volume():
    cache = re.search(r"CUPY_CACHE_DIR=(\S+)", (ROOT / "Dockerfile").read_text())[1]
    assert f"mkdir --mode=1777 {cache}\n" in (ROOT / "Dockerfile").read_text()
    assert re.search(rf'-v "\w[^:/]*:{cache}"', (ROOT / "docs" / "gpu.md").read_text("utf-8"))


@pytest.mark.parametrize("wave_seconds", [0.02, 0.4])
def test_the_time_limit_holds_on_a_long_table(card, clock, skip_fitting, monkeypatch, wave_seconds):
    """A wave is one program for each warp. A generation has eight."""
    gpu, launches = card(multiprocessors=132, gib=80, threads=2048), []
    monkeypatch.setattr(gpu, "scratch", lambda count, dtype: gpu.xp.empty(1, dtype))
    monkeypatch.setenv("GPUSR_WITHOUT", "products transforms restarts")

    def take_time(launch):
        launches.append(math.ceil(launch["count"] / launch["workers"]) * wave_seconds)
        clock.now += launches[-1]

    skip_fitting(take_time)
    table = np.random.default_rng(0).uniform(1, 5, (20_000, 2))
    SymbolicRegressor(backend="cuda", max_time=1, population_size=33_000).fit(table, table[:, 0])
    # A launch is also the longest that Ctrl-C has to wait.
    assert max(launches) < max(0.2, 1.1 * wave_seconds) and 0.7 < clock.now < 1 + wave_seconds / 2


class Paced:
    """A generation on a device that takes `seconds` for every 100 programs or fewer."""

    def __init__(self, clock, seconds):
        self.clock, self.seconds, self.slices, self.waits = clock, seconds, [], 0

    def programs_at_once(self):
        return 100

    def score(self, first, stop):
        self.slices.append((first, stop))
        self.clock.now += math.ceil((stop - first) / 100) * self.seconds

    def wait(self):
        self.waits += 1


@pytest.mark.parametrize("seconds", [1e-6, 1e-3, 0.03, 5])
def test_slices_cover_a_generation_and_follow_the_devices_speed(clock, seconds):
    slices = Slices(lambda: False)
    for _ in range(2):
        paced = Paced(clock, seconds)
        assert slices.run(paced, 50_000, str) == (50_000, "50000")
        firsts, stops = np.array(paced.slices).T
        assert [*firsts, 50_000] == [0, *stops] and paced.waits == len(firsts) - 1
        *earlier, last = np.ceil((stops - firsts) / 100) * seconds
        assert max(earlier, default=0) <= 0.1 + seconds and last <= 0.2 + seconds
    assert len(firsts) <= math.ceil(500 * min(seconds / 0.08, 1))


def test_a_search_that_starts_late_still_scores_a_moments_worth(clock):
    scored, _ = Slices(lambda: True).run(Paced(clock, 1e-4), 10**9, str)
    assert scored > 10_000 and clock.now < 0.16
