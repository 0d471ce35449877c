"""The pictures of a fit, and its report."""

import pickle
import re
import shlex
from html import unescape

import matplotlib
import numpy as np
import pandas as pd
import pytest
from helpers import CONFIGS, fit

from gpusr import SymbolicClassifier

matplotlib.use("agg")
ENZYME = pd.read_csv(CONFIGS / "puromycin.csv")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    matplotlib.pyplot.close("all") if hasattr(matplotlib, "pyplot") else None


def test_a_plot_overlays_the_alternatives_under_a_typeset_title():
    X = ENZYME[ENZYME.enzyme == "treated"]
    estimator = fit(X[["substrate"]], X.velocity, generations=70, population_size=None)
    figure = pickle.loads(pickle.dumps(estimator)).plot()
    figure.canvas.draw()
    assert figure.get_suptitle().startswith(r"$\text{velocity} = ")
    curves = figure.axes[1].lines
    assert len(curves) > 1
    for line, model in zip(curves, estimator.alternatives_, strict=False):
        np.testing.assert_allclose(line.get_ydata(), model.predict(line.get_xdata()[:, None]))
        assert line.get_label().endswith(f"{model.probability:.2f}")
    assert estimator.model_.latex() in estimator.model_._repr_latex_()
    estimator.model_ = estimator.front_[0]
    assert np.ptp(estimator.plot().axes[1].lines[0].get_ydata()) == 0


@pytest.mark.parametrize(
    ("doses", "scale"),
    [
        ([0, *np.geomspace(0.1, 1000, 9)], "symlog"),
        (range(0, 200, 2), "linear"),
        (2.0 ** np.arange(9), "log"),
    ],
)
def test_doses_with_a_zero_control_get_a_logarithmic_axis(doses, scale):
    x = np.array(doses, float)
    figure = fit(x[:, None], 3 / (1 + x / 9) + 0.01 * np.cos(7 * x), template="a/(1 + x0/m)").plot()
    assert [axes.get_xscale() for axes in figure.axes] == [scale, scale]
    assert figure.axes[0].get_xlim()[0] < x.min()


@pytest.mark.parametrize("name", ["cost $ in_k$", r"a\b^{", "温度", "T_max (K)"])
@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_name_stays_text_in_the_title(name):
    x = np.linspace(1, 5, 20)
    figure = fit(pd.DataFrame({name: x}), 2.5 * x + 0.01 * np.cos(9 * x)).plot()
    figure.canvas.draw()
    assert name in figure.get_suptitle()


def test_a_classifier_has_a_plot():
    X = np.random.default_rng(0).normal(size=(80, 2))
    labels = np.where(X[:, 0] + 0.5 * np.sin(50 * X[:, 1]) > 0, "yes", "no")
    estimator = SymbolicClassifier(generations=5, population_size=100, random_state=0)
    figure = estimator.fit(X, labels).plot()
    figure.canvas.draw()
    assert "log odds(yes)" in figure.get_suptitle()


def test_a_report_holds_the_whole_fit_and_its_command_repeats_it(gpusr, tmp_path):
    name = "<b>t</b> $x$"
    table = pd.DataFrame({name: np.linspace(0, 12, 40)})
    table["y"] = 19 + 68 * np.exp(-table[name] / 9) + np.random.default_rng(0).normal(0, 1, 40)
    table.loc[7, "y"], table.loc[20, "y"] = -999, np.nan
    table.to_csv(path := tmp_path / "my table.csv", index=False)
    report = tmp_path / "fit.html"
    status, out, _ = gpusr("fit", path, "--target", "y", "--generations", "70", "--report", report)
    page = report.read_text("utf-8")
    headings = re.findall("<h2>(.*?)</h2>", page)
    assert not status and {"Constants", "Alternatives", "How to repeat the fit"} <= {*headings}
    assert "<b>" not in page and "<script" not in page and not re.search(r'(src|href)="[^#]', page)
    rows = page.split("Rows set aside or left out")[1].split("<h2>")[0]
    assert "<td>9</td>" in rows and "<td>-999</td>" in rows and "22" in rows.split("<table")[0]
    assert out.splitlines()[-2] in unescape(page)
    command = shlex.split(unescape(re.search("<code>(gpusr fit .*?)</code>", page)[1]))
    assert gpusr(*command[1:])[1] == out and report.read_text("utf-8") == page


@pytest.mark.parametrize(
    "flags",
    [
        ("--target", "enzyme", "--classify"),
        ("--target", "velocity", "--groups", "enzyme", "--test-fraction", "0.2"),
        ("--target", "velocity", "--categorical", "enzyme", "--loss", "abs(target - prediction)"),
        ("--target", "velocity", "--template", "a*b*substrate^n", "--loss", "poisson"),
        ("--target", "velocity", "--strategy", "gp", "--size", "1"),
    ],
)
def test_every_kind_of_fit_has_a_report(gpusr, tmp_path, flags):
    report, limits = tmp_path / "fit.html", ("--generations", "3", "--population-size", "100")
    assert not gpusr("fit", CONFIGS / "puromycin.csv", *flags, *limits, "--report", report)[0]
    assert "<svg" in report.read_text("utf-8")
