"""Limits, errors in features, gaps, many labels and surrogates. See docs/benchmarks.md."""

import argparse
import os
import warnings
from pathlib import Path

import bias
import labels
import surrogates


def main() -> None:
    parser = argparse.ArgumentParser(prog="raw_tables", description=__doc__)
    parts = ["limits", "features", "odrpack", "gaps", "labels", "surrogates"]
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="credit_data.csv, for gaps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="data sets, splits or seeds for each problem")
    parser.add_argument("--search", action="store_true", help="give no template")
    parser.add_argument("--tuning", action="store_true", help="the functions that were tuned on")
    parser.add_argument("--seconds", type=float, help="max_time, for surrogates")
    options = parser.parse_args()
    if options.part == "gaps" and not options.data:
        parser.error("gaps needs --data")
    warnings.simplefilter(os.environ.setdefault("PYTHONWARNINGS", "ignore"))
    match options.part:
        case "limits" | "features":
            bias.report(options.part, options.count or 500, options.seed, options.search)
        case "odrpack":
            bias.report_orthogonal(options.count or 500, options.seed)
        case "gaps":
            labels.credit(options.data, options.count or 10, options.seed)
        case "labels":
            labels.many(options.seed)
        case "surrogates":
            surrogates.report(options.tuning, options.count or 5, options.seed, options.seconds)


if __name__ == "__main__":
    main()
