"""An analysis is a measurement that a study may ask for in place of searches."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpusr.backends.choice import choose_backend
from gpusr.errors import InputError
from gpusr.experiments.analyses.affine import affine_transforms
from gpusr.experiments.analyses.cost import scaling_cost
from gpusr.experiments.analyses.error_measures import listed_formulas, random_programs
from gpusr.experiments.analyses.rounding import rounding_error
from gpusr.experiments.folder import ANALYSIS, USE_ANOTHER, claimed, differences
from gpusr.experiments.machine import hardware, versions
from gpusr.experiments.plan import Plan, blamed_on
from gpusr.experiments.records import AnalysisRecord, Findings
from gpusr.experiments.report import report_analysis
from gpusr.experiments.results_table import write_table
from gpusr.expression.parsing import parse


class _Kind(NamedTuple):
    measure: Callable[[Plan], Findings]
    takes_problems: bool = True
    takes_seeds: bool = False


_KINDS = {
    "formulas": _Kind(listed_formulas),
    "random_programs": _Kind(random_programs),
    "affine_transforms": _Kind(affine_transforms),
    "scaling_cost": _Kind(scaling_cost, takes_problems=False),
    "rounding_error": _Kind(rounding_error, takes_problems=False, takes_seeds=True),
}


def check_analysis(plan: Plan) -> None:
    file, analysis = plan.file, plan.study.analysis
    kind = _KINDS[analysis.kind]
    about = f"the analysis {analysis.kind!r}"
    for key in sorted({"search", "grid"} & plan.study.model_fields_set):
        raise file.error([key], f"{about} does no search")
    if bool(plan.problems) != kind.takes_problems:
        raise file.error(
            ["problems"], f"{about} {'needs one' if kind.takes_problems else 'takes none'}"
        )
    if len(plan.seeds) > 1 and not kind.takes_seeds:
        raise file.error(["seeds"], f"{about} takes one seed")
    for problem in plan.problems.values():
        if analysis.kind == "affine_transforms" and len(problem.variables) > 1:
            raise file.error(["problems"], f"{about} takes problems of one variable")
        for index, formula in enumerate(getattr(analysis, "formulas", ())):
            with blamed_on(file, "analysis", "formulas", index):
                parse(formula, problem.variables)


def run_analysis(plan: Plan, folder: Path) -> None:
    check_analysis(plan)
    definition = plan.study.analysis.model_dump(mode="json") | {
        "problems": [problem.definition for problem in plan.problems.values()],
        "seeds": plan.seeds,
    }
    with claimed(folder, ANALYSIS):
        if (folder / ANALYSIS).exists():
            record = AnalysisRecord.read(folder / ANALYSIS)
            if changes := differences(record.definition, definition):
                raise InputError(
                    f"{folder} holds a different analysis: {'; '.join(changes)}. {USE_ANOTHER}"
                )
            record.name, record.description = plan.name, plan.study.description
        else:
            backend = choose_backend("auto")
            record = AnalysisRecord(
                name=plan.name,
                description=plan.study.description,
                definition=definition,
                findings=_KINDS[plan.study.analysis.kind].measure(plan),
                versions=versions(backend),
                hardware=hardware(backend),
            )
        record.write(folder / ANALYSIS)
        write_table(folder, list(record.findings.rows[0]), record.findings.rows)
        report_analysis(folder, record)
