"""How well constants, errors, templates and groups come out. See docs/benchmarks.md."""

import argparse
import warnings
from pathlib import Path

import certified
import coverages
import grouped


def main() -> None:
    parser = argparse.ArgumentParser(prog="constants", description=__doc__)
    parts = ["nist", "coverage", "known-loss", "searched", "laws", "tables", "growth"]
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="the folder of NIST's or Rdatasets' tables")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000, help="data sets, for coverage")
    options = parser.parse_args()
    if options.part in ("nist", "tables") and not options.data:
        parser.error(f"{options.part} needs --data")
    warnings.simplefilter("ignore")
    match options.part:
        case "nist":
            certified.report(options.data, options.seed)
        case "coverage" | "known-loss" | "searched":
            coverages.report(options.count, options.seed, options.part)
        case "laws":
            grouped.laws(options.seed)
        case "tables":
            grouped.tables(options.data, options.seed)
        case "growth":
            grouped.growth(options.seed)


if __name__ == "__main__":
    main()
