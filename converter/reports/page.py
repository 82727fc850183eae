"""Reports as one HTML page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from converter.reports import text
from converter.reports.report import Layer, Report
from converter.reports.validation import FileReport, ValidationReport
from converter.reports.verification import heading, verification_rows
from converter.reports.weights import bytes_by_operator
from converter.tflite.reader import read_model
from schemas import dims
from schemas.diagnostics import Finding, folded


class Section(NamedTuple):
    title: str
    verdict: str  # one of the template's `tones`
    findings: Sequence[Finding]
    report: Report | FileReport | None = None
    layers: Sequence[Layer] = ()
    error: str = ""


def conversion_page(report: Report, file: Path) -> str:
    verdict = heading(report.verification).replace("Unverified", "Not verified")
    layers = sorted(report.layers, key=lambda layer: layer.position) or _layers_in(file)
    return _page([Section(str(file), verdict, report.cpu_fallback, report, layers)])


def failure_page(source: str, message: str, findings: Sequence[Finding]) -> str:
    return _page([Section(source, "Not converted", findings, error=message)])


def validation_page(report: ValidationReport) -> str:
    sections = []
    for file in report.files:
        verdict = "Passed" if file.ok else "Failed"
        layers = _layers_in(Path(file.path)) if file.signatures else []
        sections.append(Section(file.path, verdict, file.findings, file, layers))
    return _page(sections)


def _layers_in(file: Path) -> list[Layer]:
    layers = []
    for position, (op, size) in enumerate(bytes_by_operator(read_model(file)).items()):
        name, dtype = op.origins[0].name, op.output.dtype.name
        shape = dims.open_as(-1, op.output.shape)
        layers.append(Layer(name, op.spec.name, position, dtype, None, 0, size, shape=shape))
    return layers


def _page(sections: list[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("converter.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": text.size, "counted": text.counted, "percent": "{:.1%}".format}
    environment.filters["folded"] = folded
    template = environment.get_template("report.html")
    page = template.render(sections=sections, verification_rows=verification_rows)
    return "\n".join(map(text.printable, page.split("\n")))
