"""Launches every CUDA kernel on small, awkward shapes. Memory checkers run this file."""

import cupy
import numpy as np

from gpusr import Evaluator, Population, SymbolicDynamics, SymbolicRegressor
from gpusr.expression.operators import BY_NAME

# A pool would hide an overrun inside one of its own blocks.
cupy.cuda.set_allocator(None)

DEEPEST = "sin(x0)"
for _ in range(6):
    DEEPEST = f"({DEEPEST} - {DEEPEST.replace('x0', 'x1')})"
# Between them, these take every kind of careful pass and every stack slot.
FORMULAS = ["1e-30*x0", "1e30*(x0 + 1000)", "x0", "log(x0 - 2)", "sin(1e20*x0)", DEEPEST]

for dtype, rows in [
    ("float32", 1),
    ("float32", 200),
    ("float32", 500),
    ("float64", 129),
    ("float32", 70_000),
]:
    X = np.random.default_rng(0).uniform(1, 5, (rows, 2))
    evaluator = Evaluator(X, X[:, 0], sample_weight=X[:, 1], backend="cuda", dtype=dtype)
    populations = [Population.parse(FORMULAS[:3], ["x0", "x1"])]
    if rows < 1000:
        populations += [
            Population.parse(FORMULAS, ["x0", "x1"]),
            Population.random(21, ["x0", "x1"], operators=BY_NAME, seed=0, device="cuda"),
        ]
    for population in populations:
        evaluator.score(population)
        evaluator.predict(population)
        evaluator.intervals(population)
        if rows < 300:
            fitted, scores = evaluator.fit_constants(population, 1)
            mothers = fitted[scores.tournament(35, seed=0)]
            children = mothers.crossover(fitted[evaluator.lexicase(fitted, 35, 0, rows=5)], 0)
            evaluator.lexicase(children.mutate(0, max_size=255), 3, 0)
    Evaluator(X, X[:, 0], backend="cuda", dtype=dtype, recipe="keijzer").score(populations[0])

STEERED = {
    "operators": ["add", "mul", "pow", "wave(u) = sin(u)*u", "mix(u, v) = sin(u + v)*cos(u) - 0.5"],
    "max_nesting": {"wave": {"wave": 0, "mix": 1}},
    "operator_costs": {"wave": 2},
    "constant_exponents": True,
}
options = {"population_size": 70, "generations": 4, "max_size": 9, "random_state": 0}
for extra in [
    {"strategy": "gp"},
    {"strategy": "gp", "scaling": "multiple", "dtype": "float64"},
    {"recipe": "keijzer", "scaling": "none"},
    {"scaling": "none"},
    {"generations": 8, "max_size": 40, "operators": list(BY_NAME)},
    {**STEERED, "max_size": 251, "guesses": ["mix(" * 30 + "0.5*x0" + ", x1)" * 30]},
    {**STEERED, "strategy": "gp"},
    {"generations": 2, "population_size": 1030, "max_size": 3},
]:
    SymbolicRegressor(backend="cuda", **options | extra).fit(X[:130], np.sin(X[:130, 0]) + 2)
# Warps share the rows of a long table, in several tiles.
few = options | {"population_size": 12, "generations": 2, "monotone": {"x0": 1}}
LONG_Y = np.exp(X[:, 0] / 2) + np.sin(X[:, 1])
SymbolicRegressor(backend="cuda", **few).fit(X[:2000], LONG_Y[:2000])
SymbolicRegressor(
    backend="cuda", **few | {"monotone": None}, strategy="gp", scaling="multiple"
).fit(X[:4100], LONG_Y[:4100])
# Groups make a chain of views, and a template repeats a parameter and bounds it.
RUNS = np.column_stack([X[:290, 0], np.repeat([0, 1, 2], [6, 140, 144])])
for extra in [
    {},
    {"template": "b*sin(k*x0)/k", "parameter_ranges": {"k": (0.5, None)}, "max_size": None},
]:
    grouped = SymbolicRegressor(backend="cuda", groups="x1", **options | extra)
    grouped.fit(RUNS, (1 + RUNS[:, 1]) * np.sin(RUNS[:, 0]))
# Holes have kernels of their own, and a shape adds rows that test it.
for extra in [
    {"template": "k*sin(f(x0, x1)) + g(x0) - g(x1)"},
    {"template": "x0*f(x1)", "monotone": {"x0": 1}},
    {"monotone": {"x0": -1}, "prediction_range": (0, 9)},
    {"units": {"x0": "m", "x1": "km"}, "target_unit": "m", "dimensionless_constants": True},
]:
    SymbolicRegressor(backend="cuda", **options | extra).fit(X[:130], np.sin(X[:130, 0]) + 2)
# A generation that ends early leaves scores unwritten, and a warm start copies what there is.
for strategy in ("auto", "gp"):
    cut_short = options | {"generations": None, "max_evaluations": 40, "strategy": strategy}
    resumed = SymbolicRegressor(backend="cuda", warm_start=True, **cut_short)
    for _ in range(2):
        resumed.fit(X[:130], np.sin(X[:130, 0]))
# The integrator has a last tile that is not full, and inputs.
times = np.linspace(0, 3, 140)
driven = SymbolicDynamics(backend="cuda", template="u0 - k*x0", parameters={"k": 1.0})
driven.fit(1 - np.exp(-times), times, inputs=np.ones(140))
cupy.cuda.runtime.deviceSynchronize()
print("small cases done")
