"""Islands of niches: their edits, their contests, their restarts, and what they keep."""

import numpy as np
import pytest
from helpers import ALL_OPERATORS, STEPS, columns, examples, is_emulated
from hypothesis import given
from hypothesis import strategies as st

from gpusr import Population
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends.choice import choose_backend
from gpusr.data.dataset import Dataset
from gpusr.evaluation.views import Regression
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.search.advisers.base import as_variables
from gpusr.search.grammar import Grammar
from gpusr.search.islands import population
from gpusr.search.islands.library import Library
from gpusr.search.islands.problem import Problem
from gpusr.search.islands.worker import IslandWorker
from gpusr.spec.likelihoods.base import Noise

X = columns(STEPS, np.cos(7 * STEPS))
Y = np.sin(3 * STEPS) * X[:, 1] + STEPS + 1
ONLY_THE_MAIN_RUN = "products transforms restarts"


def worker_on(backend, children, X=X, y=Y, seed=0, **options):
    spec = spec_of(Options(**{"max_size": 15, "operators": ALL_OPERATORS} | options))
    problem = Problem(spec, Dataset.read(X, y), columns(X.min(axis=0), X.max(axis=0)), children)
    worker = IslandWorker(choose_backend(backend), problem)
    worker.start(Noise.even(len(y)), seed, as_variables(range(X.shape[1])))
    return worker


def parsed(*formulas):
    return [parse(formula, ["a", "b", "c"]) for formula in formulas]


def advance(worker, count, formulas=()):
    worker.receive(parsed(*formulas))
    worker.advance(count, is_rough=False)


def run(islands, launches):
    islands._backend.sequence(launches)()


def children_of(islands):
    return islands._programs[islands._niches :].map(islands._backend.download)


def niche_losses(islands):
    losses = islands._backend.download(islands._losses[: islands._niches])
    return losses.reshape(islands._layout.islands, -1).copy()


def residents(worker):
    return set(worker._islands.programs(np.flatnonzero(niche_losses(worker._islands) < np.inf)))


@examples(15)
@given(
    operators=st.sets(st.sampled_from(ALL_OPERATORS), min_size=1, max_size=6),
    limit=st.sampled_from([1, 2, 3, 4, 7, 16, 63, 251]),
    seed=st.integers(0, 2**63 - 1),
)
def test_every_child_is_a_valid_tree_within_the_limits(backend, operators, limit, seed):
    count = 100
    islands = worker_on(backend, count, seed=seed, operators=[*operators], max_size=limit)._islands
    device = islands._backend
    allowed = {Population.opcode(name) for name in [*operators, "constant", "variable"]}
    for generation in range(25):
        islands.begin(count, False, [])
        launches = [islands._vary(range(count))]
        if generation == 24 or not is_emulated(backend):
            launches += islands._extend(range(islands._main_children, count))
        run(islands, launches)
        children = children_of(islands)
        checked = Population(**vars(children), variables=["a", "b"])
        is_node = np.arange(limit) < children.lengths[:, None]
        assert set(checked.opcodes[is_node[:, : checked.opcodes.shape[1]]]) <= allowed
        sizes = device.download(islands._target_niches)[islands._niches :] % limit + 1
        assert (children.lengths <= sizes).all() and sizes.max() <= limit
        # Favouring length presses every edit against the size limit.
        islands._losses[islands._niches :] = device.upload(1 / sizes)
        run(islands, islands._contests())


def test_back_ends_make_the_same_children_from_the_same_losses(cuda):
    broods = []
    for backend in ("cpu", "cuda"):
        islands, rng = worker_on(backend, 1100)._islands, np.random.default_rng(0)
        device, first = islands._backend, islands._niches
        for _ in range(3):
            islands.begin(1100, False, [])
            run(islands, [islands._vary(range(1100))])
            islands._losses[first:] = device.upload(rng.uniform(size=1100))
            run(islands, islands._contests())
        broods.append((islands.records().tolist(), children_of(islands).programs()))
    assert broods[0] == broods[1]


def test_a_niche_keeps_the_best_program_of_its_size(backend, monkeypatch):
    monkeypatch.setenv("GPUSR_WITHOUT", ONLY_THE_MAIN_RUN)
    worker = worker_on(backend, 5, y=X.prod(axis=1))
    advance(worker, 2, ["a/b", "sin(a)"])
    advance(worker, 2, ["b/a", "a*b"])
    assert residents(worker) == {*parsed("a*b", "sin(a)")}


def test_a_program_with_a_pole_in_range_is_handicapped(backend, monkeypatch):
    monkeypatch.setenv("GPUSR_WITHOUT", ONLY_THE_MAIN_RUN)

    def loss(formula, intervals):
        worker = worker_on(backend, 1, interval_arithmetic=intervals)
        advance(worker, 1, [formula])
        return niche_losses(worker._islands).min()

    assert loss("1/a", True) == loss("1/a", "auto") == loss("1/a", False) < np.inf
    assert loss("1/b", "auto") == 4 * loss("1/b", False) < loss("1/b", True) == np.inf


def test_each_islands_loss_is_that_of_its_own_rows_transform_and_weights(
    every_build, dtype, monkeypatch
):
    tables, make = [], IslandWorker._tables

    def noted(self, targets, **others):
        tables.append(targets.targets)
        return make(self, targets, **others)

    monkeypatch.setattr(IslandWorker, "_tables", noted)
    rows = np.random.default_rng(0).uniform(1, 3, (300, 2))
    y = np.exp(rows[:, 0] / rows[:, 1]) + np.sin(5 * rows[:, 1])
    worker = worker_on(
        every_build, 64, rows, y, operators=None, dtype=dtype, interval_arithmetic=True
    )
    for _ in range(3):
        advance(worker, 64)
    islands = worker._islands
    records, losses = islands.records(), niche_losses(islands)
    assert len(records) == 8
    for index, island in enumerate(records):
        transform, terms = tables[index >= 4][island["view"]]
        target, weights, free = transform.regression(terms)
        (program,) = islands.programs([index * islands.width + int(losses[index].argmin())])
        parts = [evaluate(part, transform._X) for part in terms.split(program)]
        if terms.model == "product_of_powers":
            parts = np.log(np.abs(parts))
        roots = np.sqrt(weights / weights.sum())
        design = np.column_stack([free, *parts]) * roots[:, None]
        design /= np.linalg.norm(design, axis=0).clip(1e-300)
        resolved = 1e-7 if dtype == "float32" else 1e-13
        left = target * roots - design @ np.linalg.lstsq(design, target * roots, resolved)[0]
        found = island["loss"] * Regression(target, weights, free).unit ** 2
        assert found == pytest.approx(left @ left, rel=2e-3)


def test_a_stalled_island_restarts_on_its_device_and_the_main_run_keeps_its_finds(backend):
    count = 16 if is_emulated(backend) else 64
    worker = worker_on(backend, count, y=3 * STEPS, operators=["add", "mul"], max_size=3)
    islands = worker._islands
    object.__setattr__(worker._layout, "patience", 3)
    restart, ages, views, mains = worker._layout.mains, [], set(), []
    for _ in range(25):
        advance(worker, count)
        island, losses = islands.records()[restart], niche_losses(islands)
        assert np.isfinite(losses[restart]).any() == (island["age"] > 0)
        ages.append(island["age"])
        views.add(island["view"])
        mains.append(losses[0].min())
    assert ages.count(0) >= 3 and len(views) > 1
    assert mains == sorted(mains, reverse=True) and mains[-1] < 1e-12


def test_a_restarts_champion_goes_to_the_main_island_of_its_transform(backend):
    worker = worker_on(backend, 64, operators=None)
    islands, mains = worker._islands, worker._layout.mains
    advance(worker, 64)
    restarts = islands.records()[mains:].copy()
    emigrants = islands.programs(restarts["emigrant"])
    islands.begin(64, False, [])
    run(islands, [islands._vary(range(64))])
    assert children_of(islands)[:4].programs() == emigrants
    niches = islands._backend.download(islands._target_niches)[islands._niches :][:4]
    assert (niches // 15).tolist() == (restarts["view"] % 4).tolist()


def test_slices_change_no_result(backend):
    def state_after(cuts):
        islands = worker_on(backend, 70, operators=None)._islands
        for _ in range(3):
            islands.begin(70, False, [])
            for first, stop in zip([0, *cuts], [*cuts, 70], strict=True):
                islands.score(first, stop)
        return niche_losses(islands).tolist(), children_of(islands).programs()

    assert state_after([1, 2, 19, 69]) == state_after([])


def test_children_that_the_time_left_unmade_get_no_niche(backend):
    islands = worker_on(backend, 70)._islands
    islands.begin(70, False, [])
    islands.score(0, 70)
    islands._losses[islands._niches :] = 0.0
    islands.begin(70, False, [])
    islands.score(0, 5)
    assert islands.finish(5) > 0 and niche_losses(islands).min() > 0


def test_parents_cross_to_another_island_only_by_migration(backend, monkeypatch):
    monkeypatch.setenv("GPUSR_WITHOUT", f"{ONLY_THE_MAIN_RUN} constants")
    for migration in (0, 0.5):
        monkeypatch.setattr(population, "_MIGRATION", migration)
        worker = worker_on(backend, 1024)
        islands = worker._islands
        advance(worker, 1, ["sin(a + 1.2345)"])
        marks = 0
        for _ in range(3):
            islands.begin(1024, False, [])
            run(islands, [islands._vary(range(1024))])
            second = children_of(islands)[512:].programs()
            marks += sum(("constant", 1.2345) in program for program in second)
        assert bool(marks) == bool(migration)


@pytest.mark.parametrize(
    ("parent", "law"),
    [
        ("a*b", "a*b + 0.01*b*cos(c)"),
        ("exp(0.5*a)", "exp(0.5*a + 0.02*b/c)"),
        ("a + sin(b)", "a + sin(b)*(a*c + 9)"),
        ("log(a + b)", "log(a + b*(1 + 0.03*c**2))"),
    ],
)
def test_one_extension_finds_a_missing_term_at_any_depth(every_build, monkeypatch, parent, law):
    monkeypatch.setenv("GPUSR_WITHOUT", "products transforms")
    rows, count = np.random.default_rng(1).uniform(1, 3, (64, 3)), 500
    y = evaluate(parsed(law)[0], rows)
    islands = worker_on(every_build, count, rows, y, operators=None, max_size=20)._islands
    islands.begin(count, False, [])
    restarts = range(islands._main_children, count)
    chosen = restarts[:: population._STRIDE]
    run(islands, [islands._vary(restarts)])
    copies = islands._grammar.alphabet.pack(parsed(parent) * len(restarts), 20)
    islands._backend.write(islands._programs[islands._niches + restarts.start :], copies)
    run(islands, islands._extend(restarts))
    extended = children_of(islands)[restarts.start :: population._STRIDE]
    islands._backend.write(islands._programs[islands._niches + restarts.start :], extended)
    islands._view_indices[:], islands._cutoffs[:] = 0, np.inf
    run(islands, islands._fit(islands._restarts, restarts[: len(chosen)]))
    losses = islands._backend.download(islands._losses)[islands._niches :]
    assert losses[restarts.start :][: len(chosen)].min() < 1e-10


@pytest.mark.parametrize("width", [1, 3, 40])
def test_the_librarys_terms_are_distinct_defined_and_have_their_values(width):
    rows = np.random.default_rng(0).uniform(-2, 3, (30, width))
    spec = spec_of(Options(operators=["default", "bump(u) = exp(-u**2)"]))
    ranges, backend = np.tile([-2.0, 3.0], (width, 1)), choose_backend("cpu")
    library = Library(rows, spec.syntax, ranges, np.random.default_rng(0))
    given = library.arguments(backend, backend.fitting_tiling(64, rows.dtype), rows)
    programs = spec.syntax.alphabet.programs(library._terms[library._offered])
    values = np.array([evaluate(program, rows) for program in programs])
    stored = np.hstack([*given["library"][:, :30]]).T[: len(programs)]
    np.testing.assert_allclose(stored * given["term_sizes"][:, None], values, rtol=1e-12)
    assert np.isfinite(values).all() and len(programs) > 1000
    assert len(np.unique(stored.round(12), axis=0)) > 0.99 * len(programs)
    assert programs[:width] == [(("variable", column),) for column in range(width)]
    if width == 3:
        for formula in ("a*b*c", "a*sin(b)", "cos(a*b)", "b*c**2"):
            wanted = evaluate(parsed(formula)[0], rows)
            assert np.abs(values - wanted).max(axis=1).min() < 1e-12


def test_rare_operators_are_drawn_half_as_often_and_no_other_is_allowed():
    constraints = spec_of(Options(operators=["add", "sin", "tanh"])).syntax
    grammar = Grammar(choose_backend("cpu"), constraints, 1, rare=["tanh"])
    names = [constraints.alphabet.names[each] for each in grammar.arguments["operators"]]
    assert (names.count("sin"), names.count("tanh")) == (2, 1)
    allowed = {
        name for i, name in enumerate(constraints.alphabet.names) if grammar.allowed >> i & 1
    }
    assert allowed == {"add", "sin", "tanh", "constant", "variable"}
