"""Count the symbols of known laws by where they stand, for the prior over formulas.

The laws are the catalogue's curves, those of the built-in suites, and any further lists.
"""

import argparse
import csv
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from gpusr.api.options import Options, operators_of
from gpusr.experiments.schema import BuiltinProblem
from gpusr.experiments.suites import builtin_problems
from gpusr.expression.algebra import attempt, normal_form, variable
from gpusr.expression.parsing import parse, variables_named_in
from gpusr.expression.program import Program, variables_in
from gpusr.refine.priors import grammar
from gpusr.refine.priors.catalogue import named_curves
from gpusr.refine.structures.building import TreeBuilder
from gpusr.spec.constraints.syntax import Syntax


def laws(lists: list[Path]) -> Iterator[Program]:
    yield from (curve.example for curve in named_curves())
    suites = (builtin_problems(BuiltinProblem(builtin=name)) for name in ("srsd", "bonus"))
    texts = [problem.definition["formula"] for suite in suites for problem in suite]
    for path in lists:
        # Every other formula is left out, so that a benchmark can report on those.
        texts += [row["formula"] for row in csv.DictReader(path.read_text().splitlines())][::2]
    for text in texts:
        yield parse(text, [name for name in variables_named_in(text) if name != "pi"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="*", type=Path, help="CSV files with a column of formulas")
    builder = TreeBuilder(Syntax(operators_of(Options())))
    counts = {inside: defaultdict[str, Counter[str]](Counter) for inside in ("outside", "inside")}
    for law in laws(parser.parse_args().lists):
        variables = [variable(index, True) for index in range(max(variables_in(law)) + 1)]
        form = attempt(normal_form, law, variables)
        if built := form and attempt(builder.build, form):
            for (parent, inside), name in grammar.symbols_in(builder.tidied(built[0])):
                counts[inside][parent][name] += 1
    text = json.dumps(counts, indent=1, sort_keys=True)
    Path(grammar.__file__).with_name("symbols.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
