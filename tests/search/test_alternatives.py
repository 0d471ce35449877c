"""The forms that a fit keeps, the bands over them, and the notes on them."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import CONFIGS, fit
from scipy import optimize, stats

from gpusr import InputError, SymbolicRegressor, load

ENZYME = pd.read_csv(CONFIGS / "puromycin.csv")
BRIEF = {"generations": 70, "population_size": None, "n_jobs": 1}
DAYS = np.linspace(0, 12, 25)[:, None]


def cooling(x):
    return 19 + 68 * np.exp(-x[:, 0] / 9)


def noisy(y, size, seed=0):
    return y + np.random.default_rng(seed).normal(0, size, len(y))


def notes_with(estimator, words):
    return [note for note in estimator.notes_ if words in note]


@pytest.fixture(scope="module")
def doubtful():
    return fit(DAYS, noisy(cooling(DAYS), 1), **BRIEF)


def test_the_alternatives_are_distinct_and_ranked(doubtful):
    forms = doubtful.alternatives_
    odds = [form.probability for form in forms]
    assert forms[0] == doubtful.model_ and doubtful.model_.probability == odds[0] < 0.8
    assert odds == sorted(odds, reverse=True) and sum(odds) == pytest.approx(1)
    assert len({form.size for form in forms}) < len(forms)
    assert "Exponential decay with a baseline" in [form.name for form in forms]
    far = sorted(form.predict([[30]])[0] for form in forms)
    assert np.diff(far).min() > 1e-3
    for form in forms:
        errors = form.predict(DAYS) - noisy(cooling(DAYS), 1)
        assert form.mse == pytest.approx(np.mean(errors**2))


def test_the_band_is_that_of_the_mixture_and_holds_the_truth_beyond_the_rows(doubtful):
    X, forms = np.array([[6.0], [20.0]]), doubtful.alternatives_
    low, high = doubtful.model_.interval(X, of="curve")
    assert ((low < cooling(X)) & (cooling(X) < high)).all()
    own = np.diff(doubtful.model_.interval(X, of="curve", forms="given"), axis=0)[0]
    assert (high - low)[0] < 2 * own[0] and (high - low)[1] > 2 * own[1]
    ends = np.array([form.interval(X[1:], of="curve", forms="given") for form in forms])[..., 0]
    parts = stats.norm(ends.mean(axis=1), np.ptp(ends, axis=1) / 2 / stats.norm.ppf(0.975))
    odds = np.array([form.probability for form in forms])
    expected = optimize.brentq(lambda y: odds @ parts.cdf(y) - 0.975, 0, 100)
    assert high[1] == pytest.approx(expected, abs=0.02 * (high - low)[1])


def test_a_note_says_where_the_forms_part(doubtful):
    (note,) = notes_with(doubtful, "measure there")
    assert 12 <= float(note.split("x0 = ")[1].split(":")[0]) < 20


def test_files_and_pickles_keep_the_alternatives(doubtful, tmp_path):
    model, X = doubtful.model_, [[3.0], [30.0]]
    model.save(path := tmp_path / "model.json")
    for copy in (load(path), pickle.loads(pickle.dumps(doubtful)).model_):
        np.testing.assert_array_equal(copy.interval(X), model.interval(X))
        assert vars(copy.invert(45)) == pytest.approx(vars(model.invert(45)))
        described = [
            [(m.formula, m.name, m.probability) for m in each.alternatives]
            for each in (copy, model)
        ]
        assert described[0] == described[1]
    document = json.loads(path.read_text())
    document["alternatives"][1]["probability"] = -1
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="damaged"):
        load(path)


def test_a_coefficient_of_one_is_among_the_doubts():
    rng = np.random.default_rng(1)
    X = rng.uniform(1, 5, (30, 2))
    y = 2.37 * X[:, 0] * X[:, 1] - 0.93 * X[:, 1] + rng.normal(0, 0.5, 30)
    estimator = fit(X, y, **BRIEF)
    counts = [len(form.parameters) for form in estimator.alternatives_]
    assert counts[0] == 1 and 2 in counts
    model, X = estimator.model_, [[0.0, 5.0]]
    assert np.ptp(model.interval(X, of="curve", forms="given")) == 0
    low, high = model.interval(X, of="curve")
    assert low < -0.93 * 5 < high


def test_an_alternative_whose_column_is_missing_drops_out(gpusr, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": np.linspace(1, 5, 20)})
    table["b"], table["y"] = noisy(table.a, 0.03, 1), noisy(2.37 * table.a, 0.3)
    table.iloc[rng.permutation(20)].to_csv(whole := tmp_path / "whole.csv", index=False)
    path = tmp_path / "model.json"
    gpusr("fit", whole, "--target", "y", "--generations", "70", "--seed", "0", "--output", path)
    model = load(path)
    used = "a" if "a" in model.formula else "b"
    assert any({"a": "b", "b": "a"}[used] in form.formula for form in model.alternatives)
    table.assign(a=3.0, b=3.0)[[used]].to_csv(part := tmp_path / "part.csv", index=False)
    table.assign(a=3.0, b=9.0).to_csv(whole, index=False)
    lines = (gpusr("predict", path, rows, "--interval")[1].split()[1] for rows in (part, whole))
    (_, *narrow), (_, *wide) = (map(float, line.split(",")) for line in lines)
    assert np.ptp(narrow) < 2 < 5 < np.ptp(wide)
    assert wide == pytest.approx(np.ravel(model.interval(pd.DataFrame({"a": [3], "b": [9]}))))


@pytest.mark.parametrize("options", [{"template": "a*x0 + b"}, {"strategy": "gp"}])
def test_a_given_form_is_its_only_alternative(options):
    estimator = fit(DAYS, noisy(cooling(DAYS), 1), **options)
    assert estimator.alternatives_ == [estimator.model_] and estimator.model_.probability == 1


def test_the_command_lists_the_forms_and_its_notes_follow_the_size(gpusr, tmp_path):
    table = pd.DataFrame({"t": DAYS[:, 0], "y": noisy(cooling(DAYS), 1)})
    table.to_csv(path := tmp_path / "table.csv", index=False)
    command = "fit", path, "--target", "y", "--generations", "70", "--seed", "0"
    result = json.loads(gpusr(*command, "--json")[1])
    first, second = result["alternatives"][:2]
    assert (first["formula"], first["probability"]) == (result["formula"], result["probability"])
    assert second["parameters"] and f"  {second['probability']:.2f}  " in gpusr(*command)[1]
    noise, misfit = json.loads(gpusr(*command, "--json", "--size", "1")[1])["notes"][:2]
    assert noise.startswith(f"noise about {table.y.std():.0f}")
    assert "this formula does not explain the data" in misfit


SETTINGS = np.repeat(np.linspace(1, 9, 5), 4)[:, None]


@pytest.mark.parametrize(
    ("X", "sigma", "sign"),
    [
        (DAYS, 0.2, "error bars"),
        (SETTINGS, None, "replicates"),
        (DAYS[::2], None, "structure along x0"),
    ],
)
@pytest.mark.filterwarnings("ignore:the standard errors")
def test_lack_of_fit_is_told_from_noise(X, sigma, sign):
    for seed in range(3):
        y = noisy(cooling(X), 0.2, seed)
        (note,) = notes_with(fit(X, y, sigma=sigma, template="a + b*x0"), "lack of fit")
        assert sign in note and "the template does not explain" in note
        assert not notes_with(fit(X, y, sigma=sigma, template="c + a*exp(-k*x0)"), "lack of fit")


def test_a_search_that_cannot_explain_the_rows_says_so():
    y = noisy(np.sin(DAYS[:, 0] / 2), 0.02)
    estimator = fit(DAYS, y, sigma=0.02, operators=["add", "mul"], max_size=3)
    assert notes_with(estimator, "no formula explains the data")


def in_groups(**options):
    estimator = SymbolicRegressor(
        template="V*substrate/(K + substrate)", groups="enzyme", random_state=0, **options
    )
    return estimator.fit(ENZYME[["enzyme", "substrate"]], ENZYME.velocity)


def test_the_sharing_that_the_data_decide_comes_with_its_odds():
    estimator = in_groups()
    chosen, other, *_ = estimator.alternatives_
    assert "K" in chosen.parameters and "K[treated]" in other.parameters
    odds = chosen.probability / other.probability
    (note,) = notes_with(estimator, "shared")
    assert note == f"V differs between groups (clearly), K is shared (odds {odds:.2g} to 1)"


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"varying": ["K"]}, ["V[treated]", "V[untreated]", "K[treated]", "K[untreated]"]),
        ({"shared": ["V"], "varying": ["K"]}, ["V", "K[treated]", "K[untreated]"]),
        ({"shared": ["V", "K"]}, ["V", "K"]),
    ],
)
def test_the_user_may_decide_the_sharing(options, names):
    estimator = in_groups(**options)
    assert [*estimator.model_.parameters] == names
    for form in estimator.alternatives_:
        assert all(name in form.parameters for name in options.get("shared", ()))
        assert not any(name in form.parameters for name in options.get("varying", ()))
    assert not notes_with(estimator, "K is") + notes_with(estimator, "K differs")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared": ["k"]}, "shared: unknown parameter 'k'"),
        ({"varying": ["substrate"]}, "is a column"),
        ({"shared": ["K"], "varying": ["K"]}, "both shared and varying"),
        ({"shared": "K"}, "Give a list"),
    ],
)
def test_a_wrong_sharing_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        in_groups(**options)


def test_sharing_needs_a_template_and_groups():
    for options, lacking in (({"template": "a*x0"}, "groups"), ({"groups": "x0"}, "a template")):
        with pytest.raises(InputError, match=f"shared needs {lacking}"):
            fit(np.ones((4, 2)), np.ones(4), shared=["a"], **options)


@pytest.mark.parametrize("rates", [(9, 2, 0.5), (0.02, 0.08, 0.05), (40, 900, 300), (0.5, 9, 2)])
def test_three_exponentials_keep_the_order_of_their_starts(rates):
    x = np.geomspace(0.01, 30, 80)
    y = noisy(4 * np.exp(-6 * x) + 2.5 * np.exp(-0.9 * x) + 1.5 * np.exp(-0.1 * x), 0.002)
    text, starts = (
        "a*exp(-p*x0) + b*exp(-q*x0) + c*exp(-r*x0)",
        dict(zip("pqr", rates, strict=True)),
    )
    estimator = fit(x[:, None], y, template=text, parameters=starts, population_size=None)
    found = [estimator.model_.parameters[name].value for name in "pqr"]
    assert found == pytest.approx(
        np.array([0.1, 0.9, 6])[stats.rankdata(rates).astype(int) - 1], rel=0.03
    )
    assert notes_with(estimator, "twin")


def test_a_twin_may_change_other_parameters_and_a_range_may_rule_it_out():
    x = np.linspace(0.2, 20, 30)[:, None]
    y = noisy(9 * (np.exp(-0.15 * x[:, 0]) - np.exp(-1.2 * x[:, 0])), 0.05)
    text = "ka/V/(ka - ke)*(exp(-ke*x0) - exp(-ka*x0))"
    flipped = fit(x, y, template=text, parameters={"ka": 0.01, "ke": 30})
    assert flipped.model_.parameters["ke"].value == pytest.approx(1.2, rel=0.05)
    assert "V = " in notes_with(flipped, "twin")[0]
    assert not notes_with(fit(x, y, template=text, parameter_ranges={"ke": (0, 0.5)}), "twin")
    assert not notes_with(fit(x, y, template="A*exp(-((x0 - m)/w)**2)"), "twin")
