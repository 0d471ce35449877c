"""A batch's results, grouped by problem and by setting or baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from gpusr.experiments.folder import Stored
from gpusr.experiments.records import Manifest, Result

PARTS = {"train": "training", "test": "test"}
Pair = tuple[int, int | None]
"""A seed and a fold. Runs that share them had the same rows."""


@dataclass(frozen=True)
class Cell:
    problem: str
    label: str
    stored: list[Stored]
    """Its runs that have a result."""
    has_classes: bool = False
    is_baseline: bool = False

    @property
    def results(self) -> dict[Pair, Result]:
        records = (entry.record for entry in self.stored)
        return {(each.seed, each.fold): each.result for each in records if each.result}

    def values(self, part: str, measure: str) -> dict[Pair, float]:
        """Those of the chosen models. It is empty for a test without held-out rows."""
        values = {
            pair: result.chosen.measure(part, measure) for pair, result in self.results.items()
        }
        return {pair: value for pair, value in values.items() if value is not None}

    def errors(self, part: str) -> dict[Pair, float]:
        values = {pair: result.chosen.error(part) for pair, result in self.results.items()}
        return {pair: value for pair, value in values.items() if value is not None}


def error_name(cells: list[Cell]) -> str:
    names = dict.fromkeys("log loss" if cell.has_classes else "1 − R²" for cell in cells)
    return " or ".join(sorted(names))


def cells_by_problem(manifest: Manifest, stored: Mapping[str, Stored]) -> dict[str, list[Cell]]:
    """For each problem, a cell for each of the manifest's settings and then for each baseline."""
    cells: dict[str, list[Cell]] = {}
    for (name, _), group in groupby(manifest.runs, lambda r: (r.problem["name"], r.settings)):
        first, *_ = runs = [*group]
        done = [stored[r.key] for r in runs if r.key in stored and stored[r.key].record.result]
        label = manifest.label(first.settings) or "gpusr" * bool(manifest.baselines)
        kinds = "classify" in first.problem, first.is_baseline
        cells.setdefault(name, []).append(Cell(name, label, done, *kinds))
    return cells
