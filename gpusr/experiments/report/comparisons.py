"""Make paired tests between settings that differ in one grid key, and against baselines."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from gpusr.experiments.records import Manifest, value_text
from gpusr.experiments.report.cells import PARTS, Cell, error_name
from gpusr.experiments.report.markup import Content, table, tag
from gpusr.experiments.report.statistics import (
    ENOUGH_SEEDS,
    LEVEL,
    MIN_ERROR,
    PairedTest,
    clipped,
    holm,
    paired_test,
)

_VERDICTS = ("better", "undecided", "worse")
# Up to this many values of a key are compared in all pairs, and more only with the first.
_MAX_ALL_PAIRS = 4


def _contrasts(manifest: Manifest) -> Iterator[tuple[str, int, int]]:
    """Yield the comparisons to make, each as a title and the positions of two settings."""
    for key in manifest.grid:
        other_keys = [name for name in manifest.grid if name != key]
        families = defaultdict(list)
        for index, settings in enumerate(manifest.settings):
            families[json.dumps([settings[name] for name in other_keys])].append(index)
        for family in families.values():
            for first in family[: len(family) if len(family) <= _MAX_ALL_PAIRS else 1]:
                a = manifest.settings[first]
                context = "".join(f", {name}={value_text(a[name])}" for name in other_keys)
                for second in (index for index in family if index > first):
                    values = (
                        f"{value_text(a[key])} against {value_text(manifest.settings[second][key])}"
                    )
                    yield f"{key}: {values}{context}", first, second
    for first, settings in enumerate(manifest.settings):
        for second, baseline in enumerate(manifest.baselines, len(manifest.settings)):
            yield (
                f"{manifest.label(settings) or 'gpusr'} against {baseline['baseline']}",
                first,
                second,
            )


def _test(first: Cell, second: Cell, part: str) -> PairedTest | None:
    a, b = first.errors(part), second.errors(part)
    pairs = [pair for pair in a if pair in b]
    if first.has_fixed_folds:
        # Another seed on the same rows is no further evidence.
        pairs = [pair for pair in pairs if pair[0] == pairs[0][0]]
    if not pairs:
        return None
    return paired_test(clipped([a[pair] for pair in pairs]), clipped([b[pair] for pair in pairs]))


def _verdict(test: PairedTest, p: float) -> str:
    return "undecided" if p >= LEVEL else "better" if test.favours_first else "worse"


def _test_columns(test: PairedTest, p: float) -> list[Content]:
    verdict = _verdict(test, p)
    return [
        f"{test.ratio:.3g}",
        f"{test.wins} / {test.ties} / {test.losses}",
        f"{p:.2g}" if verdict == "undecided" else tag("b", f"{p:.2g}, {verdict}"),
    ]


def comparisons(manifest: Manifest, cells: dict[str, list[Cell]]) -> Iterator[Element]:
    yield tag("h2", "Paired tests")
    if len(manifest.settings) == 1 and not manifest.baselines:
        yield tag(
            "p", "There is one setting, so nothing to compare. A grid or baselines give more."
        )
        return
    name = error_name([row[0] for row in cells.values()])
    has_folds = any("folds" in problem for problem in manifest.problems)
    shared = "seed and fold" if has_folds else "seed"
    caveat = " Folds share training rows, so p is smaller than fresh tables would give."
    yield tag(
        "p",
        f"Runs with the same {shared} had the same rows, and form a pair. "
        "The ratio is the median of "
        f"the first setting's {name} over the second's, with errors below {MIN_ERROR:g} tied. "
        "p is from Wilcoxon's signed-rank test on the logarithms, with Holm's correction over the "
        f"problems of one comparison. A verdict needs p below {LEVEL}, and so at least "
        f"{ENOUGH_SEEDS} {'pairs' if has_folds else 'seeds'}." + (caveat if has_folds else ""),
    )
    tallies, details = [], []
    for title, first, second in _contrasts(manifest):
        rows: dict[str, list[Content]] = {name: [name] for name in cells}
        tally = [title]
        for part in PARTS:
            outcomes = {name: _test(row[first], row[second], part) for name, row in cells.items()}
            tests = {name: test for name, test in outcomes.items() if test}
            adjusted = dict(zip(tests, holm([test.p for test in tests.values()]), strict=True))
            for name, row in rows.items():
                row += _test_columns(tests[name], adjusted[name]) if name in tests else ["", "", ""]
            verdicts = Counter(_verdict(tests[name], p) for name, p in adjusted.items())
            tally.append(" / ".join(str(verdicts[verdict]) for verdict in _VERDICTS))
        tallies.append(tally)
        columns = [
            heading
            for kind in PARTS.values()
            for heading in (f"Ratio, {kind}", "Wins / ties / losses", "p")
        ]
        details += [tag("h3", title), table(["Problem", *columns], rows.values())]
    verdict_columns = [f"Problems {' / '.join(_VERDICTS)}, {kind}" for kind in PARTS.values()]
    yield table(["Comparison", *verdict_columns], tallies)
    yield from details
