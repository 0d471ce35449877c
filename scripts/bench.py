"""Time gpusr on the CPU, beside its peers. Needs the `bench` extra; see docs/benchmarks.md."""

import argparse
from pathlib import Path

from speed import curves, deap_peer, growth, own_loop, peers, reading, wide

from gpusr.backends.cpu import CpuBackend


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {
        "scoring": lambda: peers.scoring(options.programs, options.repeats),
        "threads": lambda: growth.threads(options.programs, options.repeats),
        "rows": lambda: growth.rows(options.programs, options.repeats),
        "tenfold": lambda: growth.tenfold(options.repeats),
        "columns": lambda: wide.columns(options.repeats),
        "fitting": lambda: peers.fitting(options.repeats),
        "evolution": lambda: peers.evolution(options.repeats),
        "loop": lambda: own_loop.loops(options.repeats),
        "calls": lambda: own_loop.each_call(options.repeats),
        "deap": lambda: deap_peer.scoring(options.repeats),
        "reading": lambda: reading.csv_files(options.repeats),
        "curves": lambda: curves.plot(options.figures, options.repeats),
    }
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--figures", type=Path, default="docs/figures", help="where plots go")
    options = parser.parse_args()
    print(f"CPU back end: {CpuBackend(1).describe()}")
    for part in options.parts:
        parts[part]()


if __name__ == "__main__":
    main()
