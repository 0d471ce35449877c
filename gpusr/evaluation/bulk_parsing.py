"""This module parses many formulas in one launch: see cuda_kernels/cpu/parser.h."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusr.backends.base import EDIT_COST, Backend
from gpusr.expression.operators import MAX_SIZE, OPCODES
from gpusr.expression.parsing import parse
from gpusr.expression.printing import quote_name
from gpusr.expression.syntax import Parser
from gpusr.expression.tensors import Tensors, pack


def _encoded(text: Any) -> bytes:
    return text.encode(errors="surrogatepass") if isinstance(text, str) else b""


def _joined(texts: Sequence[bytes]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the texts with a zero byte after each, and where each one starts."""
    starts = np.cumsum([0, *map(len, texts)], dtype=np.int64) + np.arange(len(texts) + 1)
    return np.frombuffer(b"\0".join([*texts, b""]), np.uint8), starts


def _vocabulary(variables: Sequence[str]) -> dict[str, Any]:
    """Return the kernel's arguments for the words that a formula may hold."""
    parser = Parser(variables, MAX_SIZE)
    nodes = {f"{word}(": (OPCODES[each.name], 0.0) for word, each in parser.operators.items()}
    nodes["pi"] = OPCODES["constant"], math.pi
    nodes |= {quote_name(name): (OPCODES["variable"], i) for name, i in parser.indices.items()}
    words, meanings = zip(*sorted((_encoded(word), n) for word, n in nodes.items()), strict=True)
    (names, starts), (opcodes, operands) = _joined(words), zip(*meanings, strict=True)
    return {
        "names": names,
        "name_starts": starts,
        "name_opcodes": np.array(opcodes, np.uint8),
        "name_operands": np.array(operands, np.float64),
        "name_count": len(words),
    }


def parse_all(
    cpu: Backend, texts: Sequence[str], variables: Sequence[str], width: int | None
) -> Tensors:
    """Return the programs that `parse` gives, in tensors as wide as `width` or the longest."""
    text, starts = _joined([*map(_encoded, texts)])
    arguments = {"text": text, "starts": starts, **_vocabulary(variables)}
    cost = EDIT_COST * (len(text) + 1) / (len(texts) + 1)

    def read(width: int) -> Tensors:
        tensors = Tensors.zeros(np, len(texts), width)
        cpu.launch("parse", len(texts), None, cost, **arguments, **vars(tensors), width=width)
        return tensors

    tensors, limit = read(width or 0), width or MAX_SIZE
    unread = np.flatnonzero((tensors.lengths == 0) | (tensors.lengths > limit))
    programs = [parse(texts[row], variables, limit) for row in unread.tolist()]
    if not width:
        tensors = read(max([int(tensors.lengths.max(initial=1)), *map(len, programs)]))
    for name, array in vars(pack(programs, tensors.width)).items():
        getattr(tensors, name)[unread] = array
    return tensors
