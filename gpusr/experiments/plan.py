"""Turn a study's YAML file into problems and runs, with every check made before anything runs."""

import itertools
import json
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gpusr.api.by_output import named_parts, options_by_output
from gpusr.api.dynamics_options import prepared
from gpusr.api.options import Options, operators_of, size_limit
from gpusr.api.past_defaults import defaults_of, filled_in
from gpusr.api.resolving import (
    check_options,
    known_form,
    label_columns,
    loss_of,
    mentioned_names,
    syntax_of,
)
from gpusr.api.support import DETAILS, CombinationError
from gpusr.backends.cpu import thread_count
from gpusr.data.dataset import widened
from gpusr.errors import InputError, unknown_name
from gpusr.experiments.folder import stored_features, stored_settings
from gpusr.experiments.problems import Formula, Problem, Table
from gpusr.experiments.records import BY_FEATURE, Manifest, Settings, options_for
from gpusr.experiments.schema import (
    MAX_RUNS,
    BuiltinProblem,
    FormulaProblem,
    SeriesProblem,
    Study,
    TableProblem,
)
from gpusr.experiments.suites import builtin_problems
from gpusr.experiments.systems import MeasuredSeries
from gpusr.experiments.validation import validated_file
from gpusr.experiments.yaml_file import Place, YamlFile
from gpusr.expression.definitions import checked_operators
from gpusr.expression.parsing import parse
from gpusr.spec.units.reading import read_unit

_FORM_OPTIONS = ("template", "groups", "categorical", "parameters", "parameter_ranges")


@dataclass(frozen=True)
class Plan:
    """A `Plan` is a checked study, with its problems loaded."""

    file: YamlFile
    study: Study
    problems: dict[str, Problem]
    seeds: list[int]
    output: Path | None

    @property
    def name(self) -> str:
        return self.study.name or self.file.path.stem


@contextmanager
def blamed_on(file: YamlFile, *place: str | int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise file.error(place, error) from None


def _refuse_repeats(file: YamlFile, place: Place, values: list[object]) -> None:
    for value, uses in Counter(map(json.dumps, values)).most_common(1):
        if uses > 1:
            raise file.error(place, f"{value} is listed {uses} times")


def _names_in_options(
    study: Study, keys: Sequence[str], names: Callable[[Options], Iterable[str]]
) -> list[str]:
    """Return the names in any value that the study gives these options."""
    search, grid = study.search.model_dump(), study.grid.model_dump()
    values = ((key, value) for key in keys for value in (search[key], *(grid[key] or ())))
    return sorted({name for key, value in values for name in names(Options(**{key: value}))})


def _problems_of(
    entry: object, folder: Path, read_table: Callable[[TableProblem], Table]
) -> list[Problem]:
    if isinstance(entry, SeriesProblem):
        return [MeasuredSeries(entry, folder)]
    if isinstance(entry, FormulaProblem):
        return [Formula(entry)]
    if isinstance(entry, TableProblem):
        table = read_table(entry)
        for notice in table.notices:
            warnings.warn(f"{entry.table}: {notice}", stacklevel=1)
        return [table]
    given = entry if isinstance(entry, BuiltinProblem) else BuiltinProblem(builtin=str(entry))
    return [*builtin_problems(given)]


def read_plan(path: Path, output: Path | None = None) -> Plan:
    """Read and check a study. `output` is its result folder, which may hold runs already."""
    file = YamlFile(path)
    study = validated_file(file, Study)
    seeds = study.seeds if isinstance(study.seeds, list) else list(range(study.seeds))
    _refuse_repeats(file, ["seeds"], seeds)
    _refuse_repeats(file, ["baselines"], [*study.baselines])
    if study.analysis and study.baselines:
        raise file.error(["baselines"], "an analysis has no searches to compare them with")
    problems: dict[str, Problem] = {}
    read_table = partial(
        Table,
        folder=path.parent,
        mentioned=_names_in_options(study, ("guesses", "template", *BY_FEATURE), mentioned_names),
        stored_features=stored_features(output),
        labels=_names_in_options(study, ("groups", "categorical"), label_columns),
        groups=_names_in_options(study, ("groups",), label_columns),
        keeps_gaps="fill" in (study.search.missing, *(study.grid.missing or ())),
    )
    for index, entry in enumerate(study.problems):
        with blamed_on(file, "problems", index):
            has_classes = study.classify or study.search.classify
            if not isinstance(entry, TableProblem):
                if has_classes:
                    raise InputError("classify needs a table, whose target holds the classes")
            elif entry.classify is None:
                entry = entry.model_copy(update={"classify": has_classes})
            if study.analysis and isinstance(entry, TableProblem):
                if entry.weights or entry.sigma:
                    raise InputError("an analysis takes no weights or sigma")
                if entry.folds or entry.classify:
                    raise InputError("an analysis takes no folds or classes")
            for problem in _problems_of(entry, path.parent, read_table):
                if (study.analysis or study.baselines) and problem.definition.keys() & {
                    "order",
                    "outputs",
                }:
                    raise InputError("an analysis or a baseline takes a problem with one target")
                if problems.setdefault(problem.name, problem) is not problem:
                    raise InputError(f"two problems are called {problem.name!r}: give one a 'name'")
                if study.analysis and problem.definition.keys() & {
                    "has_censored",
                    "has_feature_sigma",
                }:
                    raise InputError("an analysis takes no limits or feature_sigma")
                if isinstance(entry, FormulaProblem):
                    problem.train(seeds[0])
                    problem.test(seeds[0])
    return Plan(file, study, problems, seeds, output)


def _check_settings(plan: Plan, settings: Settings) -> None:
    def blamed_on_option(option: str) -> AbstractContextManager[None]:
        section = "grid" if option in plan.study.grid.model_fields_set else "search"
        return blamed_on(plan.file, section, option)

    with blamed_on_option("loss"):
        loss_of(Options(**settings))
    has_classes = any("classify" in problem.definition for problem in plan.problems.values())
    for option in ("operator_costs", "max_nesting"):
        with blamed_on_option(option):
            syntax_of(Options(operators=settings["operators"], **{option: settings[option]}))
    form_option = next((key for key in _FORM_OPTIONS if settings[key]), "template")
    for problem in plan.problems.values():
        whole = options_for(problem.definition, settings) if has_classes else Options(**settings)
        outputs, searches = problem.definition.get("outputs"), [whole]
        with blamed_on_option(form_option):
            if isinstance(problem, MeasuredSeries):
                prepared(problem.series, whole, problem.definition["initial"])
                continue
            searches = [*options_by_output(whole, outputs).values()] if outputs else searches
        for options in searches:
            with blamed_on_option("guesses"):
                for guess in options.guesses or ():
                    parse(guess, problem.variables, operators=settings["operators"])
            try:
                check_options(options, [n for n in DETAILS if f"has_{n}" in problem.definition])
            except CombinationError as error:
                with blamed_on_option(next((n for n in error.options if settings.get(n)), "loss")):
                    raise
            with blamed_on_option(form_option):
                for name in {*label_columns(options)} - {*problem.label_names, *problem.variables}:
                    raise unknown_name("column", name, problem.variables)
                if (form := known_form(options)) and not options.categorical:
                    form.bound(problem.variables, settings["operators"])
    if settings["n_jobs"] is not None:
        with blamed_on_option("n_jobs"):
            thread_count(settings["n_jobs"])
    features = list({name: 0 for p in plan.problems.values() for name in p.variables})
    features += [name for name, _ in named_parts(settings["template"]) if name]
    for option in ("units", "monotone"):
        with blamed_on_option(option):
            for name in {*(settings[option] or ())} - {*features}:
                raise unknown_name("feature", name, features)
    for option, texts in (
        ("units", (settings["units"] or {}).values()),
        ("target_unit", [unit for _, unit in named_parts(str(settings["target_unit"] or 1))]),
    ):
        with blamed_on_option(option):
            for text in texts:
                read_unit(str(text))
    if ranges := settings["feature_ranges"]:
        with blamed_on_option("feature_ranges"):
            widened(np.zeros((len(features), 2)), features, ranges)


def _sort_operators(operators: list[str] | None) -> list[str] | None:
    is_listed = operators and "default" not in operators
    return list(checked_operators(operators or ())) if is_listed else operators


def _fill_defaults(settings: Settings, stored: list[Settings], has_classes: bool) -> Settings:
    """Return the settings with the strategy's defaults filled in, so that a result records them.

    With classes the default size differs between problems, and so stays open.
    """
    options = Options(**settings)
    operators = operators_of(options)
    is_open = any(old.get("max_size", 0) is None for old in stored) if stored else has_classes
    size = options.max_size if is_open else size_limit(options)
    return settings | {"operators": list(operators), "max_size": size}


def _baselines(study: Study, settings: list[Settings]) -> list[Settings]:
    """Return the settings of each baseline.

    A loss that all searches share is measured on the baselines too. If that loss is Poisson's, the
    baselines are also fitted with it.
    """
    losses = {
        "squared" if loss_of(Options(**setting)).family.is_least_squares else setting["loss"]
        for setting in settings
    }
    common = {
        "loss": losses.pop() if len(losses) == 1 else "squared",
        "backend": "cpu",
        "n_jobs": 1,
    }
    common["operators"] = [text for text in settings[0]["operators"] if "=" in text] or None
    weights = [setting["class_weight"] for setting in settings]
    common["class_weight"] = weights[0] if weights.count(weights[0]) == len(weights) else None
    return [{"baseline": name, **common} for name in study.baselines]


def manifest_of(plan: Plan) -> Manifest:
    file, study = plan.file, plan.study
    if not plan.problems:
        raise file.error(["problems"], "list at least one, such as keijzer-1")
    listed = study.grid.model_dump(mode="json")
    grid = {key: listed[key] for key in file.content.get("grid") or ()}
    splits = sum(problem.definition.get("folds", 1) for problem in plan.problems.values())
    runs = splits * (math.prod(map(len, grid.values())) + len(study.baselines)) * len(plan.seeds)
    if runs > MAX_RUNS:
        raise file.error(
            ["grid" if grid else "seeds"],
            f"problems, settings and seeds make {runs:,} runs, and the limit is {MAX_RUNS:,}",
        )
    if "verbose" in grid:
        raise file.error(["grid", "verbose"], "it changes no result, so it belongs in 'search'")
    stored = stored_settings(plan.output)
    common = study.search.model_dump(mode="json")
    past = defaults_of(*stored)
    given = study.search.model_dump(mode="json", exclude_unset=True)
    if "operators" in grid:
        grid["operators"] = list(map(_sort_operators, grid["operators"]))
    for key, values in grid.items():
        _refuse_repeats(file, ["grid", key], values)
    has_classes = any("classify" in problem.definition for problem in plan.problems.values())
    cells = (dict(zip(grid, cell, strict=True)) for cell in itertools.product(*grid.values()))
    settings = [
        _fill_defaults(
            common | filled_in(given | cell, past) | {"classify": False}, stored, has_classes
        )
        for cell in cells
    ]
    if len({json.dumps(setting) for setting in settings}) < len(settings):
        raise file.error(["grid"], "null stands for a default that is listed too")
    for setting in settings:
        _check_settings(plan, setting)
    return Manifest(
        name=plan.name,
        description=study.description,
        problems=[problem.definition for problem in plan.problems.values()],
        grid=list(grid),
        settings=settings,
        seeds=plan.seeds,
        baselines=_baselines(study, settings),
        notices={name: [*each.notices] for name, each in plan.problems.items() if each.notices},
    )
