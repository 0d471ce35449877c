"""The report, its statistics, and the analyses that reproduce the papers."""

import json
import math
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import CONFIGS, examples, results
from hypothesis import given
from hypothesis import strategies as st

from gpusr import Evaluator
from gpusr.experiments.analyses import cost
from gpusr.experiments.analyses.error_measures import distinct_programs
from gpusr.experiments.charts import Axis, Chart, Series
from gpusr.experiments.plan import read_plan
from gpusr.experiments.report.drawing import draw
from gpusr.experiments.report.statistics import clipped, holm, median_interval, paired_test
from gpusr.expression.parsing import parse

pytestmark = pytest.mark.slow


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.text = [], set(), []
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links.update(value for name, value in attributes if name.endswith(("src", "href")))

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture
def run(gpusr, study, tmp_path):
    def folder_of(text):
        status, _, err = gpusr("run", study(text), "--output", tmp_path / "out")
        assert status == 0, err
        return tmp_path / "out"

    return folder_of


def test_the_report_has_every_part_and_finds_a_true_difference(run, gpusr):
    out = run("""
        problems:
          - {name: line, formula: 300*x + 1000, variables: {x: [0, 1]}, rows: 20}
          - {table: table.csv, target: y, test_fraction: 0}
        search: {population_size: 20, generations: 2, max_size: 3, backend: cpu}
        grid: {scaling: [linear, none]}
        seeds: 8
    """)
    written = (out / "report.html").read_bytes()
    (out / "report.html").unlink()
    assert gpusr("report", out)[:2] == (0, f"{out / 'report.html'}\n")
    assert (out / "report.html").read_bytes() == written
    page = Page(out)
    assert page.tags.count("svg") == 2 + 2 * 2
    assert not {"script", "link", "img"} & {*page.tags} and {link[0] for link in page.links} <= {
        "#"
    }
    # Eight wins of eight have p = 2/256. Only the training error has two problems to correct for.
    assert {"scaling: linear against none", "8 / 0 / 0", "0.016, better", "0.0078, better"} <= {
        *page.text
    }
    assert "300.0*x + 1000.0" in page.text
    assert {row["test_r2"] for row in results(out) if row["problem"] == "table"} == {""}


def test_users_names_stay_text(run, tmp_path):
    markup = "</title></svg><script>alert('x')</script>&lt"
    (tmp_path / "odd.csv").write_text(
        f"{markup},y\n" + "".join(f"{x},{-2 * x}\n" for x in range(9))
    )
    names = [markup, "=1+1", "@SUM(A1)", "-5", "+x", " =1", '../a,"b"', "Δt\a"]
    entries = "".join(f"  - {{table: odd.csv, target: y, name: {json.dumps(n)}}}\n" for n in names)
    out = run(
        f"name: {json.dumps(markup)}\nproblems:\n{entries}"
        "search: {population_size: 50, generations: 2, backend: cpu}"
    )
    page, rows = Page(out), results(out)
    assert "script" not in page.tags and page.text.count(markup) >= 4
    assert f"-2.0*`{markup}`" in page.text
    assert [row["problem"] for row in rows] == [
        *names[:1],
        *(f"'{name}" for name in names[1:6]),
        *names[6:],
    ]
    assert rows[0]["formula"][0] == "(" and len(parse(rows[0]["formula"], [markup])) == 3
    assert all((out / row["folder"]).parent == out / "runs" for row in rows)
    assert "Δt\ufffd" in ElementTree.parse(out / "figures" / "1.svg").getroot().itertext()


def test_a_model_that_is_undefined_on_a_test_row_ranks_last(run):
    out = run("""
        problems:
          - {formula: log(abs(x)), variables: {x: [1, 9]}, test_variables: {x: [-9, 9]}, rows: 30}
        search: {population_size: 50, generations: 2, operators: [log], backend: cpu}
    """)
    (row,) = results(out)
    assert (row["formula"], row["test_r2"], row["test_rmse"]) == ("log(x)", "-inf", "inf")
    assert "-inf" in Page(out).text


@pytest.mark.parametrize(
    ("count", "ranks"), [(1, (1, 1)), (5, (1, 5)), (6, (1, 6)), (30, (10, 21))]
)
def test_the_medians_interval_has_the_textbook_ranks(count, ranks):
    assert median_interval(np.arange(count, 0, -1)) == ((count + 1) / 2, *ranks)


def test_paired_tests():
    errors = np.geomspace(1e-6, 1, 10)
    test = paired_test(errors, errors * np.r_[1, 0.9, np.arange(2, 10)])
    assert (test.wins, test.ties, test.losses, test.favours_first) == (8, 1, 1, True)
    assert (test.p, test.ratio) == pytest.approx((4 / 2**9, math.sqrt(1 / 20)))
    exact = paired_test(clipped([0, 1e-15, np.inf]), clipped([1e-14, 0, np.inf]))
    assert (exact.ties, exact.p, exact.ratio) == (3, 1, 1)
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@examples(60)
@given(
    points=st.lists(st.tuples(st.floats(), st.floats()), max_size=5),
    log=st.booleans(),
    style=st.sampled_from(["line", "dots"]),
)
def test_any_numbers_can_be_drawn(points, log, style):
    x, y = np.reshape(points, (-1, 2)).T
    axis = Axis(label="a", log=log)
    picture = draw(
        Chart(title="t", x=axis, y=axis, series=[Series(colour=0, style=style, x=x, y=y)])
    )
    text = ElementTree.tostring(picture, "unicode")
    assert "nan" not in text and "inf" not in text


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (0.51, 0.52),
        (0.999991, 0.999995),
        (3, 3),
        (1e-12, 1e-12),
        (1e-12, 1e-12 + 1e-27),
        (7, 7 + 1e-8),
        (2, 19),
        (2, 30),
        (1e-12, 1e12),
    ],
)
def test_a_logarithmic_axis_has_ticks_however_narrow(low, high):
    series = [Series(colour=0, x=[low, high], y=[0, 0])]
    chart = Chart(
        title="t", x=Axis(label="x", log=True), y=Axis(label="", names=["y"]), series=series
    )
    texts = [each.text for each in draw(chart).iter("text")]
    ticks = [float(text.replace("−", "-")) for text in texts if text not in ("t", "x", "y")]
    assert 2 <= len(set(ticks)) == len(ticks) <= 10


@pytest.mark.parametrize("name", ["_hidden", "$a^{$", "$5 or $6", "温度", "a\\b"])
def test_a_chart_shows_any_name_as_text(name):
    series = [Series(label=name, colour=0, x=[1, 2], y=[0, 0])]
    chart = Chart(title=name, x=Axis(label=name), y=Axis(label="", names=[name]), series=series)
    assert [each.text for each in draw(chart).iter("text")].count(name) == 4


def shipped(run, name, *changes):
    text = (CONFIGS / f"{name}.yaml").read_text("utf-8")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    rows = results(run(text))
    return {key: [row[key] for row in rows] for key in rows[0]}


def numbers(column):
    return np.array(column, float)


def test_figure_1_scaling_reverses_the_ranking(run):
    table = shipped(run, "figure-1")
    x = np.linspace(-1, 1, 201)
    target, wave = 0.3 * x * np.sin(6.2 * x), 1 + x * np.sin(6 * x)
    (line_error, wave_error), scaled = numbers(table["mse"]), numbers(table["scaled_mse"])
    assert line_error < wave_error == pytest.approx(np.mean((wave - target) ** 2))
    assert scaled == pytest.approx(
        target.var() * (1 - np.array([0, np.corrcoef(wave, target)[0, 1]]) ** 2)
    )


def test_theorem_6_has_the_papers_solution_sets(run):
    table = shipped(run, "theorem-6")
    variance = float(table["target_variance"][0])
    assert numbers(table["scaled_mse"]) == pytest.approx(
        [0, 0, 0, 0, variance, variance], abs=1e-14
    )
    expected = [0, variance, 0.5**2, 0.5**2, variance + 0.5**2, variance + 0.75**2]
    assert numbers(table["mse"]) == pytest.approx(expected, abs=1e-14)


def test_figure_2_scaled_success_is_never_lower_and_is_certain_at_the_variance(run):
    table = shipped(run, "figure-2", ("100000", "1500"))
    levels, scaled, unscaled = (
        numbers(table[key]) for key in ("error_over_variance", "success_scaled", "success_unscaled")
    )
    assert (scaled >= unscaled).all() and (unscaled < 1).all()
    assert ((scaled == 1) == (levels >= 1)).all()


def test_figure_2_draws_distinct_finite_programs(study):
    plan = read_plan(
        study("problems: [keijzer-1]\nanalysis: {kind: random_programs, programs: 1500}")
    )
    rows = plan.problems["keijzer-1"].train(0)
    evaluator = Evaluator(rows.X, rows.y, backend="cpu")
    population = distinct_programs(plan.study.analysis, plan.problems["keijzer-1"], evaluator, 0)
    assert len(set(population)) == 1500 and evaluator.score(population).valid.all()


def test_the_notes_experiment(run):
    table = shipped(run, "affine-transforms")
    slopes, errors = numbers(table["slope"]), numbers(table["mse"])
    assert slopes[:3] == pytest.approx(slopes[0]) and slopes[4] == pytest.approx(slopes[3])
    assert slopes[[3, 5]] == pytest.approx([0.01, 5 / 300], rel=0.01)
    assert errors[5] > 2 * errors[3]


def test_naive_sums_fail_first_and_the_recipe_next(run):
    table = shipped(run, "rounding-error", ("seeds: 30", "seeds: 3"))
    at = table["offset"].index("1000.0")
    naive, keijzer, adaptive = (
        numbers(table[m]).reshape(2, -1)[:, at] for m in ("naive", "keijzer", "adaptive")
    )
    assert naive[0] > 0.1 and keijzer[0] < 1e-5 < keijzer[1] and adaptive.max() < 1e-4


def test_the_cost_of_scaling_is_counted_in_nodes(run, monkeypatch):
    def timer(scorer, population):
        fixed = {("KeijzerScorer", False): 3, ("KeijzerScorer", True): 7, ("Scorer", True): 2}
        nodes = population.lengths[0] + fixed[type(scorer).__name__, scorer._target["scaled_loss"]]
        assert real_timer(scorer, population)() > 0
        return lambda: 0.25 * nodes

    real_timer = cost._timer
    monkeypatch.setattr(cost, "_timer", timer)
    table = shipped(run, "scaling-cost", ("2000", "10"))
    assert numbers(table["fixed_cost_in_nodes"]) == pytest.approx([3, 7, 2])
    assert numbers(table["nodes_more_than_unscaled"]) == pytest.approx([0, 4, -1])


def test_an_analysis_keeps_its_folder_to_itself(run, gpusr):
    out = run((CONFIGS / "theorem-6.yaml").read_text("utf-8"))
    for config, words in [
        ("figure-1", "a different analysis"),
        ("quick-start", "not this study's"),
    ]:
        status, _, err = gpusr("run", CONFIGS / f"{config}.yaml", "--output", out)
        assert status == 2 and words in err
