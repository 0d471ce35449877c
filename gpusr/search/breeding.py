"""Make children on the back end, by crossover and mutation: see cuda_kernels/core/breed.h."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from gpusr.backends.base import EDIT_COST
from gpusr.backends.signatures import MUTATIONS
from gpusr.expression.tensors import Array, Tensors
from gpusr.search.grammar import Grammar


@dataclass(frozen=True)
class Parents:
    """`Parents` names programs by their rows, so that choosing them copies none."""

    programs: Tensors
    rows: Array = None
    """The chosen rows, int64 and within range, or None for all rows in order."""

    def __len__(self) -> int:
        return len(self.programs if self.rows is None else self.rows)

    def arguments(self, role: str) -> dict[str, Any]:
        fields = vars(self.programs) | {"width": self.programs.width, "rows": self.rows}
        return {f"{role}_{name}": value for name, value in fields.items()}


def breed(
    grammar: Grammar,
    children: Tensors,
    mothers: Parents,
    fathers: Parents,
    seed: int,
    stream: int,
    *,
    crossover_probability: float = 0.0,
    mutation_probability: float = 0.0,
    mutations: Collection[str] = MUTATIONS,
    elites: int = 0,
) -> None:
    """Fill `children`, which are at least as wide as the mothers, with one edit of each mother.

    The first `elites` children, and those that get neither edit, are copies of their mothers.
    """
    grammar.backend.launch(
        "breed",
        len(children),
        None,
        EDIT_COST * children.width,
        **vars(children),
        **mothers.arguments("mother"),
        **fathers.arguments("father"),
        **grammar.arguments,
        width=children.width,
        elites=elites,
        crossover_probability=crossover_probability,
        mutation_probability=mutation_probability,
        mutations=sum(1 << bit for bit, kind in enumerate(MUTATIONS) if kind in mutations),
        seed=seed,
        stream=stream,
    )
