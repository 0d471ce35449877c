"""Plots the scoring rate against the rows and against the population, beside the peers."""

import sys
from pathlib import Path

import numpy as np

from gpusr import Evaluator, Population
from gpusr.experiments.charts import Axis, Chart, Series
from gpusr.experiments.report.drawing import as_file, draw
from speed import gplearn_peer, workloads
from speed.operon_peer import Operon
from speed.timing import rates

_TOOLS = ("gpusr", "pyoperon", "gplearn")
_ROWS = (32, 100, 316, 1000, 3162, 10_000, 100_000, 1_000_000)
_POPULATIONS = (1, 10, 100, 1000, 10_000, 100_000)
_FIXED_ROWS, _MOST_PROGRAMS, _CELLS = 1000, 10_000, 50_000_000
# The peers take one program at a time, so more of them would only lengthen the wait.
_PEER_PROGRAMS = 2000


def _rates(population: Population, rows: int, repeats: int) -> np.ndarray:
    X, y = workloads.random_table(rows)
    evaluator, sample = Evaluator(X, y, backend="cpu", n_jobs=1), population[:_PEER_PROGRAMS]
    peers = [Operon(X, y, sample).score, gplearn_peer.scoring(X, y, sample)]
    if np.median(np.abs(peers[1]() - np.abs(evaluator.score(sample).correlation))) > 1e-3:
        sys.exit("gplearn's scores differ from gpusr's")
    jobs = [(lambda: evaluator.score(population), workloads.work(population, rows))]
    jobs += [(peer, workloads.work(sample, rows)) for peer in peers]
    return np.median(rates(jobs, repeats), axis=1)


def _plot(path: Path, label: str, shapes: dict[int, tuple[int, int]], repeats: int) -> None:
    series = []
    for (name, operators), style in zip(
        workloads.OPERATOR_SETS.items(), ("line", "dashed"), strict=True
    ):
        found = []
        for count, rows in shapes.values():
            evaluator = Evaluator(*workloads.random_table(rows), backend="cpu")
            population = workloads.finite_programs(evaluator, operators, max(count, 100))
            found.append(_rates(population[:count], rows, repeats))
        series += [
            Series(label=f"{tool}, {name}", colour=colour, style=style, x=[*shapes], y=line)
            for colour, (tool, line) in enumerate(zip(_TOOLS, np.transpose(found), strict=True))
        ]
    axes = {
        "x": Axis(label=label, log=True),
        "y": Axis(label="Node evaluations a second", log=True),
    }
    picture = draw(Chart(title="Scoring on one thread", series=series, **axes))
    path.write_text(as_file(picture), "utf-8")
    print(f"\nWrote {path}")


def plot(folder: Path, repeats: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    by_rows = {rows: (min(_CELLS // rows, _MOST_PROGRAMS), rows) for rows in _ROWS}
    _plot(folder / "speed-rows.svg", "Rows", by_rows, repeats)
    by_count = {count: (count, _FIXED_ROWS) for count in _POPULATIONS}
    _plot(folder / "speed-population.svg", f"Programs, on {_FIXED_ROWS:,} rows", by_count, repeats)
