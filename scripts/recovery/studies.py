"""The parts of the benchmark, as studies."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from gpusr.experiments.problems import Formula
from gpusr.experiments.schema import BuiltinProblem, FormulaProblem
from gpusr.experiments.suites import builtin_problems

_RELATIVE = {"relative_noise": 0.02}
SUITES: dict[str, tuple[str, dict[str, float]]] = {
    "feynman": ("feynman", {}),
    "laws": ("laws", {}),
    "srsd": ("srsd", {}),
    "bonus": ("bonus", {}),
    "noisy": ("feynman", {"noise": 0.01}),
    "few-rows": ("feynman", {"noise": 0.05, "rows": 30}),
    "few-rows-relative": ("feynman", {"relative_noise": 0.05, "rows": 30}),
    "srsd-relative": ("srsd", _RELATIVE),
    "laws-relative": ("laws", _RELATIVE),
    "laws-outliers": ("laws", _RELATIVE | {"outliers": 0.03}),
    "bonus-outliers": ("bonus", _RELATIVE | {"outliers": 0.03}),
}
FOLDERS = ("tables", "pmlb")
_NOISY_LIST = _RELATIVE | {"rows": 200}
# Each list has its files and its noise. `hard` takes only the names in hard.txt.
LISTS: dict[str, tuple[list[str], dict[str, float]]] = {
    "irregular": (["irregular.csv"], {}),
    "irregular-noisy": (["irregular.csv"], _NOISY_LIST),
    "mixed": (["mixed.csv"], {}),
    "mixed-noisy": (["mixed.csv"], _NOISY_LIST),
    "mixed-padded": (["mixed.csv"], {}),
    "hard": (["irregular.csv", "feynman_bonus.csv"], {}),
}
# These parts stand in a file beside this one, and have this noise.
_WRITTEN: dict[str, tuple[str, dict[str, float]]] = {
    "unseen": ("unseen.yaml", {}),
    "unseen-noisy": ("unseen.yaml", _NOISY_LIST),
    "shapes": ("shapes.yaml", {}),
}
ALTERED_LAWS = ("laws-padded", "laws-shifted")
_USELESS_COLUMNS, _SHIFT_IN_RANGES = 50, 100
_MONOMIALS = ("a", "b", "c", "a*b", "b*c", "a*d", "a**2", "c**2", "d**2")
_TERMS = ("sin(a)", "a*b", "c**2", "exp(-b)", "log(d)", "a/c", "sqrt(d)", "cos(c)", "b*d", "b/d")
# A drawn formula fills each gap of its pattern with a sum of so many of the terms.
_DRAWN = {
    "sums": ("{}", _TERMS, 6),
    "reciprocals": ("1/({} + 10)", _TERMS, 4),
    "roots": ("sqrt({} + 10)", _TERMS, 4),
    "ratios": ("({})/({} + 1)", _MONOMIALS, 3),
}
PARTS = (*SUITES, *ALTERED_LAWS, *_WRITTEN, *_DRAWN, *FOLDERS, *LISTS)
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


def _listed(paths: list[Path]) -> list[dict[str, Any]]:
    """Each variable is given as name:uniform:low:high:sign."""
    rows = pd.concat(map(pd.read_csv, paths))
    problems = []
    for name, formula, variables in zip(rows.name, rows.formula, rows.variables, strict=True):
        parts = (variable.split(":") for variable in variables.split(";"))
        ranges = {symbol: [float(low), float(high)] for symbol, _, low, high, _ in parts}
        problems.append({"name": name, "formula": formula, "variables": ranges, "redraw": True})
    return problems


def read_units(path: Path) -> dict[str, list[str]]:
    """For each of Feynman's equations, the target's unit and then those of its variables."""
    rows = pd.read_csv(path, dtype=str).itertuples()
    units = {f"feynman-{r.name}": [r.target_unit, *r.variable_units.split(";")] for r in rows}
    return {name.replace("feynman-test_", "bonus-"): each for name, each in units.items()}


def _padded(law: Formula, rng: np.random.Generator) -> dict[str, Any]:
    """The useless columns take the ranges of the law's own, and are shuffled in among them."""
    own = law.definition["variables"]
    useless = [(f"useless{i}", [*own[i % len(own)][1]]) for i in range(_USELESS_COLUMNS)]
    variables = dict([*own, *useless])
    shuffled = {name: variables[name] for name in rng.permutation([*variables]).tolist()}
    return {"formula": law.definition["formula"], "variables": shuffled}


def _shifted(law: Formula, seed: int) -> dict[str, Any]:
    """The ranges are those of a sample, so that no shift is a round number."""
    X, formula = law.train(seed).X, law.definition["formula"]
    shifts = (_SHIFT_IN_RANGES * (X.max() - X.min())).to_dict()
    formula = re.sub(
        rf"\b({'|'.join(shifts)})\b", lambda name: f"({name[0]} - {shifts[name[0]]})", formula
    )
    own = law.definition["variables"]
    ranges = {name: [end + shifts[name] for end in ends] for name, ends in own}
    return {"formula": formula, "variables": ranges}


def _altered(laws: list[Formula], part: str, seed: int) -> list[dict[str, Any]]:
    rng, is_padded = np.random.default_rng(seed), part.endswith("-padded")
    return [
        {"name": law.name, "redraw": part in LISTS}
        | (_padded(law, rng) if is_padded else _shifted(law, seed))
        for law in laws
    ]


def _sum(terms: tuple[str, ...], count: int, rng: np.random.Generator) -> str:
    """Draw a sum of some of the terms, with coefficients that span two decades."""
    chosen = rng.choice(terms, count, replace=False)
    return " + ".join(f"{10 ** rng.uniform(-1, 1):.3f}*{term}" for term in chosen)


def _drawn(part: str, rng: np.random.Generator) -> list[dict[str, Any]]:
    pattern, terms, count = _DRAWN[part]
    sums = ([_sum(terms, count, rng) for _ in range(pattern.count("{}"))] for _ in range(40))
    variables = {name: [1, 4] for name in "abcd"}
    return [
        {"name": f"{part}-{index}", "formula": pattern.format(*parts), "variables": variables}
        for index, parts in enumerate(sums)
    ]


def write_study(
    path: Path, part: str, search: dict[str, Any], seed: int, folder: Path, subset: int | None
) -> None:
    if part == "tables":
        problems = [_table(folder / f"{name}.csv") for name in _TABLES]
    elif part == "pmlb":
        problems = [_table(each) for each in sorted(folder.glob("*.csv.gz"))]
    elif part in LISTS:
        files, errors = LISTS[part]
        problems = [problem | errors for problem in _listed([folder / name for name in files])]
        if part.endswith("-padded"):
            problems = _altered([Formula(FormulaProblem(**p)) for p in problems], part, seed)
        if part == "hard":
            names = Path(__file__).with_name("hard.txt").read_text().split()
            problems = [problem for problem in problems if problem["name"] in names]
    elif part in _WRITTEN:
        file, errors = _WRITTEN[part]
        problems = [p | errors for p in yaml.safe_load(Path(__file__).with_name(file).read_text())]
    elif part in _DRAWN:
        problems = _drawn(part, np.random.default_rng(seed))
    elif part in ALTERED_LAWS:
        problems = _altered(builtin_problems(BuiltinProblem(builtin="laws")), part, seed)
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
    path.write_text(yaml.safe_dump(study, sort_keys=False))
