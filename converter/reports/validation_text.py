"""The report as text for people, and as JUnit XML for CI servers."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from converter.reports.text import printable, size, verification_rows
from converter.reports.validation import FileReport, ValidationReport

MOST_OF_A_RULE = 5  # in the text; the JSON and the XML have all


def as_text(file: FileReport) -> str:
    facts = [size(file.file_bytes), f"target {file.target}"]
    if file.min_runtime_version:
        facts.append(f"runtime {file.min_runtime_version} or later")
    if file.arena_bytes is not None:
        facts.append(f"arena {file.arena_bytes:,} bytes")
    rows, seen = [], Counter[str]()
    for each in file.findings:
        seen[each.rule] += 1
        if seen[each.rule] <= MOST_OF_A_RULE:
            rows.append(f"{each.severity} {each}")
    cut = ((rule, count - MOST_OF_A_RULE) for rule, count in seen.items())
    rows += [f"and {more} more of [{rule}]" for rule, more in cut if more > 0]
    if file.verification and file.verification.verified:
        rows += verification_rows(file.verification)
    rows += [f"note: {note}" for note in file.notes]
    head = f"{'PASS' if file.ok else 'FAIL'} {file.path}: {', '.join(facts)}"
    return "\n  ".join(map(printable, [head, *rows]))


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
        SubElement(case, "system-out").text = as_text(file)
    indent(root)
    return tostring(root, "unicode", xml_declaration=False) + "\n"
