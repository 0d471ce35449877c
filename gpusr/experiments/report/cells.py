"""Group a batch's results by problem, and by setting or baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from gpusr.experiments.folder import Stored
from gpusr.experiments.records import Manifest, Result

PARTS = {"train": "training", "test": "test"}
_ERROR_NAMES = {"r2": "1 − R²", "log_loss": "log loss", "loss": "loss"}
Pair = tuple[int, int | None]
"""A `Pair` is a seed and a fold. Runs that share both had the same rows."""


@dataclass(frozen=True)
class Cell:
    problem: str
    label: str
    stored: list[Stored]
    """The cell's runs that have a result."""
    has_classes: bool = False
    is_baseline: bool = False
    has_fixed_folds: bool = False
    """Whether every seed has the same folds."""
    measure: str = "r2"
    """The measure by which the runs of the cell's problem are compared."""

    @property
    def results(self) -> dict[Pair, Result]:
        records = (entry.record for entry in self.stored)
        return {(record.seed, record.fold): record.result for record in records if record.result}

    def values(self, part: str, measure: str) -> dict[Pair, float]:
        """Return the measure of each run's chosen model, leaving out runs that lack it."""
        values = {
            pair: result.chosen.measure(part, measure) for pair, result in self.results.items()
        }
        return {pair: value for pair, value in values.items() if value is not None}

    def errors(self, part: str) -> dict[Pair, float]:
        values = {
            pair: result.chosen.error(part, self.measure) for pair, result in self.results.items()
        }
        return {pair: value for pair, value in values.items() if value is not None}


def error_name(cells: list[Cell]) -> str:
    names = dict.fromkeys(_ERROR_NAMES[cell.measure] for cell in cells)
    return " or ".join(sorted(names))


def _measure(row: list[Cell], is_one_loss: bool) -> str:
    """Return the measure that compares a problem's runs.

    Ratios of a loss make sense only if all settings share the loss, and it is never negative.
    """
    losses = [
        value for cell in row for part in PARTS for value in cell.values(part, "loss").values()
    ]
    has_loss = is_one_loss and losses and min(losses) >= 0
    return "log_loss" if row[0].has_classes else "loss" if has_loss else "r2"


def cells_by_problem(manifest: Manifest, stored: Mapping[str, Stored]) -> dict[str, list[Cell]]:
    """Return the cells of each problem: one for each setting, and then one for each baseline."""
    cells: dict[str, list[Cell]] = {}
    for (name, _), group in groupby(manifest.runs, lambda r: (r.problem["name"], r.settings)):
        first, *_ = runs = [*group]
        done = [stored[r.key] for r in runs if r.key in stored and stored[r.key].record.result]
        label = manifest.label(first.settings) or ("gpusr" if manifest.baselines else "")
        kinds = "classify" in first.problem, first.is_baseline, "has_fixed_folds" in first.problem
        cells.setdefault(name, []).append(Cell(name, label, done, *kinds))
    is_one_loss = len({settings.get("loss") for settings in manifest.settings}) == 1
    measures = {name: _measure(row, is_one_loss) for name, row in cells.items()}
    return {name: [replace(c, measure=measures[name]) for c in row] for name, row in cells.items()}
