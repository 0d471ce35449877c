"""The work of the default search on one device. Only host data goes in or comes out."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gpusr.backends.base import Backend, Kernel
from gpusr.data.dataset import Dataset
from gpusr.data.variables import SearchProgram, VariableMap
from gpusr.evaluation.fitter import Fitter
from gpusr.evaluation.linear import Terms
from gpusr.evaluation.scratch import Scratch
from gpusr.refine.refinement import Proposal
from gpusr.search.grammar import Grammar
from gpusr.search.islands.population import ISLAND_CHILDREN, Islands
from gpusr.search.islands.run import Report, Run
from gpusr.search.slices import Slices
from gpusr.search.snapshot import State
from gpusr.search.transforms import TargetTransform
from gpusr.spec.objective import Objective
from gpusr.spec.search_spec import SearchSpec

_PATIENCE = 15
_MIGRATION = 1 / ISLAND_CHILDREN


@dataclass(frozen=True)
class RunSettings:
    transform: type[TargetTransform]
    rows: Dataset
    """It holds the search's variables."""
    size_limit: int
    relative_above: float
    seed: int
    is_main: bool


class IslandWorker:
    """Holds one run in each of its slots, which the coordinator numbers."""

    def __init__(
        self,
        backend: Backend,
        spec: SearchSpec,
        variables: VariableMap,
        children: int,
        planned_bytes: int,
        out_of_time: Callable[[], bool],
    ) -> None:
        """It refuses to start if the `planned_bytes` of its runs do not fit on the device."""
        self._backend, self._spec, self._children = backend, spec, children
        self._grammar = Grammar(backend, spec.constraints, len(variables))
        self._ranges = spec.constraints.domain(backend.upload(variables.search_ranges))
        kernels = self.kernels(len(variables.user_ranges), spec, backend)
        backend.require(planned_bytes, "lower population_size or max_size", kernels)
        reserved = planned_bytes + backend.launch_bytes(kernels)
        self._scratch = Scratch(backend, spec.tuning.dtype, reserved)
        self._runs: dict[int, Run] = {}
        self._slices: dict[int, Slices] = defaultdict(partial(Slices, out_of_time))

    @staticmethod
    def kernels(columns: int, spec: SearchSpec, backend: Backend) -> list[Kernel]:
        """All that it will launch, with the slowest to compile first."""
        fitting = Fitter.kernels(backend, columns, spec.tuning.dtype)
        others = ("vary", "claim", "compete", "admit", "find_champions")
        return [*fitting, *((name, None) for name in others)]

    def start(self, slot: int, settings: RunSettings, state: State | None = None) -> None:
        """Start a run in the slot, afresh or from a stored state."""
        spec, kind, children = self._spec, settings.transform, self._children
        intercept = spec.structure.fit_intercept or kind is not TargetTransform
        objective, alphabet = Objective(settings.rows), spec.constraints.alphabet
        transform = kind(objective, intercept, settings.relative_above)
        terms = self._terms(kind.model, settings.size_limit)
        fitter = transform.fitter(self._backend, spec.tuning.dtype, terms, alphabet, self._scratch)
        migration = _MIGRATION if settings.is_main else 0
        islands = Islands(
            fitter,
            self._grammar,
            terms,
            children,
            settings.seed,
            self._ranges,
            migration,
            spec.tuning,
        )
        patience = _PATIENCE * max(ISLAND_CHILDREN / children, 1)
        run = Run(transform, terms, islands, len(settings.rows), patience)
        if state:
            run.restore(state)
        self._runs[slot] = run

    def _terms(self, model: str, limit: int) -> Terms:
        spec = self._spec
        if not spec.structure.has_slope:
            return Terms("whole_program", 0, limit)
        if model == "product_of_powers" or spec.structure.scaling == "multiple":
            return Terms(model, 0, limit)
        can_multiply = any(name in spec.constraints.operators for name in ("mul", "div"))
        # A coefficient and its operator are two nodes. At a cost of `limit`, none has room.
        return Terms(model, 2 if can_multiply and spec.tuning.uses("terms") else limit, limit)

    def advance(self, slot: int, count: int, immigrants: Sequence[SearchProgram]) -> Report:
        return self._runs[slot].advance(count, self._slices[slot], immigrants)

    def proposals(self, slot: int) -> list[Proposal]:
        return self._runs[slot].proposals()

    def state(self, slot: int) -> State:
        return self._runs[slot].state()

    def stop(self, slot: int) -> None:
        del self._runs[slot]
