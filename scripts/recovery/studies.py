"""The parts of the benchmark, as studies for the batch runner."""

from pathlib import Path
from typing import Any

import yaml

from gpusr.experiments.schema import BuiltinProblem
from gpusr.experiments.suites import builtin_problems

PARTS = ("feynman", "noisy", "laws", "tables")
TABLES = (
    "airfoil",
    "auto_mpg",
    "concrete",
    "dow_chemical",
    "energy_heating",
    "nikuradse",
    "wine_red",
    "yacht",
)
_NOISE = 0.01
_TABLE_SEEDS = 3
SUBSETS = 5


def _table(path: Path) -> dict[str, Any]:
    with path.open() as file:
        return {"table": str(path.resolve()), "target": file.readline().strip().split(",")[-1]}


def write_study(
    path: Path, part: str, seconds: float, seed: int, tables: Path, subset: int | None
) -> None:
    if part == "tables":
        problems = [_table(tables / f"{name}.csv") for name in TABLES]
    else:
        suite = builtin_problems(BuiltinProblem(builtin="laws" if part == "laws" else "feynman"))
        problems = [{"builtin": p.name, "noise": _NOISE if part == "noisy" else 0.0} for p in suite]
        if subset is not None and part != "laws":
            problems = problems[subset % SUBSETS :: SUBSETS]
    study = {
        "problems": problems,
        "search": {"max_time": seconds, "n_jobs": 1, "backend": "cpu"},
        "seeds": list(range(seed, seed + (_TABLE_SEEDS if part == "tables" else 1))),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(study))
