"""`Islands` of niches stay on their back end. See cuda_kernels/core/niches.h and restarts.h.

One sequence of launches takes all islands through a generation, restarts included. It is prepared
once, so the host's part in a generation is one call and one small download.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import EDIT_COST, Backend, Launch
from gpusr.backends.signatures import ISLAND_FIELDS
from gpusr.data.variables import SearchProgram
from gpusr.evaluation.views import Views
from gpusr.expression.tensors import Array, Tensors
from gpusr.refine.structures.base import HoleLayout
from gpusr.search.champions import VACANT
from gpusr.search.grammar import Grammar
from gpusr.search.islands.holes import WITHOUT_HOLES, HoleLaunches
from gpusr.search.islands.layout import Layout
from gpusr.search.snapshot import State
from gpusr.spec.search_spec import SearchSpec

ISLAND = np.dtype([*ISLAND_FIELDS.items()])
_LOSSES = slice([*ISLAND_FIELDS].index("loss"), None, len(ISLAND_FIELDS))
_TOURNAMENT_SIZE = 16
_REPEAT_PROBABILITY = 0.25
_ITERATIONS, _TOLERANCE = 5, 1e-3
# This share of the ring's children have parents from the next island.
_MIGRATION = 1 / 512
# One in so many of the restarts' children is extended by a term from the library.
_STRIDE = 8
# A contest costs this much for each member, and an extension as much as so many fits.
_CONTEST_COST, _EXTENSION_COST = 50, 4


class Tables(NamedTuple):
    views: Views
    records: Array
    size: int


class Islands:
    def __init__(
        self, backend: Backend, spec: SearchSpec, layout: Layout, holes: HoleLayout | None = None
    ) -> None:
        self._backend, self._layout = backend, layout
        tuning, xp, syntax = spec.tuning, backend.xp, spec.syntax
        self._exempt_nodes = holes.exempt_nodes if holes else 0
        self.width = width = syntax.size_limit + self._exempt_nodes
        self._holes = None
        if holes:
            self._holes = HoleLaunches(backend, holes, syntax.alphabet, layout.children, width)
        self._fitted_width = holes.width if holes else width
        self._iterations = _ITERATIONS if tuning.uses("constants") else 0
        self._handicap = spec.domain.handicap
        self._niches = niches = layout.islands * width
        members = np.arange(niches + layout.children, dtype=np.int32)
        self._programs = Tensors.zeros(xp, len(members), width)
        self._target_niches = backend.upload(members)
        self._losses = xp.empty(len(members), np.float64)
        self._is_sent = xp.zeros(niches, np.bool_)
        self._cutoffs = xp.zeros(layout.children, np.float64)
        self._view_indices = xp.zeros(layout.children, np.int32)
        self._winners = backend.upload(np.full(niches, VACANT, np.uint64))
        self._prepared: dict[tuple[int, ...], Callable[[], None]] = {}
        self._count = self._main_children = self._given = 0

    def start(
        self,
        grammar: Grammar,
        ranges: Array,
        tables: tuple[Tables, Tables],
        library: dict[str, Any] | None,
        choices: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        """Empty all islands. Restarts draw their transforms from the `choices`."""
        self._prepared, layout = {}, self._layout
        self._grammar, self._ranges = grammar, ranges
        self._mains, self._restarts = tables
        self._library = library
        self._choices = self._backend.upload(np.array(choices, np.int32))
        self._at_once = self._restarts.views.programs_at_once(self._fitted_width, True)
        self._main_shares = layout.main_children(False), layout.main_children(True)
        self._samples = self._restarts.size // layout.transforms
        islands, turns = np.zeros(layout.islands, ISLAND), np.arange(layout.restarts)
        islands["view"][layout.ring : layout.mains] = np.arange(1, layout.transforms)
        first_views = turns % self._samples * layout.transforms + np.resize(choices, len(turns))
        islands["view"][layout.mains :] = first_views
        islands["seed"] = rng.integers(2**60, size=len(islands))
        islands["emigrant"] = -1
        islands["loss"] = islands["progress_loss"] = np.inf
        self._islands = self._backend.upload(islands.view(np.int64))
        self._main_islands = self._islands[: layout.mains * len(ISLAND_FIELDS)]
        self._losses[:] = np.inf

    def begin(self, count: int, is_rough: bool, immigrants: list[SearchProgram]) -> None:
        """Begin a generation of `count` children, and take as many `immigrants` as have room."""
        self._count, restarts = count, self._layout.restarts
        self._main_children = min(self._main_shares[is_rough], count)
        self._given = given = max(min(len(immigrants), self._main_children - restarts), 0)
        if given:
            tensors = self._grammar.alphabet.pack(immigrants[:given], self._programs.width)
            self._backend.write(self._programs[self._niches + restarts :], tensors)
            del immigrants[:given]

    def _shape(self) -> dict[str, Any]:
        layout = self._layout
        return {
            "islands": self._islands,
            "main_views": self._mains.records,
            "views": self._restarts.records,
            **{name: getattr(layout, name) for name in ("ring", "mains", "transforms")},
            "width": self._programs.width,
        }

    def _child(self, first: int) -> dict[str, Any]:
        return {
            **vars(self._programs),
            **self._shape(),
            "restarts": self._layout.restarts,
            "niches": self._niches,
            "children": self._count,
            "main_children": self._main_children,
            "first": first,
            "stride": _STRIDE if self._library else 0,
            "constraints": self._grammar.arguments["constraints"],
            "allowed": self._grammar.allowed,
            "exempt_nodes": self._exempt_nodes,
            "losses": self._losses,
            "target_niches": self._target_niches,
            "view_indices": self._view_indices,
            "cutoffs": self._cutoffs,
        }

    def _vary(self, children: range) -> Launch:
        arguments = self._child(children.start) | self._grammar.arguments
        return self._backend.prepare(
            "vary",
            len(children),
            None,
            EDIT_COST * 10,
            **arguments,
            **(self._holes.variation if self._holes else WITHOUT_HOLES),
            given=self._given,
            tournament_size=_TOURNAMENT_SIZE,
            repeat_probability=_REPEAT_PROBABILITY,
            migration=_MIGRATION,
        )

    def _extend(self, children: range) -> list[Launch]:
        views, width = self._restarts.views, self._programs.width
        chosen = children[(self._main_children - children.start) % _STRIDE :: _STRIDE]
        if not (self._library and chosen):
            return []
        arguments = self._child(chosen.start) | views.workspace(len(chosen), width, True)
        arguments |= {**self._library, "least_loss": views.least_loss}
        cost = _EXTENSION_COST * views.cost(width)
        return [self._backend.prepare("extend", len(chosen), views.tiling, cost, **arguments)]

    def _fit(self, tables: Tables, children: range) -> list[Launch]:
        views, width, holes = tables.views, self._fitted_width, self._holes
        part = slice(children.start, children.stop)
        members = slice(self._niches + part.start, self._niches + part.stop)
        programs = self._programs[members]
        contest = {"cutoffs": self._cutoffs[part], "losses": self._losses[members]}
        fit = self._backend.prepare(
            "fit",
            len(children),
            views.tiling,
            views.cost(width),
            **vars(holes.programs[part] if holes else programs),
            **views.workspace(len(children), width, True),
            **dict.fromkeys(("ranges", "bounds", "coefficients")),
            ties=holes.ties[part] if holes else None,
            views=tables.records,
            view_indices=self._view_indices[part],
            **contest,
            iterations=self._iterations,
            tolerance=_TOLERANCE,
            least_loss=views.least_loss,
        )
        if not holes:
            return [fit]
        domain = {"ranges": self._ranges, "bodies": views.bodies, "handicap": self._handicap}
        keep_constants = holes.keep_constants(programs, part, **contest, **domain)
        return [holes.fill(programs, part), fit, keep_constants]

    def _contests(self) -> list[Launch]:
        def step(kernel: str, count: int, *parts: dict[str, Any], **others: Any) -> Launch:
            arguments = ChainMap(others, *parts)
            return self._backend.prepare(kernel, count, None, _CONTEST_COST, **arguments)

        state = {**vars(self._programs), "width": self.width, "losses": self._losses}
        state["winners"] = self._winners
        sent = {"is_sent": self._is_sent}
        entry = {"niches": self._niches, "target_niches": self._target_niches}
        domain = {"ranges": self._ranges, "bodies": self._mains.views.bodies}
        # A filling is no formula, and has had its handicap.
        domain["handicap"] = 1.0 if self._holes else self._handicap
        restarts = {
            "transform_choices": self._choices,
            "choices": len(self._choices),
            "samples": self._samples,
            "patience": self._layout.patience,
        }
        members, islands = self._niches + self._count, self._layout.islands
        return [
            step("compete", members, state, entry, domain, cutoffs=self._cutoffs),
            step("admit", self._niches, state, sent),
            step("review", islands, self._shape(), sent, restarts, losses=self._losses),
        ]

    def _parts(self, first: int, stop: int) -> tuple[range, range]:
        """Return a slice's share of the mains' children, which cost more, and of the restarts'."""
        mains = self._main_children
        start, end = (-(-index * mains // self._count) for index in (first, stop))
        return range(start, end), range(mains + first - start, mains + stop - end)

    def _launches(self, first: int, stop: int) -> list[Launch]:
        """Return a slice's launches. Mains and restarts only read niches, so run side by side."""
        mains, restarts = self._parts(first, stop)
        parts = [part for part in ((self._mains, mains), (self._restarts, restarts)) if part[1]]
        # If the working memory grew between two launches, each would hold an array of its own.
        for tables, children in parts:
            tables.views.workspace(len(children), self._fitted_width, True)
        launches = []
        for tables, children in parts:
            extension = self._extend(children) if children is restarts else []
            chain = self._vary(children), *extension, *self._fit(tables, children)
            launches += [replace(launch, branch=tables.views.branch) for launch in chain]
        return launches + (self._contests() if stop == self._count else [])

    def _run(self, first: int, stop: int) -> None:
        key = first, stop, self._count, self._main_children, self._given
        # Prepared launches hold working memory, which a retry must be able to free.
        start, self._prepared = self._prepared.get(key), {}
        start = start or self._backend.sequence(self._launches(first, stop))
        start()
        self._prepared[key] = start

    def programs_at_once(self) -> int:
        return self._at_once

    def score(self, first: int, stop: int) -> None:
        """Make and fit these children. After the last, all compete for their niches."""
        self._mains.views.scratch.retrying(partial(self._run, first, stop))

    def wait(self) -> None:
        self._backend.download(self._losses[:1])

    def finish(self, scored: int) -> float:
        """End the generation with the scored children, and return the mains' least loss."""
        if scored < self._count:
            for part in self._parts(scored, self._count):
                self._losses[self._niches + part.start : self._niches + part.stop] = np.inf
            self._backend.sequence(self._contests())()
        return min(self._backend.download(self._main_islands).view(np.float64)[_LOSSES].tolist())

    def records(self) -> NDArray[Any]:
        return self._backend.download(self._islands).view(ISLAND)

    def losses(self, islands: range) -> NDArray[Any]:
        """Return the losses in the niches of these islands, as [islands, sizes]."""
        niches = slice(islands.start * self.width, islands.stop * self.width)
        return self._backend.download(self._losses[niches]).reshape(len(islands), -1)

    def programs(self, indices: Sequence[int]) -> list[SearchProgram]:
        fetched = self._backend.fetch(self._programs, indices)
        return list(map(SearchProgram, self._grammar.alphabet.programs(fetched)))

    def _state_arrays(self) -> dict[str, Array]:
        losses = self._losses[: self._niches]
        return {"islands": self._islands, "is_sent": self._is_sent, "losses": losses}

    def state(self) -> State:
        download = self._backend.download
        state: State = {
            name: download(array).copy() for name, array in self._state_arrays().items()
        }
        programs = self._programs[: self._niches].map(download)[state["losses"] < np.inf]
        return state | {"programs": self._grammar.alphabet.stored(programs)}

    def restore(self, state: State) -> None:
        """Restore the state, after a `start` with the same tables."""
        grammar, width = self._grammar, self._programs.width
        stored = grammar.alphabet.restored(state["programs"], width, grammar.arguments["variables"])
        whole, is_occupied = Tensors.zeros(np, self._niches, width), state["losses"] < np.inf
        for name, array in vars(stored).items():
            getattr(whole, name)[is_occupied] = array
        self._check(state["islands"].view(ISLAND))
        self._backend.write(self._programs, whole)
        for name, array in self._state_arrays().items():
            array[:] = self._backend.upload(state[name])

    def _check(self, islands: NDArray[Any]) -> None:
        """Refuse indices that are out of range, since the kernels trust them."""
        is_main = np.arange(len(islands)) < self._layout.mains
        limits = {
            "view": (0, np.where(is_main, self._mains.size, self._restarts.size)),
            "emigrant": (-1, self._niches),
        }
        for name, (least, end) in limits.items():
            if ((islands[name] < least) | (islands[name] >= end)).any():
                raise ValueError(f"an island's {name} is out of range")
