"""`gpusr score` compares formulas and saved models by probability and AICc."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from gpusr import load

QUICK = ("--generations", 3, "--population-size", 200, "--seed", 0, "--backend", "cpu")
LINE, CURVE, ROWS = "a*x + b", "a*x/(k + x)", 48


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, run = rng.uniform(0.2, 8, ROWS), np.arange(ROWS) % 3
    mean = 20 * x / (2 + x)
    table = pd.DataFrame({"x": x, "run": run + 1, "site": np.array([*"abc"])[run]}).assign(
        y=mean + rng.normal(0, 0.4, ROWS),
        by_run=mean * (1 + run / 2) + rng.normal(0, 0.4, ROWS),
        count=rng.poisson(mean),
        amount=rng.gamma(100, mean / 100),
        w=rng.uniform(0.5, 3, ROWS) * (np.arange(ROWS) > 1),
        s=rng.uniform(0.3, 0.5, ROWS),
        two=np.where(x + rng.logistic(0, 1, ROWS) > 4, "yes", "no"),
        three=np.array(["low", "mid", "top"])[np.digitize(x + rng.normal(0, 1, ROWS), [3, 5])],
    )
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def score(gpusr, frame):
    def run(target, *arguments, table="t.csv"):
        command = "score", table, "--target", target, *arguments
        status, out, err = gpusr(*command, "--json")
        assert status == 0, err
        return json.loads(out, parse_constant=pytest.fail)["formulas"]

    return run


@pytest.fixture
def fit(gpusr, frame):
    def run(path, target, *arguments):
        status, _, err = gpusr("fit", "t.csv", "--target", target, "--output", path, *arguments)
        assert status == 0, err
        return load(path)

    return run


def aicc(log_likelihood, count, rows=ROWS):
    return -2 * log_likelihood + 2 * count + 2 * count * (count + 1) / (rows - count - 1)


def curve(x, a, k):
    return a * x / (k + x)


def values(entry):
    return [parameter["value"] for parameter in entry["parameters"].values()]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_least_squares_has_the_textbook_aicc(score, frame, is_weighted):
    rows = frame[frame.w > 0] if is_weighted else frame.assign(w=1)
    best = optimize.curve_fit(curve, rows.x, rows.y, [20, 2], rows.w**-0.5)[0]
    errors = rows.y - curve(rows.x, *best)
    deviations = np.sqrt(np.mean(rows.w * errors**2) / rows.w)
    flags = ["--weights", "w"] * is_weighted
    right, wrong, undefined = score("y", CURVE, LINE, "log(-x)", "--refit", *flags)
    expected = aicc(stats.norm.logpdf(errors, 0, deviations).sum(), 3, len(rows))
    assert right["aicc"] == pytest.approx(expected)
    assert right["probability"] + wrong["probability"] == pytest.approx(1)
    odds = np.log(right["probability"] / wrong["probability"])
    assert 0 < odds < (wrong["aicc"] - right["aicc"]) / 2
    assert (undefined["probability"], undefined["aicc"]) == (0, None)


def test_sigma_is_a_known_variance(score, frame):
    (found,) = score("y", CURVE, "--refit", "--sigma", "s")
    best = optimize.curve_fit(curve, frame.x, frame.y, [20, 2], frame.s)[0]
    logs = stats.norm.logpdf(frame.y, curve(frame.x, *best), frame.s)
    assert found["aicc"] == pytest.approx(aicc(logs.sum(), 2))


def test_counts_and_amounts_have_their_true_likelihoods(score, frame):
    found, negative = score("count", CURVE, "-x", "--refit", "--loss", "poisson")
    logs = stats.poisson.logpmf(frame["count"], curve(frame.x, *values(found)))
    assert found["aicc"] == pytest.approx(aicc(logs.sum(), 2))
    assert (negative["probability"], negative["deviance"]) == (0, None)
    (found,) = score("amount", CURVE, "--refit", "--loss", "gamma")
    means, dispersion = curve(frame.x, *values(found)), found["deviance"]
    logs = stats.gamma.logpdf(frame.amount, 1 / dispersion, scale=means * dispersion)
    assert found["aicc"] == pytest.approx(aicc(logs.sum(), 3))


@pytest.mark.parametrize("flags", [["robust"], ["auto"], ["robust", "--sigma", "s"]])
def test_an_outlier_does_not_decide_a_robust_comparison(score, frame, flags):
    frame.assign(y=frame.y + 500 * (frame.index == 7)).to_csv("t.csv")
    rivals = "20*x/(2 + x)", "20*x/(2 + x) + 10"
    assert score("y", *rivals)[0]["probability"] < 0.5
    assert score("y", *rivals, "--loss", *flags)[0]["probability"] > 0.999


def test_a_loss_of_ones_own_has_a_mean_but_no_probability(gpusr, score, frame):
    flags = "--loss", "abs(target - prediction)", "--output", "m.json"
    first, _ = score("y", "3*x", "x", *flags)
    assert first["loss"] == pytest.approx((frame.y - 3 * frame.x).abs().mean())
    assert (first["probability"], first["aicc"], load("m.json").formula) == (None, None, "3.0*x")
    assert "AICc" not in gpusr("score", "t.csv", "--target", "y", "x", *flags)[1]


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("loss", ["squared", "relative", "auto", "gamma", "poisson"])
def test_exact_fits_tie_at_any_scale(score, frame, scale, loss):
    frame.assign(y=scale * 0.3 * frame.x).to_csv("t.csv")
    rivals = f"{scale}*0.3*x", f"{scale}*(x/10 + x/5)", f"{scale}*0.31*x"
    first, second, _ = score("y", *rivals, "--loss", loss)
    assert first["aicc"] == second["aicc"] is not None
    assert first["probability"] == second["probability"] > 0.33


@pytest.mark.parametrize("scale", [1, 1e200])
def test_the_exact_fit_with_fewer_constants_wins(score, frame, scale):
    frame.assign(y=scale * 0.37 * frame.x).to_csv("t.csv")
    longer, shorter = score("y", LINE, "a*x", "--refit")
    assert shorter["probability"] > 0.999 and shorter["aicc"] < longer["aicc"]


def test_aicc_needs_spare_rows(score, frame):
    frame[:4].to_csv("t.csv")
    line, slope = score("y", LINE, "a*x", "--refit")
    assert line["aicc"] is None and slope["aicc"] is not None


def test_each_groups_value_counts(gpusr, score):
    flags = "--refit", "--groups", "site"
    assert [f["fitted"] for f in score("by_run", CURVE, "20*x/(2 + x)", *flags)] == [4, 4]
    decided = score("by_run", CURVE, LINE, *flags, "--varying", "a,k", "--shared", "b")
    assert [f["fitted"] for f in decided] == [6, 4]
    out = gpusr("score", "t.csv", "--target", "by_run", CURVE, *flags, "--output", "m.json")[1]
    assert "AICc" in out and "probability" in out
    assert load("m.json").parameters["a[c]"].value == pytest.approx(40, rel=0.05)


def test_a_models_constants_count_only_on_its_own_table(score, fit, frame):
    fit("m.json", "y", "--template", CURVE, "--loss", "squared")
    assert score("y", "m.json")[0]["aicc"] == pytest.approx(score("y", CURVE, "--refit")[0]["aicc"])
    frame[5:].to_csv("new.csv")
    assert score("y", "m.json", table="new.csv")[0]["fitted"] == 0


def test_a_column_may_be_groups_categories_and_numbers_at_once(score, fit, frame):
    form = "(a + b*`run=2` + c*`run=3`)*x/(k + x)"
    models = [
        fit("g.json", "by_run", "--template", CURVE, "--groups", "run"),
        fit("c.json", "by_run", "--template", form, "--categorical", "run"),
    ]
    rivals = "g.json", "c.json", "10*(1 + run)*x/(2 + x)", "20 + 5*`site=c`", "20"
    assert [f["fitted"] for f in score("by_run", *rivals)] == [4, 4, 0, 0, 0]
    frame.assign(site=frame.site.mask(frame.index < 3)).iloc[:, ::-1].to_csv("new.csv")
    found = score("by_run", *rivals, "--output", "best.json", table="new.csv")
    for entry, model in zip(found, models, strict=False):
        errors = (frame.by_run - model.predict(frame))[3:]
        assert entry["mse"] == pytest.approx(np.mean(errors**2))
    errors = (frame.by_run - load("best.json").predict(frame))[3:]
    assert np.mean(errors**2) == pytest.approx(min(entry["mse"] for entry in found))
    refitted = score("by_run", *rivals[:2], form, "--refit", table="new.csv")
    assert [f["mse"] for f in refitted] == pytest.approx([refitted[0]["mse"]] * 3)


def test_a_refit_takes_new_groups(gpusr, score, fit, frame):
    fit("m.json", "by_run", "--template", CURVE, "--groups", "site")
    frame.assign(site=frame.site.str.upper()).to_csv("t.csv")
    status, _, err = gpusr("score", "t.csv", "--target", "by_run", "m.json")
    assert status == 2 and "m.json" in err and "has not seen" in err
    assert [*score("by_run", "m.json", "--refit")[0]["parameters"]] == ["a[A]", "a[B]", "a[C]", "k"]


def test_a_front_with_groups_outlives_a_refit(gpusr, score, fit, frame):
    fit("m.json", "by_run", "--features", "x", "--groups", "site", *QUICK)
    front = json.loads(Path("m.json").read_text())["front"]
    found = score("by_run", "m.json", CURVE, "--refit", "--groups", "site", "--output", "m.json")
    errors = frame.by_run - load("m.json").predict(frame)
    assert np.mean(errors**2) == pytest.approx(min(entry["mse"] for entry in found))
    assert json.loads(Path("m.json").read_text())["front"] == front
    flags = "--refit", "--groups", "run", "--output", "m.json"
    assert "name another file" in gpusr("score", "t.csv", "--target", "by_run", "m.json", *flags)[2]


@pytest.mark.parametrize("loss", ["poisson", "gamma", "abs(target - prediction)"])
def test_a_model_of_another_loss_is_scored_and_saved(score, fit, frame, loss):
    model = fit("m.json", "amount", "--template", CURVE, "--loss", loss)
    (found,) = score("amount", "m.json", "--output", "copy.json")
    assert (found["mse"], found["fitted"]) == (pytest.approx(model.mse), 2)
    assert load("copy.json").formula == model.formula
    (refitted,) = score("amount", "m.json", "--refit", "--loss", loss)
    assert refitted["mse"] == pytest.approx(model.mse, rel=0.01)


def test_a_refit_keeps_the_units(score, fit):
    fit("m.json", "y", "--template", CURVE, "--units", "x=s", "--target-unit", "m")
    score("y", "m.json", "--refit", "--output", "copy.json")
    assert "[m]" in str(load("copy.json")) and "[s]" in str(load("copy.json"))


def test_two_classes_are_compared_by_their_log_loss(score, fit, frame):
    model = fit("m.json", "two", "--classify", "--template", LINE)
    saved, even = score("two", "m.json", "0", "--classify")
    assert [saved[key] for key in ("log_loss", "accuracy", "auc")] == pytest.approx(
        [model.log_loss, model.accuracy, model.auc]
    )
    assert saved["aicc"] == pytest.approx(aicc(-ROWS * model.log_loss, 2))
    assert even["log_loss"] == pytest.approx(np.log(2)) and "mse" not in even
    (refitted,) = score("two", "m.json", "--refit", "--output", "copy.json")
    assert refitted["log_loss"] == pytest.approx(model.log_loss, rel=1e-4)
    assert [*load("copy.json").predict(frame)] == [*model.predict(frame)]


def test_more_classes_are_scored_but_not_refitted(gpusr, score, fit, frame):
    model = fit("m.json", "three", "--classify", "--features", "s,x", *QUICK)
    (found,) = score("three", "m.json", "--output", "m.json")
    assert found["log_loss"] == pytest.approx(model.log_loss) and found["fitted"]
    np.testing.assert_allclose(load("m.json").predict_proba(frame), model.predict_proba(frame))
    for arguments, words in [
        (["three", "--refit"], "more than two classes"),
        (["three", "x"], "x is a regression"),
        (["three", "x", "--classify"], "the target has 3"),
        (["three", "--loss", "poisson"], "has the log loss"),
        (["two"], "has not seen"),
    ]:
        status, _, err = gpusr("score", "t.csv", "m.json", "--target", *arguments)
        assert status == 2 and words in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["x", "--loss", "poison"], "did you mean 'poisson'"),
        (["x", "--loss", "gamma", "--sigma", "s"], "sigma is for squared errors"),
        (["x", "--sigma", "w"], "not above zero"),
        (["x", "--groups", "sit"], "did you mean 'site'"),
        (["site", "--groups", "site"], "holds labels"),
        (["`site=d`"], "site=d"),
        (["a*`site=d`", "--refit"], "site=d"),
        (["a*run", "--refit", "--groups", "run"], "the column of groups"),
        (["x", "--groups", "site", "--shared", "a"], "--shared is for --refit"),
        ([LINE, "--refit", "--shared", "a"], "--shared needs --groups"),
        ([LINE, "--refit", "--groups", "site", "--varying", "c"], "unknown parameter 'c'"),
    ],
)
def test_bad_input_is_named(gpusr, frame, arguments, words):
    status, out, err = gpusr("score", "t.csv", "--target", "y", *arguments)
    assert (status, out) == (2, "") and words in err


def test_a_named_curve_is_shown_as_it_was_saved(score, fit, frame):
    frame.assign(y=7.3 * np.exp(-0.37 * frame.x) + frame.s / 100 - 0.004).to_csv("t.csv")
    model = fit("m.json", "y", "--features", "x", "--guess", "7*exp(-0.4*x)", *QUICK)
    (found,) = score("y", "m.json", "--output", "copy.json")
    assert (found["formula"], found["size"]) == (model.formula, model.size)
    assert str(load("copy.json")) == str(model)
    assert score("y", "m.json", "--refit")[0]["mse"] < 1.1 * model.mse
