"""This package holds the built-in problems. Each suite is a YAML file in the users' format."""

from functools import cache
from pathlib import Path

import numpy as np

from gpusr.errors import InputError, unknown_name
from gpusr.experiments.problems import Formula
from gpusr.experiments.schema import BuiltinProblem, FormulaProblem, Study
from gpusr.experiments.validation import validated_file
from gpusr.experiments.yaml_file import YamlFile
from gpusr.expression.reference import Floats

SUITES = ("keijzer", "feynman", "laws", "srsd", "bonus")


def _harmonic(X: Floats) -> Floats:
    counts = X[:, 0].astype(int)
    return np.cumsum(1 / np.arange(1, counts.max() + 1))[counts - 1]


_LAWS = {"harmonic(x)": _harmonic}


@cache
def _suite(name: str) -> dict[str, FormulaProblem]:
    study = validated_file(YamlFile(Path(__file__).with_name(f"{name}.yaml")), Study)
    return {problem.name: problem for problem in study.problems}


def builtin_problems(given: BuiltinProblem) -> list[Formula]:
    wanted, suite = given.builtin, given.builtin.partition("-")[0]
    if wanted in SUITES:
        members = _suite(wanted)
    elif suite in SUITES and wanted in _suite(suite):
        members = {wanted: _suite(suite)[wanted]}
    elif Path(wanted).suffix[1:].isalpha():
        raise InputError(f"write a table as {{table: {wanted}, target: COLUMN}}")
    else:
        known = [*SUITES, *(name for suite in SUITES for name in _suite(suite))]
        raise unknown_name("problem", wanted, known)
    changes = given.model_dump(exclude={"builtin", "name"}, exclude_none=True)
    return [
        Formula(
            member.model_copy(
                update={**changes, "name": (given.name or wanted) + name.removeprefix(wanted)}
            ),
            _LAWS.get(member.formula),
        )
        for name, member in members.items()
    ]
