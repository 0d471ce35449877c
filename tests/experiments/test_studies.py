"""A study's YAML file: what it accepts, what it refuses, and the rows of its problems."""

import json

import jsonschema
import numpy as np
import pytest
import yaml
from helpers import CONFIGS

from gpusr import InputError
from gpusr.experiments.plan import manifest_of, read_plan

EXAMPLE = """\
name: scaling-study
problems:
  - keijzer-1
  - {table: table.csv, target: y}   # relative to this file
  - {name: wave, formula: "0.3*x*sin(2*pi*x)", variables: {x: [-1, 1]}, rows: 100, noise: 0.01}
search: {population_size: 500, generations: 50}
grid: {scaling: [linear, none]}
seeds: 30
"""
ONE = "problems: [keijzer-1]\n"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.fixture
def problem(study):
    return lambda entry: next(iter(read_plan(study(f"problems:\n  - {entry}")).problems.values()))


def test_a_dry_run_lists_the_runs_and_writes_nothing(gpusr, study, tmp_path):
    status, out, err = gpusr("run", study(EXAMPLE), "--output", tmp_path / "out", "--dry-run")
    lines = out.splitlines()
    assert (status, len(set(lines)), err) == (0, 180, "180 of 180 runs to do\n")
    assert lines[0] == "keijzer-1, scaling=linear, seed 0"
    assert lines[-1] == "wave, scaling=none, seed 29"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        f"---\n\n{EXAMPLE}description:\n...\n",
        EXAMPLE.replace("0.01", "1e-2").replace("500", "5e2").replace("rows: 100", "rows: 1E2"),
        EXAMPLE.replace("500", "5_00").replace("50}", "050}").replace("30", "'30'"),
        EXAMPLE.replace("search: {", "search: {<<: {generations: 3}, "),
    ],
)
def test_other_spellings_give_the_same_study(study, saved):
    assert manifest_of(read_plan(study(saved))) == manifest_of(read_plan(study(EXAMPLE)))


def test_yamls_own_spellings_of_infinity_and_null(study):
    texts = ("prediction_range: [-.inf, .Inf], max_size: NULL", "prediction_range: [~, inf]")
    own, plain = (manifest_of(read_plan(study(f"{ONE}search: {{{text}}}"))) for text in texts)
    assert own == plain


@pytest.mark.parametrize("name", ["no", "007", "1e3", "2020-01-01", "1.10", "12:30", "True"])
def test_names_stay_as_they_are_typed(problem, tmp_path, name):
    (tmp_path / "odd.csv").write_text(f"x,{name}\n1,2\n2,3\n3,5\n4,4\n")
    definition = problem(f"{{table: odd.csv, target: {name}, name: {name}}}").definition
    assert definition["name"] == definition["target"] == name


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ONE + "serch: {}", "line 2: serch: unknown key 'serch'; did you mean 'search'?"),
        (ONE + "search:\n  generations: 5\n  populaton_size: 9", "line 4: search.populaton_size"),
        (ONE + "grid: {scalling: [none]}", "did you mean 'scaling'?"),
        (ONE + "grid: {scaling: [linear, non]}", "grid.scaling[1]: unknown value 'non'; did you"),
        (ONE + "grid: {scaling: linear}", "grid.scaling: it cannot be 'linear'. expected a list"),
        (ONE + "grid: {max_size: [null, 63]}", "null stands for a default that is listed"),
        (ONE + "grid: {scaling: []}", "grid.scaling: List should have at least 1"),
        (ONE + "grid: {max_size: [7, 7.0]}", "grid.max_size: 7 is listed 2 times"),
        (ONE + "grid: {operators: [[add, mul], [mul, add]]}", "is listed 2 times"),
        (ONE + "search: {operators: [add, sine]}", "did you mean 'sin'?"),
        (ONE + "search: {generations: 0}", "search.generations: it cannot be '0'"),
        (ONE + "search: {generations: true}", "search.generations: it cannot be 'true'"),
        (ONE + "search: {generations: 1e-3}", "search.generations: it cannot be 0.001"),
        (ONE + "search: {generations:5}", "Put a space after the colon"),
        (ONE + "search: {scaling: }", "search.scaling: it has no value"),
        (ONE + "search: {n_jobs: 0}", "search.n_jobs"),
        (ONE + "search: {random_state: 1}", "'seeds'"),
        (ONE + "search: {feature_ranges: {z: [0, 1]}}", "unknown feature 'z'"),
        (
            ONE + "search: {fit_intercept: false}\ngrid: {feature_scaling: [auto, minmax]}",
            "line 3: grid.feature_scaling: feature_scaling 'minmax' shifts the features",
        ),
        (ONE + "seeds: 2\nseeds: 3", "line 3: duplicate key 'seeds', first given on line 2"),
        (ONE + "search: {max_size: 9, 'max_size': 7}", "duplicate key 'max_size'"),
        (ONE + "seeds: [1, 1]", "seeds: 1 is listed 2 times"),
        (ONE + "seeds: 0", "seeds: it cannot be '0'"),
        (ONE + "seeds: 60000\ngrid: {scaling: [linear, none]}", "120,000 runs, and the limit is"),
        (LAUGHS, "aliases expanded, it has more than 100,000"),
        ("problems: &loop [*loop]", "aliases expanded"),
        ("[" * 5000, "nested too deeply"),
        ("name: !!python/object/apply:os.getcwd []", "line 1: could not determine a constructor"),
        ("seeds: !!int many", "!!tag"),
        ("problems:\n\t- keijzer-1", "Indent with spaces"),
        ("name: caf\xe9".encode("cp1252"), "not UTF-8"),
        ("", "it is empty"),
        ("problems: [table.csv]", "write a table as {table: table.csv, target: COLUMN}"),
        ("problems: [{builtin: keijzer, rows: 9}]", "the steps of 'keijzer-1' fix its rows"),
        ("name:\xa0a\nseeds: 2", "no-break spaces"),
        (ONE + "seeds:", "seeds: it has no value"),
        ("- keijzer-1", "expected keys and values"),
        ("seeds: 3", "problems: list at least one"),
        (
            "problems: [keizer-1]",
            "problems[0]: unknown problem 'keizer-1'; did you mean 'keijzer-1'",
        ),
        ("problems: [keijzer, keijzer-2]", "two problems are called 'keijzer-2'"),
        ("problems: [{tabel: table.csv, target: y}]", "did you mean 'table'?"),
        ("problems: [{table: table.csv}]", "problems[0].target: this key is required"),
        ("problems: [{table: none.csv, target: y}]", "none.csv: No such file"),
        ("problems: [{table: table.csv, target: yy}]", "did you mean 'y'?"),
        ("problems: [{table: table.csv, target: y, test_fraction: 0.99}]", "too few"),
        ("problems: [{formula: x + z, variables: {x: [0, 1]}}]", "unknown variable 'z'"),
        ("problems: [{formula: log(x), variables: {x: [-1, 1]}}]", "not finite at x = -"),
        ("problems: [{formula: x, variables: {x: [2, 1]}}]", "variables.x: expected [low, high]"),
        ("problems: [{formula: x, variables: {x: [0, inf]}}]", "finite"),
        ("problems: [{formula: x, variables: {x: {from: 0, to: 1, stp: 1}}}]", "mean 'step'?"),
        ("problems: [{formula: x, variables: {x: [0, 1]}, noise: -1}]", "problems[0].noise"),
        (
            "problems: [{formula: x, variables: {x: [0, 1]}, test_variables: {y: [0, 1]}}]",
            "unknown test variable 'y'",
        ),
        ("problems: [{builtin: keijzer-1, rows: 9}]", "remove 'rows'"),
        ("analysis: {kind: scaling_costs}", "did you mean 'scaling_cost'?"),
        (ONE + "analysis: {kind: formulas, formulas: [x, z]}", "analysis.formulas[1]"),
        (ONE + "analysis: {kind: random_programs}\nsearch: {max_size: 3}", "does no search"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_an_error_names_the_file_the_key_and_the_fix(gpusr, study, tmp_path, text, words):
    path = study(text)
    status, out, err = gpusr("run", path, "--output", tmp_path / "out")
    assert (status, out) == (2, "")
    assert err.startswith(f"error: {path}") and words in err
    assert not (tmp_path / "out").exists()


def test_the_suites_are_whole_and_finite(study):
    problems = read_plan(study("problems: [keijzer, feynman, srsd, bonus]")).problems
    assert list(problems)[:15] == [f"keijzer-{n}" for n in range(1, 16)]
    assert sum(name.startswith("feynman-") for name in problems) == 100
    assert [sum(name.startswith(suite) for name in problems) for suite in ("srsd", "bonus")] == [
        120,
        20,
    ]
    for problem in problems.values():
        assert len(problem.test(0).y) == problem.definition["test_rows"]
        assert problem.train(0).y.std() > 0
    rows = [
        (len(problems[f"keijzer-{n}"].train(0).y), len(problems[f"keijzer-{n}"].test(0).y))
        for n in (1, 4, 5, 10, 11)
    ]
    assert rows == [(21, 2001), (201, 201), (1000, 10_000), (100, 101**2), (20, 601**2)]
    assert problems["keijzer-6"].test(0).y[[0, 3, 119]] == pytest.approx([1, 25 / 12, 5.3688682873])


def test_a_suite_can_be_renamed_and_changed(problem):
    changed = problem("{builtin: feynman, name: noisy, noise: 0.1, rows: 50}")
    assert (changed.name, len(changed.train(0).y)) == ("noisy-I.6.2a", 50)


def test_noise_is_a_share_of_the_rms_and_spares_the_test_rows(problem):
    noisy = problem("{formula: x + 10, variables: {x: [0, 1]}, rows: 20000, noise: 0.05}")
    train, test = noisy.train(1), noisy.test(1)
    assert np.std(train.y - train.X["x"] - 10) == pytest.approx(0.05 * 10.504, rel=0.02)
    np.testing.assert_array_equal(test.y, test.X["x"] + 10)


def test_relative_noise_and_outliers_follow_each_target(problem):
    text = "{formula: x, variables: {x: {log: [1e-3, 1e3]}}, relative_noise: 0.02, outliers: 0.03}"
    train, test = problem(text).train(0), problem(text).test(0)
    ratios = train.y / train.X["x"].to_numpy()
    decades = np.round(np.log10(ratios))
    assert np.count_nonzero(decades) == 30 and set(decades) == {-1, 0, 1}
    assert np.std(ratios / 10**decades) == pytest.approx(0.02, rel=0.1)
    assert np.mean(train.X["x"] < 0.1) == pytest.approx(1 / 3, abs=0.05)
    np.testing.assert_array_equal(test.y, test.X["x"])


def test_targets_too_large_to_fit_count_as_undefined(problem):
    text = "{formula: exp(x), variables: {x: [700, 709]}, redraw: true}"
    assert 1e306 < problem(text).train(0).y.max() < 1e307
    text = "{formula: exp(x), variables: {x: [0, 1]}, test_variables: {x: [700, 709]}}"
    assert 1e306 < problem(text).test(0).y.max() < 1e307


def test_rows_where_the_formula_is_undefined_can_be_drawn_again(problem):
    text = "{formula: sqrt(n), variables: {n: {integers: [1, 3], signed: true}}, redraw: true}"
    assert set(problem(text).train(0).X["n"]) == {1, 2, 3}
    with pytest.raises(InputError, match="not finite"):
        problem(text.replace("redraw: true", "redraw: false"))


def test_test_rows_have_their_own_ranges_and_draws(problem):
    wider = problem(
        "{formula: sqrt(9 - x) + y, variables: {x: [0, 1], y: {mean: 50, deviation: 2}}, "
        "test_variables: {x: [8, 10]}}"
    )
    train, test = wider.train(0), wider.test(0)
    assert train.X["x"].max() < 1 and 8 < test.X["x"].min() < test.X["x"].max() < 9
    assert (test.X["y"].mean(), test.X["y"].std()) == pytest.approx((50, 2), abs=0.3)
    assert not set(train.X["y"]) & set(test.X["y"])
    assert train.X.equals(wider.train(0).X) and not train.X.equals(wider.train(1).X)


def test_a_split_is_seeded_loses_no_row_and_keeps_copies_together(problem):
    table = problem("{table: table.csv, target: y}")
    splits = [(list(table.train(seed).X["a"]), list(table.test(seed).X["a"])) for seed in range(20)]
    for train, test in splits:
        assert sorted(train + test) == sorted([*range(1, 20), 7])
        assert len(set(test)) == 5 and not set(train) & set(test)
    assert splits[0][1] == list(table.test(0).X["a"]) != splits[1][1]


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_are_valid_for_gpusr_and_for_editors(gpusr, config):
    assert gpusr("run", config, "--dry-run")[0] == 0
    # An editor reads YAML 1.2, in which 1e6 is a number.
    content = json.loads(json.dumps(yaml.safe_load(config.read_bytes())), object_hook=_numbers)
    jsonschema.validate(content, json.loads((CONFIGS / "schema.json").read_text()))


def test_the_gpu_example_takes_minutes_on_any_card():
    runs = manifest_of(read_plan(CONFIGS / "gpu.yaml")).runs
    assert sum(run.settings["max_time"] for run in runs) < 300


def _numbers(value):
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_numbers, value))
    return (
        float(value)
        if isinstance(value, str) and value[1:2] == "e" and value[0].isdigit()
        else value
    )


def test_the_published_schema_is_current_and_strict(gpusr):
    def keys(schema):
        parts = {"": schema, **schema["$defs"]}
        return {name: list(part["properties"]) for name, part in parts.items()}

    published = json.loads((CONFIGS / "schema.json").read_text())
    assert keys(published) == keys(json.loads(gpusr("schema")[1]))
    jsonschema.validate(yaml.safe_load(EXAMPLE), published)
    for right, wrong in [("linear", "lineal"), ("rows", "rowz"), ("500", "1")]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(EXAMPLE.replace(right, wrong)), published)


def test_a_missing_file_is_an_input_error(gpusr, tmp_path):
    status, _, err = gpusr("run", tmp_path / "none.yaml", "--dry-run")
    assert status == 2 and "none.yaml: No such file" in err
