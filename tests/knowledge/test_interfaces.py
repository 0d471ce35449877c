"""What the user knows, on the command line, in studies, on workers and in a resumed search."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import fit, results

from gpusr import load

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(1, 5, (40, 2)).round(3), columns=["v", "t"])
ROWS = "".join(f"{v},{t},{1000 * v * t}\n" for v, t in X.to_numpy())
QUICK = "--target", "s", "--generations", 10, "--population-size", 300, "--seed", 0
QUICK += "--backend", "cpu"
UNITS = {"units": {"v": "m/s", "t": "s"}, "target_unit": "m"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.csv").write_text("v,t,s\n" + ROWS)
    (tmp_path / "units.csv").write_text("v [m/s],t [s],s [mm]\n" + ROWS)


@pytest.mark.parametrize(
    "header",
    ["v [m/s],t [s],s [mm]", "v (m/s),t (s),s (mm)", "v,t,s\nm/s,s,mm", "v,t,s\n[m/s],[s],(mm)"],
)
def test_units_in_a_header_are_those_of_the_flags(gpusr, tmp_path, header):
    (tmp_path / "t.csv").write_text(f"{header}\n{ROWS}")
    flags = "--units", "v=m/s,t=s", "--target-unit", "mm"
    expected = json.loads(gpusr("fit", "plain.csv", *QUICK, "--json", *flags)[1])
    found = json.loads(gpusr("fit", "t.csv", *QUICK, "--json", "--units-from-header")[1])
    assert found["front"] == expected["front"] and found["parameters"] == expected["parameters"]
    assert "1000.0[mm/m]*v*t" in gpusr("fit", "t.csv", *QUICK, "--units-from-header")[1]


def test_a_header_keeps_its_units_as_names_unless_asked(gpusr):
    assert "`v [m/s]`" in gpusr("fit", "units.csv", *QUICK[2:], "--target", "s [mm]")[1]
    status, _, err = gpusr("fit", "plain.csv", *QUICK, "--units-from-header")
    assert status == 2 and "the table gives no units" in err


def test_predict_refuses_a_column_in_another_unit(gpusr, tmp_path):
    gpusr("fit", "units.csv", *QUICK, "--units-from-header", "--output", "m.json")
    for unit, status in [("m s-1", 0), ("km/h", 2)]:
        (tmp_path / "new.csv").write_text(f"t [s],v [{unit}]\n2,3\n")
        found, out, err = gpusr("predict", "m.json", "new.csv", "--units-from-header")
        assert found == status
        assert "the model takes it in m/s" in err if status else float(out.split()[1]) == 6000


def test_score_refuses_a_target_in_another_unit(gpusr, tmp_path):
    gpusr("fit", "units.csv", *QUICK, "--units-from-header", "--output", "m.json")
    assert gpusr("score", "units.csv", "m.json", "--target", "s")[0] == 0
    (tmp_path / "new.csv").write_text("v [m/s],t [s],s [m]\n" + ROWS)
    assert "the model takes it in mm" in gpusr("score", "new.csv", "m.json", "--target", "s")[2]


def test_monotony_and_bounds_are_flags(gpusr):
    flags = "--monotone", "t=-1", "--prediction-range", "0:9000", "--output", "m.json"
    assert gpusr("fit", "plain.csv", *QUICK, *flags)[0] == 0
    model = load("m.json")
    assert model.predict(X).max() <= 9000
    assert (model.predict(X.assign(t=4.0)) <= model.predict(X.assign(t=2.0))).all()


def test_a_study_takes_them_all(gpusr, study, tmp_path):
    text = """
        problems: [{table: units.csv, target: s, units_from_header: true}]
        search:
          backend: cpu
          generations: 10
          population_size: 300
          monotone: {v: 1}
          prediction_range: [0, null]
          operators: [default, step]
        grid: {template: [null, "v*f(t)"]}
    """
    assert gpusr("run", study(text), "--output", "out", "--workers", "1")[0] == 0
    rows = results(tmp_path / "out")
    assert [float(row["test_r2"]) for row in rows] == pytest.approx([1, 1])
    assert all("[" in str(load(f"out/{row['folder']}/model.json")) for row in rows)


each_kind = pytest.mark.parametrize(
    "options",
    [
        UNITS,
        UNITS | {"dimensionless_constants": True},
        {"monotone": {"v": 1}, "prediction_range": (0, None)},
        {"template": "f(v)*g(t) + k"},
        {"operators": ["default", "step"]},
    ],
    ids=str,
)
TABLE = X.assign(u=RNG.uniform(1, 5, 40))
Y = TABLE.eval("v*t*sin(u/v) + 20") + RNG.normal(size=40)


def fitted(options, **others):
    units = {"units": UNITS["units"] | {"u": "m/s"}} if "units" in options else {}
    return fit(TABLE, Y, **options | units | others)


@each_kind
def test_a_warm_start_equals_one_longer_search(options):
    first = pickle.loads(pickle.dumps(fitted(options, generations=20)))
    resumed = first.set_params(warm_start=True).fit(TABLE, Y)
    assert list(resumed.front_) == list(fitted(options, generations=40).front_)


@each_kind
def test_a_checkpoint_goes_on(options):
    fitted(options, generations=15, checkpoint="c.zip")
    resumed = fitted(options, generations=30, checkpoint="c.zip")
    assert list(resumed.front_) == list(fitted(options, generations=30).front_)
