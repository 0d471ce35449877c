"""A batch's results, grouped by problem and setting."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpusr.experiments.folder import Stored
from gpusr.experiments.records import Manifest, Result

MEASURES = {"train_r2": "training", "test_r2": "test"}


@dataclass(frozen=True)
class Cell:
    problem: str
    label: str
    stored: list[Stored]
    """Its runs that have a result."""

    @property
    def results(self) -> dict[int, Result]:
        return {e.record.seed: e.record.result for e in self.stored if e.record.result}

    def r2(self, measure: str) -> dict[int, float]:
        """The chosen models' R² by seed. It is empty for a test without held-out rows."""
        values = {seed: getattr(result.chosen, measure) for seed, result in self.results.items()}
        return {seed: value for seed, value in values.items() if value is not None}


def cells_by_problem(manifest: Manifest, stored: Mapping[str, Stored]) -> dict[str, list[Cell]]:
    """For each problem, a cell for each of the manifest's settings, in their order."""
    cells: dict[str, list[Cell]] = {}
    for first in range(0, len(manifest.runs), len(manifest.seeds)):
        runs = manifest.runs[first : first + len(manifest.seeds)]
        name, settings = runs[0].problem["name"], runs[0].settings
        done = [stored[r.key] for r in runs if r.key in stored and stored[r.key].record.result]
        cells.setdefault(name, []).append(Cell(name, manifest.label(settings), done))
    return cells
