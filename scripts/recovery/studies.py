"""The parts of the benchmark, as studies."""

from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from gpusr.experiments.schema import BuiltinProblem
from gpusr.experiments.suites import builtin_problems

_RELATIVE = {"relative_noise": 0.02}
SUITES: dict[str, tuple[str, dict[str, float]]] = {
    "feynman": ("feynman", {}),
    "laws": ("laws", {}),
    "srsd": ("srsd", {}),
    "noisy": ("feynman", {"noise": 0.01}),
    "srsd-relative": ("srsd", _RELATIVE),
    "laws-relative": ("laws", _RELATIVE),
    "laws-outliers": ("laws", _RELATIVE | {"outliers": 0.03}),
    "bonus-outliers": ("bonus", _RELATIVE | {"outliers": 0.03}),
}
FOLDERS = ("tables", "pmlb")
# Both read these files. `hard` takes the names in hard.txt: the formulas of up to 30 nodes that the
# first release accepts, and does not find in 3 seconds.
LISTS, _LIST_FILES = ("listed", "hard"), ("irregular.csv", "feynman_bonus.csv")
PARTS = (*SUITES, *FOLDERS, *LISTS)
_TABLES = (
    "airfoil",
    "auto_mpg",
    "concrete",
    "dow_chemical",
    "energy_heating",
    "nikuradse",
    "wine_red",
    "yacht",
)
_TABLE_SEEDS = 3
SUBSETS = 5


def _table(path: Path) -> dict[str, Any]:
    target = pd.read_csv(path, nrows=0).columns[-1]
    return {"name": path.name.partition(".")[0], "table": str(path.resolve()), "target": target}


def _listed(folder: Path) -> list[dict[str, Any]]:
    """Each variable is given as name:uniform:low:high:sign."""
    rows = pd.concat(pd.read_csv(folder / name) for name in _LIST_FILES)
    problems = []
    for name, formula, variables in zip(rows.name, rows.formula, rows.variables, strict=True):
        parts = (variable.split(":") for variable in variables.split(";"))
        ranges = {symbol: [float(low), float(high)] for symbol, _, low, high, _ in parts}
        problems.append({"name": name, "formula": formula, "variables": ranges, "redraw": True})
    return problems


def write_study(
    path: Path, part: str, search: dict[str, Any], seed: int, folder: Path, subset: int | None
) -> None:
    if part == "tables":
        problems = [_table(folder / f"{name}.csv") for name in _TABLES]
    elif part == "pmlb":
        problems = [_table(each) for each in sorted(folder.glob("*.csv.gz"))]
    elif part in LISTS:
        problems = _listed(folder)
        if part == "hard":
            names = Path(__file__).with_name("hard.txt").read_text().split()
            problems = [problem for problem in problems if problem["name"] in names]
    else:
        suite, errors = SUITES[part]
        members = builtin_problems(BuiltinProblem(builtin=suite))
        problems = [{"builtin": member.name, **errors} for member in members]
        if subset is not None and suite in ("feynman", "srsd"):
            problems = problems[subset % SUBSETS :: SUBSETS]
    study = {
        "problems": problems,
        "search": search,
        "seeds": list(range(seed, seed + (_TABLE_SEEDS if part in FOLDERS else 1))),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(study))
