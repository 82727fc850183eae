"""Reports as one HTML page that needs no other file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from converter.reports import text
from converter.reports.report import Layer, Report
from converter.reports.weights import bytes_by_operator
from converter.tflite.reader import read_model
from schemas.diagnostics import ConversionError, Finding

if TYPE_CHECKING:
    from converter.reports.validation import FileReport, ValidationReport


@dataclass(frozen=True)
class Section:
    """One model on the page."""

    title: str
    verdict: str
    tone: str  # good, unsure or bad
    report: Report | FileReport | None = None
    facts: dict[str, str] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    warnings: Sequence[str] = ()
    layers: Sequence[Layer] = ()
    error: str = ""


def conversion_page(report: Report, file: Path) -> str:
    is_verified = report.verification and report.verification.verified
    verdict = ("Verified", "good") if is_verified else ("Not verified", "unsure")
    facts = {"Source": text.size(report.source_bytes), "Mode": report.quantize or "as the source"}
    if report.calibration_samples:
        facts["Calibration"] = text.counted(report.calibration_samples, "samples")
    layers = sorted(report.layers, key=lambda layer: layer.position) or _layers_in(file)
    facts |= _target_facts(report)
    findings = report.cpu_fallback
    return _page([Section(str(file), *verdict, report, facts, findings, report.warnings, layers)])


def failure_page(source: str, error: ConversionError) -> str:
    section = Section(source, "Not converted", "bad", findings=error.findings, error=error.args[0])
    return _page([section])


def validation_page(report: ValidationReport) -> str:
    return _page(list(map(_validated, report.files)))


def _validated(file: FileReport) -> Section:
    verdict = ("Passed", "good") if file.ok else ("Failed", "bad")
    layers = _layers_in(Path(file.path)) if file.signatures else []
    return Section(file.path, *verdict, file, _target_facts(file), file.findings, layers=layers)


def _target_facts(report: Report | FileReport) -> dict[str, str]:
    arena = {"Arena": text.size(report.arena_bytes)} if report.arena_bytes else {}
    return {"Target": report.target} | arena


def _layers_in(file: Path) -> list[Layer]:
    sizes = bytes_by_operator(read_model(file)).items()
    return [
        Layer(op.origins[0].name, op.spec.name, position, op.output.dtype.name, None, 0, size)
        for position, (op, size) in enumerate(sizes)
    ]


def _page(sections: list[Section]) -> str:
    import jinja2  # here, as most commands write no page

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("converter.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": text.size, "percent": "{:.1%}".format}
    template = environment.get_template("report.html")
    page = template.render(sections=sections, verification_rows=text.verification_rows)
    return "\n".join(map(text.printable, page.split("\n")))
