"""A program written against the first release, and what it stored. Only public names are used."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES

import gpusr as package
from gpusr import BackendError, Evaluator, InputError, Model, Population, SymbolicRegressor, load

INTERFACE = json.loads((FIXTURES / "interface-v1.json").read_text())
X = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (40, 2)), columns=["a", "b"])
Y = 3 * X.a * X.b + 1
QUICK = {"generations": 10, "population_size": 200, "backend": "cpu", "random_state": 0}


def test_every_name_flag_and_key_is_still_there(gpusr):
    assert set(INTERFACE["names"]) <= set(package.__all__)
    assert set(INTERFACE["options"]) <= SymbolicRegressor().get_params().keys()
    for command, flags in INTERFACE["flags"].items():
        assert set(flags) <= set(re.findall(r"--[\w-]+", gpusr(command, "--help")[1])), command
    schema = json.loads(gpusr("schema")[1])
    sections = [set(section["properties"]) for section in (schema, *schema["$defs"].values())]
    for keys in INTERFACE["study_sections"]:
        assert any(set(keys) <= section for section in sections), keys


def test_the_estimator_takes_every_option(tmp_path):
    seen = []
    estimator = SymbolicRegressor(
        strategy="auto",
        operators=["+", "mul", "sin", "pow", "twice(u) = u + u"],
        max_size=20,
        operator_costs={"sin": 2},
        max_nesting={"sin": {"sin": 0}},
        constant_exponents=True,
        guesses=["a*b"],
        max_evaluations=10**6,
        max_time=600,
        scaling="linear",
        fit_intercept=True,
        feature_scaling="auto",
        interval_arithmetic=True,
        feature_ranges={"a": (0, 10)},
        recipe="adaptive",
        dtype="float64",
        n_jobs=1,
        verbose=0,
        warm_start=True,
        callback=seen.append,
        checkpoint=tmp_path / "search.zip",
        **QUICK,
    ).fit(X, Y, sample_weight=X.a)
    assert estimator.predict(X) == pytest.approx(Y)
    assert estimator.score(X, Y, sample_weight=X.b) == pytest.approx(1)
    assert (str(estimator.sympy()), estimator.backend_) == ("3.0*a*b + 1.0", "cpu")
    assert estimator.latex() == estimator.model_.latex()
    assert {"generation", "evaluations", "seconds", "mse", "r2", "size"} <= {*estimator.history_[0]}
    assert len(seen) == len(estimator.history_) == 10 and "formula" in seen[0]
    assert estimator.front_.to_frame()["size"].tolist() == [m.size for m in estimator.front_]
    estimator.model_ = estimator.front_.up_to(1)
    assert estimator.predict(X) == pytest.approx(np.average(Y, weights=X.a))


def test_a_model_saves_loads_and_exports(tmp_path):
    SymbolicRegressor(strategy="gp", recipe="keijzer", guesses=["a*b"], **QUICK).fit(
        X, Y
    ).model_.save(tmp_path / "model.json")
    model = load(tmp_path / "model.json", size=7)
    assert isinstance(model, Model) and model.predict(X) == pytest.approx(Y)
    assert (model.size, model.complexity, model.r2) == (7, 7, pytest.approx(1))
    assert [*model.variables] == ["a", "b"] and not model.definitions and model.mse < 1e-20
    assert eval(model.formula, {"a": 2, "b": 5}) == pytest.approx(31)
    assert float(model.sympy().subs(dict.fromkeys(model.sympy().free_symbols, 2))) == pytest.approx(
        13
    )
    for to in ("sympy", "latex", "numpy", "c", "excel", "torch", "jax"):
        assert "3" in model.export(to)
    with pytest.raises(InputError):
        model.predict(X[["a"]])
    assert issubclass(InputError, ValueError) and issubclass(BackendError, Exception)


def test_populations_are_made_and_scored():
    parsed = Population.parse(["a*b", "1/(a - 3)"], ["a", "b"], max_size=9)
    copy = Population(parsed.opcodes, parsed.operands, parsed.lengths, variables=parsed.variables)
    assert copy.to("cpu").formulas() == [parsed[0], parsed[1]] and copy.device == "cpu"
    assert parsed.opcodes[0, 2] == Population.opcode("mul") and len(parsed[[1]]) == 1
    drawn = Population.random(5, ["a"], operators=["add"], min_size=3, max_size=3, seed=0)
    assert drawn.lengths.tolist() == [3] * 5
    options = {"backend": "cpu", "dtype": "float64", "n_jobs": 1, "recipe": "adaptive"}
    evaluator = Evaluator(X, Y, sample_weight=X.a, fit_intercept=True, **options)
    scores = evaluator.score(parsed)
    assert isinstance(scores, package.Scores) and evaluator.backend == "cpu"
    assert (scores.slope[0], scores.intercept[0]) == pytest.approx((3, 1))
    assert evaluator.predict(parsed)[0] == pytest.approx(X.a * X.b)
    bounds = evaluator.intervals(parsed, feature_ranges={"a": (0, 10), "b": (0, 10)})
    np.testing.assert_array_equal(bounds, [[0, 100], [np.nan, np.nan]])


@pytest.mark.slow
def test_the_commands_work_together(gpusr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(w=1, id=range(len(X)), y=Y).to_csv("t.csv", sep=";", decimal=",", index=False)
    (tmp_path / "study.yaml").write_text(
        "problems: [{table: t.csv, target: y, features: [a, b]}]\n"
        "search: {generations: 2, backend: cpu}\ngrid: {scaling: [linear]}\nseeds: [3]"
    )

    def run(line):
        status, out, err = gpusr(*line.split())
        assert status == 0, err
        return out

    reading = "--delimiter ; --decimal , --encoding utf-8 --header-row 1"
    fitted = run(
        f"fit t.csv {reading} --target y --exclude id --weights w --generations 10 --seed 0 "
        "--backend cpu --guess a*b --operator-costs exp=3 --max-nesting sin:sin=0 "
        "--feature-ranges a=0:10 --no-interval-arithmetic --constant-exponents --size 7 "
        "--test-fraction 0.2 --checkpoint c.zip --output m.json --plot p.svg --json"
    )
    assert json.loads(fitted)["test_r2"] == pytest.approx(1)
    header, *predictions = run(f"predict m.json t.csv {reading} --size 7").split()
    assert header == "prediction" and [*map(float, predictions)] == pytest.approx(Y)
    scored = json.loads(run("score t.csv --target y --refit --json 2.5*a*b+0.5 m.json"))
    assert [formula["r2"] for formula in scored["formulas"]] == pytest.approx([1, 1])
    assert run("export m.json --to sympy").strip() == load("m.json").export("sympy")
    run("run study.yaml --output out --workers 1")
    run("report out")
    assert pd.read_csv("out/results.csv")[["seed", "status"]].values.tolist() == [[3, "ok"]]
    assert package.__version__ in run("--version") and "cpu" in run("doctor").lower()


def test_pickles_of_every_public_class_load(monkeypatch):
    # They were made on a CPU with AVX-512.
    monkeypatch.setenv("GPUSR_SIMD", "baseline")
    stored = pickle.loads((FIXTURES / "classes-v1.pickle").read_bytes())
    population, scores, model = stored["population"], stored["scores"], stored["model"]
    assert population.formulas() == ["a*b", "sin(a)"] and [*population.variables] == ["a", "b"]
    for evaluator in stored["evaluators"]:
        assert evaluator._backend.simd == "baseline"
        assert 3 * evaluator.predict(population)[0] == pytest.approx(Y - scores.intercept[0], 1e-4)
        assert evaluator.score(population).slope == pytest.approx(scores.slope, rel=1e-4)
    assert scores.slope[0] == pytest.approx(3) and model.predict(X) == pytest.approx(Y)
    assert stored["front"].up_to(7) == model and stored["front"].to_frame()["size"][0] == 1
    assert [*map(type, stored["errors"])] == [InputError, BackendError]
    for estimator in stored["warm_estimators"]:
        assert len(estimator.fit(X, Y).history_) == 6
        assert estimator.predict(X) == pytest.approx(Y)
