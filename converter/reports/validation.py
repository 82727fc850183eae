"""What validation tells its user, as data, text and JUnit XML. docs/ci.md describes the JSON."""

import json
from collections import Counter
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from converter.reports.report import Signature
from converter.reports.text import printable, size
from converter.reports.verification import Verification, as_data, verification_rows
from schemas.diagnostics import Finding, folded

FORMAT_VERSION = 1
MOST_OF_A_RULE = 5  # in the text; the JSON and the XML have all


@dataclass(frozen=True, kw_only=True)
class FileReport:
    path: str
    file_bytes: int
    target: str
    strict: bool = False  # warnings fail too
    findings: tuple[Finding, ...] = ()
    # The rest is empty for a file that cannot be read.
    min_runtime_version: str | None = None
    signatures: tuple[Signature, ...] = ()
    op_counts: dict[str, int] = field(default_factory=dict)
    arena_bytes: int | None = None
    verification: Verification | None = None  # None if nothing was compared
    notes: tuple[str, ...] = ()

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if self.strict or each.severity == "error")

    @property
    def ok(self) -> bool:
        return not self.failures

    def to_json(self) -> str:
        return ValidationReport((self,)).to_json()

    def __str__(self) -> str:
        facts = [size(self.file_bytes), f"target {self.target}"]
        if self.min_runtime_version:
            facts.append(f"runtime {self.min_runtime_version} or later")
        if self.arena_bytes is not None:
            facts.append(f"arena {self.arena_bytes:,} bytes")
        rows = []
        seen = Counter[str]()
        for each in folded(self.findings):
            seen[each.rule] += 1
            if seen[each.rule] <= MOST_OF_A_RULE:
                rows.append(f"{each.severity} {each}")
        for rule, count in seen.items():
            if count > MOST_OF_A_RULE:
                rows.append(f"and {count - MOST_OF_A_RULE} more of [{rule}]")
        if self.verification and self.verification.verified:
            rows += verification_rows(self.verification)
        rows += [f"note: {note}" for note in self.notes]
        head = f"{'PASS' if self.ok else 'FAIL'} {self.path}: {', '.join(facts)}"
        return "\n  ".join(map(printable, [head, *rows]))


@dataclass(frozen=True)
class ValidationReport:
    files: tuple[FileReport, ...]

    @property
    def ok(self) -> bool:
        return all(file.ok for file in self.files)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(each for file in self.files for each in file.findings)

    def to_json(self) -> str:
        files = [{"ok": file.ok, **as_data(file)} for file in self.files]
        whole = {"format_version": FORMAT_VERSION, "ok": self.ok, "files": files}
        return json.dumps(whole, indent=2)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.files))


def as_junit(report: ValidationReport) -> str:
    """One test case for each file. XML cannot hold control characters, so they are spelled out."""
    failed = sum(not file.ok for file in report.files)
    counts = {"tests": str(len(report.files)), "failures": str(failed), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name="toucan validate")
    for file in report.files:
        case = SubElement(suite, "testcase", classname="toucan.validate", name=printable(file.path))
        if not file.ok:
            rules = ", ".join(dict.fromkeys(each.rule for each in file.failures))
            failure = SubElement(case, "failure", message=rules)
            failure.text = "\n".join(printable(str(each)) for each in file.failures)
        SubElement(case, "system-out").text = str(file)
    indent(root)
    return tostring(root, "unicode", xml_declaration=False) + "\n"
