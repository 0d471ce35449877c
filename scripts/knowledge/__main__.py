"""What templates with holes, monotonicity and steps bring. See docs/benchmarks.md."""

import argparse

import holes
import shapes
import switches

_PARTS = {"holes": holes.report, "shapes": shapes.report, "switches": switches.report}


def main() -> None:
    parser = argparse.ArgumentParser(prog="knowledge", description=__doc__)
    parser.add_argument("part", choices=_PARTS)
    parser.add_argument("--tuning", action="store_true", help="take the problems for tuning")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="for each fit")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.repeats)
    _PARTS[options.part](options.tuning, seeds, options.seconds)


if __name__ == "__main__":
    main()
