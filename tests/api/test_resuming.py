"""Warm starts, checkpoints, callbacks, and what survives an interruption."""

import gc
import itertools
import json
import pickle
import shutil
import signal
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from helpers import FIXTURES, STEPS, columns, fit, interrupt_second_generation, is_emulated

from gpusr import InputError, SymbolicRegressor, load
from gpusr.expression.simple_numbers import simple_cost, tidied
from gpusr.refine.pipeline import Pipeline
from gpusr.search import budget, checkpoint, loop
from gpusr.search.islands.population import Islands

pytestmark = pytest.mark.slow

X = columns(STEPS, np.cos(7 * STEPS))
Y = np.sin(3 * STEPS) * X[:, 1] + np.sqrt(STEPS) + np.random.default_rng(0).normal(0, 0.05, 50)
each_strategy = pytest.mark.parametrize("strategy", ["auto", "gp"])


def outcome(estimator):
    work = [(row["generation"], row["evaluations"]) for row in estimator.history_]
    return estimator.model_, list(estimator.front_), work


class Killed(BaseException):
    pass


def kill_at(generation):
    def callback(progress):
        if progress["generation"] == generation:
            raise Killed

    return callback


@each_strategy
def test_a_warm_start_equals_one_longer_search(backend, strategy):
    half = 3 if is_emulated(backend) else 10
    whole = fit(X, Y, backend, strategy=strategy, generations=2 * half)
    first = fit(X, Y, backend, strategy=strategy, generations=half)
    resumed = pickle.loads(pickle.dumps(first)).set_params(warm_start=True).fit(X, Y)
    assert outcome(resumed) == outcome(whole) != outcome(first)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scaling": "multiple", "strategy": "gp"},
        {"operators": ["default", "gauss(u) = exp(-u**2)"], "operator_costs": {"exp": 2}},
        {"guesses": ["sin(3*x0)*x1"], "max_nesting": {"sin": {"sin": 0}}},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [50, 3000])
def test_a_long_search_may_be_cut_anywhere(options, rows):
    data = np.resize(X, (rows, 2)), np.resize(Y, rows) + 1e-3 * np.sin(np.arange(rows))
    lengths = [1, 3, 57, 140, 69] if rows == 50 and not options else [1, 30, 9]
    estimator = fit(*data, generations=lengths[0], warm_start=True, **options)
    for length in lengths[1:]:
        estimator.set_params(generations=length).fit(*data)
    assert outcome(estimator) == outcome(fit(*data, generations=sum(lengths), **options))


@each_strategy
def test_a_warm_start_on_other_data_scores_everything_again(strategy):
    law = np.sin(STEPS) * X[:, 1] / STEPS
    estimator = fit(X, law, strategy=strategy, guesses=["sin(x0)*x1/x0"], warm_start=True)
    estimator.set_params(generations=1, guesses=None).fit(
        X[::2] + 0.0, 5 * law[::2] + 0.01 * Y[::2]
    )
    for model in estimator.front_:
        errors = model.predict(X[::2]) - 5 * law[::2] - 0.01 * Y[::2]
        assert model.mse == pytest.approx(np.mean(errors**2), rel=1e-9)
    assert len(estimator.history_) == 1
    assert estimator.model_.r2 > 0.9999
    assert estimator.fit(X[:, :1], 2 * STEPS).model_.formula == "2.0*x0"


def test_a_new_search_starts_from_the_front_that_the_user_saw(monkeypatch):
    estimator = fit(X, Y, generations=60, warm_start=True)
    before = estimator.front_[-1].mse
    # A simpler formula may fit nearly as well, and so push the last one off the front.
    monkeypatch.setenv("GPUSR_WITHOUT", "polish")
    estimator.set_params(generations=1).fit(X, Y + 1e-9)
    assert estimator.front_[-1].mse <= before * 1.0001


def test_a_constant_beyond_float32_does_not_spoil_a_snapshot():
    options = {"guesses": ["sin(2.1*x0)*x1 + x1*exp(-1e40*x0)"], "interval_arithmetic": False}
    assert len(fit(X, Y, generations=3, warm_start=True, **options).fit(X, Y).history_) == 6


def test_a_warm_start_overwrites_only_its_own_checkpoint(tmp_path):
    estimator = fit(X, Y, generations=2, warm_start=True, checkpoint=tmp_path / "own")
    assert len(estimator.fit(X, Y + 1).fit(X, Y + 1).history_) == 4
    fit(X, -Y, generations=2, checkpoint=tmp_path / "other")
    (tmp_path / "table").write_text("x,y\n")
    for path in (tmp_path / "other", tmp_path / "table"):
        before = path.read_bytes()
        with pytest.raises(InputError, match="checkpoint"):
            estimator.set_params(checkpoint=path).fit(X, Y + 1)
        assert path.read_bytes() == before


def test_without_warm_start_a_fit_starts_afresh():
    assert outcome(fit(X, Y).fit(X, Y)) == outcome(fit(X, Y))


@each_strategy
def test_a_killed_fit_resumes_to_the_same_result(backend, strategy, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_LEAST_SPACING", 0)
    options = {"strategy": strategy, "generations": 6, "checkpoint": tmp_path / "fit.ckpt"}
    with pytest.raises(Killed):
        fit(X, Y, backend, callback=kill_at(4), **options)
    whole = outcome(fit(X, Y, backend, strategy=strategy, generations=6))
    for new in ([5, 6], []):
        seen = []
        resumed = fit(X, Y, backend, callback=seen.append, random_state=None, **options)
        assert [progress["generation"] for progress in seen] == new
        assert outcome(resumed) == whole
    assert [path.name for path in tmp_path.iterdir()] == ["fit.ckpt"]


def test_the_command_resumes_after_kill_9(gpusr, tmp_path):
    np.savetxt(tmp_path / "t.csv", np.column_stack([X, Y]), delimiter=",", header="a,b,y")
    command = ["fit", tmp_path / "t.csv", "--target", "y", "--generations", "120", "--seed", "1"]
    resumable = [*command, "--backend", "cpu", "--checkpoint", tmp_path / "fit.ckpt"]
    launch = [sys.executable, "-m", "gpusr", *resumable]
    with subprocess.Popen(launch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "fit.ckpt").exists():
            pass
        process.kill()
    status, out, err = gpusr(*resumable)
    assert (status, out) == gpusr(*command, "--backend", "cpu")[:2]
    assert "Resuming from generation" in err


def test_a_checkpoint_counts_the_time_already_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(budget.time, "monotonic", itertools.count().__next__)
    options = {"generations": None, "strategy": "gp", "checkpoint": tmp_path / "fit.ckpt"}
    first, again, more = (len(fit(X, Y, max_time=s, **options).history_) for s in (50, 40, 100))
    assert first == again < more


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"y": Y + 1}, "data"),
        ({"sample_weight": STEPS}, "data"),
        ({"max_size": 9, "dtype": "float64"}, "max_size, dtype"),
        ({"random_state": 1}, "random_state"),
        ({"population_size": 50}, "population_size"),
    ],
)
def test_the_checkpoint_of_another_fit_is_refused_and_kept(tmp_path, change, words):
    path = tmp_path / "fit.ckpt"
    fit(X, Y, generations=2, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=f"differs in its {words}:"):
        fit(**{"X": X, "y": Y, "checkpoint": path} | change)
    assert path.read_bytes() == before


def test_a_checkpoint_records_the_ingredients_that_were_left_out(tmp_path, monkeypatch):
    path, older = tmp_path / "fit.ckpt", tmp_path / "older.ckpt"
    monkeypatch.setenv("GPUSR_WITHOUT", "pursuit,products")
    fit(X, Y, generations=2, checkpoint=path)
    rewritten(path, older, lambda document: document["snapshot"]["identity"].pop("GPUSR_WITHOUT"))
    monkeypatch.setenv("GPUSR_WITHOUT", "products pursuit")
    for each in (path, older):
        assert outcome(fit(X, Y, checkpoint=each)) == outcome(fit(X, Y))
    monkeypatch.delenv("GPUSR_WITHOUT")
    with pytest.raises(InputError, match="differs in its GPUSR_WITHOUT:"):
        fit(X, Y, checkpoint=path)


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith(".json"):
                change(document := json.loads(content))
                content = json.dumps(document)
            new.writestr(name, content)


def test_a_damaged_or_newer_checkpoint_is_refused(tmp_path):
    good, bad = tmp_path / "good", tmp_path / "bad"
    fit(X, Y, generations=2, strategy="gp", checkpoint=good)
    whole = good.read_bytes()
    for content in (b"", b"x,y\n1,2\n", whole[:-50], whole[:500] + b"flip" + whole[504:]):
        bad.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            fit(X, Y, strategy="gp", checkpoint=bad)
        assert bad.read_bytes() == content
    for version in (0, -1, 0.5, "1"):
        rewritten(good, bad, lambda document, version=version: document.update(version=version))
        with pytest.raises(InputError, match="another format"):
            fit(X, Y, strategy="gp", checkpoint=bad)
    rewritten(good, bad, lambda document: document.update(version=2))
    with pytest.raises(InputError, match="install a newer gpusr"):
        fit(X, Y, strategy="gp", checkpoint=bad)
    rewritten(
        good, bad, lambda d: d["snapshot"]["state"]["evolution"]["programs"]["names"].reverse()
    )
    with pytest.raises(InputError, match="damaged"):
        fit(X, Y, strategy="gp", checkpoint=bad)


@pytest.mark.parametrize(("strategy", "gp_state"), [("auto", 1), ("gp", 1), ("gp", 2)])
def test_checkpoint_format_version_1_resumes(tmp_path, monkeypatch, strategy, gp_state):
    """A state of another version, as the default search's now is, goes on from its formulas."""
    monkeypatch.setattr(loop.GpCoordinator, "state_version", gp_state)
    path = shutil.copy(FIXTURES / f"checkpoint-v1-{strategy}.zip", tmp_path)
    x = np.arange(1.0, 13)
    options = {"strategy": strategy, "population_size": 40, "max_size": 15, "generations": 9}
    seen, finished = (
        [],
        options | {"generations": 8, "checkpoint": shutil.copy(path, tmp_path / "c")},
    )
    assert len(fit(columns(x), x * x + 60 / x, **finished).history_) == 8
    resumed = fit(columns(x), x * x + 60 / x, callback=seen.append, checkpoint=path, **options)
    assert [progress["generation"] for progress in seen] == [9]
    assert resumed.front_[-1].r2 >= resumed.history_[7]["r2"] - 1e-12 > 0.9
    # It records no loss, so that is squared, now and the next time.
    for loss in ("auto", "squared", "auto"):
        assert fit(columns(x), x * x + 60 / x, checkpoint=path, loss=loss, **options).model_
    with pytest.raises(InputError, match="loss"):
        fit(columns(x), x * x + 60 / x, checkpoint=path, loss="robust", **options)


def test_a_callback_sees_each_generation_and_may_stop_the_search():
    seen = []

    def enough(progress):
        seen.append(progress)
        return progress["generation"] == 4

    estimator = fit(X, Y, callback=enough, warm_start=True)
    assert outcome(estimator) == outcome(fit(X, Y, generations=4))
    assert seen[2] == estimator.history_[2] | {"formula": seen[2]["formula"]}
    errors = eval(seen[2]["formula"], vars(np), {"x0": X[:, 0], "x1": X[:, 1]}) - Y
    assert seen[2]["mse"] == pytest.approx(np.mean(errors**2))
    assert len(estimator.fit(X, Y).history_) == 19


@pytest.mark.parametrize(("kind", "method"), [(Islands, "finish"), (Pipeline, "results")])
def test_the_best_model_survives_an_exception_inside_fit(monkeypatch, kind, method):
    original, calls = getattr(kind, method), itertools.count()

    def failing(*arguments):
        if next(calls) == (3 if kind is Islands else 0):
            raise TimeoutError
        return original(*arguments)

    monkeypatch.setattr(kind, method, failing)
    estimator = SymbolicRegressor(generations=8, backend="cpu")
    with pytest.raises(TimeoutError):
        estimator.fit(X, 2 * STEPS)
    assert estimator.predict(X) == pytest.approx(2 * STEPS)


def test_a_warm_start_after_ctrl_c_keeps_the_formulas(monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(match="interrupted"):
        interrupt_second_generation(patch)
        estimator = fit(X, Y, warm_start=True)
    before = estimator.model_.r2
    assert estimator.set_params(generations=1).fit(X, Y).front_[-1].r2 >= before - 1e-9


@pytest.fixture(scope="module")
def big_table():
    X = np.random.default_rng(0).uniform(1, 5, (2_000_000, 2))
    return X, 2 * X[:, 0] + np.random.default_rng(1).normal(0, 0.1, len(X))


@each_strategy
def test_the_time_limit_holds_on_two_million_rows(big_table, strategy, monkeypatch):
    """On a clock that counts the rows which the kernels and NumPy go through."""
    from gpusr.backends.cpu import CpuBackend
    from gpusr.refine import verification

    clock, launch, evaluate = [0.0], CpuBackend.sequence, verification.evaluate

    def timed_launch(self, launches):
        def start(run=launch(self, launches)):  # noqa: B008
            clock[0] += sum(each.count * each.item_cost for each in launches) / self.nominal_rate
            run()

        return start

    def timed_evaluate(program, X, *rest):
        clock[0] += len(program) * len(X) * 2e-9
        return evaluate(program, X, *rest)

    monkeypatch.setattr(CpuBackend, "sequence", timed_launch)
    monkeypatch.setattr(verification, "evaluate", timed_evaluate)
    monkeypatch.setattr(budget.time, "monotonic", lambda: clock[0])
    options = {"strategy": strategy, "max_time": 2, "generations": None, "population_size": None}
    assert fit(*big_table, n_jobs=1, **options).model_.r2 > 0.99
    assert 1 < clock[0] < 2.5


def test_ctrl_c_stops_the_command_and_leaves_a_model(tmp_path):
    np.savetxt(tmp_path / "t.csv", np.column_stack([X, Y]), delimiter=",", header="a,b,y")
    command = [sys.executable, "-m", "gpusr", "fit", tmp_path / "t.csv", "--target", "y"]
    command += ["--max-time", "1e6", "--output", tmp_path / "model.json"]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        next(line for line in process.stderr if "generation" in line)
        process.send_signal(signal.SIGINT)
        # stdin stays open, so a command that read it would never end.
        out, err = process.stdout.read(), process.stderr.read()
    assert process.returncode == 130
    assert f"y = {load(tmp_path / 'model.json')}" in out
    assert "\x1b" not in out + err and "Traceback" not in err


def held_bytes():
    # These caches have a fixed size, and fill as new numbers come.
    simple_cost.cache_clear()
    tidied.cache_clear()
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


@pytest.fixture
def traced():
    fit(X, Y, generations=2)
    tracemalloc.start()
    yield
    tracemalloc.stop()


@each_strategy
def test_memory_is_flat_over_2000_generations(strategy, traced):
    held = []

    def watch(progress):
        if progress["generation"] % 1000 == 0:
            held.append(held_bytes())

    options = {"population_size": 20, "max_size": 7, "operators": ["add", "mul"]}
    fit(X, Y, strategy=strategy, generations=2000, callback=watch, **options)
    # A row of the history is all that a generation adds.
    assert held[1] - held[0] < 1000 * 1000


def test_memory_is_flat_over_100_fits(traced):
    held = []
    for seed in range(100):
        fit(X[:9], STEPS[:9], generations=1, population_size=20, max_size=3, random_state=seed)
        held += [held_bytes()] if seed in (49, 99) else []
    assert held[1] - held[0] < 100_000


def test_a_finished_checkpoint_holds_the_final_front(tmp_path):
    path = tmp_path / "search.zip"
    estimator = fit(X, Y, generations=10, checkpoint=path)
    stored = checkpoint.Checkpoint(path).read()
    assert stored.formulas == [model.formula for model in estimator.front_]


def test_a_checkpoint_keeps_the_intervals_and_operators_of_its_day(tmp_path):
    path, x = shutil.copy(FIXTURES / "checkpoint-v1-auto.zip", tmp_path), np.arange(1.0, 13)
    options = {"population_size": 40, "max_size": 15, "generations": 9, "checkpoint": path}
    fit(columns(x), x * x + 60 / x, **options)
    identity = checkpoint.Checkpoint(path).read().identity
    assert identity["interval_arithmetic"] is True and "tanh" not in identity["operators"]
    with pytest.raises(InputError, match="operators"):
        fit(columns(x), x * x + 60 / x, operators=["default", "tanh"], **options)
