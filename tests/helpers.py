import csv
import itertools
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
from hypothesis import settings

from gpusr import Evaluator, Model, Population, SymbolicRegressor
from gpusr.api.knowledge import with_knowledge
from gpusr.api.options import Options
from gpusr.api.resolving import spec_of
from gpusr.expression.operators import BY_NAME
from gpusr.expression.parsing import parse
from gpusr.expression.reference import evaluate
from gpusr.model.record import Record
from gpusr.refine.structures.free import FreeStructure
from gpusr.refine.structures.template import TemplateStructure
from gpusr.search.gp.worker import GpWorker
from gpusr.search.islands.population import Islands

TESTS = Path(__file__).parent
ROOT, FIXTURES = TESTS.parent, TESTS / "fixtures"
CONFIGS = ROOT / "configs"
ALL_OPERATORS = list(BY_NAME)
STATISTICS = ["mean", "variance", "correlation", "slope", "intercept", "scaled_mse", "mse"]
STEPS = np.linspace(1, 5, 50)
CLEAN = "x,y\n1,2.5\n2,5\n4,10\n"
NUMBERS = {"x": [1, 2, 4], "y": [2.5, 5, 10]}


def examples(count, **others):
    """Settings for so many examples, which `--hypothesis-profile thorough` multiplies."""
    factor = settings().max_examples // settings.get_profile("usual").max_examples
    return settings(max_examples=count * factor, **others)


def columns(*values):
    return np.column_stack(values).astype(float)


def cells(table):
    return table.X.to_dict("list") | {table.y.name: table.y.tolist()}


def names(X):
    return [f"x{i}" for i in range(X.shape[1])]


def model_of(formula, variables, operators=()):
    program = parse(formula, variables, operators=operators)
    return Model(Record(program, tuple(variables), True, 0.5, 0.75))


def score(formulas, X, y, **options):
    return Evaluator(X, y, **options).score(Population.parse(formulas, names(X)))


def predict(formulas, X, **options):
    return Evaluator(X, np.zeros(len(X)), **options).predict(Population.parse(formulas, names(X)))


def reference(population, X):
    return np.array([evaluate(program, X) for program in population._tensors.programs()])


def well_conditioned(program, X):
    """Marks the rows on which no step of the program overflows, and rounding changes little."""
    rng, outputs = np.random.default_rng(0), evaluate(program, X)

    def disturbed(values):
        return np.where(np.isfinite(values), values, np.nan) * rng.normal(1, 1e-13, len(X))

    with np.errstate(all="ignore"):
        trials = [evaluate(program, X, disturbed) for _ in range(16)]
        return np.isclose(trials, outputs, 1e-9, 1e-9).all(axis=0)


def is_emulated(backend):
    """The emulated device is slow, so some tests give it less to do."""
    return backend == "cuda" and sys.modules["cupy"].__version__ == "emulated"


def assert_same_scores(one, other):
    for name in [*STATISTICS, "valid"]:
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)


def assert_statistics(scores, index, outputs, y, weights=None, fit_intercept=True, tolerance=2e-5):
    """Compare one program's scores with their definitions, computed from its outputs."""
    outputs, y = outputs.astype(np.longdouble), y.astype(np.longdouble)

    def mean(values):
        return np.average(values, weights=weights)

    def centred(values):
        moved = values - np.median(values)
        return moved - mean(moved)

    d, t = centred(outputs), centred(y)
    spread, target_spread = np.sqrt(mean(d * d)), np.sqrt(mean(t * t))
    slope = mean(d * t) / spread**2 if fit_intercept else mean(outputs * y) / mean(outputs**2)
    intercept = mean(y) - slope * mean(outputs) if fit_intercept else 0
    slope_unit = target_spread / spread if fit_intercept else np.sqrt(mean(y**2) / mean(outputs**2))
    residuals = t - slope * d if fit_intercept else y - slope * outputs
    scaled_mse, mse = mean(residuals**2), mean((y - outputs) ** 2)
    floor = tolerance**2 * 1e-3 * target_spread**2
    expected = {
        "mean": (mean(outputs), spread + 1e-4 * abs(mean(outputs))),
        "variance": (spread**2, spread**2),
        "correlation": (mean(d * t) / spread / target_spread, 1),
        "slope": (slope, slope_unit),
        "intercept": (intercept, abs(mean(y)) + slope_unit * (spread + abs(mean(outputs)))),
        "scaled_mse": (scaled_mse, 30 * scaled_mse + floor / tolerance),
        "mse": (mse, 30 * mse + floor / tolerance),
    }
    assert scores.valid[index]
    for name, (value, unit) in expected.items():
        if 1e-300 < unit < 1e300:
            found = getattr(scores, name)[index]
            assert abs(found - value) <= tolerance * unit, (index, name, found, value)


# Enough for any build of the kernels. An exact fit ends the search long before.
UNTIL_FOUND = {"population_size": None, "generations": None, "n_jobs": 1}


def fit(X, y, backend="cpu", sample_weight=None, sigma=None, **options):
    small = is_emulated(backend)
    options = {"population_size": 60 if small else 300, "generations": 5 if small else 15} | options
    return SymbolicRegressor(backend=backend, **{"random_state": 0} | options).fit(
        X, y, sample_weight, sigma
    )


def structure_for(rows, **options):
    spec = with_knowledge(spec_of(given := Options(n_jobs=1, **options)), given, rows)
    return (TemplateStructure if spec.form.template else FreeStructure)(rows, spec)


def results(folder, without=()):
    with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return [{k: v for k, v in row.items() if k not in without} for row in csv.DictReader(file)]


def interrupt_second_generation(monkeypatch):
    """Ctrl-C comes while a search of either strategy makes its second lot of programs."""
    monkeypatch.setattr(GpWorker, "breed", Mock(side_effect=KeyboardInterrupt))
    begin, calls = Islands.begin, itertools.count()

    def interrupted(*arguments):
        if next(calls):
            raise KeyboardInterrupt
        return begin(*arguments)

    monkeypatch.setattr(Islands, "begin", interrupted)


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def call(name):
    return f"{name}({', '.join('ab'[: BY_NAME[name].arity])})"
