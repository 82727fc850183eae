"""The report as text that fits one screen. Long lists are cut; the JSON has them whole."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from converter.reports.report import FloatOp, Layer, Report, Signature, TensorInfo
    from converter.reports.verification import OutputFigures, Verification

WIDTH, MARGIN, MOST_ROWS, WORST_LAYERS = 100, 12, 6, 3


def render(report: Report, *, warnings: bool = True) -> str:
    return laid_out([*_sections(report), ("Warning", _cut(report.warnings) if warnings else [])])


def laid_out(sections: Iterable[tuple[str, Sequence[str]]]) -> str:
    lines = [
        textwrap.fill(
            printable(row),
            WIDTH,
            initial_indent=("" if index else title).ljust(MARGIN),
            subsequent_indent=" " * (MARGIN + 2),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for title, rows in sections
        for index, row in enumerate(rows)
    ]
    return "\n".join(lines)


def printable(text: str) -> str:
    """A name from a model must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def size(count: int) -> str:
    unit, name = next((u, n) for u, n in ((1e6, "MB"), (1e3, "kB"), (0, "bytes")) if count >= u)
    return f"{count / unit:.1f} {name}" if unit else f"{count} {name}"


def counted(count: int, plural: str) -> str:
    return f"{count} {plural.removesuffix('s') if count == 1 and ',' not in plural else plural}"


def _sections(report: Report) -> Iterator[tuple[str, Sequence[str]]]:
    mode = report.quantize or "float"
    if report.calibration_samples:
        mode += f", calibrated on {counted(report.calibration_samples, 'samples')}"
    yield "Source", [f"{report.source or 'in memory'}, {size(report.source_bytes)}"]
    yield "Result", [f"{report.destination or 'in memory'}, {size(report.file_bytes)}, {mode}"]
    yield from model_sections(report.signatures, report.op_counts, report.min_runtime_version)
    yield "Float ops", _cut(_float_ops(report.float_ops))
    yield "Precision", _flags(report.precision)
    yield "Noisiest", [_layer(each) for each in report.layers[:WORST_LAYERS] if each.error_share]
    yield "Verified", verification_rows(report.verification)
    yield "Note", _cut(report.notes)


def model_sections(
    signatures: Sequence[Signature], op_counts: Mapping[str, int], runtime: str
) -> Iterator[tuple[str, Sequence[str]]]:
    for signature in signatures:
        if len(signatures) > 1:
            yield "Signature", [signature.name]
        yield "Inputs", _cut(list(map(_port, signature.inputs)))
        yield "Outputs", _cut(list(map(_port, signature.outputs)))
    counts = ", ".join(f"{name}({count})" for name, count in op_counts.items()) or "none"
    yield "Operators", [f"{sum(op_counts.values())}, for runtime {runtime} or later: {counts}"]


def _port(port: TensorInfo) -> str:
    grid = f", scale {port.scale:.6g}, zero point {port.zero_point}" if port.scale else ""
    return f"{port.name}: {port.dtype} {list(port.shape)}{grid}"


def _float_ops(ops: Sequence[FloatOp]) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for op in ops:
        is_pinned = op.reason.startswith("its precision")  # the Precision row tells which they are
        groups.setdefault(("" if is_pinned else op.op, op.reason), []).append(op.where)
    return [
        f"{name and f'{name} of '}{places[0]}{f' and {len(places) - 1} more' * (len(places) > 1)}"
        f": {reason}"
        for (name, reason), places in groups.items()
    ]


def _flags(precision: Mapping[str, str]) -> list[str]:
    """Never cut, as a part of them would give another file."""
    flags = (f"--precision {shlex.quote(f'{glob}={mode}')}" for glob, mode in precision.items())
    return [" ".join(flags)] if precision else []


def _layer(layer: Layer) -> str:
    return f"{layer.op_type} {layer.node!r}: {layer.sqnr_db:.1f} dB by itself, in {layer.mode}"


def verification_rows(done: Verification | None) -> list[str]:
    if done is None:
        return ["not verified: verification was turned off"]
    if not done.verified:
        return ["not verified: see the warnings"]
    method = (
        f"{' and '.join(done.runtimes)} against {done.reference}, "
        f"on {counted(done.sample_count, done.inputs)}"
    )
    return [method, *_cut(list(map(_figures, done.outputs)))]


def _figures(output: OutputFigures) -> str:
    figures = (
        ("error {:.1e} of the largest value", output.max_relative_error),
        ("SQNR {:.1f} dB", output.sqnr_db),
        ("top-1 agreement {:.1%}", output.top1_agreement),
        ("cosine {:.4f}", output.cosine),
        ("{:.1%} equal", output.equal_share),
    )
    told = [form.format(value) for form, value in figures if value is not None]
    return f"{output.name}: {', '.join(told) or 'empty'}"


def _cut(rows: Sequence[str]) -> Sequence[str]:
    if len(rows) <= MOST_ROWS:
        return rows
    return [*rows[: MOST_ROWS - 1], f"and {len(rows) - MOST_ROWS + 1} more"]
