"""Islands of niches: their edits, their contests, and what they keep."""

import numpy as np
from helpers import ALL_OPERATORS, STEPS, columns, is_emulated
from hypothesis import given, settings
from hypothesis import strategies as st

from gpusr import Population
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.backends.choice import choose_backend
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.linear import Terms
from gpusr.expression.definitions import checked_operators
from gpusr.expression.parsing import parse
from gpusr.expression.traversal import top_level_parts
from gpusr.search.grammar import Grammar
from gpusr.search.islands import population as module
from gpusr.search.islands.population import Islands
from gpusr.spec.constraints import Constraints

X = columns(STEPS, np.cos(7 * STEPS))
Y = np.sin(3 * STEPS) * X[:, 1] + STEPS
TERMS = Terms("sum_of_terms", 2, 15)


def islands_on(
    backend, children, terms=TERMS, operators=ALL_OPERATORS, seed=0, ranges=None, migration=0
):
    device = choose_backend(backend)
    fitter = Fitter(device, X.astype(np.float32), Y, np.ones(50), np.ones((50, 1)))
    grammar = Grammar(device, Constraints(checked_operators(operators)), 2)
    ranges = ranges and device.upload(np.array(ranges, float))
    return Islands(
        fitter, grammar, terms, children, seed, ranges, migration, spec_of(Options()).tuning
    )


def advance(islands, count, formulas=()):
    islands.vary(count, [parse(formula, ["a", "b"]) for formula in formulas])
    islands.score(0, count)
    return islands.admit(count)


def occupied(islands):
    return np.flatnonzero(
        np.isfinite(islands._backend.download(islands._losses)[: islands._niches])
    )


def residents(islands):
    return set(islands.programs(occupied(islands)))


def parsed(*formulas):
    return {parse(formula, ["a", "b"]) for formula in formulas}


@settings(max_examples=15)
@given(
    operators=st.sets(st.sampled_from(ALL_OPERATORS), min_size=1, max_size=6),
    model=st.sampled_from(["sum_of_terms", "product_of_powers"]),
    limit=st.sampled_from([1, 2, 3, 4, 7, 16, 63, 251]),
    seed=st.integers(0, 2**63 - 1),
)
def test_every_child_is_a_valid_tree_within_the_limits(backend, operators, model, limit, seed):
    count, terms = 100, Terms(model, 2, limit)
    islands = islands_on(backend, count, terms, list(operators), seed)
    device, joins = islands._backend, ("add", "sub") if model == "sum_of_terms" else ("mul", "div")
    allowed = {Population.opcode(name) for name in [*operators, "constant", "variable"]}
    for _ in range(25):
        islands.vary(count, [])
        children = islands._programs[islands._niches :].map(device.download)
        checked = Population(**vars(children), variables=["a", "b"])
        is_node = np.arange(limit) < children.lengths[:, None]
        assert set(checked.opcodes[is_node[:, : checked.opcodes.shape[1]]]) <= allowed
        sizes = device.download(islands._sizes)[islands._niches :]
        assert sizes.max() <= limit
        for program, size in zip(children[:5].programs(), sizes, strict=False):
            parts = min(len(top_level_parts(program, joins)), 24)
            assert size in (len(program), len(program) + 2 * (parts - 1))
        # Favouring length presses every edit against the size limit.
        islands._losses[islands._niches :] = device.upload(1 / sizes)
        islands._fingerprints[islands._niches :] = device.upload(sizes.astype(np.uint64))
        islands.admit(count)


def test_back_ends_make_the_same_children_from_the_same_losses(cuda):
    broods = []
    for backend in ("cpu", "cuda"):
        islands, rng = islands_on(backend, 1100, migration=0.1), np.random.default_rng(0)
        device, first = islands._backend, islands._niches
        for _ in range(3):
            islands.vary(1100, [])
            islands._losses[first:] = device.upload(rng.uniform(size=1100))
            islands._fingerprints[first:] = device.upload(rng.integers(300, size=1100, dtype="u8"))
            champions = islands.admit(1100)
        broods.append((champions, islands._programs[first:].map(device.download).programs()))
    assert broods[0] == broods[1]


def test_of_programs_with_equal_outputs_only_the_shortest_stays(backend, monkeypatch):
    formulas = ["a*b*a/a", "-(a*b)", "a*b", "a*b*b", "sin(a)"]
    islands = islands_on(backend, 5)
    advance(islands, 2, formulas[:2])
    assert residents(islands) == parsed("-(a*b)")
    advance(islands, 3, formulas[2:])
    assert residents(islands) == parsed(*formulas[2:])

    monkeypatch.setenv("GPUSR_WITHOUT", "deduplication")
    islands = islands_on(backend, 5)
    advance(islands, 5, formulas)
    assert residents(islands) == parsed(*formulas)


def test_a_program_with_a_pole_in_range_gets_no_niche(backend):
    islands = islands_on(backend, 2, ranges=[[1, 5], [-1, 1]])
    advance(islands, 2, ["1/a", "1/b"])
    assert residents(islands) == parsed("1/a")


def test_champions_only_improve(backend):
    count = 30 if is_emulated(backend) else 512
    islands = islands_on(backend, count)
    fronts = [advance(islands, count) for _ in range(12)]
    losses = [front[0].loss for front in fronts]
    # A shorter duplicate may differ in its last digits.
    assert (np.diff(losses) <= 1e-2 * losses[0]).all()
    assert losses[-1] < losses[0]
    assert all(np.diff([champion.size for champion in fronts[-1]]) < 0)


def test_parents_cross_to_another_island_only_by_migration(backend, monkeypatch):
    monkeypatch.setattr(module, "ISLAND_CHILDREN", 50)
    for migration in (0, 0.5):
        islands = islands_on(backend, 100, migration=migration)
        monkeypatch.setattr(islands, "_iterations", 0)
        islands.vary(100, list(parsed(*(f"{name}(a + 1.2345)" for name in ("sin", "log", "exp")))))
        islands.score(0, 3)
        islands.admit(3)
        marks = 0
        for _ in range(5):
            islands.vary(100, [])
            second = islands._programs[islands._niches + 50 :].map(islands._backend.download)
            marks += sum(("constant", 1.2345) in program for program in second.programs())
        assert bool(marks) == bool(migration)
