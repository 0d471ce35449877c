"""Find the best program of each size on the back end."""

from dataclasses import dataclass

import numpy as np

from gpusr.backends.base import EDIT_COST, Backend
from gpusr.backends.signatures import INDEX_BITS
from gpusr.expression.tensors import Array

VACANT = 2**64 - 1


@dataclass(frozen=True)
class Champion:
    size: int
    index: int
    loss: float


def find_champions(
    backend: Backend,
    sizes: Array,
    losses: Array,
    count: int,
    largest: int,
    constraints: Array,
    opcodes: Array,
) -> list[Champion]:
    """Return the programs that beat all smaller ones, best first, among the first `count`.

    With `constraints`, the sizes are lengths, to which the costs of the `opcodes` are added.
    """
    keys = backend.upload(np.full(largest + 1, VACANT, np.uint64))
    backend.launch(
        "find_champions",
        count,
        None,
        EDIT_COST,
        lengths=sizes,
        losses=losses,
        champions=keys,
        constraints=constraints,
        opcodes=opcodes,
        width=largest,
    )
    keys = backend.download(keys)
    least = (keys >> INDEX_BITS << (INDEX_BITS - 1)).view(np.float64).tolist()
    front: list[Champion] = []
    for size, key in enumerate(keys.tolist()):
        if key != VACANT and (not front or least[size] < front[-1].loss):
            front.append(Champion(size, key % 2**INDEX_BITS, least[size]))
    return front[::-1]
