"""`gpusr score`, `predict` and `export`, and what `fit` hands on to them."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, STEPS, model_of, results

from gpusr import Model, load
from gpusr.model.alignment import aligned
from gpusr.model.front import knees

QUICK = ["--generations", "8", "--seed", "0", "--backend", "cpu", "--verbose", "0"]
FRAME = pd.DataFrame({"a": STEPS, "flow rate": np.cos(7 * STEPS) + 2, "unused": np.sin(STEPS * 9)})
FRAME["y"] = 2.5 * FRAME["a"] * FRAME["flow rate"] + 1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)


@pytest.fixture
def saved(gpusr):
    assert gpusr("fit", "t.csv", "--target", "y", "--output", "m.json", *QUICK)[0] == 0


@pytest.fixture
def predict(gpusr, tmp_path):
    def run(content, *flags):
        (tmp_path / "new.csv").write_text(content)
        return gpusr("predict", "m.json", "new.csv", *flags)

    return run


def test_predict_matches_columns_by_name_or_refuses(predict, saved):
    assert predict("note,flow rate,a\nx,2,3\ny,2,4\n") == (0, "prediction\n16.0\n21.0\n", "")
    status, out, err = predict("flowrate,a\n2,3\n")
    assert (status, out) == (2, "")
    assert "'flow rate'; did you mean 'flowrate'" in err


def test_predict_keeps_its_rows_in_line_and_warns(predict, saved):
    status, out, err = predict("a,flow rate\n3,2\n?,2\n\n6,2\n0,2\n")
    assert (status, out) == (0, "prediction\n16.0\nnan\n31.0\n1.0\n")
    assert "2 of 4 row(s) lie outside the training ranges ('a', 1 to 5)" in err
    assert "empty rows get no line, as above row 5" in err
    assert "far off: row 5, 6" in err
    assert "1 of 4 row(s) lack a value, and get nan: row 3" in err


def test_a_row_of_empty_cells_gets_nan_wherever_it_is(predict, saved):
    for flags in ([], ["--header-row", "1"]):
        out = predict("a,flow rate\n,\n3,2\n,\n4,2\n,\n", *flags)[1]
        assert out.split() == ["prediction", "nan", "16.0", "nan", "21.0", "nan"]
    assert "as above row 3" in predict("a,flow rate\n\n3,2\n")[2]
    assert "end its name in .csv" in predict("a\n1\n", "--output", "p.xlsx")[2]


def test_predict_tells_of_values_that_are_not_finite(predict):
    model_of("log(a)", ["a"]).save("m.json")
    status, out, err = predict("a\n1\n-1\n")
    assert (status, out) == (0, "prediction\n0.0\nnan\n")
    assert "1 of 2 row(s) have no finite prediction: row 3" in err


def test_a_table_without_names_must_have_a_known_layout(gpusr, predict):
    FRAME[["y", "unused", "a", "flow rate"]].to_csv("t.txt", sep=" ", index=False, header=False)
    gpusr("fit", "t.txt", "--target", "1", "--exclude", "2", "--output", "m.json", *QUICK)
    assert predict("0 0 3 2\n")[1] == predict("3 2\n")[1] == "prediction\n16.0\n"
    status, _, err = predict("0 3 2\n")
    assert status == 2
    assert "the model's 2 in order, or the training file's 4" in err


def test_a_failed_prediction_leaves_the_old_file(predict, saved, tmp_path):
    assert predict("a,flow rate\n3,2\n", "--output", "p.csv")[:2] == (0, "")
    status, _, err = predict("a,flow rate\n3,2\n4,2\noops,2\n", "--output", "p.csv")
    assert status == 2 and "row 4, column 'a' is 'oops'" in err
    assert (tmp_path / "p.csv").read_text() == "prediction\n16.0\n"
    assert "would overwrite the model" in predict("a\n1\n", "--output", "m.json")[2]


def test_predict_holds_one_block_at_a_time(gpusr, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("gpusr.tables.text._STRETCH", 1 << 15)
    monkeypatch.setattr("gpusr.tables.text._SAMPLE_BYTES", 10_000)
    peaks = []
    for rows in (15_000, 15_000, 50_000):
        (tmp_path / "new.csv").write_text("a,flow rate\n" + "3.0,2.0\n" * rows)
        tracemalloc.start()
        gpusr("predict", "m.json", "new.csv", "--output", "p.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (tmp_path / "p.csv").read_text() == "prediction\n" + "16.0\n" * 50_000
    assert peaks[2] < peaks[1] + 100_000


def test_predict_works_in_a_pipe_that_closes_early(saved):
    command = f"'{sys.executable}' -m gpusr predict m.json - | head -2"
    table = "a;flow rate\n" + "3,0;2\n" * 100_000
    done = subprocess.run(command, shell=True, input=table, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("prediction\n16.0\n", "")


def test_any_member_of_a_saved_front_can_be_taken(gpusr, predict, saved):
    front = json.loads(gpusr("fit", "t.csv", "--target", "y", "--json", *QUICK)[1])["front"]
    assert len(front) > 2
    for member in front:
        size = member["size"]
        assert load("m.json", size=size).formula == member["formula"]
        gpusr("export", "m.json", "--to", "json", "--size", size, "--output", "one.json")
        scored = gpusr("score", "t.csv", "--target", "y", "--json", "--size", size, "m.json")[1]
        assert json.loads(scored)["formulas"][0]["r2"] == pytest.approx(member["r2"], abs=1e-12)
        assert load("one.json") == load("m.json", size=size)
    assert float(predict("a\n1\n", "--size", "2")[1].split()[1]) == pytest.approx(FRAME.y.mean())
    chosen = json.loads(gpusr("fit", "t.csv", "--target", "y", "--json", "--size", 6, *QUICK)[1])
    assert chosen["formula"] == load("m.json", size=6).formula != front[-1]["formula"]


def test_export_prints_each_format(gpusr, saved):
    assert gpusr("export", "m.json", "--to", "LaTeX")[1] == load("m.json").latex() + "\n"
    assert gpusr("export", "m.json", "--to", "c")[1] == load("m.json").export("c")
    _, out, err = gpusr("export", "m.json", "--to", "excel-cells")
    assert out == "=IF(COUNT(A2,B2)=2,2.5*A2*B2 + 1,NA())\n"
    assert "'a', 'flow rate', 'unused' from column A" in err
    assert gpusr("export", "m.json", "--to", "fortran")[0] == 2
    assert "not JSON" in gpusr("export", "t.csv", "--to", "c")[2]


def test_fit_shows_errors_on_rows_that_it_never_saw(gpusr):
    noisy = FRAME.assign(y=FRAME.y + np.random.default_rng(0).normal(size=50), w=STEPS)
    noisy.to_csv("t.csv", index=False)
    flags = ["--target", "y", "--weights", "w", "--test-fraction", "0.2", *QUICK]
    _, out, err = gpusr("fit", "t.csv", *flags)
    assert "Holding out 10 of 50 rows" in err
    assert "test R²" in out and "on the test rows" in out
    result = json.loads(gpusr("fit", "t.csv", "--json", "--output", "m.json", *flags)[1])
    squares = (load("m.json").predict(noisy) - noisy.y) ** 2
    held_out = np.random.default_rng([0, 1]).permutation(50) < 10
    for key, rows in [("mse", ~held_out), ("test_mse", held_out)]:
        assert result[key] == pytest.approx(np.average(squares[rows], weights=STEPS[rows]))


@pytest.mark.parametrize("ending", ["png", "svg", "PDF"])
def test_fit_draws_a_plot(gpusr, tmp_path, ending):
    FRAME.rename(columns={"a": r"$\cost$ <b>"}).to_csv("t.csv", index=False)
    flags = ["--target", "y", "--test-fraction", "0.2", "--plot", f"fit.{ending}", *QUICK]
    assert gpusr("fit", "t.csv", *flags)[0] == 0
    picture = (tmp_path / f"fit.{ending}").read_bytes()
    assert ending.lower().encode() in picture[:200].lower()
    assert ending != "svg" or all(t in picture for t in (b"The front", b"Residuals", b"observed"))


def test_fit_takes_every_way_of_steering(gpusr):
    FRAME.assign(y=3 * np.exp(-((STEPS - 2.5) ** 2))).to_csv("t.csv", index=False)
    flags = ["--operators", "+,-,*,gauss(u) = exp(-u**2), mid(u, v) = (u + v)/2"]
    flags += ["--guess", "gauss(a - 2)", "--max-nesting", "gauss:gauss=0,gauss:mid=1"]
    flags += ["--operator-costs", "gauss=2", "--constant-exponents", "--features", "a"]
    _, out, _ = gpusr("fit", "t.csv", "--target", "-1", *flags, *QUICK)
    assert "complexity" in out and "where gauss(u) = exp(-u**2)\n" in out
    assert "y = 3.0*gauss(a - 2.5)\n" in out


def test_score_gives_the_errors_of_formulas_as_typed_and_scaled(gpusr, saved):
    texts = ["-a*`flow rate`", "log(a - 2)", "3", "m.json"]
    _, out, _ = gpusr("score", "t.csv", "--target", "y", "--json", *texts)
    product, undefined, number, model = json.loads(out)["formulas"]
    assert product["mse"] == pytest.approx(np.mean((FRAME.y + FRAME.a * FRAME["flow rate"]) ** 2))
    assert (product["scaled_r2"], model["r2"], number["scaled_r2"]) == (1, 1, 0)
    assert (undefined["undefined_rows"], undefined["mse"]) == (13, None)
    assert "not finite on 13 row(s)" in gpusr("score", "t.csv", "--target", "y", *texts)[1]


@pytest.mark.parametrize("start", ["2*decay(a/3)*cos(2*a) + 1", "1*decay(a/1)*cos(1*a) + 0"])
def test_score_refits_constants_and_saves(gpusr, start):
    y = 40 * np.exp(-STEPS / 1.7) * np.cos(2.3 * STEPS) + 0.25
    FRAME.assign(y=y, unused="?").to_csv("t.csv", index=False)
    flags = ["--refit", "--operators", "decay(u) = exp(-u)", "--output", "m.json"]
    _, out, _ = gpusr("score", "t.csv", "--target", "y", start, *flags)
    assert "40.0*decay(a/1.7)*cos(2.3*a) + 0.25\n" in out.replace("(-2.3", "(2.3")
    np.testing.assert_allclose(load("m.json").predict(FRAME), y, rtol=1e-10)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["score", "t.csv", "--target", "y", "2*flow_rate"], "did you mean 'flow rate'"),
        (["score", "t.csv", "--target", "y", "y"], "'y' is the target"),
        (["score", "t.csv", "--target", "y", "a", "--refti"], "no option --refti"),
        (["score", "t.csv", "--target", "y", "1/(a - 1)", "--output", "m.json"], "none is saved"),
        (["fit", "t.csv", "--target", "y", "--plot", "fit.bmp"], "must end in .png"),
        (["fit", "t.csv", "--target", "y", "--test-fraction", "20"], "below 1"),
        (["fit", "t.csv", "--target", "y", "--checkpoint", "t.csv"], "overwrite the table"),
        (["fit", "t.csv", "--target", "y", "--checkpoint", "f", "--output", "f"], "overwrite the"),
        (["fit", "t.csv", "--target", "y", "--max-nesting", "sin=0"], "OUTER:INNER=DEPTH"),
        (["fit", "t.csv", "--target", "y", "--encoding", "latin-99"], "--encoding cannot be"),
    ],
)
def test_a_mistake_is_explained(gpusr, arguments, words):
    status, _, err = gpusr(*arguments)
    assert status == 2 and words in err


def test_a_batch_reads_tables_and_steers_as_fit_does(gpusr, study, tmp_path):
    rows = "".join(f"{i};{i},5;{i % 3};{2 * i + 1 if i % 3 else 0}\n" for i in range(1, 30))
    (tmp_path / "t.csv").write_bytes(f"№;ж;w;y\n;m;;s\n{rows}".encode("cp1251"))
    text = """
        problems: [{table: t.csv, target: -1, exclude: [1], weights: w, encoding: cp1251%s}]
        search:
          operators: [add, "twice(u) = 2*u"]
          scaling: none
          guesses: [twice(ж)]
          max_size: 2
          max_nesting: {twice: {twice: 0}}
          generations: 1
    """
    assert "the key header_row 1" in gpusr("run", study(text % ""), "--dry-run")[2]
    assert gpusr("run", study(text % ", header_row: 1"), "--output", "out", "--workers", 1)[0] == 0
    (row,) = results(tmp_path / "out")
    assert (row["formula"], row["train_r2"], row["test_r2"]) == ("twice(ж)", "1.0", "1.0")
    misspelt = study((text % ", header_row: 1").replace("twice(ж)", "twice(q)"))
    assert "line 6: search.guesses" in gpusr("run", misspelt, "--dry-run")[2]


def test_the_version_is_shown(gpusr):
    assert gpusr("--version") == (0, f"gpusr {version('gpusr')}\n", "")


def test_help_needs_no_heavy_import():
    command = [sys.executable, "-X", "importtime", "-m", "gpusr", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--max-time" in done.stdout and "typer" in imported
    assert not imported & {"numpy", "pandas", "sklearn", "sympy", "rich.console"}


@pytest.mark.parametrize("flags", [["--target", "y", "--target=unused"], ["--target", "y,unused"]])
def test_formulas_are_scored_against_one_target(gpusr, flags):
    status, out, err = gpusr("score", "t.csv", "a", *flags)
    assert (status, out) == (2, "") and "run the command for each" in err


def test_another_repeated_flag_keeps_the_last_with_a_warning(gpusr):
    twice = ["--target", "y", "--json", "--exclude", "unused"] * 2
    status, out, err = gpusr("fit", "t.csv", *twice, *QUICK, "--generations=2", "--random-state", 1)
    assert status == 0 and json.loads(out)["generations"] == 2
    assert err.splitlines() == [
        "warning: --generations is given 2 times, and only the last counts: 2",
        "warning: --seed is given 2 times, and only the last counts: 1",
    ]
    assert (
        "--decimal is given"
        in gpusr("score", "t.csv", "--target", "y", "-a", *["--decimal", "."] * 2)[2]
    )


@pytest.mark.parametrize("flags", [[], ["--refit"], ["--size", "3"], ["2.5*a*`flow rate`+unused"]])
def test_scoring_a_model_into_its_own_file_keeps_its_front(gpusr, saved, tmp_path, flags):
    before = json.loads((tmp_path / "m.json").read_text())
    FRAME.assign(y=2.5 * FRAME.a * FRAME["flow rate"] + FRAME.unused).iloc[:, ::-1].to_csv("u.csv")
    command = ["score", "u.csv", "m.json", "--target", "y", "--json", *flags]
    status, out, err = gpusr(*command, "--output", "./m.json")
    after, best = (
        json.loads((tmp_path / "m.json").read_text()),
        min(json.loads(out)["formulas"], key=lambda f: f["mse"]),
    )
    assert status == 0 and "Kept the front" in err
    assert (after["front"], after["variables"]) == (before["front"], before["variables"])
    assert (load("m.json").formula, load("m.json").r2) == (best["formula"], best["r2"])
    assert load("m.json", size=1).size == 1


def test_a_refit_keeps_the_exponent_of_a_negative_base(gpusr):
    x = np.linspace(-3, 3, 20)
    pd.DataFrame({"x": x, "y": 2.5 * x**4 - 0.7 * x**5}).to_csv("t.csv", index=False)
    _, out, err = gpusr("score", "t.csv", "--target", "y", "--refit", "1.2*x**4 - 3*x**5")
    assert out.endswith("2.5*x**4.0 - 0.7*x**5.0\n") and not err


def test_a_refitted_constant_that_changes_its_sign_is_subtracted(gpusr):
    FRAME.assign(y=FRAME.a - 2.19).to_csv("t.csv", index=False)
    assert gpusr("score", "t.csv", "--target", "y", "--refit", "a + 3")[1].endswith(" a - 2.19\n")


def test_a_front_is_not_given_to_another_target(gpusr, saved, tmp_path):
    before = (tmp_path / "m.json").read_text()
    status, _, err = gpusr("score", "t.csv", "m.json", "--target", "unused", "--output", "m.json")
    assert status == 2 and "name another file" in err
    assert (tmp_path / "m.json").read_text() == before


def variables(gpusr, *flags):
    assert gpusr("fit", "t.csv", "--target", "y", "--output", "m.json", *QUICK, *flags)[0] == 0
    return load("m.json").variables


def test_a_column_that_is_left_out_by_default_is_usable_by_name(gpusr, predict):
    FRAME[["a", "y"]].assign(on=STEPS > 2).reset_index(names="Unnamed: 0").to_csv("t.csv")
    assert variables(gpusr) == ("a",)
    assert variables(gpusr, "--feature-ranges", "on=0:2") == ("a", "on")
    assert variables(gpusr, "--guess", "`Unnamed: 0`*a") == ("Unnamed: 0", "a")
    formula = "`Unnamed: 0` + 10*on"
    assert gpusr("score", "t.csv", "--target", "y", formula, "--output", "m.json")[0] == 0
    assert predict("on,Unnamed: 0\nTRUE,3\nfalse,4\n")[1] == "prediction\n13.0\n4.0\n"


def test_a_checkpoint_keeps_the_row_numbers_that_it_was_made_with(gpusr):
    shutil.copytree(FIXTURES / "row-numbers-v1", ".", dirs_exist_ok=True)
    command = "fit table.csv --target y --generations 3 --max-size 7 --backend cpu --output m.json"
    for checkpoint, expected in 2 * [("checkpoint.zip", ("Unnamed: 0", "a")), ("new", ("a",))]:
        assert gpusr(*command.split(), "--checkpoint", checkpoint)[0] == 0
        assert load("m.json").variables == expected


@pytest.mark.parametrize(
    "work", ["search: {generations: 2}", "analysis: {kind: formulas, formulas: [a]}"]
)
@pytest.mark.slow
def test_a_result_folder_keeps_the_row_numbers_that_it_was_made_with(gpusr, tmp_path, work):
    FRAME[["a", "y"]].reset_index(names="Unnamed: 0").to_csv("t.csv", index=False)

    def run(folder, keys=""):
        (tmp_path / "s.yaml").write_text(f"problems: [{{table: t.csv, target: y{keys}}}]\n{work}")
        status, _, err = gpusr("run", "s.yaml", "--output", folder)
        assert status == 0
        return results(tmp_path / folder), "that pandas named" in err

    stored, _ = run("old", ", features: ['Unnamed: 0', a]")
    assert run("old") == (stored, False)
    assert run("new")[1]


def test_the_front_fits_a_terminal_unless_all_of_it_is_asked_for(gpusr, monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (100, 4))
    # No operator gives this law, so the front is long.
    y = np.i0(X[:, 0]) * np.arctan(X[:, 1] * X[:, 2]) + 9 * np.arcsinh(X[:, 2] ** X[:, 3])
    pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_csv("t.csv", index=False)
    command = ["fit", "t.csv", "--target", "y", *QUICK[2:], "--generations", "60"]

    def front_and_answer(*flags):
        front, *_, summary = gpusr(*command, *flags)[1].split("\n\n")
        return front.splitlines(), summary.splitlines()[-2]

    (*table, note), answer = front_and_answer("--output", "m.json")
    whole, same_answer = front_and_answer("--all")
    front = json.loads(gpusr(*command, "--json")[1])["front"]
    assert len(table) == 11 < len(whole) == len(front) + 1 and "--all" in note
    assert max(map(len, [*table, note])) <= 70 and "..." not in "".join(whole)
    assert answer == same_answer == f"y = {load('m.json')}"
    assert sum(line.startswith("*") for line in table) == 1


def test_the_members_that_matter_are_those_after_a_fall():
    errors = [1 / (1 + size / 100) / 10 ** sum(size >= s for s in (7, 19)) for size in range(1, 31)]
    records = (model_of("-" * size + "x", ["x"])._record for size in range(30))
    front = [Model(replace(r, rmse=error)) for r, error in zip(records, errors, strict=True)]
    assert {front[index].size for index in knees(front, front[10])} >= {1, 7, 11, 19, 30}
    assert aligned([["1", "12345.678*x + 1.2345e-05*x"]], 26) == "1  12345.678*x + ..."


def test_help_starts_with_an_example_and_has_every_flag_in_a_group(gpusr):
    sections = gpusr("fit", "--help")[1].split("\n\n")
    assert "gpusr fit data.csv --target y" in sections[2]
    by_title = {section.partition(":")[0]: section for section in sections}
    assert "--max-time" in by_title["How long to search"] and "--exclude" in by_title["Columns"]
    assert by_title["Options"].count("--") == 1


@pytest.mark.parametrize(
    ("x", "scales"),
    [
        (np.geomspace(0.1, 1000, 50), ["log", "log"]),
        (np.linspace(0.001, 9, 50), ["linear", "linear"]),
        (-np.geomspace(0.1, 1000, 50), ["symlog", "symlog"]),
    ],
)
@pytest.mark.parametrize("features", ["x $", "x $,z"])
def test_the_plot_has_the_curve_and_axes_that_suit_the_data(
    gpusr, monkeypatch, x, scales, features
):
    drawn = []
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda figure, *_, **__: drawn.append(figure)
    )
    z = 1 + 0.1 * np.sin(np.arange(50)) * ("z" in features)
    pd.DataFrame({"x $": x, "z": z, "y": 2 * x * z}).to_csv("t.csv", index=False)
    gpusr("fit", "t.csv", "--target", "y", "--features", features, "--plot", "p.png", *QUICK)
    _, middle, residuals = drawn[0].axes
    drawn[0].canvas.draw()
    assert [middle.get_xscale(), middle.get_yscale()] == scales
    assert ("/ predicted" in residuals.get_ylabel()) == (scales[1] != "linear")
    assert middle.get_xlabel() == ("observed" if "z" in features else "x $")
    across, up = middle.lines[0].get_data()
    np.testing.assert_allclose(up, np.multiply(across, 1 if "z" in features else 2))
