"""A validation from top to bottom: read, apply the rules, run, compare, check the limits."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path

from converter.comparison import Verification
from converter.options.validation import ValidateOptions
from converter.reports.report import count_ops, signatures_of
from converter.reports.validation import FileReport, ValidationReport
from converter.runtimes.targets import run_on_target
from converter.samples import Samples
from converter.tflite.reader import read_model
from converter.tflite.versions import min_runtime_version
from converter.validation.accuracy import Audit
from converter.validation.baseline import check_baseline
from converter.validation.budgets import FILE, check_budgets, check_flatbuffer_size
from converter.validation.catalogue import finding
from converter.validation.references import open_for, source_truth, stored_truth
from converter.validation.running import check_runs
from converter.validation.static import check_model
from schemas.diagnostics import Finding, InputError, UnsupportedError
from schemas.graph import Model
from schemas.targets import check_target


def check_files(
    files: Sequence[str | PathLike[str] | bytes], gate: ValidateOptions
) -> ValidationReport:
    if not files:
        raise InputError("There is nothing to validate. Give at least one .tflite file.")
    for file in files:
        if not isinstance(file, bytes) and not Path(file).is_file():
            raise InputError(f"{file} is not a file. Check the path.")
    if isinstance(samples := gate.data.samples, Iterator):  # each file reads them anew
        kept = list(islice(samples, gate.data.max_samples))
        gate = replace(gate, data=replace(gate.data, samples=kept))
    try:
        baseline = None if gate.baseline is None else read_model(Path(gate.baseline))
        return ValidationReport(tuple(_check(file, baseline, gate) for file in files))
    except UnsupportedError as error:
        raise InputError(f"A file cannot be checked. {error}") from error


def _check(
    file: str | PathLike[str] | bytes, baseline: Model | None, gate: ValidateOptions
) -> FileReport:
    if not isinstance(file, bytes):
        return _check_file(Path(file), baseline, gate)
    with tempfile.TemporaryDirectory(prefix="toucan-") as folder:
        (path := Path(folder, "model.tflite")).write_bytes(file)
        return replace(_check_file(path, baseline, gate), path="in memory")


def _check_file(path: Path, baseline: Model | None, gate: ValidateOptions) -> FileReport:
    size = path.stat().st_size
    report = FileReport(path=str(path), file_bytes=size, target=gate.target, strict=gate.strict)
    try:
        model = read_model(path)
    except InputError as error:
        if isinstance(error.__cause__, OSError):
            raise
        cause = str(error.__cause__ or str(error).rpartition(". ")[0])  # without its remedy
        return replace(report, findings=(finding("container", FILE, cause),))

    findings = [*check_model(model), *check_target(model, gate.target)]
    findings += check_flatbuffer_size(size - len(model.archive), gate.target)
    notes: list[str] = []
    verification = _run(path, model, gate, findings, notes)
    on_target = run_on_target(path, model, gate.target)
    findings += on_target.findings
    notes += on_target.notes
    arena, has_failed = on_target.arena_bytes, any(each.severity == "error" for each in findings)
    if gate.budgets.max_arena is not None and arena is None and not has_failed:
        raise InputError(" ".join(["`max_arena` cannot be checked.", *on_target.notes]))
    findings += check_budgets(model, size, arena, gate.budgets)
    findings += check_baseline(model, baseline) if baseline else ()
    return replace(
        report,
        findings=tuple(sorted(dict.fromkeys(findings), key=lambda each: each.severity)),
        min_runtime_version=min_runtime_version(model),
        signatures=signatures_of(model),
        op_counts=count_ops(model),
        arena_bytes=arena,
        verification=verification,
        notes=tuple(dict.fromkeys(notes)),
    )


def _run(
    path: Path, model: Model, gate: ValidateOptions, findings: list[Finding], notes: list[str]
) -> Verification | None:
    """Adds to the findings and the notes."""
    accuracy, data = gate.accuracy, gate.data
    with ExitStack() as stack:
        samples: Samples | None = None
        if data.samples is not None and accuracy.against is None:
            ports = next(model.graphs()).named_inputs
            samples = stack.enter_context(open_for(ports, data.samples, data, "samples"))
        enough = islice(samples or (), 1 if accuracy.is_wanted else 16)
        faults = check_runs(path, model, list(enough), notes)
        notes += [*samples.notes, *samples.warnings] if samples else ()
        is_broken = any(each.severity == "error" for each in faults)
        if is_broken or not accuracy.is_wanted:
            findings += faults
            notes += ["Nothing was compared, as the file does not run."] * accuracy.is_wanted
            return None
        truth = stack.enter_context(
            stored_truth(model, samples, accuracy, data)
            if samples
            else source_truth(model, accuracy, data)
        )
        audit = Audit(model, truth, accuracy)
        verification = audit.run(path)
        findings += audit.findings if verification.verified else faults + audit.findings
        notes += audit.notes
        return verification
