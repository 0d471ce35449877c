"""Write a result folder's report: one self-contained HTML file, and its main figures."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from gpusr.errors import InputError
from gpusr.experiments.folder import ANALYSIS, BATCH, FIGURES, REPORT, Stored, stored_runs
from gpusr.experiments.machine import summary
from gpusr.experiments.records import AnalysisRecord, Manifest
from gpusr.experiments.report.batch_page import batch_page
from gpusr.experiments.report.drawing import as_file, draw
from gpusr.experiments.report.markup import page, table, tag
from gpusr.io.files import write_atomically


def _analysis_page(record: AnalysisRecord) -> tuple[list[Element], list[Element]]:
    findings = record.findings
    pictures = list(map(draw, findings.charts))
    rows = [
        [f"{value:.6g}" if isinstance(value, float) else str(value) for value in row.values()]
        for row in findings.rows
    ]
    return [
        tag("p", findings.method),
        *pictures,
        table(list(findings.rows[0]), rows),
        tag("p", summary(record.versions, record.hardware)),
    ], pictures


def _write(
    folder: Path, study: Manifest | AnalysisRecord, body: list[Element], figures: list[Element]
) -> None:
    (folder / FIGURES).mkdir(exist_ok=True)
    for number, picture in enumerate(figures, 1):
        write_atomically(folder / FIGURES / f"{number}.svg", as_file(picture))
    write_atomically(folder / REPORT, page(study.name, study.description, body))


def report_batch(folder: Path, manifest: Manifest, stored: Mapping[str, Stored]) -> None:
    _write(folder, manifest, *batch_page(manifest, stored))


def report_analysis(folder: Path, record: AnalysisRecord) -> None:
    _write(folder, record, *_analysis_page(record))


def report_folder(folder: Path) -> Path:
    if (folder / BATCH).exists():
        report_batch(folder, Manifest.read(folder / BATCH), stored_runs(folder))
    elif (folder / ANALYSIS).exists():
        report_analysis(folder, AnalysisRecord.read(folder / ANALYSIS))
    else:
        raise InputError(f"{folder} is not a result folder: name the --output of `gpusr run`")
    return folder / REPORT
